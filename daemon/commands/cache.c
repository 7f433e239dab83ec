/* `pvnfs cache`. */
#include "cache/cache.h"
#include "core/timer.h"
#include "daemon/commands/command.h"
#include "proto/control.h"

#include <errno.h>
#include <string.h>

#define PROGRESS_EVERY (250 * MILLISECOND)

static struct store *store_of(struct command *command)
{
    if (!command->daemon->store)
        error_format(&command->error, "the daemon has no cache; start it with --cache-dir");
    return command->daemon->store;
}

static json_int_t count(uint64_t value)
{
    return (json_int_t)MIN(value, INT64_MAX);
}

static json_t *describe_logs(struct store *store)
{
    json_t *logs = json_array();
    struct store_log_status log;

    for (unsigned i = 0; store_log_status(store, i, &log); i++)
        json_array_append_new(logs, json_pack("{so so sI sb}", "share", control_text(log.share),
                                              "source", control_text(log.source), "bytes",
                                              count(log.bytes), "served", log.in_use));
    return logs;
}

static json_t *describe_wear(const struct store_status *status)
{
    return json_pack("{sI sI sI sI sI sI sI sf}", "written_bytes", count(status->totals.written),
                     "written_today_bytes", count(status->totals.written_today), "budget_bytes",
                     count(status->write_budget), "admitted_bytes", count(status->totals.admitted),
                     "logged_bytes", count(status->totals.logged), "segments",
                     count(status->segments), "most_segment_writes", count(status->most_uses),
                     "mean_segment_writes", status->mean_uses);
}

int handle_cache_status(struct command *command)
{
    struct store *store = store_of(command);
    struct store_status status;

    if (!store)
        return -ENODEV;
    store_status(store, &status);
    bool failed = *status.failure.text;
    json_object_update_new(
        command->reply,
        json_pack("{so ss ss so sI sI sI sI sI sI sI so so}", "path", control_text(status.name),
                  "io", status.io, "state",
                  failed               ? "failed"
                  : status.over_budget ? "over budget"
                                       : "ok",
                  "failure", failed ? control_text(status.failure.text) : json_null(), "size_bytes",
                  count(status.size), "used_bytes", count(status.used), "log_bytes",
                  count(status.log_bytes), "index_bytes", count(status.index_bytes),
                  "deduplicated_bytes", count(status.deduplicated), "skipped_bytes",
                  count(status.skipped), "damaged_blocks", count(status.damaged_blocks), "wear",
                  describe_wear(&status), "logs", describe_logs(store)));
    return handle_status(command);
}

static int check_health(struct command *command, struct store *store, bool to_write)
{
    struct store_status status;

    store_status(store, &status);
    if (*status.failure.text)
        return error_set(&command->error, -EIO, "the cache has failed: %.400s",
                         status.failure.text);
    if (to_write && status.over_budget)
        return error_set(
            &command->error, -EDQUOT,
            "today's write budget is spent; try tomorrow, or raise --cache-write-budget");
    return 0;
}

struct warming {
    struct cache_warming warming;
    struct command *command;
    struct share *share;
};

static bool show_warming(struct cache_warming *counts, const char *path)
{
    struct warming *warming = container_of(counts, struct warming, warming);
    command_progress(warming->command, "%ju files, %ju MiB: %s", (uintmax_t)counts->files,
                     (uintmax_t)(counts->bytes / MIB), path);
    return !command_cancelled(warming->command) && !warming->share->closing;
}

static YIELDS int warm_share(struct command *command, struct share *share)
{
    struct warming warming = {{.proceed = show_warming}, command, share};
    const struct cache_warming *counts = &warming.warming;
    const char *path = command_string(command, "path");

    if (!path)
        return -EINVAL;
    if (share->options->stack.cache.mode == CACHE_OFF)
        return error_set(&command->error, -EINVAL, "share %s has cache-mode off",
                         share->options->name);
    /* As the guest's root, who is mapped and squashed like any of its users. */
    int result =
        cache_warm(share->fs, &(struct fs_cred){0}, path, &warming.warming, &command->error);
    json_object_update_new(command->reply, json_pack("{sI sI sI}", "files", count(counts->files),
                                                     "bytes", count(counts->bytes), "unreadable",
                                                     count(counts->unreadable)));
    return result;
}

int handle_cache_warm(struct command *command)
{
    struct store *store = store_of(command);
    if (!store)
        return -ENODEV;
    int result = check_health(command, store, true) ?: command_on_share(command, warm_share);
    store_sync(store);
    return result ?: check_health(command, store, true);
}

struct flush {
    struct fs *fs;
    int result;
};

static YIELDS void hold_and_release(void *arg)
{
    struct flush *flush = arg;
    if ((flush->result = fs_hold(flush->fs)) == 0)
        fs_release(flush->fs);
}

static YIELDS int flush_share(struct command *command, struct share *share)
{
    struct flush flush = {share->fs, 0};
    struct coro_group group = {0};

    coro_group_spawn(&group, hold_and_release, &flush);
    while (!waitq_wait_until(&group.queue, now_ns() + PROGRESS_EVERY, "the drain") && group.running)
        command_progress(command, "%s: %ju MiB to go", share->options->name,
                         (uintmax_t)howmany(share->health.cache.dirty_bytes, MIB));
    if (flush.result < 0)
        return error_set(
            &command->error, flush.result,
            "share %s cannot hand its writes to the source: %s; they stay in the cache",
            share->options->name, strerror(-flush.result));
    return 0;
}

int handle_cache_flush(struct command *command)
{
    struct store *store = store_of(command);
    if (!store)
        return -ENODEV;
    int result =
        json_object_get(command->request, "share") ? command_on_share(command, flush_share) : 0;
    store_sync(store);
    return result;
}

int handle_cache_drop(struct command *command)
{
    struct store *store = store_of(command);
    const char *log = json_string_value(json_object_get(command->request, "log"));

    if (!store)
        return -ENODEV;
    if (!log) {
        store_drop(store);
        return check_health(command, store, false);
    }
    int result = store_discard_log(store, log);
    return result == 0
               ? 0
               : error_set(&command->error, result, "cannot discard the log of %.100s: %s", log,
                           result == -ENOENT ? "there is none"
                           : result == -EBUSY
                               ? "its share is using it; 'pvnfs cache flush' drains it"
                               : strerror(-result));
}

int handle_cache_check(struct command *command)
{
    struct store *store = store_of(command);
    struct store_check check = {0};

    int result = store ? check_health(command, store, false) : -ENODEV;
    while (result == 0 && store_check_step(store, &check)) {
        command_progress(command, "checked %ju%%", (uintmax_t)check.segment * 100 / check.segments);
        coro_sleep(0, "its turn");
        if (command_cancelled(command))
            result = error_set(&command->error, -ECANCELED, "the check was stopped");
    }
    json_object_update_new(command->reply,
                           json_pack("{sI sI sI}", "checked_bytes", count(check.blocks * BLOCK),
                                     "damaged_blocks", count(check.damaged), "damaged_log_blocks",
                                     count(check.damaged_in_logs)));
    return result;
}
