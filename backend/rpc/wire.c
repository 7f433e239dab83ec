/*
 * Sending is one non-blocking sendmsg at the end of the loop's turn. It costs no more system calls
 * than a send through the ring, has no completion, and leaves the kernel holding no address.
 *
 * Receiving waits in the ring, into an inbox from which replies are copied to their callers. When
 * the inbox ends inside a long stretch of file data, the rest is received straight into place.
 */
#include "backend/rpc/wire.h"

#include "core/tally.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#define BULK_SIZE (32 * KIB) /* from here, a system call is cheaper than a copy */
#define BULK_ROUNDS 8        /* before the loop's other work gets a turn */

static void close_if_idle(struct wire *wire)
{
    if (wire->attached || wire->receiving || wire->blocked)
        return;
    close_fd(&wire->fd);
    waitq_wake_all(&wire->closed);
}

/* --- Sending --- */

static size_t call_size(const struct rpc_call *call)
{
    return call->header_size + xdr_out_size(&call->args) + XDR_PADDED(call->payload.size);
}

/* Describes what lies beyond the first *skip bytes, and counts those down. */
static unsigned add_flat(struct iovec *out, const void *memory, size_t size, size_t *skip)
{
    size_t skipped = MIN(*skip, size);
    *skip -= skipped;
    if (skipped == size)
        return 0;
    *out = (struct iovec){(char *)memory + skipped, size - skipped};
    return 1;
}

static unsigned add_call(struct iovec *out, const struct rpc_call *call)
{
    static const uint8_t padding[3];
    const struct rpc_data *payload = &call->payload;
    size_t skip = call->sent;

    unsigned count = add_flat(out, call->header, call->header_size, &skip);
    count += add_flat(out + count, call->args.start, xdr_out_size(&call->args), &skip);
    if (skip < payload->size)
        count +=
            fs_buf_slice(payload->buf, payload->offset + skip, payload->size - skip, out + count);
    skip -= MIN(skip, payload->size);
    return count + add_flat(out + count, padding, XDR_PADDED(payload->size) - payload->size, &skip);
}

static unsigned segments_needed(const struct rpc_call *call)
{
    return 3 + (call->payload.size ? call->payload.buf->count : 0);
}

static void account_sent(struct wire *wire, size_t size)
{
    while (size) {
        struct rpc_call *call = container_of(wire->unsent.next, struct rpc_call, link);
        size_t part = MIN(size, call_size(call) - call->sent);
        call->sent += part;
        size -= part;
        if (call->sent < call_size(call))
            break;
        call->sent_at = loop_now();
        list_append(&wire->sent, list_shift(&wire->unsent));
    }
}

/* Returns 0, or -EAGAIN if the socket is full, or another error. */
static int send_batch(struct wire *wire)
{
    struct msghdr message = {.msg_iov = wire->segments};
    size_t size = 0;
    list_for_each (struct rpc_call, call, &wire->unsent, link) {
        if (message.msg_iovlen + segments_needed(call) > WIRE_SEGMENTS)
            break;
        message.msg_iovlen += add_call(wire->segments + message.msg_iovlen, call);
        size += call_size(call) - call->sent;
    }
    tally.system_calls++;
    ssize_t sent = sendmsg(wire->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0)
        return -errno;
    account_sent(wire, (size_t)sent);
    return (size_t)sent < size ? -EAGAIN : 0;
}

static void flush(struct loop_task *task)
{
    struct wire *wire = container_of(task, struct wire, flush);
    if (!wire->attached || wire->blocked)
        return;
    int result = 0;
    while (!result && !list_empty(&wire->unsent))
        result = send_batch(wire);
    if (result == -EAGAIN) {
        struct io_uring_sqe *sqe = loop_sqe();
        io_uring_prep_poll_add(sqe, wire->fd, POLLOUT);
        loop_submit(sqe, &wire->out);
        wire->blocked = true;
    } else if (result) {
        wire->broken(wire, result);
    }
}

static void writable(struct loop_op *op, int result, unsigned flags)
{
    struct wire *wire = container_of(op, struct wire, out);
    wire->blocked = false;
    if (result == POLLOUT)
        wire->heard = loop_now();
    if (wire->attached)
        loop_defer(&wire->flush);
    close_if_idle(wire);
}

void wire_queue(struct wire *wire, struct rpc_call *call)
{
    assert(segments_needed(call) <= WIRE_SEGMENTS);
    call->sent = 0;
    list_append(&wire->unsent, &call->link);
    loop_defer(&wire->flush);
}

/* --- Receiving --- */

static void received(struct loop_op *op, int result, unsigned flags);
static void readable(struct loop_op *op, int result, unsigned flags);

static bool bulk_is_next(const struct wire *wire)
{
    return rpc_reader_next_data(&wire->reader).size >= BULK_SIZE;
}

