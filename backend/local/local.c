/* Opening a local directory as a file system. */
#include "backend/local/local.h"

#include "core/offload.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

static void local_destroy(struct fs *fs)
{
    struct local *local = local_of(fs);
    keeping_stop(local);
    nodes_free(local);
    close(local->root_fd);
    free(local->own_groups);
    free(local);
}

static void local_abandon(struct fs *fs)
{
}

static int local_root(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out)
{
    struct local *local = local_of(fs);
    struct fs_attr attr;
    int result = attr_of_fd(local->root, local->root_fd, &attr);
    if (!result)
        node_describe(node_hold(local->root), &attr, out);
    return result;
}

static void local_forget(struct fs *fs, const struct fs_handle *handle)
{
    struct node *node = node_of_handle(local_of(fs), handle);
    if (node)
        node_release(local_of(fs), node);
}

/* The kernel's own files change without a sign, and one without a stamp has no lasting name. */
static void local_content(struct fs *fs, const struct fs_handle *handle, struct fs_file *file,
                          struct fs_content *out)
{
    const struct identity *identity = &file->node->identity;
    uint64_t key[] = {identity->device, identity->inode, identity->stamp};

    if (identity->stamp && file->node->volume != VOLUME_KERNEL) {
        out->size = sizeof(key);
        out->device_size = sizeof(*key);
        memcpy(out->bytes, key, sizeof(key));
    }
}

static const struct fs_ops local_ops = {
    .destroy = local_destroy,
    .abandon = local_abandon,
    .root = local_root,
    .lookup = local_lookup,
    .forget = local_forget,
    .getattr = local_getattr,
    .setattr = local_setattr,
    .readlink = local_readlink,
    .statfs = local_statfs,
    .make = local_make,
    .create = local_create,
    .link = local_link,
    .unlink = local_unlink,
    .rmdir = local_rmdir,
    .rename = local_rename,
    .open = local_open_file,
    .close = local_close,
    .read = local_read,
    .write = local_write,
    .flush = local_flush,
    .fsync = local_fsync,
    .syncfs = local_syncfs,
    .fallocate = local_fallocate,
    .seek = local_seek,
    .copy = local_copy,
    .opendir = local_opendir,
    .closedir = local_closedir,
    .readdir = local_readdir,
    .fsyncdir = local_fsyncdir,
    .lock = local_lock,
    .test_lock = local_test_lock,
    .getxattr = local_getxattr,
    .setxattr = local_setxattr,
    .listxattr = local_listxattr,
    .removexattr = local_removexattr,
    .get_acl = local_get_acl,
    .set_acl = local_set_acl,
    .content = local_content,
};

struct opening {
    const char *path;
    struct error *error;
    struct sighting seen;
    bool has_xattrs;
};

static const char *cure_for(int code)
{
    switch (code) {
    case ENOENT:
        return "; create it, or write an NFS export as nfs://HOST/PATH";
    case ENOTDIR:
        return "; name a directory";
    case EACCES:
        return "; run as a user who may enter it";
    default:
        return "";
    }
}

static int inspect_root(struct opening *opening, int fd)
{
    AUTO_CLOSE int itself = sight_name(fd, NULL, ".", 0, &opening->seen);
    if (itself < 0)
        return error_set(opening->error, itself, "cannot enter the directory %s: %s%s",
                         opening->path, strerror(-itself), cure_for(-itself));
    if (opening->seen.volume == VOLUME_KERNEL)
        return error_set(opening->error, -EINVAL,
                         "%s shows the kernel's state and holds no files; name another directory",
                         opening->path);
    if (access(fd_path(fd).text, F_OK))
        return error_set(opening->error, -ENOSYS,
                         "serving a local directory needs /proc/self/fd: %s; mount /proc",
                         strerror(errno));
    opening->has_xattrs =
        getxattr(fd_path(fd).text, "user.pvnfs", NULL, 0) >= 0 || errno != EOPNOTSUPP;
    return 0;
}

static long open_root(void *arg)
{
    struct opening *opening = arg;
    int fd = (int)or_errno(open(opening->path, O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (fd < 0)
        return error_set(opening->error, fd, "cannot open the directory %s: %s%s", opening->path,
                         strerror(-fd), cure_for(-fd));
    int result = inspect_root(opening, fd);
    if (result < 0)
        close(fd);
    return result < 0 ? result : fd;
}

int local_open(const char *path, const struct backend_options *options, struct fs **out,
               struct error *error)
{
    struct opening opening = {.path = path, .error = error};
    int fd = (int)offload(open_root, &opening, "the disk");
    if (fd < 0)
        return fd;

    struct local *local = must_calloc(1, sizeof(*local));
    local->fs = (struct fs){
        .ops = &local_ops,
        .protocol = "local",
        .features = FS_HAS_LOCKS | FS_KEEPS_UNLINKED | (opening.has_xattrs ? FS_HAS_XATTRS : 0),
    };
    local->root_fd = fd;
    local->readonly = options->readonly;
    nodes_start(local);
    struct fs_entry entry;
    local->root = node_enter(local, NULL, NULL, &opening.seen, &entry);
    list_init(&local->files);
    caller_setup(local);
    keeping_start(local, options->vault);
    *out = &local->fs;
    return 0;
}
