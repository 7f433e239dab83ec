/*
 * An RPC message as far as it was captured and kept: its head and its tail. What lies between is
 * file data as a rule, so a decoder can step over it and still read what follows.
 */
#pragma once

#include "proto/xdr.h"
#include "trace/capture/packet.h"

struct message {
    struct flow flow;
    struct sender sender;
    bool over_udp;
    uint64_t first_time, last_time;
    const uint8_t *head, *tail;
    size_t head_size, tail_size, size;
};

struct cursor {
    struct xdr_in in;
    const struct message *message;
};

static inline struct cursor cursor_over(const struct message *message)
{
    return (struct cursor){xdr_in_over(message->head, message->head_size), message};
}

/* Steps over `size` bytes and their padding, which need not have been kept. */
static inline void cursor_skip(struct cursor *cursor, size_t size)
{
    const struct message *message = cursor->message;
    struct xdr_in *in = &cursor->in;

    size = XDR_PADDED(size);
    if (in->failed || size <= xdr_left(in) || in->end != message->head + message->head_size) {
        xdr_take(in, size);
        return;
    }
    size_t to = (size_t)(in->at - message->head) + size;
    if (to > message->size) {
        xdr_fail(in);
        return;
    }
    size_t left = message->size - to;
    if (left && left <= message->tail_size)
        *in = xdr_in_over(message->tail + message->tail_size - left, left);
    else
        in->at = in->end;
}
