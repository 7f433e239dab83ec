/* Finding a server and connecting to it. */
#pragma once

#include "core/error.h"

#include <netinet/in.h>

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct dialer {
    union socket_address peer;
    char peer_text[64];
    uint16_t source_port; /* of the last connection */
    int fd;               /* of the attempt in progress, or -1 */
};

/* Tries each address of `host`. Returns a connected socket, or -errno with `error` filled. */
YIELDS int dial_first(struct dialer *dialer, const char *host, uint16_t port, uint64_t deadline,
                      struct error *error);

/* Connects to the address that answered first. Returns a socket or -errno. */
YIELDS int dial_again(struct dialer *dialer, uint64_t deadline);

/* Makes an attempt in progress fail soon. */
void dial_interrupt(struct dialer *dialer);

/* Gives a socket connected by other means the same keep-alives and the same abrupt close. */
void dial_tune(int fd);
