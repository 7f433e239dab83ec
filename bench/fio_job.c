/* fio describes reads and writes apart, each with its own sizes and randomness. */
#include "bench/fio_job.h"

#include <inttypes.h>

/* Out of 10,000 for both directions together. */
static unsigned weight_of(const struct access *access, bool write)
{
    return access->share * (write ? 100U - access->read_percent : access->read_percent);
}

static unsigned total_weight(const struct workload *workload, bool write)
{
    unsigned total = 0;
    for (unsigned i = 0; i < workload->count; i++)
        total += weight_of(&workload->accesses[i], write);
    return total;
}

static unsigned divide(unsigned part, unsigned whole)
{
    return (part + whole / 2) / MAX(whole, 1);
}

/* Rounding the running total makes the percentages add up. */
static void print_sizes(FILE *out, const struct workload *workload, bool write)
{
    unsigned total = total_weight(workload, write), weight = 0, printed = 0;
    for (unsigned i = 0; i < workload->count; i++) {
        weight += weight_of(&workload->accesses[i], write);
        unsigned percent = divide(100 * weight, total) - printed;
        if (percent)
            fprintf(out, "%s%u/%u", printed ? ":" : "", workload->accesses[i].size, percent);
        printed += percent;
    }
}

static unsigned random_percent(const struct workload *workload, bool write)
{
    unsigned sum = 0;
    for (unsigned i = 0; i < workload->count; i++)
        sum += weight_of(&workload->accesses[i], write) * workload->accesses[i].random_percent;
    return divide(sum, total_weight(workload, write));
}

static void print_mix(FILE *out, const struct workload *workload)
{
    unsigned reads = total_weight(workload, false), writes = total_weight(workload, true);
    bool first = !reads, second = writes; /* an unused direction repeats the other */
    uint32_t alignment = UINT32_MAX;
    for (unsigned i = 0; i < workload->count; i++)
        alignment = MIN(alignment, workload->accesses[i].alignment);

    fprintf(out, "rw=%s\n", !writes ? "randread" : !reads ? "randwrite" : "randrw");
    if (reads && writes)
        fprintf(out, "rwmixread=%u\n", divide(reads, 100));
    fprintf(out,
            "percentage_random=%u,%u\nblockalign=%u\nbssplit=", random_percent(workload, first),
            random_percent(workload, second), alignment);
    print_sizes(out, workload, first);
    fputc(',', out);
    print_sizes(out, workload, second);
    fputc('\n', out);
    if (writes)
        fputs(workload->syncs ? "fsync=1\n" : "end_fsync=1\n", out);
}

void fio_job_print(FILE *out, const struct load_options *options)
{
    const struct target_options *target = &options->target;
    fprintf(out,
            "; %s\n[pvnfs-bench]\nfilename=pvnfs-bench.data\nsize=%" PRIu64 "\nioengine=libaio\n"
            "direct=1\nnumjobs=%u\niodepth=%u\ngroup_reporting\nnorandommap\ntime_based\n"
            "runtime=%" PRIu64 "ms\n",
            options->workload.name, target->size, target->workers, target->depth,
            options->duration / MILLISECOND);
    print_mix(out, &options->workload);
}
