/* The driver's side of one split virtqueue. Nothing here blocks. */
#pragma once

#include "guest-driver/memory.h"

#include <linux/virtio_ring.h>
#include <sys/uio.h>

#define DRIVER_MAX_SEGMENTS 288 /* 1 MiB in pages, with room for headers */

/* Lives until it has finished, or until the ring is reset. */
struct driver_request {
    void (*done)(struct driver_request *request); /* may be NULL; may add requests */
    void *owner;                                  /* for `done` */
    uint32_t written;                             /* bytes, as the device reports */
    bool finished;
};

struct driver_ring {
    struct vring_desc *descriptors;
    struct vring_avail *avail;
    struct vring_used *used;
    uint64_t kicks, interrupts;
    int kick_fd, call_fd;
    unsigned size, free_count, in_flight;

    const struct driver_memory *memory;
    struct vring_desc *tables; /* an indirect table for each descriptor; NULL if not negotiated */
    struct driver_slot *slots;
    bool event_index;
    uint16_t first_free;
    uint16_t next_avail, last_kicked, next_used;
    uint16_t device_position; /* where the device said that it stopped */
};

/* Returns 0 or -errno. Close it even after a failure. */
int driver_ring_open(struct driver_ring *ring, struct driver_memory *memory, unsigned size,
                     bool indirect, bool event_index);
void driver_ring_close(struct driver_ring *ring);

/* Empties a stopped ring. Requests in flight never finish. */
void driver_ring_reset(struct driver_ring *ring);

/*
 * Offers segments of guest memory: `readable` that the device reads, then `writable` that it
 * writes. Returns the head's index, -ENOSPC until requests finish, or -E2BIG if it can never fit.
 */
int driver_ring_add(struct driver_ring *ring, const struct iovec *segments, unsigned readable,
                    unsigned writable, struct driver_request *request);

/*
 * The same for descriptors as given, however wrong. A `next` below `count` names a member of
 * `chain`; any other goes to the device unchanged.
 */
int driver_ring_add_raw(struct driver_ring *ring, const struct vring_desc *chain, unsigned count,
                        struct driver_request *request);

/* Puts any number in the available ring. */
void driver_ring_publish(struct driver_ring *ring, uint16_t head);

/* Tells the device of what was added, unless it has asked not to be told. */
void driver_ring_kick(struct driver_ring *ring);

/* Finishes used requests. Returns how many, or -EPROTO if the device used one that it never had. */
int driver_ring_reap(struct driver_ring *ring);

/* Reap once more after turning interrupts on: a request may have finished just before. */
void driver_ring_want_interrupts(struct driver_ring *ring, bool wanted);

/* Adds those that came to `interrupts`, and makes call_fd unreadable until the next. */
void driver_ring_count_interrupts(struct driver_ring *ring);
