/*
 * Calls have no timers of their own. One watchdog ticks while any call is waiting. When the server
 * has been silent for a while it sends a NULL call, which tells a slow operation from an absent
 * server; and it gives up a connection on which a call stays unanswered.
 */
#include "backend/rpc/client.h"

#include "backend/rpc/dial.h"
#include "backend/rpc/wire.h"
#include "core/timer.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define TICK (200 * MILLISECOND)
#define PROBE_AFTER (2 * SECOND)
#define AWAY_AFTER (5 * SECOND)
#define RESEND_AFTER (60 * SECOND)
#define CONNECT_TIME (4 * SECOND)
#define BACKOFF_FIRST (20 * MILLISECOND)
#define BACKOFF_MAX SECOND

struct rpc_client {
    struct rpc_options options;
    char machine[RPC_MACHINE_NAME_MAX + 1];
    uint32_t next_xid;
    bool established, abandoned;

    struct dialer dialer;
    struct coro_group redialing;
    struct waitq pause;
    uint64_t backoff;

    struct timer watchdog;
    uint64_t newest_answered; /* when that call started */
    struct rpc_call probe;
    uint8_t probe_reply[RPC_REPLY_HEADER_MAX];

    struct wire wire;
};

static bool has_calls(const struct rpc_client *client)
{
    return !list_empty(&client->wire.unsent) || !list_empty(&client->wire.sent);
}

static void report_away(struct rpc_client *client, const char *cause)
{
    if (client->options.health && client->established)
        health_away(client->options.health, "%s", cause);
}

static void finish(struct rpc_call *call, int result)
{
    list_remove(&call->link);
    call->result = result;
    call->done = true;
    if (call->waiter)
        coro_wake(call->waiter);
}

static void fail_all(struct rpc_client *client, int result)
{
    wire_detach(&client->wire);
    list_for_each_safe (struct rpc_call, call, &client->wire.unsent, link)
        finish(call, result);
}

/* --- Connecting again --- */

static bool wants_connection(const struct rpc_client *client)
{
    return !client->wire.attached && has_calls(client);
}

static void redial(void *arg)
{
    struct rpc_client *client = arg;
    while (wants_connection(client)) {
        wire_wait_closed(&client->wire);
        /* Only a reply resets the back-off: a server may accept connections and drop them. */
        if (client->backoff && !client->abandoned)
            waitq_wait_until(&client->pause, now_ns() + client->backoff, "the next try to connect");
        client->backoff = MIN(MAX(2 * client->backoff, BACKOFF_FIRST), BACKOFF_MAX);
        if (client->abandoned)
            return;

        int fd = dial_again(&client->dialer, now_ns() + CONNECT_TIME);
        if (client->abandoned) {
            close_fd(&fd);
        } else if (fd < 0) {
            report_away(client, strerror(-fd));
        } else {
            wire_attach(&client->wire, fd);
            if (client->options.health)
                client->options.health->reconnects++;
        }
    }
}

static void connect_if_wanted(struct rpc_client *client)
{
    if (wants_connection(client) && !client->redialing.running)
        coro_group_spawn(&client->redialing, redial, client);
}

static const char *describe_break(int error)
{
    if (error == -EPIPE)
        return "it closed the connection";
    return error == -EPROTO ? "it sent something that is not RPC" : strerror(-error);
}

static void connection_broken(struct wire *wire, int error)
{
    struct rpc_client *client = container_of(wire, struct rpc_client, wire);
    if (!client->established) {
        fail_all(client, error == -EPROTO ? -EBADMSG : -ECONNRESET);
        return;
    }
    wire_detach(wire);
    /* Servers close idle connections as a matter of course. */
    if (has_calls(client))
        report_away(client, describe_break(error));
    list_for_each_safe (struct rpc_call, call, &wire->unsent, link) {
        if (call->once && call->resent)
            finish(call, -ECONNRESET);
    }
    connect_if_wanted(client);
    if (client->options.disconnected)
        client->options.disconnected(client->options.arg);
}

/* --- Replies --- */

static struct rpc_sink *begin_reply(struct rpc_reader *reader, uint32_t xid)
{
    struct wire *wire = container_of(reader, struct wire, reader);
    list_for_each (struct rpc_call, call, &wire->sent, link) {
        if (call->xid == xid)
            return &call->sink;
    }
    return NULL;
}

static void end_reply(struct rpc_reader *reader, struct rpc_sink *sink)
{
    struct rpc_client *client = container_of(reader, struct rpc_client, wire.reader);
    struct rpc_call *call = container_of(sink, struct rpc_call, sink);

    wire_note_reply(&client->wire);
    client->backoff = 0;
    client->newest_answered = MAX(client->newest_answered, call->started);
    if (client->established && client->options.health && !client->options.owner_says_back)
        health_back(client->options.health);
    call->results = xdr_in_over(sink->memory, sink->size);
    finish(call, sink->damaged ? -EBADMSG : rpc_get_reply(&call->results, &call->auth_error));
}

/* --- The watchdog --- */

static bool is_overdue(const struct rpc_client *client, const struct rpc_call *call, uint64_t now)
{
    const struct rpc_options *options = &client->options;
    if (call->deadline && now >= call->deadline)
        return true;
    if (!client->established)
        return now >= options->deadline;
    if (!options->timeout || call == &client->probe)
        return false;
    /* A call may wait its turn on a slow link. It does not if much later ones are answered. */
    return now - MAX(call->started, client->wire.heard) >= options->timeout ||
           client->newest_answered >= call->started + options->timeout;
}

