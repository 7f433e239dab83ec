#include "snapshot/dirs.h"

#include "snapshot/keyset.h"

#include <stdlib.h>
#include <string.h>

struct dir_hint *dirs_by_handle(const struct dirs *dirs, const struct fs_handle *handle)
{
    uint64_t hash = fs_handle_hash(handle);
    hash_for_each_match (link, &dirs->by_handle, hash) {
        struct dir_hint *dir = container_of(link, struct dir_hint, by_handle);
        if (dir->handle_size == handle->size && !memcmp(dir->handle, handle->bytes, handle->size))
            return dir;
    }
    return NULL;
}

struct dir_hint *dirs_by_key(const struct dirs *dirs, uint64_t key)
{
    struct hash_link *link = hash_find(&dirs->by_key, key_hash(key), NULL);
    return link ? container_of(link, struct dir_hint, by_key) : NULL;
}

static void free_hint(struct hash_link *link)
{
    struct dir_hint *dir = container_of(link, struct dir_hint, by_key);
    free(dir->name);
    free(dir);
}

static void drop(struct dirs *dirs, struct dir_hint *dir)
{
    if (!dir)
        return;
    hash_remove(&dirs->by_handle, &dir->by_handle);
    hash_remove(&dirs->by_key, &dir->by_key);
    free_hint(&dir->by_key);
}

void dirs_move(struct dirs *dirs, uint64_t key, uint64_t parent, const char *name)
{
    struct dir_hint *dir = dirs_by_key(dirs, key);
    if (!dir)
        return;
    dir->parent = parent;
    if (!dir->name || strcmp(dir->name, name)) {
        free(dir->name);
        dir->name = must_strdup(name);
    }
}

void dirs_note(struct dirs *dirs, const struct fs_handle *handle, uint64_t key, uint64_t parent,
               const char *name)
{
    struct dir_hint *dir = dirs_by_handle(dirs, handle);
    if (!dir || dir->key != key) {
        drop(dirs, dir);
        drop(dirs, dirs_by_key(dirs, key)); /* one that is gone, and had this inode number */
        dir = must_calloc(1, sizeof(*dir) + handle->size);
        dir->key = key;
        dir->handle_size = handle->size;
        memcpy(dir->handle, handle->bytes, handle->size);
        hash_insert(&dirs->by_handle, &dir->by_handle, fs_handle_hash(handle));
        hash_insert(&dirs->by_key, &dir->by_key, key_hash(key));
    }
    dir->references++;
    dirs_move(dirs, key, parent, name);
}

void dirs_forget(struct dirs *dirs, const struct fs_handle *handle)
{
    struct dir_hint *dir = dirs_by_handle(dirs, handle);
    if (dir && !--dir->references)
        drop(dirs, dir);
}

void dirs_clear(struct dirs *dirs)
{
    hash_clear(&dirs->by_handle, NULL);
    hash_clear(&dirs->by_key, free_hint);
}
