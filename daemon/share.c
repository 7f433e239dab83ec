#include "daemon/share.h"

#include "core/log.h"
#include "core/timer.h"
#include "daemon/vhost/server.h"

#include <string.h>

static void warn_of_local_locks(const struct share *share)
{
    const struct share_options *options = share->options;
    if (!(share->fs->features & FS_HAS_LOCKS) && !options->session.local_locks)
        log_warn("%s: over %s locks stay inside the guest, and other clients do not see them; use "
                 "NFSv4.1 or later, or accept that with --local-locks",
                 share->health.name, share->fs->protocol);
}

int share_open(struct share *share, const struct share_options *options, struct error *error)
{
    *share = (struct share){.options = options,
                            .health = {.name = options->session.name, .since = now_ns()}};

    int result = stack_open(&options->source, &options->stack, &share->health, &share->fs, error);
    if (result == 0)
        result = session_new(share->fs, &options->session, &share->session, error);
    if (result == 0)
        result = vhost_serve(options, share->session, &share->front_end, error);
    if (result < 0) {
        share_close(share, SECOND);
        return result;
    }
    log_info("serving %s (%s) on %s", options->source_text, share->fs->protocol,
             options->socket_path);
    warn_of_local_locks(share);
    return 0;
}

struct deadline {
    struct timer timer;
    struct fs *fs;
};

static void give_up(struct timer *timer)
{
    struct fs *fs = container_of(timer, struct deadline, timer)->fs;
    fs->ops->abandon(fs);
}

int share_close(struct share *share, uint64_t patience)
{
    struct deadline deadline = {.timer.fire = give_up, .fs = share->fs};
    struct front_end *front_end = share->front_end;
    struct session *session = share->session;
    int result = 0;

    if (!share->fs)
        return 0;
    timer_start(&deadline.timer, now_ns() + patience);
    share->front_end = NULL;
    if (session)
        session_begin_closing(session);
    if (front_end)
        front_end->stop(front_end);
    share->session = NULL;
    if (session)
        result = session_free(session);
    if (result < 0)
        log_error("%s: stopped with writes that the source has not confirmed (%s); what the guest "
                  "had synced or closed is safe%s",
                  share->health.name, strerror(-result),
                  timer_running(&deadline.timer) ? "" : "; --stop-timeout gives the NAS longer");

    /* `abandon` may not be called once `destroy` has begun, which bounds its own waits. */
    timer_stop(&deadline.timer);
    share->fs = NULL;
    deadline.fs->ops->destroy(deadline.fs);
    return result;
}
