/* A file or block device, through io_uring and past the page cache. */
#include "cache/store/medium.h"
#include "core/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

struct direct {
    struct medium medium;
    int fd;
};

static int fd_of(struct medium *medium)
{
    return container_of(medium, struct direct, medium)->fd;
}

static int whole(int moved, size_t size)
{
    return moved < 0 ? moved : (size_t)moved == size ? 0 : -EIO;
}

static int direct_read(struct medium *medium, void *to, size_t size, uint64_t offset)
{
    struct iovec iov = {to, size};
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_readv(sqe, fd_of(medium), &iov, 1, offset);
    return whole(loop_await(sqe, "the cache device"), size);
}

static int direct_write(struct medium *medium, const struct iovec *from, unsigned count,
                        uint64_t offset)
{
    size_t size = 0;
    for (unsigned i = 0; i < count; i++)
        size += from[i].iov_len;
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_writev(sqe, fd_of(medium), from, count, offset);
    return whole(loop_await(sqe, "the cache device"), size);
}

int medium_sync_fd(int fd)
{
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_fsync(sqe, fd, IORING_FSYNC_DATASYNC);
    return loop_await(sqe, "the cache device to flush");
}

static int direct_flush(struct medium *medium)
{
    return medium_sync_fd(fd_of(medium));
}

static void direct_close(struct medium *medium)
{
    free(container_of(medium, struct direct, medium));
}

struct medium *medium_direct(int fd, uint64_t size)
{
    static const struct medium_ops ops = {direct_read, direct_write, direct_flush, direct_close};
    struct direct *direct = must_calloc(1, sizeof(*direct));
    bool bypasses = !fcntl(fd, F_SETFL, O_DIRECT);

    direct->medium = (struct medium){&ops, bypasses ? "direct" : "buffered", size, false};
    direct->fd = fd;
    return &direct->medium;
}
