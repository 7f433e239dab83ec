/* The guest's memory: one shared file, handed out in pieces that are never given back. */
#pragma once

#include "core/util.h"

#define DRIVER_PAGE_SIZE (4 * KIB)
#define DRIVER_MEMORY_NAME "guest-memory" /* as /proc shows it */

/* The guest address of the first byte. It is not 0, so that a device must translate. */
#define DRIVER_MEMORY_START (1 * MIB)

struct driver_memory {
    uint8_t *base;
    size_t size, used;
    int fd;
};

/* Returns 0 or -errno. Only pages that are touched cost memory. */
int driver_memory_open(struct driver_memory *memory, size_t size);
void driver_memory_close(struct driver_memory *memory);

/* Zeroed, and aligned to a page if it is that large. NULL when there is no room. */
void *driver_memory_take(struct driver_memory *memory, size_t size);

static inline uint64_t driver_address(const struct driver_memory *memory, const void *pointer)
{
    return DRIVER_MEMORY_START + (uint64_t)((const uint8_t *)pointer - memory->base);
}
