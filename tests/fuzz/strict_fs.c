/* There is a fixed set of objects, and a name's first byte says which of them it means. */
#include "tests/fuzz/strict_fs.h"

#include "core/timer.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const uint32_t modes[] = {
    S_IFDIR | 0755,  S_IFREG | 0644, S_IFREG | 06775,
    S_IFDIR | 02770, S_IFLNK | 0777, S_IFIFO | 0600,
};

#define OBJECTS ARRAY_LEN(modes)

struct strict {
    struct fs fs;
    const struct strict_mood *mood;
    unsigned references[OBJECTS], open_files[OBJECTS];
    uint64_t change;
};

struct fs_file {
    uint8_t object;
    unsigned access, users;
};

static struct strict *strict_of(struct fs *fs)
{
    return container_of(fs, struct strict, fs);
}

static uint8_t object_of(struct fs *fs, const struct fs_handle *handle)
{
    assert(handle->size == 1 && handle->bytes[0] < OBJECTS);
    assert(strict_of(fs)->references[handle->bytes[0]]);
    return handle->bytes[0];
}

static int act(struct fs *fs)
{
    struct strict_mood mood = *strict_of(fs)->mood;
    if (mood.slow)
        coro_sleep(MILLISECOND, "the strict file system");
    return mood.error;
}

/* What a call names must last as long as the call. */
static int act_on(struct fs *fs, const struct fs_handle *handle)
{
    object_of(fs, handle);
    int result = act(fs);
    object_of(fs, handle);
    return result;
}

static int act_on_name(struct fs *fs, const struct fs_handle *dir, const char *name)
{
    assert(S_ISDIR(modes[object_of(fs, dir)]));
    assert(*name && strlen(name) <= FS_NAME_MAX && !strchr(name, '/'));
    assert(strcmp(name, ".") != 0 && strcmp(name, "..") != 0);
    return act_on(fs, dir);
}

static int act_on_file(struct fs *fs, struct fs_file *file, uint32_t type, unsigned access)
{
    assert((modes[file->object] & S_IFMT) == type && (file->access & access) == access);
    file->users++;
    int result = act(fs);
    file->users--;
    return result;
}

static void check_range(uint64_t offset, uint64_t length)
{
    assert(offset <= FS_OFFSET_MAX && length <= FS_OFFSET_MAX - offset);
}

/* These three do nothing if `result` is an error, and return it. */

static int describe(struct fs *fs, int result, uint8_t object, struct fs_attr *out)
{
    uint64_t change = strict_of(fs)->change;
    if (result == 0)
        *out = (struct fs_attr){.fsid = object / 4,
                                .fileid = object + 1,
                                .change = change,
                                .size = change,
                                .mode = modes[object],
                                .nlink = 1,
                                .gid = object};
    return result;
}

static int give_entry(struct fs *fs, int result, uint8_t object, struct fs_entry *out)
{
    if (result == 0) {
        strict_of(fs)->references[object]++;
        out->handle = (struct fs_handle){1, {object}};
    }
    return describe(fs, result, object, &out->attr);
}

static int give_file(struct fs *fs, int result, uint8_t object, unsigned access,
                     struct fs_file **out)
{
    if (result == 0) {
        strict_of(fs)->open_files[object]++;
        *out = must_calloc(1, sizeof(**out));
        **out = (struct fs_file){.object = object, .access = access};
    }
    return result;
}

static void destroy(struct fs *fs)
{
    for (size_t i = 0; i < OBJECTS; i++)
        assert(!strict_of(fs)->references[i] && !strict_of(fs)->open_files[i]);
    free(strict_of(fs));
}

static int root(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out)
{
    return give_entry(fs, 0, 0, out);
}

static int lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name, struct fs_entry *out)
{
    assert(cred->group_count <= FS_GROUPS_MAX);
    return give_entry(fs, act_on_name(fs, dir, name), (uint8_t)*name % OBJECTS, out);
}

