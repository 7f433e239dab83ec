/* Text files as people save them. */
#pragma once

#include "core/error.h"

/*
 * Writes `bytes` as UTF-8 with a NUL into `text`, which has `room` bytes. False if they are not of
 * that encoding, hold a NUL, or do not fit.
 */
bool text_to_utf8(const char *encoding, const void *bytes, size_t size, char *text, size_t room);

/* All of a file of up to 1 MiB, to be freed, or NULL. UTF-16 with a byte order mark becomes UTF-8.
 */
char *text_file_read(const char *path, struct error *error);
