/* Prints the results of `pvnfs bench`, as text or as JSON. Each returns false if it could not. */
#pragma once

#include "bench/footprint.h"
#include "bench/load.h"

bool bench_report_load(const char *path, const struct load_options *options,
                       const struct load_result *result, bool as_json);
bool bench_report_idle(const struct footprint *footprint, bool as_json);
bool bench_report_walk(const struct footprint *footprint, bool as_json);
bool bench_report_read(const struct footprint *footprint, bool as_json);
