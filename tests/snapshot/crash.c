/*
 * After death no change reaches the source. The write that it interrupts may be torn, and each
 * write that was not yet stable may be taken back, as after a power cut.
 */
#include "tests/snapshot/crash.h"

#include "core/layer.h"
#include "snapshot/folder.h"

#include <fcntl.h>

struct fate fate = {.steps_left = -1};
uint64_t random_state;

struct unstable {
    struct list link;
    struct fs *fs;
    struct fs_file *file;
    uint64_t offset;
    size_t size;
    uint8_t before[];
};

static struct list unstables = {&unstables, &unstables};

uint64_t pick(uint64_t below)
{
    uint64_t mixed = random_state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return (mixed ^ mixed >> 31) % below;
}

/* NULL stands for every file. */
static void stabilize(struct fs *fs, struct fs_file *file)
{
    list_for_each_safe (struct unstable, write, &unstables, link) {
        if (write->fs == fs && (!file || write->file == file)) {
            list_remove(&write->link);
            free(write);
        }
    }
}

static YIELDS void cut_power(void)
{
    for (struct unstable *write; (write = list_pop(&unstables, struct unstable, link));
         free(write)) {
        if (pick(2))
            NEXT(write->fs, write, write->file, &FS_BUF_FLAT(write->before, write->size),
                 write->offset, 0);
    }
}

static YIELDS int step(bool takes_room)
{
    if (!fate.struck && fate.steps_left >= 0 && !fate.steps_left--) {
        fate.struck = true;
        if (!fate.fills)
            cut_power();
    }
    return !fate.struck ? 0 : !fate.fills ? -EIO : takes_room ? -ENOSPC : 0;
}

static YIELDS void remember(struct fs *fs, struct fs_file *file, size_t size, uint64_t offset)
{
    struct unstable *write = must_calloc(1, sizeof(*write) + size);
    *write = (struct unstable){.fs = fs, .file = file, .offset = offset, .size = size};
    if (NEXT(fs, read, file, &FS_BUF_FLAT(write->before, size), offset) < 0)
        free(write);
    else
        list_prepend(&unstables, &write->link);
}

static ssize_t write_file(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                          unsigned flags)
{
    bool was_struck = fate.struck;
    int result = step(true);
    if (result < 0 && !was_struck && buf->size > 1) {
        size_t part = pick(buf->size + !fate.fills);
        AUTO_FREE uint8_t *bytes = must_calloc(1, part + 1);
        fs_buf_get(buf, 0, bytes, part);
        ssize_t written =
            part ? NEXT(fs, write, file, &FS_BUF_FLAT(bytes, part), offset, flags) : 0;
        return fate.fills && written > 0 ? written : result;
    }
    if (result == 0 && fate.steps_left >= 0 && !fate.fills && !(flags & FS_WRITE_STABLE))
        remember(fs, file, buf->size, offset);
    return result ?: NEXT(fs, write, file, buf, offset, flags);
}

static int sync_file(struct fs *fs, struct fs_file *file, unsigned flags)
{
    int result = step(false);
    if (result == 0)
        stabilize(fs, file);
    return result ?: NEXT(fs, fsync, file, flags);
}

static int sync_all(struct fs *fs)
{
    int result = step(false);
    if (result == 0)
        stabilize(fs, NULL);
    return result ?: NEXT(fs, syncfs);
}

static int close_file(struct fs *fs, struct fs_file *file)
{
    stabilize(fs, file);
    return NEXT(fs, close, file);
}

static int allocate(struct fs *fs, struct fs_file *file, int mode, uint64_t offset, uint64_t length)
{
    stabilize(fs, file);
    return step(false) ?: NEXT(fs, fallocate, file, mode, offset, length);
}

static int64_t copy(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                    uint64_t to_offset, uint64_t length)
{
    return step(true) ?: NEXT(fs, copy, from, from_offset, to, to_offset, length);
}

static int setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, const struct fs_change *change, struct fs_attr *out)
{
    if (file)
        stabilize(fs, file);
    return step(false) ?: NEXT(fs, setattr, cred, handle, file, change, out);
}

static int make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name, const struct fs_new *what, struct fs_entry *out)
{
    return step(true) ?: NEXT(fs, make, cred, dir, name, what, out);
}

static int create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                  struct fs_file **file)
{
    return step(true) ?: NEXT(fs, create, cred, dir, name, mode, access, out, file);
}

static int add_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    const struct fs_handle *dir, const char *name, struct fs_attr *out)
{
    return fate.lacks_links ? -EOPNOTSUPP : step(true) ?: NEXT(fs, link, cred, handle, dir, name, out);
}

static int remove_file(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                       const char *name)
{
    return step(false) ?: NEXT(fs, unlink, cred, dir, name);
}

static int remove_dir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                      const char *name)
{
    return step(false) ?: NEXT(fs, rmdir, cred, dir, name);
}

static int move(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                unsigned flags)
{
    return step(false) ?: NEXT(fs, rename, cred, from_dir, from_name, to_dir, to_name, flags);
}

static int set_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     const char *name, const void *value, size_t size, int flags)
{
    return step(true) ?: NEXT(fs, setxattr, cred, handle, name, value, size, flags);
}

static int remove_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                        const char *name)
{
    return step(false) ?: NEXT(fs, removexattr, cred, handle, name);
}

struct fs *crash_layer(struct fs *next)
{
    static const struct fs_ops ops = {
        .write = write_file,
        .fsync = sync_file,
        .syncfs = sync_all,
        .close = close_file,
        .fallocate = allocate,
        .copy = copy,
        .setattr = setattr,
        .make = make,
        .create = create,
        .link = add_link,
        .unlink = remove_file,
        .rmdir = remove_dir,
        .rename = move,
        .setxattr = set_xattr,
        .removexattr = remove_xattr,
    };
    return layer_init(must_calloc(1, sizeof(struct layer)), next, &ops, LAYER_PASSES_ALL);
}
