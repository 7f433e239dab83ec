/* One source served through one front end. Everything here runs on the share's worker. */
#pragma once

#include "core/sync.h"
#include "daemon/front_end.h"
#include "daemon/options.h"

struct share {
    const struct share_options *options;
    void (*unmounted)(struct share *share); /* a host mount, or a launcher's guest, has ended */

    struct health health;
    struct fs *fs; /* NULL until the source has been reached */
    struct session *session;
    struct front_end *front_end;

    bool closing;
    struct waitq changed;
    struct coro_group connecting;
    unsigned commands; /* control commands at work on `fs` */
};

/*
 * The first two members are set and the rest is zeroed. A `patient` share listens at once and keeps
 * trying its source; any other reaches the source first, or fails. After a failure nothing is open.
 */
YIELDS int share_open(struct share *share, bool patient, struct error *error);

/*
 * Stops serving, makes the guest's writes stable and closes the source. Stops waiting for the NAS
 * after `patience`. Returns 0, or a negative errno if a write may have been lost, which it logs.
 */
YIELDS int share_close(struct share *share, uint64_t patience);
