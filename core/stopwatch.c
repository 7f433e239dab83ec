#include "core/stopwatch.h"

#include "core/coro.h"

const char *const timed_stage_names[TIMED_STAGES] = {
    [TIMED_QUEUE] = "queue",       [TIMED_DECODE] = "decode", [TIMED_CACHE] = "cache",
    [TIMED_SNAPSHOT] = "snapshot", [TIMED_NAS] = "nas",       [TIMED_COMPLETION] = "completion",
};

void stopwatch_start(struct stopwatch *watch, uint64_t since)
{
    *watch = (struct stopwatch){.stage = TIMED_QUEUE, .since = since};
    coro_set_stopwatch(watch);
    stopwatch_enter(TIMED_DECODE);
}

uint64_t stopwatch_stop(struct stopwatch *watch, struct stage_times *sum)
{
    stopwatch_enter(TIMED_COMPLETION);
    coro_set_stopwatch(NULL);
    if (sum) {
        sum->samples++;
        for (unsigned stage = 0; stage < TIMED_STAGES; stage++)
            sum->total[stage] += watch->times.total[stage];
    }
    return watch->since;
}

enum timed_stage stopwatch_enter(enum timed_stage stage)
{
    struct stopwatch *watch = coro_stopwatch();
    if (!watch)
        return TIMED_STAGES;

    enum timed_stage left = watch->stage;
    uint64_t now = now_ns();
    watch->times.total[left] += now - watch->since;
    watch->since = now;
    watch->stage = stage;
    return left;
}
