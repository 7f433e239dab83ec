/*
 * Open files, reads and writes. SMB has no write verifier, so the connection stands in for one:
 * whatever was not flushed on the connection that took it is sent again.
 */
#include "backend/smb/client.h"

#include <stdlib.h>

/* libsmb2 takes flat memory, and holds on to it while it waits, which guest memory forbids. */
#define SMALL_IO (16 * KIB)

struct fs_file *smb_file_new(struct smb *smb, struct smb_opening *opening)
{
    struct fs_file *file = must_calloc(1, sizeof(*file));
    struct fs_handle handle;
    *file = (struct fs_file){.smb = smb, .node = opening->node, .opening = opening};
    tree_handle_of_node(&opening->node->tree, &handle);
    unstable_open(smb->keeper, &file->unstable, &handle);
    return file;
}

static YIELDS int try_open(struct smb_op *op, struct smb_opening *opening, unsigned access,
                           struct fs_attr *out)
{
    struct smb_info info;
    int result = smb_opening_ready(op, opening, access) ?: smb_stat(op, opening->node, &info);
    if (!result)
        smb_describe(op->smb, opening->node, &info, out);
    return result;
}

int smb_fs_open(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                unsigned access, struct fs_attr *out, struct fs_file **file)
{
    struct smb *smb = smb_of(fs);
    struct smb_node *node = smb_node_of(smb, handle);
    if (!node || !S_ISREG(node->type))
        return !node ? -ESTALE : S_ISDIR(node->type) ? -EISDIR : -EINVAL;

    struct smb_opening *opening = smb_opening_get(smb, node);
    struct smb_op op = smb_op(smb, SMB_SETTLED);
    while (smb_attempt(&op))
        op.result = try_open(&op, opening, access, out);
    if (op.result)
        smb_opening_put(smb, opening);
    else
        *file = smb_file_new(smb, opening);
    return smb_result(&op);
}

int smb_fs_close(struct fs *fs, struct fs_file *file)
{
    int result = unstable_close(&file->unstable);
    smb_opening_put(smb_of(fs), file->opening);
    free(file);
    return result;
}

void smb_fs_content(struct fs *fs, const struct fs_handle *handle, struct fs_file *file,
                    struct fs_content *out)
{
    const char *share = smb_of(fs)->link.target.address.share;
    size_t length = strnlen(share, sizeof(out->bytes) - 16);
    *out = (struct fs_content){.size = file->opening->born ? (uint8_t)(16 + length) : 0};
    smb_put64(out->bytes, file->node->id);
    smb_put64(out->bytes + 8, file->opening->born);
    memcpy(out->bytes + 16, share, length);
}

static YIELDS int ready_for_io(struct smb_op *op, struct fs_file *file, unsigned access)
{
    return smb_opening_ready(op, file->opening, access) ?: smb_locks_lost_by(file) ? -EIO : 0;
}

/* --- Reading --- */

static YIELDS int try_read(struct smb_op *op, struct fs_file *file, uint8_t *to, size_t size,
                           uint64_t offset)
{
    for (size_t done = 0;;) {
        int result = ready_for_io(op, file, FS_READ);
        if (result)
            return result;
        struct smb_step step = smb_step_read(
            file->opening->id, to + done, MIN(size - done, op->smb->link.read_max), offset + done);
        result = smb_opening_call(op, file->opening, &step, 1);
        if (result && result != -ENODATA)
            return result;
        done += step.size;
        if (done == size || step.size < step.read.length)
            return (int)done;
    }
}

ssize_t smb_fs_read(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset)
{
    if (offset > FS_OFFSET_MAX)
        return -EINVAL;
    size_t size = MIN(MIN(buf->size, FS_IO_MAX), FS_OFFSET_MAX - offset);
    if (!size)
        return 0;
    uint8_t small[SMALL_IO];
    AUTO_FREE uint8_t *large = size > sizeof(small) ? malloc(size) : NULL;
    if (size > sizeof(small) && !large)
        return -ENOMEM;

    struct smb_op op = smb_op(smb_of(fs), SMB_SETTLED);
    while (smb_attempt(&op))
        op.result = try_read(&op, file, large ?: small, size, offset);
    if (op.result > 0) {
        fs_buf_put(buf, 0, large ?: small, (size_t)op.result);
        op.smb->health->read_bytes += (uint64_t)op.result;
    }
    return smb_result(&op);
}

