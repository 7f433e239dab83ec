/*
 * Where a file is. Nothing below the guest knows paths, so a share that writes back remembers the
 * names that it has seen lately. They are hints: replay checks them, and searches if they are
 * wrong.
 */
#include "cache/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define HINTS 8192 /* half for directories, which files must not crowd out */
#define WAYS 4

struct hint {
    uint64_t self, parent; /* hashes of handles; the root's parent is 0 */
    char *name;
};

struct hints {
    struct hint at[HINTS];
};

struct hints *hints_new(void)
{
    return must_calloc(1, sizeof(struct hints));
}

void hints_free(struct hints *hints)
{
    for (size_t i = 0; hints && i < HINTS; i++)
        free(hints->at[i].name);
    free(hints);
}

/* Moves it to the front of its set. If it is not there, gives NULL or the set's oldest. */
static struct hint *find(struct hints *hints, uint64_t self, bool directory, bool add)
{
    struct hint *set = hints->at + self % (HINTS / 2 / WAYS) * WAYS + (directory ? HINTS / 2 : 0);
    unsigned way = 0;

    while (way < WAYS - 1 && set[way].self != self)
        way++;
    struct hint hint = set[way];
    if (hint.self != self && !add)
        return NULL;
    memmove(set + 1, set, way * sizeof(*set));
    set[0] = hint;
    return set;
}

static void set_name(struct hint *hint, uint64_t parent, const char *name)
{
    hint->parent = parent;
    if (hint->name && !strcmp(hint->name, name))
        return;
    free(hint->name);
    hint->name = must_strdup(name);
}

void hint_name(struct cache *cache, uint64_t directory, const char *name,
               const struct fs_entry *entry)
{
    if (!cache->hints || !(S_ISDIR(entry->attr.mode) || S_ISREG(entry->attr.mode)))
        return;
    if (directory)
        find(cache->hints, directory, true, false);
    uint64_t self = fs_handle_hash(&entry->handle);
    struct hint *hint = find(cache->hints, self, S_ISDIR(entry->attr.mode), true);
    hint->self = self;
    set_name(hint, directory, name);
}

void hint_rename(struct cache *cache, const struct fs_handle *from_dir, const char *from_name,
                 const struct fs_handle *to_dir, const char *to_name)
{
    uint64_t from = fs_handle_hash(from_dir);

    for (size_t i = 0; cache->hints && i < HINTS; i++) {
        struct hint *hint = &cache->hints->at[i];
        if (hint->parent == from && hint->name && !strcmp(hint->name, from_name))
            set_name(hint, fs_handle_hash(to_dir), to_name);
    }
}

static char *compose(struct hints *hints, uint64_t self)
{
    char path[LOG_PATH_MAX], *start = path + sizeof(path) - 1;
    const struct hint *hint = find(hints, self, false, false);

    *start = '\0';
    for (; hint && hint->parent; hint = find(hints, hint->parent, true, false)) {
        size_t length = strlen(hint->name);
        if (length + 1 > (size_t)(start - path))
            return NULL;
        start -= length + 1;
        *start = '/';
        memcpy(start + 1, hint->name, length);
    }
    return hint ? must_strdup(start) : NULL;
}

const char *cached_file_path(struct fs_file *file)
{
    struct cache *cache = file->cache;

    if (cache->hints && file->path_made <= cache->last_rename) {
        char *path = compose(cache->hints, fs_handle_hash(&file->object->handle));
        file->path_made = ++cache->clock;
        if (path) {
            free(file->path);
            file->path = path;
        }
    }
    return file->path ?: "";
}

struct file_label cached_file_label(const char *path, uint64_t fileid)
{
    struct file_label label;
    size_t length = strlen(path), room = sizeof(label.text) - sizeof("...");

    if (length > room)
        snprintf(label.text, sizeof(label.text), "...%.*s", (int)room, path + length - room);
    else if (length)
        memcpy(label.text, path, length + 1);
    else
        snprintf(label.text, sizeof(label.text), "the file with inode number %ju",
                 (uintmax_t)fileid);
    return label;
}
