/* Which chunks of a file a delta holds. Zeroed is empty. */
#pragma once

#include "core/util.h"

#define CHUNK_SIZE ((uint64_t)64 * KIB)
#define GROUP_CHUNKS 64
#define NO_CHUNK UINT64_MAX

struct chunk_group {
    uint64_t index; /* its first chunk, divided by GROUP_CHUNKS */
    uint64_t held;
    uint64_t zero; /* of those held, the ones that are all zeros and take no space */
};

struct chunks {
    struct chunk_group *groups; /* in order */
    uint32_t count, room;
    uint64_t held, stored; /* how many chunks in all, and how many that are not zero */
};

enum chunk_kind {
    CHUNK_ABSENT,
    CHUNK_ZERO,
    CHUNK_STORED,
};

/* How many chunks hold the first `size` bytes. */
static inline uint64_t chunks_in(uint64_t size)
{
    return size / CHUNK_SIZE + (size % CHUNK_SIZE != 0);
}

enum chunk_kind chunks_kind(const struct chunks *chunks, uint64_t chunk);

/* The first from `chunk` on that is held, or with `stored` not zero either; else NO_CHUNK. */
uint64_t chunks_next(const struct chunks *chunks, uint64_t chunk, bool stored);

/* A chunk that is already held stays as it is. */
void chunks_add_group(struct chunks *chunks, struct chunk_group group);
void chunks_add(struct chunks *chunks, uint64_t chunk, enum chunk_kind kind);
void chunks_clear(struct chunks *chunks);

bool all_zero(const void *bytes, size_t size);
