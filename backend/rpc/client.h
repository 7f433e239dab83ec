/*
 * An ONC RPC client for one program on one TCP connection, with any number of calls in flight.
 *
 * It behaves as a hard mount does: when the connection breaks it connects again, for as long as
 * calls are waiting, and sends each again in the original order under the same xid.
 *
 *     uint8_t args[256], reply[1024];
 *     struct rpc_call call = RPC_CALL(NFS3_GETATTR, cred, args, reply);
 *     xdr_put_opaque(&call.args, ...);
 *     int result = rpc_call(client, &call);
 *     ... xdr_get_u32(&call.results) ...
 */
#pragma once

#include "core/health.h"
#include "core/list.h"
#include "proto/rpc.h"

#define RPC_RESERVED_PORT_CURE                                                                     \
    "run as root or with CAP_NET_BIND_SERVICE, or mark the export 'insecure' on the server"

struct rpc_client;

struct rpc_options {
    const char *host;
    uint16_t port;
    uint32_t program, version;
    uint64_t deadline;        /* for connecting, and for every call until rpc_established */
    uint64_t timeout;         /* how long a call waits, not counting its turn; 0: for ever */
    struct health *health;    /* may be NULL. Gets away, back and `reconnects`, not byte counts. */
    bool owner_says_back;     /* a reply does not by itself end an outage */
    bool hangs_up_on_timeout; /* so that a call which was given up does not arrive later */
    /* If set, called from the loop when the connection breaks. Must not yield. */
    void (*disconnected)(void *arg);
    void *arg;
};

struct rpc_call {
    uint32_t procedure;
    uint32_t program;           /* 0 is the client's; another must have the same version and port */
    const struct fs_cred *cred; /* sent as AUTH_SYS; NULL sends AUTH_NONE */
    struct xdr_out args;
    /*
     * Sent after `args`, which ends with its length, straight from where it lies, and padded. It
     * may be guest memory: no address is held across a wait.
     */
    struct rpc_data payload;
    struct rpc_sink sink;
    uint64_t deadline; /* if not 0, the call gives up then at the latest */
    const char *why;   /* what status reports say it waits for; NULL: "the NFS server" */
    bool once;         /* if its reply is lost, it gives -ECONNRESET and is not sent again */

    /* Out. */
    struct xdr_in results;
    bool resent; /* sent more than once, so the server may have carried it out before */
    uint32_t auth_error;

    /* The client's own. */
    struct list link;
    struct coro *waiter;
    uint64_t started, sent_at;
    size_t header_size, sent;
    uint32_t xid;
    int result;
    bool done;
    uint8_t header[RPC_CALL_HEADER_MAX];
};

/* `arg_array` and `reply_array` are arrays of bytes. */
#define RPC_CALL(number, credentials, arg_array, reply_array)                                      \
    ((struct rpc_call){.procedure = (number),                                                      \
                       .cred = (credentials),                                                      \
                       .args = xdr_out_over(arg_array, sizeof(arg_array)),                         \
                       .sink = {.memory = (reply_array), .room = sizeof(reply_array)}})

/*
 * Connects, from a reserved port if this process may. Fills `error` and gives -ENXIO (no such
 * host), -ECONNREFUSED, -ETIMEDOUT or another errno of connect(2).
 */
YIELDS int rpc_open(const struct rpc_options *options, struct rpc_client **out,
                    struct error *error);

/* Lifts the deadline of `options`. Until then a broken connection gives calls -ECONNRESET. */
void rpc_established(struct rpc_client *client);

/* No call is running. Harmless on NULL. */
YIELDS void rpc_close(struct rpc_client *client);

/* Calls that wait, now or later, give -ECANCELED. */
void rpc_abandon(struct rpc_client *client);

bool rpc_has_reserved_port(const struct rpc_client *client);

/* The server's address in digits, to reach the same machine's other services. */
const char *rpc_peer(const struct rpc_client *client);

/*
 * Returns 0 with `results` ready to decode; -ETIMEDOUT or -ECANCELED, after which the server may or
 * may not have acted; -EMSGSIZE if `args` overflowed; or an error of rpc_get_reply. A call that has
 * returned may be made again as it is, and gets a new xid.
 */
YIELDS int rpc_call(struct rpc_client *client, struct rpc_call *call);

/* The same in two steps, to run several at once. Each call that starts must be waited for. */
void rpc_start(struct rpc_client *client, struct rpc_call *call);
YIELDS int rpc_wait(struct rpc_call *call);
