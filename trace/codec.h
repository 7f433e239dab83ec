/* The bytes of a trace: a header, blocks of records, and an empty block. No I/O. */
#pragma once

#include "core/error.h"
#include "trace/event.h"

#define TRACE_MAGIC "PVNFSTRC"
#define TRACE_VERSION 1
#define TRACE_HEADER_SIZE 32
#define TRACE_BLOCK_SIZE (64 * KIB) /* at most, with its frame */
#define TRACE_FRAME_SIZE 12

enum trace_kind {
    TRACE_IMPORTED = 1 << 0,
    TRACE_ANONYMOUS = 1 << 1,
};

struct trace_header {
    uint32_t kind;  /* enum trace_kind */
    uint64_t began; /* nanoseconds since 1970, or 0 */
};

void trace_header_encode(const struct trace_header *header, uint8_t out[TRACE_HEADER_SIZE]);
/* `size` is how much of the header there is. The error reads on from a file's name. */
int trace_header_decode(const uint8_t *bytes, size_t size, struct trace_header *out,
                        struct error *error);

enum {
    TRACE_RECENT_IDS = 128
};

/* A block that is being written or read. A record is stored as its difference from earlier ones. */
struct trace_block {
    uint8_t *bytes;
    size_t at, size;
    uint64_t start, latency;
    uint64_t ids[TRACE_RECENT_IDS];
    uint64_t last[TRACE_OPS][TRACE_FIELDS];
};

/* To write, `size` is TRACE_BLOCK_SIZE. To read, it is what trace_frame_size gave. */
void trace_block_begin(struct trace_block *block, uint8_t *bytes, size_t size);

static inline bool trace_block_empty(const struct trace_block *block)
{
    return block->at == TRACE_FRAME_SIZE;
}

/* False if the block is full. */
bool trace_block_put(struct trace_block *block, const struct trace_event *event);

/* Returns 1, 0 at the end of the block, or -EBADMSG. The names lie in the block. */
int trace_block_get(struct trace_block *block, struct trace_event *event);

/* Fills in the frame of the trace's `number`th block, which has `size` bytes with that frame. */
void trace_frame_seal(uint8_t *bytes, size_t size, uint64_t number);

/* The size of the block that starts with this frame, or 0 if no block has such a size. */
size_t trace_frame_size(const uint8_t frame[TRACE_FRAME_SIZE]);
bool trace_frame_intact(const uint8_t *bytes, size_t size, uint64_t number);
