#pragma once

#include <stdio.h>
#include <time.h>

/* A blocking stream whose calls give up after `seconds`, unless that is 0. -1 sets errno. */
int unix_connect(const char *path, time_t seconds);

/* The next line without its newline, to be freed. NULL if the stream ends or fails before that. */
char *unix_read_line(FILE *stream);
