#include "daemon/share.h"

#include "core/log.h"
#include "core/timer.h"
#include "daemon/handover.h"
#include "daemon/host_mount.h"
#include "daemon/migration.h"
#include "daemon/vhost/server.h"

#include <errno.h>
#include <string.h>

#define RETRY_FIRST (250 * MILLISECOND)
#define RETRY_LONGEST (5 * SECOND)

static void announce(const struct share *share)
{
    const struct share_options *options = share->options;

    if (options->fuse_fd < 0)
        log_info("serving %s (%s) on %s", options->source_text, share->fs->protocol,
                 options->socket_path ?: "the launcher's socket");
    if (!(share->fs->features & (FS_HAS_LOCKS | FS_HAS_NO_OTHER_CLIENT)) &&
        !options->session.local_locks)
        log_warn("%s: over %s locks stay inside the guest, and other clients do not see them; use "
                 "NFSv4.1 or later, or accept that with --local-locks",
                 share->health.name, share->fs->protocol);
}

static enum vault_standing standing(const struct share *share)
{
    return share->vault ? share->vault->head->standing : VAULT_EMPTY;
}

static void set_phase(struct share *share, enum vault_phase phase)
{
    if (share->vault)
        share->vault->phase = phase;
}

static void destroy_stack(struct share *share)
{
    struct fs *fs = share->fs;
    share->fs = NULL;
    if (fs)
        fs->ops->destroy(fs);
}

static int open_stack(struct share *share, struct error *error)
{
    const struct share_options *options = share->options;
    struct stack_options stack = options->stack;

    stack.vault = share->vault;
    int result = stack_open(&options->source, &stack, &share->health, &share->fs, error);
    if (result < 0) {
        share->fs = NULL;
        return result;
    }
    result = session_attach(share->session, share->fs, error);
    if (result < 0)
        destroy_stack(share);
    return result;
}

void share_forget_records(struct share *share, enum vault_standing next)
{
    share->vault->head->standing = next;
    vault_clear(share->vault, VAULT_NODES, VAULT_AREAS - 1);
    kept_drop_all(&share->vault->kept);
    session_detach(share->session);
}

static int reach_source(struct share *share, struct error *error)
{
    bool resuming = !session_is_ready(share->session);

    set_phase(share, resuming ? VAULT_RESUMING : VAULT_LIVE);
    share->health.state = HEALTH_CONNECTING;
    int result = open_stack(share, error);
    if (result < 0) {
        share->health.state = HEALTH_CONNECTING;
        share->health.last_error = *error;
    } else if (share->vault) {
        share->vault->head->standing = VAULT_OURS;
    }
    /* They are of another source, and nobody needs them any more. */
    if (result == -ESTALE && resuming && !session_counters(share->session).mounted)
        share_forget_records(share, VAULT_EMPTY);
    if (result == 0 && resuming) {
        struct session_counters counters = session_counters(share->session);
        log_info("%s: took over %u inodes, %u open files and %u locks", share->health.name,
                 counters.inodes, counters.open_files, counters.locks);
        migration_warm_cache(share);
    }
    return result;
}

/* The writer may be the daemon that a guest is about to come from, so do not race for its place. */
static bool stand_by_for_writer(struct share *share, int result, const struct error *error)
{
    if (result != -EBUSY || !share->vault || !session_is_ready(share->session))
        return false;
    log_warn("%s: %s; standing by, in case its guest migrates here", share->health.name,
             error->text);
    share->vault->head->standing = VAULT_STANDBY;
    session_pause(share->session, share->resting); /* so that a waiting mount looks again */
    return true;
}

/* Logs each reason once, however long it lasts. */
static void keep_trying(void *arg)
{
    struct share *share = arg;
    struct error error, logged = {""};

    for (uint64_t pause = RETRY_FIRST; !share->closing && !share->resting;
         pause = MIN(2 * pause, RETRY_LONGEST)) {
        bool is_new = session_is_ready(share->session);
        int result = reach_source(share, &error);
        if (result == 0 && is_new)
            announce(share);
        if (result == 0 || stand_by_for_writer(share, result, &error))
            break;
        if (strcmp(error.text, logged.text) != 0)
            log_warn("%s: %s; still trying", share->health.name, error.text);
        logged = error;
        if (!share->closing && !share->resting)
            waitq_wait_until(&share->changed, now_ns() + pause, "the next try");
    }
    share->trying = false;
    waitq_wake_all(&share->changed);
}

