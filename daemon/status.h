/* The answer to `pvnfs status`. docs/operating.md describes its fields. */
#pragma once

#include "daemon/worker.h"

#include <jansson.h>

/* Runs on the main loop, and answers even if the worker does not. */
YIELDS json_t *status_report(struct worker *worker, const struct share_options *options);
