/* What a store lies on. Any thread with a loop may use it. */
#pragma once

#include "core/error.h"

#include <sys/uio.h>

enum medium_io {
    MEDIUM_IO_AUTO, /* mapped for persistent memory and tmpfs, else direct */
    MEDIUM_IO_DIRECT,
    MEDIUM_IO_PMEM,
};

struct medium {
    const struct medium_ops *ops;
    const char *io; /* "direct", "buffered" or "pmem" */
    uint64_t size;
    bool immediate;        /* reads and writes never yield */
    const uint8_t *memory; /* of an immediate one, or NULL; only to prefetch from: see `visit` */
};

/* Addresses, sizes and offsets are multiples of 4096. Each returns 0 or a negative errno. */
struct medium_ops {
    YIELDS int (*read)(struct medium *medium, void *to, size_t size, uint64_t offset);
    YIELDS int (*write)(struct medium *medium, const struct iovec *from, unsigned count,
                        uint64_t offset);
    /* Makes stable every write that has returned. */
    YIELDS int (*flush)(struct medium *medium);
    void (*close)(struct medium *medium);
    /*
     * Only an immediate one has this. It calls `look` with the device's own memory. If that cannot
     * be read, the call is cut off where it stands, so it must hold no lock or other resource.
     */
    int (*visit)(struct medium *medium, void (*look)(const uint8_t *memory, void *arg), void *arg);
};

/* The descriptor stays the caller's, and must outlive the device. */
struct medium *medium_direct(int fd, uint64_t size);
int medium_pmem(int fd, uint64_t size, struct medium **out, struct error *error);

YIELDS int medium_sync_fd(int fd);
bool medium_in_memory(int fd); /* a file on tmpfs */
