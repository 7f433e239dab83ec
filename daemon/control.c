#include "daemon/control.h"

#include "core/loop.h"
#include "daemon/status.h"
#include "proto/control.h"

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
    struct control *control;
    int socket;
};

static json_t *read_request(int socket, uint64_t deadline)
{
    char line[CONTROL_REQUEST_MAX];
    for (size_t used = 0; used < sizeof(line);) {
        struct io_uring_sqe *sqe = loop_sqe();
        io_uring_prep_recv(sqe, socket, line + used, sizeof(line) - used, 0);
        int got = loop_await_until(sqe, deadline, "a control request");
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

static bool is_owner(const struct client *client)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    return getsockopt(client->socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           (peer.uid == 0 || peer.uid == client->control->owner);
}

static json_t *answer(const struct client *client, const json_t *request)
{
    const struct control *control = client->control;
    const char *command = json_string_value(json_object_get(request, "command"));

    if (!is_owner(client))
        return control_error("only the daemon's owner and root may use its control socket");
    if (!command)
        return control_error("a request is one line: a JSON object with a \"command\"");
    if (!strcmp(command, "status"))
        return status_report(control->worker, &control->options->share);
    return control_error("the daemon does not know this command; it may be older than pvnfs");
}

static void serve_client(void *arg)
{
    struct client *client = arg;
    json_t *request = read_request(client->socket, now_ns() + CLIENT_TIME);
    json_t *reply = answer(client, request);

    write_reply(client->socket, reply, now_ns() + CLIENT_TIME);
    json_decref(reply);
    json_decref(request);
    list_remove(&client->link);
    close_fd(&client->socket);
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
        *client = (struct client){.control = control, .socket = socket};
        list_append(&control->clients, &client->link);
        coro_group_spawn(&control->tasks, serve_client, client);
    }
}

int control_open(struct control *control, const struct options *options, struct error *error)
{
    *control = (struct control){.options = options, .owner = geteuid(), .listener.fd = -1};
    list_init(&control->clients);
    if (!options->control_path)
        return 0;
    int result =
        listener_open(&control->listener, options->control_path, "--control", NO_GROUP, error);
    if (result == 0)
        coro_group_spawn(&control->tasks, accept_clients, control);
    return result;
}

void control_close(struct control *control)
{
    listener_interrupt(&control->listener);
    list_for_each (struct client, client, &control->clients, link)
        shutdown(client->socket, SHUT_RDWR);
    coro_group_wait(&control->tasks, "control clients to leave");
    listener_close(&control->listener);
}
