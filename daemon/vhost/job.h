/* One request's way from a ring through the session and back. For device.c. */
#pragma once

#include "daemon/vhost/device.h"

static inline bool ring_is_served(const struct ring *ring)
{
    const struct device *device = ring->device;
    return ring->live && !ring->broken && !device->stopping && !device->pausing;
}

static inline bool ring_may_take(const struct ring *ring)
{
    const struct device *device = ring->device;
    return ring_is_served(ring) && !device->suspects &&
           device->job_bytes < SESSION_REQUEST_BYTES_MAX;
}

/* A coroutine for a ring, counted in its `claimed` and in `job_count`. */
YIELDS void job_take(void *arg);

/* Starts the ring's requests that are on record and have no coroutine. False if there are none. */
bool jobs_resume(struct ring *ring);

/* Counts a crash against the requests on record, if there was one, and counts the suspects. */
void jobs_judge(struct device *device, bool after_fault);

/* Moves the requests' data out of guest memory. Returns false if some of it is in use just now. */
bool jobs_detach(struct device *device);
