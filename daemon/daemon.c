#include "daemon/daemon.h"

#include "daemon/launch/placeholder.h"
#include "daemon/supervisor/depot.h"
#include "daemon/supervisor/roster.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_WORKERS_MAX = 16
};

void daemon_ask_to_stop(struct daemon *daemon)
{
    daemon->stopping = true;
    waitq_wake_all(&daemon->changed);
}

static unsigned default_worker_count(const struct options *options)
{
    cpu_set_t cores;
    if (!options->config_path || sched_getaffinity(0, sizeof(cores), &cores) < 0)
        return 1;
    return MIN((unsigned)CPU_COUNT(&cores), DEFAULT_WORKERS_MAX);
}

bool daemon_start(struct daemon *daemon)
{
    struct loop_options options = {daemon->options->poll_ns, daemon->sandbox.restrict_ring};
    unsigned wanted = daemon->options->workers ?: default_worker_count(daemon->options);

    daemon->loop = loop_self();
    list_init(&daemon->shares);
    if (daemon->store)
        store_start(daemon->store, &(struct loop_options){0, options.restrict_ring});
    for (; daemon->worker_count < wanted; daemon->worker_count++) {
        daemon->workers[daemon->worker_count].worker = worker_start(&options);
        if (!daemon->workers[daemon->worker_count].worker)
            return false;
    }
    return true;
}

static void assign_worker(struct served_share *served)
{
    struct daemon *daemon = served->daemon;
    unsigned best = 0;

    for (unsigned i = 1; i < daemon->worker_count; i++) {
        if (daemon->workers[i].shares < daemon->workers[best].shares)
            best = i;
    }
    served->worker_index = best;
    served->worker = daemon->workers[best].worker;
    daemon->workers[best].shares++;
}

static void do_nothing(void *arg)
{
}

static void free_share(struct served_share *served)
{
    struct daemon *daemon = served->daemon;

    list_remove(&served->link);
    /* Calls begin in order, so after this one no status report is still on its way to the share. */
    worker_call(served->worker, do_nothing, NULL);
    daemon->share_count--;
    daemon->workers[served->worker_index].shares--;
    if (served->share.vault)
        depot_drop(served->share.number, SLOT_SHARE, SLOT_LAST);
    vault_close(served->share.vault);
    if (daemon->store)
        store_expect_share(daemon->store, served->options->name, false);
    share_options_free(served->options);
    free(served);
    waitq_wake_all(&daemon->changed);
}

/* A host mount, or a launcher's guest, is its daemon's only reason to run. */
static void stop_after_unmount(struct loop_task *task)
{
    daemon_ask_to_stop(container_of(task, struct served_share, unmounted)->daemon);
}

static void report_unmount(struct share *share)
{
    struct served_share *served = container_of(share, struct served_share, share);
    loop_post(served->daemon->loop, &served->unmounted);
}

struct change {
    struct share *share;
    bool patient;
    uint64_t patience;
    struct error *error;
    int result;
};

static void open_on_worker(void *arg)
{
    struct change *change = arg;
    change->result = share_open(change->share, change->patient, change->error);
}

static void close_on_worker(void *arg)
{
    struct change *change = arg;
    change->result = share_close(change->share, change->patience);
}

static int check_room(struct daemon *daemon, const struct share_options *options,
                      struct error *error)
{
    if (daemon->stopping || daemon->restarting)
        return error_set(error, -ESHUTDOWN, "the daemon is %s",
                         daemon->stopping ? "stopping" : "restarting");
    if (daemon->share_count == SHARES_MAX)
        return error_set(error, -EMFILE, "one daemon serves at most %d shares", SHARES_MAX);
    if (daemon_find_share(daemon, options->name, error))
        return error_set(error, -EEXIST, "there is a share named %s already", options->name);
    list_for_each (struct served_share, served, &daemon->shares, link) {
        if (placeholder_check_pair(served->options, options, error) < 0)
            return -EEXIST;
    }
    return sandbox_check_share(&daemon->sandbox, options, error);
}

int daemon_add_share(struct daemon *daemon, struct share_options *options, bool patient,
                     struct error *error)
{
    int result = check_room(daemon, options, error);
    if (result < 0) {
        share_options_free(options);
        return result;
    }

    options->stack.cache.store = daemon->store;
    if (daemon->store)
        store_expect_share(daemon->store, options->name, true);
    struct served_share *served = must_calloc(1, sizeof(*served));
    *served = (struct served_share){
        .daemon = daemon,
        .options = options,
        .share = {.options = options, .unmounted = report_unmount},
        .changing = true,
    };
    loop_task_init(&served->unmounted, stop_after_unmount);
    list_append(&daemon->shares, &served->link);
    daemon->share_count++;

    placeholder_prepare(options);
    bool inherited = false;
    if (options->fuse_fd < 0)
        served->share.number = roster_enter(options, &served->share.vault, &inherited);
    served->share.after_fault = daemon->after_fault;

    struct change change = {
        .share = &served->share, .patient = patient || inherited, .error = error};
    assign_worker(served);
    worker_call(served->worker, open_on_worker, &change);
    served->changing = false;
    waitq_wake_all(&daemon->changed);
    if (change.result < 0)
        free_share(served);
    return change.result;
}

struct served_share *daemon_find_share(struct daemon *daemon, const char *name, struct error *error)
{
    list_for_each (struct served_share, served, &daemon->shares, link) {
        if (!strcmp(served->options->name, name))
            return served;
    }
    error_format(error, "there is no share named '%.100s'; 'pvnfs share list' shows them", name);
    return NULL;
}

int daemon_remove_share(struct served_share *served)
{
    struct change change = {.share = &served->share,
                            .patience = served->daemon->options->stop_timeout};
    served->changing = true;
    worker_call(served->worker, close_on_worker, &change);
    free_share(served);
    return change.result;
}

static void remove_at_stop(void *arg)
{
    struct served_share *served = arg;
    struct daemon *daemon = served->daemon;
    if (daemon_remove_share(served) < 0)
        daemon->lost_writes = true;
}

void daemon_close_shares(struct daemon *daemon)
{
    struct coro_group closers = {0};

    daemon->stopping = true;
    while (daemon->share_count) {
        list_for_each (struct served_share, served, &daemon->shares, link) {
            if (!served->changing)
                coro_group_spawn(&closers, remove_at_stop, served);
            served->changing = true;
        }
        waitq_wait(&daemon->changed, "shares to close");
    }
    coro_group_wait(&closers, "shares to close");
}

void daemon_stop_workers(struct daemon *daemon)
{
    while (daemon->worker_count)
        worker_stop(daemon->workers[--daemon->worker_count].worker);
}
