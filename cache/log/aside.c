/* Keeping both: writes that must not or cannot go to their file go to a copy beside it. */
#include "cache/log/internal.h"
#include "cache/walk.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STEM_MAX 200 /* bytes of the original's name that leave room for the suffix */

struct copy {
    struct cache *cache;
    struct fs_cred cred;
    struct fs_handle dir;
    struct fs_entry entry;
    struct fs_file *file;
    char name[FS_NAME_MAX + 1];
};

static YIELDS int create_in(struct copy *copy, const char *directory, const char *stem)
{
    struct cache *cache = copy->cache;
    struct fs_entry dir;
    size_t length = strnlen(stem, STEM_MAX);

    while (length && (stem[length] & 0xc0) == 0x80) /* not in the middle of a character */
        length--;
    int result = walk_to(cache->layer.next, &copy->cred, directory, &dir);
    if (result < 0)
        return result;
    copy->dir = dir.handle;
    result = -EEXIST;
    for (unsigned n = 1; result == -EEXIST && n <= 1000; n++) {
        snprintf(copy->name, sizeof(copy->name), "%.*s.pvnfs-conflict-%u", (int)length, stem, n);
        result = BELOW(cache, create, &copy->cred, &dir.handle, copy->name, 0600, FS_WRITE,
                       &copy->entry, &copy->file);
    }
    if (result < 0)
        BELOW(cache, forget, &dir.handle);
    return result;
}

/* Beside the original if possible, else at the top; as its writer if possible. */
static YIELDS int create_copy(struct copy *copy, const struct fs_file *original, char *directory,
                              const char *stem)
{
    int result = -EACCES;

    for (unsigned try = 0; try < 4 && is_about_one_file(result); try++) {
        copy->cred = original->cred;
        if (try % 2)
            fs_cred_of_process(&copy->cred);
        if (try == 2)
            *directory = '\0';
        result = create_in(copy, directory, stem);
    }
    return result;
}

/* The copy belongs to the writer, so it gets only what the writer may read. */
static YIELDS int copy_original(struct copy *copy, struct fs_file *original)
{
    struct cache *cache = copy->cache;
    AUTO_FREE uint8_t *data = must_calloc(1, FS_IO_MAX);
    struct fs_file *file;
    struct fs_attr attr;

    ssize_t count =
        BELOW(cache, open, &original->cred, &original->object->handle, FS_READ, &attr, &file);
    if (count < 0)
        return is_about_one_file((int)count) ? 0 : (int)count;
    for (uint64_t offset = 0; offset < attr.size; offset += (uint64_t)count) {
        count = BELOW(cache, read, file, &FS_BUF_FLAT(data, FS_IO_MAX), offset);
        if (count > 0)
            count = BELOW(cache, write, copy->file, &FS_BUF_FLAT(data, (size_t)count), offset, 0);
        if (count <= 0)
            break;
    }
    BELOW(cache, close, file);
    return (int)MIN(count, 0);
}

static YIELDS int fill_copy(struct log *log, struct copy *copy, struct fs_file *original)
{
    struct cache *cache = log->cache;
    struct sending sending = {.log = log,
                              .first = list_first(&log->queue, struct record, link),
                              .only = original->object,
                              .elsewhere = copy->file};
    struct fs_file *dir;

    int result = original->below ? copy_original(copy, original) : 0;
    /* Writes that come meanwhile build on the earlier ones, so they follow them. */
    while (result == 0 && sending.last < original->object->last_serial) {
        while (sending.first->serial <= sending.last)
            sending.first = container_of(sending.first->link.next, struct record, link);
        sending.last = original->object->last_serial;
        result = log_send(&sending) ?: BELOW(cache, fsync, copy->file, false);
        if (result == 0 && BELOW(cache, opendir, &copy->cred, &copy->dir, &dir) == 0) {
            result = BELOW(cache, fsyncdir, dir);
            BELOW(cache, closedir, dir);
        }
    }
    return result;
}

/* Where the file is now; or else where it was. */
static YIELDS int find_path(struct fs_file *file, char **path)
{
    const struct object *object = file->object;
    AUTO_FREE char *hint = must_strdup(cached_file_path(file));
    struct wanted_file wanted = {&file->cred, hint, object->base.fileid, object->content.bytes,
                                 object->content.size};
    struct fs_entry entry;

    int result = file->below ? log_locate(file->cache, &wanted, &entry, path) : -ENOENT;
    if (result == 0)
        BELOW(file->cache, forget, &entry.handle);
    else
        *path =
            *hint == '/' ? must_strdup(hint) : must_printf("/inode-%ju", (uintmax_t)wanted.fileid);
    return result == -ENOENT ? 0 : result;
}

int log_set_aside(struct log *log, struct fs_file *file, const char *why)
{
    struct cache *cache = log->cache;
    struct copy copy = {.cache = cache};
    AUTO_FREE char *path = NULL;

    int result = find_path(file, &path);
    AUTO_FREE char *directory = must_strdup(path);
    char *slash = strrchr(directory, '/');
    if (slash)
        *slash = '\0';
    result = result
                 ?: !slash ? -EINVAL
                           : create_copy(&copy, file, directory, strrchr(path, '/') + 1);
    if (result < 0)
        return result;

    result = fill_copy(log, &copy, file);
    if (result == 0) {
        log_void_writes(log, file->object, -EIO);
        health_error(cache->health,
                     "%s is left as it is, since %s; this share's writes are in %s/%s",
                     cached_file_label(path, 0).text, why, directory, copy.name);
    }
    BELOW(cache, close, copy.file);
    if (result < 0)
        BELOW(cache, unlink, &copy.cred, &copy.dir, copy.name);
    BELOW(cache, forget, &copy.entry.handle);
    BELOW(cache, forget, &copy.dir);
    return result;
}