/* --- Writing --- */

static YIELDS int try_write(struct smb_op *op, struct fs_file *file, const void *from, size_t size,
                            uint64_t offset, bool stable)
{
    struct smb_opening *opening = file->opening;
    int result = ready_for_io(op, file, FS_WRITE);
    if (result)
        return result;
    struct smb_step step =
        smb_step_write(opening->id, from, MIN(size, op->smb->link.write_max), offset);
    step.write.flags = stable ? SMB2_WRITEFLAG_WRITE_THROUGH : 0;
    result = smb_opening_call(op, opening, &step, 1);
    if (result == -EACCES && step.status == SMB2_STATUS_FILE_LOCK_CONFLICT && opening->locks)
        result = smb_locks_write_through(op, opening, &step);
    if (!result)
        smb_note_write(opening);
    return result ?: (int)step.size;
}

static YIELDS ssize_t send_write(struct unstable_file *unstable, struct fs_buf *data,
                                 uint64_t offset, bool stable, struct unstable_reply *reply)
{
    struct fs_file *file = container_of(unstable, struct fs_file, unstable);
    uint8_t small[SMALL_IO];
    bool is_large = data->count > 1 && data->size > sizeof(small);
    AUTO_FREE uint8_t *large = is_large ? malloc(data->size) : NULL;
    if (is_large && !large)
        return -ENOMEM;
    void *flat = data->count == 1 ? data->iov->iov_base : large ?: small;
    if (data->count > 1)
        fs_buf_get(data, 0, flat, data->size);

    struct smb_op op = smb_op(file->smb, 0);
    while (smb_attempt(&op)) {
        reply->verifier = op.generation;
        reply->stable = stable && file->smb->link.dialect != SMB2_VERSION_0202;
        op.result = try_write(&op, file, flat, data->size, offset, reply->stable);
    }
    return op.result;
}

static YIELDS int send_flush(struct unstable_file *unstable, uint64_t *verifier)
{
    struct fs_file *file = container_of(unstable, struct fs_file, unstable);
    struct smb_op op = smb_op(file->smb, 0);
    while (smb_attempt(&op))
        op.result =
            smb_opening_ready(&op, file->opening, FS_WRITE) ?: smb_flush_handle(&op, file->opening);
    *verifier = op.generation;
    return op.result;
}

const struct unstable_ops smb_unstable_ops = {.write = send_write, .commit = send_flush};

ssize_t smb_fs_write(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                     unsigned flags)
{
    return unstable_write(&file->unstable, buf, offset, flags);
}

/* Writes that went through at once need no flush, but other clients must still see a new time. */
static YIELDS int publish_time(struct fs_file *file)
{
    struct smb_opening *opening = file->opening;
    if (opening->writes == opening->writes_timed)
        return 0;
    struct smb_op op = smb_op(file->smb, 0);
    while (smb_attempt(&op))
        op.result = smb_opening_ready(&op, opening, FS_WRITE) ?: smb_fix_time(&op, opening);
    return smb_result(&op);
}

int smb_fs_flush(struct fs *fs, struct fs_file *file)
{
    return unstable_flush(&file->unstable) ?: publish_time(file);
}

int smb_hold(struct fs_file *file, struct unstable_object **held)
{
    struct fs_handle handle;
    tree_handle_of_node(&file->node->tree, &handle);
    return smb_locks_lost_by(file) ? -EIO : unstable_hold(file->smb->keeper, &handle, held);
}

void smb_publish(struct fs_file *file)
{
    struct unstable_object *held;
    if (smb_hold(file, &held))
        return;
    unstable_release(held);
    publish_time(file);
}

int smb_fs_fsync(struct fs *fs, struct fs_file *file, unsigned flags)
{
    int result = unstable_flush(&file->unstable) ?: smb_locks_lost_by(file) ? -EIO : 0;
    if (result || !file->opening->is_new)
        return result;
    result = send_flush(&file->unstable, &(uint64_t){0});
    return smb_result(&(struct smb_op){.result = result});
}

int smb_fs_syncfs(struct fs *fs)
{
    return unstable_syncfs(smb_of(fs)->keeper);
}
