/* A condition variable for coroutines on any threads. The queue is a list that `lock` guards. */
#pragma once

#include "core/list.h"

#include <pthread.h>

/* Lets go of `lock` meanwhile. Returns false if `deadline`, which may be NEVER, came first. */
YIELDS bool shared_wait(struct list *queue, pthread_mutex_t *lock, uint64_t deadline,
                        const char *why);
void shared_wake_all(struct list *queue);
