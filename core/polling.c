#include "core/polling.h"

#define FIRST_STEP (4 * MICROSECOND)
#define YIELD_ALONE (5 * MICROSECOND) /* a sched_yield that takes longer gave the core away */
#define ALLOWANCE_DIVISOR 16          /* of the time that passes */
#define ALLOWANCE_FIRST (25 * MICROSECOND)
#define ALLOWANCE_MAX (200 * MICROSECOND)
#define TRUCE_SHORTEST MILLISECOND
#define TRUCE_LONGEST (128 * MILLISECOND)

void polling_note_gap(struct polling *polling, uint64_t gap, bool slept)
{
    uint64_t *window = &polling->windows[polling->after_long_gap];

    polling->after_long_gap = gap > polling->limit;
    if (!slept)
        return;
    if (polling->after_long_gap)
        *window = *window > FIRST_STEP ? *window / 2 : 0;
    else
        *window = MIN(MAX(2 * *window, FIRST_STEP), polling->limit);
}

void polling_note_yield(struct polling *polling, uint64_t before, uint64_t after)
{
    uint64_t taken = after - before;
    if (taken < YIELD_ALONE)
        return;

    uint64_t earned = (before - MIN(polling->allowance_at, before)) / ALLOWANCE_DIVISOR;
    uint64_t allowance = MIN(polling->allowance + earned, ALLOWANCE_MAX);
    if (taken <= allowance) {
        polling->allowance = allowance - taken;
        polling->allowance_at = after;
        return;
    }
    bool again = polling->truce && before < polling->truce_end + 4 * TRUCE_SHORTEST;
    polling->truce = again ? MIN(2 * polling->truce, TRUCE_LONGEST) : TRUCE_SHORTEST;
    polling->truce_end = polling->allowance_at = after + polling->truce;
    polling->allowance = ALLOWANCE_FIRST;
}
