/* Locks on a range of an object's chunks, or on some other aspect of it. */
#pragma once

#include "core/sync.h"

/* Beyond every chunk. Take them in this order, and chunks last. */
#define GUARD_MOVES (UINT64_MAX - 1) /* with key 0: every move, so that paths hold still */
#define GUARD_NAMES (UINT64_MAX - 2) /* of a directory; two go in order of their keys */
#define GUARD_PIN (UINT64_MAX - 3)
#define GUARD_FACTS (UINT64_MAX - 4)
#define GUARD_LAST_CHUNK (UINT64_MAX - 5)

struct guards {
    struct list held;
};

struct guard {
    struct list link;
    uint64_t key, first, last;
    struct waitq waiting;
    bool held;
};

/* One that is let go at the end of the block, if it was taken. */
#define GUARD(name) __attribute__((cleanup(guard_leave))) struct guard name = {0}

void guards_init(struct guards *guards);
YIELDS void guard_range(struct guard *guard, struct guards *guards, uint64_t key, uint64_t first,
                        uint64_t last);
YIELDS void guard_take(struct guard *guard, struct guards *guards, uint64_t key, uint64_t aspect);
void guard_leave(struct guard *guard);