void share_try(struct share *share)
{
    if (share->fs || share->trying || share->resting || share->closing ||
        (standing(share) != VAULT_EMPTY && standing(share) != VAULT_OURS))
        return;
    share->trying = true;
    coro_group_spawn(&share->background, keep_trying, share);
}

bool share_stands_by(const struct share *share)
{
    return standing(share) == VAULT_STANDBY;
}

int share_summon(struct share *share, struct error *error)
{
    int result = 0;

    coro_mutex_lock(&share->summoning, "the source to be reached");
    if (share_stands_by(share) && !share->resting && !share->closing) {
        share->trying = true;
        result = reach_source(share, error);
        share->trying = false;
        waitq_wake_all(&share->changed);
        if (result < 0 && result != -EBUSY)
            share->vault->head->standing = VAULT_EMPTY;
        share_try(share);
    }
    coro_mutex_unlock(&share->summoning);
    return result;
}

/* A mount waits for a source that is away, but not for one that has another writer. */
static int summon_for_mount(void *arg)
{
    struct share *share = arg;
    struct error error;

    if (share_summon(share, &error) != -EBUSY)
        return 0;
    log_error("%s: refused a mount: %s", share->health.name, error.text);
    return -EBUSY;
}

static void front_end_ended(void *arg)
{
    struct share *share = arg;
    share->unmounted(share);
}

static int start_front_end(struct share *share, struct error *error)
{
    const struct share_options *options = share->options;
    if (options->fuse_fd < 0)
        return vhost_serve(share, front_end_ended, &share->front_end, error);
    return host_mount_serve(options->fuse_fd, share->session, front_end_ended, share,
                            &share->front_end, error);
}

static void start_session(struct share *share)
{
    bool has_records = standing(share) == VAULT_OURS || standing(share) == VAULT_LENT;

    if (!has_records)
        vault_clear(share->vault, VAULT_SESSION, VAULT_AREAS - 1);
    share->session = session_new(&share->options->session, share->vault);
    session_on_demand(share->session, summon_for_mount, share);
    if (has_records)
        session_expect_records(share->session);
}

int share_open(struct share *share, bool patient, struct error *error)
{
    share->health = (struct health){.name = share->options->session.name, .since = now_ns()};
    start_session(share);

    int result = patient ? 0 : reach_source(share, error);
    if (result == 0 || stand_by_for_writer(share, result, error))
        result = start_front_end(share, error);
    if (result < 0)
        share_close(share, SECOND);
    else if (share->fs)
        announce(share);
    else
        share_try(share);
    return result;
}

struct deadline {
    struct timer timer;
    struct share *share;
};

static void give_up(struct timer *timer)
{
    struct fs *fs = container_of(timer, struct deadline, timer)->share->fs;
    if (fs)
        fs->ops->abandon(fs);
}

static int let_go(struct share *share, enum vault_phase phase, struct deadline *deadline)
{
    int result = 0;

    handover_end_drain(share);
    coro_group_wait(&share->background, "the last try to reach the source");
    while (share->commands)
        waitq_wait(&share->changed, "commands to end");
    if (!timer_running(&deadline->timer))
        give_up(&deadline->timer); /* the source may have been reached since */

    set_phase(share, phase);
    if (phase == VAULT_PARTING)
        session_part(share->session);
    else
        result = session_detach(share->session);
    if (result < 0)
        log_error("%s: stopped with writes that the source has not confirmed (%s); what the guest "
                  "had synced or closed is safe%s",
                  share->health.name, strerror(-result),
                  timer_running(&deadline->timer) ? "" : "; --stop-timeout gives the NAS longer");

    /* `abandon` may not be called once `destroy` has begun, which bounds its own waits. */
    timer_stop(&deadline->timer);
    destroy_stack(share);
    return result;
}

int share_let_go(struct share *share, enum vault_phase phase, uint64_t patience)
{
    struct deadline deadline = {.timer.fire = give_up, .share = share};
    timer_start(&deadline.timer, now_ns() + patience);
    return let_go(share, phase, &deadline);
}

/* Status reports may look at the share whenever this yields, so each part goes once it is unlisted.
 */
int share_close(struct share *share, uint64_t patience)
{
    struct deadline deadline = {.timer.fire = give_up, .share = share};
    struct front_end *front_end = share->front_end;
    struct session *session = share->session;

    timer_start(&deadline.timer, now_ns() + patience);
    share->closing = true;
    waitq_wake_all(&share->changed);
    session_begin_closing(session);
    share->front_end = NULL;
    if (front_end)
        front_end->stop(front_end);

    int result = let_go(share, VAULT_LIVE, &deadline);
    share->session = NULL;
    session_free(session);
    return result;
}
