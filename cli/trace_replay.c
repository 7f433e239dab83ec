/* `pvnfs trace replay`. */
#include "bench/replay/replay.h"
#include "cli/report.h"
#include "cli/trace.h"
#include "core/log.h"
#include "core/loop.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

struct replaying {
    struct plan plan;
    struct replay_options options;
    json_t *report;
};

static volatile sig_atomic_t interrupted;

/* A second signal does not wait for the scratch folder to be removed. */
static void interrupt(int number)
{
    interrupted = number;
    signal(number, SIG_DFL);
}

static int replay_in_loop(void *arg)
{
    struct replaying *it = arg;
    return replay_run(&it->plan, &it->options, &it->report) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void print_operations(const json_t *report)
{
    const char *name;
    const json_t *count;

    printf("\n%-12s %10s %10s %10s %10s %10s %10s\n", "operation", "count", "differing", "p50 us",
           "p99 us", "traced p50", "traced p99");
    json_object_foreach(json_object_get(report, "operations"), name, count)
    {
        const json_t *now = json_object_get(json_object_get(report, "latency_us"), name),
                     *then = json_object_get(json_object_get(report, "traced_latency_us"), name);
        printf("%-12s %10.0f %10.0f", name, json_number_value(count),
               number_of(json_object_get(report, "differing_by_operation"), name));
        trace_print_time(now, "p50");
        trace_print_time(now, "p99");
        trace_print_time(then, "p50");
        trace_print_time(then, "p99");
        putchar('\n');
    }
    putchar('\n');
}

static void print_count(const json_t *object, const char *key, const char *text)
{
    if (number_of(object, key) > 0)
        printf("%s: %.0f\n", text, number_of(object, key));
}

static void print_replay(const json_t *report)
{
    const json_t *tree = json_object_get(report, "tree"), *lag = json_object_get(report, "lag_us"),
                 *omitted = json_object_get(report, "omitted"),
                 *differences = json_object_get(report, "differences");

    printf("built %.0f files and directories, with %s of data\n", number_of(tree, "objects"),
           size_text(number_of(tree, "bytes")).text);
    printf("replayed %.0f operations in %.3f s; the trace took %.3f s\n",
           number_of(report, "total"), number_of(report, "seconds"),
           number_of(report, "traced_seconds"));
    if (json_is_object(lag))
        printf("lag behind the trace's times: p50 %.0f us, p99 %.0f us, max %.0f us\n",
               number_of(lag, "p50"), number_of(lag, "p99"), number_of(lag, "max"));
    print_operations(report);
    print_count(report, "implied", "steps added, such as the opens that NFSv3 lacks");
    print_count(omitted, "protocol", "left out as steps of the NFS protocol itself");
    print_count(omitted, "failed", "left out as failures that the tree does not explain");
    print_count(omitted, "incomplete", "left out for lack of their arguments");
    print_count(omitted, "unsafe", "left out as unsafe to replay");
    print_count(report, "dropped", "dropped while recording");
    print_count(report, "not_compared", "replayed with no result to compare");
    printf("results that differ from the trace: %.0f\n", number_of(report, "differing"));
    for (size_t i = 0; i < json_array_size(differences); i++) {
        const json_t *difference = json_array_get(differences, i);
        const char *name = text_of(difference, "name");
        printf("    at %.6f s, %s%s%s: was %s, now %s\n", number_of(difference, "at_seconds"),
               text_of(difference, "operation"), *name ? " " : "", name,
               text_of(difference, "traced"), text_of(difference, "replayed"));
    }
    if (*text_of(report, "kept_folder"))
        printf("the scratch folder is %s\n", text_of(report, "kept_folder"));
}

static bool load_plan(const struct trace_arguments *arguments, struct plan *plan)
{
    struct error error;
    struct trace_reader *reader = trace_open_subject(arguments);
    if (!reader)
        return false;

    int result = plan_load(plan, reader, arguments->client, &error);
    trace_reader_close(reader);
    if (result == 0 && plan->steps.count == 1)
        result = error_set(&error, -1, "%s has no operation to replay", arguments->subject);
    if (result < 0)
        trace_fail(&error);
    return result == 0;
}

int run_replay(const struct trace_arguments *arguments)
{
    struct replaying it = {.options = {.source = arguments->source,
                                       .socket_path = arguments->socket_path,
                                       .stack = &arguments->stack,
                                       .speed = arguments->speed > 0 ? arguments->speed : 1,
                                       .pipeline = (unsigned)arguments->pipeline,
                                       .keep = arguments->keep,
                                       .interrupted = &interrupted}};
    struct stat there;
    struct rlimit files;
    int status = EXIT_FAILURE;

    if (arguments->source && stat(arguments->source, &there) == 0 && S_ISSOCK(there.st_mode))
        it.options.socket_path = arguments->source;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (load_plan(arguments, &it.plan)) {
        trace_catch_signals(interrupt);
        status = loop_run(&(struct loop_options){LOOP_DEFAULT_POLL}, replay_in_loop, &it);
    }
    plan_free(&it.plan);
    return it.report ? trace_print(arguments, it.report, print_replay, status) : status;
}
