/* `pvnfs status` and `pvnfs stats`: two views of one answer from the daemon. */
#include "cli/commands.h"
#include "cli/control_client.h"
#include "cli/report.h"
#include "core/error.h"
#include "core/stopwatch.h"

#include <stdio.h>
#include <stdlib.h>

#define PATIENCE (10 * SECOND)

struct view {
    const char *usage;
    void (*print)(const json_t *share);
    bool judges; /* exits 1 unless every share is healthy */
};

static void print_waiting(const json_t *share)
{
    const json_t *list = json_object_get(share, "waiting"), *request;
    size_t index;

    json_array_foreach(list, index, request)
    {
        printf("  %.1f s: %s %s (inode %s) waits for %s\n", number_of(request, "age_seconds"),
               text_of(request, "operation"), text_of(request, "file"), text_of(request, "inode"),
               text_of(request, "waiting_for"));
    }
    double more = number_of(share, "waiting_count") - (double)json_array_size(list);
    if (more > 0)
        printf("  and %.0f more requests\n", more);
}

static void print_status(const json_t *share)
{
    const char *protocol = text_of(share, "protocol");

    printf("%s: %s for %.0f s, guest %s\n  source: %s%s%s\n", text_of(share, "name"),
           text_of(share, "state"), number_of(share, "state_seconds"), text_of(share, "guest"),
           text_of(share, "source"), *protocol ? ", " : "", protocol);
    if (*text_of(share, "last_error"))
        printf("  last error: %s\n", text_of(share, "last_error"));
    print_waiting(share);
}

static double quotient(const json_t *object, const char *over, const char *under)
{
    double divisor = number_of(object, under);
    return divisor > 0 ? number_of(object, over) / divisor : 0;
}

static void print_costs(const json_t *share)
{
    const json_t *stages = json_object_get(share, "stages");
    const json_t *worker = json_object_get(share, "worker");
    double samples = MAX(number_of(stages, "samples"), 1);

    printf("  mean us  ");
    for (unsigned stage = 0; stage < TIMED_STAGES; stage++) {
        const char *name = timed_stage_names[stage];
        printf("%s %s %.1f", stage ? "," : "", name,
               number_of(json_object_get(stages, "total_ns"), name) / samples / MICROSECOND);
    }
    printf(
        "\n  each      %.2f kicks, %.2f interrupts; on its worker %.2f system calls, %.2f copies\n",
        quotient(share, "kicks", "requests"), quotient(share, "interrupts", "requests"),
        quotient(worker, "system_calls", "requests"),
        quotient(worker, "copied_bytes", "data_bytes"));
}

static void print_stats(const json_t *share)
{
    const json_t *latency = json_object_get(share, "latency_us");
    const json_t *nas = json_object_get(share, "nas"), *cache = json_object_get(share, "cache");

    printf("%s: %s, %s\n", text_of(share, "name"), text_of(share, "state"),
           text_of(share, "source"));
    printf("  requests  %.0f, %.0f failed; median %.0f us, 99%% within %.0f us\n",
           number_of(share, "requests"), number_of(share, "errors"), number_of(latency, "p50"),
           number_of(latency, "p99"));
    printf("  guest     read %s, wrote %s; holds %.0f inodes, %.0f open files, %.0f locks\n",
           size_text(number_of(share, "read_bytes")).text,
           size_text(number_of(share, "write_bytes")).text, number_of(share, "inodes"),
           number_of(share, "open_files"), number_of(share, "locks"));
    printf("  NAS       read %s, wrote %s; %.0f reconnects\n",
           size_text(number_of(nas, "read_bytes")).text,
           size_text(number_of(nas, "write_bytes")).text, number_of(nas, "reconnects"));
    printf("  cache     hit %s, missed %s, deduplicated %s; %s not yet on the NAS\n",
           size_text(number_of(cache, "hit_bytes")).text,
           size_text(number_of(cache, "miss_bytes")).text,
           size_text(number_of(cache, "deduplicated_bytes")).text,
           size_text(number_of(cache, "dirty_bytes")).text);
    print_costs(share);
}

static int show(const struct view *view, const struct control_arguments *arguments)
{
    const char *name = arguments->rest.count ? arguments->rest.at[0] : NULL;
    json_t *reply, *share;
    size_t index;

    json_t *request = name ? json_pack("{ss ss}", "command", "status", "share", name)
                           : json_pack("{ss}", "command", "status");
    int status = control_call(arguments->socket, request, PATIENCE, &reply);
    if (status)
        return status;

    const json_t *shares = json_object_get(reply, "shares");
    if (arguments->json)
        print_json(reply);
    else if (!json_array_size(shares))
        puts("no shares");
    json_array_foreach(shares, index, share)
    {
        if (!arguments->json)
            view->print(share);
        if (view->judges && !json_is_true(json_object_get(share, "healthy")))
            status = EXIT_FAILURE;
    }
    json_decref(reply);
    return finish_report(status);
}

static int run(const struct view *view, int argc, char **argv)
{
    struct control_arguments arguments;
    int status = EXIT_USAGE;

    if (control_parse(argc, argv, &arguments)) {
        if (arguments.help)
            status = fputs(view->usage, stdout) < 0;
        else if (control_expect(&arguments, 0, 1, argv[0]))
            status = show(view, &arguments);
    }
    words_free(&arguments.rest);
    return status;
}

int command_status(int argc, char **argv)
{
    static const struct view view = {
        "Usage: pvnfs status [SHARE] [OPTION...]\n\n"
        "Shows each share's state, last error and waiting requests. Exits 1 if a source is not\n"
        "reached or away, a worker is stuck, or a request has waited 10 s for anything but a "
        "lock.\n\n" CONTROL_USAGE JSON_USAGE,
        print_status, true};
    return run(&view, argc, argv);
}

int command_stats(int argc, char **argv)
{
    static const struct view view = {
        "Usage: pvnfs stats [SHARE] [OPTION...]\n\n"
        "Shows each share's counters since it started.\n\n" CONTROL_USAGE JSON_USAGE,
        print_stats, false};
    return run(&view, argc, argv);
}
