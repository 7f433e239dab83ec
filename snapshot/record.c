#include "snapshot/record.h"

#include "proto/xdr.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#define JOURNAL_MAGIC "pvnfsjnl"
#define FRAME_MAGIC "\xf7PVF"
#define FIXED_PART_MAX 256 /* of any record */
#define GROUP_INDEX_MAX (FS_OFFSET_MAX / CHUNK_SIZE / GROUP_CHUNKS)

enum record_type {
    RECORD_SETTINGS = 1,
    RECORD_DELTA,
    RECORD_DROP,
    RECORD_OBJECT,
    RECORD_FORGET,
    RECORD_BORN,
    RECORD_CHUNKS,
    RECORD_ENTRY,
    RECORD_PLACE,
    RECORD_SEAL,
};

void records_free(struct records *records)
{
    free(records->bytes);
    *records = (struct records){0};
}

static uint8_t *make_room(struct records *records, size_t more)
{
    size_t wanted = FRAME_HEADER_SIZE + records->size + more;
    if (wanted > records->room) {
        records->room = MAX(wanted, 2 * records->room);
        records->bytes = must_realloc(records->bytes, records->room);
    }
    return records->bytes + FRAME_HEADER_SIZE + records->size;
}

void records_append(struct records *to, const struct records *from, size_t skip)
{
    size_t size = from->size - skip;
    if (size)
        memcpy(make_room(to, size), from->bytes + FRAME_HEADER_SIZE + skip, size);
    to->size += size;
}

static struct xdr_out begin(struct records *records, enum record_type type, size_t variable)
{
    size_t room = FIXED_PART_MAX + variable;
    struct xdr_out out = xdr_out_over(make_room(records, room), room);
    xdr_put_u32(&out, type);
    return out;
}

static struct xdr_out begin_about(struct records *records, enum record_type type, uint64_t delta,
                                  uint64_t key, size_t variable)
{
    struct xdr_out out = begin(records, type, variable);
    xdr_put_u64(&out, delta);
    xdr_put_u64(&out, key);
    return out;
}

static void end(struct records *records, struct xdr_out out)
{
    records->size += xdr_out_size(&out);
}

void record_settings(struct records *records, const struct settings *settings)
{
    struct xdr_out out = begin(records, RECORD_SETTINGS, 0);
    xdr_put_u32(&out, settings->flags);
    xdr_put_u32(&out, settings->phase);
    xdr_put_u64(&out, settings->base);
    end(records, out);
}

void record_delta(struct records *records, const struct label *label)
{
    struct xdr_out out = begin(records, RECORD_DELTA, SNAPSHOT_NAME_MAX);
    xdr_put_u64(&out, label->id);
    xdr_put_u64(&out, label->instant);
    xdr_put_u32(&out, label->flags);
    xdr_put_string(&out, label->name);
    end(records, out);
}

void record_drop(struct records *records, uint64_t delta)
{
    struct xdr_out out = begin(records, RECORD_DROP, 0);
    xdr_put_u64(&out, delta);
    end(records, out);
}

static void put_time(struct xdr_out *out, struct timespec time)
{
    xdr_put_u64(out, (uint64_t)time.tv_sec);
    xdr_put_u32(out, (uint32_t)time.tv_nsec);
}

static void put_blob(struct xdr_out *out, struct blob blob)
{
    xdr_put_opaque(out, blob.bytes ?: (const void *)"", blob.size);
}

void record_object(struct records *records, uint64_t delta, const struct facts *facts)
{
    const struct fs_attr *attr = &facts->attr;
    const uint32_t words[] = {facts->flags, attr->mode,       attr->nlink,      attr->uid,
                              attr->gid,    attr->rdev_major, attr->rdev_minor, facts->withheld};
    const uint64_t hypers[] = {attr->change,   attr->size,   attr->used,   facts->home,
                               facts->settled, facts->limit, facts->parent};
    struct xdr_out out = begin_about(records, RECORD_OBJECT, delta, facts->key,
                                     facts->target.size + facts->xattrs.size + facts->acl.size);
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        xdr_put_u32(&out, words[i]);
    for (size_t i = 0; i < ARRAY_LEN(hypers); i++)
        xdr_put_u64(&out, hypers[i]);
    put_time(&out, attr->atime);
    put_time(&out, attr->mtime);
    put_time(&out, attr->ctime);
    put_blob(&out, facts->target);
    put_blob(&out, facts->xattrs);
    put_blob(&out, facts->acl);
    end(records, out);
}

void record_forget(struct records *records, uint64_t delta, uint64_t key)
{
    end(records, begin_about(records, RECORD_FORGET, delta, key, 0));
}

