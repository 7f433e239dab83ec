/* One source served through one front end. Everything here runs on the share's worker. */
#pragma once

#include "daemon/front_end.h"
#include "daemon/options.h"

struct share {
    const struct share_options *options;
    struct health health;
    struct fs *fs;
    struct session *session;
    struct front_end *front_end;
};

/* Reaches the source, then starts to serve it. On failure nothing is left open. */
YIELDS int share_open(struct share *share, const struct share_options *options,
                      struct error *error);

/*
 * Stops serving, makes the guest's writes stable and closes the source. Stops waiting for the NAS
 * after `patience`. Returns 0, or a negative errno if a write may have been lost, which it logs.
 */
YIELDS int share_close(struct share *share, uint64_t patience);
