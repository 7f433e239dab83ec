/* The syntax of configuration files: INI, in the forms that editors and people give it. */
#pragma once

#include "core/error.h"

struct config_line {
    char *file, *section;
    char *key, *value; /* NULL on the line that starts a section */
    int number;
};

struct config_lines {
    struct config_line *at;
    size_t count;
};

/*
 * Adds the file's sections and keys. Keys come out in lower case with dashes, and values without
 * their quotes. An error names the file and the line.
 */
int config_file_read(const char *path, struct config_lines *lines, struct error *error);

void config_lines_free(struct config_lines *lines);
