/*
 * Persistent memory, or any file, mapped by libpmem2. Failing media, a full file system and a file
 * cut short all show as SIGBUS, which becomes -EIO here.
 */
#include "cache/store/medium.h"
#include "core/tally.h"

#include <errno.h>
#include <libpmem2.h>
#include <linux/magic.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#define CALL_SIZE (32 * KIB)

struct pmem {
    struct medium medium;
    struct pmem2_map *map;
    uint8_t *memory;
    pmem2_memcpy_fn persist; /* NULL if stores need the kernel to make them stable */
    bool in_memory;          /* there is nothing to make them stable on */
    int fd;
};

struct rescue {
    sigjmp_buf place;
    const struct pmem *pmem;
};

static __thread struct rescue *volatile rescue;
static struct sigaction earlier;

/* A fault in a guest's memory is not the device's. */
static void on_bus_error(int number, siginfo_t *info, void *context)
{
    if (rescue &&
        (uintptr_t)info->si_addr - (uintptr_t)rescue->pmem->memory < rescue->pmem->medium.size)
        siglongjmp(rescue->place, 1);
    if (earlier.sa_flags & SA_SIGINFO) {
        earlier.sa_sigaction(number, info, context);
    } else {
        sigaction(SIGBUS, &earlier, NULL);
        raise(SIGBUS);
    }
}

static void catch_bus_errors(void)
{
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_NODEFER};
    sigaction(SIGBUS, &action, &earlier);
}

static struct pmem *pmem_of(struct medium *medium)
{
    return container_of(medium, struct pmem, medium);
}

static int pmem_visit(struct medium *medium, void (*look)(const uint8_t *memory, void *arg),
                      void *arg)
{
    struct rescue here;

    here.pmem = pmem_of(medium);
    if (sigsetjmp(here.place, 0)) {
        rescue = NULL;
        return -EIO;
    }
    rescue = &here;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    look(here.pmem->memory, arg);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    rescue = NULL;
    return 0;
}

struct copy {
    void *to;
    const void *from;
    size_t size;
    pmem2_memcpy_fn persist;
};

static void run_copy(const uint8_t *memory, void *arg)
{
    const struct copy *copy = arg;

    tally_copy(copy->size);
    if (copy->persist)
        copy->persist(copy->to, copy->from, copy->size, PMEM2_F_MEM_NONTEMPORAL);
    else
        memcpy(copy->to, copy->from, copy->size);
}

static int pmem_read(struct medium *medium, void *to, size_t size, uint64_t offset)
{
    return pmem_visit(medium, run_copy, &(struct copy){to, pmem_of(medium)->memory + offset, size});
}

/* The kernel fills a page of tmpfs in a fifth of the time that it takes to clear it and map it. */
static bool write_by_call(const struct pmem *pmem, const struct iovec *from, unsigned count,
                          uint64_t offset)
{
    struct stat status;
    size_t size = 0;

    for (unsigned i = 0; i < count; i++)
        size += from[i].iov_len;
    if (size < CALL_SIZE)
        return false;
    tally.system_calls += 2;
    /* It would also extend a file that has been cut short, and so hide that. */
    return !fstat(pmem->fd, &status) && (uint64_t)status.st_size >= pmem->medium.size &&
           pwritev(pmem->fd, from, (int)count, (off_t)offset) == (ssize_t)size;
}

static int pmem_write(struct medium *medium, const struct iovec *from, unsigned count,
                      uint64_t offset)
{
    struct pmem *pmem = pmem_of(medium);
    int result = 0;

    if (pmem->in_memory && !pmem->persist && write_by_call(pmem, from, count, offset))
        return 0;
    for (unsigned i = 0; i < count && !result; offset += from[i++].iov_len) {
        struct copy copy = {pmem->memory + offset, from[i].iov_base, from[i].iov_len,
                            pmem->persist};
        result = pmem_visit(medium, run_copy, &copy);
    }
    return result;
}

static int pmem_flush(struct medium *medium)
{
    struct pmem *pmem = pmem_of(medium);
    return pmem->persist || pmem->in_memory ? 0 : medium_sync_fd(pmem->fd);
}

static void pmem_close(struct medium *medium)
{
    pmem2_map_delete(&pmem_of(medium)->map);
    free(pmem_of(medium));
}

static int map(int fd, uint64_t size, struct pmem2_map **out)
{
    struct pmem2_config *config = NULL;
    struct pmem2_source *source = NULL;

    int result = pmem2_config_new(&config);
    result = result ?: pmem2_config_set_required_store_granularity(config, PMEM2_GRANULARITY_PAGE);
    result = result ?: pmem2_config_set_length(config, size);
    result = result ?: pmem2_source_from_fd(&source, fd);
    result = result ?: pmem2_map_new(out, config, source);
    if (source)
        pmem2_source_delete(&source);
    if (config)
        pmem2_config_delete(&config);
    return result;
}

int medium_pmem(int fd, uint64_t size, struct medium **out, struct error *error)
{
    static const struct medium_ops ops = {pmem_read, pmem_write, pmem_flush, pmem_close,
                                          pmem_visit};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct pmem2_map *mapping;

    if (map(fd, size, &mapping))
        return error_set(error, -EINVAL, "%s", pmem2_errormsg());
    pthread_once(&once, catch_bus_errors);

    struct pmem *pmem = must_calloc(1, sizeof(*pmem));
    pmem->medium = (struct medium){&ops, "pmem", size, true};
    pmem->map = mapping;
    pmem->memory = pmem2_map_get_address(mapping);
    pmem->medium.memory = pmem->memory;
    pmem->fd = fd;
    pmem->in_memory = medium_in_memory(fd);
    if (pmem2_map_get_store_granularity(mapping) != PMEM2_GRANULARITY_PAGE)
        pmem->persist = pmem2_get_memcpy_fn(mapping);
    madvise(pmem->memory, size, MADV_DONTDUMP);
    *out = &pmem->medium;
    return 0;
}

bool medium_in_memory(int fd)
{
    struct stat status;
    struct statfs volume;
    return !fstat(fd, &status) && S_ISREG(status.st_mode) && !fstatfs(fd, &volume) &&
           volume.f_type == TMPFS_MAGIC;
}
