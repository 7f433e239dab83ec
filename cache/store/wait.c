#include "cache/store/wait.h"

#include "core/loop.h"
#include "core/timer.h"

struct waiter {
    struct list link;
    struct loop *loop;
    struct coro *coro;
    struct loop_task task;
    bool woken; /* belongs to the waiter's thread */
};

static void deliver(struct loop_task *task)
{
    struct waiter *waiter = container_of(task, struct waiter, task);
    waiter->woken = true;
    coro_wake(waiter->coro);
}

static YIELDS void doze(struct waiter *waiter, pthread_mutex_t *lock, uint64_t deadline,
                        const char *why)
{
    pthread_mutex_unlock(lock);
    while (!waiter->woken && coro_park_until(deadline, why))
        continue;
    pthread_mutex_lock(lock);
}

bool shared_wait(struct list *queue, pthread_mutex_t *lock, uint64_t deadline, const char *why)
{
    struct waiter waiter = {.loop = loop_self(), .coro = coro_self()};

    loop_task_init(&waiter.task, deliver);
    list_append(queue, &waiter.link);
    doze(&waiter, lock, deadline, why);
    bool late = !list_empty(&waiter.link);
    list_remove(&waiter.link);
    /* The task is on its way, and lies on this stack. */
    if (!late && !waiter.woken)
        doze(&waiter, lock, NEVER, why);
    return !late;
}

void shared_wake_all(struct list *queue)
{
    for (struct waiter *waiter; (waiter = list_pop(queue, struct waiter, link));) {
        if (waiter->loop == loop_self())
            deliver(&waiter->task);
        else
            loop_post(waiter->loop, &waiter->task);
    }
}
