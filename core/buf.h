/*
 * The data of one read or write: a scatter list, usually over guest memory.
 *
 * A guest can be paused or reset while its requests wait for the NAS, and its memory then goes
 * away. The front end deals with that by pointing `iov` at other memory with the same contents.
 * So across a yield, keep offsets and never addresses. The one exception is I/O that is sure to
 * end soon, such as a local disk's: it may hold addresses while it holds a pin, and the front end
 * waits for it. Never pin across a wait for the network.
 *
 * The guest can also change the bytes at any moment: copy them before relying on them.
 */
#pragma once

#include "core/util.h"

#include <sys/uio.h>

#define FS_BUF_MAX_SEGMENTS 272 /* 1 MiB in pages, with room for ends that are not aligned */

struct fs_buf {
    struct iovec *iov;
    unsigned count;
    unsigned pins;
    size_t size; /* the sum of the segments */
};

/* A buffer over plain memory. It lives as long as the enclosing block. */
#define FS_BUF_FLAT(memory, length)                                                                \
    ((struct fs_buf){.iov = &(struct iovec){(void *)(memory), length}, .count = 1, .size = length})

/* The range must lie within the buffer. */
void fs_buf_put(const struct fs_buf *buf, size_t offset, const void *from, size_t size);
void fs_buf_get(const struct fs_buf *buf, size_t offset, void *to, size_t size);
void fs_buf_zero(const struct fs_buf *buf, size_t offset, size_t size);

/* Describes the range in `out`, which has room for buf->count segments. Returns how many. */
unsigned fs_buf_slice(const struct fs_buf *buf, size_t offset, size_t size, struct iovec *out);

/* Shrinks the buffer to the range, by editing its segments. For whoever owns them. */
void fs_buf_narrow(struct fs_buf *buf, size_t offset, size_t size);

static inline void fs_buf_pin(struct fs_buf *buf)
{
    buf->pins++;
}

static inline void fs_buf_unpin(struct fs_buf *buf)
{
    buf->pins--;
}
