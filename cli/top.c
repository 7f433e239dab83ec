/* `pvnfs top`: what each share did between two looks at the daemon's counters. */
#include "cli/commands.h"
#include "cli/control_client.h"
#include "cli/report.h"
#include "cli/survey.h"
#include "core/error.h"
#include "core/log.h"
#include "core/parse.h"
#include "proto/control.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

static const char usage[] =
    "Usage: pvnfs top [SHARE] [OPTION...]\n"
    "\n"
    "Shows what each share is doing, busiest first. On a terminal it goes on until 'q'.\n"
    "\n"
    "  --interval SECONDS  between reports, at least 0.1 (2)\n"
    "  --count N           stop after so many (1, unless on a terminal)\n" CONTROL_USAGE JSON_USAGE;

struct top {
    const struct control_arguments *arguments;
    const char *share;
    uint64_t interval, count;
    bool on_screen, reads_keys;
};

static volatile sig_atomic_t interrupted;

struct span {
    const json_t *before, *after; /* `before` is NULL if the share is new */
    double seconds;
};

static double growth(const struct span *span, const char *path)
{
    return MAX(survey_count(span->after, path) - survey_count(span->before, path), 0);
}

static json_t *rate(const struct span *span, const char *path)
{
    return json_real(growth(span, path) / span->seconds);
}

/* The middle of the bucket that holds it, in microseconds; null if no request has ended. */
static json_t *percentile(const struct span *span, double part)
{
    double rank = growth(span, "latency.count") * part;
    unsigned i = 0;

    if (rank <= 0)
        return json_null();
    while (i + 1 < CONTROL_LATENCY_BOUNDS &&
           survey_faster_than(span->after, i) - survey_faster_than(span->before, i) < rank)
        i++;
    uint64_t from = i ? control_latency_bound(i - 1) : 0;
    return json_real((double)(from + control_latency_bound(i)) / 2 / MICROSECOND);
}

static json_t *describe(const struct span *span)
{
    const json_t *share = span->after;
    double hits = growth(span, "cache.hit_bytes"), misses = growth(span, "cache.miss_bytes");

    return json_pack("{ss ss so so so so s{so so} so sI sI sI sf}", "name", text_of(share, "name"),
                     "state", text_of(share, "state"), "iops", rate(span, "requests"),
                     "errors_per_second", rate(span, "errors"), "read_bytes_per_second",
                     rate(span, "read_bytes"), "write_bytes_per_second", rate(span, "write_bytes"),
                     "latency_us", "p50", percentile(span, 0.5), "p99", percentile(span, 0.99),
                     "hit_rate",
                     hits + misses > 0 ? json_real(hits / (hits + misses)) : json_null(),
                     "saved_bytes", (json_int_t)survey_saved_bytes(share), "deduplicated_bytes",
                     (json_int_t)survey_count(share, "cache.deduplicated_bytes"), "reconnects",
                     (json_int_t)survey_count(share, "nas.reconnects"), "oldest_wait_seconds",
                     survey_oldest_wait(share));
}

/* Counters that fell have started again, with the share or with the daemon. */
static const json_t *find_baseline(const json_t *earlier, const json_t *share)
{
    const json_t *other;
    size_t index;

    json_array_foreach(json_object_get(earlier, "shares"), index, other)
    {
        if (strcmp(text_of(other, "name"), text_of(share, "name")) != 0)
            continue;
        if (!survey_has_counters(other))
            return share;
        return number_of(other, "requests") <= number_of(share, "requests") ? other : NULL;
    }
    return NULL;
}

static json_t *compare(const json_t *earlier, const json_t *later, double seconds)
{
    json_t *rows = json_array();
    const json_t *share;
    size_t index;

    json_array_foreach(json_object_get(later, "shares"), index, share)
    {
        json_t *row = describe(&(struct span){find_baseline(earlier, share), share, seconds});
        size_t place = 0;
        while (place < index &&
               number_of(json_array_get(rows, place), "iops") >= number_of(row, "iops"))
            place++;
        json_array_insert_new(rows, place, row);
    }
    return json_pack("{si sf sO? so}", "schema", CONTROL_SCHEMA, "seconds", seconds, "cache",
                     json_object_get(later, "cache"), "shares", rows);
}

/* Bytes in five columns. */
static struct size_text brief_size(double bytes)
{
    struct size_text out;
    const char *unit = "BKMGTPE";
    for (; bytes >= 999.5 && unit[1]; unit++)
        bytes /= 1024;
    snprintf(out.text, sizeof(out.text), "%.*f%c", bytes < 99.95 && *unit != 'B', bytes, *unit);
    return out;
}

static struct size_text brief_time(const json_t *microseconds)
{
    struct size_text out = {"-"};
    double value = json_number_value(microseconds);
    if (value >= 999500)
        snprintf(out.text, sizeof(out.text), "%.1fs", value / 1e6);
    else if (value >= 999.5)
        snprintf(out.text, sizeof(out.text), "%.*fms", value < 9950, value / 1e3);
    else if (value > 0)
        snprintf(out.text, sizeof(out.text), "%.0fus", value);
    return out;
}

