#include "trace/capture/rpc.h"

#include "core/hash.h"
#include "core/list.h"
#include "trace/capture/nfs.h"
#include "trace/map.h"

#include <errno.h>
#include <stdlib.h>

#define RPC_VERSION 2
#define NFS_PROGRAM 100003
#define AUTH_BODY_MAX 400
#define WAITING_BYTES_MAX (32 * MIB)
#define REPLY_PATIENCE (120 * SECOND)
#define ANSWERED_KEPT 65536

enum {
    AUTH_SYS = 1,
    AUTH_GSS = 6,
    GSS_INTEGRITY = 2,
    GSS_PRIVACY = 3,
};

/* Of any program, so that its reply is not taken for a stray. Names lie after the last event. */
struct call {
    struct hash_link link; /* the hash is the key */
    struct list age;
    uint64_t time;
    size_t bytes;
    bool is_nfs, wrapped;
    struct nfs_exchange exchange;
    struct trace_event events[];
};

struct caller {
    uint32_t uid, gid;
    char host_name[TRACE_NAME_MAX + 1];
    uint32_t gss_step, gss_service;
};

struct rpc {
    struct capture_sink *sink;
    struct capture *capture;
    struct hash_table calls;
    struct list ages;
    size_t bytes;
    struct map client_numbers; /* from 1 */
    ARRAY_OF(struct capture_client) clients;
    uint64_t answered[ANSWERED_KEPT]; /* keys of recent calls over UDP */
    struct trace_event decoded[NFS_OPS_MAX];
};

struct rpc *rpc_new(struct capture_sink *sink, struct capture *capture)
{
    struct rpc *rpc = must_calloc(1, sizeof(*rpc));
    rpc->sink = sink;
    rpc->capture = capture;
    list_init(&rpc->ages);
    return rpc;
}

static uint64_t key_of(const struct flow *flow, const uint8_t *header)
{
    struct flow of_call = xdr_load_u32(header + 4) == RPC_CALL ? *flow : flow_reversed(flow);
    return MAP_KEY(hash_bytes(&of_call, sizeof(of_call)), xdr_load_u32(header));
}

static struct call *find_call(struct rpc *rpc, uint64_t key)
{
    struct hash_link *link = hash_find(&rpc->calls, key, NULL);
    return link ? container_of(link, struct call, link) : NULL;
}

static bool is_call(const uint8_t *header)
{
    return xdr_load_u32(header + 4) == RPC_CALL && xdr_load_u32(header + 8) == RPC_VERSION;
}

static bool is_reply(const uint8_t *header)
{
    return xdr_load_u32(header + 4) == RPC_REPLY && xdr_load_u32(header + 8) <= 1;
}

bool rpc_recognizes(struct rpc *rpc, const struct flow *flow, const uint8_t bytes[RPC_PROBE])
{
    if (is_call(bytes))
        return xdr_load_u32(bytes + 12) == NFS_PROGRAM && xdr_load_u32(bytes + 16) - 2 <= 2;
    return is_reply(bytes) && find_call(rpc, key_of(flow, bytes));
}

bool rpc_awaits_listing(struct rpc *rpc, const struct flow *flow, const uint8_t *bytes)
{
    const struct call *call =
        xdr_load_u32(bytes + 4) == RPC_REPLY ? find_call(rpc, key_of(flow, bytes)) : NULL;

    for (size_t i = 0; call && i < call->exchange.count; i++) {
        if (trace_op_action(call->events[i].op) == ACTION_READDIR)
            return true;
    }
    return false;
}

static void read_caller(struct xdr_in *in, struct caller *caller)
{
    size_t size;
    uint32_t flavor = xdr_get_u32(in);
    const uint8_t *bytes = xdr_get_opaque(in, AUTH_BODY_MAX, &size);
    struct xdr_in body = xdr_in_over(bytes, size);

    xdr_get_u32(&body);
    if (flavor == AUTH_SYS) {
        bytes = xdr_get_opaque(&body, TRACE_NAME_MAX, &size);
        memcpy(caller->host_name, bytes, size);
        caller->uid = xdr_get_u32(&body);
        caller->gid = xdr_get_u32(&body);
    } else if (flavor == AUTH_GSS) {
        caller->gss_step = xdr_get_u32(&body);
        xdr_get_u32(&body);
        caller->gss_service = xdr_get_u32(&body);
    }
    xdr_get_u32(in);
    xdr_skip_opaque(in);
}

