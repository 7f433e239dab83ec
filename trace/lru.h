/* Least-recently-used caches of several sizes, simulated in one pass. */
#pragma once

#include "trace/map.h"

#define LRU_SIZES_MAX 16

struct lru {
    size_t sizes;
    uint64_t capacity[LRU_SIZES_MAX]; /* in blocks, in rising order */

    uint64_t used[LRU_SIZES_MAX];
    struct map numbers;
    ARRAY_OF(struct lru_block) blocks;
};

struct lru_block {
    uint32_t older, newer;
    uint8_t level; /* the smallest cache that holds it, or `sizes` */
    uint8_t marks; /* the caller's */
};

/* The first two members are set and the rest is zeroed. */
void lru_start(struct lru *lru);

/* Returns the smallest cache that held the block, or `sizes`. `*block` lasts until the next call.
 */
size_t lru_use(struct lru *lru, uint64_t key, struct lru_block **block);

void lru_free(struct lru *lru);
