/* Ways for the coroutines of one thread to wait for each other. Zeroed is ready for use. */
#pragma once

#include "core/list.h"

/* Waiters in order of arrival. Use as `while (!condition) waitq_wait(...)`. */
struct waitq {
    struct list waiters;
};

YIELDS void waitq_wait(struct waitq *queue, const char *why);
/* Returns false if `deadline`, which may be NEVER, came first. */
YIELDS bool waitq_wait_until(struct waitq *queue, uint64_t deadline, const char *why);
/* Returns false if nobody was waiting. */
bool waitq_wake_one(struct waitq *queue);
void waitq_wake_all(struct waitq *queue);

/* Handed over in order of arrival. */
struct coro_mutex {
    struct waitq queue;
    bool held;
};

YIELDS void coro_mutex_lock(struct coro_mutex *mutex, const char *why);
void coro_mutex_unlock(struct coro_mutex *mutex);

/* Coroutines that somebody will wait for. */
struct coro_group {
    struct waitq queue;
    unsigned running;
};

void coro_group_spawn(struct coro_group *group, void (*run)(void *arg), void *arg);
YIELDS void coro_group_wait(struct coro_group *group, const char *why);
