/* Which clients in a capture are virtual, which share a host, and what a host's cache would save.
 */
#pragma once

#include "trace/capture/capture.h"

#include <jansson.h>

/* As capture_read. NULL, with `error` filled, on failure. */
json_t *survey_clients(FILE *stream, const char *name, struct capture *capture,
                       struct error *error);
