/*
 * Each lane is a coroutine that keeps one request in flight. Every page of the file starts with a
 * stamp made from its offset. Writes repeat the stamp and reads check it, so a path that returns
 * the wrong block, or nothing, shows errors and not speed.
 */
#include "bench/load.h"

#include "core/log.h"
#include "core/sync.h"
#include "core/timer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define FILL_LANES 4

struct load {
    const struct load_options *options;
    struct load_result *result;
    struct target *target;
    uint64_t salt;
    size_t stamp_spacing;
    uint64_t deadline;
    uint64_t filled;
    int fill_failure;
    uint64_t cursors[TARGET_MAX_LANES]; /* each worker's next offset */
    struct lane {
        struct load *load;
        unsigned index;
        uint64_t random;
    } lanes[TARGET_MAX_LANES];
};

/* A linear congruential generator, whose high bits are the good ones. */
static uint64_t random_below(struct lane *lane, uint64_t limit)
{
    lane->random = lane->random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint64_t)((unsigned __int128)lane->random * limit >> 64);
}

/* Returns 0 or -errno. -ENODATA is a short transfer, and -EILSEQ wrong data. */
static int move_block(const struct lane *lane, bool write, size_t size, uint64_t offset)
{
    const struct load *load = lane->load;
    uint64_t *words = (uint64_t *)target_buffer(load->target, lane->index);
    bool checks = !write && !load->options->prefilled;

    for (size_t at = 0; write && at < size; at += load->stamp_spacing)
        words[at / sizeof(*words)] = load->salt + offset + at;
    ssize_t moved = load->target->ops->transfer(load->target, lane->index, write, size, offset);
    if (moved != (ssize_t)size)
        return moved < 0 ? (int)moved : -ENODATA;
    for (size_t at = 0; checks && at < size; at += load->stamp_spacing) {
        if (words[at / sizeof(*words)] != load->salt + offset + at)
            return -EILSEQ;
    }
    return 0;
}

static const char *describe(int failure)
{
    switch (-failure) {
    case ENODATA:
        return "only part of the block was moved";
    case EILSEQ:
        return "the data is not what was written";
    case ECONNRESET:
        return "the daemon hung up";
    default:
        return strerror(-failure);
    }
}

static bool must_stop(const struct load *load)
{
    return *load->options->interrupted || load->target->broken;
}

static void fill_lane(void *arg)
{
    const struct lane *lane = arg;
    struct load *load = lane->load;
    uint64_t end = load->options->target.size;
    size_t step = load->target->max_io - load->target->max_io % load->stamp_spacing;

    /* Not zeros, which a server may store as holes. */
    random_bytes(target_buffer(load->target, lane->index), step);
    while (load->filled < end && !load->fill_failure && !must_stop(load)) {
        uint64_t offset = load->filled, size = MIN(end - offset, step);
        load->filled += size;
        int result = move_block(lane, true, size, offset);
        load->fill_failure = load->fill_failure ?: result;
    }
}

static void count_error(struct load_result *result, const char *action, int failure)
{
    if (result->errors++ == 0)
        log_error("%s failed: %s; further errors are only counted", action, describe(failure));
}

static const struct access *choose_access(struct lane *lane)
{
    const struct access *access = lane->load->options->workload.accesses;
    for (uint64_t left = random_below(lane, 100); left >= access->share; access++)
        left -= access->share;
    return access;
}

/* A sequential request follows its worker's last one, whatever kind that was. */
static uint64_t choose_offset(struct lane *lane, const struct access *access)
{
    const struct target_options *target = &lane->load->options->target;
    uint64_t *cursor = &lane->load->cursors[lane->index / target->depth];
    uint64_t places = (target->size - access->size) / access->alignment + 1;
    uint64_t place = howmany(*cursor, access->alignment);

    if (random_below(lane, 100) < access->random_percent)
        place = random_below(lane, places);
    uint64_t offset = place < places ? place * access->alignment : 0;
    *cursor = offset + access->size;
    return offset;
}

