/*
 * Open files. Each is an open owner of its own, so it has its own stateid and credentials, and no
 * OPEN can race with the CLOSE of another.
 */
#pragma once

#include "backend/nfs4/compound.h"
#include "backend/unstable.h"

struct nfs4_state {
    struct nfs4_stateid id;
    uint32_t epoch; /* in which it was granted; 0 if there is none */
};

/* All that it takes to use or reclaim an open. It holds no pointer. */
struct nfs4_open {
    struct fs_handle handle;
    struct fs_cred cred;
    struct nfs4_state state;
    uint64_t serial; /* never used again */
    uint32_t number; /* of the owner; used again, because servers remember owners */
    uint8_t access;  /* enum fs_access: what the opener asked for, */
    uint8_t held;    /* and what the server has granted, which a lock may have widened */
    bool anonymous; /* it could not be opened again, and relies on the rights of the file's owner */
    bool unanswered; /* the server may have granted an OPEN whose stateid we never learnt */
};

struct nfs4_file {
    struct nfs4_open open;
    struct nfs4 *nfs;
    struct unstable_file unstable;
    unsigned references; /* the opener, and lock holders */
    struct coro_mutex changing;
    struct list holders; /* whose locks hang on this open */
    char *name;          /* after a failed create: open.handle is then the directory's */
    bool closed;         /* by its opener */
    uint32_t place;      /* of its record */
    struct hash_link unclaimed;
};

static inline struct nfs4_file *nfs4_file_of(struct fs_file *file)
{
    return (struct nfs4_file *)file;
}

/* With one reference, no handle, and nothing at the server. */
struct nfs4_file *nfs4_file_new(struct nfs4 *nfs, const struct fs_cred *cred, unsigned access);
/* The same for one that an earlier process had. Numbers must rise. */
struct nfs4_file *nfs4_file_again(struct nfs4 *nfs, const struct nfs4_open *open);
struct nfs4_owner nfs4_file_owner(const struct nfs4_file *file);

/* Takes the OPEN that comes next in the reply. `result` is that of the compound. */
int nfs4_take_open(struct nfs4_file *file, struct compound *c, int result, unsigned access);
/* A create has failed, perhaps after the server had opened the file. */
void nfs4_note_failed_create(struct nfs4_file *file, const struct fs_handle *dir, const char *name);

/* Drops a reference. The last one leaves the CLOSE, if any is due, as a chore. */
void nfs4_file_drop(struct nfs4_file *file);
/* Sends CLOSE if the caller has the only reference. Fails only if that is still to do. */
YIELDS int nfs4_close_if_unused(struct nfs4_file *file);
/* Likewise learns the stateid of an unanswered OPEN, so that it can be closed. */
YIELDS int nfs4_find_open_if_unused(struct nfs4_file *file);
/* Frees the files that are left, without telling the server. */
void nfs4_free_files(struct nfs4 *nfs);

/* Sees that the server holds an open with `access` too, on which locks can hang. */
YIELDS int nfs4_widen_open(struct nfs4_file *file, const struct fs_cred *cred, unsigned access);
YIELDS void nfs4_narrow_open(struct nfs4_file *file);

/* Runs a compound with the stateid of `file`, and that of `second` next unless it is NULL. */
YIELDS int nfs4_run_on(struct compound *c, struct nfs4_file *file, struct nfs4_file *second);

/*
 * Runs a compound that holds stateids. Gives -ERESTART when they must be looked up again. *refusals
 * starts at 0, and bounds how often that is because the server refused them.
 */
YIELDS int nfs4_run_stateful(struct compound *c, unsigned *refusals);

/* --- For the recovery. These fail only if it must start over. --- */

bool nfs4_interrupted(const struct nfs4 *nfs, int result);
YIELDS int nfs4_reclaim_open(struct nfs4_file *file);
YIELDS int nfs4_check_open(struct nfs4_file *file);
/* Sets state->epoch to 0 if the server has revoked it. */
YIELDS int nfs4_check_state(struct nfs4 *nfs, struct nfs4_state *state);
