/*
 * Changes to a file's bytes that are not writes. The keeper of unstable writes cannot send them
 * again, so each is flushed on the connection that made it.
 */
#include "backend/smb/client.h"

#include <linux/falloc.h>

#define FSCTL_SET_SPARSE 0x000900c4
#define FSCTL_SET_ZERO_DATA 0x000980c8

/* Within the default limits of Windows and Samba. */
#define COPY_CHUNK MIB
#define COPY_CHUNKS 16
#define COPY_KEY_SIZE 24
#define COPY_HEAD_SIZE 32
#define COPY_CHUNK_SIZE 24

/* On a handle that is ready. After an ioctl, Samba shows the new time only once it is closed. */
static YIELDS int change_bytes(struct smb_op *op, struct smb_opening *opening,
                               struct smb_step *step)
{
    smb_opening_use(opening);
    int result = smb_call(op, step, 1);
    if (!result) {
        smb_note_write(opening);
        opening->time_is_ours |= step->command == SMB2_IOCTL;
        result = smb_flush_handle(op, opening);
    }
    smb_opening_done(opening);
    return result;
}

int smb_set_size(struct smb_op *op, struct smb_opening *opening, uint64_t size)
{
    int result = size > FS_OFFSET_MAX ? -EFBIG : smb_opening_ready(op, opening, FS_WRITE);
    if (result)
        return result;
    uint8_t value[8];
    smb_put64(value, size);
    struct smb_step step =
        smb_step_set(opening->id, SMB2_FILE_END_OF_FILE_INFORMATION, value, sizeof(value));
    return change_bytes(op, opening, &step);
}

/* --- fallocate --- */

static YIELDS int punch(struct smb_op *op, struct smb_opening *opening, uint64_t offset,
                        uint64_t end)
{
    /* Where files cannot be sparse, the range is still zeroed. */
    int result = smb_opening_ready(op, opening, FS_WRITE);
    struct smb_step step = smb_step_control(opening->id, FSCTL_SET_SPARSE, NULL, 0);
    if (result || smb_opening_call(op, opening, &step, 1) == SMB_LOST)
        return result ?: SMB_LOST;

    uint8_t range[16];
    smb_put64(range, offset);
    smb_put64(range + 8, end);
    result = smb_opening_ready(op, opening, FS_WRITE);
    step = smb_step_control(opening->id, FSCTL_SET_ZERO_DATA, range, sizeof(range));
    return result ?: change_bytes(op, opening, &step);
}

static YIELDS int try_fallocate(struct smb_op *op, struct fs_file *file, int mode, uint64_t offset,
                                uint64_t end)
{
    struct smb_info info;
    int result = smb_stat(op, file->node, &info);
    if (result)
        return result;
    if (mode)
        return offset < info.size ? punch(op, file->opening, offset, MIN(end, info.size)) : 0;
    return end > info.size ? smb_set_size(op, file->opening, end) : 0;
}

int smb_fs_fallocate(struct fs *fs, struct fs_file *file, int mode, uint64_t offset,
                     uint64_t length)
{
    if (mode && mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE))
        return -EOPNOTSUPP;
    if (offset > FS_OFFSET_MAX || length > FS_OFFSET_MAX - offset)
        return -EFBIG;
    struct unstable_object *held;
    int result = length ? smb_hold(file, &held) : -EINVAL;
    if (result)
        return result;
    struct smb_op op = smb_op(smb_of(fs), 0);
    while (smb_attempt(&op))
        op.result = try_fallocate(&op, file, mode, offset, offset + length);
    unstable_release(held);
    return smb_result(&op);
}

/* --- Copying on the server --- */

struct copy {
    struct smb_opening *from, *to;
    uint64_t from_offset, to_offset, length;
};

/* With both handles in use. */
static YIELDS int copy_chunks(struct smb_op *op, const struct copy *copy)
{
    uint8_t request[COPY_HEAD_SIZE + COPY_CHUNKS * COPY_CHUNK_SIZE] = {0}, reply[64];
    struct smb_step step =
        smb_step_control(copy->from->id, SMB2_FSCTL_SRV_REQUEST_RESUME_KEY, NULL, 0);
    step.out = reply;
    step.room = sizeof(reply);
    int result = smb_call(op, &step, 1);
    if (result || step.size < COPY_KEY_SIZE)
        return result == SMB_LOST ? result : -EOPNOTSUPP;
    memcpy(request, reply, COPY_KEY_SIZE);

    uint8_t *chunk = request + COPY_HEAD_SIZE;
    uint32_t count = 0;
    for (uint64_t at = 0; at < copy->length; at += COPY_CHUNK, chunk += COPY_CHUNK_SIZE, count++) {
        smb_put64(chunk, copy->from_offset + at);
        smb_put64(chunk + 8, copy->to_offset + at);
        smb_put32(chunk + 16, (uint32_t)MIN(copy->length - at, COPY_CHUNK));
    }
    smb_put32(request + COPY_KEY_SIZE, count);
    step = smb_step_control(copy->to->id, SMB2_FSCTL_SRV_COPYCHUNK_WRITE, request,
                            (size_t)(chunk - request));
    step.out = reply;
    step.room = sizeof(reply);
    result = change_bytes(op, copy->to, &step);
    if (result)
        return result;
    uint32_t copied = step.size >= 12 ? smb_get32(reply + 8) : 0;
    return copied && copied <= copy->length ? (int)copied : -EOPNOTSUPP;
}

static YIELDS int try_copy(struct smb_op *op, struct copy copy)
{
    /* A server fails a copy that reaches past the end. */
    struct smb_info info;
    int result = smb_stat(op, copy.from->node, &info);
    if (result || copy.from_offset >= info.size)
        return result;
    copy.length = MIN(copy.length, info.size - copy.from_offset);
    if (copy.from == copy.to && copy.from_offset < copy.to_offset + copy.length &&
        copy.to_offset < copy.from_offset + copy.length)
        return -EINVAL;

    do
        result =
            smb_opening_ready(op, copy.from, FS_READ) ?: smb_opening_ready(op, copy.to, FS_WRITE);
    while (!result && copy.from->generation != op->generation);
    if (result)
        return result;
    smb_opening_use(copy.from);
    smb_opening_use(copy.to);
    result = copy_chunks(op, &copy);
    smb_opening_done(copy.to);
    smb_opening_done(copy.from);
    return result;
}

int64_t smb_fs_copy(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                    uint64_t to_offset, uint64_t length)
{
    length = MIN(length, COPY_CHUNKS * COPY_CHUNK);
    if (!length || to_offset > FS_OFFSET_MAX - length)
        return length ? -EFBIG : 0;
    struct unstable_object *held;
    int result = smb_locks_lost_by(from) ? -EIO : smb_hold(to, &held);
    if (result)
        return result;

    struct copy copy = {from->opening, to->opening, from_offset, to_offset, length};
    struct smb_op op = smb_op(smb_of(fs), SMB_SETTLED);
    while (smb_attempt(&op)) {
        op.result = try_copy(&op, copy);
        /* libsmb2 cannot read the reply to a copy that failed. Reading and writing will say why. */
        if (op.rejections)
            op.result = -EOPNOTSUPP;
    }
    unstable_release(held);
    return smb_result(&op);
}
