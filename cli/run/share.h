/* A file system of the guest: a connection to a daemon, which `pvnfs run` may have started. */
#pragma once

#include "cli/run/child.h"

struct share {
    const char *name;    /* its source or socket, for messages */
    struct child daemon; /* CHILD_NONE for an attached socket */
    int connection;      /* QEMU gets a copy; this one shows when the daemon hangs up */
};

#define SHARE_NONE ((struct share){.daemon = CHILD_NONE, .connection = -1})

/* Starts pvnfsd with `source`, `arguments`, and a socket at `path`. */
int share_start(struct share *share, const char *source, const char *path,
                const struct words *arguments, bool live, struct error *error);

/* If the share has a daemon of its own, waits for it to listen; -ECHILD says that it ended. */
int share_connect(struct share *share, const char *path, struct error *error);

/* Gives the daemon the time it needs to make writes stable. Fails if it does not end well. */
int share_stop(struct share *share, struct error *error);

void share_release(struct share *share);
