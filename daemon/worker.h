/* A thread with one event loop, which serves a share. These functions run on the main loop. */
#pragma once

#include "daemon/options.h"
#include "daemon/share.h"

struct worker;

/* `ended` runs on the caller's loop when the worker has stopped, asked or not. */
struct worker *worker_start(const struct options *options, void (*ended)(void *arg), void *arg);

/* Asks it to close its share and stop. */
void worker_stop(struct worker *worker);

/* After `ended`. Returns the exit status. */
int worker_free(struct worker *worker);

/*
 * Runs `visit` on the worker's thread, where it must not yield, and returns its result; or NULL if
 * the worker has not got to it by `deadline`. A result that comes late is passed to `discard`.
 */
YIELDS void *worker_visit(struct worker *worker, void *(*visit)(struct share *share),
                          void (*discard)(void *result), uint64_t deadline);