void record_born(struct records *records, uint64_t delta, uint64_t key)
{
    end(records, begin_about(records, RECORD_BORN, delta, key, 0));
}

void record_chunks(struct records *records, uint64_t delta, uint64_t key,
                   const struct chunks *chunks)
{
    if (!chunks->count)
        return;
    struct xdr_out out =
        begin_about(records, RECORD_CHUNKS, delta, key, chunks->count * sizeof(struct chunk_group));
    xdr_put_u32(&out, chunks->count);
    for (uint32_t i = 0; i < chunks->count; i++) {
        xdr_put_u64(&out, chunks->groups[i].index);
        xdr_put_u64(&out, chunks->groups[i].held);
        xdr_put_u64(&out, chunks->groups[i].zero);
    }
    end(records, out);
}

void record_entry(struct records *records, uint64_t delta, uint64_t dir, const char *name,
                  uint64_t key, uint32_t type, bool fresh)
{
    struct xdr_out out = begin_about(records, RECORD_ENTRY, delta, dir, strlen(name));
    xdr_put_u64(&out, key);
    xdr_put_u32(&out, type);
    xdr_put_u32(&out, fresh);
    xdr_put_string(&out, name);
    end(records, out);
}

void record_place(struct records *records, uint64_t key, const struct spot *spots, unsigned count)
{
    struct xdr_out out = begin(records, RECORD_PLACE, count * FS_NAME_MAX);
    xdr_put_u64(&out, key);
    xdr_put_u32(&out, count);
    for (unsigned i = 0; i < count; i++) {
        xdr_put_u64(&out, spots[i].dir);
        xdr_put_string(&out, spots[i].name);
    }
    end(records, out);
}

void record_seal(struct records *records)
{
    end(records, begin(records, RECORD_SEAL, 0));
}

static void record_whole_delta(struct records *out, const struct delta *delta)
{
    uint64_t id = delta->label.id;
    record_delta(out, &delta->label);
    table_for_each (link, &delta->objects) {
        const struct object *object = container_of(link, struct object, link);
        record_object(out, id, &object->facts);
        record_chunks(out, id, object->facts.key, &object->chunks);
        list_for_each (struct entry, entry, &object->entries, sibling)
            record_entry(out, id, entry->dir, entry->name, entry->key, entry->type, entry->fresh);
    }
    size_t count;
    AUTO_FREE uint64_t *born = keyset_keys(&delta->born, &count);
    for (size_t i = 0; i < count; i++)
        record_born(out, id, born[i]);
}

void record_state(struct records *out, const struct state *state)
{
    record_settings(out, &state->settings);
    for (const struct delta *delta = state->oldest; delta; delta = delta->newer)
        record_whole_delta(out, delta);
    table_for_each (link, &state->places) {
        const struct place *place = container_of(link, struct place, link);
        record_place(out, place->key, place->spots, place->count);
    }
}

static bool is_type(uint32_t mode)
{
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISCHR(mode) || S_ISBLK(mode) ||
           S_ISFIFO(mode) || S_ISSOCK(mode);
}

static void get_name(struct xdr_in *in, char *out, size_t room)
{
    size_t length = xdr_get_string(in, out, room);
    if (!length || fs_check_name(out, length) < 0)
        xdr_fail(in);
}

static struct timespec get_time(struct xdr_in *in)
{
    struct timespec time = {.tv_sec = (time_t)xdr_get_u64(in)};
    time.tv_nsec = xdr_get_u32(in);
    if ((uint64_t)time.tv_nsec >= SECOND)
        xdr_fail(in);
    return time;
}

static struct blob get_blob(struct xdr_in *in, size_t max)
{
    struct blob blob;
    blob.bytes = (uint8_t *)xdr_get_opaque(in, max, &blob.size);
    return blob;
}

static bool apply_settings(struct state *state, struct xdr_in *in)
{
    struct settings settings = {.flags = xdr_get_u32(in)};
    settings.phase = xdr_get_u32(in);
    settings.base = xdr_get_u64(in);
    if (in->failed || (settings.flags & ~SETTING_FLAGS) || settings.phase > CLONE_CLOSING)
        return false;
    state->settings = settings;
    return true;
}

static bool apply_delta(struct state *state, struct xdr_in *in)
{
    struct label label = {.id = xdr_get_u64(in)};
    label.instant = xdr_get_u64(in);
    label.flags = xdr_get_u32(in);
    get_name(in, label.name, sizeof(label.name));
    if (in->failed || !label.id || (label.flags & ~DELTA_FLAGS) ||
        (state->delta_count >= SNAPSHOTS_MAX && !state_delta(state, label.id)))
        return false;
    state_set_delta(state, &label);
    return true;
}

