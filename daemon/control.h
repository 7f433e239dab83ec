/* The control socket, for the daemon's owner and root only. It runs on the main loop. */
#pragma once

#include "core/sync.h"
#include "daemon/listener.h"
#include "daemon/worker.h"

struct control {
    struct listener listener;
    const struct options *options;
    struct worker *worker; /* set before the loop's next turn */
    uid_t owner;
    struct coro_group tasks;
    struct list clients;
};

int control_open(struct control *control, const struct options *options, struct error *error);
YIELDS void control_close(struct control *control);
