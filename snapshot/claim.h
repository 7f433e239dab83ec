/*
 * The right to change a source that has snapshots, or is a clone.
 *
 * A contender makes a file of its own in the store and then lists the store. It has the right if it
 * sees no other such file; two that see each other both step back. The holder looks for its file
 * again whenever its last look is older than CLAIM_LEASE, so whoever removes the file and waits
 * that long has stopped it from starting any new change.
 *
 * A holder also binds a socket name, which the kernel frees when the process ends. That is how a
 * restart on the same host knows that the file is its own to take.
 */
#pragma once

#include "core/error.h"
#include "snapshot/folder.h"

#define CLAIM_LEASE (2 * SECOND)
#define CLAIM_PREFIX "writer-"
#define DEPOSED_PREFIX "deposed-" /* then a host that has lost the right by force */
#define LOG_PREFIX "log-"         /* then a host that may have writes in a write-back log */

struct claim {
    struct folder *home;
    bool held, lost;
    bool inherited; /* from a holder that did not end in good order */
    bool deposed;   /* this host was, so what it had kept back must never be written */
    int socket;
    struct hex_name name;
    uint64_t good_until;
    struct coro_mutex checking;
};

/* Learns which host this is. Later calls read no file. */
void claim_prepare(void);

/* -EBUSY, naming the holder, unless `force` removes it. `who` describes us to the next to come. */
YIELDS int claim_take(struct claim *claim, struct folder *home, const char *who, bool force,
                      struct error *error);
/* 0, or -EROFS once the right is lost. Asks the source only if the lease is over, or with `now`. */
YIELDS int claim_check(struct claim *claim, bool now);
/* Does its best to say so on the source, if it has the right. */
YIELDS void claim_note_log(struct claim *claim, bool is_in_use);
/* -EBUSY if the last writer may have left writes in a log. */
YIELDS int claim_refuse_logs(struct claim *claim, struct error *error);
/* Makes this host, and each that may have a log, `deposed` from its next claim on. */
YIELDS int claim_depose_logs(struct claim *claim);
/* Ends `deposed`, once this host is known to have kept nothing back. */
YIELDS int claim_start_afresh(struct claim *claim);
/* For a store that is about to go. */
YIELDS int claim_forget_hosts(struct claim *claim);
/* With `in_order` false the file stays, so that the next holder knows to recover. */
YIELDS void claim_release(struct claim *claim, bool in_order);

/*
 * Until a source has snapshots, nothing on it says who is writing. On one host, at least, each
 * writer shows itself under a name made from the source's identity.
 */
struct presence {
    uint64_t identity;
    int socket, slot;
};

void presence_show(struct presence *presence, uint64_t identity, bool writing);
bool presence_of_others(const struct presence *presence);
void presence_end(struct presence *presence);
