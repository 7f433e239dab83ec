/* What `pvnfs top` and `pvnfs metrics` ask a daemon, and what both work out from the answer. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Of one share, or of all if `share` is NULL. Returns as control_call. */
int survey(const char *socket, const char *share, json_t **reply);

/* The rest take one of the reply's "shares". */

/* A share whose worker did not answer has none. */
bool survey_has_counters(const json_t *share);

/* `path` is "requests", or "nas.read_bytes". */
double survey_count(const json_t *share, const char *path);

/* How many requests took less than control_latency_bound(index). */
double survey_faster_than(const json_t *share, unsigned index);

/* What the guest has moved, less what has gone or must still go to and from the NAS. */
double survey_saved_bytes(const json_t *share);

double survey_oldest_wait(const json_t *share);
