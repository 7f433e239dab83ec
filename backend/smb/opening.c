/* The one handle on the server that all the openers of a file share. */
#include "backend/smb/client.h"

#include <stdlib.h>

uint32_t smb_rights_for(unsigned access)
{
    const uint32_t writing =
        SMB2_FILE_WRITE_DATA | SMB2_FILE_APPEND_DATA | SMB2_FILE_WRITE_ATTRIBUTES;
    return (access & FS_READ ? SMB2_FILE_READ_DATA : 0) | (access & FS_WRITE ? writing : 0);
}

struct smb_opening *smb_opening_get(struct smb *smb, struct smb_node *node)
{
    if (!node->opening) {
        node->opening = must_calloc(1, sizeof(*node->opening));
        node->opening->node = node;
        tree_hold(&node->tree);
        list_append(&smb->openings, &node->opening->link);
    }
    node->opening->references++;
    return node->opening;
}

void smb_opening_use(struct smb_opening *opening)
{
    opening->users++;
}

void smb_opening_done(struct smb_opening *opening)
{
    if (!--opening->users)
        waitq_wake_all(&opening->unused);
}

int smb_opening_call(struct smb_op *op, struct smb_opening *opening, struct smb_step *steps,
                     size_t count)
{
    smb_opening_use(opening);
    int result = smb_call(op, steps, count);
    smb_opening_done(opening);
    return result;
}

/* Under `busy`. It never waits for a server that is away: that has closed the handle itself. */
static YIELDS void shut(struct smb *smb, struct smb_opening *opening)
{
    struct smb_op op = smb_op(smb, 0);
    op.generation = opening->generation;
    opening->generation = 0;
    while (opening->users)
        waitq_wait(&opening->unused, "requests on a handle");
    if (op.generation && !smb_fix_time(&op, opening))
        smb_call_one(&op, smb_step_close(opening->id));
}

void smb_opening_put(struct smb *smb, struct smb_opening *opening)
{
    if (opening->references == 1) {
        coro_mutex_lock(&opening->busy, "another use of the file");
        if (opening->references == 1) {
            shut(smb, opening);
            opening->access = 0;
        }
        coro_mutex_unlock(&opening->busy);
    }
    if (--opening->references)
        return;
    list_remove(&opening->link);
    smb_locks_free(opening);
    opening->node->opening = NULL;
    tree_release(&smb->tree, &opening->node->tree);
    free(opening);
}

static bool is_ready(const struct smb_op *op, const struct smb_opening *opening, unsigned access)
{
    return opening->generation == op->generation && !(access & ~opening->access);
}

/* Under `busy`. Nobody uses the new handle until it has its locks. */
static YIELDS int install(struct smb_op *op, struct smb_opening *opening, const smb2_file_id id,
                          unsigned access)
{
    shut(op->smb, opening);
    memcpy(opening->id, id, SMB2_FD_SIZE);
    opening->access = access;
    int result = smb_locks_regain(op, opening);
    if (!result)
        opening->generation = op->generation;
    return result;
}

int smb_opening_prepare(struct smb_op *op, struct smb_opening *opening, unsigned access)
{
    if (is_ready(op, opening, access))
        return 0;
    smb2_file_id id;
    struct smb_info info;
    access |= opening->access;
    int result = smb_reach(op, opening->node, smb_rights_for(access), id, &info);
    if (result && result != SMB_LOST && opening->generation != op->generation)
        smb_locks_lose(op->smb, opening);
    if (result)
        return result;
    if (!opening->access)
        opening->born = info.born;
    return install(op, opening, id, access);
}

int smb_opening_ready(struct smb_op *op, struct smb_opening *opening, unsigned access)
{
    if (is_ready(op, opening, access))
        return 0;
    bool entered = smb_gate_enter(op);
    coro_mutex_lock(&opening->busy, "another use of the file");
    int result = smb_opening_prepare(op, opening, access);
    coro_mutex_unlock(&opening->busy);
    if (entered)
        smb_gate_leave(op);
    return result;
}

int smb_opening_adopt(struct smb_op *op, struct smb_opening *opening, const smb2_file_id id)
{
    coro_mutex_lock(&opening->busy, "another use of the file");
    int result = smb_link_is(&op->smb->link, op->generation)
                     ? install(op, opening, id, FS_READ | FS_WRITE)
                     : SMB_LOST;
    coro_mutex_unlock(&opening->busy);
    return result;
}

/*
 * Calls `act` under `busy` for each opening that `wanted` picks. The list can change at each yield,
 * but the opening that we hold stays on it.
 */
static YIELDS void for_openings(struct smb_op *op, const struct smb_node *node,
                                bool (*wanted)(const struct smb_opening *, const struct smb_node *),
                                void (*act)(struct smb_op *, struct smb_opening *))
{
    struct smb *smb = op->smb;
    struct smb_opening *held = NULL;
    for (struct list *at = smb->openings.next; at != &smb->openings; at = at->next) {
        struct smb_opening *opening = container_of(at, struct smb_opening, link);
        if (!wanted(opening, node))
            continue;
        opening->references++;
        if (held)
            smb_opening_put(smb, held);
        held = opening;
        coro_mutex_lock(&opening->busy, "another use of the file");
        act(op, opening);
        coro_mutex_unlock(&opening->busy);
    }
    if (held)
        smb_opening_put(smb, held);
}

/* By any of its names, since the handle may have been opened through an older one. */
static bool lies_within(const struct smb_opening *opening, const struct smb_node *node)
{
    const struct tree_name *name = node->tree.is_dir ? opening->node->tree.names : NULL;
    while (name && !tree_lies_within(name->dir, &node->tree))
        name = name->next;
    return name || opening->node == node;
}

static YIELDS void suspend(struct smb_op *op, struct smb_opening *opening)
{
    shut(op->smb, opening);
    op->smb->suspended |= opening->locks != NULL;
}

void smb_openings_suspend(struct smb_op *op, struct smb_node *node)
{
    if (!node || !(node->tree.is_dir || node->opening))
        return;
    tree_hold(&node->tree);
    for_openings(op, node, lies_within, suspend);
    tree_release(&op->smb->tree, &node->tree);
}

static bool has_locks(const struct smb_opening *opening, const struct smb_node *unused)
{
    return opening->locks;
}

static YIELDS void resume(struct smb_op *op, struct smb_opening *opening)
{
    smb_opening_prepare(op, opening, 0);
}

void smb_openings_resume(struct smb_op *op)
{
    op->smb->suspended = false;
    for_openings(op, NULL, has_locks, resume);
}