static void expire_calls(struct rpc_client *client, uint64_t now)
{
    struct wire *wire = &client->wire;
    bool hang_up = false;
    list_for_each_safe (struct rpc_call, call, &wire->sent, link) {
        if (!is_overdue(client, call, now))
            continue;
        if (wire->reader.sink == &call->sink)
            wire->reader.sink = NULL;
        hang_up |= client->options.hangs_up_on_timeout;
        finish(call, -ETIMEDOUT);
    }
    list_for_each_safe (struct rpc_call, call, &wire->unsent, link) {
        if (!is_overdue(client, call, now))
            continue;
        hang_up |= call->sent > 0;
        finish(call, -ETIMEDOUT);
    }
    if (hang_up)
        connection_broken(wire, -ETIMEDOUT);
}

static void check_silence(struct rpc_client *client, uint64_t now)
{
    struct wire *wire = &client->wire;
    struct rpc_call *sent = list_first(&wire->sent, struct rpc_call, link);
    struct rpc_call *oldest = sent ? sent : list_first(&wire->unsent, struct rpc_call, link);
    if (!oldest || !client->established)
        return;

    if (client->probe.done && now - MAX(oldest->started, wire->heard) >= PROBE_AFTER)
        rpc_start(client, &client->probe);
    /* Counted from the probe, so that a pause of this process is not blamed on the server. */
    if (!client->probe.done &&
        now - MAX(client->probe.started, wire->heard) >= AWAY_AFTER - PROBE_AFTER)
        report_away(client, "it does not answer");
    /* A reply that is arriving gets its time, as long as it does not stop. */
    if (sent &&
        now - (wire->reader.sink == &sent->sink ? wire->heard : sent->sent_at) >= RESEND_AFTER)
        connection_broken(wire, -ETIMEDOUT);
}

static void watch(struct timer *timer)
{
    struct rpc_client *client = container_of(timer, struct rpc_client, watchdog);
    uint64_t now = loop_now();
    check_silence(client, now);
    expire_calls(client, now);
    if (has_calls(client))
        timer_start(timer, now + TICK);
}

/* --- Calls --- */

void rpc_start(struct rpc_client *client, struct rpc_call *call)
{
    list_init(&call->link);
    call->waiter = NULL;
    call->done = call->resent = false;
    if (client->abandoned || call->args.failed) {
        finish(call, client->abandoned ? -ECANCELED : -EMSGSIZE);
        return;
    }
    call->xid = client->next_xid++;
    call->started = loop_now();

    struct rpc_header header = {
        .xid = call->xid,
        .program = call->program ?: client->options.program,
        .version = client->options.version,
        .procedure = call->procedure,
        .cred = call->cred,
        .machine = client->machine,
    };
    struct xdr_out out = xdr_out_over(call->header, sizeof(call->header));
    rpc_put_call(&out, &header, xdr_out_size(&call->args) + XDR_PADDED(call->payload.size));
    call->header_size = xdr_out_size(&out);

    wire_queue(&client->wire, call);
    connect_if_wanted(client);
    if (!timer_running(&client->watchdog))
        timer_start(&client->watchdog, call->started + TICK);
}

int rpc_wait(struct rpc_call *call)
{
    call->waiter = coro_self();
    while (!call->done)
        coro_park(call->why ? call->why : "the NFS server");
    return call->result;
}

int rpc_call(struct rpc_client *client, struct rpc_call *call)
{
    rpc_start(client, call);
    return rpc_wait(call);
}

/* --- The client --- */

int rpc_open(const struct rpc_options *options, struct rpc_client **out, struct error *error)
{
    struct dialer dialer;
    int fd = dial_first(&dialer, options->host, options->port, options->deadline, error);
    if (fd < 0)
        return fd;

    struct rpc_client *client = must_calloc(1, sizeof(*client));
    client->options = *options;
    client->options.host = NULL;
    client->dialer = dialer;
    client->watchdog.fire = watch;
    client->probe.sink.memory = client->probe_reply;
    client->probe.sink.room = sizeof(client->probe_reply);
    client->probe.done = true;
    /* A long name is cut short, which is all that the failure means. */
    (void)!gethostname(client->machine, RPC_MACHINE_NAME_MAX);
    random_bytes(&client->next_xid, sizeof(client->next_xid));

    wire_init(&client->wire);
    client->wire.broken = connection_broken;
    client->wire.reader.begin = begin_reply;
    client->wire.reader.end = end_reply;
    wire_attach(&client->wire, fd);
    *out = client;
    return 0;
}

void rpc_established(struct rpc_client *client)
{
    client->established = true;
}

void rpc_abandon(struct rpc_client *client)
{
    client->abandoned = true;
    timer_stop(&client->watchdog);
    fail_all(client, -ECANCELED);
    waitq_wake_all(&client->pause);
    dial_interrupt(&client->dialer);
}

void rpc_close(struct rpc_client *client)
{
    if (!client)
        return;
    rpc_abandon(client);
    coro_group_wait(&client->redialing, "a connection attempt to end");
    wire_wait_closed(&client->wire);
    free(client);
}

bool rpc_has_reserved_port(const struct rpc_client *client)
{
    return client->dialer.source_port < IPPORT_RESERVED;
}

const char *rpc_peer(const struct rpc_client *client)
{
    return client->dialer.peer_text;
}
