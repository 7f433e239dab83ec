/*
 * What the store keeps in memory. Every table has a fixed size, 0.49% of the device together, and
 * forgets something when it is full. Nothing here locks or yields.
 */
#pragma once

#include "cache/store/format.h"

#define STREAM_BITS 41
#define LAP_BITS 5
#define DIGEST_SIZE 16
#define TAG_SIZE 3

/* Some blocks of one chunk of a stream. Block i, if `mask` has bit i, lies at base + i. */
struct extent {
    uint64_t stream : STREAM_BITS;
    uint64_t mask : CHUNK_BLOCKS; /* 0 if the slot is free */
    uint64_t lap : LAP_BITS;      /* of its segment: when that moves on, the extent is stale */
    uint64_t hot : 1;             /* read again since it was fetched */
    uint64_t unread : 1;          /* fetched ahead of its first read */
    uint32_t chunk, base;
    uint32_t next;
} __attribute__((packed, aligned(4)));

struct file_record {
    uint8_t name[FILE_NAME_SIZE];
    uint64_t version;
    uint64_t stream : 63; /* 0 if the slot is free */
    uint64_t too_new : 1; /* then `stream` is the instant when the version was first seen */
};

/* A whole chunk, found by its print: two places from the first 8 bytes, and the rest as a tag. */
struct digest_record {
    uint8_t tag[TAG_SIZE];
    uint8_t digest[DIGEST_SIZE]; /* zeros until another chunk has come with the same print */
    uint8_t lap;
    uint32_t block; /* 0 if the slot is free */
};

struct index {
    uint32_t blocks, segment_blocks;
    size_t memory;
    uint8_t *laps;  /* for each segment */
    uint32_t *sums; /* for each block; 0 if it holds nothing, or is damaged */

    struct extent *extents; /* from 1 */
    uint32_t *chains;
    uint32_t extent_count, chain_count;
    uint32_t untouched, first_free, hand, sweeper;

    struct file_record *files;
    struct digest_record *digests;
    uint32_t sets; /* of either */

    uint16_t *ghosts;
    uint32_t ghost_count;
};

bool index_init(struct index *index, uint32_t segments, uint32_t segment_blocks);
void index_free(struct index *index);
void index_clear(struct index *index);

/* Forgets what a segment holds. */
void index_evict(struct index *index, uint32_t segment);

/* The chunk's next extent after `after`, which may be NULL. They do not overlap. */
struct extent *index_next(struct index *index, uint64_t stream, uint32_t chunk,
                          const struct extent *after);
/* Returns whether any of those blocks was there. */
bool index_unmap(struct index *index, uint64_t stream, uint32_t chunk, unsigned mask);
struct extent *index_map(struct index *index, uint64_t stream, uint32_t chunk, unsigned mask,
                         uint32_t base);

static inline uint32_t index_segment_of(const struct index *index, uint32_t base, unsigned mask)
{
    return (base + (uint32_t)__builtin_ctz(mask)) / index->segment_blocks;
}

/* With `add`, a name that is not there gets a record without a stream. Else NULL. */
struct file_record *index_file(struct index *index, const uint8_t name[FILE_NAME_SIZE], bool add);

struct digest_record *index_find_print(struct index *index, const uint8_t print[PRINT_SIZE]);
void index_add_print(struct index *index, const uint8_t print[PRINT_SIZE], uint32_t block);

/* Whether this data was turned away lately. Remembers it, either way. */
bool index_seen_before(struct index *index, uint64_t stream, uint64_t block);
