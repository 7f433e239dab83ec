/* The contents of open files. */
#include "core/loop.h"
#include "daemon/fuse/internal.h"

#include <fcntl.h>
#include <unistd.h>

/* One reply carries 32 bits of count, and the guest holds both files' locks meanwhile. */
#define COPY_MAX (1024 * MIB)

static bool range_fits(uint64_t offset, uint64_t length)
{
    return offset <= FS_OFFSET_MAX && length <= FS_OFFSET_MAX - offset;
}

static void note_written(struct node *node, uint64_t end)
{
    node->size = MAX(node->size, end);
    node->flags = (node->flags | NODE_WRITTEN) & ~NODE_PAGES_KNOWN;
}

static int reply_with_count(struct request *request, int64_t count)
{
    struct fuse_write_out out = {.size = (uint32_t)count};
    return count < 0 ? (int)count : reply_with(request, &out, sizeof(out));
}

int serve_read(struct request *request)
{
    const struct fuse_read_in *in = &request->message.arg.read;
    struct session *session = request->session;

    if (!(request->file->access & FS_READ))
        return -EBADF;
    if (in->size > FS_IO_MAX || in->size > request->out->size || in->offset > FS_OFFSET_MAX)
        return -EINVAL;
    if (request->file->drops_pages)
        note_pages_dropped(request->file);
    fs_buf_narrow(request->out, 0, MIN(in->size, FS_OFFSET_MAX - in->offset));
    if (!request->out->size)
        return 0;

    ssize_t count = FS(session, read, request->file->file, request->out, in->offset);
    session->counters.read_bytes += (uint64_t)MAX(count, 0);
    return (int)count;
}

static int64_t write_at(struct request *request, uint64_t offset)
{
    const struct fuse_write_in *in = &request->message.arg.write;
    struct session *session = request->session;

    if (!range_fits(offset, in->size))
        return -EFBIG;
    /* The guest follows a cached O_SYNC write with an FSYNC, but not a direct or asynchronous one.
     */
    bool stable = (in->flags & O_DSYNC) && (request->file->direct || (in->flags & O_DIRECT));
    ssize_t count =
        FS(session, write, request->file->file, request->in, offset, stable ? FS_WRITE_STABLE : 0);
    if (count > 0) {
        redo_note(session, request->file, request->in, offset, (size_t)count, stable);
        session->counters.write_bytes += (uint64_t)count;
        note_written(request->node, in->offset + (uint64_t)count);
    }
    return count;
}

/*
 * The guest appends at the size that it remembers, and does not refresh it for a write. Like the
 * kernel's NFS client, believe a size that the open confirmed for as long as attributes are cached
 * and no lock has been taken; after that, ask the source where the end is.
 */
static int64_t append_offset(struct request *request)
{
    struct session *session = request->session;
    struct open_file *file = request->file;
    uint64_t believed = request->message.arg.write.offset, epoch = session->lock_epoch;
    struct fs_attr attr;

    if (!file->appended && believed != file->opened_size)
        file->size_known_until = 0;
    file->appended = true;
    if (loop_now() < file->size_known_until && file->size_known_epoch == epoch)
        return (int64_t)believed;
    int result = FS(session, getattr, &file->cred, &file->node->handle, file->file, &attr);
    if (result < 0)
        return result;
    file->size_known_epoch = epoch;
    file->size_known_until = attr.size == believed ? loop_now() + session->options.attr_timeout : 0;
    return (int64_t)MIN(attr.size, FS_OFFSET_MAX);
}

/* A second try must write where the first did. */
static int64_t place_append(struct request *request)
{
    struct progress *progress = request->progress;

    if (progress->stage == STAGE_UNTOUCHED) {
        int64_t offset = append_offset(request);
        if (offset < 0)
            return offset;
        progress->value = (uint64_t)offset;
        vault_order();
        begin_effect(request);
    }
    return (int64_t)MIN(progress->value, FS_OFFSET_MAX);
}

int serve_write(struct request *request)
{
    const struct fuse_write_in *in = &request->message.arg.write;
    struct open_file *file = request->file;

    if (!(file->access & FS_WRITE))
        return -EBADF;
    if (in->size > FS_IO_MAX || in->size > request->in->size || in->offset > FS_OFFSET_MAX)
        return -EINVAL;
    if (!in->size)
        return reply_with_count(request, 0);
    fs_buf_narrow(request->in, 0, in->size);

    int result = in->write_flags & FUSE_WRITE_KILL_SUIDGID ? drop_setuid(request, file) : 0;
    if (result < 0)
        return result;
    /*
     * A mapped page must land where the guest put it. So must an O_DIRECT write, which the guest
     * may send in pieces, all at once. If a cached append lands elsewhere, the size is not what the
     * guest expects, and it drops its pages on seeing that.
     */
    bool appending =
        (in->flags & (O_APPEND | O_DIRECT)) == O_APPEND && !(in->write_flags & FUSE_WRITE_CACHE);
    int64_t offset = appending ? place_append(request) : (int64_t)in->offset;
    return reply_with_count(request, offset < 0 ? offset : write_at(request, (uint64_t)offset));
}

