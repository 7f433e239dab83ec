/* What the load generator asks for: a mix of kinds of request, as IOMeter describes one. */
#pragma once

#include "core/util.h"

#define WORKLOAD_ACCESSES_MAX 64

struct access {
    uint32_t size, alignment; /* multiples of 512 */
    uint8_t share, read_percent, random_percent;
};

struct workload {
    char name[512];
    unsigned count;
    struct access accesses[WORKLOAD_ACCESSES_MAX]; /* their shares total 100 */
    bool syncs;                                    /* after each write */
    unsigned workers, depth;                       /* 0 unless it has a preference */
};

/* False if none is built in under that name. */
bool workload_find(const char *name, struct workload *out);

uint32_t workload_largest(const struct workload *workload);

/* The largest power of two that divides every size and offset. */
uint32_t workload_grain(const struct workload *workload);
