/*
 * A load that a script steers, so that it can make snapshots in between, and take turns with a
 * rival in short steps. It keeps one file or disk open, reads a step from each line of its input,
 * and answers with the IOPS. Each block starts with its offset, which reads check.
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

#define BLOCK (8 * KIB)
#define CHUNK (64 * KIB) /* a snapshot's, and qcow2's cluster */
#define DEPTH 8
#define STRIDE 1000003 /* a prime, so that it visits each chunk once */

static const char usage[] =
    "Usage: stepped-load SOCKET SIZE [FILE]\n"
    "Works on FILE in a share, or without one overwrites a vhost-user-blk disk. The steps are:\n"
    "  fill 0     write all of it\n"
    "  read N     N random reads of 8 KiB at depth 8\n"
    "  write N    the same with writes, and then one fsync\n"
    "  first N    a write and an fsync in each of N chunks that no such step has yet written\n";

struct run {
    struct target_options options;
    struct target *target;
    uint64_t left, random, chunks_written;
    unsigned lanes;
    bool writes;
    int failure;
};

static YIELDS int move(struct run *run, unsigned lane, bool write, size_t size, uint64_t offset)
{
    uint64_t *words = (uint64_t *)target_buffer(run->target, lane);
    for (size_t at = 0; write && at < size; at += BLOCK)
        words[at / sizeof(*words)] = ~(offset + at);
    ssize_t moved = run->target->ops->transfer(run->target, lane, write, size, offset);
    if (moved != (ssize_t)size)
        return moved < 0 ? (int)moved : -ENODATA;
    return words[0] == ~offset ? 0 : -EILSEQ;
}

static void work_lane(void *arg)
{
    struct run *run = arg;
    unsigned lane = run->lanes++;
    while (run->left && !run->failure) {
        run->left--;
        run->random = run->random * 6364136223846793005ULL + 1442695040888963407ULL;
        uint64_t block = (run->random >> 32) % (run->options.size / BLOCK);
        int result = move(run, lane, run->writes, BLOCK, block * BLOCK);
        run->failure = run->failure ?: result;
    }
}

static YIELDS int at_random(struct run *run, bool writes, uint64_t count)
{
    struct coro_group group = {0};
    run->writes = writes;
    run->left = count;
    run->lanes = 0;
    for (unsigned i = 0; i < DEPTH; i++)
        coro_group_spawn(&group, work_lane, run);
    coro_group_wait(&group, "the lanes");
    return run->failure ?: writes ? run->target->ops->sync(run->target) : 0;
}

static YIELDS int fill(struct run *run)
{
    int result = 0;
    for (uint64_t at = 0; at < run->options.size && result == 0; at += CHUNK)
        result = move(run, 0, true, CHUNK, at);
    return result ?: run->target->ops->sync(run->target);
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

static YIELDS int take_step(struct run *run, char *line)
{
    const char *step = strsep(&line, " ");
    uint64_t count, start = now_ns();
    if (!line || !parse_number(strsep(&line, "\n"), 0, UINT32_MAX, &count))
        return -EINVAL;
    int result = !strcmp(step, "fill")    ? fill(run)
                 : !strcmp(step, "read")  ? at_random(run, false, count)
                 : !strcmp(step, "write") ? at_random(run, true, count)
                 : !strcmp(step, "first") ? write_first(run, count)
                                          : -EINVAL;
    if (result == 0)
        printf("%.1f\n", (double)count * SECOND / (double)(now_ns() - start));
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
        random_bytes(target_buffer(run->target, lane), CHUNK);
    for (char line[64]; result == 0 && fgets(line, sizeof(line), stdin);) {
        if ((result = take_step(run, line)) < 0)
            error_format(&error, "%s failed: %s", line, strerror(-result));
    }
    if (result < 0)
        log_error("%s", error.text);
    if (run->target)
        run->target->ops->close(run->target, &error);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    struct run run = {{.patience = 600 * SECOND, .workers = 1, .depth = DEPTH, .overwrite = true}};
    if (argc < 3 || argc > 4 || !parse_size(argv[2], &run.options.size) || !run.options.size ||
        run.options.size % CHUNK) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    run.options.address = argv[1];
    run.options.file = argv[3];
    return loop_run(&(struct loop_options){0}, follow_input, &run);
}
