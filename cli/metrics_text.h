#pragma once

#include <jansson.h>
#include <stdio.h>

/* Writes a survey in Prometheus's text format. `reply` is NULL if the daemon did not answer. */
void metrics_write(FILE *out, const json_t *reply);
