#include "backend/rpc/dial.h"

#include "core/loop.h"
#include "core/offload.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ADDRESSES_MAX = 8,
    RESERVED_FIRST = 665, /* lower ports belong to well-known services */
    RESERVED_COUNT = IPPORT_RESERVED - RESERVED_FIRST,
    KEEPALIVE_IDLE_S = 15,
    KEEPALIVE_INTERVAL_S = 5,
    UNACKNOWLEDGED_MS = 30000,
};

struct addresses {
    union socket_address at[ADDRESSES_MAX];
    unsigned count;
};

/* Returns 0 or an error of getaddrinfo. */
static int look_up(const char *host, int flags, struct addresses *out)
{
    struct addrinfo hints = {.ai_flags = flags, .ai_socktype = SOCK_STREAM}, *list;
    int result = getaddrinfo(host, NULL, &hints, &list);
    if (result)
        return result;
    for (struct addrinfo *item = list; item && out->count < ADDRESSES_MAX; item = item->ai_next) {
        if (item->ai_family == AF_INET || item->ai_family == AF_INET6)
            memcpy(&out->at[out->count++], item->ai_addr, item->ai_addrlen);
    }
    freeaddrinfo(list);
    return out->count ? 0 : EAI_NONAME;
}

/* getaddrinfo has no time limit, so it gets a thread that can be left behind. */
struct query {
    atomic_int holders;
    sem_t answered;
    uint64_t deadline;
    char *host;
    int result;
    struct addresses addresses;
};

static void release_query(struct query *query)
{
    if (atomic_fetch_sub(&query->holders, 1) > 1)
        return;
    sem_destroy(&query->answered);
    free(query->host);
    free(query);
}

static void *answer_query(void *arg)
{
    struct query *query = arg;
    query->result = look_up(query->host, 0, &query->addresses);
    sem_post(&query->answered);
    release_query(query);
    return NULL;
}

static long await_query(void *arg)
{
    struct query *query = arg;
    pthread_t thread;
    if (pthread_create(&thread, NULL, answer_query, query)) {
        atomic_fetch_sub(&query->holders, 1);
        return EAI_MEMORY;
    }
    pthread_detach(thread);

    /* The wall clock, because the thread sanitizer does not know sem_clockwait. */
    struct timespec until;
    uint64_t now = now_ns();
    clock_gettime(CLOCK_REALTIME, &until);
    uint64_t wait = MIN(query->deadline - MIN(now, query->deadline), 60 * SECOND) + until.tv_nsec;
    until = (struct timespec){until.tv_sec + (time_t)(wait / SECOND), (long)(wait % SECOND)};
    while (sem_timedwait(&query->answered, &until)) {
        if (errno != EINTR)
            return EAI_AGAIN;
    }
    return query->result;
}

static int resolve(const char *host, uint64_t deadline, struct addresses *out)
{
    if (!look_up(host, AI_NUMERICHOST, out))
        return 0;
    struct query *query = must_calloc(1, sizeof(*query));
    atomic_init(&query->holders, 2);
    sem_init(&query->answered, 0, 0);
    query->deadline = deadline;
    query->host = must_strdup(host);
    int result = (int)offload(await_query, query, "the server's name to be resolved");
    if (!result)
        *out = query->addresses;
    release_query(query);
    return result;
}

static socklen_t address_size(const union socket_address *address)
{
    return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

static in_port_t *port_of(union socket_address *address)
{
    return address->any.sa_family == AF_INET ? &address->v4.sin_port : &address->v6.sin6_port;
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof(value));
}

void dial_tune(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, UNACKNOWLEDGED_MS);
    /*
     * Closing resets the connection. No old call can then trickle in behind its repetition, and the
     * port, of which there are few, is free at once.
     */
    struct linger reset = {.l_onoff = 1};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
}

static int bind_port(int fd, sa_family_t family, unsigned port)
{
    union socket_address local = {.v6.sin6_family = family};
    *port_of(&local) = htons((uint16_t)port);
    return bind(fd, &local.any, address_size(&local)) ? -errno : 0;
}

/*
 * An NFSv3 server knows a repeated call by its source port, so the last port comes first. If none
 * can be had, connect(2) picks an ordinary one.
 */
static void choose_port(const struct dialer *dialer)
{
    sa_family_t family = dialer->peer.any.sa_family;
    if (dialer->source_port && !bind_port(dialer->fd, family, dialer->source_port))
        return;
    uint16_t start;
    random_bytes(&start, sizeof(start));
    for (unsigned i = 0; i < RESERVED_COUNT; i++) {
        unsigned port = RESERVED_FIRST + (start + i) % RESERVED_COUNT;
        if (bind_port(dialer->fd, family, port) != -EADDRINUSE)
            return;
    }
}

int dial_again(struct dialer *dialer, uint64_t deadline)
{
    int fd = dialer->fd = socket(dialer->peer.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    dial_tune(fd);
    choose_port(dialer);

    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_connect(sqe, fd, &dialer->peer.any, address_size(&dialer->peer));
    int result = loop_await_until(sqe, deadline, "a connection to the server");
    dialer->fd = -1;
    if (result < 0) {
        close(fd);
        return result;
    }
    union socket_address local = {0};
    if (!getsockname(fd, &local.any, &(socklen_t){sizeof(local)}))
        dialer->source_port = ntohs(*port_of(&local));
    return fd;
}

void dial_interrupt(struct dialer *dialer)
{
    if (dialer->fd >= 0)
        shutdown(dialer->fd, SHUT_RDWR);
}

static const char *cure_for(int result)
{
    if (result == -ECONNREFUSED)
        return "check that the NFS server is running and listens on that port";
    return "check the address, the network and any firewall on the way";
}

int dial_first(struct dialer *dialer, const char *host, uint16_t port, uint64_t deadline,
               struct error *error)
{
    struct addresses addresses = {0};
    *dialer = (struct dialer){.fd = -1};
    int result = resolve(host, deadline, &addresses);
    if (result)
        return error_set(error, -ENXIO,
                         "cannot find the host %s: %s; check the spelling, or give its address",
                         host, gai_strerror(result));

    for (unsigned i = 0; i < addresses.count; i++) {
        dialer->peer = addresses.at[i];
        *port_of(&dialer->peer) = htons(port);
        getnameinfo(&dialer->peer.any, address_size(&dialer->peer), dialer->peer_text,
                    sizeof(dialer->peer_text), NULL, 0, NI_NUMERICHOST);
        uint64_t now = MIN(now_ns(), deadline);
        result = dial_again(dialer, now + (deadline - now) / (addresses.count - i));
        if (result >= 0)
            return result;
    }
    return error_set(error, result, "cannot reach %s port %u: %s; %s", host, port,
                     strerror(-result), cure_for(result));
}
