/*
 * Decides how long an idle loop polls before it sleeps.
 *
 * A window grows while work comes within the limit, and shrinks when it does not. A lone request
 * makes long gaps and short ones in turn, for the NAS and for the guest. So there are two windows,
 * and the last gap picks one.
 *
 * Polling pays only on a core that would otherwise be idle. On a busy host it holds up the very
 * threads that it waits for. So the loop offers the core each time round, and calls a truce if too
 * much of it is taken: a longer one each time that it is still wanted. Interrupts take a little
 * even of an idle core, and must not start a truce.
 */
#pragma once

#include "core/util.h"

/* Zeroed, with `limit` set, is ready. All in nanoseconds. */
struct polling {
    uint64_t limit;
    uint64_t windows[2];
    bool after_long_gap;
    uint64_t allowance, allowance_at; /* what others may take of the core before a truce */
    uint64_t truce, truce_end;
};

/* How long after the last work to go on. */
static inline uint64_t polling_window(const struct polling *polling, uint64_t now)
{
    return now < polling->truce_end ? 0 : polling->windows[polling->after_long_gap];
}

/* Work has come, after `gap` of polling and sleep together. */
void polling_note_gap(struct polling *polling, uint64_t gap, bool slept);

/* The core was on offer between these times. */
void polling_note_yield(struct polling *polling, uint64_t before, uint64_t after);
