#include "snapshot/chunks.h"

#include <stdlib.h>
#include <string.h>

/* Where the group is, or would go. */
static uint32_t position(const struct chunks *chunks, uint64_t index)
{
    uint32_t low = 0, high = chunks->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (chunks->groups[middle].index < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

enum chunk_kind chunks_kind(const struct chunks *chunks, uint64_t chunk)
{
    uint64_t index = chunk / GROUP_CHUNKS, bit = 1ULL << chunk % GROUP_CHUNKS;
    uint32_t at = position(chunks, index);
    if (at == chunks->count || chunks->groups[at].index != index ||
        !(chunks->groups[at].held & bit))
        return CHUNK_ABSENT;
    return chunks->groups[at].zero & bit ? CHUNK_ZERO : CHUNK_STORED;
}

uint64_t chunks_next(const struct chunks *chunks, uint64_t chunk, bool stored)
{
    for (uint32_t at = position(chunks, chunk / GROUP_CHUNKS); at < chunks->count; at++) {
        const struct chunk_group *group = &chunks->groups[at];
        uint64_t bits = group->held & ~(stored ? group->zero : 0);
        if (group->index == chunk / GROUP_CHUNKS)
            bits &= UINT64_MAX << chunk % GROUP_CHUNKS;
        if (bits)
            return group->index * GROUP_CHUNKS + (uint64_t)__builtin_ctzll(bits);
    }
    return NO_CHUNK;
}

void chunks_add_group(struct chunks *chunks, struct chunk_group group)
{
    uint32_t at = position(chunks, group.index);
    if (at == chunks->count || chunks->groups[at].index != group.index) {
        if (chunks->count == chunks->room) {
            chunks->room = chunks->room * 2 + 1;
            chunks->groups = must_realloc(chunks->groups, chunks->room * sizeof(group));
        }
        memmove(&chunks->groups[at + 1], &chunks->groups[at],
                (chunks->count++ - at) * sizeof(group));
        chunks->groups[at] = (struct chunk_group){.index = group.index};
    }
    uint64_t added = group.held & ~chunks->groups[at].held;
    chunks->groups[at].held |= added;
    chunks->groups[at].zero |= added & group.zero;
    chunks->held += (uint64_t)__builtin_popcountll(added);
    chunks->stored += (uint64_t)__builtin_popcountll(added & ~group.zero);
}

void chunks_add(struct chunks *chunks, uint64_t chunk, enum chunk_kind kind)
{
    uint64_t bit = 1ULL << chunk % GROUP_CHUNKS;
    chunks_add_group(chunks,
                     (struct chunk_group){chunk / GROUP_CHUNKS, bit, kind == CHUNK_ZERO ? bit : 0});
}

void chunks_clear(struct chunks *chunks)
{
    free(chunks->groups);
    *chunks = (struct chunks){0};
}

bool all_zero(const void *bytes, size_t size)
{
    const uint8_t *first = bytes;
    return !size || (!*first && !memcmp(first, first + 1, size - 1));
}
