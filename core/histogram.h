/* Durations, kept to within 1% in a fixed space. Zeroed is empty. */
#pragma once

#include "core/util.h"

#define HISTOGRAM_STEP_BITS 6 /* 64 buckets for each power of two */

struct histogram {
    uint64_t count, sum, max;
    uint64_t buckets[(64 - HISTOGRAM_STEP_BITS + 1) << HISTOGRAM_STEP_BITS];
};

void histogram_add(struct histogram *histogram, uint64_t value);

/* How many values lie in [from, to). Exact if both have at most 7 significant bits. */
uint64_t histogram_count_between(const struct histogram *histogram, uint64_t from, uint64_t to);

/* The value that `percent` of those added do not exceed; 0 if there are none. */
uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent);
