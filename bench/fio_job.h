#pragma once

#include "bench/load.h"

#include <stdio.h>

/* A job file that makes fio do what load_run does, as nearly as fio can. */
void fio_job_print(FILE *out, const struct load_options *options);
