/*
 * NFS operations out of a packet capture:
 *
 *     capture.c -> packet.c (-> fragments.c) -> tcp.c -> rpc.c -> nfs.c -> the sink
 *
 * Each stage keeps a bounded amount, gives up its oldest when it is full, and counts the loss.
 */
#pragma once

#include "core/error.h"
#include "trace/event.h"

#include <arpa/inet.h>
#include <stdio.h>

/* An IPv4 address is mapped into IPv6. */
struct endpoint {
    uint8_t address[16];
    uint16_t port;
};

/* What a packet's outer headers say of its sender. */
struct sender {
    uint8_t mac[6];
    bool has_mac, reserved_port;
    uint8_t hop_limit;
};

/* One address and, if its calls give one, one host name: NAT puts several behind an address. */
struct capture_client {
    char address[INET6_ADDRSTRLEN];
    char host_name[TRACE_NAME_MAX + 1];
    struct sender sender;
    uint64_t calls;
};

struct capture_counts {
    uint64_t packets, calls, operations;

    uint64_t cut_packets;     /* by the snapshot length */
    uint64_t damaged_packets; /* with impossible headers */
    uint64_t repeated_packets, repeated_calls;
    uint64_t lost_bytes;     /* of NFS connections: never captured */
    uint64_t skipped_bytes;  /* captured, but not part of a message whose start was */
    uint64_t lost_datagrams; /* with fragments missing */
    uint64_t unanswered_calls, stray_replies;
    uint64_t cut_messages; /* that could not be decoded to their end */
    uint64_t encrypted_calls, other_versions;
    uint64_t crowded_calls; /* from clients beyond TRACE_CLIENTS_MAX */
};

struct capture_sink {
    /* An operation or an entry. Operations come when their reply does. */
    void (*event)(struct capture_sink *sink, const struct trace_event *event);
    /* May be NULL. Comes as soon as a call is complete, with the time that it began. */
    void (*call)(struct capture_sink *sink, uint32_t client, uint64_t time);
    /* May be NULL. The time of the first packet, in nanoseconds since 1970. */
    void (*begin)(struct capture_sink *sink, uint64_t began);
};

struct capture {
    struct capture_counts counts;
    struct capture_client *clients;
    size_t client_count;
    bool cut_short;      /* the file ends inside a packet */
    struct error damage; /* not empty if the rest of the file could not be read */
};

/* Takes over `stream`. Fails on a file that is not a capture, or holds no NFS. Free `out` anyway.
 */
int capture_read(FILE *stream, const char *name, struct capture_sink *sink, struct capture *out,
                 struct error *error);
void capture_free(struct capture *capture);
