/*
 * The device's side of a ring, over guest memory that the input fills and changes between requests.
 * Each region is an allocation of its own, so ASan sees any step outside one.
 */
#include "proto/virtq.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>
#include <stdlib.h>

enum {
    REGIONS = 3,
    REGION_SIZE = 256
};

static void check_buffer(const struct guest_memory *memory, const struct fs_buf *buf)
{
    size_t total = 0;
    assert(buf->count <= FS_BUF_MAX_SEGMENTS);
    for (const struct iovec *segment = buf->iov; segment < buf->iov + buf->count; segment++) {
        bool inside = false;
        for (unsigned i = 0; i < memory->count; i++) {
            uintptr_t offset = (uintptr_t)segment->iov_base - (uintptr_t)memory->regions[i].host;
            inside |= offset < REGION_SIZE && segment->iov_len <= REGION_SIZE - offset;
        }
        assert(inside && segment->iov_len);
        total += segment->iov_len;
    }
    assert(total == buf->size);
}

static void serve(struct virtq *queue)
{
    static struct virtq_chain chain;
    int waiting = virtq_waiting(queue);

    assert(waiting <= (int)queue->size);
    if (waiting <= 0)
        return;
    uint16_t head = virtq_take(queue);
    if (virtq_map(queue, head, &chain))
        return;
    assert(head < queue->size);
    check_buffer(queue->memory, &chain.in);
    check_buffer(queue->memory, &chain.out);
    fs_buf_zero(&chain.out, 0, chain.out.size); /* the reply may lie over the ring itself */
    virtq_give(queue, head, (uint32_t)chain.out.size);
}

/* Up to just past the end of a region, as a careless VMM might place a ring. */
static void *take_place(struct fuzz_input *input, const struct guest_memory *memory)
{
    char *region = memory->regions[fuzz_number(input, 1) % REGIONS].host;
    return region + fuzz_number(input, 1);
}

static void play(struct fuzz_input *input, struct virtq *queue)
{
    while (input->size) {
        uint8_t action = (uint8_t)fuzz_number(input, 1);
        if (action % 4 == 0) {
            serve(queue);
        } else if (action % 4 == 1) {
            virtq_publish(queue);
            virtq_want_kicks(queue, action & 4);
            virtq_used_index(queue);
        } else {
            size_t offset = fuzz_number(input, 1);
            fuzz_take(input, queue->memory->regions[action / 4 % REGIONS].host + offset,
                      MIN(sizeof(struct vring_desc), REGION_SIZE - offset));
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Two are adjacent, and one ends where addresses wrap around to the first. */
    static const uint64_t addresses[REGIONS] = {0, REGION_SIZE, -(uint64_t)REGION_SIZE};
    struct fuzz_input input = {data, size};
    struct guest_memory memory = {.count = REGIONS};
    struct virtq queue = {.memory = &memory};

    for (unsigned i = 0; i < REGIONS; i++)
        memory.regions[i] =
            (struct guest_region){addresses[i], REGION_SIZE, must_calloc(1, REGION_SIZE)};
    queue.size = (unsigned)fuzz_number(&input, 1);
    queue.event_index = fuzz_number(&input, 1) & 1;
    queue.descriptors = take_place(&input, &memory);
    queue.available = take_place(&input, &memory);
    queue.used = take_place(&input, &memory);
    queue.next_available = queue.next_used = queue.published = (uint16_t)fuzz_number(&input, 2);
    if (virtq_valid(&queue))
        play(&input, &queue);
    for (unsigned i = 0; i < REGIONS; i++)
        free(memory.regions[i].host);
    return 0;
}