static void forget(struct fs *fs, const struct fs_handle *handle)
{
    uint8_t object = object_of(fs, handle);
    strict_of(fs)->references[object]--;
    assert(strict_of(fs)->references[object] || !strict_of(fs)->open_files[object]);
}

static int getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, struct fs_attr *out)
{
    uint8_t object = object_of(fs, handle);
    assert(!file || file->object == object);
    return describe(fs, file ? act_on_file(fs, file, S_IFREG, 0) : act_on(fs, handle), object, out);
}

static int setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, const struct fs_change *change, struct fs_attr *out)
{
    assert(!(change->mode & S_IFMT));
    assert(!(change->set & FS_SET_SIZE) ||
           (change->size <= FS_OFFSET_MAX && S_ISREG(modes[object_of(fs, handle)])));
    strict_of(fs)->change++;
    return getattr(fs, cred, handle, file, out);
}

static int read_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     char out[FS_TARGET_MAX + 1])
{
    assert(S_ISLNK(modes[object_of(fs, handle)]));
    memcpy(out, "target", sizeof("target"));
    return act_on(fs, handle) ?: (int)strlen(out);
}

static int space(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 struct fs_space *out)
{
    memset(out, 0xff, sizeof(*out));
    return act_on(fs, handle);
}

static int make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name, const struct fs_new *what, struct fs_entry *out)
{
    assert(!S_ISLNK(what->mode) || (*what->target && strlen(what->target) <= FS_TARGET_MAX));
    return lookup(fs, cred, dir, name, out);
}

static int create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                  struct fs_file **file)
{
    int result = act_on_name(fs, dir, name) ?: *name & 0x40 ? -EEXIST : 0;
    assert(!(mode & S_IFMT));
    return give_file(fs, give_entry(fs, result, 1, out), 1, access, file);
}

static int make_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     const struct fs_handle *dir, const char *name, struct fs_attr *out)
{
    int result = act_on_name(fs, dir, name);
    return describe(fs, result, object_of(fs, handle), out);
}

static int remove_name(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                       const char *name)
{
    return act_on_name(fs, dir, name);
}

static int move(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                unsigned flags)
{
    return act_on_name(fs, from_dir, from_name) ?: act_on_name(fs, to_dir, to_name);
}

static int open_file(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     unsigned access, struct fs_attr *out, struct fs_file **file)
{
    uint8_t object = object_of(fs, handle);
    assert(S_ISREG(modes[object]) && access);
    return give_file(fs, describe(fs, act_on(fs, handle), object, out), object, access, file);
}

static int close_as(struct fs *fs, struct fs_file *file, uint32_t type)
{
    assert(!file->users);
    int result = act_on_file(fs, file, type, 0);
    strict_of(fs)->open_files[file->object]--;
    free(file);
    return result;
}

static int close_regular(struct fs *fs, struct fs_file *file)
{
    return close_as(fs, file, S_IFREG);
}

static ssize_t move_data(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                         unsigned access)
{
    assert(buf->size <= FS_IO_MAX);
    check_range(offset, buf->size);
    int result = act_on_file(fs, file, S_IFREG, access);
    fs_buf_zero(buf, 0, buf->size);
    return result ?: (ssize_t)buf->size;
}

static ssize_t read_file(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset)
{
    return move_data(fs, file, buf, offset, FS_READ);
}

static ssize_t write_file(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                          unsigned flags)
{
    strict_of(fs)->change++;
    return move_data(fs, file, buf, offset, FS_WRITE);
}

static int flush(struct fs *fs, struct fs_file *file)
{
    return act_on_file(fs, file, S_IFREG, 0);
}

static int sync_file(struct fs *fs, struct fs_file *file, unsigned flags)
{
    return flush(fs, file);
}

static int allocate(struct fs *fs, struct fs_file *file, int mode, uint64_t offset, uint64_t length)
{
    check_range(offset, length);
    return act_on_file(fs, file, S_IFREG, FS_WRITE);
}

