/* Small things that every file needs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

/* Those of <sys/param.h> evaluate an argument twice, and a clock then gives two answers. */
#undef MIN
#undef MAX
#define MIN(a, b) CHOOSE(a, <, b, __COUNTER__)
#define MAX(a, b) CHOOSE(a, >, b, __COUNTER__)
#define CHOOSE(a, beats, b, unique) CHOOSE_BETWEEN(a, beats, b, unique)
#define CHOOSE_BETWEEN(a, beats, b, unique)                                                        \
    ({                                                                                             \
        __typeof__((a) + (b)) left##unique = (a), right##unique = (b);                             \
        left##unique beats right##unique ? left##unique : right##unique;                           \
    })

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* Marks a function that may park its coroutine: shared state can change across a call to it. */
#define YIELDS

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

/* Durations and instants are nanoseconds on the monotonic clock. */
#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

uint64_t now_ns(void);

/* Starts to bring memory into the processor's cache. No address is wrong. */
static inline void prefetch(const void *start, size_t size)
{
    for (size_t at = 0; at < size; at += 64) {
        __builtin_prefetch((const char *)start + at);
        __asm__ volatile(""); /* or GCC drops a loop that seems to do nothing */
    }
}

/* For small allocations whose size no outsider controls: these abort when memory runs out. */
void *must_calloc(size_t count, size_t size) __attribute__((returns_nonnull, malloc));
void *must_realloc(void *old, size_t size) __attribute__((returns_nonnull));
char *must_strdup(const char *text) __attribute__((returns_nonnull, malloc));
char *must_printf(const char *format, ...) PRINTF(1, 2) __attribute__((returns_nonnull, malloc));

void random_bytes(void *out, size_t size);

/* Whether `path` is `directory` or lies below it. Both are as realpath(3) gives them. */
bool path_is_within(const char *path, const char *directory);

/* Scope-based cleanup: `AUTO_FREE char *p = ...;`, `AUTO_CLOSE int fd = ...;`. */
void free_pointer(void *pointer);
void close_fd(int *fd); /* does nothing if *fd is negative; leaves it -1 and errno as it was */
#define AUTO_FREE __attribute__((cleanup(free_pointer)))
#define AUTO_CLOSE __attribute__((cleanup(close_fd)))
