/* One connection to the server, with many requests in flight. */
#pragma once

#include "backend/smb/hooks.h"
#include "backend/smb/library.h"
#include "core/health.h"
#include "core/loop.h"
#include "core/sync.h"
#include "core/timer.h"

/* What a call gives if the connection ended first. The server may or may not have acted. */
#define SMB_LOST (-ECONNRESET)

/* One command. Those of one call travel together, and the server runs them in order. */
struct smb_step {
    enum smb2_command command;
    union {
        struct smb2_tree_connect_request tree;
        struct smb2_create_request create;
        struct smb2_close_request close;
        struct smb2_flush_request flush;
        struct smb2_read_request read;
        struct smb2_write_request write;
        struct smb2_lock_request lock;
        struct smb2_ioctl_request ioctl;
        struct smb2_query_directory_request list;
        struct smb2_query_info_request query;
        struct smb2_set_info_request set;
    };
    /* For the reply: a CREATE's file id, or what a tree connect, query, list or ioctl gives. */
    void *out;
    uint32_t room;

    uint32_t status;
    uint32_t size; /* read, written or put in `out` */
    struct smb_call *call;
};

struct smb_session {
    struct health *health;
    struct smb2_context *context; /* NULL once the connection has ended */
    struct smb_wire wire;
    enum smb_protection protection; /* the least that a reply must have */

    char ending[160];   /* why it ended */
    uint64_t rejected;  /* connections that ended over something that the server said */
    struct waitq ended; /* woken also as the ring lets go of the socket */

    int fd; /* our own copy, which the ring may use after the library has closed its own */
    struct loop_op receive, await_room;
    bool receiving, awaiting_room;
    struct loop_task send;
    const char *fault; /* seen by a callback, which cannot end the connection itself */

    unsigned calls, in_flight, in_flight_max;
    struct waitq turn;
    uint64_t heard; /* when the server last answered, or we began to wait for it */
    struct timer watch;
};

void smb_session_init(struct smb_session *session, struct health *health);
void smb_session_free(struct smb_session *session);

/* Makes the library's context, for smb_login. False if memory is short. */
bool smb_session_begin(struct smb_session *session);
/* Takes over the socket from the library, once that has logged in. */
int smb_session_start(struct smb_session *session);

/* Ends the connection, if there is one. Calls in flight give SMB_LOST. */
void smb_session_end(struct smb_session *session, const char *why);
/* Waits until it has ended and another may begin. */
YIELDS void smb_session_drain(struct smb_session *session);

/*
 * Returns 0 once each step has its status; SMB_LOST; or -EINVAL for a name that is not UTF-8. A
 * request cannot be taken back, so at `deadline` this ends the connection.
 */
YIELDS int smb_session_call(struct smb_session *session, struct smb_step *steps, size_t count,
                            uint64_t deadline);
