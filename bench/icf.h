/* IOMeter's configuration files. */
#pragma once

#include "bench/workload.h"
#include "core/error.h"

/* Takes the access specification named `spec`; if that is NULL, the first that a worker has. */
int icf_read(const char *path, const char *spec, struct workload *out, struct error *error);
