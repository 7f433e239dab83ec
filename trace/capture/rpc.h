/* Pairs NFS calls with their replies, and tells clients apart. */
#pragma once

#include "trace/capture/message.h"

#define RPC_PROBE 20

enum {
    RPC_CALL = 0,
    RPC_REPLY = 1,
};

enum rpc_verdict {
    RPC_NOT_RPC,
    RPC_OTHER, /* another program's, or a reply to an unknown call */
    RPC_NFS,
};

struct rpc;

/* It fills in the counts and clients of `capture`. */
struct rpc *rpc_new(struct capture_sink *sink, struct capture *capture);

/* Whether these bytes start an NFS call, or the reply to one that is waiting. */
bool rpc_recognizes(struct rpc *rpc, const struct flow *flow, const uint8_t bytes[RPC_PROBE]);

/* Whether these 8 bytes start the reply to a call that lists a directory. */
bool rpc_awaits_listing(struct rpc *rpc, const struct flow *flow, const uint8_t *bytes);

enum rpc_verdict rpc_take(struct rpc *rpc, const struct message *message);

/* Hands on the calls that got no reply. */
void rpc_free(struct rpc *rpc);
