/* Opening, syncing and closing regular files. */
#include "backend/local/local.h"
#include "core/loop.h"
#include "core/offload.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int file_open_flags(unsigned access)
{
    int mode = !(access & FS_WRITE) ? O_RDONLY : access & FS_READ ? O_RDWR : O_WRONLY;
    return mode | O_CLOEXEC;
}

/* The kernel allows this only to the file's owner and to root. */
void file_spare_atime(const struct local *local, int fd)
{
    if (local->readonly)
        fcntl(fd, F_SETFL, O_NOATIME);
}

struct fs_file *file_new(struct local *local, struct node *node, const struct fs_cred *cred,
                         unsigned access, int fd)
{
    struct fs_file *file = must_calloc(1, sizeof(*file));
    *file = (struct fs_file){
        .node = node_hold(node), .next = node->files, .fd = fd, .access = access, .cred = *cred};
    node->files = file;
    list_append(&local->files, &file->among_all);
    return file;
}

/* Gives -EAGAIN rather than wait for somebody's lease. */
static int open_at_once(const char *path, int flags)
{
    int fd = open(path, flags | O_NONBLOCK);
    if (fd < 0)
        return -errno;
    fcntl(fd, F_SETFL, 0);
    return fd;
}

static YIELDS int open_as(const struct place *place, const struct fs_cred *cred, unsigned access)
{
    struct fd_path path = fd_path(place->fd);
    int flags = file_open_flags(access);
    int fd = -EAGAIN;
    if (!(access & FS_WRITE) && node_is_quick(place->node) && caller_is_self(place->local, cred))
        fd = open_at_once(path.text, flags);
    if (fd == -EAGAIN)
        fd = (int)caller_syscall(place->local, cred, SYS_openat, AT_FDCWD, (long)path.text, flags);
    return fd;
}

static YIELDS bool may_execute(const struct place *place, const struct fs_cred *cred)
{
    return !caller_syscall(place->local, cred, SYS_faccessat2, place->fd, (long)"", X_OK,
                           AT_EMPTY_PATH | AT_EACCESS);
}

int local_open_file(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    unsigned access, struct fs_attr *out, struct fs_file **file)
{
    PLACE(place);
    int result = reach(fs, handle, &place);
    if (result < 0)
        return result;
    if (!S_ISREG(place.node->identity.type))
        return S_ISDIR(place.node->identity.type) ? -EISDIR : -EINVAL;
    if (place.node->volume == VOLUME_KERNEL)
        return -EACCES;

    int fd = open_as(&place, cred, access);
    /* A guest has to read a program to run it. NFS servers allow the same. */
    if (fd == -EACCES && access == FS_READ && may_execute(&place, cred))
        fd = open_as(&place, NULL, access);
    if (fd < 0)
        return fd;
    result = attr_of_fd(place.node, fd, out);
    if (result < 0) {
        close(fd);
        return result;
    }

    file_spare_atime(place.local, fd);
    if (access & FS_WRITE)
        node_will_change(place.local, place.node);
    *file = file_new(place.local, place.node, cred, access, fd);
    return 0;
}

/* Closing can start write-back, or free a removed file's blocks. */
static bool closes_at_once(const struct fs_file *file)
{
    struct fs_attr attr;
    return !(file->access & FS_WRITE) && node_is_quick(file->node) &&
           !sight_attr(file->fd, &attr) && attr.nlink;
}

int local_close(struct fs *fs, struct fs_file *file)
{
    struct node *node = file->node;
    struct fs_file **at = &node->files;
    while (*at != file)
        at = &(*at)->next;
    *at = file->next;
    list_remove(&file->among_all);
    node_closed(local_of(fs), node);

    long result = closes_at_once(file) ? or_errno(close(file->fd))
                                       : caller_syscall(local_of(fs), NULL, SYS_close, file->fd);
    node_release(local_of(fs), node);
    free(file);
    return result == -EINTR ? 0 : (int)result;
}

static long run_flush(void *arg)
{
    const struct fs_file *file = arg;
    int copy = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
    return copy < 0 ? -errno : or_errno(close(copy));
}

/* Programs on this host share the page cache. Only a network mount has anything to do. */
int local_flush(struct fs *fs, struct fs_file *file)
{
    return node_is_quick(file->node) ? 0 : (int)offload(run_flush, file, "the disk");
}

int local_fsync(struct fs *fs, struct fs_file *file, unsigned flags)
{
    if (file->node->volume == VOLUME_MEMORY)
        return 0;
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_fsync(sqe, file->fd, flags & FS_SYNC_DATA ? IORING_FSYNC_DATASYNC : 0);
    return loop_await(sqe, "the disk");
}

static long run_syncfs(void *arg)
{
    const struct place *top = arg;
    AUTO_CLOSE int fd = -1;
    if (S_ISDIR(top->node->identity.type) || S_ISREG(top->node->identity.type))
        fd = open(fd_path(top->fd).text, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        return or_errno(syncfs(fd));
    sync();
    return 0;
}

static long run_sync(void *unused)
{
    sync();
    return 0;
}

int local_syncfs(struct fs *fs)
{
    struct local *local = local_of(fs);
    long first_error = 0;
    for (size_t i = 0; i < local->to_sync_count; i++) {
        PLACE(top);
        /* A mount that cannot be found may only have moved. */
        bool found = !reach_node(local, local->to_sync[i], &top);
        long result = offload(found ? run_syncfs : run_sync, &top, "the disk");
        if (!first_error)
            first_error = result;
    }
    return (int)first_error;
}
