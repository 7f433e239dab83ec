/* Text files as people save them. */
#pragma once

#include "core/error.h"

/* All of a file of up to 1 MiB, to be freed, or NULL. UTF-16 with a byte order mark becomes UTF-8.
 */
char *text_file_read(const char *path, struct error *error);
