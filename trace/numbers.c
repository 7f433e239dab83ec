#include "trace/numbers.h"

#include "proto/control.h"

#include <string.h>

json_t *json_count(uint64_t count)
{
    return json_integer((json_int_t)MIN(count, INT64_MAX));
}

json_t *json_share(uint64_t part, uint64_t whole)
{
    return whole ? json_real((double)part / (double)whole) : json_null();
}

json_t *json_microseconds(const struct histogram *nanoseconds)
{
    if (!nanoseconds || !nanoseconds->count)
        return json_null();
    return json_pack("{so so so so}", "mean",
                     json_share(nanoseconds->sum / nanoseconds->count, MICROSECOND), "p50",
                     json_share(histogram_percentile(nanoseconds, 50), MICROSECOND), "p99",
                     json_share(histogram_percentile(nanoseconds, 99), MICROSECOND), "max",
                     json_share(nanoseconds->max, MICROSECOND));
}

json_t *json_name(struct trace_name name)
{
    char text[TRACE_NAME_MAX + 1] = "";
    if (name.length)
        memcpy(text, name.text, MIN(name.length, TRACE_NAME_MAX));
    return control_text(text);
}

void histogram_note(struct histogram **histogram, uint64_t value)
{
    if (!*histogram)
        *histogram = must_calloc(1, sizeof(**histogram));
    histogram_add(*histogram, value);
}
