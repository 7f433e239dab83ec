/*
 * Attributes.
 *
 * A server does not move a file's time at each write. It does so seconds later, at a flush or at
 * close, so a time that was read in between would shift afterwards. A time that is set through the
 * handle stays. So whoever looks at a file with writes that have no time yet sets one. From then on
 * the server leaves that handle's time alone, and it is ours to set at each flush too.
 */
#include "backend/smb/client.h"

static uint64_t time_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return smb_time_encode(now);
}

static uint32_t mode_of(const struct smb_options *options, uint32_t type, uint32_t attributes)
{
    if (S_ISLNK(type))
        return S_IFLNK | ACCESSPERMS;
    if (S_ISDIR(type))
        return options->dir_mode ?: S_IFDIR | SMB_DEFAULT_MODE;
    uint32_t mode = options->file_mode ?: S_IFREG | SMB_DEFAULT_MODE;
    return attributes & SMB_ATTRIBUTE_READONLY ? mode & ~(S_IWUSR | S_IWGRP | S_IWOTH) : mode;
}

void smb_describe(const struct smb *smb, const struct smb_node *node, const struct smb_info *info,
                  struct fs_attr *out)
{
    const struct smb_options *options = &smb->link.target.options;
    const uint64_t odd = 0x9e3779b97f4a7c15;
    *out = (struct fs_attr){
        .fileid = node->id,
        .change =
            ((info->size * odd + info->attributes) * odd + info->written) * odd + info->changed,
        .size = S_ISLNK(node->type) ? node->target_size : info->size,
        .used = info->allocated,
        .atime = smb_time_decode(info->accessed),
        .mtime = smb_time_decode(info->written),
        .ctime = smb_time_decode(info->changed),
        .mode = mode_of(options, node->type, info->attributes),
        .nlink = MAX(info->links, 1),
        .uid = options->uid,
        .gid = options->gid,
    };
}

/* --- The time of writes --- */

void smb_note_write(struct smb_opening *opening)
{
    opening->writes++;
    opening->written_at = time_now();
}

static YIELDS int set_times(struct smb_op *op, const smb2_file_id id, uint64_t accessed,
                            uint64_t written)
{
    uint8_t basic[SMB_BASIC_INFO_SIZE];
    smb_basic_info_encode(basic, accessed, written, 0);
    return smb_call_one(op, smb_step_set(id, SMB2_FILE_BASIC_INFORMATION, basic, sizeof(basic)));
}

static YIELDS int set_own_times(struct smb_op *op, struct smb_opening *opening, uint64_t accessed,
                                uint64_t written)
{
    uint64_t writes = opening->writes;
    opening->time_is_ours = true;
    opening->written_at = written; /* for anybody who sets it again meanwhile */
    smb_opening_use(opening);
    int result = set_times(op, opening->id, accessed, written);
    smb_opening_done(opening);
    if (result != SMB_LOST)
        opening->writes_timed = MAX(opening->writes_timed, writes);
    return result;
}

int smb_fix_time(struct smb_op *op, struct smb_opening *opening)
{
    if (opening->writes == opening->writes_timed)
        return 0;
    /* A server that refuses keeps the time itself. */
    return set_own_times(op, opening, 0, opening->written_at) == SMB_LOST ? SMB_LOST : 0;
}

int smb_flush_handle(struct smb_op *op, struct smb_opening *opening)
{
    uint64_t writes = opening->writes;
    smb_opening_use(opening);
    int result = opening->time_is_ours ? smb_fix_time(op, opening) : 0;
    result = result ?: smb_call_one(op, smb_step_flush(opening->id));
    smb_opening_done(opening);
    if (!result && !opening->time_is_ours)
        opening->writes_timed = MAX(opening->writes_timed, writes);
    opening->is_new &= result != 0;
    return result;
}

/* --- Reading them --- */

static YIELDS int stat_handle(struct smb_op *op, struct smb_opening *opening, struct smb_info *out)
{
    uint8_t bytes[SMB_INFO_SIZE];
    smb_opening_use(opening);
    int result = smb_fix_time(op, opening) ?: smb_call_one(op, smb_step_info(opening->id, bytes));
    smb_opening_done(opening);
    if (!result)
        smb_info_decode(bytes, out);
    return result;
}

int smb_stat(struct smb_op *op, struct smb_node *node, struct smb_info *out)
{
    int result;
    if (node->opening) {
        struct smb_opening *opening = smb_opening_get(op->smb, node);
        result = smb_opening_ready(op, opening, 0) ?: stat_handle(op, opening, out);
        smb_opening_put(op->smb, opening);
        return result;
    }
    bool entered = smb_gate_enter(op);
    result = smb_reach(op, node, 0, NULL, out);
    if (entered)
        smb_gate_leave(op);
    return result;
}

int smb_fs_getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, struct fs_attr *out)
{
    struct smb_node *node = smb_node_of(smb_of(fs), handle);
    if (!node)
        return -ESTALE;
    struct smb_info info;
    struct smb_op op = smb_op(smb_of(fs), SMB_SETTLED);
    while (smb_attempt(&op)) {
        op.result = smb_stat(&op, node, &info);
        if (!op.result)
            smb_describe(op.smb, node, &info, out);
    }
    return smb_result(&op);
}

/* --- Changing them --- */

static uint64_t time_to_set(const struct fs_change *change, enum fs_set which)
{
    struct timespec time = which == FS_SET_ATIME ? change->atime : change->mtime;
    if (!(change->set & which))
        return 0;
    return time.tv_nsec == UTIME_NOW ? time_now() : smb_time_encode(time);
}

