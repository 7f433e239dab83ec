/* A failure as the user reads it: one line that names the cause and, if there is one, the cure. */
#pragma once

#include "core/util.h"

#define EXIT_USAGE 2

struct error {
    char text[512];
};

void error_format(struct error *error, const char *format, ...) PRINTF(2, 3);

/* Fills `error` and gives `code` back, for `return error_set(error, -ENOENT, "...")`. */
#define error_set(error, code, ...)                                                                \
    __extension__({                                                                                \
        int error_code = (code);                                                                   \
        error_format(error, __VA_ARGS__);                                                          \
        error_code;                                                                                \
    })
