#include "daemon/vhost/message.h"

#include "core/loop.h"
#include "core/timer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define REST_OF_MESSAGE_TIME (5 * SECOND)
#define SPLICE_TRIES 100

_Static_assert(MESSAGE_SIZE_MAX <= PIPE_BUF, "a reply must enter the outbox whole");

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

static int unread_in(int fd)
{
    int size = 0;
    return ioctl(fd, FIONREAD, &size) < 0 ? -errno : size;
}

/*
 * What leaves the pipe is what the socket has taken. Before Linux 6.5, EAGAIN may only mean that a
 * wait for the peer's lock was interrupted.
 */
static int send_outbox(int socket, const struct outbox *outbox, size_t size)
{
    for (unsigned tries = 1;; tries++) {
        ssize_t sent = splice(outbox->out, NULL, socket, NULL, size, SPLICE_F_NONBLOCK);
        if (sent >= 0)
            return (size_t)sent == size ? 0 : -EAGAIN;
        if ((errno != EAGAIN && errno != EINTR) || tries == SPLICE_TRIES)
            return -errno;
    }
}

/* The peer sends nothing while it waits for a reply, so a message there is the one it is for. */
int message_rewind(int socket, const struct outbox *outbox)
{
    char stale[MESSAGE_SIZE_MAX];
    int owed = unread_in(outbox->out);

    if (setsockopt(socket, SOL_SOCKET, SO_PEEK_OFF, &(int){0}, sizeof(int)) < 0 ||
        fcntl(socket, F_SETFL, O_NONBLOCK) < 0)
        return -errno;
    if (owed <= 0)
        return owed;
    if (unread_in(socket) == 0)
        return send_outbox(socket, outbox, (size_t)owed);
    return read(outbox->out, stale, sizeof(stale)) == owed ? 0 : -EBADMSG;
}

int message_peek(int socket, struct message *message)
{
    return receive(socket, MSG_PEEK, message);
}

static YIELDS int take_out(int socket, const struct message *message)
{
    char taken[MESSAGE_SIZE_MAX];
    size_t size = sizeof(message->header) + message->header.size;
    struct io_uring_sqe *sqe = loop_sqe();

    /* Through the loop, so that a flood of messages leaves other shares their turns. */
    io_uring_prep_recv(sqe, socket, taken, size, MSG_DONTWAIT);
    ssize_t got = loop_await(sqe, "a vhost-user message to be taken");
    /* A read ends with the piece that carried descriptors. */
    while (got > 0 && (size -= (size_t)got))
        got = recv(socket, taken, size, MSG_DONTWAIT);
    return size ? -EBADMSG : 0;
}

/*
 * One io_uring_enter with a send and a recv would not be atomic: once SIGKILL is pending, a page
 * fault can fail either of them and let the other go through.
 */
int message_finish(int socket, const struct outbox *outbox, const struct message *message,
                   const struct message *reply)
{
    if (!reply)
        return take_out(socket, message);

    struct iovec parts[] = {{(void *)&reply->header, sizeof(reply->header)},
                            {(void *)&reply->payload, reply->header.size}};
    ssize_t size = writev(outbox->in, parts, ARRAY_LEN(parts));
    if (size < 0)
        return -errno;
    return take_out(socket, message) ?: send_outbox(socket, outbox, (size_t)size);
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
