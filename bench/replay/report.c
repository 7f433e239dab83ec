#include "bench/replay/internal.h"
#include "proto/control.h"
#include "trace/numbers.h"

#include <stdlib.h>

static bool counts_bytes(const struct step *step)
{
    return step->action == ACTION_READ || step->action == ACTION_WRITE;
}

static json_t *describe_result(const struct step *step, uint64_t error, uint64_t count)
{
    return !error && counts_bytes(step) ? json_sprintf("%ju bytes", (uintmax_t)count)
                                        : json_string(trace_result_text(error).text);
}

void report_step(struct replay *replay, const struct step *step, int64_t result, uint64_t latency)
{
    struct tally *tally = &replay->tallies[step->op];
    uint64_t error = result < 0 ? (uint64_t)-result : 0;

    replay->finished++;
    if (!step->op) {
        replay->implied++;
        return;
    }
    tally->count++;
    histogram_note(&tally->latency, latency);
    if (!(step->flags & TRACE_NO_RESULT))
        histogram_note(&tally->traced, step->latency);
    replay->not_compared += !step->compared;
    if (!step->compared ||
        (error == step->error && (error || !counts_bytes(step) || (uint64_t)result == step->count)))
        return;

    tally->differing++;
    if (json_array_size(replay->differences) < DIFFERENCES_SHOWN)
        json_array_append_new(replay->differences,
                              json_pack("{so ss so so so}", "at_seconds",
                                        json_share(step->start, SECOND), "operation",
                                        trace_op_name(step->op), "name",
                                        control_text(replay_name(replay, step->name)), "traced",
                                        describe_result(step, step->error, step->count), "replayed",
                                        describe_result(step, error, (uint64_t)result)));
}

json_t *report_replay(struct replay *replay)
{
    const struct plan *plan = replay->plan;
    json_t *counts = json_object(), *latency = json_object(), *traced = json_object(),
           *differing = json_object();
    uint64_t total = 0, differences = 0, last = replay->first_start;

    for (unsigned op = TRACE_FIRST_OP; op < TRACE_OPS; op++) {
        struct tally *tally = &replay->tallies[op];
        if (!tally->count)
            continue;
        json_object_set_new(counts, trace_op_name(op), json_count(tally->count));
        json_object_set_new(latency, trace_op_name(op), json_microseconds(tally->latency));
        json_object_set_new(traced, trace_op_name(op), json_microseconds(tally->traced));
        if (tally->differing)
            json_object_set_new(differing, trace_op_name(op), json_count(tally->differing));
        total += tally->count;
        differences += tally->differing;
        free(tally->latency);
        free(tally->traced);
    }
    for (size_t i = 1; i < plan->steps.count; i++)
        last = MAX(last, plan->steps.at[i].start + plan->steps.at[i].latency);

    /* clang-format off */
    return json_pack("{si sb so so so so so so so so so so so so so s{so so so so} s{so so so} ss?}",
        "schema", 1,
        "complete", replay->finished + 1 == plan->steps.count,
        "seconds", json_share(replay->ended - replay->began, SECOND),
        "traced_seconds", json_share(last - replay->first_start, SECOND),
        "total", json_count(total),
        "operations", counts,
        "latency_us", latency,
        "traced_latency_us", traced,
        "lag_us", json_microseconds(&replay->lag),
        "differing", json_count(differences),
        "differing_by_operation", differing,
        "differences", replay->differences,
        "not_compared", json_count(replay->not_compared),
        "implied", json_count(replay->implied),
        "dropped", json_count(plan->dropped),
        "omitted",
            "protocol", json_count(plan->omitted[OMITTED_PROTOCOL]),
            "failed", json_count(plan->omitted[OMITTED_FAILED]),
            "incomplete", json_count(plan->omitted[OMITTED_INCOMPLETE]),
            "unsafe", json_count(plan->omitted[OMITTED_UNSAFE]),
        "tree",
            "objects", json_count(replay->built),
            "bytes", json_count(replay->built_bytes),
            "failures", json_count(replay->unbuilt),
        "kept_folder", replay->options->keep ? replay->folder_name : NULL);
    /* clang-format on */
}
