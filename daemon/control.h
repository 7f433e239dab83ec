/* The control socket, for the daemon's owner and root only. It runs on the main loop. */
#pragma once

#include "daemon/daemon.h"
#include "daemon/listener.h"

struct control {
    struct listener listener; /* the caller opens it, or sets its descriptor to -1 */
    struct daemon *daemon;
    struct coro_group tasks;
    struct list clients;
};

void control_start(struct control *control, struct daemon *daemon);

/* Asks the commands that are running to end. */
void control_cancel_commands(struct control *control);

YIELDS void control_close(struct control *control);
