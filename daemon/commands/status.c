/* The state and counters of shares, for `pvnfs status`, `pvnfs stats` and `pvnfs share list`. */
#include "core/tally.h"
#include "daemon/commands/command.h"
#include "proto/control.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define WORKER_PATIENCE (2 * SECOND)

/* A request that has waited this long for anything but a lock is a sign of trouble. */
#define SLOW_REQUEST (10 * SECOND)

enum {
    WAITING_SHOWN = 100
};

static json_t *seconds(uint64_t duration)
{
    return json_real((double)(duration - duration % MILLISECOND) / SECOND);
}

struct waiting {
    json_t *list;
    json_int_t count;
    bool slow;
};

static void add_waiting(const struct request_report *request, void *arg)
{
    struct waiting *waiting = arg;
    waiting->slow |= !request->for_lock && request->age >= SLOW_REQUEST;
    if (waiting->count++ >= WAITING_SHOWN)
        return;
    /* An inode number can be too large for a JSON integer. */
    json_array_append_new(waiting->list,
                          json_pack("{ss so so so ss}", "operation", request->operation, "file",
                                    control_text(request->path), "inode",
                                    json_sprintf("%ju", (uintmax_t)request->inode), "age_seconds",
                                    seconds(request->age), "waiting_for", request->waiting_for));
}

static void set_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static json_t *add_object(json_t *parent, const char *key)
{
    json_t *object = json_object();
    json_object_set_new(parent, key, object);
    return object;
}

static void add_histogram(json_t *out, const struct histogram *histogram)
{
    json_t *latency = add_object(out, "latency"), *below = json_array();
    uint64_t count = 0, from = 0;

    for (unsigned i = 0; i < CONTROL_LATENCY_BOUNDS; from = control_latency_bound(i++)) {
        count += histogram_count_between(histogram, from, control_latency_bound(i));
        json_array_append_new(below, json_integer((json_int_t)count));
    }
    json_object_set_new(latency, "below", below);
    set_count(latency, "count", histogram->count);
    set_count(latency, "sum_ns", histogram->sum);
}

/* `worker` is what the share's thread has spent. */
static void add_costs(json_t *out, const struct session_costs *costs, const struct tally *worker)
{
    json_t *stages = add_object(out, "stages"), *totals = add_object(stages, "total_ns"),
           *spent = add_object(out, "worker");

    set_count(stages, "samples", costs->stages.samples);
    for (unsigned stage = 0; stage < TIMED_STAGES; stage++)
        set_count(totals, timed_stage_names[stage], costs->stages.total[stage]);
    set_count(out, "kicks", costs->kicks);
    set_count(out, "interrupts", costs->interrupts);
    set_count(spent, "requests", worker->requests);
    set_count(spent, "data_bytes", worker->data_bytes);
    set_count(spent, "system_calls", worker->system_calls);
    set_count(spent, "copied_bytes", worker->copied_bytes);
}

static json_t *describe(struct share *share)
{
    const struct health *health = &share->health;
    struct waiting waiting = {.list = json_array()};
    struct session_counters counters = {0};

    if (share->session) {
        session_report(share->session, add_waiting, &waiting);
        counters = session_counters(share->session);
    }
    /* The source answers before the layers have opened it, which may take a replay. */
    enum health_state state =
        share->trying && health->state == HEALTH_OK ? HEALTH_CONNECTING : health->state;
    bool connected = share->front_end && share->front_end->connected;
    json_t *out = json_pack(
        "{ss sb so ss? ss so so}", "state", health_state_name(state), "healthy",
        state == HEALTH_OK && !waiting.slow, "state_seconds", seconds(now_ns() - health->since),
        "protocol", share->fs ? share->fs->protocol : NULL, "guest",
        counters.mounted ? "mounted"
        : connected      ? "connected"
                         : "absent",
        "last_error",
        *health->last_error.text ? control_text(health->last_error.text) : json_null(), "waiting",
        waiting.list);
    json_object_set_new(out, "standby", json_boolean(share_stands_by(share)));
    set_count(out, "waiting_count", (uint64_t)waiting.count);
    set_count(out, "requests", counters.requests);
    set_count(out, "errors", counters.errors);
    set_count(out, "read_bytes", counters.read_bytes);
    set_count(out, "write_bytes", counters.write_bytes);
    set_count(out, "inodes", counters.inodes);
    set_count(out, "open_files", counters.open_files);
    set_count(out, "locks", counters.locks);

    json_t *latency = add_object(out, "latency_us"), *nas = add_object(out, "nas"),
           *cache = add_object(out, "cache");
    json_object_set_new(latency, "p50", json_real((double)counters.latency_p50 / MICROSECOND));
    json_object_set_new(latency, "p99", json_real((double)counters.latency_p99 / MICROSECOND));
    set_count(nas, "read_bytes", health->read_bytes);
    set_count(nas, "write_bytes", health->write_bytes);
    set_count(nas, "reconnects", health->reconnects);
    set_count(cache, "hit_bytes", health->cache.hit_bytes);
    set_count(cache, "miss_bytes", health->cache.miss_bytes);
    set_count(cache, "dirty_bytes", health->cache.dirty_bytes);
    add_costs(out, &counters.costs, share->session ? &tally : &(struct tally){0});
    set_count(cache, "deduplicated_bytes", health->cache.deduplicated_bytes);
    return out;
}

