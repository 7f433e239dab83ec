#include "trace/capture/stream.h"

#include <stdlib.h>

#define LAST_FRAGMENT 0x80000000U
#define FRAGMENT_MAX (TRACE_IO_MAX + 64 * KIB)

/* Only a listing is long without being file data. When heads take too much, each gets the least. */
#define HEAD_LEAST (2 * KIB)
#define SMALL_MESSAGE (8 * KIB)
#define HEAD_OF_LISTING (MIB + 4 * KIB)
#define HEADS_MAX (32 * MIB)

static void hand_on(struct streams *all, struct stream *stream, const uint8_t *head,
                    size_t head_size, uint64_t time)
{
    struct message message = {
        .flow = stream->flow,
        .sender = stream->sender,
        .first_time = stream->first_time,
        .last_time = time,
        .head = head,
        .head_size = head_size,
        .tail = stream->tail,
        .tail_size = stream->tail_size,
        .size = stream->size,
    };
    enum rpc_verdict verdict = head ? rpc_take(all->rpc, &message) : RPC_NOT_RPC;

    stream->carries_nfs |= verdict == RPC_NFS;
    if (verdict == RPC_NOT_RPC) {
        stream->skipped_bytes += head_size;
        stream->in_step = false;
    }
    stream->size = stream->tail_size = 0;
}

static void end_message(struct streams *all, struct stream *stream, uint64_t time)
{
    hand_on(all, stream, stream->head, stream->head_size, time);
    free(stream->head);
    all->kept -= stream->head_room;
    stream->head = NULL;
    stream->head_size = stream->head_room = 0;
}

void stream_break(struct streams *all, struct stream *stream, uint64_t time)
{
    if (stream->size) {
        stream->size += stream->fragment_left;
        stream->tail_size = 0;
        end_message(all, stream, time);
    }
    stream->in_step = false;
    stream->seen_size = stream->fragment_left = 0;
}

static size_t head_limit(const struct streams *all, const struct stream *stream,
                         const uint8_t *bytes, size_t size)
{
    const uint8_t *start = stream->head_size >= 8 ? stream->head : NULL;

    if (!stream->head_size && size >= 8)
        start = bytes;
    if (all->kept > HEADS_MAX)
        return MAX(HEAD_LEAST, stream->head_room);
    if (!start || stream->size + stream->fragment_left <= SMALL_MESSAGE)
        return SMALL_MESSAGE;
    return rpc_awaits_listing(all->rpc, &stream->flow, start) ? HEAD_OF_LISTING : HEAD_LEAST;
}

static void keep_head(struct streams *all, struct stream *stream, const uint8_t *bytes, size_t size)
{
    size_t most = head_limit(all, stream, bytes, size);

    size = MIN(size, most - MIN(most, stream->head_size));
    if (!size)
        return;
    if (stream->head_size + size > stream->head_room) {
        size_t room =
            MIN(most, MAX(stream->head_size + stream->fragment_left, 2 * stream->head_room));
        stream->head = must_realloc(stream->head, room);
        all->kept += room - stream->head_room;
        stream->head_room = room;
    }
    memcpy(stream->head + stream->head_size, bytes, size);
    stream->head_size += size;
}

static void keep_tail(struct stream *stream, const uint8_t *bytes, size_t size)
{
    size_t fresh = MIN(size, STREAM_TAIL), old = MIN(stream->tail_size, STREAM_TAIL - fresh);
    memmove(stream->tail, stream->tail + stream->tail_size - old, old);
    memcpy(stream->tail + old, bytes + size - fresh, fresh);
    stream->tail_size = old + fresh;
}

