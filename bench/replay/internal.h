/* What the parts of a running replay share. */
#pragma once

#include "bench/replay/replay.h"
#include "core/fs.h"
#include "core/health.h"
#include "core/histogram.h"
#include "core/sync.h"

#define REPLAY_PATIENCE (60 * SECOND) /* for one operation */
#define DIFFERENCES_SHOWN 20

struct replay_file {
    struct fs_file *file;
    uint64_t cookie;
    ARRAY_OF(uint64_t) lock_owners;
};

/* What one operation at a time needs. */
struct lane {
    struct replay *replay;
    struct lane *next_free;
    uint32_t step;
    uint8_t *data;
    size_t data_size;
};

struct tally {
    uint64_t count, differing;
    struct histogram *latency, *traced;
};

struct replay {
    struct plan *plan;
    const struct replay_options *options;
    struct fs *fs;
    struct health health;
    struct fs_cred cred;
    struct fs_entry root, folder;
    char folder_name[40];

    struct fs_handle *handles; /* of each object, with one reference; empty if there is none */
    struct replay_file *files;
    uint8_t *noise, *scrap; /* FS_IO_MAX bytes to write from, and to read into */
    uint64_t stamps;

    struct lane *free_lanes;
    struct coro_group running;
    struct waitq changed;
    ARRAY_OF(uint32_t) ready; /* a heap of steps, the earliest first */
    uint64_t began, ended, first_start;

    uint64_t built, built_bytes, unbuilt;
    struct tally tallies[TRACE_OPS];
    uint64_t implied, not_compared, finished;
    struct histogram lag;
    json_t *differences;
};

#define CALL(replay, operation, ...) (replay)->fs->ops->operation((replay)->fs, ##__VA_ARGS__)
#define CALL_AS(replay, operation, ...) CALL(replay, operation, &(replay)->cred, __VA_ARGS__)

static inline const char *replay_name(const struct replay *replay, uint32_t name)
{
    return replay->plan->names.at + name;
}

/* Interrupted, or the target has gone. */
static inline bool replay_must_stop(const struct replay *replay)
{
    return *replay->options->interrupted || replay->health.state == HEALTH_FAILED;
}

/* --- socket.c --- */

/* A share's socket as a file system. `health` turns to HEALTH_FAILED when the daemon is lost. */
YIELDS int socket_fs_open(const char *path, unsigned lanes, struct health *health, struct fs **out,
                          struct error *error);

/* --- build.c --- */

YIELDS int build_scratch_tree(struct replay *replay, struct error *error);

/* Removes the scratch folder with all that it holds. */
YIELDS int remove_scratch_tree(struct replay *replay);

/* --- step.c --- */

/* Returns a count or a negative errno. */
YIELDS int64_t step_run(struct lane *lane, const struct step *step);

/* Any type but a regular file. `size` is that of a symlink's target. */
YIELDS int step_make(struct replay *replay, const struct fs_handle *dir, const char *name,
                     uint32_t type, uint64_t size, struct fs_entry *out);

/* Of at most FS_IO_MAX bytes that neither compress nor repeat earlier ones. */
YIELDS ssize_t step_write(struct lane *lane, struct fs_file *file, uint64_t offset, size_t size,
                          unsigned flags);
YIELDS int step_close(struct replay *replay, uint32_t file);

/* --- report.c --- */

void report_step(struct replay *replay, const struct step *step, int64_t result, uint64_t latency);
json_t *report_replay(struct replay *replay);