/* One share's part of the answer. */
struct inquiry {
    struct daemon *daemon;
    struct share *share;
    json_t *entry;   /* the main loop's */
    json_t *details; /* the worker's */
    bool with_histogram;
};

static void describe_on_worker(void *arg)
{
    struct inquiry *inquiry = arg;
    inquiry->details = describe(inquiry->share);
    if (inquiry->with_histogram && inquiry->share->session)
        add_histogram(inquiry->details, session_counters(inquiry->share->session).latency);
}

static void free_inquiry(void *arg)
{
    struct inquiry *inquiry = arg;
    json_decref(inquiry->details);
    free(inquiry);
}

/* The fields of a share that has done nothing, so that every entry has them all. */
static json_t *describe_blank(void)
{
    return describe(&(struct share){.health.since = now_ns()});
}

static void inquire(void *arg)
{
    struct inquiry *inquiry = arg;
    json_t *entry = inquiry->entry;
    struct error error;

    /* The share may have been removed since this coroutine was started. */
    const char *name = json_string_value(json_object_get(entry, "name"));
    struct served_share *served = daemon_find_share(inquiry->daemon, name, &error);
    json_object_update_new(entry, describe_blank());
    if (!served) {
        free_inquiry(inquiry);
        return;
    }
    inquiry->share = &served->share;
    if (worker_call_until(served->worker, describe_on_worker, inquiry, free_inquiry,
                          now_ns() + WORKER_PATIENCE)) {
        json_object_update(entry, inquiry->details);
        free_inquiry(inquiry);
    } else {
        json_object_set_new(entry, "state", json_string(health_state_name(HEALTH_FAILED)));
        json_object_set_new(entry, "last_error", json_string("its worker thread does not answer"));
    }
}

static void add_store(json_t *reply, struct store *store)
{
    json_t *cache = add_object(reply, "cache");
    struct store_status status;

    store_status(store, &status);
    set_count(cache, "size_bytes", status.size);
    set_count(cache, "used_bytes", status.used);
    set_count(cache, "deduplicated_bytes", status.deduplicated);
    json_object_set_new(cache, "failed", json_boolean(*status.failure.text));
}

int handle_status(struct command *command)
{
    const char *name = json_string_value(json_object_get(command->request, "share"));
    const struct served_share *only =
        name ? daemon_find_share(command->daemon, name, &command->error) : NULL;
    bool for_metrics = json_is_true(json_object_get(command->request, "metrics"));
    struct coro_group inquiries = {0};

    if (name && !only)
        return -ENOENT;
    json_t *shares = json_array();
    list_for_each (struct served_share, served, &command->daemon->shares, link) {
        const struct share_options *options = served->options;
        if (only && served != only)
            continue;
        struct inquiry *inquiry = must_calloc(1, sizeof(*inquiry));
        inquiry->daemon = command->daemon;
        inquiry->with_histogram = for_metrics;
        inquiry->entry = json_pack(
            "{ss so so sb}", "name", options->name, "source", control_text(options->source_text),
            "socket_path", options->socket_path ? control_text(options->socket_path) : json_null(),
            "readonly", options->stack.readonly);
        json_object_set_new(inquiry->entry, "directory",
                            options->directory ? control_text(options->directory) : json_null());
        json_array_append_new(shares, inquiry->entry);
        coro_group_spawn(&inquiries, inquire, inquiry);
    }
    coro_group_wait(&inquiries, "workers to answer");
    json_object_set_new(command->reply, "shares", shares);
    if (for_metrics && command->daemon->store)
        add_store(command->reply, command->daemon->store);
    set_count(command->reply, "pid", (uint64_t)getpid());
    return 0;
}
