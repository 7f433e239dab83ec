#include "proto/virtq.h"

#include <endian.h>
#include <string.h>

#define PREFETCH_SIZE 128U

static uint16_t load16(const void *field)
{
    return le16toh(__atomic_load_n((const uint16_t *)field, __ATOMIC_ACQUIRE));
}

static void store16(void *field, uint16_t value)
{
    __atomic_store_n((uint16_t *)field, htole16(value), __ATOMIC_RELEASE);
}

/* Orders our last store before our next load. */
static void full_barrier(void)
{
#ifdef __SANITIZE_THREAD__ /* which refuses fences */
    static int fence;
    __atomic_fetch_add(&fence, 0, __ATOMIC_SEQ_CST);
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

static bool holds(const struct guest_memory *memory, const void *part, size_t size, size_t align)
{
    for (unsigned i = 0; i < memory->count; i++) {
        const struct guest_region *region = &memory->regions[i];
        uintptr_t offset = (uintptr_t)part - (uintptr_t)region->host;
        if (offset < region->size && size <= region->size - offset)
            return (uintptr_t)part % align == 0;
    }
    return false;
}

bool virtq_valid(const struct virtq *queue)
{
    size_t size = queue->size, event = queue->event_index ? sizeof(uint16_t) : 0;
    return size && size <= VIRTQ_SIZE_MAX && !(size & (size - 1)) &&
           holds(queue->memory, queue->descriptors, size * sizeof(struct vring_desc),
                 VRING_DESC_ALIGN_SIZE) &&
           holds(queue->memory, queue->available,
                 sizeof(struct vring_avail) + size * sizeof(uint16_t) + event,
                 VRING_AVAIL_ALIGN_SIZE) &&
           holds(queue->memory, queue->used,
                 sizeof(struct vring_used) + size * sizeof(struct vring_used_elem) + event,
                 VRING_USED_ALIGN_SIZE);
}

int virtq_waiting(const struct virtq *queue)
{
    uint16_t waiting = load16(&queue->available->idx) - queue->next_available;
    return waiting <= queue->size ? waiting : -1;
}

uint16_t virtq_take(struct virtq *queue)
{
    return load16(&queue->available->ring[queue->next_available++ & (queue->size - 1)]);
}

/* Shortens *size to what lies in one region. NULL if `address` lies in none. */
static char *translate(const struct guest_memory *memory, uint64_t address, uint64_t *size)
{
    for (unsigned i = 0; i < memory->count; i++) {
        const struct guest_region *region = &memory->regions[i];
        uint64_t offset = address - region->address;
        if (address >= region->address && offset < region->size) {
            *size = MIN(*size, region->size - offset);
            return region->host + offset;
        }
    }
    return NULL;
}

static const char *add_buffer(const struct guest_memory *memory, const struct vring_desc *from,
                              struct fs_buf *buf)
{
    for (uint64_t done = 0, size; done < from->len; done += size) {
        size = from->len - done;
        char *host = translate(memory, from->addr + done, &size);
        if (!host || from->addr + done < done)
            return "a buffer lies outside guest memory";

        struct iovec *last = buf->count ? &buf->iov[buf->count - 1] : NULL;
        if (last && (char *)last->iov_base + last->iov_len == host)
            last->iov_len += size;
        else if (buf->count < FS_BUF_MAX_SEGMENTS)
            buf->iov[buf->count++] = (struct iovec){host, size};
        else
            return "it has too many buffers";
        buf->size += size;
    }
    return NULL;
}

static struct vring_desc load_descriptor(const char *table, unsigned index)
{
    struct vring_desc raw;
    memcpy(&raw, table + index * sizeof(raw), sizeof(raw));
    __asm__("" : "+m"(raw)); /* or the compiler may read the guest's copy again */
    return (struct vring_desc){le64toh(raw.addr), le32toh(raw.len), le16toh(raw.flags),
                               le16toh(raw.next)};
}

const char *virtq_map(const struct virtq *queue, uint16_t head, struct virtq_chain *chain)
{
    const char *table = (const char *)queue->descriptors;
    uint64_t entries = queue->size;
    bool indirect = false, writing = false;

    chain->in = (struct fs_buf){.iov = chain->segments};
    chain->out = (struct fs_buf){.iov = chain->segments};
    for (unsigned index = head, steps = 0; steps < VIRTQ_CHAIN_MAX; steps++) {
        if (index >= entries)
            return "a descriptor's index is out of range";
        struct vring_desc descriptor = load_descriptor(table, index);

        if (descriptor.flags & VRING_DESC_F_INDIRECT) {
            uint64_t size = descriptor.len;
            table = translate(queue->memory, descriptor.addr, &size);
            if (indirect || (descriptor.flags & VRING_DESC_F_NEXT) || !table ||
                size != descriptor.len || size % sizeof(descriptor))
                return "an indirect table is malformed";
            indirect = true;
            entries = size / sizeof(descriptor);
            index = 0;
            continue;
        }

        if ((descriptor.flags & VRING_DESC_F_WRITE) && !writing) {
            writing = true;
            chain->out.iov += chain->in.count;
        } else if (!(descriptor.flags & VRING_DESC_F_WRITE) && writing) {
            return "a readable buffer follows a writable one";
        }
        const char *fault =
            add_buffer(queue->memory, &descriptor, writing ? &chain->out : &chain->in);
        if (fault || !(descriptor.flags & VRING_DESC_F_NEXT))
            return fault;
        index = descriptor.next;
    }
    return "its descriptors loop, or are too many";
}

void virtq_prefetch(const struct virtq *queue, unsigned count)
{
    unsigned mask = queue->size - 1;

    for (unsigned i = 0; i < count; i++) {
        unsigned head = load16(&queue->available->ring[(queue->next_available + i) & mask]);
        struct vring_desc first = load_descriptor((const char *)queue->descriptors, head & mask);
        uint64_t size = MIN(first.len, PREFETCH_SIZE);
        const char *target = translate(queue->memory, first.addr, &size);
        if (target)
            prefetch(target, size);
    }
}

void virtq_give(struct virtq *queue, uint16_t head, uint32_t length)
{
    queue->used->ring[queue->next_used++ & (queue->size - 1)] =
        (struct vring_used_elem){htole32(head), htole32(length)};
}

bool virtq_publish(struct virtq *queue)
{
    uint16_t before = queue->published;
    if (before == queue->next_used)
        return false;
    queue->published = queue->next_used;
    store16(&queue->used->idx, queue->published);
    full_barrier();
    if (!queue->event_index)
        return !(load16(&queue->available->flags) & VRING_AVAIL_F_NO_INTERRUPT);
    return vring_need_event(load16(&queue->available->ring[queue->size]), queue->published, before);
}

uint16_t virtq_used_index(const struct virtq *queue)
{
    return load16(&queue->used->idx);
}

void virtq_want_kicks(struct virtq *queue, bool wanted)
{
    /* With the event index, the guest kicks only as it passes the mark: leaving it is enough. */
    if (!queue->event_index)
        store16(&queue->used->flags, wanted ? 0 : VRING_USED_F_NO_NOTIFY);
    else if (wanted)
        store16(&queue->used->ring[queue->size], queue->next_available);
    if (wanted)
        full_barrier();
}

static void log_range(const struct dirty_log *log, const struct guest_memory *memory,
                      const void *start, size_t size)
{
    for (unsigned i = 0; i < memory->count; i++) {
        const struct guest_region *region = &memory->regions[i];
        uintptr_t base = (uintptr_t)region->host, from = MAX((uintptr_t)start, base);
        uintptr_t to = MIN((uintptr_t)start + size, base + region->size);
        if (from >= to)
            continue;
        uint64_t last = (region->address + (to - 1 - base)) / VHOST_USER_LOG_PAGE;
        for (uint64_t page = (region->address + (from - base)) / VHOST_USER_LOG_PAGE;
             page <= last && page / 8 < log->size; page++)
            __atomic_fetch_or(&log->bits[page / 8], (uint8_t)(1U << page % 8), __ATOMIC_RELEASE);
    }
}

void dirty_log_buf(const struct dirty_log *log, const struct guest_memory *memory,
                   const struct fs_buf *buf, size_t size)
{
    for (unsigned i = 0; i < buf->count && size; i++) {
        size_t length = MIN(size, buf->iov[i].iov_len);
        log_range(log, memory, buf->iov[i].iov_base, length);
        size -= length;
    }
}

void virtq_log_used(const struct virtq *queue, const struct dirty_log *log)
{
    if (log->on)
        log_range(log, queue->memory, queue->used,
                  sizeof(struct vring_used) + queue->size * sizeof(struct vring_used_elem) +
                      sizeof(uint16_t));
}
