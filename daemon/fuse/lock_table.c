#include "daemon/fuse/lock_table.h"

#include <fcntl.h>
#include <stdlib.h>

/* A node id's low half is unique among the nodes that exist, so the id serves as its own hash. */
struct held_lock *lock_table_next(const struct lock_table *table, uint64_t node,
                                  const struct held_lock *after)
{
    struct hash_link *link = hash_find(&table->ranges, node, after ? &after->link : NULL);
    return link ? container_of(link, struct held_lock, link) : NULL;
}

static bool overlap(const struct fs_lock *a, const struct fs_lock *b)
{
    return a->start <= b->end && b->start <= a->end;
}

const struct held_lock *lock_table_conflict(const struct lock_table *table, uint64_t node,
                                            const struct fs_lock *wanted)
{
    const struct held_lock *held = NULL;
    while (wanted->type != F_UNLCK && (held = lock_table_next(table, node, held))) {
        if (held->range.owner != wanted->owner && overlap(&held->range, wanted) &&
            (held->range.type == F_WRLCK || wanted->type == F_WRLCK))
            break;
    }
    return held;
}

static void insert(struct lock_table *table, const struct held_lock *lock)
{
    struct held_lock *copy = must_calloc(1, sizeof(*copy));
    *copy = *lock;
    hash_insert(&table->ranges, &copy->link, lock->node);
}

static void erase(struct lock_table *table, struct held_lock *held)
{
    hash_remove(&table->ranges, &held->link);
    free(held);
}

void lock_table_apply(struct lock_table *table, const struct held_lock *change)
{
    const struct fs_lock *range = &change->range;
    struct held_lock merged = *change, tail = {0};

    for (struct held_lock *held = lock_table_next(table, change->node, NULL), *next; held;
         held = next) {
        struct fs_lock *old = &held->range;
        next = lock_table_next(table, change->node, held);
        if (old->owner != range->owner)
            continue;

        bool touching = old->start <= range->end + 1 && range->start <= old->end + 1;
        if (touching && old->type == range->type) {
            merged.range.start = MIN(merged.range.start, old->start);
            merged.range.end = MAX(merged.range.end, old->end);
            erase(table, held);
        } else if (!overlap(old, range)) {
            continue;
        } else if (old->start < range->start) {
            if (old->end > range->end) {
                tail = *held;
                tail.range.start = range->end + 1;
            }
            old->end = range->start - 1;
        } else if (old->end > range->end) {
            old->start = range->end + 1;
        } else {
            erase(table, held);
        }
    }
    if (tail.node)
        insert(table, &tail);
    if (range->type != F_UNLCK)
        insert(table, &merged);
}

void lock_table_destroy(struct lock_table *table)
{
    hash_clear(&table->ranges, NULL);
}
