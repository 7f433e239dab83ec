/* One connection's traffic: writes queued calls to a socket, and feeds its bytes to a reader. */
#pragma once

#include "backend/rpc/client.h"
#include "core/loop.h"
#include "core/sync.h"

#define WIRE_SEGMENTS 1024
#define WIRE_INBOX_SIZE (128 * KIB)

struct wire {
    /* The owner's. `broken` runs from the loop and must call wire_detach. */
    void (*broken)(struct wire *wire, int error);
    struct rpc_reader reader;
    struct list unsent, sent; /* of calls, oldest first */

    bool attached;
    uint64_t heard; /* when the peer last showed life */

    int fd;
    bool receiving, blocked; /* `in` and `out` are with the kernel */
    bool expect_bulk;        /* the last reply had a lot of file data */
    uint16_t poll_first;
    struct loop_op in, out;
    struct loop_task flush;
    struct waitq closed;
    struct iovec segments[WIRE_SEGMENTS];
    uint8_t inbox[WIRE_INBOX_SIZE];
};

/* Of zeroed memory. */
void wire_init(struct wire *wire);

/* Takes over a connected socket. */
void wire_attach(struct wire *wire, int fd);

/* Ends the connection, and makes every call unsent again. Harmless without a connection. */
void wire_detach(struct wire *wire);

/* Must come between wire_detach and the next wire_attach or the end of the wire's life. */
YIELDS void wire_wait_closed(struct wire *wire);

void wire_queue(struct wire *wire, struct rpc_call *call);

/* For the reader's `end`: the next reply is likely to be of the same kind. */
void wire_note_reply(struct wire *wire);
