/* The link, IP, TCP and UDP headers of one frame. */
#pragma once

#include "trace/capture/capture.h"

/* Bytes of which the capture may hold only the first part. */
struct span {
    const uint8_t *bytes;
    size_t captured, length;
};

/* Has no padding, so that it can be hashed and compared. */
struct flow {
    struct endpoint from, to;
};

struct packet {
    uint64_t time;
    struct flow flow;
    struct sender sender;
    uint8_t protocol;
    struct span payload;

    bool is_fragment, more_fragments;
    uint32_t fragment_id, fragment_offset;

    uint32_t sequence, acknowledged;
    uint8_t tcp_flags;
};

enum packet_verdict {
    PACKET_GOOD,
    PACKET_OTHER, /* not IP, or not TCP or UDP */
    PACKET_CUT,   /* inside its headers */
    PACKET_DAMAGED,
};

bool packet_knows_link(int link_type);

/* Reads up to the end of the IP headers. */
enum packet_verdict packet_read_network(struct packet *packet, int link_type, struct span frame);

/* Goes on to the end of the TCP or UDP header. */
enum packet_verdict packet_read_transport(struct packet *packet);

/* `size` is at most span->length. */
static inline void span_advance(struct span *span, size_t size)
{
    size_t present = MIN(size, span->captured);
    span->bytes += present;
    span->captured -= present;
    span->length -= size;
}

static inline struct flow flow_reversed(const struct flow *flow)
{
    return (struct flow){flow->to, flow->from};
}
