/* The reads that would not have reached the NAS, had groups of clients each shared a cache. */
#pragma once

#include "trace/file.h"

struct saving {
    uint64_t reads, read_bytes;
    uint64_t removed_reads, removed_bytes;
    uint64_t shared_reads; /* of those removed: ones that a cache for each client would not have */
};

/*
 * `group_of` gives each client's group from 1, or 0 for none, and `out` has a zeroed place for each
 * group from 0. A cache has no limit, keeps what its group reads, and forgets what anybody changes.
 */
int count_savings(struct trace_reader *reader, const uint32_t *group_of, struct saving *out,
                  struct error *error);
