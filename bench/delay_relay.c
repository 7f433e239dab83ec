/* A TCP relay that makes a server on loopback as slow to answer as one across a network. */
#include "core/list.h"
#include "core/log.h"
#include "core/parse.h"
#include "core/util.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define PORTS_MAX 8
#define PARCEL_MAX (256 * KIB)

static const char usage[] =
    "Usage: delay-relay MICROSECONDS ADDRESS SERVER PORT...\n"
    "Listens on up to 8 ports of ADDRESS, and relays to the same ports of SERVER, holding back\n"
    "what the server sends. Both are IPv4 addresses. Prints 'ready' once it listens.\n";

/* One way of a connection, with a thread of its own. */
struct direction {
    struct connection *connection;
    int from, to;
    uint64_t delay;
};

struct connection {
    struct direction directions[2];
    atomic_int running;
};

struct parcel {
    struct list link;
    uint64_t due;
    size_t size;
    uint8_t bytes[];
};

/* Returns false at the end of the stream. */
static bool receive(const struct direction *direction, struct list *queue)
{
    struct parcel *parcel = must_realloc(NULL, sizeof(*parcel) + PARCEL_MAX);
    ssize_t size = recv(direction->from, parcel->bytes, PARCEL_MAX, 0);

    if (size <= 0) {
        free(parcel);
        return false;
    }
    parcel = must_realloc(parcel, sizeof(*parcel) + (size_t)size);
    parcel->size = (size_t)size;
    parcel->due = now_ns() + direction->delay;
    list_append(queue, &parcel->link);
    return true;
}

static void *relay(void *arg)
{
    const struct direction *direction = arg;
    struct connection *connection = direction->connection;
    struct pollfd source = {direction->from, POLLIN};
    struct list queue;

    list_init(&queue);
    while (source.fd >= 0 || !list_empty(&queue)) {
        struct parcel *oldest = list_first(&queue, struct parcel, link);
        uint64_t left = oldest ? oldest->due - MIN(now_ns(), oldest->due) : 0;
        struct timespec wait = {(time_t)(left / SECOND), (long)(left % SECOND)};

        if (oldest && !left) {
            if (send(direction->to, oldest->bytes, oldest->size, MSG_NOSIGNAL) < 0)
                source.fd = -1;
            list_shift(&queue);
            free(oldest);
        } else if (ppoll(&source, 1, oldest ? &wait : NULL, NULL) > 0 &&
                   !receive(direction, &queue)) {
            source.fd = -1;
        }
    }
    shutdown(direction->to, SHUT_WR);
    if (!--connection->running) {
        close(direction->from);
        close(direction->to);
        free(connection);
    }
    return NULL;
}

static void serve(int client, const struct sockaddr_in *address, uint64_t delay)
{
    int server = socket(AF_INET, SOCK_STREAM, 0);

    if (connect(server, address, sizeof(*address))) {
        log_warn("cannot reach port %u: %s", ntohs(address->sin_port), strerror(errno));
        close_fd(&server);
        close(client);
        return;
    }
    struct connection *connection = must_calloc(1, sizeof(*connection));
    *connection = (struct connection){
        {{connection, client, server, 0}, {connection, server, client, delay}}, 2};
    for (unsigned i = 0; i < 2; i++) {
        pthread_t thread;
        setsockopt(i ? client : server, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        if (pthread_create(&thread, NULL, relay, &connection->directions[i]))
            log_fatal("cannot start a thread");
        pthread_detach(thread);
    }
}

static int listen_at(const struct sockaddr_in *address)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, address, sizeof(*address)) || listen(fd, SOMAXCONN))
        log_fatal("cannot listen on port %u: %s", ntohs(address->sin_port), strerror(errno));
    return fd;
}

int main(int argc, char **argv)
{
    struct sockaddr_in own = {AF_INET}, server = {AF_INET};
    struct pollfd listeners[PORTS_MAX];
    uint64_t microseconds, ports[PORTS_MAX];
    int count = argc - 4;

    if (argc == 2 && !strcmp(argv[1], "--help"))
        return fputs(usage, stdout) < 0;
    bool valid = count >= 1 && count <= PORTS_MAX &&
                 parse_number(argv[1], 0, SECOND / MICROSECOND, &microseconds) &&
                 inet_pton(AF_INET, argv[2], &own.sin_addr) &&
                 inet_pton(AF_INET, argv[3], &server.sin_addr);
    for (int i = 0; valid && i < count; i++)
        valid = parse_number(argv[4 + i], 1, UINT16_MAX, &ports[i]);
    if (!valid) {
        fputs(usage, stderr);
        return 2;
    }

    prctl(PR_SET_TIMERSLACK, 1); /* the default would add 50 µs */
    for (int i = 0; i < count; i++) {
        own.sin_port = htons((uint16_t)ports[i]);
        listeners[i] = (struct pollfd){listen_at(&own), POLLIN};
    }
    puts("ready");
    fflush(stdout);
    while (poll(listeners, (nfds_t)count, -1) > 0) {
        for (int i = 0; i < count; i++) {
            int client = listeners[i].revents ? accept(listeners[i].fd, NULL, NULL) : -1;
            server.sin_port = htons((uint16_t)ports[i]);
            if (client >= 0)
                serve(client, &server, microseconds * MICROSECOND);
        }
    }
    return EXIT_FAILURE;
}
