#include "daemon/handover.h"

#include "core/timer.h"

#include <errno.h>
#include <string.h>

/* All is stable by then, so only a source that goes away just now takes this long. */
#define PARTING_TIME (5 * SECOND)

static YIELDS bool await_end_of(struct share *share, const bool *busy, uint64_t deadline)
{
    while (*busy && waitq_wait_until(&share->changed, deadline, "the source"))
        continue;
    return !*busy;
}

static bool has_source(const struct share *share)
{
    return share->fs && !share->trying;
}

static YIELDS void drain(void *arg)
{
    struct share *share = arg;
    struct handover *handover = &share->handover;

    handover->held = fs_hold(share->fs) == 0;
    handover->draining = false;
    if (!handover->drain_wanted)
        handover_end_drain(share);
    waitq_wake_all(&share->changed);
}

void handover_begin_drain(struct share *share)
{
    struct handover *handover = &share->handover;

    handover->drain_wanted = true;
    if (has_source(share) && !handover->draining && !handover->held) {
        handover->draining = true;
        coro_group_spawn(&share->background, drain, share);
    }
}

void handover_end_drain(struct share *share)
{
    if (share->handover.held)
        fs_release(share->fs);
    share->handover.drain_wanted = share->handover.held = false;
}

bool handover_await_drain(struct share *share, uint64_t deadline)
{
    return await_end_of(share, &share->handover.draining, deadline);
}

bool handover_rest(struct share *share, uint64_t deadline)
{
    share->resting = true;
    waitq_wake_all(&share->changed);
    if (share->recording)
        waitq_wake_all(share->recorder_wakes);
    return share->front_end && share->front_end->pause(share->front_end, deadline) &&
           await_end_of(share, &share->recording, deadline) &&
           await_end_of(share, &share->trying, deadline);
}

/* In a coroutine of its own, since whoever waits for it must not wait for the NAS. */
static YIELDS void sync_and_check(void *arg)
{
    struct share *share = arg;
    struct handover *handover = &share->handover;

    /* This host's page cache outlives the process, and a whole disk can take seconds to sync. */
    bool is_safe =
        handover->kind != HANDOVER_MIGRATION && (share->fs->features & FS_KEEPS_DESCRIPTORS);
    int result = !handover->held ? -EIO : is_safe ? 0 : share->fs->ops->syncfs(share->fs);
    if (result < 0)
        error_format(&handover->error, "the source has not taken all its writes: %s",
                     strerror(-result));
    else if (handover->kind != HANDOVER_FORCED && share->resting)
        result = session_check_parting(share->session, handover->kind == HANDOVER_RESTART,
                                       &handover->error);
    handover->result = result;
    handover->syncing = false;
    waitq_wake_all(&share->changed);
}

static int report_timeout(const struct share *share, struct error *error)
{
    return error_set(error, -ETIMEDOUT, "%s; 'pvnfs status' shows what it waits for",
                     share->handover.draining ? "its write-back log has not drained"
                                              : "its source does not answer in time");
}

int handover_settle(struct share *share, uint64_t deadline, enum handover_kind kind,
                    struct error *error)
{
    struct handover *handover = &share->handover;

    if (!handover_rest(share, deadline) || !await_end_of(share, &handover->syncing, deadline))
        return report_timeout(share, error);
    if (share->commands)
        return error_set(error, -EBUSY, "a pvnfs command is at work on it; wait for that");
    if (!share->fs)
        return share->vault->head->standing == VAULT_OURS ? report_timeout(share, error) : 0;

    handover_begin_drain(share);
    if (!handover_await_drain(share, deadline))
        return report_timeout(share, error);
    handover->syncing = true;
    handover->kind = kind;
    coro_group_spawn(&share->background, sync_and_check, share);
    if (!await_end_of(share, &handover->syncing, deadline))
        return report_timeout(share, error);
    *error = handover->error;
    return handover->result;
}

void handover_part(struct share *share)
{
    if (share->fs)
        share_let_go(share, VAULT_PARTING, PARTING_TIME);
}

void handover_call_off(struct share *share)
{
    handover_end_drain(share);
    share->resting = false;
    if (share->front_end)
        share->front_end->unpause(share->front_end);
    share_try(share);
}
