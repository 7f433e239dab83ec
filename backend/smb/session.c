/*
 * libsmb2 builds, signs and parses messages, and keeps count of credits. The socket is ours: the
 * ring receives into a buffer that the library then reads, and what it writes during one turn of
 * the loop leaves in one system call.
 */
#include "backend/smb/session.h"

#include "core/tally.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define BUFFER_SIZE (256 * KIB)
#define CALLS_MAX 128
#define CALLS_MAX_SMB_2_0 8 /* for that dialect the library does not wait for credits */
#define SILENCE (10 * SECOND)
#define STATUS_BUFFER_OVERFLOW 0x80000005
#define STATUS_SESSION_EXPIRED 0xc000035c

struct smb_call {
    struct smb_session *session;
    struct coro *coro;
    size_t pending;
    bool lost;
};

/* The library keeps every context on one list. */
static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;

/* --- Ending --- */

void smb_session_end(struct smb_session *session, const char *why)
{
    struct smb2_context *context = session->context;
    if (!context)
        return;
    snprintf(session->ending, sizeof(session->ending), "%s", why);
    session->context = NULL;
    shutdown(session->fd >= 0 ? session->fd : smb2_get_fd(context), SHUT_RDWR);
    loop_undefer(&session->send);
    timer_stop(&session->watch);

    pthread_mutex_lock(&contexts_lock);
    smb_wire_enter(&session->wire);
    smb2_destroy_context(context);
    smb_wire_leave();
    pthread_mutex_unlock(&contexts_lock);

    smb_wire_forget_key(&session->wire);
    waitq_wake_all(&session->turn);
    waitq_wake_all(&session->ended);
}

void smb_session_drain(struct smb_session *session)
{
    while (session->context || session->receiving || session->awaiting_room || session->calls)
        waitq_wait(&session->ended, "the connection to end");
    close_fd(&session->fd);
}

static void serve(struct smb_session *session, int events)
{
    smb_wire_enter(&session->wire);
    int result = smb2_service(session->context, events);
    smb_wire_leave();
    if (result < 0 || session->fault) {
        session->rejected++;
        smb_session_end(session, session->fault ?: smb2_get_error(session->context));
    }
}

/* --- Sending --- */

static void send_batch(struct loop_task *task)
{
    struct smb_session *session = container_of(task, struct smb_session, send);
    struct smb_bytes *out = &session->wire.out;
    while (session->context && !session->awaiting_room) {
        if (out->start == out->end) {
            out->start = out->end = 0;
            if (smb2_which_events(session->context) & POLLOUT)
                serve(session, POLLOUT);
            if (!out->end || !session->context)
                return;
        }
        tally.system_calls++;
        ssize_t count = send(session->fd, out->at + out->start, out->end - out->start,
                             MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count >= 0) {
            out->start += (size_t)count;
        } else if (errno == EAGAIN) {
            struct io_uring_sqe *sqe = loop_sqe();
            io_uring_prep_poll_add(sqe, session->fd, POLLOUT);
            loop_submit(sqe, &session->await_room);
            session->awaiting_room = true;
        } else {
            smb_session_end(session, strerror(errno));
        }
    }
}

static void room_came(struct loop_op *op, int result, unsigned flags)
{
    struct smb_session *session = container_of(op, struct smb_session, await_room);
    session->awaiting_room = false;
    if (session->context)
        loop_defer(&session->send);
    else
        waitq_wake_all(&session->ended);
}

/* --- Receiving --- */

static void receive_more(struct smb_session *session)
{
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_recv(sqe, session->fd, session->wire.in.at, session->wire.in.room, 0);
    loop_submit(sqe, &session->receive);
    session->receiving = true;
}

static void received(struct loop_op *op, int result, unsigned flags)
{
    struct smb_session *session = container_of(op, struct smb_session, receive);
    struct smb_bytes *in = &session->wire.in;
    session->receiving = false;
    if (result <= 0 && result != -EINTR)
        smb_session_end(session, result ? strerror(-result) : "the server closed the connection");

    in->start = 0;
    in->end = (size_t)MAX(result, 0);
    while (session->context && in->start < in->end) {
        size_t before = in->start;
        serve(session, POLLIN);
        if (in->start == before) {
            session->rejected++;
            smb_session_end(session, "a reply is malformed");
        }
    }
    if (!session->context) {
        waitq_wake_all(&session->ended);
        return;
    }
    session->heard = loop_now();
    receive_more(session);
    if (smb2_which_events(session->context) & POLLOUT) /* credits came */
        loop_defer(&session->send);
}

