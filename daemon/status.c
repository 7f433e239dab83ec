#include "daemon/status.h"

#include "core/log.h"
#include "proto/control.h"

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

static void *describe(struct share *share)
{
    const struct health *health = &share->health;
    struct waiting waiting = {.list = json_array()};
    struct session_counters counters = {0};

    if (share->session) {
        session_report(share->session, add_waiting, &waiting);
        counters = session_counters(share->session);
    }
    bool connected = share->front_end && share->front_end->connected;
    json_t *out =
        json_pack("{ss sb so ss? ss so so}", "state", health_state_name(health->state), "healthy",
                  health->state == HEALTH_OK && !waiting.slow, "state_seconds",
                  seconds(now_ns() - health->since), "protocol",
                  share->fs ? share->fs->protocol : NULL, "guest",
                  counters.mounted ? "mounted"
                  : connected      ? "connected"
                                   : "absent",
                  "last_error",
                  *health->last_error.text ? control_text(health->last_error.text) : json_null(),
                  "waiting", waiting.list);
    set_count(out, "waiting_count", (uint64_t)waiting.count);
    set_count(out, "requests", counters.requests);
    set_count(out, "errors", counters.errors);
    set_count(out, "read_bytes", counters.read_bytes);
    set_count(out, "write_bytes", counters.write_bytes);
    set_count(out, "inodes", counters.inodes);
    set_count(out, "open_files", counters.open_files);
    set_count(out, "locks", counters.locks);
    json_object_set_new(out, "nas",
                        json_pack("{sI sI sI}", "read_bytes", (json_int_t)health->read_bytes,
                                  "write_bytes", (json_int_t)health->write_bytes, "reconnects",
                                  (json_int_t)health->reconnects));
    return out;
}

static void discard(void *result)
{
    json_decref(result);
}

json_t *status_report(struct worker *worker, const struct share_options *options)
{
    json_t *share = json_pack("{so so}", "name", control_text(options->name), "source",
                              control_text(options->source_text));
    json_t *details = worker_visit(worker, describe, discard, now_ns() + WORKER_PATIENCE);
    if (!details)
        details = json_pack("{ss sb ss s[]}", "state", "failed", "healthy", false, "last_error",
                            "its worker thread does not answer", "waiting");
    json_object_update_new(share, details);
    return json_pack("{si s[o]}", "schema", CONTROL_SCHEMA, "shares", share);
}
