#include "core/vault.h"

#include "core/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The head has the first stretch of the file, and each area one of the others. */
#define STRETCH ((off_t)1 << 39)

VAULT_RECORD(struct vault_head, 144);

static off_t start_of(enum vault_area area)
{
    return (area + 1) * STRETCH;
}

static void *map(int fd, off_t offset, size_t size)
{
    int kind = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, kind | MAP_NORESERVE, fd, offset);
    if (memory == MAP_FAILED)
        return NULL;
    /* A core dump would fill the holes of a shared mapping. */
    if (fd >= 0)
        madvise(memory, size, MADV_DONTDUMP);
    return memory;
}

static int make_file(void)
{
    int fd = memfd_create("pvnfs-state", MFD_CLOEXEC);
    if (fd >= 0 && ftruncate(fd, start_of(VAULT_AREAS)) < 0)
        close_fd(&fd);
    return fd;
}

struct vault *vault_open(int fd)
{
    struct vault *vault = must_calloc(1, sizeof(*vault));
    vault->fd = fd < 0 ? make_file() : fd;
    vault->head = map(vault->fd, 0, sizeof(*vault->head));
    if (!vault->head)
        log_fatal("out of address space");
    vault->head->version = VAULT_VERSION;
    list_init(&vault->hooks);
    return vault;
}

void vault_close(struct vault *vault)
{
    if (!vault)
        return;
    munmap(vault->head, sizeof(*vault->head));
    close_fd(&vault->fd);
    kept_close(&vault->kept);
    free(vault);
}

void *vault_map(struct vault *vault, enum vault_area area, size_t size)
{
    if (size > (size_t)STRETCH)
        return NULL;
    return vault_lasts(vault) ? map(vault->fd, start_of(area), size) : map(-1, 0, size);
}

void *vault_map_record(struct vault *vault, enum vault_area area, size_t size)
{
    void *record = vault_map(vault, area, size);
    if (!record)
        log_fatal("out of address space");
    vault_grow(vault, area, size);
    return record;
}

void vault_discard(const struct vault *vault, void *pages, size_t size)
{
    madvise(pages, size, vault_lasts(vault) ? MADV_REMOVE : MADV_DONTNEED);
}

size_t vault_size(const struct vault *vault, enum vault_area area)
{
    return vault ? vault->head->sizes[area] : 0;
}

void vault_grow(struct vault *vault, enum vault_area area, size_t size)
{
    if (vault_lasts(vault) && size > vault->head->sizes[area])
        vault->head->sizes[area] = size;
    vault_order();
}

void vault_clear(struct vault *vault, enum vault_area first, enum vault_area last)
{
    if (!vault_lasts(vault))
        return;
    if (fallocate(vault->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start_of(first),
                  start_of(last) + STRETCH - start_of(first)) < 0)
        log_fatal("cannot clear a share's state: %s", strerror(errno));
    for (unsigned area = first; area <= last; area++)
        vault->head->sizes[area] = 0;
}

void vault_add_hook(struct vault *vault, struct vault_hook *hook)
{
    list_prepend(&vault->hooks, &hook->link);
}

void vault_remove_hook(struct vault_hook *hook)
{
    if (hook->link.next)
        list_remove(&hook->link);
}

void vault_resumed(struct vault *vault)
{
    vault->phase = VAULT_LIVE;
    for (struct vault_hook *hook; (hook = list_pop(&vault->hooks, struct vault_hook, link));)
        hook->resumed(hook);
}
