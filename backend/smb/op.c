/* Attempts, and the gate. */
#include "backend/smb/client.h"

/* A request that makes the server say something we cannot accept would do so for ever. */
#define REJECTIONS_MAX 3

static uint64_t deadline_from_now(const struct smb *smb)
{
    return smb->timeout ? loop_now() + smb->timeout : NEVER;
}

struct smb_op smb_op(struct smb *smb, unsigned needs)
{
    return (struct smb_op){
        .smb = smb, .needs = needs, .result = SMB_LOST, .deadline = deadline_from_now(smb)};
}

bool smb_gate_enter(struct smb_op *op)
{
    struct smb *smb = op->smb;
    if (op->gate)
        return false;
    /* One wake-up is enough to get in, so that neither kind can starve the other. */
    if (smb->is_taken || smb->waiting_alone) {
        do
            waitq_wait(&smb->gate, "a rename or removal");
        while (smb->is_taken);
    }
    smb->sharers++;
    op->gate = SMB_PATHS;
    return true;
}

static YIELDS void enter_alone(struct smb_op *op)
{
    struct smb *smb = op->smb;
    coro_mutex_lock(&smb->next_alone, "another rename or removal");
    smb->waiting_alone = true;
    while (smb->sharers)
        waitq_wait(&smb->gate_empty, "requests that use paths");
    smb->waiting_alone = false;
    smb->is_taken = true;
    op->gate = SMB_ALONE;
}

void smb_gate_leave(struct smb_op *op)
{
    struct smb *smb = op->smb;
    if (op->gate == SMB_ALONE) {
        smb->is_taken = false;
        waitq_wake_all(&smb->gate);
        coro_mutex_unlock(&smb->next_alone);
    } else if (op->gate && !--smb->sharers) {
        waitq_wake_all(&smb->gate_empty);
    }
    op->gate = 0;
}

/* SMB_LOST if the connection changed on the way. */
static YIELDS int meet_needs(struct smb_op *op)
{
    struct smb *smb = op->smb;
    uint64_t mark = 0;
    int result = op->needs & SMB_SETTLED ? unstable_settle(smb->keeper, &mark) : 0;
    result = result ?: smb_link_await(&smb->link, op->deadline);
    if (result)
        return result;

    op->generation = smb->link.generation;
    if (op->needs & SMB_ALONE)
        enter_alone(op);
    else if (op->needs & SMB_PATHS)
        smb_gate_enter(op);
    return op->needs & SMB_SETTLED && unstable_outdated(smb->keeper, mark) ? SMB_LOST : 0;
}

bool smb_attempt(struct smb_op *op)
{
    for (;;) {
        smb_gate_leave(op);
        if (op->result == SMB_LOST && op->rejections >= REJECTIONS_MAX) {
            health_error(op->smb->health, "gave up on a request that ends each connection: %s",
                         op->smb->link.session.ending);
            op->result = -EIO;
        }
        if (op->result != SMB_LOST)
            return false;
        op->result = meet_needs(op);
        if (!op->result)
            return true;
    }
}

int smb_result(const struct smb_op *op)
{
    return op->result == -ETIMEDOUT || op->result == -ECANCELED ? -EIO : op->result;
}

static YIELDS int send_steps(struct smb_op *op, struct smb_step *steps, size_t count)
{
    struct smb_link *link = &op->smb->link;
    if (!smb_link_is(link, op->generation))
        return SMB_LOST;
    uint64_t rejected = link->session.rejected;
    int result = smb_session_call(&link->session, steps, count, op->deadline);
    if (result == SMB_LOST)
        op->rejections += link->session.rejected != rejected;
    if (result)
        return result;
    op->deadline = deadline_from_now(op->smb);
    if (op->smb->health->state == HEALTH_STALLED && smb_link_is(link, op->generation))
        health_back(op->smb->health);
    return 0;
}

/* EIO says nothing, so the log gets the server's own word, once for a run of them. */
static int judge(struct smb *smb, uint32_t status)
{
    int error = smb_errno(status);
    if (error == -EIO && status != smb->odd_status) {
        smb->odd_status = status;
        health_error(smb->health, "the server failed a request with %s (0x%08x); see its log",
                     nterror_to_str(status), status);
    }
    return error;
}

int smb_call(struct smb_op *op, struct smb_step *steps, size_t count)
{
    int result = send_steps(op, steps, count);
    if (result)
        return result;

    /* An administrator closed our handle. A new connection opens all of them again. */
    if (steps->status == SMB2_STATUS_FILE_CLOSED && steps->command != SMB2_CLOSE) {
        op->rejections++;
        if (smb_link_is(&op->smb->link, op->generation))
            smb_session_end(&op->smb->link.session, "the server closed one of our files");
        return SMB_LOST;
    }

    size_t failed = 0, last = count - 1;
    while (failed < count && !steps[failed].status)
        failed++;
    /* After a step fails, Windows skips the rest. */
    if (failed && failed < last && steps->command == SMB2_CREATE &&
        steps[last].command == SMB2_CLOSE && steps[last].status)
        send_steps(op, (struct smb_step[]){smb_step_close(steps->out)}, 1);
    return failed < count ? judge(op->smb, steps[failed].status) : 0;
}
