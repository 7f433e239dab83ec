/*
 * Where a request's time goes. A stopwatch belongs to one coroutine, and charges each moment to the
 * stage that the coroutine is in. So a wait for another coroutine counts as the waiter's stage.
 */
#pragma once

#include "core/util.h"

enum timed_stage {
    TIMED_QUEUE,
    TIMED_DECODE,
    TIMED_CACHE,
    TIMED_SNAPSHOT,
    TIMED_NAS,
    TIMED_COMPLETION,
    TIMED_STAGES
};

extern const char *const timed_stage_names[TIMED_STAGES];

struct stage_times {
    uint64_t samples;
    uint64_t total[TIMED_STAGES];
};

struct stopwatch {
    enum timed_stage stage;
    uint64_t since;
    struct stage_times times;
};

/* Times the calling coroutine, which has been queued `since` then. */
void stopwatch_start(struct stopwatch *watch, uint64_t since);

/* Adds one sample to `sum`, unless that is NULL. Returns the time. */
uint64_t stopwatch_stop(struct stopwatch *watch, struct stage_times *sum);

/* Returns the stage that it leaves. Does nothing unless the caller is being timed. */
enum timed_stage stopwatch_enter(enum timed_stage stage);

static inline void stopwatch_go_back(const enum timed_stage *stage)
{
    if (*stage != TIMED_STAGES)
        stopwatch_enter(*stage);
}

/* The rest of the enclosing block is in `stage`. */
#define TIMED_AS(stage)                                                                            \
    __attribute__((cleanup(stopwatch_go_back), unused)) enum timed_stage outer_stage =             \
        stopwatch_enter(stage)
