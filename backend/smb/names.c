/*
 * Finding and making names.
 *
 * When a connection ends, the request that was in flight may or may not have run. So each change
 * looks before it acts, and on a second attempt knows its own work by what it then finds.
 */
#include "backend/smb/client.h"

static void describe_entry(struct smb *smb, const struct smb_node *node,
                           const struct smb_info *info, struct fs_entry *out)
{
    tree_handle_of_node(&node->tree, &out->handle);
    smb_describe(smb, node, info, &out->attr);
}

static YIELDS int look_up(struct smb_op *op, struct smb_node *dir, const char *name,
                          uint64_t listed_id, struct fs_entry *out)
{
    struct smb *smb = op->smb;
    struct smb_path path;
    struct smb_sight seen;
    int result = smb_path_of(smb, dir, name, &path) ?: smb_look(op, dir, path.text, &seen);
    /* The name may be there still, in a directory that another client has moved. */
    if ((result == -ENOENT || result == -ENOTDIR) && &dir->tree != smb->tree.root)
        return smb_reach(op, dir, 0, NULL, &(struct smb_info){0}) ?: result;
    if (result)
        return result;

    /* Something new may mean that another directory has taken this one's place. */
    struct smb_node *node = smb_node_with_id(smb, seen.info.id);
    bool is_known =
        seen.info.id == listed_id || (node && tree_has_name(&node->tree, &dir->tree, name));
    if (!is_known && &dir->tree != smb->tree.root)
        result = smb_reach(op, dir, 0, NULL, &(struct smb_info){0});
    if (result)
        return result;

    node = smb_node_enter(smb, dir, name, &seen);
    if (node->opening && node->opening->writes)
        result = smb_stat(op, node, &seen.info);
    if (result)
        tree_release(&smb->tree, &node->tree);
    else
        describe_entry(smb, node, &seen.info, out);
    return result;
}

int smb_look_up(struct smb *smb, struct smb_node *dir, const char *name, uint64_t listed_id,
                struct fs_entry *out)
{
    struct smb_op op = smb_op(smb, SMB_PATHS | SMB_SETTLED);
    while (smb_attempt(&op))
        op.result = look_up(&op, dir, name, listed_id, out);
    return smb_result(&op);
}

int smb_fs_lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  const char *name, struct fs_entry *out)
{
    struct smb_node *dir = smb_node_of(smb_of(fs), handle);
    if (!dir || !dir->tree.is_dir)
        return dir ? -ENOTDIR : -ESTALE;
    return fs_check_name(name, strlen(name)) ?: smb_look_up(smb_of(fs), dir, name, 0, out);
}

/* --- Making --- */

struct making {
    struct smb_node *dir;
    const char *name;
    uint32_t type, target_size;
    uint8_t symlink[SMB_SYMLINK_SIZE];
    struct fs_file **file; /* if it is to be left open */
    uint64_t last_serial;  /* of the nodes that were there before */
    bool sent;
};

/* Whether what has taken the name is what an earlier attempt would have left. */
static bool is_our_work(const struct making *making, const struct smb_info *found)
{
    bool is_dir = found->attributes & SMB_ATTRIBUTE_DIRECTORY;
    if (!making->sent || is_dir != S_ISDIR(making->type))
        return false;
    return is_dir || !found->size || (S_ISLNK(making->type) && found->size == SMB_SYMLINK_SIZE);
}

/* Closes `id`. `result` is that of writing the text. */
static YIELDS int settle_symlink(struct smb_op *op, const char *path, const smb2_file_id id,
                                 int result, struct smb_info *out)
{
    result = smb_leave(op, id, result ?: smb_call_one(op, smb_step_flush(id)));
    if (result)
        return smb_delete(op, path) == SMB_LOST ? SMB_LOST : result;
    return smb_visit(op, path, 0, NULL, out);
}

/*
 * Leaves a file or a directory open as `id`. A symlink's text goes in the call that makes it, so
 * that this process cannot die between the two.
 */
static YIELDS int make_object(struct smb_op *op, struct making *making, const char *path,
                              smb2_file_id id, struct smb_info *out)
{
    int result = smb_visit(op, path, 0, NULL, out);
    if (result ? result != -ENOENT : !is_our_work(making, out))
        return result ?: -EEXIST;

    uint8_t bytes[SMB_INFO_SIZE];
    bool is_dir = S_ISDIR(making->type), is_link = S_ISLNK(making->type);
    struct smb_step steps[] = {
        smb_step_open(path, is_dir ? 0 : smb_rights_for(FS_READ | FS_WRITE), id),
        is_link ? smb_step_write(compound_file_id, making->symlink, SMB_SYMLINK_SIZE, 0)
                : smb_step_info(compound_file_id, bytes)};
    steps->create.create_disposition = result ? SMB2_FILE_CREATE : SMB2_FILE_OPEN;
    steps->create.create_options = is_dir ? SMB2_FILE_DIRECTORY_FILE : SMB2_FILE_NON_DIRECTORY_FILE;
    steps->create.file_attributes = is_dir ? SMB_ATTRIBUTE_DIRECTORY : SMB_ATTRIBUTE_NORMAL;
    making->sent = true;
    result = smb_call(op, steps, ARRAY_LEN(steps));
    if (result && (result == SMB_LOST || !steps->size))
        return steps->status == SMB2_STATUS_DELETE_PENDING ? -EBUSY : result;
    if (is_link && !result && steps[1].size != SMB_SYMLINK_SIZE)
        result = -ENOSPC;
    if (is_link)
        return settle_symlink(op, path, id, result, out);
    if (result)
        return smb_leave(op, id, result);
    smb_info_decode(bytes, out);
    return 0;
}

