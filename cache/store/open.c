/* Finds or makes the store's file or device, and decides whether it may be formatted. */
#include "cache/store/internal.h"
#include "core/log.h"

#include <errno.h>
#include <fcntl.h>
#include <libpmem2.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME "pvnfs.store"
#define SIZE_STEP (2 * MIB) /* what persistent memory maps at once */
#define SIGNATURE_AREA MIB  /* at either end of a device */

struct opening {
    const struct store_options *options;
    char *path;
    int fd;
    uint64_t capacity;
    bool maps; /* by nature */
    struct medium *medium;
    struct error why;
};

static int measure_pmem(struct opening *opening)
{
    struct pmem2_source *source;
    size_t size = 0;

    if (pmem2_source_from_fd(&source, opening->fd))
        return -ENODEV;
    pmem2_source_size(source, &size);
    pmem2_source_delete(&source);
    opening->capacity = size;
    return 0;
}

static int measure(struct opening *opening)
{
    struct statx status;

    if (statx(opening->fd, "", AT_EMPTY_PATH, STATX_TYPE | STATX_SIZE, &status))
        return -errno;
    opening->capacity = status.stx_size;
    opening->maps = S_ISCHR(status.stx_mode) || medium_in_memory(opening->fd) ||
                    (S_ISREG(status.stx_mode) && (status.stx_attributes & STATX_ATTR_DAX));
    if (S_ISBLK(status.stx_mode))
        return ioctl(opening->fd, BLKGETSIZE64, &opening->capacity) ? -errno : 0;
    return S_ISREG(status.stx_mode) ? 0 : measure_pmem(opening);
}

static int open_and_lock(struct opening *opening, struct error *error)
{
    const char *directory = opening->options->directory, *path = opening->path;

    if (directory && mkdir(directory, 0700) && errno != EEXIST)
        return error_set(error, -errno, "cannot make the cache directory %s: %s", directory,
                         strerror(errno));
    /* Without O_CREAT, O_EXCL refuses a block device that is mounted or otherwise claimed. */
    opening->fd =
        open(path, O_RDWR | O_CLOEXEC | (directory ? O_CREAT | O_NOFOLLOW : O_EXCL), 0600);
    int result =
        opening->fd < 0 || flock(opening->fd, LOCK_EX | LOCK_NB) ? -errno : measure(opening);
    if (result == -EBUSY || result == -EWOULDBLOCK)
        return error_set(error, -EBUSY,
                         "the cache %s is in use; serve all shares from one daemon (--config), or "
                         "give each daemon a cache of its own",
                         path);
    if (result == -ENODEV)
        return error_set(error, result, "%s is not a file, a block device or persistent memory",
                         path);
    return result
               ? error_set(error, result, "cannot open the cache %s: %s", path, strerror(-result))
               : 0;
}

static void detach(struct opening *opening)
{
    if (opening->medium)
        opening->medium->ops->close(opening->medium);
    opening->medium = NULL;
}

static int attach(struct opening *opening, uint64_t size)
{
    enum medium_io io = opening->options->io;

    detach(opening);
    size = MIN(size, STORE_SIZE_MAX) / SIZE_STEP * SIZE_STEP;
    if (size < STORE_SIZE_MIN)
        return error_set(&opening->why, -EUCLEAN, "it is smaller than 16M");
    if (io == MEDIUM_IO_PMEM || (io == MEDIUM_IO_AUTO && opening->maps))
        return medium_pmem(opening->fd, size, &opening->medium, &opening->why);
    opening->medium = medium_direct(opening->fd, size);
    return 0;
}

static bool is_zeros(const uint8_t *data, size_t size)
{
    return !size || (!data[0] && !memcmp(data, data + 1, size - 1));
}

/* The medium ends at a multiple of SIZE_STEP, and other programs' marks at the device's true end.
 */
static bool ends_blank(const struct opening *opening)
{
    size_t size = SIGNATURE_AREA + opening->capacity % SIZE_STEP;
    AUTO_FREE uint8_t *data = must_calloc(1, size);

    return !fcntl(opening->fd, F_SETFL, 0) &&
           pread(opening->fd, data, size, (off_t)(opening->capacity - size)) == (ssize_t)size &&
           is_zeros(data, size);
}

static YIELDS bool is_blank(const struct opening *opening)
{
    struct medium *medium = opening->medium;
    uint8_t data[CHUNK] BLOCK_ALIGNED;

    for (uint64_t at = 0; at < 2 * SIGNATURE_AREA; at += CHUNK) {
        uint64_t offset = at < SIGNATURE_AREA ? at : medium->size - 2 * SIGNATURE_AREA + at;
        if (medium->ops->read(medium, data, CHUNK, offset) < 0 || !is_zeros(data, CHUNK))
            return false;
    }
    return medium->size == opening->capacity || ends_blank(opening);
}

