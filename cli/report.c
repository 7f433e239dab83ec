#include "cli/report.h"

#include "core/log.h"
#include "proto/control.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

double number_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

struct size_text size_text(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct size_text out;
    size_t unit = 0;

    for (; bytes >= 1024 && unit + 1 < ARRAY_LEN(units); unit++)
        bytes /= 1024;
    snprintf(out.text, sizeof(out.text), "%.*f %s", unit ? 1 : 0, bytes, units[unit]);
    return out;
}

bool confirm(const char *question)
{
    char answer[16];

    fprintf(stderr, "%s? [y/N] ", question);
    bool answered = fgets(answer, sizeof(answer), stdin);
    if (answered && (!strcasecmp(answer, "y\n") || !strcasecmp(answer, "yes\n")))
        return true;
    if (!answered || !isatty(STDIN_FILENO))
        fputc('\n', stderr);
    log_error("nothing was changed; --yes goes ahead without asking");
    return false;
}

void print_json(const json_t *object)
{
    json_dumpf(object, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(10));
    putchar('\n');
}

int finish_report(int status)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    log_error("cannot print the result: %s", strerror(errno));
    return EXIT_FAILURE;
}

int report_done(bool json)
{
    json_t *report = json_pack("{si}", "schema", CONTROL_SCHEMA);
    if (json)
        print_json(report);
    json_decref(report);
    return finish_report(EXIT_SUCCESS);
}
