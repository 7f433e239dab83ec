/* Runs a driver's rings from the event loop, so that coroutines can wait for its requests. */
#pragma once

#include "bench/target.h"
#include "core/loop.h"
#include "core/sync.h"

struct pump {
    struct target *target;
    struct loop_poller poller;
    struct loop_task kick;
    struct waitq idle;
    unsigned watching;
    int failure;
    struct pump_watch {
        struct loop_op op;
        struct pump *pump;
        int fd;
        bool active;
    } watches[DRIVER_MAX_QUEUES + 1]; /* each ring's interrupt, and the socket */
    struct list waiters;
    bool stopping;
};

/* The machine that a target with these options needs. */
struct driver_options pump_driver_options(const struct target_options *options);

/* Also gives the target its buffers. */
void pump_start(struct pump *pump, struct target *target, const struct target_options *options);
YIELDS void pump_stop(struct pump *pump);

/*
 * Waits for a request that was just added to a ring. Returns 0, or -errno once the device has hung
 * up or has been silent for too long; the target is then broken.
 */
YIELDS int pump_await(struct pump *pump, struct driver_request *request);
