#include "daemon/vhost/server.h"

#include "core/log.h"
#include "daemon/listener.h"
#include "daemon/vhost/relay.h"

#include <stdlib.h>
#include <sys/socket.h>

/* A QEMU that has just exited may be followed by the next before we have noticed. */
#define HANDOVER_TIME (2 * SECOND)

struct server {
    struct front_end front_end;
    const struct share_options *options;
    struct listener listener;
    int socket; /* QEMU's, or -1 */
    struct waitq vacated;
    void (*ended)(void *arg);
    void *arg;
    bool stopping;
    struct coro_group tasks;
    struct device device;
};

static void converse(void *arg)
{
    struct server *server = arg;
    server->front_end.connected = true;
    relay_run(server->socket, &server->device, server->options->tag);
    server->front_end.connected = false;
    close_fd(&server->socket);
    waitq_wake_all(&server->vacated);
    if (server->options->listen_fd >= 0 && !server->stopping) {
        server->stopping = true;
        server->ended(server->arg);
    }
}

static bool adopt(struct front_end *front_end, int socket, const struct session_options *terms)
{
    struct server *server = container_of(front_end, struct server, front_end);
    if (server->socket >= 0 || server->stopping)
        return false;
    server->socket = socket;
    session_set_terms(server->device.session, terms);
    coro_group_spawn(&server->tasks, converse, server);
    return true;
}

static void accept_guests(void *arg)
{
    struct server *server = arg;
    for (int socket; (socket = listener_accept(&server->listener)) >= 0;) {
        if (server->socket >= 0)
            waitq_wait_until(&server->vacated, now_ns() + HANDOVER_TIME, "the last QEMU to leave");
        if (adopt(&server->front_end, socket, &server->options->session))
            continue;
        if (!server->stopping)
            log_warn("%s: refused a second connection: the socket %s is in use by a guest; give "
                     "each guest a socket of its own",
                     server->device.name, server->listener.path);
        close_fd(&socket);
    }
}

static void stop(struct front_end *front_end)
{
    struct server *server = container_of(front_end, struct server, front_end);

    server->stopping = true;
    listener_interrupt(&server->listener);
    if (server->socket >= 0)
        shutdown(server->socket, SHUT_RDWR);
    coro_group_wait(&server->tasks, "the guest's connection to close");
    listener_close(&server->listener);
    device_destroy(&server->device);
    free(server);
}

int vhost_serve(const struct share_options *options, struct session *session,
                void (*ended)(void *arg), void *arg, struct front_end **out, struct error *error)
{
    struct server *server = must_calloc(1, sizeof(*server));
    int result = options->listen_fd >= 0
                     ? listener_inherit(&server->listener, options->listen_fd, error)
                     : listener_open(&server->listener, options->socket_path, "--socket-path",
                                     options->socket_group, error);
    if (result < 0) {
        free(server);
        return result;
    }
    server->front_end.stop = stop;
    server->front_end.adopt = adopt;
    server->ended = ended;
    server->arg = arg;
    server->options = options;
    server->socket = -1;
    device_init(&server->device, options->session.name, session);
    coro_group_spawn(&server->tasks, accept_guests, server);
    *out = &server->front_end;
    return 0;
}
