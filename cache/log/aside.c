/*
 * Keeping both. Writes that must not or cannot go to their file go to a copy beside it. So do bytes
 * that a replay overwrites, if they may be another client's.
 */
#include "cache/log/internal.h"
#include "cache/walk.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STEM_MAX 200 /* bytes of the original's name that leave room for the suffix */
#define KEEPERS 32

struct copy {
    struct cache *cache;
    const char *kind;       /* in its name */
    char *path, *directory; /* of the original, and of the copy */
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
        snprintf(copy->name, sizeof(copy->name), "%.*s.pvnfs-%s-%u", (int)length, stem, copy->kind,
                 n);
        uint64_t start = now_ns();
        result = BELOW(cache, create, &copy->cred, &dir.handle, copy->name, 0600, FS_WRITE,
                       &copy->entry, &copy->file);
        if (result == 0)
            clock_stamped(&cache->source_clock, &copy->entry.attr, start);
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

static YIELDS int sync_copy(struct copy *copy)
{
    struct cache *cache = copy->cache;
    struct fs_file *dir;

    int result = BELOW(cache, fsync, copy->file, 0);
    if (result == 0 && BELOW(cache, opendir, &copy->cred, &copy->dir, &dir) == 0) {
        result = BELOW(cache, fsyncdir, dir);
        BELOW(cache, closedir, dir);
    }
    return result;
}

static YIELDS int fill_copy(struct log *log, struct copy *copy, struct fs_file *original)
{
    struct sending sending = {.log = log,
                              .first = container_of(log->queue.next, struct record, link),
                              .only = original->object,
                              .elsewhere = copy->file};

    int result = original->below ? copy_original(copy, original) : 0;
    /* Writes that come meanwhile build on the earlier ones, so they follow them. */
    while (result == 0 && sending.last < original->object->last_serial) {
        while (sending.first->serial <= sending.last)
            sending.first = container_of(sending.first->link.next, struct record, link);
        sending.last = original->object->last_serial;
        result = log_send(&sending) ?: sync_copy(copy);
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

/* End it even after a failure. */
static YIELDS int begin_copy(struct copy *copy, struct fs_file *original)
{
    int result = find_path(original, &copy->path);
    copy->directory = must_strdup(copy->path);
    char *slash = strrchr(copy->directory, '/');

    if (result == 0 && slash) {
        *slash = '\0';
        result = create_copy(copy, original, copy->directory, strrchr(copy->path, '/') + 1);
    }
    if (result < 0 || !slash)
        copy->file = NULL;
    return copy->file ? 0 : result ?: -EINVAL;
}

static YIELDS void end_copy(struct copy *copy, bool keep)
{
    struct cache *cache = copy->cache;

    if (copy->file) {
        BELOW(cache, close, copy->file);
        if (!keep)
            BELOW(cache, unlink, &copy->cred, &copy->dir, copy->name);
        BELOW(cache, forget, &copy->entry.handle);
        BELOW(cache, forget, &copy->dir);
    }
    free(copy->path);
    free(copy->directory);
}

int log_set_aside(struct log *log, struct fs_file *file, const char *why)
{
    struct copy copy = {.cache = log->cache, .kind = "conflict"};

    int result = begin_copy(&copy, file) ?: fill_copy(log, &copy, file);
    if (result == 0) {
        log_void_writes(log, file->object, -EIO);
        health_error(log->cache->health,
                     "%s is left as it is, since %s; this share's writes are in %s/%s",
                     cached_file_label(copy.path, 0).text, why, copy.directory, copy.name);
    }
    end_copy(&copy, result == 0);
    return result;
}

void log_read_clock(struct fs_file *file)
{
    struct copy copy = {.cache = file->cache, .kind = "clock"};

    begin_copy(&copy, file);
    end_copy(&copy, false);
}

struct keeping {
    struct log *log;
    struct fs_file *original, *reader;
    uint64_t old_size;
    struct list *next; /* in the queue, which stands still */
    struct copy copy;
    struct coro_mutex beginning;
    int result;
};

static bool replaces_something(const struct keeping *keeping, uint64_t offset, const uint8_t *ours,
                               const uint8_t *theirs, size_t size)
{
    size_t old = MIN(size, keeping->old_size - MIN(offset, keeping->old_size));

    for (size_t at = old; at < size; at++) {
        if (theirs[at] && theirs[at] != ours[at])
            return true;
    }
    return memcmp(ours, theirs, old) != 0;
}

static YIELDS int keep_under(struct keeping *keeping, const struct record *record)
{
    struct cache *cache = keeping->copy.cache;
    uint8_t ours[CHUNK] BLOCK_ALIGNED, theirs[CHUNK];

    if (record_read(keeping->log, record, ours) < 0)
        return 0; /* it will not be sent */
    ssize_t size =
        BELOW(cache, read, keeping->reader, &FS_BUF_FLAT(theirs, record->size), record->offset);
    if (size <= 0 || !replaces_something(keeping, record->offset, ours + record->offset % BLOCK,
                                         theirs, (size_t)size))
        return (int)MIN(size, 0);

    coro_mutex_lock(&keeping->beginning, "the copy to be made");
    if (!keeping->copy.path && !keeping->result)
        keeping->result = begin_copy(&keeping->copy, keeping->original);
    coro_mutex_unlock(&keeping->beginning);
    ssize_t count = keeping->result
                        ?: BELOW(cache, write, keeping->copy.file,
                                 &FS_BUF_FLAT(theirs, (size_t)size), record->offset, 0);
    return count < 0 ? (int)count : count < size ? -ENOSPC : 0;
}

static YIELDS void run_keeper(void *arg)
{
    struct keeping *keeping = arg;

    while (!keeping->result && keeping->next != &keeping->log->queue) {
        const struct record *record = container_of(keeping->next, struct record, link);
        keeping->next = keeping->next->next;
        int result = record->file == keeping->original ? keep_under(keeping, record) : 0;
        keeping->result = keeping->result ?: result;
    }
}

int log_keep_replaced(struct log *log, struct fs_file *file, uint64_t old_size)
{
    struct cache *cache = log->cache;
    struct keeping keeping = {
        log, file, NULL, old_size, log->queue.next, {.cache = cache, .kind = "replaced"}};
    struct copy *copy = &keeping.copy;
    struct coro_group keepers = {0};
    struct fs_attr attr;

    int result =
        BELOW(cache, open, &file->cred, &file->object->handle, FS_READ, &attr, &keeping.reader);
    if (result < 0)
        return is_about_one_file(result) ? 0 : result;
    for (unsigned i = 0; i < KEEPERS; i++)
        coro_group_spawn(&keepers, run_keeper, &keeping);
    coro_group_wait(&keepers, "the bytes that the replay replaces");
    BELOW(cache, close, keeping.reader);

    result = keeping.result ?: copy->file ? sync_copy(copy) : 0;
    if (result == 0 && copy->file)
        health_error(
            cache->health,
            "the daemon died while it was writing %s, so another client's change then "
            "would not show; the bytes that the replay replaces are in %s/%s, which can be "
            "removed if there was none",
            cached_file_label(copy->path, 0).text, copy->directory, copy->name);
    end_copy(copy, result == 0);
    return result ?: 1;
}
