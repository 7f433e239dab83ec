/* What brings a share its requests. */
#pragma once

#include "core/util.h"

struct session_options;

struct front_end {
    /* Takes no more requests, waits for those in progress, and frees the front end. */
    YIELDS void (*stop)(struct front_end *front_end);
    /* Takes over a guest's connection, unless there is one already. May be NULL. */
    bool (*adopt)(struct front_end *front_end, int socket, const struct session_options *terms);
    bool connected;
};
