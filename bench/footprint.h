/* What a daemon uses while its guest rests, remembers every file, or reads them. None writes. */
#pragma once

#include "bench/peer.h"
#include "core/error.h"

struct footprint {
    struct peer_usage before, after;
    uint64_t elapsed;
    uint64_t entries;         /* that the walk found */
    uint64_t bytes, checksum; /* of the files that it read, in whatever order */
};

/* Each mounts through the socket, and returns 0 or -errno. */
int footprint_idle(const char *socket_path, uint64_t patience, uint64_t duration,
                   struct footprint *out, struct error *error);
int footprint_walk(const char *socket_path, uint64_t patience, struct footprint *out,
                   struct error *error);
int footprint_read(const char *socket_path, uint64_t patience, struct footprint *out,
                   struct error *error);
