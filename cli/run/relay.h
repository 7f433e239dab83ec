/* Carries the command's input, output and status between this process and the guest. */
#pragma once

#include "cli/run/share.h"

struct relay {
    int port;      /* a socket to the guest's serial port */
    bool arrives;  /* by migration, so it has started already */
    bool terminal; /* stdin is a terminal, which the guest takes over */
    uint64_t deadline;
    const struct share *shares; /* watched: a guest whose daemon is gone hangs for good */
    size_t share_count;
};

/* Returns the command's status; -ESHUTDOWN if the guest ended first; or another error. */
int relay_run(const struct relay *relay, struct error *error);
