#include "guest-driver/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define CACHE_LINE ((size_t)64)

int driver_memory_open(struct driver_memory *memory, size_t size)
{
    *memory = (struct driver_memory){.size = size};
    memory->fd = memfd_create(DRIVER_MEMORY_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory->fd < 0 || ftruncate(memory->fd, (off_t)size) < 0 ||
        fcntl(memory->fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return -errno;

    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory->fd, 0);
    if (base == MAP_FAILED)
        return -errno;
    memory->base = base;
    return 0;
}

void driver_memory_close(struct driver_memory *memory)
{
    if (memory->base)
        munmap(memory->base, memory->size);
    close_fd(&memory->fd);
}

void *driver_memory_take(struct driver_memory *memory, size_t size)
{
    size_t start = roundup(memory->used, size >= DRIVER_PAGE_SIZE ? DRIVER_PAGE_SIZE : CACHE_LINE);
    if (start > memory->size || size > memory->size - start)
        return NULL;
    memory->used = start + size;
    return memory->base + start;
}