static bool copy_out(struct smb_step *step, const void *bytes, uint32_t size)
{
    if (size > step->room || (size && !bytes))
        return false;
    if (size)
        memcpy(step->out, bytes, size);
    step->size = size;
    return true;
}

/* For output that the library has decoded into memory of its own. */
static bool move_out(struct smb2_context *context, struct smb_step *step, void *bytes,
                     uint32_t size)
{
    bool fits = copy_out(step, bytes, size);
    if (bytes)
        smb2_free_data(context, bytes);
    return fits;
}

static bool take_reply(struct smb2_context *context, struct smb_step *step, void *body)
{
    const struct smb2_query_directory_reply *list = body;
    const struct smb2_query_info_reply *query = body;
    const struct smb2_ioctl_reply *ioctl = body;
    switch (step->command) {
    case SMB2_TREE_CONNECT:
        return copy_out(step, body, sizeof(struct smb2_tree_connect_reply));
    case SMB2_CREATE:
        return copy_out(step, ((struct smb2_create_reply *)body)->file_id, SMB2_FD_SIZE);
    case SMB2_READ:
        step->size = ((struct smb2_read_reply *)body)->data_length;
        return step->size <= step->read.length;
    case SMB2_WRITE:
        step->size = ((struct smb2_write_reply *)body)->count;
        return step->size <= step->write.length;
    case SMB2_QUERY_DIRECTORY:
        return copy_out(step, list->output_buffer, list->output_buffer_length);
    case SMB2_QUERY_INFO:
        if (step->query.info_type == SMB2_0_INFO_SECURITY) /* comes as it is, of any size */
            return !query->output_buffer_length ||
                   move_out(context, step, query->output_buffer, query->output_buffer_length);
        return move_out(context, step, query->output_buffer, step->room);
    case SMB2_IOCTL:
        /* It decodes by the code in the reply, so with another the size would mean nothing. */
        return ioctl->ctl_code == step->ioctl.ctl_code &&
               (!ioctl->output_count ||
                move_out(context, step, ioctl->output, ioctl->output_count));
    default:
        return true;
    }
}

static const char *judge_reply(struct smb_session *session, struct smb_step *step, void *body)
{
    /* A query for attributes overflows with the file's path, which we do not need. */
    if (step->status == STATUS_BUFFER_OVERFLOW && step->command == SMB2_QUERY_INFO)
        step->status = SMB2_STATUS_SUCCESS;
    if (!step->status && !take_reply(session->context, step, body))
        return "a reply does not fit its request";
    if (step->status == SMB2_STATUS_USER_SESSION_DELETED ||
        step->status == STATUS_SESSION_EXPIRED || step->status == SMB2_STATUS_NETWORK_NAME_DELETED)
        return "the server ended the session";
    if (session->wire.protection < session->protection)
        return session->protection == SMB_SEALED ? "a reply is not encrypted"
                                                 : "a reply is not signed";
    return NULL;
}

static void answered(struct smb2_context *context, int status, void *body, void *arg)
{
    struct smb_step *step = arg;
    struct smb_call *call = step->call;
    struct smb_session *session = call->session;
    if (status == SMB2_STATUS_PENDING) /* the real reply follows */
        return;
    step->status = (uint32_t)status;
    if (session->context) {
        const char *fault = judge_reply(session, step, body);
        session->fault = session->fault ?: fault;
    }
    call->lost |= !session->context || session->fault;
    /* Of a chain that was never sent, the library reports the end only to the first step. */
    if (!--call->pending || !session->context)
        coro_wake(call->coro);
}

/* --- Calls --- */

static struct smb2_pdu *encode(struct smb2_context *context, struct smb_step *step)
{
    switch (step->command) {
    case SMB2_TREE_CONNECT:
        return smb2_cmd_tree_connect_async(context, &step->tree, answered, step);
    case SMB2_CREATE:
        return smb2_cmd_create_async(context, &step->create, answered, step);
    case SMB2_CLOSE:
        return smb2_cmd_close_async(context, &step->close, answered, step);
    case SMB2_FLUSH:
        return smb2_cmd_flush_async(context, &step->flush, answered, step);
    case SMB2_READ:
        return smb2_cmd_read_async(context, &step->read, answered, step);
    case SMB2_WRITE:
        return smb2_cmd_write_async(context, &step->write, false, answered, step);
    case SMB2_LOCK:
        return smb2_cmd_lock_async(context, &step->lock, answered, step);
    case SMB2_IOCTL:
        return smb2_cmd_ioctl_async(context, &step->ioctl, answered, step);
    case SMB2_QUERY_DIRECTORY:
        return smb2_cmd_query_directory_async(context, &step->list, answered, step);
    case SMB2_QUERY_INFO:
        return smb2_cmd_query_info_async(context, &step->query, answered, step);
    case SMB2_SET_INFO:
        return smb2_cmd_set_info_async(context, &step->set, answered, step);
    default:
        return smb2_cmd_echo_async(context, answered, step);
    }
}

