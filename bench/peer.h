/* What the process behind a socket uses, together with its supervisor and its descendants. */
#pragma once

#include "core/util.h"

#include <sys/types.h>

struct peer_usage {
    uint64_t cpu;      /* nanoseconds so far */
    uint64_t resident; /* bytes, without the memory of our guest */
    uint64_t descriptors;
    bool has_cpu, has_memory; /* /proc may hide another user's or another container's process */
};

/* A `pid` of 0 gives nothing. */
struct peer_usage peer_measure(pid_t pid);