/* While replies are long, take little more than a header, so that their data is not copied. */
static size_t inbox_room(const struct wire *wire)
{
    return wire->expect_bulk ? rpc_reader_next_data(&wire->reader).size + KIB : WIRE_INBOX_SIZE;
}

static void await_bytes(struct wire *wire, bool drained)
{
    struct io_uring_sqe *sqe = loop_sqe();
    if (bulk_is_next(wire)) {
        io_uring_prep_poll_add(sqe, wire->fd, POLLIN);
        wire->in.done = readable;
    } else {
        io_uring_prep_recv(sqe, wire->fd, wire->inbox, inbox_room(wire), 0);
        sqe->ioprio = drained ? wire->poll_first : 0;
        wire->in.done = received;
    }
    loop_submit(sqe, &wire->in);
    wire->receiving = true;
}

static int take_inbox(struct wire *wire, size_t size)
{
    wire->heard = loop_now();
    return rpc_reader_feed(&wire->reader, wire->inbox, size) ? 0 : -EPROTO;
}

/* Also takes the start of the next reply. Returns 0, -EAGAIN once drained, or another error. */
static int receive_bulk(struct wire *wire)
{
    struct rpc_data data = rpc_reader_next_data(&wire->reader);
    assert(data.buf->count < WIRE_SEGMENTS);
    struct msghdr message = {.msg_iov = wire->segments};
    message.msg_iovlen = fs_buf_slice(data.buf, data.offset, data.size, wire->segments);
    wire->segments[message.msg_iovlen++] = (struct iovec){wire->inbox, KIB};

    tally.system_calls++;
    ssize_t size = recvmsg(wire->fd, &message, MSG_DONTWAIT);
    if (size <= 0)
        return size ? -errno : -EPIPE;
    size_t placed = MIN((size_t)size, data.size);
    rpc_reader_placed(&wire->reader, placed);
    int result = take_inbox(wire, (size_t)size - placed);
    return !result && (size_t)size < data.size + KIB ? -EAGAIN : result;
}

static void keep_receiving(struct wire *wire, int result)
{
    for (int round = 0; !result && round < BULK_ROUNDS && bulk_is_next(wire); round++)
        result = receive_bulk(wire);
    if (result && result != -EAGAIN && result != -EINTR)
        wire->broken(wire, result);
    else
        await_bytes(wire, result == -EAGAIN);
}

static bool end_wait(struct wire *wire)
{
    wire->receiving = false;
    close_if_idle(wire);
    return wire->attached;
}

static void readable(struct loop_op *op, int result, unsigned flags)
{
    struct wire *wire = container_of(op, struct wire, in);
    if (end_wait(wire))
        keep_receiving(wire, MIN(result, 0));
}

static void received(struct loop_op *op, int result, unsigned flags)
{
    struct wire *wire = container_of(op, struct wire, in);
    if (!end_wait(wire))
        return;
    if (result <= 0) {
        keep_receiving(wire, result ? result : -EPIPE);
        return;
    }
    bool drained = wire->poll_first && !(flags & IORING_CQE_F_SOCK_NONEMPTY);
    result = take_inbox(wire, (size_t)result);
    keep_receiving(wire, !result && drained ? -EAGAIN : result);
}

void wire_note_reply(struct wire *wire)
{
    wire->expect_bulk = wire->reader.data_size >= 2 * BULK_SIZE;
}

/* --- The connection --- */

void wire_init(struct wire *wire)
{
    wire->fd = -1;
    wire->out.done = writable;
    list_init(&wire->unsent);
    list_init(&wire->sent);
    loop_task_init(&wire->flush, flush);
    /* Every kernel that has the second flag has the first. */
    if (loop_ring()->flags & IORING_SETUP_DEFER_TASKRUN)
        wire->poll_first = IORING_RECVSEND_POLL_FIRST;
}

void wire_attach(struct wire *wire, int fd)
{
    wire->fd = fd;
    wire->attached = true;
    await_bytes(wire, true);
    loop_defer(&wire->flush);
}

void wire_detach(struct wire *wire)
{
    loop_undefer(&wire->flush);
    if (!wire->attached)
        return;
    wire->attached = false;
    wire->reader = (struct rpc_reader){.begin = wire->reader.begin, .end = wire->reader.end};
    if (wire->receiving)
        loop_cancel(&wire->in);
    if (wire->blocked)
        loop_cancel(&wire->out);
    close_if_idle(wire);

    if (!list_empty(&wire->unsent))
        container_of(wire->unsent.next, struct rpc_call, link)->sent = 0;
    while (!list_empty(&wire->sent)) {
        struct rpc_call *call = container_of(wire->sent.prev, struct rpc_call, link);
        call->resent = true;
        call->sent = 0;
        list_remove(&call->link);
        list_prepend(&wire->unsent, &call->link);
    }
}

void wire_wait_closed(struct wire *wire)
{
    while (wire->fd >= 0)
        waitq_wait(&wire->closed, "a connection to close");
}