static uint64_t add_client(struct rpc *rpc, const struct message *message)
{
    const uint8_t *address = message->flow.from.address;
    struct in6_addr aligned;

    if (rpc->clients.count == TRACE_CLIENTS_MAX)
        return 0;
    struct capture_client *client = array_add(&rpc->clients);
    memcpy(&aligned, address, sizeof(aligned));
    if (IN6_IS_ADDR_V4MAPPED(&aligned))
        inet_ntop(AF_INET, address + 12, client->address, sizeof(client->address));
    else
        inet_ntop(AF_INET6, address, client->address, sizeof(client->address));
    return rpc->clients.count;
}

/* From 1. A call without a host name counts for the last client that used its address. */
static uint64_t client_of(struct rpc *rpc, const struct message *message, const char *host_name)
{
    uint64_t address = hash_bytes(message->flow.from.address, sizeof(message->flow.from.address));
    uint64_t latest = map_get(&rpc->client_numbers, address), number = latest;

    if (!latest || (*host_name && strcmp(rpc->clients.at[latest - 1].host_name, host_name) != 0)) {
        uint64_t named = MAP_KEY(address, hash_bytes(host_name, strlen(host_name)));
        number = map_get(&rpc->client_numbers, named);
        if (!number && latest && !*rpc->clients.at[latest - 1].host_name)
            number = latest;
        if (!number && !(number = add_client(rpc, message)))
            return 0;
        memcpy(rpc->clients.at[number - 1].host_name, host_name, TRACE_NAME_MAX + 1);
        *map_at(&rpc->client_numbers, named) = number;
        *map_at(&rpc->client_numbers, address) = number;
    }
    return number;
}

static void end_call(struct rpc *rpc, struct call *call)
{
    if (call->is_nfs) {
        rpc->capture->counts.operations += call->exchange.count;
        nfs_report(&call->exchange, rpc->sink);
    }
    hash_remove(&rpc->calls, &call->link);
    rpc->bytes -= call->bytes;
    free(call);
}

static void give_up_calls(struct rpc *rpc, uint64_t time)
{
    while (!list_empty(&rpc->ages)) {
        struct call *call = container_of(rpc->ages.next, struct call, age);
        if (rpc->bytes <= WAITING_BYTES_MAX && time <= call->time + REPLY_PATIENCE)
            return;
        list_shift(&rpc->ages);
        rpc->capture->counts.unanswered_calls += call->is_nfs;
        end_call(rpc, call);
    }
}

static char *keep_name(struct trace_name *name, char *room)
{
    if (name->length)
        memcpy(room, name->text, name->length);
    name->text = room;
    return room + name->length;
}

static struct call *add_call(struct rpc *rpc, uint64_t key, uint64_t time,
                             const struct nfs_exchange *exchange)
{
    size_t bytes = sizeof(struct call);
    for (size_t i = 0; i < exchange->count; i++)
        bytes += sizeof(struct trace_event) + exchange->events[i].name.length +
                 exchange->events[i].name2.length;

    struct call *call = must_realloc(NULL, bytes);
    char *names = (char *)(call->events + exchange->count);
    *call = (struct call){.time = time, .bytes = bytes, .exchange = *exchange};
    call->exchange.events = call->events;
    for (size_t i = 0; i < exchange->count; i++) {
        call->events[i] = exchange->events[i];
        names = keep_name(&call->events[i].name2, keep_name(&call->events[i].name, names));
    }
    hash_insert(&rpc->calls, &call->link, key);
    list_append(&rpc->ages, &call->age);
    rpc->bytes += bytes;
    return call;
}

/* Returns the client's number from 1, or 0 for a call that cannot be used, which it counts. */
static uint64_t admit(struct rpc *rpc, const struct message *message, uint32_t version,
                      const struct caller *caller)
{
    struct capture_counts *counts = &rpc->capture->counts;

    if (version != 3 && version != 4) {
        counts->other_versions++;
        return 0;
    }
    if (caller->gss_service == GSS_PRIVACY && !caller->gss_step) {
        counts->encrypted_calls++;
        return 0;
    }
    uint64_t number = client_of(rpc, message, caller->host_name);
    counts->crowded_calls += !number;
    return number;
}

static enum rpc_verdict take_call(struct rpc *rpc, const struct message *message, uint64_t key)
{
    struct capture_counts *counts = &rpc->capture->counts;
    struct cursor cursor = cursor_over(message);
    struct caller caller = {0};

