/*
 * Coroutines. Each stays on the thread that made it, and is run only by that thread's loop, so
 * nothing else on the thread moves between two yields. Stacks are pooled: in a steady state,
 * starting one allocates nothing.
 */
#pragma once

#include "core/util.h"

#define CORO_STACK_SIZE (256 * KIB) /* address space; only touched pages cost memory */

struct coro;

/* The coroutine first runs from the loop, not from this call, and ends when `run` returns. */
struct coro *coro_spawn(void (*run)(void *arg), void *arg);

/* Calls `ended` in that coroutine, after its `run` has returned. */
void coro_on_end(struct coro *coro, void (*ended)(void *arg), void *arg);

/* NULL outside a coroutine. */
struct coro *coro_self(void);

/*
 * Sleeps until coro_wake. `why` is a literal that completes "waiting for ...", shown by status
 * reports. Wakes may be spurious: test the condition again.
 */
YIELDS void coro_park(const char *why);

/* Queues a parked coroutine. Does nothing to one that is running or already queued. */
void coro_wake(struct coro *coro);

/* NULL unless it is parked. */
const char *coro_waiting_for(const struct coro *coro);

/* The calling coroutine's, for core/stopwatch.c. NULL at first, and outside a coroutine. */
struct stopwatch *coro_stopwatch(void);
void coro_set_stopwatch(struct stopwatch *watch);

/* For the loop. coro_run_ready runs those queued so far, and returns whether there were any. */
void coro_thread_start(void);
bool coro_any_ready(void);
bool coro_run_ready(void);
void coro_trim_pool(void);
void coro_thread_end(void);
