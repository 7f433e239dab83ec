#include "backend/lock_ranges.h"

#include <fcntl.h>
#include <stdlib.h>

/* Takes ranges in order. With `at` NULL it only counts them. */
struct builder {
    struct lock_range *at;
    struct lock_range last;
    uint32_t count;
};

static void add(struct builder *out, struct lock_range range)
{
    struct lock_range *last = &out->last;
    if (out->count && last->end + 1 == range.start && last->type == range.type &&
        last->via == range.via) {
        last->end = range.end;
    } else {
        *last = range;
        out->count++;
    }
    if (out->at)
        out->at[out->count - 1] = *last;
}

static void build(struct builder *out, const struct lock_ranges *ranges, const struct fs_lock *lock,
                  uint64_t via)
{
    for (uint32_t i = 0; i < ranges->count && ranges->at[i].start < lock->start; i++) {
        struct lock_range before = ranges->at[i];
        before.end = MIN(before.end, lock->start - 1);
        add(out, before);
    }
    if (lock->type != F_UNLCK)
        add(out, (struct lock_range){lock->start, lock->end, via, lock->type});
    for (uint32_t i = 0; i < ranges->count; i++) {
        struct lock_range after = ranges->at[i];
        after.start = MAX(after.start, lock->end + 1);
        if (after.end > lock->end)
            add(out, after);
    }
}

void lock_ranges_apply(struct lock_ranges *ranges, const struct fs_lock *lock, uint64_t via)
{
    struct builder out = {.at = must_calloc(ranges->count + 2, sizeof(*out.at))};
    build(&out, ranges, lock, via);
    free(ranges->at);
    *ranges = (struct lock_ranges){out.at, out.count};
}

uint32_t lock_ranges_count_after(const struct lock_ranges *ranges, const struct fs_lock *lock,
                                 uint64_t via)
{
    struct builder out = {0};
    build(&out, ranges, lock, via);
    return out.count;
}

bool lock_ranges_weakened_by(const struct lock_ranges *ranges, const struct fs_lock *lock)
{
    for (uint32_t i = 0; i < ranges->count && lock->type != F_WRLCK; i++) {
        const struct lock_range *range = &ranges->at[i];
        if (range->start <= lock->end && lock->start <= range->end && range->type != lock->type)
            return true;
    }
    return false;
}

void lock_ranges_clear(struct lock_ranges *ranges)
{
    free(ranges->at);
    *ranges = (struct lock_ranges){0};
}
