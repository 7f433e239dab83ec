/*
 * A file that is read once, in order, through memory. Mapping and unmapping its pages costs nearly
 * as much as all of an import's own work, so a thread does both, a few steps ahead and behind.
 */
#pragma once

#include "core/util.h"

#include <pthread.h>
#include <semaphore.h>

struct window {
    uint8_t *bytes;
    size_t size;
    size_t ready; /* the reader has been told of the pages up to here */

    bool has_thread;
    pthread_t thread;
    sem_t room, mapped;
    _Atomic size_t passed; /* the reader needs nothing before this; SIZE_MAX once it has left */
    size_t unmapped;       /* the thread's */
};

/* False if it is not a plain file, or cannot be mapped. */
bool window_open(struct window *window, int fd);
void window_close(struct window *window);

void window_slide(struct window *window, size_t at, size_t end);

/* NULL if the file ends too soon. The bytes before `at` are gone for good. */
static inline const uint8_t *window_get(struct window *window, size_t at, size_t size)
{
    if (at > window->size || size > window->size - at)
        return NULL;
    if (at + size > window->ready)
        window_slide(window, at, at + size);
    return window->bytes + at;
}
