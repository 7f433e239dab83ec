/* What a trace's workload is like. docs/traces.md defines the figures. */
#pragma once

#include "trace/file.h"
#include "trace/lru.h"

#include <jansson.h>

#define SUMMARY_BLOCK (4 * KIB)

struct summary_options {
    size_t cache_count; /* 0 chooses sizes that suit the trace */
    uint64_t cache_sizes[LRU_SIZES_MAX];
    size_t blocks_max; /* tracked at once, beyond which a sample stands for all; 0 is the default */
};

/* NULL, with `error` filled, on failure. */
json_t *trace_summarize(struct trace_reader *reader, const struct summary_options *options,
                        struct error *error);
