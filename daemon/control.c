#include "daemon/control.h"

#include "core/loop.h"
#include "daemon/commands/command.h"
#include "proto/control.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define CLIENT_TIME (5 * SECOND)

enum {
    CLIENTS_MAX = 32
};

struct client {
    struct list link;
    struct command command;
};

/* Keeps the first descriptor that comes. The kernel closes those that find no room. */
static ssize_t receive(struct command *command, struct iovec *into)
{
    _Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = into,
                             .msg_iovlen = 1,
                             .msg_control = room,
                             .msg_controllen = command->descriptor < 0 ? CMSG_LEN(sizeof(int)) : 0};

    ssize_t got = recvmsg(command->socket, &message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(&command->descriptor, CMSG_DATA(rights), sizeof(int));
    return got;
}

static json_t *read_request(struct command *command, uint64_t deadline)
{
    char line[CONTROL_REQUEST_MAX];
    for (size_t used = 0; used < sizeof(line);) {
        if (loop_wait_fd(command->socket, POLLIN, deadline, "a control request") < 0)
            break;
        ssize_t got = receive(command, &(struct iovec){line + used, sizeof(line) - used});
        if (got < 0 && errno == EAGAIN)
            continue;
        if (got <= 0)
            break;
        used += (size_t)got;
        if (line[used - 1] == '\n')
            return json_loadb(line, used, 0, NULL);
    }
    return NULL;
}

static void write_reply(int socket, const json_t *reply, uint64_t deadline)
{
    AUTO_FREE char *line = control_encode(reply);
    for (size_t done = 0, size = strlen(line); done < size;) {
        struct io_uring_sqe *sqe = loop_sqe();
        io_uring_prep_send(sqe, socket, line + done, size - done, MSG_NOSIGNAL);
        int sent = loop_await_until(sqe, deadline, "a control client");
        if (sent <= 0)
            return;
        done += (size_t)sent;
    }
}

static bool is_owner(int socket)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           (peer.uid == 0 || peer.uid == geteuid());
}

static void serve_client(void *arg)
{
    struct client *client = arg;
    struct command *command = &client->command;
    json_t *request = read_request(command, now_ns() + CLIENT_TIME);

    command->request = request;
    command->reply = json_pack("{si}", "schema", CONTROL_SCHEMA);
    int result = is_owner(command->socket)
                     ? command_dispatch(command)
                     : error_set(&command->error, -EACCES,
                                 "only the daemon's owner and root may use its control socket");
    if (result < 0) {
        json_decref(command->reply);
        command->reply = control_error(command->error.text, command->wrong_usage);
    }
    write_reply(command->socket, command->reply, now_ns() + CLIENT_TIME);

    json_decref(command->reply);
    json_decref(request);
    list_remove(&client->link);
    close_fd(&command->descriptor);
    close_fd(&command->socket);
    free(client);
}

static void accept_clients(void *arg)
{
    struct control *control = arg;
    for (int socket; (socket = listener_accept(&control->listener)) >= 0;) {
        if (control->tasks.running > CLIENTS_MAX) {
            close_fd(&socket);
            continue;
        }
        struct client *client = must_calloc(1, sizeof(*client));
        client->command.daemon = control->daemon;
        client->command.socket = socket;
        client->command.descriptor = -1;
        list_append(&control->clients, &client->link);
        coro_group_spawn(&control->tasks, serve_client, client);
    }
}

void control_start(struct control *control, struct daemon *daemon)
{
    control->daemon = daemon;
    list_init(&control->clients);
    if (control->listener.fd >= 0)
        coro_group_spawn(&control->tasks, accept_clients, control);
}

void control_cancel_commands(struct control *control)
{
    list_for_each (struct client, client, &control->clients, link)
        client->command.cancelled = true;
}

void control_close(struct control *control)
{
    listener_interrupt(&control->listener);
    list_for_each (struct client, client, &control->clients, link)
        shutdown(client->command.socket, SHUT_RD);
    coro_group_wait(&control->tasks, "control clients to leave");
    listener_close(&control->listener);
}
