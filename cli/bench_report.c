#include "cli/bench_report.h"

#include "core/log.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

static double ratio(uint64_t part, uint64_t whole)
{
    return whole ? (double)part / (double)whole : 0;
}

/* Takes over `object`, which is NULL once a report has been printed as text. */
static bool finish(json_t *object)
{
    if (object) {
        json_dumpf(object, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(7));
        putchar('\n');
        json_decref(object);
    }
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    log_error("cannot print the result: %s", strerror(errno));
    return false;
}

/* Times are in microseconds; CPU, kicks and interrupts are for one request. */
struct figures {
    uint64_t ops;
    double seconds, iops, bytes_per_second;
    double mean, p50, p99, max;
    double own_cpu, peer_cpu, kicks, interrupts;
    bool has_peer_cpu;
};

static struct figures work_out(const struct load_result *result)
{
    const struct load_meters *before = &result->before, *after = &result->after;
    const struct histogram *latency = &result->latency;
    uint64_t ops = latency->count;
    double seconds = ratio(after->time - before->time, SECOND);

    return (struct figures){
        .ops = ops,
        .seconds = seconds,
        .iops = (double)ops / seconds,
        .bytes_per_second = (double)result->bytes / seconds,
        .mean = ratio(latency->sum, ops * MICROSECOND),
        .p50 = ratio(histogram_percentile(latency, 50), MICROSECOND),
        .p99 = ratio(histogram_percentile(latency, 99), MICROSECOND),
        .max = ratio(latency->max, MICROSECOND),
        .own_cpu = ratio(after->own_cpu - before->own_cpu, ops * MICROSECOND),
        .peer_cpu = ratio(after->peer.cpu - before->peer.cpu, ops * MICROSECOND),
        .kicks = ratio(after->kicks - before->kicks, ops),
        .interrupts = ratio(after->interrupts - before->interrupts, ops),
        .has_peer_cpu = before->peer.has_cpu && after->peer.has_cpu,
    };
}

static json_t *real_if(bool known, double value)
{
    return known ? json_real(value) : json_null();
}

static json_t *load_json(const char *path, const struct load_options *options,
                         const struct load_result *result, const struct figures *figures)
{
    const struct peer_usage *peer = &result->after.peer;
    const struct workload *workload = &options->workload;
    /* clang-format off */
    return json_pack("{si ss ss sI so si si sf sI sI sI sf sf s{sf sf sf sf} s{sf so} so so so}",
        "schema", 1,
        "path", path,
        "workload", workload->name,
        "size", (json_int_t)options->target.size,
        "block_size", workload->count == 1 ? json_integer(workload->accesses->size) : json_null(),
        "workers", options->target.workers,
        "depth", options->target.depth,
        "seconds", figures->seconds,
        "ops", (json_int_t)figures->ops,
        "reads", (json_int_t)result->reads,
        "errors", (json_int_t)result->errors,
        "iops", figures->iops,
        "bytes_per_second", figures->bytes_per_second,
        "latency_us",
            "mean", figures->mean, "p50", figures->p50, "p99", figures->p99, "max", figures->max,
        "cpu_us_per_op",
            "generator", figures->own_cpu, "peer", real_if(figures->has_peer_cpu, figures->peer_cpu),
        "kicks_per_op", real_if(result->has_rings, figures->kicks),
        "interrupts_per_op", real_if(result->has_rings, figures->interrupts),
        "peer_resident_bytes",
            peer->has_memory ? json_integer((json_int_t)peer->resident) : json_null());
    /* clang-format on */
}

bool bench_report_load(const char *path, const struct load_options *options,
                       const struct load_result *result, bool as_json)
{
    struct figures figures = work_out(result);
    if (as_json)
        return finish(load_json(path, options, result, &figures));

    printf("%s over %s: %.4g KiB blocks, %u x %u in flight, %.1f s\n", options->workload.name, path,
           ratio(result->bytes, figures.ops * KIB), options->target.workers, options->target.depth,
           figures.seconds);
    printf("  %.0f IOPS, %.1f MiB/s, %" PRIu64 " errors\n", figures.iops,
           figures.bytes_per_second / MIB, result->errors);
    printf("  latency in us: mean %.1f, median %.1f, 99%% %.1f, max %.1f\n", figures.mean,
           figures.p50, figures.p99, figures.max);
    printf("  each request: %.1f us of CPU here", figures.own_cpu);
    if (figures.has_peer_cpu)
        printf(", %.1f us in the daemon", figures.peer_cpu);
    if (result->has_rings)
        printf(", %.2f kicks, %.2f interrupts", figures.kicks, figures.interrupts);
    putchar('\n');
    return finish(NULL);
}

static bool finish_footprint(const struct footprint *footprint, json_t *object)
{
    const struct peer_usage *usage = &footprint->after;
    double seconds = ratio(footprint->elapsed, SECOND);

    if (object)
        json_object_update_new(object, json_pack("{sf sI sI}", "seconds", seconds, "resident_bytes",
                                                 (json_int_t)usage->resident, "descriptors",
                                                 (json_int_t)usage->descriptors));
    else
        printf("after %.1f s the daemon has %.1f MiB resident and %" PRIu64 " descriptors open\n",
               seconds, ratio(usage->resident, MIB), usage->descriptors);
    return finish(object);
}

bool bench_report_idle(const struct footprint *footprint, bool as_json)
{
    double percent = 100 * ratio(footprint->after.cpu - footprint->before.cpu, footprint->elapsed);
    if (as_json)
        return finish_footprint(footprint,
                                json_pack("{si sf}", "schema", 1, "cpu_percent", percent));
    printf("idle: %.3f%% of a core\n", percent);
    return finish_footprint(footprint, NULL);
}

bool bench_report_walk(const struct footprint *footprint, bool as_json)
{
    const struct peer_usage *before = &footprint->before, *after = &footprint->after;
    uint64_t growth = after->resident - MIN(before->resident, after->resident);
    double each = ratio(growth, footprint->entries);
    json_int_t added = (json_int_t)after->descriptors - (json_int_t)before->descriptors;

    if (as_json)
        return finish_footprint(footprint,
                                json_pack("{si sI sf sI}", "schema", 1, "entries",
                                          (json_int_t)footprint->entries, "bytes_per_entry", each,
                                          "descriptors_added", added));
    printf("walk: %" PRIu64 " entries, %.0f bytes each, %lld more descriptors\n",
           footprint->entries, each, added);
    return finish_footprint(footprint, NULL);
}

bool bench_report_read(const struct footprint *footprint, bool as_json)
{
    AUTO_FREE char *checksum = must_printf("%016" PRIx64, footprint->checksum);

    if (as_json)
        return finish_footprint(footprint,
                                json_pack("{si sI sI ss}", "schema", 1, "entries",
                                          (json_int_t)footprint->entries, "bytes",
                                          (json_int_t)footprint->bytes, "checksum", checksum));
    printf("read: %" PRIu64 " entries, %.1f MiB, checksum %s\n", footprint->entries,
           ratio(footprint->bytes, MIB), checksum);
    return finish_footprint(footprint, NULL);
}
