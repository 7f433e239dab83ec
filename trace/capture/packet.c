#include "trace/capture/packet.h"

#include "proto/xdr.h"

#include <net/ethernet.h>
#include <pcap/dlt.h>

#define ETHERTYPE_BY_VERSION 0x10000 /* the link does not say: IP's first byte does */
#define ARPHRD_ETHERNET 1

static uint16_t load_u16(const uint8_t *place)
{
    return (uint16_t)(place[0] << 8 | place[1]);
}

/* Offsets in a link's header; -1 for what it lacks. */
static const struct link {
    int type, size, protocol_at, mac_at, hardware_at;
} links[] = {
    {DLT_EN10MB, 14, 12, 6, -1}, {DLT_LINUX_SLL, 16, 14, 6, 2}, {DLT_LINUX_SLL2, 20, 0, 12, 8},
    {DLT_NULL, 4, -1, -1, -1},   {DLT_LOOP, 4, -1, -1, -1},     {DLT_RAW, 0, -1, -1, -1},
    {DLT_IPV4, 0, -1, -1, -1},   {DLT_IPV6, 0, -1, -1, -1},
};

static const struct link *find_link(int type)
{
    for (size_t i = 0; i < ARRAY_LEN(links); i++) {
        if (links[i].type == type)
            return &links[i];
    }
    return NULL;
}

bool packet_knows_link(int link_type)
{
    return find_link(link_type);
}

static enum packet_verdict need(const struct span *span, size_t size)
{
    return span->length < size ? PACKET_DAMAGED : span->captured < size ? PACKET_CUT : PACKET_GOOD;
}

/* Drops a link's padding. A length of 0 is that of a segment which the network card will split. */
static enum packet_verdict end_at(struct span *span, size_t length)
{
    if (length > span->length)
        return PACKET_DAMAGED;
    span->length = length ?: span->length;
    span->captured = MIN(span->captured, span->length);
    return PACKET_GOOD;
}

static void map_ipv4(struct endpoint *endpoint, const uint8_t *address)
{
    memset(endpoint->address + 10, 0xff, 2);
    memcpy(endpoint->address + 12, address, 4);
}

static enum packet_verdict read_ipv4(struct packet *packet, struct span *span)
{
    const uint8_t *header = span->bytes;
    size_t size = (size_t)(header[0] & 0xf) * 4;
    enum packet_verdict verdict = size < 20 ? PACKET_DAMAGED : need(span, size);

    verdict = verdict ?: end_at(span, load_u16(header + 2)) ?: need(span, size);
    if (verdict)
        return verdict;
    packet->fragment_id = load_u16(header + 4);
    packet->more_fragments = header[6] & 0x20;
    packet->fragment_offset = (load_u16(header + 6) & 0x1fffU) * 8;
    packet->sender.hop_limit = header[8];
    packet->protocol = header[9];
    map_ipv4(&packet->flow.from, header + 12);
    map_ipv4(&packet->flow.to, header + 16);
    span_advance(span, size);
    return PACKET_GOOD;
}

static enum packet_verdict read_extensions(struct packet *packet, struct span *span)
{
    for (;;) {
        uint8_t kind = packet->protocol;
        if (kind != IPPROTO_HOPOPTS && kind != IPPROTO_ROUTING && kind != IPPROTO_DSTOPTS &&
            kind != IPPROTO_FRAGMENT && kind != IPPROTO_AH)
            return PACKET_GOOD;
        enum packet_verdict verdict = need(span, 8);
        if (verdict)
            return verdict;

        const uint8_t *header = span->bytes;
        size_t size = 8;
        packet->protocol = header[0];
        if (kind == IPPROTO_FRAGMENT) {
            packet->fragment_offset = load_u16(header + 2) & ~7U;
            packet->more_fragments = header[3] & 1;
            packet->fragment_id = xdr_load_u32(header + 4);
            span_advance(span, size);
            return PACKET_GOOD;
        }
        size += (size_t)header[1] * (kind == IPPROTO_AH ? 4 : 8);
        if ((verdict = need(span, size)))
            return verdict;
        span_advance(span, size);
    }
}

static enum packet_verdict read_ipv6(struct packet *packet, struct span *span)
{
    const uint8_t *header = span->bytes;
    enum packet_verdict verdict = need(span, 40);
    if (verdict)
        return verdict;
    packet->protocol = header[6];
    packet->sender.hop_limit = header[7];
    memcpy(packet->flow.from.address, header + 8, 16);
    memcpy(packet->flow.to.address, header + 24, 16);
    span_advance(span, 40);
    return end_at(span, load_u16(header + 4)) ?: read_extensions(packet, span);
}

static enum packet_verdict read_link(struct packet *packet, const struct link *link,
                                     struct span *span)
{
    enum packet_verdict verdict = need(span, (size_t)link->size + 1);
    if (verdict)
        return verdict;
    if (link->mac_at >= 0 &&
        (link->hardware_at < 0 || load_u16(span->bytes + link->hardware_at) == ARPHRD_ETHERNET)) {
        memcpy(packet->sender.mac, span->bytes + link->mac_at, ETH_ALEN);
        packet->sender.has_mac = memcmp(packet->sender.mac, (uint8_t[ETH_ALEN]){0}, ETH_ALEN) != 0;
    }

    unsigned type =
        link->protocol_at < 0 ? ETHERTYPE_BY_VERSION : load_u16(span->bytes + link->protocol_at);
    span_advance(span, (size_t)link->size);
    while (type == ETHERTYPE_VLAN || type == ETH_P_8021AD || type == ETH_P_QINQ1) {
        if ((verdict = need(span, 5)))
            return verdict;
        type = load_u16(span->bytes + 2);
        span_advance(span, 4);
    }
    return type == ETHERTYPE_IP || type == ETHERTYPE_IPV6 || type == ETHERTYPE_BY_VERSION
               ? PACKET_GOOD
               : PACKET_OTHER;
}

enum packet_verdict packet_read_network(struct packet *packet, int link_type, struct span frame)
{
    enum packet_verdict verdict = read_link(packet, find_link(link_type), &frame);
    if (verdict)
        return verdict;

    unsigned version = frame.bytes[0] >> 4;
    verdict = version == 4   ? read_ipv4(packet, &frame)
              : version == 6 ? read_ipv6(packet, &frame)
                             : PACKET_DAMAGED;
    if (verdict)
        return verdict;
    packet->payload = frame;
    packet->is_fragment = packet->more_fragments || packet->fragment_offset;
    return packet->protocol == IPPROTO_TCP || packet->protocol == IPPROTO_UDP ? PACKET_GOOD
                                                                              : PACKET_OTHER;
}

enum packet_verdict packet_read_transport(struct packet *packet)
{
    struct span *span = &packet->payload;
    const uint8_t *header = span->bytes;
    size_t size = packet->protocol == IPPROTO_TCP ? 20 : 8;
    enum packet_verdict verdict = need(span, size);
    if (verdict)
        return verdict;

    packet->flow.from.port = load_u16(header);
    packet->flow.to.port = load_u16(header + 2);
    packet->sender.reserved_port = packet->flow.from.port < IPPORT_RESERVED;
    if (packet->protocol == IPPROTO_TCP) {
        packet->sequence = xdr_load_u32(header + 4);
        packet->acknowledged = xdr_load_u32(header + 8);
        packet->tcp_flags = header[13];
        size = (size_t)(header[12] >> 4) * 4;
        if (size < 20 || size > span->length)
            return PACKET_DAMAGED;
    }
    span_advance(span, size);
    return PACKET_GOOD;
}
