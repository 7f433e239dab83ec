/* `pvnfs trace summary`. */
#include "cli/report.h"
#include "cli/trace.h"

#include <stdlib.h>

static void print_operations(const json_t *report)
{
    const char *name;
    const json_t *count;

    printf("\n%-20s %10s %7s %8s %10s %10s %10s\n", "operation", "count", "share", "errors",
           "p50 us", "p99 us", "max us");
    json_object_foreach(json_object_get(report, "operations"), name, count)
    {
        const json_t *latency = json_object_get(json_object_get(report, "latency_us"), name);
        if (!json_integer_value(count))
            continue;
        printf("%-20s %10.0f %6.1f%% %8.0f", name, json_number_value(count),
               100 * json_number_value(count) / number_of(report, "total"),
               number_of(json_object_get(report, "errors"), name));
        trace_print_time(latency, "p50");
        trace_print_time(latency, "p99");
        trace_print_time(latency, "max");
        putchar('\n');
    }
}

static void print_transfers(const json_t *report, const char *kind)
{
    const json_t *transfers = json_object_get(report, kind),
                 *sizes = json_object_get(transfers, "sizes");
    double count = number_of(transfers, "count");

    if (!json_array_size(sizes))
        return;
    printf("\n%s: %.0f, %s in all, %.1f%% sequential, working set %s\n", kind, count,
           size_text(number_of(transfers, "bytes")).text,
           100 * number_of(transfers, "sequential_share"),
           size_text(number_of(transfers, "working_set_bytes")).text);
    for (size_t i = 0; i < json_array_size(sizes); i++) {
        const json_t *size = json_array_get(sizes, i);
        printf("    up to %10s %6.1f%%\n", size_text(number_of(size, "up_to")).text,
               100 * number_of(size, "count") / count);
    }
}

static void print_caches(const json_t *report)
{
    const json_t *caches = json_object_get(report, "caches");

    if (!json_is_real(json_object_get(report, "read_share")))
        return;
    printf("\nreads are %.1f%% of transfers and %.1f%% of their bytes\n",
           100 * number_of(report, "read_share"), 100 * number_of(report, "read_share_of_bytes"));
    printf("working set: %s in %.0f files\n",
           size_text(number_of(report, "working_set_bytes")).text, number_of(report, "files"));
    if (number_of(report, "sample") > 1)
        printf("working sets and hit rates are estimated from one block in %.0f\n",
               number_of(report, "sample"));
    if (!json_is_real(json_object_get(report, "best_hit_rate")))
        return;
    printf("\n%14s %9s\n", "cache size", "hit rate");
    for (size_t i = 0; i < json_array_size(caches); i++) {
        const json_t *cache = json_array_get(caches, i);
        printf("%14s %8.1f%%\n", size_text(number_of(cache, "size")).text,
               100 * number_of(cache, "hit_rate"));
    }
    printf("%14s %8.1f%%\n", "unlimited", 100 * number_of(report, "best_hit_rate"));
}

static void print_summary(const json_t *report)
{
    const json_t *clients = json_object_get(report, "clients");

    printf("%.0f operations in %.3f s, %s%s\n", number_of(report, "total"),
           number_of(report, "seconds"), text_of(report, "origin"),
           json_is_true(json_object_get(report, "anonymous")) ? " and anonymized" : "");
    if (number_of(report, "dropped") > 0)
        printf("%.0f more records were dropped while recording\n", number_of(report, "dropped"));
    if (number_of(report, "without_result") > 0)
        printf("%.0f have no result in the capture\n", number_of(report, "without_result"));
    if (!json_array_size(clients))
        return;
    print_operations(report);
    print_transfers(report, "reads");
    print_transfers(report, "writes");
    print_caches(report);
    printf("\n%10s %11s %11s  client\n", "operations", "read", "written");
    for (size_t i = 0; i < json_array_size(clients); i++) {
        const json_t *client = json_array_get(clients, i);
        printf("%10.0f %11s %11s  %s %s\n", number_of(client, "total"),
               size_text(number_of(client, "read_bytes")).text,
               size_text(number_of(client, "write_bytes")).text, text_of(client, "address"),
               text_of(client, "host_name"));
    }
}

int run_summary(const struct trace_arguments *arguments)
{
    struct error error;
    struct trace_reader *reader = trace_open_subject(arguments);
    if (!reader)
        return EXIT_FAILURE;

    json_t *report = trace_summarize(reader, &arguments->summary, &error);
    trace_reader_close(reader);
    return report ? trace_print(arguments, report, print_summary, EXIT_SUCCESS)
                  : trace_fail(&error);
}
