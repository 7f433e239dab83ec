/*
 * The device's side of a split virtqueue (virtio 1.x, little-endian).
 *
 * The guest can write anything to the ring at any moment. So each field is read once, into our own
 * memory, and checked there; and our own indices are never read back from the ring.
 */
#pragma once

#include "core/buf.h"
#include "proto/vhost_user.h"

#include <linux/virtio_ring.h>

#define VIRTQ_SIZE_MAX 32768
/* The most descriptors in one chain. */
#define VIRTQ_CHAIN_MAX (2 * FS_BUF_MAX_SEGMENTS)

struct guest_region {
    uint64_t address, size; /* in the guest's physical memory */
    char *host;
};

struct guest_memory {
    unsigned count;
    struct guest_region regions[VHOST_USER_REGIONS_MAX];
};

/* While QEMU migrates the guest: a bit for each page of its memory, to be set when we change it. */
struct dirty_log {
    uint8_t *bits;
    size_t size;
    bool on;
};

struct virtq {
    const struct guest_memory *memory;
    struct vring_desc *descriptors;
    struct vring_avail *available;
    struct vring_used *used;
    unsigned size;
    bool event_index;
    uint16_t next_available, next_used;
    uint16_t published; /* next_used, when the guest was last told */
};

/* One request: what the guest wrote, and the room it left for the reply. */
struct virtq_chain {
    struct fs_buf in, out;
    struct iovec segments[2 * FS_BUF_MAX_SEGMENTS];
};

/* Whether the size is legal and the three parts are aligned and lie in guest memory. Call first. */
bool virtq_valid(const struct virtq *queue);

/* How many requests wait, or -1 if the guest's index is impossible. */
int virtq_waiting(const struct virtq *queue);

/* Takes a request that virtq_waiting counted. The head may be out of range: virtq_map says so. */
uint16_t virtq_take(struct virtq *queue);
/* Starts to bring the next requests, of those that are waiting, into the processor's cache. */
void virtq_prefetch(const struct virtq *queue, unsigned count);

/* Follows the descriptors from `head`. Returns NULL, or what is wrong with them. */
const char *virtq_map(const struct virtq *queue, uint16_t head, struct virtq_chain *chain);

/* Gives a request back with `length` bytes of reply. The guest sees it after virtq_publish. */
void virtq_give(struct virtq *queue, uint16_t head, uint32_t length);

/* Returns whether the guest wants an interrupt for what was given since the last call. */
bool virtq_publish(struct virtq *queue);

/* The index of the used ring as it stands in guest memory. */
uint16_t virtq_used_index(const struct virtq *queue);

/* Asks for a kick with the next request, or for none. After asking, look at the ring again. */
void virtq_want_kicks(struct virtq *queue, bool wanted);

/* Notes that the first `size` bytes of `buf`, which lies in guest memory, have been written. */
void dirty_log_buf(const struct dirty_log *log, const struct guest_memory *memory,
                   const struct fs_buf *buf, size_t size);
/* The same for all that a device writes in the ring itself. Does nothing unless the log is on. */
void virtq_log_used(const struct virtq *queue, const struct dirty_log *log);
