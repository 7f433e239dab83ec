/* Reads a tree into the cache, several files at a time. */
#include "cache/cache.h"
#include "cache/walk.h"
#include "core/sync.h"
#include "core/timer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FILES_AT_ONCE 8

struct warmer {
    struct walk walk;
    struct cache_warming *warming;
    struct coro_group readers;
    unsigned reading;
    struct waitq room;
    int result;
};

struct reader {
    struct warmer *warmer;
    char *path;
    struct fs_handle handle;
    uint8_t data[FS_IO_MAX];
};

static YIELDS int read_all(struct reader *reader, struct fs_file *file, uint64_t size)
{
    struct warmer *warmer = reader->warmer;
    struct fs *fs = warmer->walk.fs;

    for (uint64_t offset = 0; offset < size && !warmer->result; offset += FS_IO_MAX) {
        ssize_t count = fs->ops->read(fs, file, &FS_BUF_FLAT(reader->data, FS_IO_MAX), offset);
        if (count <= 0)
            return (int)count;
        warmer->warming->bytes += (uint64_t)count;
        if (!warmer->warming->proceed(warmer->warming, reader->path))
            return -ECANCELED;
        coro_sleep(0, "its turn"); /* a hit does not yield */
    }
    return 0;
}

static YIELDS void warm_file(void *arg)
{
    struct reader *reader = arg;
    struct warmer *warmer = reader->warmer;
    struct fs *fs = warmer->walk.fs;
    struct fs_attr attr;
    struct fs_file *file;

    int result =
        fs->ops->open(fs, warmer->walk.cred, &reader->handle, FS_READ | FS_KEEP, &attr, &file);
    if (result == 0) {
        result = read_all(reader, file, attr.size);
        fs->ops->close(fs, file);
    }
    warmer->warming->files += result == 0;
    warmer->warming->unreadable += is_about_one_file(result);
    if (!is_about_one_file(result))
        warmer->result = warmer->result ?: result;
    fs->ops->forget(fs, &reader->handle);
    free(reader->path);
    free(reader);
    warmer->reading--;
    waitq_wake_all(&warmer->room);
}

static YIELDS int start_reader(struct walk *walk, const struct fs_entry *entry, const char *path)
{
    struct warmer *warmer = container_of(walk, struct warmer, walk);
    struct reader *reader = must_calloc(1, sizeof(*reader));

    reader->warmer = warmer;
    reader->path = must_strdup(path);
    reader->handle = entry->handle;
    warmer->reading++;
    coro_group_spawn(&warmer->readers, warm_file, reader);
    while (warmer->reading == FILES_AT_ONCE)
        waitq_wait(&warmer->room, "a file to be read");
    return warmer->result;
}

int cache_warm(struct fs *fs, const struct fs_cred *cred, const char *path,
               struct cache_warming *warming, struct error *error)
{
    struct warmer warmer = {{fs, cred, .visit = start_reader}, warming};

    int result = walk_tree(&warmer.walk, path);
    coro_group_wait(&warmer.readers, "files to be read");
    warming->unreadable += warmer.walk.refused;
    result = result ?: warmer.result;
    if (result == -ENOENT || result == -EINVAL)
        return error_set(error, result,
                         "the share has no '%.200s'; give a path from its top, without '..'", path);
    return result ? error_set(error, result, "cannot read '%.200s': %s", path, strerror(-result))
                  : 0;
}