    xdr_take(&cursor.in, 12);
    bool is_nfs = xdr_get_u32(&cursor.in) == NFS_PROGRAM;
    struct nfs_exchange exchange = {
        .version = xdr_get_u32(&cursor.in),
        .server = hash_stable(message->flow.to.address, sizeof(message->flow.to.address), 0),
        .events = rpc->decoded};
    uint32_t procedure = xdr_get_u32(&cursor.in);
    bool has_procedure = !cursor.in.failed;
    read_caller(&cursor.in, &caller);

    if (find_call(rpc, key) || (message->over_udp && rpc->answered[key % ANSWERED_KEPT] == key)) {
        counts->repeated_calls += is_nfs;
        return is_nfs ? RPC_NFS : RPC_OTHER;
    }
    uint64_t number = is_nfs ? admit(rpc, message, exchange.version, &caller) : 0;
    if (!number) {
        add_call(rpc, key, message->first_time, &exchange);
        return is_nfs ? RPC_NFS : RPC_OTHER;
    }

    bool wrapped = caller.gss_service == GSS_INTEGRITY && !caller.gss_step;
    struct trace_event common = {
        .start = message->first_time, .client = number - 1, .uid = caller.uid, .gid = caller.gid};
    xdr_take(&cursor.in, wrapped ? 8 : 0);
    counts->cut_messages +=
        !has_procedure || !nfs_read_call(&cursor, procedure, &common, &exchange);

    struct call *call = add_call(rpc, key, message->first_time, &exchange);
    struct capture_client *client = &rpc->clients.at[number - 1];
    call->is_nfs = true;
    call->wrapped = wrapped;
    if (rpc->sink->call)
        rpc->sink->call(rpc->sink, (uint32_t)common.client, call->time);
    client->sender = message->sender;
    client->calls++;
    counts->calls++;
    return RPC_NFS;
}

static bool read_reply(struct call *call, struct cursor *cursor)
{
    xdr_take(&cursor->in, 8);
    bool denied = xdr_get_u32(&cursor->in);
    if (!denied) {
        xdr_get_u32(&cursor->in);
        xdr_skip_opaque(&cursor->in);
    }
    uint32_t status = xdr_get_u32(&cursor->in);
    if (cursor->in.failed)
        return false;
    if (denied || status) {
        nfs_refuse(&call->exchange, denied ? EACCES : EREMOTEIO);
        return true;
    }
    xdr_take(&cursor->in, call->wrapped ? 8 : 0);
    return nfs_read_reply(cursor, &call->exchange);
}

static enum rpc_verdict take_reply(struct rpc *rpc, const struct message *message, uint64_t key)
{
    struct call *call = find_call(rpc, key);
    struct cursor cursor = cursor_over(message);
    uint64_t *answered = &rpc->answered[key % ANSWERED_KEPT];

    if (!call) {
        /* Over UDP, nothing says that this is RPC at all. */
        rpc->capture->counts.stray_replies += !message->over_udp;
        rpc->capture->counts.repeated_packets += message->over_udp && *answered == key;
        return RPC_OTHER;
    }
    bool is_nfs = call->is_nfs;
    if (is_nfs)
        rpc->capture->counts.cut_messages += !read_reply(call, &cursor);
    for (size_t i = 0; i < call->exchange.count; i++)
        call->events[i].latency = message->last_time - MIN(call->time, message->last_time);
    if (message->over_udp)
        *answered = key;
    list_remove(&call->age);
    end_call(rpc, call);
    return is_nfs ? RPC_NFS : RPC_OTHER;
}

enum rpc_verdict rpc_take(struct rpc *rpc, const struct message *message)
{
    const uint8_t *header = message->head;

    if (message->head_size < 12 || (!is_call(header) && !is_reply(header)))
        return RPC_NOT_RPC;
    if (is_call(header) && message->head_size < RPC_PROBE)
        return RPC_NOT_RPC;
    give_up_calls(rpc, message->first_time);
    uint64_t key = key_of(&message->flow, header);
    return is_call(header) ? take_call(rpc, message, key) : take_reply(rpc, message, key);
}

void rpc_free(struct rpc *rpc)
{
    give_up_calls(rpc, NEVER);
    rpc->capture->clients = rpc->clients.at;
    rpc->capture->client_count = rpc->clients.count;
    hash_clear(&rpc->calls, NULL);
    map_free(&rpc->client_numbers);
    free(rpc);
}
