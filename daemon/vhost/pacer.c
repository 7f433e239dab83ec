#include "daemon/vhost/pacer.h"

void pacer_note_request(struct pacer *pacer, uint64_t now)
{
    if (!pacer->interrupted_at)
        return;
    uint64_t sample = MIN(now - pacer->interrupted_at, 2 * PACER_DELAY_MAX);
    pacer->turnaround = (7 * pacer->turnaround + sample) / 8;
    pacer->interrupted_at = 0;
}

uint64_t pacer_add_replies(struct pacer *pacer, unsigned count, unsigned still_in_progress)
{
    pacer->gained |= pacer->delayed && count;
    pacer->unannounced += count;
    if (pacer->rest || !still_in_progress)
        return 0;
    pacer->delayed = true;
    return MIN((still_in_progress >= PACER_DEEP ? 6 : 2) * pacer->turnaround, PACER_DELAY_MAX);
}

/* A delay gains nothing beside requests that take long, such as waits for locks. */
void pacer_note_interrupt(struct pacer *pacer, uint64_t now)
{
    if (pacer->delayed) {
        pacer->misses = pacer->gained ? 0 : MIN(pacer->misses + 1, PACER_MISSES);
        pacer->rest = pacer->misses == PACER_MISSES ? PACER_REST : 0;
    } else if (pacer->rest) {
        pacer->rest--;
    }
    pacer->unannounced = 0;
    pacer->delayed = pacer->gained = false;
    pacer->interrupted_at = now;
}
