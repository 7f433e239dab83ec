/*
 * File data, straight to and from the caller's buffer.
 *
 * A read first asks for what the page cache holds, which is one system call and no yield, and
 * leaves the rest to io_uring. tmpfs cannot be asked that way, and io_uring would hand each of its
 * requests to a kernel thread; since it has no disk to wait for, it is called directly.
 */
#include "backend/local/local.h"
#include "core/loop.h"
#include "core/tally.h"

#include <unistd.h>

struct transfer {
    struct local *local;
    struct fs_file *file;
    const struct iovec *iov;
    unsigned count;
    uint64_t offset;
    int flags; /* RWF_DSYNC and so on */
};

static YIELDS ssize_t through_ring(const struct transfer *transfer, int opcode)
{
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_rw(opcode, sqe, transfer->file->fd, transfer->iov, transfer->count,
                     transfer->offset);
    sqe->rw_flags = transfer->flags;
    return loop_await(sqe, "the disk");
}

static YIELDS ssize_t read_some(struct transfer *transfer)
{
    struct fs_file *file = transfer->file;
    bool in_memory = file->node->volume == VOLUME_MEMORY;
    if (in_memory || (node_is_quick(file->node) && !file->cannot_try)) {
        tally.system_calls++;
        ssize_t count = or_errno(preadv2(file->fd, transfer->iov, (int)transfer->count,
                                         (off_t)transfer->offset, in_memory ? 0 : RWF_NOWAIT));
        if (count != -EAGAIN && count != -EOPNOTSUPP)
            return count;
        file->cannot_try = count == -EOPNOTSUPP;
    }
    return through_ring(transfer, IORING_OP_READV);
}

static long run_write(void *arg)
{
    const struct transfer *transfer = arg;
    return or_errno(pwritev2(transfer->file->fd, transfer->iov, (int)transfer->count,
                             (off_t)transfer->offset, transfer->flags));
}

/* As the opener, so that quotas bind and set-ID bits are cleared. */
static YIELDS ssize_t write_some(struct transfer *transfer)
{
    struct fs_file *file = transfer->file;
    if (!caller_is_self(transfer->local, &file->cred))
        return caller_run(transfer->local, &file->cred, run_write, transfer);
    if (file->node->volume == VOLUME_MEMORY)
        return run_write(transfer);
    return through_ring(transfer, IORING_OP_WRITEV);
}

/* Returns the error that stopped it, or 0. */
static YIELDS int transfer_all(struct transfer *transfer, struct fs_buf *buf, size_t size,
                               ssize_t (*step)(struct transfer *transfer), size_t *done)
{
    struct iovec rest[FS_BUF_MAX_SEGMENTS];
    if (buf->count > ARRAY_LEN(rest))
        return -EINVAL;

    ssize_t count = 0;
    fs_buf_pin(buf);
    for (*done = 0; *done < size;) {
        bool whole = size - *done == buf->size;
        transfer->iov = whole ? buf->iov : rest;
        transfer->count = whole ? buf->count : fs_buf_slice(buf, *done, size - *done, rest);
        count = step(transfer);
        if (count == -EINTR)
            continue;
        if (count <= 0)
            break;
        *done += (size_t)count;
        transfer->offset += (uint64_t)count;
    }
    fs_buf_unpin(buf);
    transfer->iov = NULL;
    return (int)MIN(count, 0);
}

ssize_t local_read(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset)
{
    if (offset >= FS_OFFSET_MAX)
        return 0;
    struct transfer transfer = {.local = local_of(fs), .file = file, .offset = offset};
    size_t done = 0;
    int error =
        transfer_all(&transfer, buf, MIN(buf->size, FS_OFFSET_MAX - offset), read_some, &done);
    return error ? error : (ssize_t)done;
}

ssize_t local_write(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                    unsigned flags)
{
    if (offset > FS_OFFSET_MAX - buf->size)
        return -EFBIG;
    struct transfer transfer = {.local = local_of(fs),
                                .file = file,
                                .offset = offset,
                                .flags = flags & FS_WRITE_STABLE ? RWF_SYNC : 0};
    size_t done = 0;
    int error = transfer_all(&transfer, buf, buf->size, write_some, &done);
    return done ? (ssize_t)done : error;
}

int local_fallocate(struct fs *fs, struct fs_file *file, int mode, uint64_t offset, uint64_t length)
{
    return (int)caller_syscall(local_of(fs), &file->cred, SYS_fallocate, file->fd, mode,
                               (long)offset, (long)length);
}

int64_t local_seek(struct fs *fs, struct fs_file *file, uint64_t offset, int whence)
{
    return caller_syscall(local_of(fs), NULL, SYS_lseek, file->fd, (long)offset, whence);
}

int64_t local_copy(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                   uint64_t to_offset, uint64_t length)
{
    /* Helper threads are few, so one copy must not keep its own for long. */
    long result =
        caller_syscall(local_of(fs), &to->cred, SYS_copy_file_range, from->fd, (long)&from_offset,
                       to->fd, (long)&to_offset, (long)MIN(length, 64 * MIB), 0);
    return result == -EXDEV ? -EOPNOTSUPP : result;
}