int confirm_writes(struct request *request, uint64_t mark, int result)
{
    struct open_file *file = request->file;

    if (result == 0)
        redo_confirm(request->session, file->node, mark);
    /* A loss is reported only once, so a second try must repeat what the first has heard. */
    int verdict = result ?: file->lost_write ?: error_or_none((int64_t)request->progress->value);
    request->progress->value = (uint64_t)verdict;
    if (result == 0 && file->lost_write) {
        file->lost_write = 0;
        record_file(request->session, file);
    }
    return verdict;
}

int serve_fsync(struct request *request)
{
    unsigned flags =
        request->message.arg.fsync.fsync_flags & FUSE_FSYNC_FDATASYNC ? FS_SYNC_DATA : 0;
    uint64_t mark = redo_mark(request->session);
    return confirm_writes(request, mark, FS(request->session, fsync, request->file->file, flags));
}

int serve_syncfs(struct request *request)
{
    return FS(request->session, syncfs);
}

/* FALLOCATE and COPY_FILE_RANGE do not say whether the caller may keep set-user-id. */
static int prepare_to_change(struct request *request, struct open_file *file)
{
    if (!(file->access & FS_WRITE))
        return -EBADF;
    redo_sync(request->session, file->node);
    return request->cred.uid ? drop_setuid(request, file) : 0;
}

int serve_fallocate(struct request *request)
{
    const struct fuse_fallocate_in *in = &request->message.arg.fallocate;

    if (in->mode & ~(uint32_t)(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
        return -EOPNOTSUPP;
    if (!in->length || !range_fits(in->offset, in->length))
        return in->length ? -EFBIG : -EINVAL;

    int result = prepare_to_change(request, request->file);
    if (result == 0)
        result = FS(request->session, fallocate, request->file->file, (int)in->mode, in->offset,
                    in->length);
    if (result == 0)
        note_written(request->node, in->mode & FALLOC_FL_KEEP_SIZE ? 0 : in->offset + in->length);
    return result;
}

/* For a source that cannot see holes, the whole file is data. */
static int64_t seek_without_holes(struct request *request, uint64_t offset, int whence)
{
    struct open_file *file = request->file;
    struct fs_attr attr;

    int result = FS(request->session, getattr, &file->cred, &file->node->handle, file->file, &attr);
    if (result < 0)
        return result;
    if (offset >= attr.size)
        return -ENXIO;
    return (int64_t)(whence == SEEK_DATA ? offset : MIN(attr.size, FS_OFFSET_MAX));
}

int serve_lseek(struct request *request)
{
    const struct fuse_lseek_in *in = &request->message.arg.lseek;

    if (in->whence != SEEK_DATA && in->whence != SEEK_HOLE)
        return -EINVAL;
    if (in->offset > FS_OFFSET_MAX)
        return -ENXIO;
    int64_t found = FS(request->session, seek, request->file->file, in->offset, (int)in->whence);
    if (found == -EOPNOTSUPP)
        found = seek_without_holes(request, in->offset, (int)in->whence);
    if (found < 0)
        return (int)found;
    return reply_with(request, &(struct fuse_lseek_out){(uint64_t)found},
                      sizeof(struct fuse_lseek_out));
}

/* On EOPNOTSUPP the guest copies by reading and writing. */
static int64_t copy_into(struct request *request, struct open_file *to)
{
    const struct fuse_copy_file_range_in *in = &request->message.arg.copy;
    uint64_t length = MIN(in->len, COPY_MAX);

    if (!(request->file->access & FS_READ))
        return -EBADF;
    if (to->broken)
        return to->broken;
    if (in->flags || !range_fits(in->off_in, length) || !range_fits(in->off_out, length))
        return -EINVAL;
    int64_t count = prepare_to_change(request, to);
    if (count == 0 && length)
        count = FS(request->session, copy, request->file->file, in->off_in, to->file, in->off_out,
                   length);
    if (count > 0)
        note_written(to->node, in->off_out + (uint64_t)count);
    return count;
}

int serve_copy(struct request *request)
{
    struct open_file *to = get_file(request->session, request->message.arg.copy.fh_out, false);
    if (!to)
        return -EBADF;
    int64_t count = copy_into(request, to);
    put_file(to);
    return reply_with_count(request, count);
}