static YIELDS int change_times(struct smb_op *op, struct smb_node *node, uint64_t accessed,
                               uint64_t written)
{
    if (written && node->opening && node->opening->access & FS_WRITE) {
        struct smb_opening *opening = smb_opening_get(op->smb, node);
        int result = smb_opening_ready(op, opening, FS_WRITE)
                         ?: set_own_times(op, opening, accessed, written);
        smb_opening_put(op->smb, opening);
        return result;
    }
    smb2_file_id id;
    struct smb_info info;
    int result = smb_reach(op, node, SMB2_FILE_WRITE_ATTRIBUTES, id, &info)
                     ?: smb_leave(op, id, set_times(op, id, accessed, written));
    /* Samba holds a time that was set for as long as any handle is open. */
    if (written && node->opening)
        node->opening->time_is_ours = true;
    return result;
}

int smb_make_writable(struct smb_op *op, const char *path, const struct smb_info *info)
{
    smb2_file_id id;
    uint8_t basic[SMB_BASIC_INFO_SIZE];
    uint32_t attributes = info->attributes & ~SMB_ATTRIBUTE_READONLY;
    if (attributes == info->attributes)
        return 0;
    smb_basic_info_encode(basic, 0, 0, attributes ?: SMB_ATTRIBUTE_NORMAL);
    struct smb_step steps[] = {
        smb_step_open(path, SMB2_FILE_WRITE_ATTRIBUTES, id),
        smb_step_set(compound_file_id, SMB2_FILE_BASIC_INFORMATION, basic, sizeof(basic)),
        smb_step_close(compound_file_id)};
    return smb_call(op, steps, ARRAY_LEN(steps));
}

/*
 * chmod can clear the read-only attribute, but never sets it: a file that had it could not be
 * opened again for the writers that it has already.
 */
static YIELDS int allow_writing(struct smb_op *op, struct smb_node *node)
{
    struct smb_info info;
    struct smb_path path;
    return smb_reach(op, node, 0, NULL, &info)
               ?: smb_path_of(op->smb, node, NULL, &path)
               ?: smb_make_writable(op, path.text, &info);
}

static YIELDS int change_size(struct smb_op *op, struct smb_node *node, uint64_t size)
{
    struct smb_opening *opening = smb_opening_get(op->smb, node);
    int result = smb_set_size(op, opening, size);
    smb_opening_put(op->smb, opening);
    return result;
}

static YIELDS int apply_change(struct smb_op *op, struct smb_node *node,
                               const struct fs_change *change, struct fs_attr *out)
{
    int result = 0;
    if (change->set & FS_SET_MODE && change->mode & S_IWUSR && S_ISREG(node->type))
        result = allow_writing(op, node);
    if (!result && change->set & FS_SET_SIZE)
        result = change_size(op, node, change->size);
    if (!result && change->set & (FS_SET_ATIME | FS_SET_MTIME))
        result = change_times(op, node, time_to_set(change, FS_SET_ATIME),
                              time_to_set(change, FS_SET_MTIME));

    struct smb_info info;
    result = result ?: smb_stat(op, node, &info);
    if (!result)
        smb_describe(op->smb, node, &info, out);
    return result;
}

int smb_fs_setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, const struct fs_change *change, struct fs_attr *out)
{
    struct smb *smb = smb_of(fs);
    struct smb_node *node = smb_node_of(smb, handle);
    if (!node)
        return -ESTALE;
    if (change->set & FS_SET_SIZE && !S_ISREG(node->type))
        return S_ISDIR(node->type) ? -EISDIR : -EINVAL;
    if (file && change->set & FS_SET_SIZE && smb_locks_lost_by(file))
        return -EIO;

    struct unstable_object *held;
    int result = unstable_hold(smb->keeper, handle, &held);
    if (result)
        return result;
    struct smb_op op = smb_op(smb, SMB_PATHS);
    while (smb_attempt(&op))
        op.result = apply_change(&op, node, change, out);
    unstable_release(held);
    return smb_result(&op);
}

/* --- Space --- */

static YIELDS int ask_space(struct smb_op *op, struct smb2_file_fs_full_size_info *out)
{
    smb2_file_id id;
    struct smb_path path;
    int result = smb_path_encode(op->smb->link.target.address.path + 1, path.text);
    struct smb_step steps[] = {smb_step_open(path.text, 0, id),
                               smb_step_info(compound_file_id, (uint8_t *)out),
                               smb_step_close(compound_file_id)};
    steps[1].query.info_type = SMB2_0_INFO_FILESYSTEM;
    steps[1].query.file_info_class = SMB2_FILE_FS_FULL_SIZE_INFORMATION;
    steps[1].room = sizeof(*out);
    return result ?: smb_call(op, steps, ARRAY_LEN(steps));
}

int smb_fs_statfs(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  struct fs_space *out)
{
    struct smb2_file_fs_full_size_info space = {0};
    struct smb_op op = smb_op(smb_of(fs), 0);
    while (smb_attempt(&op))
        op.result = ask_space(&op, &space);

    uint64_t unit = (uint64_t)space.sectors_per_allocation_unit * space.bytes_per_sector;
    uint64_t total = space.total_allocation_units;
    uint64_t free_units = MIN(space.actual_available_allocation_units, total);
    *out = (struct fs_space){
        .total_bytes = total * unit,
        .free_bytes = free_units * unit,
        .available_bytes = MIN(space.caller_available_allocation_units, free_units) * unit,
        .name_max = FS_NAME_MAX,
    };
    return smb_result(&op);
}