static int64_t copy(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                    uint64_t to_offset, uint64_t length)
{
    check_range(from_offset, length);
    return act_on_file(fs, from, S_IFREG, FS_READ) ?: allocate(fs, to, 0, to_offset, length) ?: (int64_t)length;
}

static int open_dir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    struct fs_file **dir)
{
    assert(S_ISDIR(modes[object_of(fs, handle)]));
    return give_file(fs, act_on(fs, handle), object_of(fs, handle), FS_READ, dir);
}

static void close_dir(struct fs *fs, struct fs_file *dir)
{
    close_as(fs, dir, S_IFDIR);
}

static int sync_dir(struct fs *fs, struct fs_file *dir)
{
    return act_on_file(fs, dir, S_IFDIR, 0);
}

static int list(struct fs *fs, struct fs_file *dir, struct fs_listing *listing)
{
    static const char *const names[] = {".", "..", "a", "with/slash", "", "a longer name", "e"};
    int result = sync_dir(fs, dir);

    for (uint64_t i = listing->cookie; result == 0 && i < ARRAY_LEN(names); i++) {
        struct fs_entry entry = {0};
        struct fs_dirent dirent = {.name = names[i], .cookie = i + 1, .fileid = i};
        if (listing->with_entries && i >= 2 && give_entry(fs, 0, i % OBJECTS, &entry) == 0)
            dirent.entry = &entry;
        if (!listing->emit(listing, &dirent)) {
            if (dirent.entry)
                forget(fs, &entry.handle);
            return 0;
        }
    }
    listing->at_end = result == 0;
    return result;
}

static int lock_range(struct fs *fs, struct fs_file *file, const struct fs_lock *lock)
{
    assert(lock->start <= lock->end && lock->end <= FS_OFFSET_MAX);
    assert(lock->type == F_RDLCK || lock->type == F_WRLCK || lock->type == F_UNLCK);
    return flush(fs, file);
}

static int test_lock(struct fs *fs, struct fs_file *file, struct fs_lock *lock)
{
    return lock_range(fs, file, lock);
}

static int list_xattrs(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                       char *names, size_t size)
{
    assert(size <= FS_XATTR_MAX);
    memset(names, 'x', size);
    return act_on(fs, handle) ?: (int)size;
}

static int remove_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                        const char *name)
{
    assert(*name && strlen(name) <= FS_NAME_MAX);
    return act_on(fs, handle);
}

static int get_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     const char *name, void *value, size_t size)
{
    return remove_xattr(fs, cred, handle, name) ?: list_xattrs(fs, cred, handle, value, size);
}

static int set_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     const char *name, const void *value, size_t size, int flags)
{
    assert(size <= FS_XATTR_MAX);
    return remove_xattr(fs, cred, handle, name);
}

struct fs *strict_fs_new(const struct strict_mood *mood)
{
    static const struct fs_ops ops = {
        .destroy = destroy,
        .root = root,
        .lookup = lookup,
        .forget = forget,
        .getattr = getattr,
        .setattr = setattr,
        .readlink = read_link,
        .statfs = space,
        .make = make,
        .create = create,
        .link = make_link,
        .unlink = remove_name,
        .rmdir = remove_name,
        .rename = move,
        .open = open_file,
        .close = close_regular,
        .read = read_file,
        .write = write_file,
        .flush = flush,
        .fsync = sync_file,
        .syncfs = act,
        .fallocate = allocate,
        .seek = fs_no_seek,
        .copy = copy,
        .opendir = open_dir,
        .closedir = close_dir,
        .readdir = list,
        .fsyncdir = sync_dir,
        .lock = lock_range,
        .test_lock = test_lock,
        .getxattr = get_xattr,
        .setxattr = set_xattr,
        .listxattr = list_xattrs,
        .removexattr = remove_xattr,
    };
    struct strict *strict = must_calloc(1, sizeof(*strict));
    strict->fs = (struct fs){&ops, "strict", FS_HAS_LOCKS | FS_HAS_XATTRS, false};
    strict->mood = mood;
    return &strict->fs;
}
