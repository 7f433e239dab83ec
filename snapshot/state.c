#include "snapshot/state.h"

#include <stdlib.h>
#include <string.h>

uint64_t time_ns(struct timespec time)
{
    return time.tv_sec < 0 ? 0 : (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

struct blob blob_copy(const void *bytes, size_t size)
{
    if (!size)
        return (struct blob){0};
    return (struct blob){memcpy(must_realloc(NULL, size), bytes, size), size};
}

void facts_free(struct facts *facts)
{
    free(facts->target.bytes);
    free(facts->xattrs.bytes);
    free(facts->acl.bytes);
    facts->target = facts->xattrs = facts->acl = (struct blob){0};
}

void facts_copy(struct facts *to, const struct facts *from)
{
    struct facts copy = *from;
    copy.target = blob_copy(from->target.bytes, from->target.size);
    copy.xattrs = blob_copy(from->xattrs.bytes, from->xattrs.size);
    copy.acl = blob_copy(from->acl.bytes, from->acl.size);
    facts_free(to);
    *to = copy;
}

struct delta *state_delta(const struct state *state, uint64_t id)
{
    struct delta *delta = state->newest;
    while (delta && delta->label.id != id)
        delta = delta->older;
    return delta;
}

struct delta *state_delta_named(const struct state *state, const char *name)
{
    struct delta *delta = state->newest;
    while (delta && (strcmp(delta->label.name, name) || (delta->label.flags & DELTA_TEMPORARY)))
        delta = delta->older;
    return delta;
}

struct place *state_place(const struct state *state, uint64_t key)
{
    struct hash_link *link = hash_find(&state->places, key_hash(key), NULL);
    return link ? container_of(link, struct place, link) : NULL;
}

struct object *delta_object(const struct delta *delta, uint64_t key)
{
    struct hash_link *link = hash_find(&delta->objects, key_hash(key), NULL);
    return link ? container_of(link, struct object, link) : NULL;
}

static uint64_t entry_hash(uint64_t dir, const char *name)
{
    return hash_bytes(name, strlen(name)) ^ key_hash(dir);
}

struct entry *delta_entry(const struct delta *delta, uint64_t dir, const char *name)
{
    uint64_t hash = entry_hash(dir, name);
    hash_for_each_match (link, &delta->entries, hash) {
        struct entry *entry = container_of(link, struct entry, link);
        if (entry->dir == dir && !strcmp(entry->name, name))
            return entry;
    }
    return NULL;
}

bool delta_ignores(const struct delta *delta, uint64_t key)
{
    const struct object *object = delta_object(delta, key);
    return object ? object->facts.flags & OBJECT_WHOLE : keyset_has(&delta->born, key);
}

uint64_t object_ctime_limit(const struct delta *delta, const struct object *object)
{
    if (object->facts.settled)
        return object->facts.settled;
    return delta->newer ? delta->newer->label.instant : UINT64_MAX;
}

bool state_needs(const struct state *state, uint64_t key)
{
    for (const struct delta *delta = state->oldest; delta; delta = delta->newer) {
        const struct object *object = delta_object(delta, key);
        if (object && !(object->facts.flags & OBJECT_WHOLE) && object->facts.attr.nlink)
            return true;
    }
    return false;
}

void state_set_delta(struct state *state, const struct label *label)
{
    struct delta *delta = state_delta(state, label->id);
    if (!delta) {
        delta = must_calloc(1, sizeof(*delta));
        delta->older = state->newest;
        *(state->newest ? &state->newest->newer : &state->oldest) = delta;
        state->newest = delta;
        state->delta_count++;
    }
    delta->label = *label;
}

static void free_place(struct hash_link *link)
{
    struct place *place = container_of(link, struct place, link);
    for (unsigned i = 0; i < place->count; i++)
        free(place->spots[i].name);
    free(place);
}

void state_set_place(struct state *state, uint64_t key, const struct spot *spots, unsigned count)
{
    struct place *old = state_place(state, key), *place = must_calloc(1, sizeof(*place));
    *place = (struct place){.key = key, .stamp = state->serial, .count = count};
    for (unsigned i = 0; i < count; i++)
        place->spots[i] = (struct spot){spots[i].dir, must_strdup(spots[i].name)};
    if (old) {
        hash_remove(&state->places, &old->link);
        free_place(&old->link);
    }
    hash_insert(&state->places, &place->link, key_hash(key));
}

struct object *delta_set_object(struct delta *delta, const struct facts *facts)
{
    struct object *object = delta_object(delta, facts->key);
    if (!object) {
        object = must_calloc(1, sizeof(*object));
        list_init(&object->entries);
        hash_insert(&delta->objects, &object->link, key_hash(facts->key));
    }
    facts_copy(&object->facts, facts);
    return object;
}

static void erase_entry(struct delta *delta, struct entry *entry)
{
    hash_remove(&delta->entries, &entry->link);
    list_remove(&entry->sibling);
    free(entry);
}

static void free_object(struct hash_link *link)
{
    struct object *object = container_of(link, struct object, link);
    facts_free(&object->facts);
    chunks_clear(&object->chunks);
    free(object);
}

void delta_forget_object(struct delta *delta, struct object *object)
{
    list_for_each_safe (struct entry, entry, &object->entries, sibling)
        erase_entry(delta, entry);
    hash_remove(&delta->objects, &object->link);
    free_object(&object->link);
}

void delta_set_entry(struct delta *delta, struct object *dir, const char *name, uint64_t key,
                     uint32_t type, bool fresh)
{
    struct entry *entry = delta_entry(delta, dir->facts.key, name);
    if (entry)
        erase_entry(delta, entry);
    if (fresh && !type)
        return;
    size_t size = strlen(name) + 1;
    entry = must_calloc(1, sizeof(*entry) + size);
    *entry = (struct entry){.dir = dir->facts.key, .key = key, .type = type, .fresh = fresh};
    memcpy(entry->name, name, size);
    list_append(&dir->entries, &entry->sibling);
    hash_insert(&delta->entries, &entry->link, entry_hash(entry->dir, name));
}

/* The writer has already copied the chunks of a file that both deltas hold. */
static void merge_object(struct delta *into, struct object *object)
{
    if (delta_ignores(into, object->facts.key))
        return;
    struct object *older = delta_object(into, object->facts.key);
    if (older) {
        older->facts.flags |= object->facts.flags;
        older->facts.settled = object->facts.settled;
    } else {
        older = delta_set_object(into, &object->facts);
        older->chunks = object->chunks;
        object->chunks = (struct chunks){0};
    }
    list_for_each (struct entry, entry, &object->entries, sibling) {
        if (!delta_entry(into, entry->dir, entry->name))
            delta_set_entry(into, older, entry->name, entry->key, entry->type, false);
    }
}

static void merge(struct delta *into, const struct delta *from)
{
    table_for_each (link, &from->objects)
        merge_object(into, container_of(link, struct object, link));

    size_t count;
    AUTO_FREE uint64_t *born = keyset_keys(&from->born, &count);
    for (size_t i = 0; i < count; i++) {
        struct object *older = delta_object(into, born[i]);
        if (!older)
            keyset_add(&into->born, born[i]);
        else if (!(older->facts.flags & OBJECT_WHOLE))
            older->facts.flags |= OBJECT_WHOLE | OBJECT_SPOILED;
    }
}

static void free_entry(struct hash_link *link)
{
    free(container_of(link, struct entry, link));
}

void state_drop_delta(struct state *state, struct delta *delta)
{
    if (delta->older)
        merge(delta->older, delta);
    *(delta->older ? &delta->older->newer : &state->oldest) = delta->newer;
    *(delta->newer ? &delta->newer->older : &state->newest) = delta->older;
    state->delta_count--;
    hash_clear(&delta->entries, free_entry);
    hash_clear(&delta->objects, free_object);
    keyset_clear(&delta->born);
    free(delta);
}

void state_prune_places(struct state *state)
{
    struct hash_table kept = {0};
    AUTO_FREE struct place **wanted = must_calloc(state->places.count + 1, sizeof(struct place *));
    size_t count = 0;

    table_for_each (link, &state->places) {
        struct place *place = container_of(link, struct place, link);
        if (state_needs(state, place->key))
            wanted[count++] = place;
    }
    for (size_t i = 0; i < count; i++)
        hash_remove(&state->places, &wanted[i]->link);
    for (size_t i = 0; i < count; i++) {
        for (unsigned n = 0; n < wanted[i]->count; n++) {
            struct place *above = state_place(state, wanted[i]->spots[n].dir);
            if (above) {
                hash_remove(&state->places, &above->link);
                wanted[count++] = above;
            }
        }
        hash_insert(&kept, &wanted[i]->link, key_hash(wanted[i]->key));
    }
    hash_clear(&state->places, free_place);
    state->places = kept;
}

void state_clear(struct state *state)
{
    while (state->oldest)
        state_drop_delta(state, state->oldest);
    hash_clear(&state->places, free_place);
    *state = (struct state){.serial = state->serial + 1};
}