static void print_row(const json_t *row, int width)
{
    const json_t *latency = json_object_get(row, "latency_us");
    char hits[8] = "-";

    if (json_is_number(json_object_get(row, "hit_rate")))
        snprintf(hits, sizeof(hits), "%.0f%%", 100 * number_of(row, "hit_rate"));
    printf("%-*s %-10s %6.0f %6s %7s %5s %5s %4s %5s %5s %5.0f %6.1fs\n", width,
           text_of(row, "name"), text_of(row, "state"), number_of(row, "iops"),
           brief_size(number_of(row, "read_bytes_per_second")).text,
           brief_size(number_of(row, "write_bytes_per_second")).text,
           brief_time(json_object_get(latency, "p50")).text,
           brief_time(json_object_get(latency, "p99")).text, hits,
           brief_size(number_of(row, "saved_bytes")).text,
           brief_size(number_of(row, "deduplicated_bytes")).text, number_of(row, "reconnects"),
           number_of(row, "oldest_wait_seconds"));
}

static void print_table(const struct top *top, const json_t *report)
{
    const json_t *rows = json_object_get(report, "shares"),
                 *cache = json_object_get(report, "cache");
    size_t shown = json_array_size(rows);
    struct winsize window;
    int width = (int)strlen("SHARE");

    if (top->on_screen && ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 4)
        shown = MIN(shown, window.ws_row - 4U);
    for (size_t i = 0; i < shown; i++)
        width = MAX(width, (int)strlen(text_of(json_array_get(rows, i), "name")));
    if (top->on_screen)
        fputs("\033[H\033[J", stdout);
    if (json_is_object(cache))
        printf("cache: %s of %s used, %s deduplicated%s\n",
               size_text(number_of(cache, "used_bytes")).text,
               size_text(number_of(cache, "size_bytes")).text,
               size_text(number_of(cache, "deduplicated_bytes")).text,
               json_is_true(json_object_get(cache, "failed")) ? "; FAILED" : "");
    printf("%-*s STATE        IOPS READ/s WRITE/s   P50   P99  HIT SAVED DEDUP RECON  OLDEST\n",
           width, "SHARE");
    for (size_t i = 0; i < shown; i++)
        print_row(json_array_get(rows, i), width);
    if (shown < json_array_size(rows))
        printf("and %zu more\n", json_array_size(rows) - shown);
}

/* Returns false if the user has had enough. */
static bool wait_until(const struct top *top, uint64_t deadline)
{
    struct pollfd keys = {top->reads_keys ? STDIN_FILENO : -1, POLLIN};
    char key;

    for (uint64_t now; !interrupted && (now = now_ns()) < deadline;) {
        int left = (int)MIN(howmany(deadline - now, MILLISECOND), 1000);
        if (poll(&keys, 1, left) > 0 && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q'))
            return false;
    }
    return !interrupted;
}

static int watch(const struct top *top)
{
    json_t *earlier, *later;
    uint64_t then = now_ns();

    int status = survey(top->arguments->socket, top->share, &earlier);
    for (uint64_t done = 0; !status && done < top->count && wait_until(top, then + top->interval);
         done++) {
        uint64_t now = now_ns();
        if ((status = survey(top->arguments->socket, top->share, &later)))
            break;
        json_t *report = compare(earlier, later, (double)(now - then) / SECOND);
        if (top->arguments->json)
            print_json(report);
        else
            print_table(top, report);
        status = finish_report(status);
        json_decref(report);
        json_decref(earlier);
        earlier = later;
        then = now;
    }
    json_decref(earlier);
    return status;
}

static void note_signal(int number)
{
    interrupted = true;
}

static int watch_with_keys(struct top *top)
{
    struct termios saved;

    top->reads_keys = top->on_screen && tcgetattr(STDIN_FILENO, &saved) == 0 &&
                      tcgetpgrp(STDIN_FILENO) == getpgrp();
    if (!top->reads_keys)
        return watch(top);

    struct termios keys = saved;
    keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    keys.c_cc[VMIN] = 1;
    signal(SIGINT, note_signal);
    signal(SIGTERM, note_signal);
    tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    int status = watch(top);
    tcsetattr(STDIN_FILENO, TCSANOW, &saved);
    return status;
}

static int run(struct control_arguments *arguments)
{
    struct top *top = &(struct top){arguments};
    AUTO_FREE char *interval = control_take_value(arguments, "--interval");
    AUTO_FREE char *count = control_take_value(arguments, "--count");

    if (arguments->help)
        return fputs(usage, stdout) < 0;
    top->on_screen = !arguments->json && isatty(STDOUT_FILENO);
    top->count = top->on_screen ? UINT64_MAX : 1;
    if (!parse_seconds(interval ?: "2", &top->interval) || top->interval < 100 * MILLISECOND) {
        log_error("--interval takes a number of seconds, at least 0.1");
        return EXIT_USAGE;
    }
    if (count && !parse_number(count, 1, UINT64_MAX, &top->count)) {
        log_error("--count takes a number above 0");
        return EXIT_USAGE;
    }
    if (!control_expect(arguments, 0, 1, "top"))
        return EXIT_USAGE;
    top->share = arguments->rest.count ? arguments->rest.at[0] : NULL;
    return watch_with_keys(top);
}

int command_top(int argc, char **argv)
{
    return control_main(argc, argv, run);
}