static YIELDS int keep_open(struct smb_op *op, struct making *making, struct smb_node *node,
                            const smb2_file_id id, const struct smb_info *info)
{
    struct smb_opening *opening = smb_opening_get(op->smb, node);
    opening->born = info->born;
    opening->is_new = true;
    int result = smb_opening_adopt(op, opening, id);
    if (result)
        smb_opening_put(op->smb, opening);
    else
        *making->file = smb_file_new(op->smb, opening);
    return result;
}

static YIELDS int try_making(struct smb_op *op, struct making *making, struct fs_entry *out)
{
    struct smb *smb = op->smb;
    smb2_file_id id;
    struct smb_path path;
    struct smb_sight seen = {.type = making->type, .target_size = making->target_size};
    int result = smb_reach_name(op, making->dir, making->name, &path)
                     ?: make_object(op, making, path.text, id, &seen.info);
    if (!result && !making->file && !S_ISLNK(making->type))
        result = smb_leave(op, id, 0);
    if (result)
        return result;

    /* Another client removed that one, and the server has used its id again. */
    struct smb_node *node = smb_node_with_id(smb, seen.info.id);
    if (node && node->tree.serial <= making->last_serial)
        tree_mark_gone(&smb->tree, &node->tree);

    node = smb_node_enter(smb, making->dir, making->name, &seen);
    result = making->file ? keep_open(op, making, node, id, &seen.info) : 0;
    if (result)
        tree_release(&smb->tree, &node->tree);
    else
        describe_entry(smb, node, &seen.info, out);
    return result;
}

static YIELDS int make_entry(struct smb *smb, const struct fs_handle *dir, struct making *making,
                             struct fs_entry *out)
{
    making->dir = smb_node_of(smb, dir);
    making->last_serial = smb->tree.last_serial;
    struct smb_op op = smb_op(smb, SMB_PATHS);
    while (smb_attempt(&op))
        op.result = try_making(&op, making, out);
    return smb_result(&op);
}

int smb_fs_make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name, const struct fs_new *what, struct fs_entry *out)
{
    struct making making = {.name = name, .type = what->mode & S_IFMT};
    int result = S_ISREG(what->mode) || S_ISDIR(what->mode) ? 0 : -EPERM;
    if (S_ISLNK(what->mode)) {
        making.target_size = (uint32_t)strlen(what->target);
        result = making.target_size ? smb_symlink_encode(what->target, making.symlink) : -ENOENT;
    }
    return result ?: make_entry(smb_of(fs), dir, &making, out);
}

int smb_fs_create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                  struct fs_file **file)
{
    struct making making = {.name = name, .type = S_IFREG, .file = file};
    return make_entry(smb_of(fs), dir, &making, out);
}

/* --- Hard links --- */

static YIELDS int add_link(struct smb_op *op, struct smb_node *node, const char *path, bool *sent)
{
    smb2_file_id id;
    struct smb_info info;
    int result = smb_visit(op, path, 0, NULL, &info);
    if (result != -ENOENT)
        return result ?: *sent && info.id == node->id ? 0 : -EEXIST;
    *sent = true;
    return smb_reach(op, node, 0, id, &info)
               ?: smb_leave(op, id, smb_set_name(op, id, SMB2_FILE_LINK_INFORMATION, path, false));
}

int smb_fs_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                const struct fs_handle *dir_handle, const char *name, struct fs_attr *out)
{
    struct smb *smb = smb_of(fs);
    struct smb_node *node = smb_node_of(smb, handle), *dir = smb_node_of(smb, dir_handle);
    if (!node || node->tree.is_dir)
        return node ? -EPERM : -ESTALE;

    bool sent = false;
    struct smb_op op = smb_op(smb, SMB_PATHS);
    while (smb_attempt(&op)) {
        struct smb_path path;
        op.result = smb_reach_name(&op, dir, name, &path) ?: add_link(&op, node, path.text, &sent);
        if (!op.result)
            tree_add_name(&smb->tree, &node->tree, &dir->tree, name);
    }
    return smb_result(&op) ?: smb_fs_getattr(fs, cred, handle, NULL, out);
}
