#include "core/histogram.h"

#define STEPS (1U << HISTOGRAM_STEP_BITS)

static size_t bucket_of(uint64_t value)
{
    unsigned shift = 63 - HISTOGRAM_STEP_BITS - (unsigned)__builtin_clzll(value | STEPS);
    return (size_t)shift * STEPS + (value >> shift);
}

void histogram_add(struct histogram *histogram, uint64_t value)
{
    histogram->buckets[bucket_of(value)]++;
    histogram->count++;
    histogram->sum += value;
    histogram->max = MAX(histogram->max, value);
}

uint64_t histogram_count_between(const struct histogram *histogram, uint64_t from, uint64_t to)
{
    uint64_t count = 0;
    for (size_t bucket = bucket_of(from), end = bucket_of(to); bucket < end; bucket++)
        count += histogram->buckets[bucket];
    return count;
}

static uint64_t middle_of(unsigned bucket)
{
    unsigned shift = bucket < STEPS ? 0 : bucket / STEPS - 1;
    return ((uint64_t)(bucket - shift * STEPS) << shift) + ((1ULL << shift) >> 1);
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent)
{
    uint64_t rank = howmany(histogram->count * percent, 100);
    unsigned bucket = 0;
    for (uint64_t seen = histogram->buckets[0]; seen < rank;)
        seen += histogram->buckets[++bucket];
    return MIN(middle_of(bucket), histogram->max);
}
