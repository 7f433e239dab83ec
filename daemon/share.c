#include "daemon/share.h"

#include "core/log.h"
#include "core/timer.h"
#include "daemon/host_mount.h"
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

static int reach_source(struct share *share, struct error *error)
{
    const struct share_options *options = share->options;

    int result = stack_open(&options->source, &options->stack, &share->health, &share->fs, error);
    if (result < 0) {
        share->fs = NULL;
        return result;
    }
    result = session_attach(share->session, share->fs, error);
    if (result < 0) {
        struct fs *fs = share->fs;
        share->fs = NULL;
        share->health.state = HEALTH_CONNECTING;
        fs->ops->destroy(fs);
    }
    return result;
}

/* Logs each reason once, however long it lasts. */
static void keep_trying(void *arg)
{
    struct share *share = arg;
    struct error error, logged = {""};

    for (uint64_t pause = RETRY_FIRST; !share->closing; pause = MIN(2 * pause, RETRY_LONGEST)) {
        if (reach_source(share, &error) == 0) {
            announce(share);
            return;
        }
        share->health.last_error = error;
        if (strcmp(error.text, logged.text) != 0)
            log_warn("%s: %s; still trying", share->health.name, error.text);
        logged = error;
        if (!share->closing)
            waitq_wait_until(&share->changed, now_ns() + pause, "the next try");
    }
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
        return vhost_serve(options, share->session, front_end_ended, share, &share->front_end,
                           error);
    return host_mount_serve(options->fuse_fd, share->session, front_end_ended, share,
                            &share->front_end, error);
}

int share_open(struct share *share, bool patient, struct error *error)
{
    share->health = (struct health){.name = share->options->session.name, .since = now_ns()};
    share->session = session_new(&share->options->session);

    int result = patient ? 0 : reach_source(share, error);
    if (result == 0)
        result = start_front_end(share, error);
    if (result < 0)
        share_close(share, SECOND);
    else if (patient)
        coro_group_spawn(&share->connecting, keep_trying, share);
    else
        announce(share);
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
    coro_group_wait(&share->connecting, "the last try to reach the source");
    while (share->commands)
        waitq_wait(&share->changed, "commands to end");

    bool in_time = timer_running(&deadline.timer);
    if (!in_time)
        give_up(&deadline.timer); /* the source may have been reached since */
    share->session = NULL;
    int result = session_free(session);
    if (result < 0)
        log_error("%s: stopped with writes that the source has not confirmed (%s); what the guest "
                  "had synced or closed is safe%s",
                  share->health.name, strerror(-result),
                  timer_running(&deadline.timer) ? "" : "; --stop-timeout gives the NAS longer");

    /* `abandon` may not be called once `destroy` has begun, which bounds its own waits. */
    timer_stop(&deadline.timer);
    struct fs *fs = share->fs;
    share->fs = NULL;
    if (fs)
        fs->ops->destroy(fs);
    return result;
}
