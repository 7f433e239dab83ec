#include "core/sync.h"

#include "core/coro.h"
#include "core/timer.h"

struct waiter {
    struct list link;
    struct coro *coro;
};

static struct list *waiters(struct waitq *queue)
{
    if (!queue->waiters.next)
        list_init(&queue->waiters);
    return &queue->waiters;
}

bool waitq_wait_until(struct waitq *queue, uint64_t deadline, const char *why)
{
    struct waiter waiter = {.coro = coro_self()};
    list_append(waiters(queue), &waiter.link);
    while (coro_park_until(deadline, why) && !list_empty(&waiter.link))
        continue;
    bool woken = list_empty(&waiter.link);
    list_remove(&waiter.link);
    return woken;
}

void waitq_wait(struct waitq *queue, const char *why)
{
    waitq_wait_until(queue, NEVER, why);
}

bool waitq_wake_one(struct waitq *queue)
{
    struct waiter *waiter = list_pop(waiters(queue), struct waiter, link);
    if (waiter)
        coro_wake(waiter->coro);
    return waiter;
}

void waitq_wake_all(struct waitq *queue)
{
    while (waitq_wake_one(queue))
        continue;
}

void coro_mutex_lock(struct coro_mutex *mutex, const char *why)
{
    if (mutex->held)
        waitq_wait(&mutex->queue, why);
    mutex->held = true;
}

void coro_mutex_unlock(struct coro_mutex *mutex)
{
    mutex->held = waitq_wake_one(&mutex->queue);
}

static void leave_group(void *arg)
{
    struct coro_group *group = arg;
    if (!--group->running)
        waitq_wake_all(&group->queue);
}

void coro_group_spawn(struct coro_group *group, void (*run)(void *arg), void *arg)
{
    group->running++;
    coro_on_end(coro_spawn(run, arg), leave_group, group);
}

void coro_group_wait(struct coro_group *group, const char *why)
{
    while (group->running)
        waitq_wait(&group->queue, why);
}
