/* A thread with one event loop, on which shares run. These functions run on the main loop. */
#pragma once

#include "core/loop.h"

struct worker;

/* NULL, with the reason logged, if its loop cannot start. */
YIELDS struct worker *worker_start(const struct loop_options *options);

/* Nothing may be left on it. */
YIELDS void worker_stop(struct worker *worker);

/* Runs `call` in a coroutine on the worker, and waits for it. Calls begin in the order made. */
YIELDS void worker_call(struct worker *worker, void (*call)(void *arg), void *arg);

/*
 * The same for `run`, but gives up at `deadline` and returns false. `arg` then belongs to the call,
 * and is passed to `discard` on the main loop if that ever ends.
 */
YIELDS bool worker_call_until(struct worker *worker, void (*run)(void *arg), void *arg,
                              void (*discard)(void *arg), uint64_t deadline);
