#include "cli/metrics_text.h"

#include "cli/report.h"
#include "cli/survey.h"
#include "proto/control.h"

#include <string.h>

#define FIRST_BOUND (4 * CONTROL_BOUNDS_IN_OCTAVE) /* 16 us */

static const struct metric {
    const char *name; /* a counter's ends in _total */
    const char *help;
    const char *path; /* in the share, or else: */
    double (*work_out)(const json_t *share);
} share_metrics[] =
    {
        {"requests_total", "Requests of the guest.", "requests"},
        {"errors_total", "Requests that failed, as with EIO or ENOSPC.", "errors"},
        {"read_bytes_total", "Read by the guest.", "read_bytes"},
        {"write_bytes_total", "Written by the guest.", "write_bytes"},
        {"nas_read_bytes_total", "File data read from the NAS.", "nas.read_bytes"},
        {"nas_write_bytes_total", "File data written to the NAS.", "nas.write_bytes"},
        {"nas_reconnects_total", "Connections to the NAS after the first.", "nas.reconnects"},
        {"nas_saved_bytes", "The guest's traffic less the NAS's.", NULL, survey_saved_bytes},
        {"cache_hit_bytes_total", "Reads that the host's cache served.", "cache.hit_bytes"},
        {"cache_miss_bytes_total", "Reads that it did not.", "cache.miss_bytes"},
        {"cache_deduplicated_bytes_total", "Data of this share that the cache held already.",
         "cache.deduplicated_bytes"},
        {"cache_dirty_bytes", "In the write-back log, and not yet on the NAS.",
         "cache.dirty_bytes"},
        {"waiting_requests", "Requests in progress.", "waiting_count"},
        {"oldest_request_seconds", "The age of the oldest, waits for locks included.", NULL,
         survey_oldest_wait},
        {"inodes", "Inodes that the guest remembers.", "inodes"},
        {"open_files", "Files and directories that it has open.", "open_files"},
        {"locks", "Ranges that it has locked.", "locks"},
},
  store_metrics[] = {
      {"store_size_bytes", "The size of the host's cache.", "size_bytes"},
      {"store_used_bytes", "What it holds.", "used_bytes"},
      {"store_deduplicated_bytes_total", "Data that it held already, and did not store again.",
       "deduplicated_bytes"},
};

static void announce(FILE *out, const char *name, const char *help, const char *type)
{
    const char *last = strrchr(name, '_');
    fprintf(out, "# HELP pvnfs_%s %s\n# TYPE pvnfs_%s %s\n", name, help, name,
            type
                ?: last && !strcmp(last, "_total") ? "counter"
                                                   : "gauge");
}

static void write_label(FILE *out, const char *before, const char *value)
{
    fprintf(out, "%s=\"", before);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            fputc('\\', out);
        fputc(*value == '\n' ? 'n' : *value, out);
    }
    fputc('"', out);
}

/* Leaves the braces open. */
static void begin_sample(FILE *out, const char *name, const json_t *share)
{
    fprintf(out, "pvnfs_%s", name);
    write_label(out, "{share", text_of(share, "name"));
}

static void write_sample(FILE *out, const char *name, const json_t *share, double value)
{
    begin_sample(out, name, share);
    fprintf(out, "} %.16g\n", value);
}

static void write_states(FILE *out, const json_t *shares)
{
    static const char *const states[] = {"connecting", "ok", "stalled", "failed"};
    const json_t *share;
    size_t index;

    announce(out, "share_info", "What a share serves.", NULL);
    json_array_foreach(shares, index, share)
    {
        begin_sample(out, "share_info", share);
        write_label(out, ",source", text_of(share, "source"));
        write_label(out, ",protocol", text_of(share, "protocol"));
        fputs("} 1\n", out);
    }
    announce(out, "share_state", "1 for the state that a share is in.", NULL);
    json_array_foreach(shares, index, share)
    {
        for (size_t i = 0; i < ARRAY_LEN(states); i++) {
            begin_sample(out, "share_state", share);
            fprintf(out, ",state=\"%s\"} %d\n", states[i],
                    !strcmp(states[i], text_of(share, "state")));
        }
    }
}

static void write_flag(FILE *out, const char *key, const char *help, const json_t *shares)
{
    AUTO_FREE char *name = must_printf("share_%s", key);
    const json_t *share;
    size_t index;

    announce(out, name, help, NULL);
    json_array_foreach(shares, index, share)
    {
        write_sample(out, name, share, json_is_true(json_object_get(share, key)));
    }
}

/* Zeros for a share that did not answer would look like counters that had started again. */
static void write_metric(FILE *out, const struct metric *metric, const json_t *shares)
{
    const json_t *share;
    size_t index;

    announce(out, metric->name, metric->help, NULL);
    json_array_foreach(shares, index, share)
    {
        if (survey_has_counters(share))
            write_sample(out, metric->name, share,
                         metric->path ? survey_count(share, metric->path)
                                      : metric->work_out(share));
    }
}

static void write_latency(FILE *out, const json_t *share)
{
    double count = survey_count(share, "latency.count");

    for (unsigned i = FIRST_BOUND; i < CONTROL_LATENCY_BOUNDS; i += CONTROL_BOUNDS_IN_OCTAVE) {
        begin_sample(out, "request_duration_seconds_bucket", share);
        fprintf(out, ",le=\"%.12g\"} %.0f\n", (double)control_latency_bound(i) / SECOND,
                survey_faster_than(share, i));
    }
    begin_sample(out, "request_duration_seconds_bucket", share);
    fprintf(out, ",le=\"+Inf\"} %.0f\n", count);
    write_sample(out, "request_duration_seconds_sum", share,
                 survey_count(share, "latency.sum_ns") / SECOND);
    write_sample(out, "request_duration_seconds_count", share, count);
}

static void write_store(FILE *out, const json_t *store)
{
    for (size_t i = 0; i < ARRAY_LEN(store_metrics); i++) {
        const struct metric *metric = &store_metrics[i];
        announce(out, metric->name, metric->help, NULL);
        fprintf(out, "pvnfs_%s %.0f\n", metric->name, number_of(store, metric->path));
    }
    announce(out, "store_failed", "1 if the cache's device has failed.", NULL);
    fprintf(out, "pvnfs_store_failed %d\n", json_is_true(json_object_get(store, "failed")));
}

void metrics_write(FILE *out, const json_t *reply)
{
    const json_t *shares = json_object_get(reply, "shares"), *share;
    size_t index;

    announce(out, "up", "1 if the daemon answers.", NULL);
    fprintf(out, "pvnfs_up %d\n", reply != NULL);
    if (!reply)
        return;
    write_states(out, shares);
    write_flag(out, "healthy", "1 if it is ok, and no request has waited 10 s but for a lock.",
               shares);
    write_flag(out, "standby", "1 if its guest is elsewhere, or another share is the writer.",
               shares);
    for (size_t i = 0; i < ARRAY_LEN(share_metrics); i++)
        write_metric(out, &share_metrics[i], shares);
    announce(out, "request_duration_seconds",
             "From taking a request to its reply, waits for locks aside.", "histogram");
    json_array_foreach(shares, index, share)
    {
        if (survey_has_counters(share))
            write_latency(out, share);
    }
    if (json_object_get(reply, "cache"))
        write_store(out, json_object_get(reply, "cache"));
}