static void work_lane(void *arg)
{
    struct lane *lane = arg;
    struct load *load = lane->load;

    for (uint64_t start = now_ns(), end = 0; end < load->deadline && !must_stop(load);
         start = end) {
        const struct access *access = choose_access(lane);
        bool write = random_below(lane, 100) >= access->read_percent;
        int result = move_block(lane, write, access->size, choose_offset(lane, access));
        if (result == 0 && load->options->workload.syncs)
            result = load->target->ops->sync(load->target);
        end = now_ns();
        if (result == 0) {
            histogram_add(&load->result->latency, end - start);
            load->result->reads += !write;
            load->result->bytes += access->size;
        } else {
            count_error(load->result, write ? "a write" : "a read", result);
            coro_sleep(0, "its turn"); /* a failure need not have yielded */
        }
    }
}

static void run_lanes(struct load *load, void (*run)(void *lane), unsigned count)
{
    struct coro_group group = {0};
    for (unsigned i = 0; i < count; i++)
        coro_group_spawn(&group, run, &load->lanes[i]);
    coro_group_wait(&group, "the lanes");
}

static unsigned lane_count(const struct load *load)
{
    return load->options->target.workers * load->options->target.depth;
}

static void prepare(struct load *load)
{
    const struct load_options *options = load->options;

    random_bytes(&load->salt, sizeof(load->salt));
    load->stamp_spacing = MIN(workload_grain(&options->workload), DRIVER_PAGE_SIZE);
    for (unsigned i = 0; i < options->target.workers; i++)
        load->cursors[i] = options->target.size / options->target.workers * i;
    for (unsigned i = 0; i < lane_count(load); i++) {
        load->lanes[i] = (struct lane){.load = load, .index = i};
        random_bytes(&load->lanes[i].random, sizeof(load->lanes[i].random));
        random_bytes(target_buffer(load->target, i), workload_largest(&options->workload));
    }
}

static void read_counters(struct driver *driver, struct load_meters *meters)
{
    struct timespec cpu;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    meters->own_cpu = (uint64_t)cpu.tv_sec * SECOND + (uint64_t)cpu.tv_nsec;
    meters->time = now_ns();
    for (unsigned i = 0; driver && i < driver->queue_count; i++) {
        driver_ring_count_interrupts(&driver->rings[i]);
        meters->kicks += driver->rings[i].kicks;
        meters->interrupts += driver->rings[i].interrupts;
    }
}

/* The last fsync counts towards the time, so no path gains by holding writes back. */
static void measure(struct load *load)
{
    struct load_result *result = load->result;
    struct target *target = load->target;
    pid_t peer = target->driver ? target->driver->peer : 0;

    result->before.peer = peer_measure(peer);
    read_counters(target->driver, &result->before);
    load->deadline = result->before.time + load->options->duration;
    run_lanes(load, work_lane, lane_count(load));

    bool wrote = result->reads < result->latency.count + result->errors;
    int synced = wrote && !target->broken ? target->ops->sync(target) : 0;
    if (synced < 0)
        count_error(result, "fsync", synced);
    read_counters(target->driver, &result->after);
    result->after.peer = peer_measure(peer);
    result->has_rings = target->driver;
    result->measured = true;
}

static int fill_and_measure(struct load *load, struct error *error)
{
    if (workload_largest(&load->options->workload) > load->target->max_io)
        return error_set(error, -E2BIG,
                         "the device moves at most %zu bytes at once; give a smaller --block-size",
                         load->target->max_io);
    prepare(load);
    if (!load->options->prefilled)
        run_lanes(load, fill_lane, MIN(lane_count(load), FILL_LANES));
    int result = load->fill_failure ?: load->target->ops->sync(load->target);
    if (result < 0)
        return error_set(error, result, "cannot write the test data: %s%s", describe(result),
                         result == -ENOSPC || result == -EDQUOT ? "; give a smaller --size" : "");
    if (load->options->reopens && (result = load->target->ops->reopen(load->target)) < 0)
        return error_set(error, result, "cannot open the file again: %s", describe(result));
    if (!*load->options->interrupted)
        measure(load);
    return 0;
}

bool load_run(const struct load_options *options, struct load_result *result)
{
    AUTO_FREE struct load *load = must_calloc(1, sizeof(*load));
    struct error error;

    load->options = options;
    load->result = result;
    bool ran = options->open(&options->target, &load->target, &error) == 0 &&
               fill_and_measure(load, &error) == 0;
    if (!ran)
        log_error("%s", error.text);
    if (load->target && load->target->ops->close(load->target, &error) < 0) {
        log_error("%s", error.text);
        return false;
    }
    return ran;
}
