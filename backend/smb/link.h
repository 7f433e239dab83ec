/* A connection that is made again whenever it ends. */
#pragma once

#include "backend/smb/login.h"

struct smb_link {
    struct smb_target target;
    struct smb_session session;
    void (*came_back)(struct smb_link *link); /* must not yield */

    uint64_t generation; /* counts connections, from 1 */
    bool up, stopped;
    struct waitq changed;
    struct coro_group keeper;

    /* What the latest connection offers. */
    uint16_t dialect;
    uint32_t read_max, write_max;
};

/* `target` and `came_back` are set. Call smb_link_close whatever this returns. */
YIELDS int smb_link_open(struct smb_link *link, struct health *health, uint64_t deadline,
                         struct error *error);
YIELDS void smb_link_close(struct smb_link *link);

/* Ends the connection for good. */
void smb_link_stop(struct smb_link *link);

/* Whether that connection still stands. File ids mean nothing on any other. */
static inline bool smb_link_is(const struct smb_link *link, uint64_t generation)
{
    return link->up && link->session.context && link->generation == generation;
}

/* Waits for a connection. Returns 0, -ETIMEDOUT, or -ECANCELED after a stop. */
YIELDS int smb_link_await(struct smb_link *link, uint64_t deadline);
