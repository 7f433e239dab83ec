/*
 * The data path of a virtio-fs device: takes requests from its rings, has the session serve each in
 * a coroutine, and gives the replies back in batches.
 *
 * QEMU freezes while it waits for rings to stop, so a stop never waits for the NAS. It moves the
 * data of each request in progress out of guest memory. Such a request goes on, and when it is done
 * it waits: if its ring comes back where it was, the reply is copied in; if the guest was reset,
 * the reply is dropped.
 *
 * Each request is on record from when it is taken until it is given back (flight.h), so that the
 * next process, here or on another host, can serve it again.
 */
#pragma once

#include "core/log.h"
#include "core/loop.h"
#include "core/sync.h"
#include "core/timer.h"
#include "daemon/vhost/flight.h"
#include "daemon/vhost/pacer.h"
#include "proto/virtq.h"

#define DEVICE_MEMORY_PATIENCE SECOND

struct device;

struct ring {
    struct device *device;
    struct virtq queue;
    int kick_fd, call_fd; /* borrowed while the ring is live */
    struct list link;     /* among the live ones */
    bool live;            /* its memory is there */
    bool broken;          /* until a reset */
    struct ring_record *record;
    unsigned claimed; /* coroutines that are about to take a request */
    bool watching;    /* for kicks */
    struct loop_op kick;
    struct loop_task publish;
    struct pacer pacer;
    struct timer interrupt;
    uint64_t timed_replies, timed_since; /* not yet announced: how many, and the sum of times */
};

struct device {
    const char *name;
    struct session *session;
    struct guest_memory memory;
    struct ring rings[DEVICE_RINGS_MAX];
    struct list live_rings;
    struct loop_poller poller;
    bool stopping;
    bool pausing; /* it takes no request, and puts off those that wait for anything but the NAS */
    struct dirty_log log;
    struct flight flight;
    unsigned suspects; /* while there are any, no other request is taken */
    uint64_t resets;

    struct list jobs;
    unsigned job_count; /* claims included */
    size_t job_bytes;
    struct waitq changed;

    struct timer memory_doubt; /* when it fires and no request has come, the memory is not shared */
    bool complained_of_request, complained_of_memory;
    struct log_limit complaints; /* a guest can reset its device, and offend again */
};

/* `after_fault`: the last process died of something that one of its requests may have caused. */
void device_init(struct device *device, const char *name, struct session *session,
                 struct vault *vault, bool after_fault);

/* The vault has been filled from another daemon's. No request is running. */
void device_inherit(struct device *device);

/* Returns false if requests are still running at `deadline`. It pauses until device_unpause. */
YIELDS bool device_pause(struct device *device, uint64_t deadline);
void device_unpause(struct device *device);

/* The guest has been reset: drops the replies to its requests, and ends its mount. */
void device_reset(struct device *device);

/* Waits for its requests to end. It has been unplugged. */
YIELDS void device_destroy(struct device *device);

/* Lets go of guest memory and of the rings' descriptors. Waits for local disks only. */
YIELDS void device_stop(struct device *device);

/*
 * Starts a ring, whose queue's addresses and descriptors the caller has just set. If it does not
 * stand where it stopped, the guest has been reset. Returns false if it lies outside guest memory.
 */
bool device_start_ring(struct device *device, struct ring *ring);

/* QEMU is gone: drops the replies to the guest's requests, and ends its mount. It has been stopped.
 */
void device_unplug(struct device *device);
