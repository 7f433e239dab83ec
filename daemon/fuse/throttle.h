/*
 * Holds a share's requests back, for two reasons.
 *
 * Its own limits: each request books the time that it costs at the permitted rate, and waits until
 * the time booked before it has passed.
 *
 * Fairness: a worker and a NAS serve requests in about the order that they come, so a share's part
 * of both is its part of what is in progress. When the shares of a worker together want more than
 * FAIR_DEPTH reads and writes in progress, those that want little get all of it, and the rest share
 * what remains equally. A share that is alone, or whose source has stalled, is never held back.
 */
#pragma once

#include "core/sync.h"

#define FAIR_DEPTH 64
#define FAIR_DEPTH_LEAST 4          /* in a crowd, for each share that is not ahead of the others */
#define FAIR_UNIT_BYTES (128 * KIB) /* a request counts once, and once more for each of these */

/* For each second; 0 is no limit. */
struct rate_limits {
    uint64_t requests, bytes;
};

struct throttle {
    struct rate_limits limits;
    uint64_t requests_booked, bytes_booked; /* until when */
    struct waitq paced;

    struct list link; /* among the worker's busy shares */
    struct list queue;
    unsigned running, finished, queued; /* in units; `running` includes `finished` */
    unsigned recent;                    /* units served in a crowd, the older counting for less */
    uint64_t last_progress;
};

void throttle_init(struct throttle *throttle, struct rate_limits limits);
void throttle_destroy(struct throttle *throttle);

/* Waits until the limits allow one more request. Returns false if throttle_cancel came first. */
YIELDS bool throttle_pace(struct throttle *throttle, size_t bytes);

/* Takes back the booking for bytes that were not moved after all. */
void throttle_refund(struct throttle *throttle, size_t bytes);

/* Ends every wait in throttle_pace, and forgets what was booked. */
void throttle_cancel(struct throttle *throttle);

/* These go round a read or write, with the same `bytes`. */
YIELDS void throttle_take_turn(struct throttle *throttle, size_t bytes);
void throttle_end_turn(struct throttle *throttle, size_t bytes);