/* All at once, so that a full file system shows now and not in the middle of a write. */
static int allocate_file(struct opening *opening, uint64_t size)
{
    AUTO_CLOSE int directory = open(opening->options->directory, O_RDONLY | O_CLOEXEC);

    if (ftruncate(opening->fd, 0) ||
        (fallocate(opening->fd, 0, 0, (off_t)size) &&
         (errno != EOPNOTSUPP || ftruncate(opening->fd, (off_t)size))) ||
        fsync(opening->fd) || fsync(directory)) {
        int code = errno;
        if (ftruncate(opening->fd, 0))
            code = errno;
        return error_set(&opening->why, -ENOSPC,
                         "cannot give it %llu MiB: %s; make room, or lower --cache-size",
                         (unsigned long long)(size / MIB), strerror(code));
    }
    return 0;
}

static YIELDS int load(struct opening *opening, struct store **out)
{
    return store_load(opening->medium, opening->path, opening->options->write_budget, out,
                      &opening->why);
}

static YIELDS int make_anew(struct opening *opening, struct store **out)
{
    bool own_file = opening->options->directory;
    uint64_t size = opening->options->size ?: own_file ? STORE_DEFAULT_SIZE : opening->capacity;

    detach(opening);
    int result = own_file ? allocate_file(opening, size) : 0;
    result = result ?: attach(opening, size);
    if (result < 0)
        return result;
    result = store_format(opening->medium, own_file);
    if (result < 0)
        return error_set(&opening->why, result, "it cannot be written: %s", strerror(-result));
    log_info("made a cache of %llu MiB in %s", (unsigned long long)(size / MIB), opening->path);
    return load(opening, out);
}

static YIELDS int resize(struct opening *opening, struct store **store)
{
    uint64_t wanted = opening->options->size, size = store_size(*store);

    if (!wanted || (wanted >= size && wanted - size < SEGMENT_BLOCKS_MAX * BLOCK))
        return 0;
    if ((*store)->log_segments || (*store)->unreadable) {
        log_warn("cache %s: keeps its size for now, since it may hold write-back data",
                 opening->path);
        return 0;
    }
    store_close(*store);
    return make_anew(opening, store);
}

static YIELDS int load_or_make(struct opening *opening, struct store **out)
{
    const struct store_options *options = opening->options;

    if (options->directory && !opening->capacity)
        return make_anew(opening, out);
    int result = attach(opening, opening->capacity) ?: load(opening, out);
    if (result == 0)
        return resize(opening, out);
    bool unknown = result == -EMEDIUMTYPE || result == -EUCLEAN;
    if ((unknown && options->format) || (result == -EMEDIUMTYPE && is_blank(opening)))
        return make_anew(opening, out);
    return result;
}

/* A mistake in the options stops the daemon. A cache that has gone bad does not. */
static int judge(struct opening *opening, int result, struct store **out, struct error *error)
{
    static const char cure[] = "; --cache-format overwrites it";
    bool unknown = result == -EMEDIUMTYPE || result == -EUCLEAN;

    detach(opening);
    if (result == -EPROTO || result == -EINVAL || (unknown && !opening->options->directory))
        return error_set(error, result, "cannot use %s as the cache: %.300s%s", opening->path,
                         opening->why.text,
                         unknown && opening->capacity >= STORE_SIZE_MIN ? cure : "");
    *out = store_new(opening->path, 0);
    (*out)->unreadable = result != -ENOSPC;
    store_fail(*out, "%s%s", opening->why.text, unknown ? cure : "");
    return 0;
}

int store_open(const struct store_options *options, struct store **out, struct error *error)
{
    AUTO_FREE char *path = options->directory ? must_printf("%s/" FILE_NAME, options->directory)
                                              : must_strdup(options->path);
    struct opening opening = {.options = options, .path = path, .fd = -1};

    int result = open_and_lock(&opening, error);
    if (result == 0 && !options->directory && options->size > opening.capacity)
        result =
            error_set(error, -EINVAL, "%s has only %llu MiB; lower --cache-size, or leave it out",
                      path, (unsigned long long)(opening.capacity / MIB));
    if (result == 0 && (result = load_or_make(&opening, out)) < 0)
        result = judge(&opening, result, out, error);
    if (result < 0)
        close_fd(&opening.fd);
    else
        (*out)->fd = opening.fd;
    return result;
}
