/*
 * A layer that keeps an open file usable after it loses its last name, on a source that would let
 * it go. docs/semantics.md states the rules.
 *
 * It counts on its caller, as on any kernel, not to run two changes to one name at once.
 */
#pragma once

#include "core/fs.h"
#include "core/vault.h"

struct orphans_options {
    const char *name;      /* of the source, for the log; outlives the layer */
    uint64_t renew_every;  /* how often it shows that its own orphans are in use */
    uint64_t expire_after; /* without renewal, anybody's orphan is removed; NEVER removes none */
    struct vault *vault;   /* where orphans outlive the process; may be NULL */
};

#define ORPHANS_RENEW_EVERY (900 * SECOND)
#define ORPHANS_EXPIRE_AFTER (24 * ORPHANS_RENEW_EVERY)

/* Yields only if the vault is resuming. */
YIELDS struct fs *orphans_layer(struct fs *next, const struct orphans_options *options);
