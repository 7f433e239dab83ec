/* A TCP relay that makes a server on loopback as slow to answer as one across a network. */
#include "core/list.h"
#include "core/log.h"
#include "core/parse.h"
#include "core/util.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define PORTS_MAX 8
#define PARCEL_MAX (256 * KIB)

static const char usage[] =
    "Usage: delay-relay [OPTION...] MICROSECONDS ADDRESS SERVER PORT[:SERVER_PORT]...\n"
    "Listens on up to 8 ports of ADDRESS, and relays to the same ports of SERVER, holding back\n"
    "what the server sends. Both are IPv4 addresses. Prints 'ready' once it listens.\n"
    "\n"
    "  --megabits N  all connections together carry at most this much a second, each way\n"
    "  --from FILE   reach the server from this network namespace\n";

/* One way of the cable that all connections share. */
struct wire {
    uint64_t delay, megabits;
    _Atomic uint64_t busy_until;
};

static struct wire to_server, to_client;

/* One way of a connection, with a thread of its own. */
struct direction {
    struct connection *connection;
    int from, to;
    struct wire *wire;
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

/* Returns when the last of `size` bytes arrives. */
static uint64_t book(struct wire *wire, size_t size)
{
    uint64_t now = now_ns(), busy_until = wire->busy_until, sent = now;

    while (wire->megabits) {
        sent = MAX(now, busy_until) + size * 8 * MICROSECOND / wire->megabits;
        if (atomic_compare_exchange_weak(&wire->busy_until, &busy_until, sent))
            break;
    }
    return sent + wire->delay;
}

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
    parcel->due = book(direction->wire, parcel->size);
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
        uint64_t now = now_ns(), left = oldest ? oldest->due - MIN(now, oldest->due) : 0;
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

static bool has_reserved_port(int client)
{
    struct sockaddr_in peer = {0};
    return !getpeername(client, &peer, &(socklen_t){sizeof(peer)}) &&
           ntohs(peer.sin_port) < IPPORT_RESERVED;
}

static void serve(int client, const struct sockaddr_in *address)
{
    int server = socket(AF_INET, SOCK_STREAM, 0);

    if (has_reserved_port(client))
        bindresvport(server, NULL); /* most NFS servers insist */
    if (connect(server, address, sizeof(*address))) {
        log_warn("cannot reach port %u: %s", ntohs(address->sin_port), strerror(errno));
        close_fd(&server);
        close(client);
        return;
    }
    struct connection *connection = must_calloc(1, sizeof(*connection));
    *connection = (struct connection){
        {{connection, client, server, &to_server}, {connection, server, client, &to_client}}, 2};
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

struct options {
    struct sockaddr_in own[PORTS_MAX], server[PORTS_MAX];
    int count;
    const char *from;
};

static bool parse_address(const char *host, const char *port, struct sockaddr_in *out)
{
    uint64_t number;

    if (!parse_number(port, 1, UINT16_MAX, &number))
        return false;
    *out = (struct sockaddr_in){AF_INET, htons((uint16_t)number)};
    return inet_pton(AF_INET, host, &out->sin_addr);
}

static bool parse(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {
        {"megabits", required_argument, NULL, 'm'}, {"from", required_argument, NULL, 'f'}, {0}};

    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) >= 0;) {
        if (option == 'f')
            options->from = optarg;
        else if (option != 'm' || !parse_number(optarg, 1, UINT32_MAX, &to_client.megabits))
            return false;
    }
    argv += optind;
    options->count = argc - optind - 3;
    if (options->count < 1 || options->count > PORTS_MAX ||
        !parse_number(argv[0], 0, SECOND / MICROSECOND, &to_client.delay))
        return false;
    to_client.delay *= MICROSECOND;
    to_server.megabits = to_client.megabits;
    for (int i = 0; i < options->count; i++) {
        char *second = argv[3 + i], *first = strsep(&second, ":");
        if (!parse_address(argv[1], first, &options->own[i]) ||
            !parse_address(argv[2], second ?: first, &options->server[i]))
            return false;
    }
    return true;
}

int main(int argc, char **argv)
{
    struct options options = {0};
    struct pollfd listeners[PORTS_MAX];

    if (argc == 2 && !strcmp(argv[1], "--help"))
        return fputs(usage, stdout) < 0;
    if (!parse(argc, argv, &options)) {
        fputs(usage, stderr);
        return 2;
    }

    prctl(PR_SET_TIMERSLACK, 1); /* the default would add 50 µs */
    for (int i = 0; i < options.count; i++)
        listeners[i] = (struct pollfd){listen_at(&options.own[i]), POLLIN};
    if (options.from && setns(open(options.from, O_RDONLY), CLONE_NEWNET))
        log_fatal("cannot enter %s: %s", options.from, strerror(errno));
    puts("ready");
    fflush(stdout);
    while (poll(listeners, (nfds_t)options.count, -1) > 0) {
        for (int i = 0; i < options.count; i++) {
            int client = listeners[i].revents ? accept(listeners[i].fd, NULL, NULL) : -1;
            if (client >= 0)
                serve(client, &options.server[i]);
        }
    }
    return EXIT_FAILURE;
}
