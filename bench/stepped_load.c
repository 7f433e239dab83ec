/*
 * A load that a script steers, so that it can make snapshots in between, and take turns with a
 * rival in short steps. It keeps one file or disk open, reads a step from each line of its input,
 * and answers with the IOPS. Each page starts with its offset, which reads check.
 */
#include "bench/target.h"
#include "core/log.h"
#include "core/loop.h"
#include "core/parse.h"
#include "core/sync.h"
#include "core/timer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PAGE (4 * KIB)
#define BLOCK (8 * KIB)
#define CHUNK (64 * KIB) /* a snapshot's, and qcow2's cluster */
#define DEPTH 8
#define DEPTH_MAX 32
#define STRIDE 1000003 /* a prime, so that it visits each chunk once */

static const char usage[] =
    "Usage: stepped-load SOCKET SIZE [FILE]\n"
    "Works on FILE in a share, or without one overwrites a vhost-user-blk disk. The steps are:\n"
    "  fill 0     write all of it\n"
    "  read N     N random reads of 8 KiB at depth 8\n"
    "  write N    the same with writes, and then one fsync\n"
    "  first N    a write and an fsync in each of N chunks that no such step has yet written\n"
    "  db N       as 'write', but two in three are reads\n"
    "  commit N   N random writes of 8 KiB at depth 1, each with an fsync\n"
    "  small N    N random reads of 4 KiB at depth 32\n"
    "  scan N     the next N sequential reads of 1 MiB at depth 8\n"
    "  memcpy N   the same from SIZE bytes of this program's memory\n"
    "  reopen 1   close FILE and open it again\n";

struct pattern {
    const char *name;
    size_t size;
    unsigned depth, write_percent;
    bool sequential, syncs;
};

static const struct pattern patterns[] = {
    {"read", BLOCK, DEPTH, 0},     {"write", BLOCK, DEPTH, 100},
    {"db", BLOCK, DEPTH, 33},      {"commit", BLOCK, 1, 100, .syncs = true},
    {"small", PAGE, DEPTH_MAX, 0}, {"scan", MIB, DEPTH, 0, .sequential = true},
};

struct run {
    struct target_options options;
    struct target *target;
    const struct pattern *pattern;
    uint64_t left, random, chunks_written, position;
    uint8_t *memory;
    unsigned lanes;
    int failure;
};

static YIELDS int move(struct run *run, unsigned lane, bool write, size_t size, uint64_t offset)
{
    uint64_t *words = (uint64_t *)target_buffer(run->target, lane);
    for (size_t at = 0; write && at < size; at += PAGE)
        words[at / sizeof(*words)] = ~(offset + at);
    ssize_t moved = run->target->ops->transfer(run->target, lane, write, size, offset);
    if (moved != (ssize_t)size)
        return moved < 0 ? (int)moved : -ENODATA;
    return words[0] == ~offset ? 0 : -EILSEQ;
}

static uint64_t next_offset(struct run *run, size_t size)
{
    uint64_t offset = run->position % run->options.size;
    run->position = offset + size;
    return offset;
}

static uint64_t random_below(struct run *run, uint64_t limit)
{
    run->random = run->random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (run->random >> 32) * limit >> 32;
}

static void work_lane(void *arg)
{
    struct run *run = arg;
    const struct pattern *pattern = run->pattern;
    unsigned lane = run->lanes++;
    size_t size = pattern->size;

    while (run->left && !run->failure) {
        run->left--;
        uint64_t offset = pattern->sequential ? next_offset(run, size)
                                              : random_below(run, run->options.size / size) * size;
        int result = move(run, lane, random_below(run, 100) < pattern->write_percent, size, offset);
        if (result == 0 && pattern->syncs)
            result = run->target->ops->sync(run->target);
        run->failure = run->failure ?: result;
    }
}

static YIELDS int follow_pattern(struct run *run, const struct pattern *pattern, uint64_t count)
{
    struct coro_group group = {0};
    run->pattern = pattern;
    run->left = count;
    run->lanes = 0;
    for (unsigned i = 0; i < pattern->depth; i++)
        coro_group_spawn(&group, work_lane, run);
    coro_group_wait(&group, "the lanes");
    return run->failure ?: pattern->write_percent ? run->target->ops->sync(run->target) : 0;
}

static YIELDS int fill(struct run *run)
{
    static const struct pattern all = {"fill", MIB, DEPTH, 100, .sequential = true};
    run->position = 0;
    return follow_pattern(run, &all, run->options.size / MIB);
}

/* The first such step also makes the memory. */
static int copy_memory(struct run *run, uint64_t count)
{
    if (!run->memory)
        run->memory = memset(must_realloc(NULL, run->options.size), 1, run->options.size);
    for (uint64_t i = 0; i < count; i++)
        memcpy(target_buffer(run->target, i % DEPTH), run->memory + next_offset(run, MIB), MIB);
    return 0;
}

static YIELDS int write_first(struct run *run, uint64_t count)
{
    uint64_t chunks = run->options.size / CHUNK;
    int result = count > chunks - run->chunks_written ? -ERANGE : 0;
    for (; count && result == 0; count--)
        result = move(run, 0, true, BLOCK, run->chunks_written++ * STRIDE % chunks * CHUNK)
                     ?: run->target->ops->sync(run->target);
    return result;
}

static YIELDS int run_step(struct run *run, const char *step, uint64_t count)
{
    for (size_t i = 0; i < ARRAY_LEN(patterns); i++) {
        if (!strcmp(step, patterns[i].name))
            return follow_pattern(run, &patterns[i], count);
    }
    if (!strcmp(step, "reopen") && run->options.file)
        return run->target->ops->reopen(run->target);
    return !strcmp(step, "fill")     ? fill(run)
           : !strcmp(step, "first")  ? write_first(run, count)
           : !strcmp(step, "memcpy") ? copy_memory(run, count)
                                     : -EINVAL;
}

static YIELDS int take_step(struct run *run, char *line)
{
    const char *step = strsep(&line, " ");
    uint64_t count, start = now_ns();
    if (!line || !parse_number(strsep(&line, "\n"), 0, UINT32_MAX, &count))
        return -EINVAL;
    int result = run_step(run, step, count);
    if (result == 0)
        printf("%.6g\n", (double)count * SECOND / (double)(now_ns() - start));
    fflush(stdout);
    return result;
}

static int follow_input(void *arg)
{
    struct run *run = arg;
    struct error error;
    target_open_fn *open = run->options.file ? target_open_virtiofs : target_open_blk;
    int result = open(&run->options, &run->target, &error);
    for (unsigned lane = 0; lane < DEPTH && result == 0; lane++)
        random_bytes(target_buffer(run->target, lane), MIB);
    for (char line[64]; result == 0 && fgets(line, sizeof(line), stdin);) {
        if ((result = take_step(run, line)) < 0)
            error_format(&error, "%s failed: %s", line, strerror(-result));
    }
    if (result < 0)
        log_error("%s", error.text);
    free(run->memory);
    if (run->target)
        run->target->ops->close(run->target, &error);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    struct run run = {
        {.patience = 600 * SECOND, .workers = 1, .depth = DEPTH_MAX, .overwrite = true}};
    if (argc < 3 || argc > 4 || !parse_size(argv[2], &run.options.size) || !run.options.size ||
        run.options.size % MIB) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    run.options.address = argv[1];
    run.options.file = argv[3];
    return loop_run(&(struct loop_options){0}, follow_input, &run);
}
