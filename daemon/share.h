/* One source served through one front end. Everything here runs on the share's worker. */
#pragma once

#include "core/sync.h"
#include "daemon/front_end.h"
#include "daemon/options.h"

struct share {
    const struct share_options *options;
    void (*unmounted)(struct share *share); /* a host mount, or a launcher's guest, has ended */
    uint32_t number;                        /* under which the supervisor keeps its deposits */
    struct vault *vault;                    /* NULL for a host mount */
    bool after_fault;                       /* as in struct succession */

    struct health health;
    struct fs *fs; /* NULL until the source has been reached */
    struct session *session;
    struct front_end *front_end;

    bool closing;
    struct waitq changed;
    struct coro_group background;
    bool trying;  /* to reach the source */
    bool resting; /* during a hand-over, it does not try, and takes no command */
    bool arrived; /* from another daemon, and its cache is yet to be warmed */
    struct coro_mutex summoning;
    struct handover {
        bool drain_wanted, draining, held; /* see fs_hold */
        bool syncing;
        enum handover_kind {
            HANDOVER_MIGRATION,
            HANDOVER_RESTART,
            HANDOVER_FORCED, /* a restart that lets open files and locks be */
        } kind;
        int result;
        struct error error;
    } handover;
    unsigned commands; /* control commands at work on `fs` */
    bool recording;    /* one of them records a trace, and ends by itself once the share rests */
    struct waitq *recorder_wakes;
};

/*
 * The first five members are set and the rest is zeroed. A `patient` share listens at once and
 * keeps trying its source; any other reaches the source first, or fails. After a failure nothing is
 * open.
 */
YIELDS int share_open(struct share *share, bool patient, struct error *error);

/* Starts trying the source in the background, unless the share has it or is to leave it alone. */
void share_try(struct share *share);

/* Whether it leaves its source alone until a guest mounts it or arrives, or share_summon. */
bool share_stands_by(const struct share *share);
YIELDS int share_summon(struct share *share, struct error *error);

/* It has no file system. */
YIELDS void share_forget_records(struct share *share, enum vault_standing next);

/*
 * Lets go of the file system, with the vault in `phase`: a parting one leaves all standing for the
 * next process. No request is running. Returns as share_close.
 */
YIELDS int share_let_go(struct share *share, enum vault_phase phase, uint64_t patience);

/*
 * Stops serving, makes the guest's writes stable and closes the source. Stops waiting for the NAS
 * after `patience`. Returns 0, or a negative errno if a write may have been lost, which it logs.
 */
YIELDS int share_close(struct share *share, uint64_t patience);
