/* The load generator. It runs the same code, on one thread, whatever the target. */
#pragma once

#include "bench/peer.h"
#include "bench/target.h"
#include "bench/workload.h"
#include "core/histogram.h"

#include <signal.h>

struct load_options {
    struct target_options target; /* its size is a multiple of the workload's grain */
    target_open_fn *open;
    struct workload workload;
    uint64_t duration;
    bool reopens;   /* the file, once it is filled */
    bool prefilled; /* by someone else, so reads cannot be checked */
    const volatile sig_atomic_t *interrupted;
};

/* Totals at one instant. */
struct load_meters {
    uint64_t time, own_cpu, kicks, interrupts;
    struct peer_usage peer;
};

struct load_result {
    struct histogram latency; /* of the requests that succeeded */
    uint64_t reads, bytes, errors;
    struct load_meters before, after;
    bool measured; /* the workload began, so there are figures */
    bool has_rings;
};

/*
 * Fills the target, runs the workload, and cleans up. Logs what goes wrong, and returns false
 * if that was outside the workload. `result` starts zeroed.
 */
YIELDS bool load_run(const struct load_options *options, struct load_result *result);
