/*
 * Control messages, each a JSON object on one line. A client connects and sends one request, which
 * has a "command". It reads any number of lines that have "progress", and then the reply. That has
 * "schema", and "error" if the request failed, with "wrong_usage" if the user's words were at
 * fault. A line that has "stream" is followed by bytes of that kind, and then by the reply.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define CONTROL_SCHEMA 1
#define CONTROL_DEFAULT_PATH "/run/pvnfs/control.sock"
#define CONTROL_REQUEST_MAX 32768

/*
 * A status request with "metrics": true adds "cache", if there is one, and "latency" to each share:
 * "count", "sum_ns", and "below", which counts the requests that took less than each of these
 * bounds, from 1 us to 69 s.
 */
#define CONTROL_LATENCY_BOUNDS 105
#define CONTROL_BOUNDS_IN_OCTAVE 4
uint64_t control_latency_bound(unsigned index); /* in nanoseconds */

/* The message and its newline. The caller frees it. */
char *control_encode(const json_t *message);

/* Frees `line`. NULL if that is, or if it holds no message. */
json_t *control_decode(char *line);

json_t *control_error(const char *text, bool wrong_usage);

/* A JSON string for any bytes, escaped as in the log. */
json_t *control_text(const char *text);
