/* Attributes of objects and of the file system. */
#include "backend/local/local.h"
#include "core/offload.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

struct attr_call {
    int fd;
    struct fs_attr *out;
    const struct fs_change *change;
    int writable_fd; /* or -1 */
};

static long run_getattr(void *arg)
{
    const struct attr_call *call = arg;
    return sight_attr(call->fd, call->out);
}

int attr_of_fd(const struct node *node, int fd, struct fs_attr *out)
{
    if (node_is_quick(node))
        return sight_attr(fd, out);
    return (int)offload(run_getattr, &(struct attr_call){.fd = fd, .out = out}, "the disk");
}

int local_getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  struct fs_file *file, struct fs_attr *out)
{
    if (file)
        return attr_of_fd(file->node, file->fd, out);
    struct node *node = node_of_handle(local_of(fs), handle);
    if (node && node->files && node_is_quick(node))
        return sight_attr(node->files->fd, out);

    PLACE(place);
    int result = reach(fs, handle, &place);
    return result < 0 ? result : attr_of_fd(place.node, place.fd, out);
}

static int set_size(const struct attr_call *call)
{
    off_t size = (off_t)call->change->size;
    return call->writable_fd >= 0 ? ftruncate(call->writable_fd, size)
                                  : truncate(fd_path(call->fd).text, size);
}

/* A new owner or size clears set-ID bits, and a new size sets the time: hence the order. */
static long run_setattr(void *arg)
{
    const struct attr_call *call = arg;
    const struct fs_change *change = call->change;
    unsigned set = change->set;
    const struct timespec omit = {.tv_nsec = UTIME_OMIT};
    const struct timespec times[] = {set & FS_SET_ATIME ? change->atime : omit,
                                     set & FS_SET_MTIME ? change->mtime : omit};
    /* Whoever may truncate sets the time by doing so, but only the owner may ask for it. */
    if ((set & FS_SET_SIZE) && !(set & FS_SET_ATIME) && times[1].tv_nsec == UTIME_NOW)
        set &= ~(unsigned)FS_SET_MTIME;

    if ((set & (FS_SET_UID | FS_SET_GID)) &&
        fchownat(call->fd, "", set & FS_SET_UID ? change->uid : (uid_t)-1,
                 set & FS_SET_GID ? change->gid : (gid_t)-1, AT_EMPTY_PATH))
        return -errno;
    if ((set & FS_SET_SIZE) && set_size(call))
        return -errno;
    if ((set & FS_SET_MODE) && chmod(fd_path(call->fd).text, change->mode & ALLPERMS))
        return -errno;
    if ((set & (FS_SET_ATIME | FS_SET_MTIME)) && utimensat(call->fd, "", times, AT_EMPTY_PATH))
        return -errno;
    return sight_attr(call->fd, call->out);
}

int local_setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  struct fs_file *file, const struct fs_change *change, struct fs_attr *out)
{
    PLACE(place);
    int result = reach(fs, handle, &place);
    if (result < 0)
        return result;
    if (place.node->volume == VOLUME_KERNEL)
        return -EACCES;
    if ((change->set & FS_SET_MODE) && S_ISLNK(place.node->identity.type))
        return -EOPNOTSUPP;
    if ((change->set & FS_SET_SIZE) && change->size > FS_OFFSET_MAX)
        return -EFBIG;

    node_will_change(place.local, place.node);
    int writable_fd = file && (file->access & FS_WRITE) ? file->fd : -1;
    struct attr_call call = {place.fd, out, change, writable_fd};
    return (int)caller_run(place.local, cred, run_setattr, &call);
}

int local_readlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   char out[FS_TARGET_MAX + 1])
{
    PLACE(place);
    int result = reach(fs, handle, &place);
    if (result < 0)
        return result;
    if (!S_ISLNK(place.node->identity.type))
        return -EINVAL;
    result = (int)caller_syscall(place.local, NULL, SYS_readlinkat, place.fd, (long)"", (long)out,
                                 FS_TARGET_MAX);
    if (result >= 0)
        out[result] = '\0';
    return result;
}

int local_statfs(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 struct fs_space *out)
{
    PLACE(place);
    struct statfs status = {0};
    int result = reach(fs, handle, &place);
    if (!result)
        result = (int)caller_syscall(place.local, NULL, SYS_fstatfs, place.fd, (long)&status);
    if (result < 0)
        return result;

    uint64_t unit = (uint64_t)(status.f_frsize ? status.f_frsize : status.f_bsize);
    *out = (struct fs_space){
        .total_bytes = status.f_blocks * unit,
        .free_bytes = status.f_bfree * unit,
        .available_bytes = status.f_bavail * unit,
        .total_files = status.f_files,
        .free_files = status.f_ffree,
        .name_max = (uint32_t)MIN(status.f_namelen, FS_NAME_MAX),
    };
    return 0;
}
