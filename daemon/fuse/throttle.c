#include "daemon/fuse/throttle.h"

#include "core/loop.h"

#include <limits.h>

#define BURST (100 * MILLISECOND) /* how much unused time a share can save up */
#define STALL SECOND
#define MEMORY 256 /* about how many units of a share's past count towards its part */

struct turn {
    struct list link;
    struct coro *coro;
    unsigned units;
};

static __thread struct {
    struct list busy;
    unsigned allowance; /* units that one share may have in progress */
    unsigned lead;      /* a share that has lately had more units than this may have only one */
    struct loop_task settle;
} worker;

static uint64_t time_for(uint64_t amount, uint64_t rate)
{
    return howmany(amount * SECOND, rate);
}

/* Returns when the booked time begins. */
static uint64_t book(uint64_t *booked, uint64_t amount, uint64_t rate)
{
    if (!rate || !amount)
        return 0;
    uint64_t start = MAX(*booked + BURST, loop_now()) - BURST;
    *booked = start + time_for(amount, rate);
    return start;
}

bool throttle_pace(struct throttle *throttle, size_t bytes)
{
    uint64_t by_count = book(&throttle->requests_booked, 1, throttle->limits.requests);
    uint64_t by_size = book(&throttle->bytes_booked, bytes, throttle->limits.bytes);
    uint64_t start = MAX(by_count, by_size);

    return start <= loop_now() ||
           !waitq_wait_until(&throttle->paced, start,
                             by_count > by_size ? "the share's max-iops"
                                                : "the share's max-bandwidth");
}

void throttle_refund(struct throttle *throttle, size_t bytes)
{
    if (throttle->limits.bytes)
        throttle->bytes_booked -=
            MIN(time_for(bytes, throttle->limits.bytes), throttle->bytes_booked);
}

void throttle_cancel(struct throttle *throttle)
{
    throttle->requests_booked = throttle->bytes_booked = 0;
    waitq_wake_all(&throttle->paced);
}

static bool is_stalled(const struct throttle *throttle)
{
    return loop_now() - throttle->last_progress > STALL;
}

/* The most that each can have, if those that want less leave the rest to the others. */
static unsigned find_allowance(void)
{
    for (unsigned allowance = 0;;) {
        unsigned shares = 0, hungry = 0, taken = 0;
        list_for_each (struct throttle, throttle, &worker.busy, link) {
            unsigned wanted = throttle->running + throttle->queued;
            if (is_stalled(throttle))
                continue;
            shares++;
            hungry += wanted > allowance;
            taken += wanted > allowance ? 0 : wanted;
        }
        if (shares < 2 || !hungry)
            return UINT_MAX;
        unsigned more = (FAIR_DEPTH - taken) / hungry;
        if (more == allowance)
            return allowance;
        allowance = more;
    }
}

/* A crowd has more in progress than a NAS takes in at once, and it may favour some connections. */
static unsigned find_lead(void)
{
    uint64_t sum = 0, count = 0;

    list_for_each (struct throttle, throttle, &worker.busy, link) {
        throttle->recent += throttle->finished;
        if (throttle->queued && !is_stalled(throttle)) {
            sum += throttle->recent;
            count++;
        }
    }
    if (sum > count * MEMORY) {
        list_for_each (struct throttle, throttle, &worker.busy, link)
            throttle->recent /= 2;
        sum /= 2;
    }
    return count ? (unsigned)(sum / count * 17 / 16) + FAIR_DEPTH_LEAST : UINT_MAX;
}

static bool has_room(const struct throttle *throttle)
{
    unsigned allowance = throttle->recent > worker.lead ? 1 : worker.allowance;
    return throttle->running < allowance || is_stalled(throttle);
}

/*
 * Finished requests make room only here, at the end of the loop's turn. So those that never wait,
 * such as reads of cached data, are shared out like the rest.
 */
static void settle(struct loop_task *task)
{
    unsigned allowance = find_allowance();

    worker.allowance = MAX(allowance, FAIR_DEPTH_LEAST);
    worker.lead = allowance < FAIR_DEPTH_LEAST ? find_lead() : UINT_MAX;
    list_for_each_safe (struct throttle, throttle, &worker.busy, link) {
        throttle->running -= throttle->finished;
        throttle->finished = 0;
        while (throttle->queued && has_room(throttle)) {
            struct turn *turn = container_of(list_shift(&throttle->queue), struct turn, link);
            throttle->queued -= turn->units;
            throttle->running += turn->units;
            coro_wake(turn->coro);
        }
        if (!throttle->running)
            list_remove(&throttle->link);
    }
}

static unsigned units_of(size_t bytes)
{
    return 1 + (unsigned)(bytes / FAIR_UNIT_BYTES);
}

void throttle_take_turn(struct throttle *throttle, size_t bytes)
{
    struct turn turn = {.coro = coro_self(), .units = units_of(bytes)};

    if (list_empty(&throttle->link)) {
        list_append(&worker.busy, &throttle->link);
        throttle->last_progress = loop_now();
    }
    loop_defer(&worker.settle);
    if (!throttle->queued && has_room(throttle)) {
        throttle->running += turn.units;
        return;
    }
    throttle->queued += turn.units;
    list_append(&throttle->queue, &turn.link);
    do
        coro_park("its turn among the shares");
    while (!list_empty(&turn.link));
}

void throttle_end_turn(struct throttle *throttle, size_t bytes)
{
    throttle->finished += units_of(bytes);
    throttle->last_progress = loop_now();
    loop_defer(&worker.settle);
}

void throttle_init(struct throttle *throttle, struct rate_limits limits)
{
    if (!worker.settle.run) {
        list_init(&worker.busy);
        worker.allowance = worker.lead = UINT_MAX;
        loop_task_init(&worker.settle, settle);
    }
    *throttle = (struct throttle){.limits = limits};
    list_init(&throttle->link);
    list_init(&throttle->queue);
}

void throttle_destroy(struct throttle *throttle)
{
    list_remove(&throttle->link);
}
