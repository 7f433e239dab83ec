/* Opens the target, and starts each step once it waits for no other and its time has come. */
#include "bench/replay/internal.h"
#include "core/log.h"
#include "stack/stack.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define LOOK_FOR_SIGNALS (100 * MILLISECOND)

static bool earlier(const struct replay *replay, size_t a, size_t b)
{
    uint32_t first = replay->ready.at[a], second = replay->ready.at[b];
    uint64_t one = replay->plan->steps.at[first].start, two = replay->plan->steps.at[second].start;
    return one != two ? one < two : first < second;
}

static void swap(uint32_t *heap, size_t a, size_t b)
{
    uint32_t held = heap[a];
    heap[a] = heap[b];
    heap[b] = held;
}

static void make_ready(void *arg, uint32_t step)
{
    struct replay *replay = arg;
    size_t at = replay->ready.count;

    *array_add(&replay->ready) = step;
    for (; at && earlier(replay, at, (at - 1) / 2); at = (at - 1) / 2)
        swap(replay->ready.at, at, (at - 1) / 2);
}

static uint32_t take_earliest(struct replay *replay)
{
    size_t count = --replay->ready.count;

    swap(replay->ready.at, 0, count);
    for (size_t at = 0, child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && earlier(replay, child + 1, child);
        if (!earlier(replay, child, at))
            break;
        swap(replay->ready.at, at, child);
    }
    return replay->ready.at[count];
}

static uint64_t due(const struct replay *replay, uint32_t step)
{
    double wait =
        (double)(replay->plan->steps.at[step].start - replay->first_start) / replay->options->speed;
    return replay->options->pipeline ? 0
                                     : replay->began + (uint64_t)MIN(wait, (double)TRACE_TIME_MAX);
}

static void run_lane(void *arg)
{
    struct lane *lane = arg;
    struct replay *replay = lane->replay;
    const struct step *step = &replay->plan->steps.at[lane->step];
    uint64_t start = now_ns();
    int64_t result = step_run(lane, step);

    report_step(replay, step, result, now_ns() - start);
    if (step->op && !replay->options->pipeline)
        histogram_add(&replay->lag, start - due(replay, lane->step));
    /* A back end gives EIO once it has stopped waiting for its NAS. */
    if (result == -EIO && replay->health.state == HEALTH_STALLED)
        replay->health.state = HEALTH_FAILED;
    order_finish(replay->plan, lane->step, make_ready, replay);
    lane->next_free = replay->free_lanes;
    replay->free_lanes = lane;
    waitq_wake_all(&replay->changed);
}

static unsigned lanes_of(const struct replay_options *options)
{
    return options->pipeline ?: REPLAY_LANES;
}

static void run_steps(struct replay *replay)
{
    const struct plan *plan = replay->plan;
    unsigned count = lanes_of(replay->options);
    AUTO_FREE struct lane *lanes = must_calloc(count, sizeof(*lanes));

    for (unsigned i = 0; i < count; i++) {
        lanes[i] = (struct lane){replay, replay->free_lanes};
        replay->free_lanes = &lanes[i];
    }
    replay->first_start = TRACE_TIME_MAX;
    for (uint32_t i = 1; i < plan->steps.count; i++) {
        replay->first_start = MIN(replay->first_start, plan->steps.at[i].start);
        if (!plan->steps.at[i].waits_for)
            make_ready(replay, i);
    }

    replay->began = now_ns();
    while (replay->finished + 1 < plan->steps.count && !replay_must_stop(replay)) {
        struct lane *lane = replay->free_lanes;
        uint64_t now = now_ns(),
                 next = lane && replay->ready.count ? due(replay, replay->ready.at[0]) : NEVER;
        if (!lane || next > now) {
            waitq_wait_until(&replay->changed, MIN(next, now + LOOK_FOR_SIGNALS), "the next step");
            continue;
        }
        replay->free_lanes = lane->next_free;
        lane->step = take_earliest(replay);
        coro_group_spawn(&replay->running, run_lane, lane);
    }
    coro_group_wait(&replay->running, "the last steps");
    replay->ended = now_ns();
    replay->free_lanes = NULL;
    for (unsigned i = 0; i < count; i++)
        free(lanes[i].data);
}

