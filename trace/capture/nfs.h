/* Turns an NFSv3 or NFSv4 call and its reply into events. */
#pragma once

#include "trace/capture/message.h"

#define NFS_OPS_MAX 256 /* of one NFSv4 request */

struct nfs_exchange {
    uint32_t version;
    uint64_t server;
    struct trace_event *events;
    size_t count;

    /* The operation that lists a directory, or NULL, and its entries in the reply. */
    const struct trace_event *listing;
    const char *entry_shape;
    struct cursor entries;
};

/*
 * These two return false if the message could not be read to its end. Each event starts as a copy
 * of `common`, and its names lie in the message.
 */
bool nfs_read_call(struct cursor *cursor, uint32_t procedure, const struct trace_event *common,
                   struct nfs_exchange *exchange);
bool nfs_read_reply(struct cursor *cursor, struct nfs_exchange *exchange);

/* For a call that RPC itself turned down. */
void nfs_refuse(struct nfs_exchange *exchange, int error);

/* Hands on the events, while the reply, if there was one, is still at hand. */
void nfs_report(struct nfs_exchange *exchange, struct capture_sink *sink);