static bool apply_place(struct state *state, struct xdr_in *in)
{
    char names[2][FS_NAME_MAX + 1];
    struct spot spots[2] = {{.name = names[0]}, {.name = names[1]}};
    uint64_t key = xdr_get_u64(in);
    uint32_t count = xdr_get_u32(in);
    if (count < 1 || count > ARRAY_LEN(spots))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        spots[i].dir = xdr_get_u64(in);
        get_name(in, names[i], sizeof(names[i]));
    }
    if (!in->failed)
        state_set_place(state, key, spots, count);
    return !in->failed;
}

static struct object *apply_object(struct delta *delta, uint64_t key, struct xdr_in *in)
{
    struct facts facts = {.key = key};
    struct fs_attr *attr = &facts.attr;
    uint32_t *const words[] = {&facts.flags, &attr->mode,       &attr->nlink,      &attr->uid,
                               &attr->gid,   &attr->rdev_major, &attr->rdev_minor, &facts.withheld};
    uint64_t *const hypers[] = {&attr->change,  &attr->size,  &attr->used,  &facts.home,
                                &facts.settled, &facts.limit, &facts.parent};
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        *words[i] = xdr_get_u32(in);
    for (size_t i = 0; i < ARRAY_LEN(hypers); i++)
        *hypers[i] = xdr_get_u64(in);
    attr->atime = get_time(in);
    attr->mtime = get_time(in);
    attr->ctime = get_time(in);
    facts.target = get_blob(in, FS_TARGET_MAX);
    facts.xattrs = get_blob(in, XATTRS_MAX);
    facts.acl = get_blob(in, FS_ACL_MAX);

    if (in->failed || (facts.flags & ~OBJECT_FLAGS) || (facts.withheld & ~ACCESSPERMS) ||
        !is_type(attr->mode) || attr->size > FS_OFFSET_MAX || facts.limit > FS_OFFSET_MAX)
        return NULL;
    return delta_set_object(delta, &facts);
}

static bool apply_chunks(struct object *object, struct xdr_in *in)
{
    for (uint32_t count = xdr_get_u32(in); count; count--) {
        struct chunk_group group = {.index = xdr_get_u64(in)};
        group.held = xdr_get_u64(in);
        group.zero = xdr_get_u64(in);
        if (in->failed || group.index > GROUP_INDEX_MAX)
            return false;
        chunks_add_group(&object->chunks, group);
    }
    return !in->failed;
}

static bool apply_entry(struct delta *delta, struct object *dir, struct xdr_in *in)
{
    char name[FS_NAME_MAX + 1];
    uint64_t key = xdr_get_u64(in);
    uint32_t type = xdr_get_u32(in);
    bool fresh = xdr_get_bool(in);
    get_name(in, name, sizeof(name));
    if (in->failed || (type && (!is_type(type) || (type & ~S_IFMT))))
        return false;
    delta_set_entry(delta, dir, name, key, type, fresh);
    return true;
}

static bool apply_to_delta(struct state *state, uint32_t type, struct xdr_in *in)
{
    struct delta *delta = state_delta(state, xdr_get_u64(in));
    uint64_t key = type == RECORD_DROP ? 0 : xdr_get_u64(in);
    if (in->failed || !delta)
        return false;
    if (type == RECORD_DROP) {
        state_drop_delta(state, delta);
        return true;
    }
    if (type == RECORD_BORN) {
        keyset_add(&delta->born, key);
        return true;
    }

    struct object *object =
        type == RECORD_OBJECT ? apply_object(delta, key, in) : delta_object(delta, key);
    if (!object)
        return false;
    object->stamp = state->serial;
    if (type == RECORD_FORGET)
        delta_forget_object(delta, object);
    else if (type == RECORD_CHUNKS)
        return apply_chunks(object, in);
    else if (type == RECORD_ENTRY)
        return apply_entry(delta, object, in);
    return true;
}

static bool apply_one(struct state *state, struct xdr_in *in)
{
    uint32_t type = xdr_get_u32(in);
    state->serial++;
    switch (type) {
    case RECORD_SETTINGS:
        return apply_settings(state, in);
    case RECORD_DELTA:
        return apply_delta(state, in);
    case RECORD_PLACE:
        return apply_place(state, in);
    case RECORD_SEAL:
        state->sealed = true;
        return true;
    default:
        return type >= RECORD_DROP && type <= RECORD_ENTRY && apply_to_delta(state, type, in);
    }
}

bool records_apply(struct state *state, const void *bytes, size_t size)
{
    for (struct xdr_in in = xdr_in_over(bytes, size); xdr_left(&in);) {
        if (!apply_one(state, &in))
            return false;
    }
    return true;
}

