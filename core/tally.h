/* What a thread has spent on the requests of all its shares. Whoever spends adds to it. */
#pragma once

#include "core/util.h"

#define TALLY_COPY_MIN 512 /* shorter copies are mostly headers and names */

struct tally {
    uint64_t requests;
    uint64_t data_bytes;   /* that guests read and wrote */
    uint64_t system_calls; /* that move requests, replies or file data, or wait for them */
    uint64_t copied_bytes; /* by this process; the kernel's copies do not count */
};

extern __thread struct tally tally;

static inline void tally_copy(size_t size)
{
    tally.copied_bytes += size >= TALLY_COPY_MIN ? size : 0;
}
