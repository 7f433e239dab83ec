#include "stack/readonly.h"

#include "core/layer.h"

#include <errno.h>

static int open_to_read(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                        unsigned access, struct fs_attr *out, struct fs_file **file)
{
    return access & FS_WRITE ? -EROFS : NEXT(fs, open, cred, handle, access, out, file);
}

static int no_setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      struct fs_file *file, const struct fs_change *change, struct fs_attr *out)
{
    return -EROFS;
}

static int no_make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                   const char *name, const struct fs_new *what, struct fs_entry *out)
{
    return -EROFS;
}

static int no_create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                     const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                     struct fs_file **file)
{
    return -EROFS;
}

static int no_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   const struct fs_handle *dir, const char *name, struct fs_attr *out)
{
    return -EROFS;
}

static int no_removal(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      const char *name)
{
    return -EROFS;
}

static int no_rename(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                     const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                     unsigned flags)
{
    return -EROFS;
}

static ssize_t no_write(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                        unsigned flags)
{
    return -EROFS;
}

static int no_fallocate(struct fs *fs, struct fs_file *file, int mode, uint64_t offset,
                        uint64_t length)
{
    return -EROFS;
}

static int64_t no_copy(struct fs *fs, struct fs_file *from, uint64_t from_offset,
                       struct fs_file *to, uint64_t to_offset, uint64_t length)
{
    return -EROFS;
}

static int no_setxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                       const char *name, const void *value, size_t size, int flags)
{
    return -EROFS;
}

struct fs *readonly_layer(struct fs *next)
{
    static const struct fs_ops ops = {
        .open = open_to_read,
        .setattr = no_setattr,
        .make = no_make,
        .create = no_create,
        .link = no_link,
        .unlink = no_removal,
        .rmdir = no_removal,
        .rename = no_rename,
        .write = no_write,
        .fallocate = no_fallocate,
        .copy = no_copy,
        .setxattr = no_setxattr,
        .removexattr = no_removal,
    };
    return layer_init(must_calloc(1, sizeof(struct layer)), next, &ops,
                      LAYER_PASSES_FILE_USE | LAYER_PASSES_QUESTIONS);
}
