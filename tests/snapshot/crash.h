/* A layer under which the process seems to die, or the source to fill up, at a chosen step. */
#pragma once

#include "core/fs.h"

/* Shared by all such layers, as the shares of one process would share its fate. */
extern struct fate {
    int64_t steps_left; /* changes until it strikes; negative for never */
    bool fills;         /* it strikes as ENOSPC, for whatever takes room, instead of as death */
    bool struck;
    bool lacks_links;
} fate;

struct fs *crash_layer(struct fs *next);

extern uint64_t random_state;
uint64_t pick(uint64_t below);
