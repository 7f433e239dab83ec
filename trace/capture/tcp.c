/*
 * A segment that comes after a gap is held, because the gap may be a loss on the network, which
 * the sender will repair. Once the receiver acknowledges what lies beyond the gap, it was only the
 * capture that missed it, and the stream goes on with a hole.
 */
#include "trace/capture/tcp.h"

#include "core/hash.h"
#include "core/list.h"
#include "trace/capture/stream.h"

#include <netinet/tcp.h>
#include <stdlib.h>

#define CONNECTIONS_MAX 16384
#define HELD_MAX (32 * MIB)
#define HELD_SEGMENTS_MAX 4096           /* of one direction */
#define WINDOW_MAX ((int32_t)(64 * MIB)) /* a jump beyond this is a new connection */

struct segment {
    struct list link;
    uint64_t time;
    uint32_t sequence;
    size_t captured, length;
    uint8_t bytes[];
};

struct direction {
    struct stream stream;
    bool started, saw_syn;
    uint32_t first, next; /* sequence numbers */
    uint64_t last_time, repeats;
    struct list held; /* in order */
    size_t held_count;
};

struct connection {
    struct hash_link link;
    struct list age;
    struct direction ways[2];
};

struct tcp {
    struct streams streams;
    struct capture_counts *counts;
    struct hash_table table;
    struct list nfs, others; /* the longest idle first */
    size_t held;
};

struct tcp *tcp_new(struct rpc *rpc, struct capture_counts *counts)
{
    struct tcp *tcp = must_calloc(1, sizeof(*tcp));
    tcp->streams.rpc = rpc;
    tcp->counts = counts;
    list_init(&tcp->nfs);
    list_init(&tcp->others);
    return tcp;
}

static int32_t ahead(const struct direction *way, uint32_t sequence)
{
    return (int32_t)(sequence - way->next);
}

/* The span does not start after `next`. */
static void feed(struct tcp *tcp, struct direction *way, uint32_t sequence, struct span span,
                 uint64_t time)
{
    size_t old = way->next - sequence;
    if (old >= span.length) {
        way->repeats++;
        return;
    }
    span_advance(&span, old);
    way->next += (uint32_t)span.length;
    way->last_time = MAX(way->last_time, time);
    stream_feed(&tcp->streams, &way->stream, span, way->last_time);
}

static void feed_hole(struct tcp *tcp, struct direction *way, size_t size)
{
    way->stream.lost_bytes += size;
    feed(tcp, way, way->next, (struct span){(const uint8_t *)"", 0, size}, way->last_time);
}

static struct segment *first_held(struct direction *way)
{
    return list_first(&way->held, struct segment, link);
}

static void feed_held(struct tcp *tcp, struct direction *way)
{
    while (way->held_count && ahead(way, first_held(way)->sequence) <= 0) {
        AUTO_FREE struct segment *segment =
            container_of(list_shift(&way->held), struct segment, link);
        way->held_count--;
        tcp->held -= sizeof(*segment) + segment->captured;
        feed(tcp, way, segment->sequence,
             (struct span){segment->bytes, segment->captured, segment->length}, segment->time);
    }
}

static void pass_gap(struct tcp *tcp, struct direction *way)
{
    feed_hole(tcp, way, (size_t)ahead(way, first_held(way)->sequence));
    feed_held(tcp, way);
}

static void hold(struct tcp *tcp, struct direction *way, const struct packet *packet)
{
    const struct span *span = &packet->payload;
    struct segment *segment = must_calloc(1, sizeof(*segment) + span->captured);
    struct list *before = way->held.prev;

    *segment = (struct segment){.time = packet->time,
                                .sequence = packet->sequence,
                                .captured = span->captured,
                                .length = span->length};
    memcpy(segment->bytes, span->bytes, span->captured);
    while (before != &way->held &&
           (int32_t)(container_of(before, struct segment, link)->sequence - segment->sequence) > 0)
        before = before->prev;
    list_append(before->next, &segment->link);
    way->held_count++;
    tcp->held += sizeof(*segment) + segment->captured;
    while (way->held_count && (way->held_count > HELD_SEGMENTS_MAX || tcp->held > HELD_MAX))
        pass_gap(tcp, way);
}

static void end_direction(struct tcp *tcp, struct direction *way)
{
    while (way->held_count)
        pass_gap(tcp, way);
    stream_break(&tcp->streams, &way->stream, way->last_time);
    way->started = way->saw_syn = false;
}

