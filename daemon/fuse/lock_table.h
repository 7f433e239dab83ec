/*
 * The byte ranges that the guest's lock owners hold. The source decides who gets a lock; this
 * record says what to release when a file closes or a guest dies, and lets a conflict between two
 * of the guest's own processes be settled without asking the NAS.
 */
#pragma once

#include "core/fs.h"
#include "core/hash.h"
#include "core/shelf.h"

#define LOCK_TABLE_MAX 16384

struct open_file;

struct held_lock {
    struct hash_link link;
    uint64_t node; /* its id */
    struct fs_lock range;
    uint32_t pid;
    struct open_file *file; /* that it was taken through */
    uint32_t place;         /* of its record */
    bool leaving;           /* the source may have released it already, as the owner has asked */
};

struct lock_record {
    uint64_t file;
    struct fs_lock range;
    uint32_t pid, leaving;
};

/* Zeroed is empty. */
struct lock_table {
    struct hash_table ranges;
    struct shelf shelf;
};

/* The locks on a node, one after another: NULL gives the first. */
struct held_lock *lock_table_next(const struct lock_table *table, uint64_t node,
                                  const struct held_lock *after);

/* Another owner's lock that stands in the way of `wanted`, or NULL. */
const struct held_lock *lock_table_conflict(const struct lock_table *table, uint64_t node,
                                            const struct fs_lock *wanted);

/* Before the source hears of an unlock: marks the ranges that it releases whole as `leaving`. */
void lock_table_announce(struct lock_table *table, const struct held_lock *unlock);

/* Records a lock or an unlock, splitting and merging the owner's ranges as fcntl(2) does. */
void lock_table_apply(struct lock_table *table, const struct held_lock *change);

/* Leaves the records as they are. */
void lock_table_destroy(struct lock_table *table);