static bool enqueue(struct smb2_context *context, struct smb_call *call, struct smb_step *steps)
{
    struct smb2_pdu *chain = NULL;
    for (size_t i = 0; i < call->pending; i++) {
        steps[i].call = call;
        steps[i].size = 0;
        struct smb2_pdu *pdu = encode(context, &steps[i]);
        if (!pdu) {
            if (chain)
                smb2_free_pdu(context, chain);
            return false;
        }
        if (chain)
            smb2_add_compound_pdu(context, chain, pdu);
        else
            chain = pdu;
    }
    smb2_queue_pdu(context, chain);
    return true;
}

static void watch(struct timer *timer)
{
    struct smb_session *session = container_of(timer, struct smb_session, watch);
    if (!session->calls)
        return;
    if (loop_now() - session->heard >= SILENCE)
        health_away(session->health, "the server has not answered for %u s",
                    (unsigned)(SILENCE / SECOND));
    timer_start(timer, loop_now() + SILENCE / 4);
}

static YIELDS int exchange(struct smb_session *session, struct smb_step *steps, size_t count,
                           uint64_t deadline)
{
    struct smb_call call = {.session = session, .coro = coro_self(), .pending = count};
    smb_wire_enter(&session->wire);
    bool queued = enqueue(session->context, &call, steps);
    smb_wire_leave();
    if (!queued)
        return -EINVAL;
    loop_defer(&session->send);
    if (!timer_running(&session->watch))
        timer_start(&session->watch, loop_now() + SILENCE);

    while (call.pending && session->context) {
        if (!coro_park_until(deadline, "the SMB server") && call.pending)
            smb_session_end(session, "the server did not answer in time");
    }
    return call.pending || call.lost ? SMB_LOST : 0;
}

int smb_session_call(struct smb_session *session, struct smb_step *steps, size_t count,
                     uint64_t deadline)
{
    /* Those who wait count too, so that no new connection can begin under them. */
    if (!session->calls++)
        session->heard = loop_now();
    while (session->context && session->in_flight >= session->in_flight_max)
        waitq_wait(&session->turn, "room for an SMB request");

    session->in_flight++;
    int result = session->context ? exchange(session, steps, count, deadline) : SMB_LOST;
    session->in_flight--;
    session->calls--;
    waitq_wake_one(&session->turn);
    if (!session->context)
        waitq_wake_all(&session->ended);
    return result;
}

/* --- Beginning --- */

void smb_session_init(struct smb_session *session, struct health *health)
{
    *session = (struct smb_session){
        .health = health,
        .wire.in = {.at = must_calloc(1, BUFFER_SIZE), .room = BUFFER_SIZE},
        .wire.out = {.at = must_calloc(1, BUFFER_SIZE), .room = BUFFER_SIZE},
        .fd = -1,
        .receive.done = received,
        .await_room.done = room_came,
        .watch.fire = watch,
    };
    loop_task_init(&session->send, send_batch);
}

void smb_session_free(struct smb_session *session)
{
    free(session->wire.in.at);
    free(session->wire.out.at);
}

bool smb_session_begin(struct smb_session *session)
{
    session->wire.buffered = false;
    session->wire.out.start = session->wire.out.end = 0;
    session->fault = NULL;

    pthread_mutex_lock(&contexts_lock);
    smb_wire_enter(&session->wire);
    session->context = smb2_init_context();
    smb_wire_leave();
    pthread_mutex_unlock(&contexts_lock);
    return session->context;
}

int smb_session_start(struct smb_session *session)
{
    session->fd = fcntl(smb2_get_fd(session->context), F_DUPFD_CLOEXEC, 0);
    /* Some kernels' rings do not wait on a socket that is marked not to block. */
    if (session->fd < 0 || fcntl(session->fd, F_SETFL, 0))
        return -errno;
    bool oldest = smb2_get_dialect(session->context) == SMB2_VERSION_0202;
    session->in_flight_max = oldest ? CALLS_MAX_SMB_2_0 : CALLS_MAX;
    session->wire.buffered = true;
    receive_more(session);
    return 0;
}