static bool carries_nfs(const struct connection *connection)
{
    return connection->ways[0].stream.carries_nfs || connection->ways[1].stream.carries_nfs;
}

static void drop_oldest(struct tcp *tcp)
{
    struct list *list = list_empty(&tcp->others) ? &tcp->nfs : &tcp->others;
    AUTO_FREE struct connection *connection =
        container_of(list_shift(list), struct connection, age);

    end_direction(tcp, &connection->ways[0]);
    end_direction(tcp, &connection->ways[1]);
    for (size_t i = 0; i < 2 && carries_nfs(connection); i++) {
        tcp->counts->lost_bytes += connection->ways[i].stream.lost_bytes;
        tcp->counts->skipped_bytes += connection->ways[i].stream.skipped_bytes;
        tcp->counts->repeated_packets += connection->ways[i].repeats;
    }
    hash_remove(&tcp->table, &connection->link);
}

/* `flow` is that of the first direction. */
static struct connection *connection_of(struct tcp *tcp, const struct flow *flow)
{
    uint64_t hash = hash_bytes(flow, sizeof(*flow));
    hash_for_each_match (link, &tcp->table, hash) {
        struct connection *known = container_of(link, struct connection, link);
        if (!memcmp(&known->ways[0].stream.flow, flow, sizeof(*flow)))
            return known;
    }
    if (tcp->table.count == CONNECTIONS_MAX)
        drop_oldest(tcp);

    struct connection *connection = must_calloc(1, sizeof(*connection));
    connection->ways[0].stream.flow = *flow;
    connection->ways[1].stream.flow = flow_reversed(flow);
    list_init(&connection->ways[0].held);
    list_init(&connection->ways[1].held);
    list_init(&connection->age);
    hash_insert(&tcp->table, &connection->link, hash);
    return connection;
}

/*
 * A capture may show an acknowledgement a little before its data, so that alone proves no loss.
 * But a reply must not overtake a call whose last segment is missing.
 */
static void acknowledge(struct tcp *tcp, struct direction *way, const struct packet *packet)
{
    while (way->held_count && (int32_t)(packet->acknowledged - first_held(way)->sequence) >= 0)
        pass_gap(tcp, way);

    size_t left = way->stream.fragment_left;
    if (left && !way->held_count && packet->payload.length &&
        ahead(way, packet->acknowledged) >= (int32_t)left)
        feed_hole(tcp, way, left);
}

static void open_direction(struct tcp *tcp, struct direction *way, uint32_t sequence)
{
    if (way->saw_syn && way->first == sequence)
        return;
    end_direction(tcp, way);
    way->started = way->saw_syn = way->stream.in_step = true;
    way->first = sequence;
    way->next = sequence + 1;
}

static void take_data(struct tcp *tcp, struct direction *way, const struct packet *packet,
                      bool worth_holding)
{
    int32_t gap = ahead(way, packet->sequence);

    if (!way->started || gap > WINDOW_MAX || gap < -WINDOW_MAX) {
        end_direction(tcp, way);
        way->started = true;
        way->next = packet->sequence;
        gap = 0;
    }
    way->stream.sender = packet->sender;
    if (gap > 0) {
        hold(tcp, way, packet);
        while (!worth_holding && way->held_count)
            pass_gap(tcp, way);
    } else {
        feed(tcp, way, packet->sequence, packet->payload, packet->time);
        feed_held(tcp, way);
    }
}

void tcp_add(struct tcp *tcp, const struct packet *packet)
{
    bool reversed = memcmp(&packet->flow.from, &packet->flow.to, sizeof(struct endpoint)) > 0;
    struct flow flow = reversed ? flow_reversed(&packet->flow) : packet->flow;
    struct connection *connection = connection_of(tcp, &flow);
    struct direction *way = &connection->ways[reversed];

    if (packet->tcp_flags & TH_ACK)
        acknowledge(tcp, &connection->ways[!reversed], packet);
    if (packet->tcp_flags & TH_SYN)
        open_direction(tcp, way, packet->sequence);
    else if (packet->payload.length && !(packet->tcp_flags & TH_RST))
        take_data(tcp, way, packet, way->stream.in_step || carries_nfs(connection));
    list_remove(&connection->age);
    list_append(carries_nfs(connection) ? &tcp->nfs : &tcp->others, &connection->age);
}

void tcp_free(struct tcp *tcp)
{
    while (tcp->table.count)
        drop_oldest(tcp);
    hash_clear(&tcp->table, NULL);
    free(tcp);
}
