/* The verbs of `pvnfs trace`. Each returns the exit status. */
#pragma once

#include "stack/stack.h"
#include "trace/file.h"
#include "trace/summary.h"

#include <signal.h>

struct trace_arguments {
    const char *subject; /* the share or the file */
    const char *source, *socket_path, *output, *control, *key, *client;
    struct stack_options stack; /* how to log in to the source */
    uint64_t duration;          /* 0: until a signal */
    uint64_t pipeline;
    double speed;
    struct summary_options summary;
    bool json, partial, keep;
};

typedef int trace_verb(const struct trace_arguments *arguments);
trace_verb run_record, run_import, run_anonymize, run_summary, run_clients, run_replay;

/* Logs the error, and returns EXIT_FAILURE. */
int trace_fail(const struct error *error);

/* The subject. NULL, with the reason logged, on failure. */
struct trace_reader *trace_open_subject(const struct trace_arguments *arguments);

/* Calls `handler` for SIGINT, SIGTERM and SIGHUP, unless they are ignored, and for SIGALRM. */
void trace_catch_signals(void (*handler)(int number));

/* Prints the report, which it frees, as JSON or through `print`. */
int trace_print(const struct trace_arguments *arguments, json_t *report,
                void (*print)(const json_t *report), int status);

/* A column for a figure of json_microseconds, which may be null. */
void trace_print_time(const json_t *times, const char *key);
