/* What brings a share its requests. */
#pragma once

#include "core/util.h"

struct session_options;

struct front_end {
    /* Takes no more requests, waits for those in progress, and frees the front end. */
    YIELDS void (*stop)(struct front_end *front_end);
    /* Takes over a guest's connection, unless there is one already. May be NULL. */
    bool (*adopt)(struct front_end *front_end, int socket, const struct session_options *terms);
    /*
     * Takes no requests until `unpause`, and returns whether those in progress have ended, or been
     * put off, by `deadline`. NULL if it cannot be handed to another process.
     */
    YIELDS bool (*pause)(struct front_end *front_end, uint64_t deadline);
    void (*unpause)(struct front_end *front_end);
    bool connected;
};
