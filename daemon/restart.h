/* A serving process's part in a restart: it brings every share to rest, and exits. On the main
 * loop.
 */
#pragma once

#include "daemon/daemon.h"

/* Returns only if it refuses. The next process answers `client`, unless that is -1. */
YIELDS int restart_daemon(struct daemon *daemon, bool force, int client, struct error *error);

/* In that process, once it has added its shares. */
YIELDS void restart_finish(struct daemon *daemon);
