/* The locks of one owner on one file, merged and split as fcntl(2) does. Zeroed is empty. */
#pragma once

#include "core/fs.h"

#define LOCK_RANGES_MAX 4096

struct lock_range {
    uint64_t start, end; /* inclusive */
    uint64_t via;        /* the open file that took it */
    int type;
};

struct lock_ranges {
    struct lock_range *at; /* in order, and disjoint */
    uint32_t count;
};

/* Locks, converts or unlocks. */
void lock_ranges_apply(struct lock_ranges *ranges, const struct fs_lock *lock, uint64_t via);

/* How many ranges there would be afterwards. */
uint32_t lock_ranges_count_after(const struct lock_ranges *ranges, const struct fs_lock *lock,
                                 uint64_t via);

/* Whether `lock` would unlock anything, or turn a write lock into a read lock. */
bool lock_ranges_weakened_by(const struct lock_ranges *ranges, const struct fs_lock *lock);

void lock_ranges_clear(struct lock_ranges *ranges);
