/*
 * Orphans, from one process to the next. A hidden name is recorded before it is given, so the next
 * process believes a record only if the name does lead to the object. Where handles do not last, it
 * has only the name, and waits for its caller to come upon that.
 */
#include "stack/orphans/internal.h"

#include <string.h>

struct orphan_record {
    struct fs_handle handle, home;
    struct hidden_name name;
    struct fs_cred remover, opener;
};

VAULT_RECORD(struct orphan_record, 520);

void orphan_record_next(struct fs *fs, struct object *object, const struct fs_cred *cred,
                        const struct fs_handle *dir, const struct hidden_name *name)
{
    struct orphan_record record = {
        .handle.size = object->handle.size,
        .home.size = dir->size,
        .remover = *cred,
        .opener = object->opener,
    };
    memcpy(record.handle.bytes, object->handle.bytes, object->handle.size);
    memcpy(record.home.bytes, dir->bytes, dir->size);
    memcpy(record.name.text, name->text, strlen(name->text));
    shelf_put(&orphans_of(fs)->shelf, &object->next_place, &record);
}

int orphan_record_outcome(struct fs *fs, struct object *object, int result)
{
    struct shelf *shelf = &orphans_of(fs)->shelf;

    shelf_drop(shelf, result < 0 ? &object->next_place : &object->place);
    if (result >= 0)
        object->place = object->next_place;
    object->next_place = 0;
    return result;
}

static bool is_sound(const struct orphan_record *record)
{
    return record->handle.size <= FS_HANDLE_MAX && record->home.size <= FS_HANDLE_MAX &&
           record->remover.group_count <= FS_GROUPS_MAX &&
           record->opener.group_count <= FS_GROUPS_MAX &&
           memchr(record->name.text, 0, sizeof(record->name.text)) && is_hidden(record->name.text);
}

/* If we cannot tell, as when the remover may no longer look there, it is taken to be. */
static YIELDS bool is_true(struct fs *fs, const struct orphan_record *record)
{
    struct fs_entry found;
    int result = NEXT(fs, lookup, &record->remover, &record->home, record->name.text, &found);
    if (result < 0)
        return result != -ENOENT && result != -ESTALE;
    NEXT(fs, forget, &found.handle);
    return fs_handle_equal(&found.handle, &record->handle);
}

static void inherit(struct fs *fs, uint32_t place, const struct orphan_record *record,
                    const struct fs_handle *handle, const struct fs_handle *home)
{
    struct object *object = object_get(fs, handle);
    object->place = place;
    object->opener = record->opener;
    object->inherited = true;
    object->opens++;
    orphans_of(fs)->open_files++;
    orphan_adopt(fs, object, &record->remover, home, &record->name);
}

/* Returns its place, or 0. */
static uint32_t find_awaited(struct fs *fs, const char *name, struct orphan_record *out)
{
    const struct orphans *orphans = orphans_of(fs);

    if (!(fs->features & FS_SHOWS_REMOVED) || !vault_in(orphans->options.vault, VAULT_RESUMING))
        return 0;
    for (uint32_t place = 0; shelf_next(&orphans->shelf, &place, out);) {
        if (!strcmp(out->name.text, name))
            return place;
    }
    return 0;
}

bool orphan_is_awaited(struct fs *fs, const char *name)
{
    struct orphan_record record;
    return find_awaited(fs, name, &record);
}

static bool is_in_use(struct fs *fs, uint32_t place)
{
    list_for_each (struct object, orphan, &orphans_of(fs)->all, among_orphans) {
        if (orphan->place == place || orphan->next_place == place)
            return true;
    }
    return false;
}

void orphan_found(struct fs *fs, const struct fs_handle *dir, const char *name,
                  const struct fs_handle *handle)
{
    const struct object *object = object_find(fs, handle);
    struct orphan_record record;

    uint32_t place = object && object->home ? 0 : find_awaited(fs, name, &record);
    if (place && !is_in_use(fs, place))
        inherit(fs, place, &record, handle, dir);
}

static YIELDS void let_go_of_inherited(struct fs *fs)
{
    struct orphans *orphans = orphans_of(fs);
    AUTO_FREE struct object **chosen =
        must_calloc(orphans->objects.count + 1, sizeof(struct object *));
    size_t count = 0;

    list_for_each (struct object, orphan, &orphans->all, among_orphans) {
        if (orphan->inherited)
            chosen[count++] = orphan;
        orphan->inherited = false;
    }
    for (size_t i = 0; i < count; i++)
        object_count_close(fs, chosen[i]);
}

/* A name that nobody has come upon is left to expire. */
static YIELDS void resumed(struct vault_hook *hook)
{
    struct orphans *orphans = container_of(hook, struct orphans, hook);
    struct fs *fs = &orphans->layer.fs;
    struct orphan_record record;

    for (uint32_t place = 0; shelf_next(&orphans->shelf, &place, &record);) {
        if ((fs->features & FS_SHOWS_REMOVED) && !is_in_use(fs, place))
            shelf_reject(&orphans->shelf, place);
    }
    let_go_of_inherited(fs);
}

void orphans_open_records(struct fs *fs)
{
    struct orphans *orphans = orphans_of(fs);
    struct vault *vault = orphans->options.vault;
    bool by_handle = fs->features & FS_LASTING_HANDLES;
    struct orphan_record record;

    fs->features |= vault && !by_handle ? FS_SHOWS_REMOVED : 0;
    shelf_open(&orphans->shelf, vault, VAULT_ORPHANS, sizeof(record));
    if (!orphans->shelf.count)
        return;
    for (uint32_t place = 0; shelf_next(&orphans->shelf, &place, &record);) {
        if (!is_sound(&record) ||
            (by_handle && (object_find(fs, &record.handle) || !is_true(fs, &record))))
            shelf_reject(&orphans->shelf, place);
        else if (by_handle)
            inherit(fs, place, &record, &record.handle, &record.home);
    }
    orphans->hook.resumed = resumed;
    vault_add_hook(vault, &orphans->hook);
}

void orphans_close_records(struct fs *fs)
{
    vault_remove_hook(&orphans_of(fs)->hook);
    let_go_of_inherited(fs);
    shelf_close(&orphans_of(fs)->shelf);
}
