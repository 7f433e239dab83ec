#include "core/util.h"

#include "core/log.h"
#include "core/tally.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

__thread struct tally tally;

uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static void *must(void *memory)
{
    if (!memory)
        log_fatal("out of memory");
    return memory;
}

void *must_calloc(size_t count, size_t size)
{
    return must(calloc(MAX(count, 1), MAX(size, 1)));
}

void *must_realloc(void *old, size_t size)
{
    return must(realloc(old, MAX(size, 1)));
}

char *must_strdup(const char *text)
{
    return must(strdup(text));
}

char *must_printf(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return must(length < 0 ? NULL : text);
}

void random_bytes(void *out, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = getrandom((char *)out + done, size - done, 0);
        if (got < 0 && errno != EINTR)
            log_fatal("cannot get random bytes: %s", strerror(errno));
        done += got > 0 ? (size_t)got : 0;
    }
}

bool path_is_within(const char *path, const char *directory)
{
    size_t length = strcmp(directory, "/") ? strlen(directory) : 0;
    return !strncmp(path, directory, length) && (!path[length] || path[length] == '/');
}

void free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}