static int open_target(struct replay *replay, struct error *error)
{
    const struct replay_options *options = replay->options;
    struct stack_options stack = *options->stack;
    struct source source;

    stack.nas_timeout = REPLAY_PATIENCE;
    if (options->socket_path)
        return socket_fs_open(options->socket_path, lanes_of(options), &replay->health, &replay->fs,
                              error);
    replay->health.name = options->source;
    return source_parse(options->source, &source, error)
               ?: stack_open(&source, &stack, &replay->health, &replay->fs, error);
}

static int make_folder(struct replay *replay, struct error *error)
{
    uint64_t number;

    random_bytes(&number, sizeof(number));
    snprintf(replay->folder_name, sizeof(replay->folder_name), "pvnfs-replay-%016" PRIx64, number);
    int result = CALL_AS(replay, root, &replay->root);
    if (result < 0)
        replay->root.handle.size = 0;
    else
        result = step_make(replay, &replay->root.handle, replay->folder_name, S_IFDIR, 0,
                           &replay->folder);
    return result < 0 ? error_set(error, result,
                                  "cannot make a scratch folder: %s; run as a user who may write "
                                  "at the top of the share, or use another directory",
                                  strerror(-result))
                      : 0;
}

static bool clean_up(struct replay *replay)
{
    for (uint32_t i = 0; i < replay->plan->files.count; i++) {
        if (replay->files[i].file)
            step_close(replay, i);
    }
    for (size_t i = 0; i < replay->plan->objects.count; i++) {
        if (replay->handles[i].size)
            CALL(replay, forget, &replay->handles[i]);
    }
    int result = replay->options->keep ? 0 : remove_scratch_tree(replay);
    if (result < 0)
        log_error("cannot remove the scratch folder %s: %s; remove it by hand", replay->folder_name,
                  strerror(-result));
    CALL(replay, forget, &replay->folder.handle);
    return result == 0;
}

static bool succeeded(int result, const struct error *error)
{
    if (result < 0)
        log_error("%s", error->text);
    return result == 0;
}

static bool run_in_folder(struct replay *replay, json_t **report)
{
    struct error error;
    bool good = succeeded(build_scratch_tree(replay, &error), &error);

    if (good && !replay_must_stop(replay)) {
        replay->differences = json_array();
        run_steps(replay);
        *report = report_replay(replay);
    }
    if (replay_must_stop(replay)) {
        log_error(*replay->options->interrupted
                      ? "the replay was interrupted"
                      : "the replay ended early: its target does not answer");
        good = false;
    }
    return clean_up(replay) && good;
}

bool replay_run(struct plan *plan, const struct replay_options *options, json_t **report)
{
    AUTO_FREE struct replay *replay = must_calloc(1, sizeof(*replay));
    AUTO_FREE struct fs_handle *handles = must_calloc(plan->objects.count, sizeof(*handles));
    AUTO_FREE struct replay_file *files = must_calloc(plan->files.count, sizeof(*files));
    AUTO_FREE uint8_t *memory = must_calloc(2, FS_IO_MAX);
    struct error error;

    replay->plan = plan;
    replay->options = options;
    replay->handles = handles;
    replay->files = files;
    replay->noise = memory;
    replay->scrap = memory + FS_IO_MAX;
    random_bytes(replay->noise, FS_IO_MAX);
    fs_cred_of_process(&replay->cred);
    *report = NULL;
    if (!succeeded(open_target(replay, &error), &error))
        return false;

    bool good = succeeded(make_folder(replay, &error), &error) && run_in_folder(replay, report);
    if (replay->root.handle.size)
        CALL(replay, forget, &replay->root.handle);
    CALL(replay, destroy);
    free(replay->ready.at);
    return good;
}
