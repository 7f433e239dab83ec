#include "daemon/vhost/message.h"

#include "core/loop.h"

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

/* The first byte to arrive sets *deadline. */
static int receive_part(int socket, void *to, size_t size, struct message *message,
                        uint64_t *deadline)
{
    for (size_t done = 0; done < size;) {
        union control control;
        struct msghdr header = {.msg_iov = &(struct iovec){(char *)to + done, size - done},
                                .msg_iovlen = 1,
                                .msg_control = &control,
                                .msg_controllen = sizeof(control)};
        ssize_t got = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (got < 0 && errno == EAGAIN) {
            if (loop_wait_fd(socket, POLLIN, *deadline, "a vhost-user message") == -ETIMEDOUT)
                return -EBADMSG;
            continue;
        }
        if (got < 0)
            return -errno;
        if (!take_fds(&header, message))
            return -EBADMSG;
        if (got == 0)
            return *deadline == NEVER ? -ECONNRESET : -EBADMSG;
        if (*deadline == NEVER)
            *deadline = now_ns() + REST_OF_MESSAGE_TIME;
        done += (size_t)got;
    }
    return 0;
}

int message_receive(int socket, struct message *message)
{
    const struct vhost_user_header *header = &message->header;
    uint64_t deadline = NEVER;

    memset(message, 0, sizeof(*message));
    int result = receive_part(socket, &message->header, sizeof(*header), message, &deadline);
    if (result == 0 && (header->size > sizeof(message->payload) ||
                        (header->flags & VHOST_USER_FLAG_VERSION_MASK) != VHOST_USER_FLAG_VERSION))
        result = -EBADMSG;
    if (result == 0)
        result = receive_part(socket, &message->payload, header->size, message, &deadline);
    if (result < 0)
        message_close_fds(message);
    return result;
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
