/*
 * What the supervisor keeps for the next serving process: descriptors, and a few bytes with each.
 *
 * A serving process sends each deposit over a socket and does not wait: what it sent before it died
 * is still read. The next one is a fork of the supervisor, so it finds them all in its own memory.
 * In a process without a supervisor nothing is kept, and nothing found.
 */
#pragma once

#include "core/error.h"
#include "core/kept.h"
#include "core/list.h"

#define DEPOT_FDS_MAX 8
#define DEPOT_BYTES_MAX (64 * KIB)
#define DEPOT_DAEMON 0 /* in place of a share's number */

enum depot_slot {
    SLOT_SHARE,      /* its description and its vault: see roster.h */
    SLOT_LISTENER,   /* of a share, or the control socket */
    SLOT_CONNECTION, /* QEMU's, or that of a client who waits for a restart */
    SLOT_OUTBOX,     /* see daemon/vhost/message.h */
    SLOT_SET_UP,     /* the first of the vhost-user messages */
    SLOT_KEPT = 512, /* plus a place among the vault's descriptors */
    SLOT_LAST = SLOT_KEPT + KEPT_MAX,
};

struct deposit {
    struct list link;
    bool taken;
    struct deposit_head {
        uint32_t share, slot, size, fd_count;
        int32_t fds[DEPOT_FDS_MAX];
    } head;
    char bytes[]; /* and a NUL */
};

/* --- In a serving process, from any thread. A share's deposits are used by one at a time. --- */

bool depot_exists(void);

/* Replaces what the slot holds. The caller keeps its descriptors. */
void depot_put(uint32_t share, uint32_t slot, const void *bytes, size_t size, const int *fds,
               unsigned fd_count);
void depot_drop(uint32_t share, uint32_t first_slot, uint32_t last_slot);

/* What the last process left, once: its descriptors are then the caller's. NULL if nothing. */
const struct deposit *depot_take(uint32_t share, uint32_t slot);
/* The same for each in a range of slots, in turn: NULL gives the first. */
const struct deposit *depot_take_next(uint32_t share, uint32_t first_slot, uint32_t last_slot,
                                      const struct deposit *after);
/* The same for a slot that holds one descriptor. -1 if it does not. */
int depot_take_fd(uint32_t share, uint32_t slot);
/* Each deposit in this slot that has not been taken, in turn: NULL gives the first. */
const struct deposit *depot_next(uint32_t slot, const struct deposit *after);

/* Every share has been added. */
void depot_say_ready(void);
/* Has the supervisor try the installed program. Returns 0 if that could take over. */
YIELDS int depot_ask_for_trial(struct error *error);

/* --- In the supervisor --- */

enum depot_news {
    DEPOT_QUIET, /* nothing more has come */
    DEPOT_CLOSED,
    DEPOT_CHANGED,
    DEPOT_READY,
    DEPOT_TRIAL_WANTED,
};

/* Takes one message, without waiting. */
enum depot_news depot_receive(int channel);
/* An empty text says that the trial went well. */
void depot_tell_verdict(int channel, const char *text);

/* For a new serving process. */
void depot_connect(int channel);

/* For a program that is about to be executed: a file that lists it all, or -1. */
int depot_export(void);
void depot_survive_exec(bool survive);
/* Reads and closes such a file. Without `with_fds` their numbers mean nothing here. */
int depot_import(int fd, bool with_fds, struct error *error);
