#include "daemon/fuse/lock_table.h"

#include "daemon/fuse/files.h"

#include <fcntl.h>
#include <stdlib.h>

VAULT_RECORD(struct lock_record, 48);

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

static void record(struct lock_table *table, struct held_lock *held)
{
    if (table->shelf.vault)
        shelf_put(&table->shelf, &held->place,
                  &(struct lock_record){held->file->id, held->range, held->pid, held->leaving});
}

void lock_table_announce(struct lock_table *table, const struct held_lock *unlock)
{
    const struct fs_lock *range = &unlock->range;

    for (struct held_lock *held = NULL; (held = lock_table_next(table, unlock->node, held));) {
        if (held->range.owner == range->owner && held->range.start >= range->start &&
            held->range.end <= range->end) {
            held->leaving = true;
            record(table, held);
        }
    }
}

static void insert(struct lock_table *table, const struct held_lock *lock)
{
    struct held_lock *copy = must_calloc(1, sizeof(*copy));
    *copy = *lock;
    hash_insert(&table->ranges, &copy->link, lock->node);
}

static void free_lock(struct hash_link *link)
{
    free(container_of(link, struct held_lock, link));
}

static void erase(struct lock_table *table, struct held_lock *held)
{
    shelf_drop(&table->shelf, &held->place);
    hash_remove(&table->ranges, &held->link);
    free(held);
}

/* Takes `range` out of `held`. What is left beyond a hole goes to `tail`. */
static void cut(struct lock_table *table, struct held_lock *held, const struct fs_lock *range,
                struct held_lock *tail)
{
    struct fs_lock *old = &held->range;

    if (old->start < range->start && old->end > range->end) {
        *tail = *held;
        tail->range.start = range->end + 1;
        tail->place = 0;
        record(table, tail);
    }
    if (old->start < range->start) {
        old->end = range->start - 1;
    } else if (old->end > range->end) {
        old->start = range->end + 1;
    } else {
        erase(table, held);
        return;
    }
    record(table, held);
}

/*
 * At every step the records cover all that the owner holds outside the range. Within it they may
 * be wrong for a while, but a request that was cut short is served again.
 */
void lock_table_apply(struct lock_table *table, const struct held_lock *change)
{
    const struct fs_lock *range = &change->range;
    struct held_lock merged = *change, tail = {0};

    merged.place = 0;
    for (struct held_lock *held = lock_table_next(table, change->node, NULL), *next; held;
         held = next) {
        const struct fs_lock *old = &held->range;
        next = lock_table_next(table, change->node, held);
        if (old->owner != range->owner)
            continue;

        bool touching = old->start <= range->end + 1 && range->start <= old->end + 1;
        if (touching && old->type == range->type) {
            merged.range.start = MIN(merged.range.start, old->start);
            merged.range.end = MAX(merged.range.end, old->end);
            record(table, &merged);
            erase(table, held);
        } else if (overlap(old, range)) {
            cut(table, held, range, &tail);
        }
    }
    if (tail.node)
        insert(table, &tail);
    if (range->type != F_UNLCK) {
        record(table, &merged);
        insert(table, &merged);
    }
}

void lock_table_destroy(struct lock_table *table)
{
    hash_clear(&table->ranges, free_lock);
    shelf_close(&table->shelf);
}
