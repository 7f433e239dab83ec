#include "daemon/vhost/server.h"

#include "core/log.h"
#include "daemon/listener.h"
#include "daemon/migration.h"
#include "daemon/supervisor/depot.h"
#include "daemon/vhost/relay.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* A QEMU that has just exited may be followed by the next before we have noticed. */
#define HANDOVER_TIME (2 * SECOND)

/* What session_set_terms takes, as it is kept with the connection. */
struct terms_record {
    uint64_t attr_timeout, negative_timeout;
    uint32_t cache;
    uint8_t local_locks, local_flock, local_fcntl, no_xattrs;
};

VAULT_RECORD(struct terms_record, 24);

struct server {
    struct front_end front_end;
    struct share *share;
    const struct share_options *options;
    struct listener listener;
    int socket; /* QEMU's, or -1 */
    bool inherited;
    struct waitq vacated;
    void (*ended)(void *share);
    bool stopping;
    struct coro_group tasks;
    struct device device;
};

static void converse(void *arg)
{
    struct server *server = arg;
    server->front_end.connected = true;
    relay_run(server->socket, &server->device, server->share, server->inherited);
    migration_guest_left(server->share);
    server->front_end.connected = server->inherited = false;
    depot_drop(server->share->number, SLOT_CONNECTION, SLOT_LAST);
    close_fd(&server->socket);
    waitq_wake_all(&server->vacated);
    if (server->options->listen_fd >= 0 && !server->stopping) {
        server->stopping = true;
        server->ended(server->share);
    }
}

static bool adopt(struct front_end *front_end, int socket, const struct session_options *terms)
{
    struct server *server = container_of(front_end, struct server, front_end);
    if (server->socket >= 0 || server->stopping)
        return false;
    struct terms_record record = {terms->attr_timeout, terms->negative_timeout, terms->cache,
                                  terms->local_locks,  terms->local_flock,      terms->local_fcntl,
                                  terms->no_xattrs};
    depot_put(server->share->number, SLOT_CONNECTION, &record, sizeof(record), &socket, 1);
    server->socket = socket;
    session_set_terms(server->device.session, terms);
    coro_group_spawn(&server->tasks, converse, server);
    return true;
}

static void take_over_guest(struct server *server)
{
    const struct deposit *deposit = depot_take(server->share->number, SLOT_CONNECTION);
    struct terms_record record = {0};

    if (!deposit || !deposit->head.fd_count) {
        device_unplug(&server->device);
        migration_guest_left(server->share);
        return;
    }
    memcpy(&record, deposit->bytes, MIN(sizeof(record), deposit->head.size));
    struct session_options terms = {
        .cache = MIN(record.cache, GUEST_CACHE_NEVER),
        .attr_timeout = record.attr_timeout,
        .negative_timeout = record.negative_timeout,
        .local_locks = record.local_locks,
        .local_flock = record.local_flock,
        .local_fcntl = record.local_fcntl,
        .no_xattrs = record.no_xattrs,
    };
    server->inherited = true;
    adopt(&server->front_end, deposit->head.fds[0], &terms);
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

static bool pause_device(struct front_end *front_end, uint64_t deadline)
{
    return device_pause(&container_of(front_end, struct server, front_end)->device, deadline);
}

static void unpause_device(struct front_end *front_end)
{
    device_unpause(&container_of(front_end, struct server, front_end)->device);
}

static int start_listening(struct listener *listener, const struct share *share,
                           struct error *error)
{
    const struct share_options *options = share->options;

    if (options->listen_fd >= 0)
        return listener_inherit(listener, options->listen_fd, error);
    if (listener_take_over(listener, options->socket_path, share->number))
        return 0;
    int result = listener_open(listener, options->socket_path, "--socket-path",
                               options->socket_group, error);
    if (result == 0)
        listener_deposit(listener, share->number);
    return result;
}

int vhost_serve(struct share *share, void (*ended)(void *share), struct front_end **out,
                struct error *error)
{
    struct server *server = must_calloc(1, sizeof(*server));
    int result = start_listening(&server->listener, share, error);
    if (result < 0) {
        free(server);
        return result;
    }
    server->front_end = (struct front_end){stop, adopt, pause_device, unpause_device};
    server->ended = ended;
    server->share = share;
    server->options = share->options;
    server->socket = -1;
    device_init(&server->device, share->health.name, share->session, share->vault,
                share->after_fault);
    take_over_guest(server);
    coro_group_spawn(&server->tasks, accept_guests, server);
    *out = &server->front_end;
    return 0;
}