void header_encode(uint8_t bytes[JOURNAL_HEADER_SIZE], const struct journal_header *header)
{
    struct xdr_out out = xdr_out_over(bytes, JOURNAL_HEADER_SIZE);
    xdr_put_fixed(&out, JOURNAL_MAGIC, strlen(JOURNAL_MAGIC));
    xdr_put_u32(&out, FORMAT_VERSION);
    xdr_put_u32(&out, CHUNK_SIZE);
    xdr_put_u64(&out, header->salt);
    xdr_put_u64(&out, header->first_end);
    xdr_put_u64(&out, hash_stable(bytes, xdr_out_size(&out), 0));
}

int header_decode(const uint8_t *bytes, size_t size, struct journal_header *out)
{
    if (size < JOURNAL_HEADER_SIZE || memcmp(bytes, JOURNAL_MAGIC, strlen(JOURNAL_MAGIC)))
        return -EUCLEAN;
    struct xdr_in in = xdr_in_over(bytes, size);
    xdr_take(&in, strlen(JOURNAL_MAGIC));
    if (xdr_get_u32(&in) != FORMAT_VERSION || xdr_get_u32(&in) != CHUNK_SIZE)
        return -EPROTONOSUPPORT;
    out->salt = xdr_get_u64(&in);
    out->first_end = xdr_get_u64(&in);
    uint64_t checksum = hash_stable(bytes, JOURNAL_HEADER_SIZE - sizeof(checksum), 0);
    return xdr_get_u64(&in) == checksum ? 0 : -EUCLEAN;
}

void frame_close(struct records *records, uint64_t salt, uint64_t offset)
{
    make_room(records, 0);
    struct xdr_out out = xdr_out_over(records->bytes, FRAME_HEADER_SIZE);
    xdr_put_fixed(&out, FRAME_MAGIC, strlen(FRAME_MAGIC));
    xdr_put_u32(&out, (uint32_t)records->size);
    xdr_put_u64(&out,
                hash_stable(records->bytes + FRAME_HEADER_SIZE, records->size, salt + offset));
}

/* The size of the good frame that starts the bytes, or 0. */
static size_t frame_size(const uint8_t *bytes, size_t size, uint64_t seed)
{
    if (size < FRAME_HEADER_SIZE || memcmp(bytes, FRAME_MAGIC, strlen(FRAME_MAGIC)))
        return 0;
    struct xdr_in in = xdr_in_over(bytes, size);
    xdr_take(&in, strlen(FRAME_MAGIC));
    size_t length = xdr_get_u32(&in);
    uint64_t checksum = xdr_get_u64(&in);
    bool good = length <= xdr_left(&in) && checksum == hash_stable(in.at, length, seed);
    return good ? FRAME_HEADER_SIZE + length : 0;
}

int frames_apply(struct state *state, const uint8_t *bytes, size_t size, uint64_t salt,
                 uint64_t *offset)
{
    for (size_t step; (step = frame_size(bytes, size, salt + *offset)); *offset += step) {
        if (!records_apply(state, bytes + FRAME_HEADER_SIZE, step - FRAME_HEADER_SIZE))
            return -EUCLEAN;
        bytes += step;
        size -= step;
    }
    for (size_t at = 4; at < size; at += 4) {
        if (frame_size(bytes + at, size - at, salt + *offset + at))
            return -EUCLEAN;
    }
    return 0;
}

bool xattrs_next(const struct blob *xattrs, size_t *at, struct xattr *out)
{
    if (*at >= xattrs->size)
        return false;
    struct xdr_in in = xdr_in_over(xattrs->bytes + *at, xattrs->size - *at);
    xdr_get_string(&in, out->name, sizeof(out->name));
    out->value = xdr_get_opaque(&in, FS_XATTR_MAX, &out->size);
    *at = xattrs->size - xdr_left(&in);
    return !in.failed;
}

bool xattrs_find(const struct blob *xattrs, const char *name, struct xattr *out)
{
    for (size_t at = 0; xattrs_next(xattrs, &at, out);) {
        if (!strcmp(out->name, name))
            return true;
    }
    return false;
}

int xattrs_append(struct blob *xattrs, const char *name, const void *value, size_t size)
{
    size_t more = 8 + XDR_PADDED(strlen(name)) + XDR_PADDED(size);
    if (xattrs->size + more > XATTRS_MAX)
        return -E2BIG;
    xattrs->bytes = must_realloc(xattrs->bytes, xattrs->size + more);
    struct xdr_out out = xdr_out_over(xattrs->bytes + xattrs->size, more);
    xdr_put_string(&out, name);
    xdr_put_opaque(&out, size ? value : "", size);
    xattrs->size += more;
    return 0;
}
