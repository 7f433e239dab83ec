/* Removing and moving names. As in names.c, a second attempt first finds out what the first did. */
#include "backend/smb/client.h"
#include "core/timer.h"

#include <stdio.h>
#include <stdlib.h>

#define NAME_INFO_HEAD 20
#define NAME_INFO_MIN 24
#define LINGER_PATIENCE SECOND
#define LINGER_PAUSE (5 * MILLISECOND)

/* One name in a directory, and what it held when we set out to change it. */
struct slot {
    struct smb_node *dir;
    const char *name;
    struct smb_path path;
    struct smb_info info;
    bool occupied;
};

static bool is_dir(const struct smb_info *info)
{
    return info->attributes & SMB_ATTRIBUTE_DIRECTORY;
}

static YIELDS int look_at(struct smb_op *op, struct slot *slot)
{
    int result = smb_visit(op, slot->path.text, 0, NULL, &slot->info);
    slot->occupied = !result;
    return result == -ENOENT ? 0 : result;
}

/* Whether the name leads to the object with that id: 1, 0 or an error. */
static YIELDS int holds(struct smb_op *op, const struct slot *slot, uint64_t id)
{
    struct smb_info info;
    int result = smb_visit(op, slot->path.text, 0, NULL, &info);
    return result == -ENOENT ? 0 : result ?: info.id == id;
}

static struct smb_node *occupant(struct smb *smb, const struct slot *slot)
{
    return slot->occupied ? smb_node_with_id(smb, slot->info.id) : NULL;
}

static void note_removal(struct smb *smb, const struct slot *slot)
{
    struct smb_node *node = occupant(smb, slot);
    if (node && (node->tree.is_dir || slot->info.links <= 1))
        tree_mark_gone(&smb->tree, &node->tree);
    else if (node)
        tree_drop_name(&smb->tree, &node->tree, &slot->dir->tree, slot->name);
}

/* After a change for which handles were closed. If this is cut short, the next connection does it.
 */
static YIELDS int finish(struct smb_op *op, int result)
{
    if (op->smb->suspended)
        smb_openings_resume(op);
    return result;
}

/* --- Removing --- */

int smb_delete(struct smb_op *op, const char *path)
{
    smb2_file_id id;
    uint8_t yes = 1;
    struct smb_step steps[] = {
        smb_step_open(path, SMB2_DELETE, id),
        smb_step_set(compound_file_id, SMB2_FILE_DISPOSITION_INFORMATION, &yes, sizeof(yes)),
        smb_step_close(compound_file_id)};
    /* A link that Windows made goes itself, and not what it leads to. */
    steps->create.create_options = SMB2_FILE_OPEN_REPARSE_POINT;
    return smb_call(op, steps, ARRAY_LEN(steps));
}

/*
 * While another client has it open, a deleted name can neither be found nor used again. A reader of
 * a snapshot lets go within moments, so the caller should not see that.
 */
static YIELDS void await_gone(struct smb_op *op, const char *path)
{
    for (uint64_t end = now_ns() + LINGER_PATIENCE; now_ns() < end;) {
        smb2_file_id id;
        struct smb_step steps[] = {smb_step_open(path, 0, id), smb_step_close(compound_file_id)};
        steps->create.create_options = SMB2_FILE_OPEN_REPARSE_POINT;
        if (smb_call(op, steps, ARRAY_LEN(steps)) == SMB_LOST ||
            steps->status != SMB2_STATUS_DELETE_PENDING)
            return;
        coro_sleep(LINGER_PAUSE, "another client to close a removed file");
    }
}

/* A name that is open would linger on the server, and could not be used again. */
static YIELDS int make_way(struct smb_op *op, const struct slot *slot)
{
    if (!is_dir(&slot->info))
        smb_openings_suspend(op, occupant(op->smb, slot));
    return smb_make_writable(op, slot->path.text, &slot->info);
}

static YIELDS int try_removal(struct smb_op *op, struct slot *slot, bool want_dir, bool *sent)
{
    int result = smb_reach_name(op, slot->dir, slot->name, &slot->path);
    if (!result && *sent) {
        result = holds(op, slot, slot->info.id);
        if (result <= 0)
            return result;
    } else {
        result = result ?: look_at(op, slot);
        if (result || !slot->occupied)
            return result ?: -ENOENT;
        if (is_dir(&slot->info) != want_dir)
            return want_dir ? -ENOTDIR : -EISDIR;
    }
    *sent = true;
    return make_way(op, slot) ?: smb_delete(op, slot->path.text);
}

static YIELDS int remove_entry(struct smb *smb, const struct fs_handle *dir, const char *name,
                               bool want_dir)
{
    struct slot slot = {.dir = smb_node_of(smb, dir), .name = name};
    bool sent = false;
    struct smb_op op = smb_op(smb, SMB_ALONE);
    while (smb_attempt(&op)) {
        int result = try_removal(&op, &slot, want_dir, &sent);
        if (!result)
            note_removal(smb, &slot);
        op.result = finish(&op, result);
    }
    if (!op.result) /* outside the gate, so that nobody else waits */
        await_gone(&op, slot.path.text);
    return smb_result(&op);
}

int smb_fs_unlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name)
{
    return remove_entry(smb_of(fs), dir, name, false);
}

