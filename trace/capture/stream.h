/* Cuts one direction of a TCP connection into RPC messages, and finds its place again after a loss.
 */
#pragma once

#include "trace/capture/rpc.h"

#define STREAM_TAIL 512
#define STREAM_PROBE (4 + RPC_PROBE) /* a record mark, and enough to know a message by */

/* Zeroed, with `flow` set, is a stream whose place is unknown. */
struct stream {
    struct flow flow;
    struct sender sender;
    bool in_step, carries_nfs;
    uint64_t lost_bytes, skipped_bytes;

    /* Out of step: the last bytes seen. In step: the part of a record mark seen so far. */
    uint8_t seen[STREAM_PROBE];
    size_t seen_size;

    size_t fragment_left; /* 0 between fragments */
    bool last_fragment;
    uint64_t first_time;
    size_t size; /* of the message so far, with its holes */
    uint8_t *head;
    size_t head_size, head_room, tail_size;
    uint8_t tail[STREAM_TAIL];
};

/* What every stream shares. */
struct streams {
    struct rpc *rpc;
    size_t kept; /* bytes in heads */
};

/* The next bytes of the stream. Those that were not captured are a hole. */
void stream_feed(struct streams *all, struct stream *stream, struct span span, uint64_t time);

/* Hands on what there is of the current message, and forgets the stream's place. */
void stream_break(struct streams *all, struct stream *stream, uint64_t time);