static void take_body(struct streams *all, struct stream *stream, struct span *span, uint64_t time)
{
    size_t size = MIN(stream->fragment_left, span->captured ?: span->length);

    /* A message that is all in one segment is read where it lies. */
    if (!stream->size && stream->last_fragment && stream->fragment_left <= span->captured) {
        stream->size = size;
        stream->fragment_left = 0;
        hand_on(all, stream, span->bytes, size, time);
        span_advance(span, size);
        return;
    }
    if (!span->captured) {
        stream->tail_size = 0;
    } else {
        if (stream->head_size == stream->size)
            keep_head(all, stream, span->bytes, size);
        if (stream->fragment_left - size >= STREAM_TAIL)
            stream->tail_size = 0;
        else if (stream->head_size < stream->size + size)
            keep_tail(stream, span->bytes, size);
    }
    span_advance(span, size);
    stream->size += size;
    stream->fragment_left -= size;
    if (stream->fragment_left)
        return;
    if (stream->last_fragment)
        end_message(all, stream, time);
    else if (stream->size > FRAGMENT_MAX)
        stream_break(all, stream, time);
}

static void take_mark(struct streams *all, struct stream *stream, struct span *span, uint64_t time)
{
    size_t size = MIN(4 - stream->seen_size, span->captured);

    if (!stream->seen_size && !stream->size)
        stream->first_time = time;
    memcpy(stream->seen + stream->seen_size, span->bytes, size);
    span_advance(span, size);
    if ((stream->seen_size += size) < 4)
        return;

    uint32_t mark = xdr_load_u32(stream->seen);
    stream->seen_size = 0;
    if ((mark & ~LAST_FRAGMENT) > FRAGMENT_MAX) {
        stream->skipped_bytes += 4;
        stream_break(all, stream, time);
        return;
    }
    stream->fragment_left = mark & ~LAST_FRAGMENT;
    stream->last_fragment = mark & LAST_FRAGMENT;
    if (stream->last_fragment && !stream->fragment_left)
        end_message(all, stream, time);
}

static bool starts_message(struct streams *all, const struct stream *stream, const uint8_t *bytes)
{
    uint32_t size = xdr_load_u32(bytes) & ~LAST_FRAGMENT;
    return size >= RPC_PROBE && size <= FRAGMENT_MAX &&
           rpc_recognizes(all->rpc, &stream->flow, bytes + 4);
}

/* A call and a reply both have 0 or 1 in their third word, which rules out most places at once. */
static size_t search(struct streams *all, const struct stream *stream, const uint8_t *bytes,
                     size_t size)
{
    for (size_t at = 0; at + STREAM_PROBE <= size; at++) {
        if (xdr_load_u32(bytes + at + 8) <= RPC_REPLY && starts_message(all, stream, bytes + at))
            return at;
    }
    return size;
}

static void step(struct streams *all, struct stream *stream, struct span *span, uint64_t time)
{
    if (stream->fragment_left)
        take_body(all, stream, span, time);
    else
        take_mark(all, stream, span, time);
}

/* A message may start in the last bytes of the segment before, which `seen` holds. */
static void find_place(struct streams *all, struct stream *stream, struct span *span, uint64_t time)
{
    uint8_t joint[2 * STREAM_PROBE];
    size_t old = stream->seen_size, fresh = MIN(span->captured, STREAM_PROBE - 1);

    memcpy(mempcpy(joint, stream->seen, old), span->bytes, fresh);
    size_t at = search(all, stream, joint, old + fresh);
    if (at < old) {
        struct span start = {joint + at, old - at, old - at};
        stream->skipped_bytes -= start.length;
        stream->seen_size = 0;
        stream->in_step = true;
        while (start.length)
            step(all, stream, &start, time);
        return;
    }

    at = search(all, stream, span->bytes, span->captured);
    stream->in_step = at < span->captured;
    stream->seen_size = stream->in_step ? 0 : MIN(old + at, STREAM_PROBE - 1);
    memcpy(stream->seen,
           (at >= STREAM_PROBE ? span->bytes + at : joint + old + at) - stream->seen_size,
           stream->seen_size);
    stream->skipped_bytes += at;
    span_advance(span, at);
}

void stream_feed(struct streams *all, struct stream *stream, struct span span, uint64_t time)
{
    while (span.length) {
        if (!span.captured && !stream->fragment_left) {
            stream_break(all, stream, time);
            return;
        }
        if (stream->in_step)
            step(all, stream, &span, time);
        else
            find_place(all, stream, &span, time);
    }
}
