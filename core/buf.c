#include "core/buf.h"

#include "core/tally.h"

#include <assert.h>
#include <string.h>

struct cursor {
    const struct iovec *segment;
    size_t skip, left;
};

static struct cursor start(const struct fs_buf *buf, size_t offset, size_t size)
{
    assert(offset <= buf->size && size <= buf->size - offset);
    return (struct cursor){buf->iov, offset, size};
}

static bool next(struct cursor *at, struct iovec *piece)
{
    if (!at->left)
        return false;
    for (; at->skip >= at->segment->iov_len; at->segment++)
        at->skip -= at->segment->iov_len;
    piece->iov_base = (char *)at->segment->iov_base + at->skip;
    piece->iov_len = MIN(at->segment->iov_len - at->skip, at->left);
    at->skip += piece->iov_len;
    at->left -= piece->iov_len;
    return true;
}

void fs_buf_put(const struct fs_buf *buf, size_t offset, const void *from, size_t size)
{
    struct iovec piece;
    tally_copy(size);
    for (struct cursor at = start(buf, offset, size); next(&at, &piece);) {
        memcpy(piece.iov_base, from, piece.iov_len);
        from = (const char *)from + piece.iov_len;
    }
}

void fs_buf_get(const struct fs_buf *buf, size_t offset, void *to, size_t size)
{
    struct iovec piece;
    tally_copy(size);
    for (struct cursor at = start(buf, offset, size); next(&at, &piece);) {
        memcpy(to, piece.iov_base, piece.iov_len);
        to = (char *)to + piece.iov_len;
    }
}

void fs_buf_zero(const struct fs_buf *buf, size_t offset, size_t size)
{
    struct iovec piece;
    for (struct cursor at = start(buf, offset, size); next(&at, &piece);)
        memset(piece.iov_base, 0, piece.iov_len);
}

unsigned fs_buf_slice(const struct fs_buf *buf, size_t offset, size_t size, struct iovec *out)
{
    unsigned count = 0;
    struct iovec piece;
    for (struct cursor at = start(buf, offset, size); next(&at, &piece);)
        out[count++] = piece;
    return count;
}

void fs_buf_narrow(struct fs_buf *buf, size_t offset, size_t size)
{
    struct iovec *first = buf->iov;
    unsigned count = 0;

    assert(offset <= buf->size && size <= buf->size - offset);
    if (size) {
        for (; offset >= first->iov_len; first++)
            offset -= first->iov_len;
        first->iov_base = (char *)first->iov_base + offset;
        first->iov_len -= offset;
    }
    for (size_t left = size; left; count++) {
        first[count].iov_len = MIN(first[count].iov_len, left);
        left -= first[count].iov_len;
    }
    buf->iov = first;
    buf->count = count;
    buf->size = size;
}
