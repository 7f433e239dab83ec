/*
 * Control messages. A client connects, sends one request and reads one reply, each a JSON object on
 * one line. A request has a "command". A reply has "schema", and "error" if the request failed.
 */
#pragma once

#include <jansson.h>

#define CONTROL_SCHEMA 1
#define CONTROL_DEFAULT_PATH "/run/pvnfs/control.sock"
#define CONTROL_REQUEST_MAX 8192

/* The message and its newline. The caller frees it. */
char *control_encode(const json_t *message);

json_t *control_error(const char *text);

/* A JSON string for any bytes, escaped as in the log. */
json_t *control_text(const char *text);
