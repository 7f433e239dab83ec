#include "guest-driver/ring.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

/* What the driver knows of a descriptor, kept where the device cannot change it. */
struct driver_slot {
    struct driver_request *request; /* of the chain that starts here */
    uint16_t length;                /* of that chain */
    uint16_t next;                  /* in the chain or the free list */
};

static size_t avail_size(unsigned size)
{
    return sizeof(struct vring_avail) + (size + 1) * sizeof(uint16_t);
}

static size_t used_size(unsigned size)
{
    return sizeof(struct vring_used) + size * sizeof(struct vring_used_elem) + sizeof(uint16_t);
}

/* Each side's event index follows the entries of the ring that it writes. */
static uint16_t *used_event(const struct driver_ring *ring)
{
    return &ring->avail->ring[ring->size];
}

static uint16_t *avail_event(const struct driver_ring *ring)
{
    return (uint16_t *)&ring->used->ring[ring->size];
}

int driver_ring_open(struct driver_ring *ring, struct driver_memory *memory, unsigned size,
                     bool indirect, bool event_index)
{
    *ring = (struct driver_ring){
        .size = size,
        .memory = memory,
        .event_index = event_index,
        .slots = must_calloc(size, sizeof(struct driver_slot)),
        .kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .call_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    if (ring->kick_fd < 0 || ring->call_fd < 0)
        return -errno;

    size_t descriptors_size = size * sizeof(struct vring_desc);
    ring->descriptors = driver_memory_take(memory, descriptors_size);
    ring->avail = driver_memory_take(memory, avail_size(size));
    ring->used = driver_memory_take(memory, used_size(size));
    if (indirect)
        ring->tables = driver_memory_take(memory, descriptors_size * DRIVER_MAX_SEGMENTS);
    if (!ring->descriptors || !ring->avail || !ring->used || (indirect && !ring->tables))
        return -ENOMEM;
    driver_ring_reset(ring);
    return 0;
}

void driver_ring_close(struct driver_ring *ring)
{
    close_fd(&ring->kick_fd);
    close_fd(&ring->call_fd);
    free(ring->slots);
}

void driver_ring_reset(struct driver_ring *ring)
{
    memset(ring->descriptors, 0, ring->size * sizeof(struct vring_desc));
    memset(ring->avail, 0, avail_size(ring->size));
    memset(ring->used, 0, used_size(ring->size));
    for (unsigned i = 0; i < ring->size; i++)
        ring->slots[i] = (struct driver_slot){.next = (uint16_t)(i + 1)};
    ring->free_count = ring->size;
    ring->in_flight = 0;
    ring->first_free = ring->next_avail = ring->last_kicked = ring->next_used = 0;
    ring->device_position = 0;
}

void driver_ring_publish(struct driver_ring *ring, uint16_t head)
{
    ring->avail->ring[ring->next_avail++ & (ring->size - 1)] = head;
    __atomic_store_n(&ring->avail->idx, ring->next_avail, __ATOMIC_RELEASE);
}

/* The index of the free descriptor that the chain's member `place` will take. */
static uint16_t nth_free(const struct driver_ring *ring, unsigned place)
{
    uint16_t index = ring->first_free;
    while (place--)
        index = ring->slots[index].next;
    return index;
}

/* Offers the first `length` free descriptors, which are filled in. */
static int offer(struct driver_ring *ring, unsigned length, struct driver_request *request)
{
    uint16_t head = ring->first_free;
    ring->first_free = nth_free(ring, length);
    ring->free_count -= length;
    ring->in_flight++;
    ring->slots[head].request = request;
    ring->slots[head].length = (uint16_t)length;
    request->finished = false;
    driver_ring_publish(ring, head);
    return head;
}

int driver_ring_add(struct driver_ring *ring, const struct iovec *segments, unsigned readable,
                    unsigned writable, struct driver_request *request)
{
    unsigned count = readable + writable;
    bool indirect = ring->tables && count > 1;
    if (!count || count > ring->size || count > DRIVER_MAX_SEGMENTS)
        return -E2BIG;
    if (ring->free_count < (indirect ? 1 : count))
        return -ENOSPC;

    struct vring_desc *table = ring->descriptors;
    uint16_t index = ring->first_free;
    if (indirect) {
        table = ring->tables + (size_t)index * DRIVER_MAX_SEGMENTS;
        ring->descriptors[index] = (struct vring_desc){
            .addr = driver_address(ring->memory, table),
            .len = count * (uint32_t)sizeof(*table),
            .flags = VRING_DESC_F_INDIRECT,
        };
        index = 0;
    }
    for (unsigned i = 0; i < count; i++) {
        uint16_t next = indirect ? index + 1 : ring->slots[index].next;
        table[index] = (struct vring_desc){
            .addr = driver_address(ring->memory, segments[i].iov_base),
            .len = (uint32_t)segments[i].iov_len,
            .flags =
                (i < readable ? 0 : VRING_DESC_F_WRITE) | (i + 1 < count ? VRING_DESC_F_NEXT : 0),
            .next = next,
        };
        index = next;
    }
    return offer(ring, indirect ? 1 : count, request);
}

int driver_ring_add_raw(struct driver_ring *ring, const struct vring_desc *chain, unsigned count,
                        struct driver_request *request)
{
    if (!count || count > ring->size)
        return -E2BIG;
    if (ring->free_count < count)
        return -ENOSPC;

    uint16_t index = ring->first_free;
    for (unsigned i = 0; i < count; i++, index = ring->slots[index].next) {
        ring->descriptors[index] = chain[i];
        if (chain[i].next < count)
            ring->descriptors[index].next = nth_free(ring, chain[i].next);
    }
    return offer(ring, count, request);
}

void driver_ring_kick(struct driver_ring *ring)
{
    uint16_t before = ring->last_kicked;
    if (before == ring->next_avail)
        return;
    ring->last_kicked = ring->next_avail;

    /* The device must see the new index before we read whether it sleeps. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    bool wanted;
    if (ring->event_index)
        wanted = vring_need_event(__atomic_load_n(avail_event(ring), __ATOMIC_RELAXED),
                                  ring->next_avail, before);
    else
        wanted = !(__atomic_load_n(&ring->used->flags, __ATOMIC_RELAXED) & VRING_USED_F_NO_NOTIFY);
    if (wanted) {
        ring->kicks++;
        eventfd_write(ring->kick_fd, 1);
    }
}

static void finish(struct driver_ring *ring, uint16_t head, uint32_t written)
{
    struct driver_slot *slot = &ring->slots[head];
    struct driver_request *request = slot->request;
    uint16_t tail = head;

    for (unsigned i = 1; i < slot->length; i++)
        tail = ring->slots[tail].next;
    ring->slots[tail].next = ring->first_free;
    ring->first_free = head;
    ring->free_count += slot->length;
    ring->in_flight--;
    slot->request = NULL;

    request->written = written;
    request->finished = true;
    if (request->done)
        request->done(request);
}

int driver_ring_reap(struct driver_ring *ring)
{
    uint16_t end = __atomic_load_n(&ring->used->idx, __ATOMIC_ACQUIRE);
    int count = 0;
    for (; ring->next_used != end; count++) {
        struct vring_used_elem used = ring->used->ring[ring->next_used++ & (ring->size - 1)];
        if (used.id >= ring->size || !ring->slots[used.id].request)
            return -EPROTO;
        finish(ring, (uint16_t)used.id, used.len);
    }
    return count;
}

void driver_ring_want_interrupts(struct driver_ring *ring, bool wanted)
{
    /* An event index that has been passed asks for nothing, so it needs no turning off. */
    if (!ring->event_index)
        __atomic_store_n(&ring->avail->flags, wanted ? 0 : VRING_AVAIL_F_NO_INTERRUPT,
                         __ATOMIC_RELAXED);
    else if (wanted)
        __atomic_store_n(used_event(ring), ring->next_used, __ATOMIC_RELAXED);
    if (wanted)
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

void driver_ring_count_interrupts(struct driver_ring *ring)
{
    eventfd_t count;
    if (eventfd_read(ring->call_fd, &count) == 0)
        ring->interrupts += count;
}
