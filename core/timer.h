/* Timers on the calling thread's loop. */
#pragma once

#include "core/util.h"

/* Zeroed, with `fire` set, is a stopped timer. */
struct timer {
    void (*fire)(struct timer *timer); /* runs outside any coroutine */
    uint64_t deadline;
    size_t place; /* in the heap, from 1; 0 when stopped */
};

/* Starting a running timer moves it. Stopping a stopped one is harmless. */
void timer_start(struct timer *timer, uint64_t deadline);
void timer_stop(struct timer *timer);

static inline bool timer_running(const struct timer *timer)
{
    return timer->place;
}

/* As coro_park, but returns false if `deadline`, which may be NEVER, came first. */
YIELDS bool coro_park_until(uint64_t deadline, const char *why);

/* A duration of 0 lets the loop take one turn. */
YIELDS void coro_sleep(uint64_t duration, const char *why);

/* Nanoseconds since 1970. This clock can jump, so deadlines are in now_ns(). */
uint64_t host_time(void);

/* For the loop. */
bool timers_run(uint64_t now);
uint64_t timers_next(void);
void timers_thread_end(void);
