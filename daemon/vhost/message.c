#include "daemon/vhost/message.h"

#include "core/loop.h"
#include "core/timer.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define REST_OF_MESSAGE_TIME (5 * SECOND)

union control {
    char bytes[CMSG_SPACE(VHOST_USER_REGIONS_MAX * sizeof(int))];
    struct cmsghdr align;
};

void message_close_fds(struct message *message)
{
    while (message->fd_count)
        close_fd(&message->fds[--message->fd_count]);
}

/* Returns false if some did not fit. */
static bool take_fds(struct msghdr *from, struct message *message)
{
    bool fit = !(from->msg_flags & MSG_CTRUNC);
    for (struct cmsghdr *part = CMSG_FIRSTHDR(from); part; part = CMSG_NXTHDR(from, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t i = 0; i < (part->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
            int fd;
            memcpy(&fd, CMSG_DATA(part) + i * sizeof(fd), sizeof(fd));
            if (message->fd_count < ARRAY_LEN(message->fds)) {
                message->fds[message->fd_count++] = fd;
            } else {
                close_fd(&fd);
                fit = false;
            }
        }
    }
    return fit;
}

/* A socket that holds what we have peeked at polls as readable. */
static bool await_more(int socket, int flags, uint64_t deadline)
{
    if (!(flags & MSG_PEEK) || deadline == NEVER)
        return loop_wait_fd(socket, POLLIN, deadline, "a vhost-user message") != -ETIMEDOUT;
    coro_sleep(MILLISECOND, "the rest of a vhost-user message");
    return now_ns() < deadline;
}

/* The first byte to arrive sets *deadline. Descriptors come with that, and each peek repeats them.
 */
static int receive_part(int socket, int flags, void *to, size_t size, struct message *message,
                        uint64_t *deadline)
{
    for (size_t done = 0; done < size;) {
        union control control;
        bool first = *deadline == NEVER;
        struct msghdr header = {.msg_iov = &(struct iovec){(char *)to + done, size - done},
                                .msg_iovlen = 1,
                                .msg_control = &control,
                                .msg_controllen = first ? sizeof(control) : 0};
        ssize_t got = recvmsg(socket, &header, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (got < 0 && errno == EAGAIN) {
            if (!await_more(socket, flags, *deadline))
                return -EBADMSG;
            continue;
        }
        if (got < 0)
            return -errno;
        if (first && !take_fds(&header, message))
            return -EBADMSG;
        if (got == 0)
            return *deadline == NEVER ? -ECONNRESET : -EBADMSG;
        if (*deadline == NEVER)
            *deadline = now_ns() + REST_OF_MESSAGE_TIME;
        done += (size_t)got;
    }
    return 0;
}

static int receive(int socket, int flags, struct message *message)
{
    const struct vhost_user_header *header = &message->header;
    uint64_t deadline = NEVER;

    memset(message, 0, sizeof(*message));
    int result = receive_part(socket, flags, &message->header, sizeof(*header), message, &deadline);
    if (result == 0 && (header->size > sizeof(message->payload) ||
                        (header->flags & VHOST_USER_FLAG_VERSION_MASK) != VHOST_USER_FLAG_VERSION))
        result = -EBADMSG;
    if (result == 0)
        result = receive_part(socket, flags, &message->payload, header->size, message, &deadline);
    if (result < 0)
        message_close_fds(message);
    return result;
}

int message_receive(int socket, struct message *message)
{
    return receive(socket, 0, message);
}

void message_rewind(int socket)
{
    setsockopt(socket, SOL_SOCKET, SO_PEEK_OFF, &(int){0}, sizeof(int));
}

int message_peek(int socket, struct message *message)
{
    return receive(socket, MSG_PEEK, message);
}

struct sending {
    struct loop_op op;
    struct coro *waiter; /* until it is done */
    int result;
};

static void note_sent(struct loop_op *op, int result, unsigned flags)
{
    struct sending *sending = container_of(op, struct sending, op);
    sending->result = result;
    coro_wake(sending->waiter);
    sending->waiter = NULL;
}

/* One system call submits both, and no signal can come between them. */
int message_finish(int socket, const struct message *message, const struct message *reply)
{
    char taken[sizeof(message->header) + sizeof(message->payload)], sent[sizeof(taken)];
    size_t size = sizeof(message->header) + message->header.size;
    struct sending sending = {{note_sent}, reply ? coro_self() : NULL};

    if (reply) {
        memcpy(sent, &reply->header, sizeof(reply->header));
        memcpy(sent + sizeof(reply->header), &reply->payload, reply->header.size);
        struct io_uring_sqe *sqe = loop_sqe();
        io_uring_prep_send(sqe, socket, sent, sizeof(reply->header) + reply->header.size,
                           MSG_DONTWAIT | MSG_NOSIGNAL);
        loop_submit(sqe, &sending.op);
    }
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_recv(sqe, socket, taken, size, MSG_DONTWAIT);
    ssize_t got = loop_await(sqe, "a vhost-user reply to be sent");
    while (sending.waiter)
        coro_park("a vhost-user reply to be sent");
    if (reply && sending.result != (int)(sizeof(reply->header) + reply->header.size))
        return sending.result < 0 ? sending.result : -EAGAIN;

    /* A read ends with the piece that carried descriptors. */
    while (got > 0 && (size -= (size_t)got))
        got = recv(socket, taken, size, MSG_DONTWAIT);
    return size ? -EBADMSG : 0;
}

int message_send(int socket, const struct message *message)
{
    union control control = {0};
    struct iovec parts[] = {{(void *)&message->header, sizeof(message->header)},
                            {(void *)&message->payload, message->header.size}};
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = ARRAY_LEN(parts)};

    if (message->fd_count) {
        size_t size = message->fd_count * sizeof(int);
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(size);
        control.align = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
        memcpy(control.bytes + CMSG_LEN(0), message->fds, size);
    }
    ssize_t sent = sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0)
        return -errno;
    return (size_t)sent == parts[0].iov_len + parts[1].iov_len ? 0 : -EAGAIN;
}
