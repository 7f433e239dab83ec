#include "daemon/restart.h"

#include "daemon/handover.h"
#include "daemon/supervisor/depot.h"
#include "daemon/supervisor/supervisor.h"
#include "proto/control.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define DRAINING_TIME (60 * SECOND)
#define SETTLING_TIME (10 * SECOND)
/* For a share that loses nothing if it is left as in a crash. Other guests wait meanwhile. */
#define SHORT_SETTLING_TIME (500 * MILLISECOND)
#define RESUMING_TIME (3 * SECOND)

struct step {
    struct served_share *served;
    YIELDS void (*run)(void *step); /* on the share's worker */
    bool force;
    bool rests;
    bool may_go_on; /* although it has not settled: the next process then finds it as after a crash
                     */
    int result;
    struct error error;
};

static bool can_be_left(const struct step *step)
{
    const struct share *share = &step->served->share;
    return step->force || !share->fs || share->trying || (share->fs->features & FS_LASTING_HANDLES);
}

static bool is_away(const struct share *share)
{
    return share->health.state == HEALTH_STALLED ||
           (share->trying && *share->health.last_error.text);
}

/* The next process would otherwise replay the write-back log while the guest waits. */
static YIELDS void drain(void *arg)
{
    struct share *share = &((struct step *)arg)->served->share;

    if (share->resting || is_away(share))
        return;
    handover_begin_drain(share);
    handover_await_drain(share, now_ns() + DRAINING_TIME);
}

static YIELDS void settle(void *arg)
{
    struct step *step = arg;
    struct share *share = &step->served->share;
    uint64_t patience = is_away(share)      ? 0
                        : can_be_left(step) ? SHORT_SETTLING_TIME
                                            : SETTLING_TIME;

    if (share->resting) {
        step->result = error_set(&step->error, -EBUSY, "its guest is migrating; try again");
        return;
    }
    if (!vault_lasts(share->vault) && share->front_end->connected && !step->force) {
        step->result = error_set(&step->error, -EBUSY,
                                 "it has no memory that would outlive this "
                                 "process; stop its guest");
        return;
    }
    step->rests = true;
    step->result = handover_settle(share, now_ns() + patience,
                                   step->force ? HANDOVER_FORCED : HANDOVER_RESTART, &step->error);
    step->may_go_on = step->force || (step->result == -ETIMEDOUT && can_be_left(step));
}

static YIELDS void part(void *arg)
{
    struct step *step = arg;
    if (step->result == 0)
        handover_part(&step->served->share);
}

static YIELDS void call_off(void *arg)
{
    struct step *step = arg;
    if (step->rests)
        handover_call_off(&step->served->share);
    else
        handover_end_drain(&step->served->share);
}

static YIELDS void await_source(void *arg)
{
    struct share *share = &((struct step *)arg)->served->share;
    uint64_t deadline = now_ns() + RESUMING_TIME;

    while (share->trying && !is_away(share) &&
           waitq_wait_until(&share->changed, deadline, "the source to be reached"))
        continue;
}

static YIELDS void visit_worker(void *arg)
{
    struct step *step = arg;
    worker_call(step->served->worker, step->run, step);
}

static YIELDS void on_every_share(struct step *steps, YIELDS void (*run)(void *step))
{
    struct coro_group group = {0};
    for (struct step *step = steps; step->served; step++) {
        step->run = run;
        coro_group_spawn(&group, visit_worker, step);
    }
    coro_group_wait(&group, "the shares");
}

/* One for each share that is not changing, and then an empty one. */
static struct step *take_shares(struct daemon *daemon, bool force)
{
    struct step *steps = must_calloc(daemon->share_count + 1, sizeof(*steps)), *step = steps;
    list_for_each (struct served_share, served, &daemon->shares, link) {
        if (!served->changing)
            *step++ = (struct step){.served = served, .force = force};
        served->changing = true;
    }
    return steps;
}

static void give_shares_back(struct daemon *daemon, const struct step *steps)
{
    for (const struct step *step = steps; step->served; step++)
        step->served->changing = false;
    waitq_wake_all(&daemon->changed);
}

static YIELDS int settle_all(struct daemon *daemon, struct step *steps, struct error *error)
{
    if (daemon->stopping || (daemon->share_count && !steps[daemon->share_count - 1].served))
        return error_set(error, -EAGAIN, "a share is starting or stopping; try again");
    on_every_share(steps, drain);
    on_every_share(steps, settle);
    for (const struct step *step = steps; step->served; step++) {
        if (step->result < 0 && !step->may_go_on)
            return error_set(error, step->result, "cannot restart under share %s: %.380s%s",
                             step->served->options->name, step->error.text,
                             step->rests ? ", or give --force" : "");
    }
    return 0;
}

static _Noreturn YIELDS void leave(struct daemon *daemon, struct step *steps, int client)
{
    bool all_parted = true;

    if (client >= 0)
        depot_put(DEPOT_DAEMON, SLOT_CONNECTION, NULL, 0, &client, 1);
    log_info("restarting");
    on_every_share(steps, part);
    for (const struct step *step = steps; step->served; step++)
        all_parted &= step->result == 0;
    if (all_parted)
        store_close(daemon->store);
    _exit(EXIT_RESTART);
}

int restart_daemon(struct daemon *daemon, bool force, int client, struct error *error)
{
    if (!depot_exists())
        return error_set(error, -ENOTSUP,
                         "a host mount cannot restart; unmount it, and mount again");
    while (daemon->starting)
        waitq_wait(&daemon->changed, "the daemon to start");
    if (daemon->restarting)
        return error_set(error, -EALREADY, "the daemon is restarting already");

    daemon->restarting = true;
    int result = depot_ask_for_trial(error);
    if (result == 0) {
        AUTO_FREE struct step *steps = take_shares(daemon, force);
        result = settle_all(daemon, steps, error);
        if (result == 0)
            leave(daemon, steps, client);
        on_every_share(steps, call_off);
        give_shares_back(daemon, steps);
    }
    daemon->restarting = false;
    return result;
}

void restart_finish(struct daemon *daemon)
{
    AUTO_CLOSE int client = depot_take_fd(DEPOT_DAEMON, SLOT_CONNECTION);
    if (client < 0)
        return;

    AUTO_FREE struct step *steps = take_shares(daemon, false);
    on_every_share(steps, await_source);
    give_shares_back(daemon, steps);

    json_t *reply = json_pack("{si ss si}", "schema", CONTROL_SCHEMA, "version", PVNFS_VERSION,
                              "pid", getpid());
    AUTO_FREE char *line = control_encode(reply);
    json_decref(reply);
    send(client, line, strlen(line), MSG_DONTWAIT | MSG_NOSIGNAL);
    depot_drop(DEPOT_DAEMON, SLOT_CONNECTION, SLOT_CONNECTION);
}
