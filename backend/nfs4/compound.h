/* One COMPOUND, from its first operation to its results. It lives on the caller's stack. */
#pragma once

#include "backend/nfs4/client.h"
#include "proto/nfs4_reply.h"
#include "proto/nfs4_request.h"

struct compound {
    struct nfs4 *nfs;
    struct nfs4_request request;
    struct rpc_call call;
    uint64_t deadline;  /* for all but a reply that is on its way */
    uint32_t essential; /* if not 0, the operations after so many may fail */
    bool cache;         /* the server keeps the reply, so that a repetition has no effect */
    bool once;          /* give -ECONNRESET rather than try again while `doubtful` */
    bool stateful;      /* give -ERESTART rather than send stateids from before a recovery */
    bool fenced;        /* use the stateid of a lock on the file, if there is one */
    bool recovery;      /* runs while others wait; gives -ENOTCONN if the session is lost */

    /* Out. */
    struct xdr_in in; /* after SEQUENCE, and after the PUTFH of compound_begin if that succeeded */
    uint32_t status;
    bool doubtful; /* an earlier try may have taken effect, and its reply is lost for good */
    bool outdated; /* the attributes in the reply may predate writes that had to be sent again */

    bool has_handle;
    uint8_t args[1280], reply[2560];
};

/* Starts with SEQUENCE, and with PUTFH unless `handle` is NULL. */
void compound_begin(struct compound *c, struct nfs4 *nfs, const struct fs_cred *cred,
                    const struct fs_handle *handle);
/* For the few operations that need no session. */
void compound_begin_alone(struct compound *c, struct nfs4 *nfs);

/* Give a compound more room than it has of its own. The first comes right after compound_begin. */
void compound_use_args(struct compound *c, uint8_t *memory, size_t size);
void compound_use_reply(struct compound *c, uint8_t *memory, size_t size);

/* The operation just added changes something. It must not be repeated, even if later ones fail. */
void compound_mark_change(struct compound *c);

/*
 * Waits out lost sessions, DELAY and GRACE. Returns 0, the errno of c->status, or that of the
 * transport. It does not yield after the reply, so the caller can record state before any recovery.
 */
YIELDS int compound_run(struct compound *c);

/* After decoding: 0, or -EIO if the reply made no sense. */
int compound_decoded(struct compound *c);

/* Waits for `duration`. Returns 0, or -ECANCELED early once nobody wants to wait any more. */
YIELDS int nfs4_pause(struct nfs4 *nfs, uint64_t duration, const char *why);
