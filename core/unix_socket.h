#pragma once

#include <time.h>

/* A blocking stream whose calls give up after `seconds`, unless that is 0. -1 sets errno. */
int unix_connect(const char *path, time_t seconds);
