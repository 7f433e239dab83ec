#include "core/timer.h"

#include "core/coro.h"

#include <stdlib.h>
#include <time.h>

/* A binary heap with the earliest deadline at index 1. */
static __thread struct {
    struct timer **at;
    size_t count, room;
} heap;

static void put(struct timer *timer, size_t place)
{
    heap.at[place] = timer;
    timer->place = place;
}

/* Puts `timer` where it belongs, starting from a hole at `place`. */
static void settle(struct timer *timer, size_t place)
{
    for (; place > 1 && heap.at[place / 2]->deadline > timer->deadline; place /= 2)
        put(heap.at[place / 2], place);
    for (size_t child; (child = 2 * place) <= heap.count; place = child) {
        if (child < heap.count && heap.at[child + 1]->deadline < heap.at[child]->deadline)
            child++;
        if (heap.at[child]->deadline >= timer->deadline)
            break;
        put(heap.at[child], place);
    }
    put(timer, place);
}

void timer_start(struct timer *timer, uint64_t deadline)
{
    if (!timer->place) {
        timer->place = ++heap.count;
        if (heap.count >= heap.room) {
            heap.room = MAX(64, 2 * heap.room);
            heap.at = must_realloc(heap.at, heap.room * sizeof(struct timer *));
        }
    }
    timer->deadline = deadline;
    settle(timer, timer->place);
}

void timer_stop(struct timer *timer)
{
    if (!timer->place)
        return;
    struct timer *last = heap.at[heap.count--];
    if (last != timer)
        settle(last, timer->place);
    timer->place = 0;
}

uint64_t timers_next(void)
{
    return heap.count ? heap.at[1]->deadline : NEVER;
}

bool timers_run(uint64_t now)
{
    bool fired = false;
    for (; timers_next() <= now; fired = true) {
        struct timer *timer = heap.at[1];
        timer_stop(timer);
        timer->fire(timer);
    }
    return fired;
}

void timers_thread_end(void)
{
    free(heap.at);
    heap.at = NULL;
    heap.count = heap.room = 0;
}

struct alarm {
    struct timer timer;
    struct coro *coro;
};

static void ring_alarm(struct timer *timer)
{
    coro_wake(container_of(timer, struct alarm, timer)->coro);
}

bool coro_park_until(uint64_t deadline, const char *why)
{
    if (deadline == NEVER) {
        coro_park(why);
        return true;
    }
    struct alarm alarm = {.timer.fire = ring_alarm, .coro = coro_self()};
    timer_start(&alarm.timer, deadline);
    coro_park(why);
    bool in_time = timer_running(&alarm.timer);
    timer_stop(&alarm.timer);
    return in_time;
}

void coro_sleep(uint64_t duration, const char *why)
{
    uint64_t deadline = now_ns() + duration;
    while (coro_park_until(deadline, why))
        continue;
}

uint64_t host_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}
