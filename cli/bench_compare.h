#pragma once

/* Becomes the Python package bench/compare. Returns only a failure's exit status. */
int bench_compare(char **arguments);
