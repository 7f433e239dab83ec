#include "trace/capture/window.h"

#include <sys/mman.h>
#include <sys/stat.h>

#define STEP (2 * MIB)
#define STEPS_AHEAD 3

static void take(sem_t *semaphore)
{
    while (sem_wait(semaphore) < 0)
        continue;
}

static void unmap_until(struct window *window, size_t end)
{
    if (end > window->unmapped)
        munmap(window->bytes + window->unmapped, end - window->unmapped);
    window->unmapped = end;
}

/* Where the kernel cannot map ahead, the reader's faults do it. */
static void *keep_ahead(void *arg)
{
    struct window *window = arg;

    for (size_t at = 0; at < window->size; at += STEP) {
        take(&window->room);
        size_t passed = window->passed;
        if (passed == SIZE_MAX)
            break;
        unmap_until(window, passed - passed % STEP);
        madvise(window->bytes + at, MIN(STEP, window->size - at), MADV_POPULATE_READ);
        sem_post(&window->mapped);
    }
    return NULL;
}

bool window_open(struct window *window, int fd)
{
    struct stat file;

    if (fd < 0 || fstat(fd, &file) < 0 || !S_ISREG(file.st_mode))
        return false;
    size_t size = (size_t)file.st_size;
    *window = (struct window){mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0), size};
    if (window->bytes == MAP_FAILED)
        return false;
    if (size <= STEP) {
        window->ready = size;
        return true;
    }
    madvise(window->bytes, size, MADV_SEQUENTIAL);
    sem_init(&window->room, 0, STEPS_AHEAD);
    sem_init(&window->mapped, 0, 0);
    window->has_thread = pthread_create(&window->thread, NULL, keep_ahead, window) == 0;
    if (!window->has_thread)
        window_close(window);
    return window->has_thread;
}

void window_slide(struct window *window, size_t at, size_t end)
{
    window->passed = at;
    for (; window->ready < end; window->ready += STEP) {
        take(&window->mapped);
        sem_post(&window->room);
    }
}

void window_close(struct window *window)
{
    if (window->has_thread) {
        window->passed = SIZE_MAX;
        sem_post(&window->room);
        pthread_join(window->thread, NULL);
    }
    unmap_until(window, window->size);
}
