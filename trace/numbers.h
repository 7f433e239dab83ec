/* Figures as JSON, for the reports on traces. */
#pragma once

#include "core/histogram.h"
#include "trace/event.h"

#include <jansson.h>

json_t *json_count(uint64_t count);

/* `part` over `whole`, or null if `whole` is 0. */
json_t *json_share(uint64_t part, uint64_t whole);

/* "mean", "p50", "p99" and "max" in microseconds, or null if there are none. */
json_t *json_microseconds(const struct histogram *nanoseconds);

/* Escaped as in the log. */
json_t *json_name(struct trace_name name);

/* Makes the histogram at first use. */
void histogram_note(struct histogram **histogram, uint64_t value);
