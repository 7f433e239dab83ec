/* Gets a session, keeps its lease, and regains what the server has forgotten. */
#pragma once

#include "backend/nfs4/compound.h"

/* The first session. On failure, `c` is the compound that failed. */
YIELDS int nfs4_connect(struct nfs4 *nfs, struct compound *c);

/* Starts the coroutine that renews the lease and does chores. It ends with nfs->stopping. */
void nfs4_start_minder(struct nfs4 *nfs);

/* Holds back new compounds until `needs` (enum nfs4_need) are met in the background. */
void nfs4_recover(struct nfs4 *nfs, unsigned needs);

/* For the RPC client: `arg`, the back end, may have a restarted server to reclaim from. */
void nfs4_disconnected(void *arg);

/* Some state that nobody wants is still held at the server. */
void nfs4_want_chores(struct nfs4 *nfs);

/* Tells the server that we are gone, if it can be told soon. */
YIELDS void nfs4_say_goodbye(struct nfs4 *nfs);
