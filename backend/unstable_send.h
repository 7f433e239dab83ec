/* For the keeper of unstable writes: sends one copy, in as many requests as the server needs. */
#pragma once

#include "backend/unstable.h"
#include "backend/write_pool.h"

struct unstable_send {
    const struct unstable_options *options;
    const struct write_pool *pool;
    const void *copy; /* its header in the pool */
    struct unstable_file *file;
    uint64_t offset;
    size_t size;
    bool want_stable;

    /* The outcome. */
    size_t done;       /* the server took this much, from the start */
    int error;         /* why it did not take the rest */
    bool stable;       /* every reply said so */
    bool torn;         /* the replies disagree about the verifier */
    uint64_t verifier; /* of the last reply */

    size_t claimed; /* handed to senders so far */
    bool answered;
};

/* The outcome starts zeroed. */
YIELDS void unstable_send(struct unstable_send *send);
