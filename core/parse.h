/* Values as users type them. Each takes the whole string, and returns false if it does not fit. */
#pragma once

#include "core/util.h"

/* Decimal digits only. */
bool parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *out);

/*
 * Bytes, with an optional K, M, G or T (powers of 1024) in either case, then B or iB if liked. With
 * a unit there may be two decimal places, and a blank before it.
 */
bool parse_size(const char *text, uint64_t *out);

/* Seconds with an optional fraction, up to a year, as nanoseconds. */
bool parse_seconds(const char *text, uint64_t *out);
