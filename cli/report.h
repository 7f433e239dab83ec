/* Printing what a command found. */
#pragma once

#include "core/util.h"

#include <jansson.h>

/* A member of a JSON object, or a blank value if it is missing. */
const char *text_of(const json_t *object, const char *key);
double number_of(const json_t *object, const char *key);

/* Bytes for people to read, as "1.5 GiB". The text lasts until the end of the expression. */
struct size_text {
    char text[24];
};
struct size_text size_text(double bytes);

/* Asks on stderr and reads stdin. Without a yes, says that nothing was changed. */
bool confirm(const char *question);

void print_json(const json_t *object);

/* Returns `status`, or EXIT_FAILURE with the reason logged if stdout could not be written. */
int finish_report(int status);

/* Ends a command that has nothing to tell: --json still gets its one object. */
int report_done(bool json);
