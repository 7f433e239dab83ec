/* The daemon's shares and the workers that they run on. Used on the main loop only. */
#pragma once

#include "daemon/sandbox/sandbox.h"
#include "daemon/share.h"
#include "daemon/worker.h"

struct daemon;

struct served_share {
    struct list link;
    struct daemon *daemon;
    struct share_options *options; /* constant, so any thread may read it */
    unsigned worker_index;
    struct worker *worker;
    struct share share; /* the worker's */
    bool changing;      /* being opened or closed */
    struct loop_task unmounted;
};

struct daemon {
    const struct options *options;
    struct sandbox sandbox;
    struct store *store; /* the cache, or NULL */
    struct loop *loop;

    struct list shares;
    unsigned share_count;
    struct {
        struct worker *worker;
        unsigned shares;
    } workers[WORKERS_MAX];
    unsigned worker_count;

    bool after_fault; /* as in struct succession */
    bool starting;    /* the first shares are being added */
    bool restarting;
    bool stopping;
    bool lost_writes;
    struct waitq changed;
};

/* Starts the workers, or logs why not. `options` and `sandbox` are set, and the rest is zeroed. */
YIELDS bool daemon_start(struct daemon *daemon);

/* Takes over `options`, whatever it returns. `patient` is as for share_open. */
YIELDS int daemon_add_share(struct daemon *daemon, struct share_options *options, bool patient,
                            struct error *error);

/* NULL, with `error` filled, if there is none. It may be gone after a yield. */
struct served_share *daemon_find_share(struct daemon *daemon, const char *name,
                                       struct error *error);

/* Closes and frees a share that is not `changing`. Returns as share_close. */
YIELDS int daemon_remove_share(struct served_share *served);

void daemon_ask_to_stop(struct daemon *daemon);

/* Closes every share, all at once. The workers stay for commands that are still ending. */
YIELDS void daemon_close_shares(struct daemon *daemon);
YIELDS void daemon_stop_workers(struct daemon *daemon);
