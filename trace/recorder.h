/* A recording on its way out of a share: a bounded queue that drops what does not fit. */
#pragma once

#include "core/sync.h"
#include "trace/codec.h"

#include <sys/uio.h>

#define RECORDER_BLOCKS 64

struct recorder {
    uint64_t began;
    uint64_t clock;               /* as it was last read */
    uint64_t operations, dropped; /* kept, and records of any kind that were not */
    struct waitq filled;          /* woken when a block is ready */

    uint64_t untold; /* dropped since the trace last said so */
    uint64_t sealed, taken;
    bool filling;
    struct trace_block block;
    size_t sizes[RECORDER_BLOCKS];
    uint8_t blocks[RECORDER_BLOCKS][TRACE_BLOCK_SIZE];
};

/* Release it with free. */
struct recorder *recorder_new(void);

/* Never waits. */
void recorder_add(struct recorder *recorder, const struct trace_event *event);

/* Makes what has been added so far ready, as far as there is room. */
void recorder_flush(struct recorder *recorder);

/* The oldest block that is ready, which stays until recorder_release. Empty if there is none. */
struct iovec recorder_peek(struct recorder *recorder);
void recorder_release(struct recorder *recorder);
