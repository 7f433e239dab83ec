/*
 * Snapshots and clones: a layer over any back end. docs/snapshots.md is the manual, and
 * docs/snapshot-format.md says what is stored and in which order.
 *
 * On a source without snapshots the layer passes every call on. Handles of live objects are always
 * the back end's own, so they outlast the first snapshot and the last.
 */
#pragma once

#include "core/error.h"
#include "core/fs.h"

#define SNAPSHOT_NAME_MAX 128
#define STORE_NAME ".pvnfs"
#define ORIGIN_NAME "origin" /* in a clone's store: one line, the SOURCE that it was made from */
#define CLONE_DEPTH_MAX 16

#define SNAPSHOT_UNKNOWN "there is no snapshot '%.200s'; 'pvnfs snapshot list' shows them"
#define SNAPSHOT_MOUNTED                                                                           \
    "a guest has the share mounted; unmount it, or stop the guest, to roll back"

struct snapshot_options {
    const char *who;      /* for a writer that we keep out, as in "share pg1" */
    const char *server;   /* tells this source from others that number their files alike */
    const char *snapshot; /* serve this one, read-only, instead of the live files */
    bool readonly;        /* follows whoever is the writer, and does not become it */
    bool shared;          /* other clients write here, so only full snapshots can be made */
    bool managing;        /* opened for a command: finishes no rollback, and serves no guest */
    bool take_over;       /* removes the present writer, alive or not */

    /* Reaches a clone's origin. Called only from the functions that take these options. */
    YIELDS int (*reach)(const struct snapshot_options *options, const char *source, bool to_write,
                        struct fs **out, struct error *error);
    const void *context; /* for `reach`, which may be given a copy of these options */
};

/* Reads the files that say which host this is. For a process that is about to be confined. */
void snapshot_prepare(void);

/* Takes over `backend`, even if it fails. Finishes or undoes what a crash left half done. */
YIELDS int snapshot_open(struct fs *backend, const struct snapshot_options *options,
                         struct fs **out, struct error *error);

/* What a long operation tells its caller. Each function may be NULL. */
struct job {
    struct error error;
    /* For each object that it visits. Returns false to give up. */
    bool (*visiting)(struct job *job, const char *path);
    /* A difference ('A'dded, 'D'eleted, 'M'odified), or with '!' a fault and what it is. */
    void (*found)(struct job *job, char kind, const char *path, const char *detail);
    /* If set, a rollback asks this once its turn has come. */
    bool (*is_mounted)(struct job *job);
    bool shared; /* as the option, for this job alone */
    uint64_t visited, findings;
};

struct snapshot_info {
    uint64_t id;
    uint64_t instant; /* nanoseconds since 1970, by the source's clock */
    uint64_t bytes;
    bool full;
    unsigned clones;
    char name[SNAPSHOT_NAME_MAX + 1];
};

struct clone_info {
    uint64_t id, base;
    char snapshot[SNAPSHOT_NAME_MAX + 1];
    char source[4096];
};

/*
 * `top` is a stack of layers with this one in it. Each returns 0, or a negative errno with the
 * job's error set. The first three change the source; the rest work read-only too.
 */
YIELDS int snapshot_create(struct fs *top, const char *name, bool full, struct job *job);
YIELDS int snapshot_delete(struct fs *top, const char *name, struct job *job);
/* The caller sees to it that no guest has the share mounted. */
YIELDS int snapshot_rollback(struct fs *top, const char *name, struct job *job);
/* Oldest first. The caller frees the array. */
YIELDS int snapshot_list(struct fs *top, struct snapshot_info **out, size_t *count,
                         struct job *job);
/* The same, quickly: without `clones`, or the `bytes` of instant snapshots. */
YIELDS int snapshot_names(struct fs *top, struct snapshot_info **out, size_t *count,
                          struct job *job);
/* What changed from one snapshot to another, or to the live files if `to` is NULL. */
YIELDS int snapshot_diff(struct fs *top, const char *from, const char *to, struct job *job);
/* Faults are findings, not a failure. */
YIELDS int snapshot_verify(struct fs *top, const char *name, struct job *job);

/* `place` is an empty directory's back end. Both sources are as another host would type them. */
YIELDS int clone_create(struct fs *top, const char *origin, const char *name, struct fs *place,
                        const char *source, struct job *job);
YIELDS int clone_list(struct fs *top, struct clone_info **out, size_t *count, struct job *job);
/* Lets go of a clone whose directory was removed by hand. */
YIELDS int clone_disown(struct fs *top, const struct clone_info *clone, struct job *job);
/* These three take over `backend`, which is the clone's. The first only reads. */
YIELDS int clone_check_deletion(struct fs *backend, const struct snapshot_options *options,
                                struct job *job);
YIELDS int clone_delete(struct fs *backend, const struct snapshot_options *options,
                        struct job *job);
YIELDS int clone_flatten(struct fs *backend, const struct snapshot_options *options,
                         struct job *job);
