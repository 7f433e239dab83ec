/* Replays a trace in a scratch folder of a source or a share. */
#pragma once

#include "bench/replay/plan.h"

#include <jansson.h>
#include <signal.h>

#define REPLAY_LANES 256 /* operations in flight, unless `pipeline` says otherwise */
#define REPLAY_PIPELINE_MAX 1024

struct stack_options;

struct replay_options {
    const char *source, *socket_path;  /* one of them */
    const struct stack_options *stack; /* how to log in to `source` */
    double speed;                      /* a multiple of the trace's */
    unsigned pipeline;                 /* if not 0, times are ignored */
    bool keep;                         /* the scratch folder */
    const volatile sig_atomic_t *interrupted;
};

/*
 * Uses up the plan. Logs each failure and then returns false. `report` is set whenever the replay
 * itself began, even if it did not get to its end.
 */
YIELDS bool replay_run(struct plan *plan, const struct replay_options *options, json_t **report);