int smb_fs_rmdir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                 const char *name)
{
    return remove_entry(smb_of(fs), dir, name, true);
}

/* --- Moving --- */

int smb_set_name(struct smb_op *op, const smb2_file_id id, uint8_t class, const char *path,
                 bool replace)
{
    AUTO_FREE struct smb2_utf16 *name = smb2_utf8_to_utf16(path);
    if (!name)
        return -EINVAL;
    size_t name_size = 2 * (size_t)name->len, size = MAX(NAME_INFO_HEAD + name_size, NAME_INFO_MIN);
    AUTO_FREE uint8_t *info = must_calloc(1, size);
    info[0] = replace;
    smb_put32(info + NAME_INFO_HEAD - 4, (uint32_t)name_size);
    memcpy(info + NAME_INFO_HEAD, name->val, name_size);
    for (uint8_t *unit = info + NAME_INFO_HEAD; unit < info + size; unit += 2) {
        if (unit[0] == '/' && !unit[1])
            unit[0] = '\\';
    }
    return smb_call_one(op, smb_step_set(id, class, info, size));
}

struct move {
    struct slot from, to;
    unsigned flags;
    bool sent, is_idle;
};

/* Two names of one object, or two spellings of one name. */
static int judge_same_object(struct move *move)
{
    bool one_name = is_dir(&move->from.info) || move->from.info.links <= 1;
    move->is_idle = !one_name || !strcmp(move->from.path.text, move->to.path.text);
    move->to.occupied = false;
    return move->is_idle && move->flags ? -EEXIST : 0;
}

static YIELDS int judge_move(struct smb_op *op, struct move *move)
{
    struct slot *from = &move->from, *to = &move->to;
    int result = look_at(op, from);
    if (result || !from->occupied)
        return result ?: -ENOENT;
    const struct smb_node *node = occupant(op->smb, from);
    if (node && tree_lies_within(&to->dir->tree, &node->tree))
        return -EINVAL;

    result = look_at(op, to);
    if (result || !to->occupied)
        return result;
    if (to->info.id == from->info.id)
        return judge_same_object(move);
    if (move->flags & RENAME_NOREPLACE)
        return -EEXIST;
    if (is_dir(&from->info) != is_dir(&to->info))
        return is_dir(&to->info) ? -EISDIR : -ENOTDIR;
    return 0;
}

static YIELDS int send_move(struct smb_op *op, struct move *move)
{
    const struct slot *from = &move->from, *to = &move->to;
    bool moves_dir = is_dir(&from->info);
    move->sent = true;
    int result = to->occupied ? make_way(op, to) : 0;
    /* SMB replaces no directory, so this takes two steps. */
    if (!result && to->occupied && moves_dir) {
        result = smb_delete(op, to->path.text);
        if (!result)
            await_gone(op, to->path.text);
    }
    if (result)
        return result;
    if (moves_dir)
        smb_openings_suspend(op, occupant(op->smb, from));

    smb2_file_id id;
    struct smb_step open = smb_step_open(from->path.text, SMB2_DELETE, id);
    open.create.create_options = SMB2_FILE_OPEN_REPARSE_POINT;
    bool replace = !moves_dir && !(move->flags & RENAME_NOREPLACE);
    return smb_call(op, &open, 1)
               ?: smb_leave(
                      op, id,
                      smb_set_name(op, id, SMB2_FILE_RENAME_INFORMATION, to->path.text, replace));
}

static YIELDS int try_move(struct smb_op *op, struct move *move)
{
    struct slot *from = &move->from, *to = &move->to;
    int result = smb_reach_name(op, from->dir, from->name, &from->path);
    if (!result && to->dir == from->dir)
        result = fs_check_name(to->name, strlen(to->name))
                     ?: smb_path_of(op->smb, to->dir, to->name, &to->path);
    else if (!result)
        result = smb_reach_name(op, to->dir, to->name, &to->path);
    if (!result && move->sent)
        result = holds(op, to, from->info.id);
    if (result)
        return MIN(result, 0);

    result = judge_move(op, move);
    return result || move->is_idle ? result : send_move(op, move);
}

static void note_move(struct smb *smb, const struct move *move)
{
    note_removal(smb, &move->to);
    struct smb_node *node = occupant(smb, &move->from);
    if (!node)
        return;
    tree_hold(&node->tree);
    tree_drop_name(&smb->tree, &node->tree, &move->from.dir->tree, move->from.name);
    tree_add_name(&smb->tree, &node->tree, &move->to.dir->tree, move->to.name);
    tree_release(&smb->tree, &node->tree);
}

int smb_fs_rename(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                  const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                  unsigned flags)
{
    struct smb *smb = smb_of(fs);
    if (flags & ~RENAME_NOREPLACE)
        return -EINVAL;
    struct move move = {.from = {.dir = smb_node_of(smb, from_dir), .name = from_name},
                        .to = {.dir = smb_node_of(smb, to_dir), .name = to_name},
                        .flags = flags};
    struct smb_op op = smb_op(smb, SMB_ALONE);
    while (smb_attempt(&op)) {
        int result = try_move(&op, &move);
        if (!result && !move.is_idle)
            note_move(smb, &move);
        op.result = finish(&op, result);
    }
    return smb_result(&op);
}
