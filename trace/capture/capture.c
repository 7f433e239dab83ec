#include "trace/capture/capture.h"

#include "trace/capture/fragments.h"
#include "trace/capture/mapped.h"
#include "trace/capture/tcp.h"
#include "trace/codec.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

struct import {
    struct capture *capture;
    struct capture_sink *sink;
    struct rpc *rpc;
    struct tcp *tcp;
    struct fragments *fragments;
    int link_type;
    uint64_t began;
};

static bool usable(struct import *import, enum packet_verdict verdict)
{
    import->capture->counts.damaged_packets += verdict == PACKET_DAMAGED;
    return verdict == PACKET_GOOD;
}

static bool take_datagram(void *arg, struct packet *packet)
{
    struct import *import = arg;

    if (!usable(import, packet_read_transport(packet)))
        return false;
    if (packet->protocol == IPPROTO_TCP) {
        tcp_add(import->tcp, packet);
        return false;
    }
    struct message message = {.flow = packet->flow,
                              .sender = packet->sender,
                              .over_udp = true,
                              .first_time = packet->time,
                              .last_time = packet->time,
                              .head = packet->payload.bytes,
                              .head_size = packet->payload.captured,
                              .size = packet->payload.length};
    return rpc_take(import->rpc, &message) == RPC_NFS;
}

static void take_frame(void *arg, uint64_t wall_time, struct span frame)
{
    struct import *import = arg;

    if (!import->capture->counts.packets++) {
        import->began = wall_time;
        if (import->sink->begin)
            import->sink->begin(import->sink, wall_time);
    }
    uint64_t time = MIN(wall_time - MIN(wall_time, import->began), TRACE_TIME_MAX);
    struct packet packet = {.time = time};

    import->capture->counts.cut_packets += frame.captured < frame.length;
    fragments_expire(import->fragments, time);
    if (!usable(import, packet_read_network(&packet, import->link_type, frame)))
        return;
    fragments_answered(import->fragments, &packet);
    if (packet.is_fragment)
        fragments_add(import->fragments, &packet);
    else
        take_datagram(import, &packet);
}

static void take_frames(struct import *import, pcap_t *pcap)
{
    struct capture *capture = import->capture;
    struct pcap_pkthdr *header;
    const uint8_t *bytes;
    int result;

    mapped_read(pcap, take_frame, import);
    while ((result = pcap_next_ex(pcap, &header, &bytes)) == 1)
        take_frame(import, (uint64_t)header->ts.tv_sec * SECOND + (uint64_t)header->ts.tv_usec,
                   (struct span){bytes, MIN(header->caplen, header->len), header->len});
    if (result != PCAP_ERROR)
        return;
    if (feof(pcap_file(pcap)))
        capture->cut_short = true;
    else
        error_format(&capture->damage, "%s", pcap_geterr(pcap));
}

static int explain_refusal(FILE *stream, const char *name, const char *why, struct error *error)
{
    static const struct {
        const char *magic, *what;
    } kinds[] = {
        {TRACE_MAGIC, "a trace; this command needs the packet capture"},
        {"\x1f\x8b", "compressed; pipe it in through zcat, and give - as its name"},
        {"\x28\xb5\x2f\xfd", "compressed; pipe it in through zstdcat, and give - as its name"},
        {"\xfd\x37zXZ", "compressed; pipe it in through xzcat, and give - as its name"},
    };
    char start[9] = "";

    if (!ferror(stream) && fseek(stream, 0, SEEK_SET) == 0 && !fread(start, 1, 8, stream))
        return error_set(error, -EINVAL, "%s is empty", name);
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        if (!strncmp(start, kinds[i].magic, strlen(kinds[i].magic)))
            return error_set(error, -EINVAL, "%s is %s", name, kinds[i].what);
    }
    return error_set(error, -EINVAL, "%s is not a pcap or pcapng capture: %s", name, why);
}

static int explain_absence(const struct capture *capture, const char *name, struct error *error)
{
    const struct capture_counts *counts = &capture->counts;

    if (*capture->damage.text)
        return error_set(error, -EBADMSG, "cannot read %s beyond packet %" PRIu64 ": %s", name,
                         counts->packets, capture->damage.text);
    return error_set(
        error, -ENODATA, "%s has no NFSv3 or NFSv4 operation in its %" PRIu64 " packets%s", name,
        counts->packets,
        counts->encrypted_calls  ? "; its calls are encrypted with krb5p"
        : counts->other_versions ? "; its calls are of another NFS version"
        : counts->cut_packets    ? "; they are cut short, so capture with a snapshot length of 0"
        : capture->cut_short     ? "; the file ends in the middle of a packet"
                                 : "");
}

int capture_read(FILE *stream, const char *name, struct capture_sink *sink, struct capture *out,
                 struct error *error)
{
    char why[PCAP_ERRBUF_SIZE];
    pcap_t *pcap =
        pcap_fopen_offline_with_tstamp_precision(stream, PCAP_TSTAMP_PRECISION_NANO, why);

    *out = (struct capture){0};
    if (!pcap) {
        int result = explain_refusal(stream, name, why, error);
        fclose(stream);
        return result;
    }
    struct import import = {.capture = out, .sink = sink, .link_type = pcap_datalink(pcap)};
    if (!packet_knows_link(import.link_type)) {
        error_format(error,
                     "%s has frames of the kind '%s'; pvnfs reads Ethernet, Linux cooked, loopback "
                     "and raw IP",
                     name, pcap_datalink_val_to_description_or_dlt(import.link_type));
        pcap_close(pcap);
        return -EPROTONOSUPPORT;
    }

    import.rpc = rpc_new(sink, out);
    import.tcp = tcp_new(import.rpc, &out->counts);
    import.fragments = fragments_new(take_datagram, &import, &out->counts);
    take_frames(&import, pcap);
    fragments_free(import.fragments);
    tcp_free(import.tcp);
    rpc_free(import.rpc);
    pcap_close(pcap);
    return out->counts.operations ? 0 : explain_absence(out, name, error);
}

void capture_free(struct capture *capture)
{
    free(capture->clients);
    capture->clients = NULL;
}
