/*
 * What the load generator drives: one scratch file or one disk, by one of three paths. A lane is
 * one request at a time, with a buffer of its own. Everything here runs in a coroutine.
 */
#pragma once

#include "core/error.h"
#include "guest-driver/driver.h"

#define TARGET_MAX_LANES 1024
#define TARGET_BUFFER_SIZE MIB
#define TARGET_SECTOR_SIZE 512
#define TARGET_FILE_NAME "data"

struct target_options {
    const char *address; /* a socket's path, or a SOURCE */
    uint64_t size;       /* how much will be written */
    uint64_t patience;   /* for one request */
    unsigned workers,
        depth;      /* worker N has the Nth `depth` lanes, and a queue if there are enough */
    bool overwrite; /* a disk that holds data */
    const char *credentials; /* these three are for an SMB SOURCE */
    bool sign, seal;
    const char *file; /* a file at the top that exists, in place of a scratch file */
};

struct target {
    const struct target_ops *ops;
    uint8_t *buffers;
    size_t max_io;
    struct driver *driver; /* NULL on the direct path */
    bool broken;           /* every request from now on fails */
};

struct target_ops {
    /* Between the lane's buffer and the file. Returns the bytes moved, or -errno. */
    YIELDS ssize_t (*transfer)(struct target *target, unsigned lane, bool write, size_t size,
                               uint64_t offset);
    YIELDS int (*sync)(struct target *target);
    /* Removes what the run left, and frees the target. A failure says what remains. */
    YIELDS int (*close)(struct target *target, struct error *error);
    YIELDS int (*reopen)(struct target *target); /* only on virtio-fs */
};

/* Whenever one of these sets `out`, even if it then fails, the target must be closed. */
typedef YIELDS int target_open_fn(const struct target_options *options, struct target **out,
                                  struct error *error);
target_open_fn target_open_virtiofs, target_open_blk, target_open_direct;

static inline uint8_t *target_buffer(const struct target *target, unsigned lane)
{
    return target->buffers + (size_t)lane * TARGET_BUFFER_SIZE;
}
