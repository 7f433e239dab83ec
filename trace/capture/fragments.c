#include "trace/capture/fragments.h"

#include <stdlib.h>
#include <string.h>

#define DATAGRAM_MAX 65536
#define UNIT 8 /* offsets are multiples of this */
#define DATAGRAMS 64
#define PATIENCE (200 * MILLISECOND)
#define UDP_HEADER 8

struct datagram {
    struct packet first; /* the first that came */
    uint64_t last_time;
    size_t length;   /* 0 until the last fragment has come */
    size_t captured; /* where the snapshot length first cut it */
    size_t unbroken; /* in units, from the start */
    bool came[DATAGRAM_MAX / UNIT + 1];
    uint8_t bytes[DATAGRAM_MAX];
};

struct fragments {
    bool (*deliver)(void *arg, struct packet *packet);
    void *arg;
    struct capture_counts *counts;
    struct datagram *pending[DATAGRAMS]; /* oldest first */
    size_t count;
};

struct fragments *fragments_new(bool (*deliver)(void *arg, struct packet *packet), void *arg,
                                struct capture_counts *counts)
{
    struct fragments *fragments = must_calloc(1, sizeof(*fragments));
    *fragments = (struct fragments){.deliver = deliver, .arg = arg, .counts = counts};
    return fragments;
}

static bool is_whole(const struct datagram *datagram)
{
    return datagram->length && datagram->unbroken * UNIT >= datagram->length;
}

static void hand_on(struct fragments *fragments, size_t index)
{
    AUTO_FREE struct datagram *datagram = fragments->pending[index];
    struct packet packet = datagram->first;
    size_t length = datagram->length ?: DATAGRAM_MAX;

    fragments->count--;
    for (size_t i = index; i < fragments->count; i++)
        fragments->pending[i] = fragments->pending[i + 1];
    packet.time = datagram->last_time;
    packet.payload = (struct span){
        datagram->bytes, MIN(MIN(datagram->unbroken * UNIT, datagram->captured), length), length};
    /* A TCP segment of unknown length would put its stream out of step. */
    bool usable = packet.payload.captured && (datagram->length || packet.protocol == IPPROTO_UDP);
    bool was_nfs = usable && fragments->deliver(fragments->arg, &packet);
    fragments->counts->lost_datagrams += !is_whole(datagram) && (was_nfs || !usable);
}

static size_t find(struct fragments *fragments, const struct packet *packet)
{
    for (size_t i = 0; i < fragments->count; i++) {
        const struct packet *first = &fragments->pending[i]->first;
        if (first->fragment_id == packet->fragment_id && first->protocol == packet->protocol &&
            !memcmp(&first->flow, &packet->flow, sizeof(packet->flow)))
            return i;
    }
    if (fragments->count == DATAGRAMS)
        hand_on(fragments, 0);

    struct datagram *datagram = must_realloc(NULL, sizeof(*datagram));
    memset(datagram, 0, offsetof(struct datagram, bytes));
    datagram->first = *packet;
    datagram->captured = DATAGRAM_MAX;
    fragments->pending[fragments->count] = datagram;
    return fragments->count++;
}

void fragments_add(struct fragments *fragments, const struct packet *packet)
{
    const struct span *piece = &packet->payload;
    size_t start = packet->fragment_offset, end = start + piece->length;

    if (end > DATAGRAM_MAX || (packet->more_fragments && piece->length % UNIT)) {
        fragments->counts->damaged_packets++;
        return;
    }
    size_t index = find(fragments, packet);
    struct datagram *datagram = fragments->pending[index];
    fragments->counts->repeated_packets += datagram->came[start / UNIT];
    datagram->last_time = packet->time;
    memcpy(datagram->bytes + start, piece->bytes, piece->captured);
    if (piece->captured < piece->length || end % UNIT)
        datagram->captured = MIN(datagram->captured, start + piece->captured);
    memset(datagram->came + start / UNIT, true, howmany(piece->length, UNIT));
    if (!packet->more_fragments)
        datagram->length = end;
    while (datagram->came[datagram->unbroken])
        datagram->unbroken++;
    if (is_whole(datagram))
        hand_on(fragments, index);
}

void fragments_expire(struct fragments *fragments, uint64_t time)
{
    while (fragments->count && time > fragments->pending[0]->last_time + PATIENCE)
        hand_on(fragments, 0);
}

void fragments_answered(struct fragments *fragments, const struct packet *packet)
{
    if (packet->protocol != IPPROTO_UDP || packet->fragment_offset ||
        packet->payload.captured < UDP_HEADER + 4)
        return;

    struct flow back = flow_reversed(&packet->flow);
    for (size_t i = 0; i < fragments->count; i++) {
        const struct datagram *datagram = fragments->pending[i];
        if (MIN(datagram->unbroken * UNIT, datagram->captured) >= UDP_HEADER + 4 &&
            !memcmp(&datagram->first.flow, &back, sizeof(back)) &&
            !memcmp(datagram->bytes + UDP_HEADER, packet->payload.bytes + UDP_HEADER, 4)) {
            hand_on(fragments, i);
            return;
        }
    }
}

void fragments_free(struct fragments *fragments)
{
    fragments_expire(fragments, NEVER);
    free(fragments);
}
