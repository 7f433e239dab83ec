/*
 * The NFSv4.1 and 4.2 back end, from the bottom up:
 *
 *   compound.c            runs one compound in a slot of the session
 *   state.c, lock.c       what the server holds for us: opens and locks
 *   records.c             the same, from one process to the next
 *   recovery.c            gets a session, keeps the lease, and regains state that was lost
 *   object.c, names.c, directory.c, file.c, xattr.c, acl.c     the operations of core/fs.h
 *   mount.c               opens and closes the whole
 *
 * Up to recovery.c, -ETIMEDOUT and -ECANCELED say that the server was not reached. Above, that is
 * -EIO.
 */
#pragma once

#include "backend/backend.h"
#include "backend/nfs4/owners.h"
#include "backend/recent.h"
#include "backend/rpc/client.h"
#include "core/hash.h"
#include "core/shelf.h"
#include "core/sync.h"
#include "proto/nfs4.h"

#include <errno.h>

#define NFS4_SLOTS 64
#define NFS4_OVERHEAD KIB /* of a READ or WRITE, beside its data */

/* Who we are to the server. Like a session, it holds no pointer. */
struct nfs4_identity {
    char name[40];
    uint64_t verifier;
    uint64_t client;          /* the server's name for us */
    uint32_t create_sequence; /* of the next CREATE_SESSION */
    uint32_t epoch;           /* counts the times that the server met us as a stranger */
    uint64_t serial;          /* the last one given to a file or a lock holder */
    struct fs_cred cred;
};

struct nfs4_session {
    struct nfs4_sessionid id;
    struct nfs4_channel channel;
    uint32_t usable; /* how many slots the server wants used; 0 without a session */
    uint64_t busy;
    uint32_t sequences[NFS4_SLOTS]; /* the last that the server took */
};

enum nfs4_need {
    NEED_SESSION = 1 << 0,
    NEED_RECLAIM = 1 << 1, /* of all state from earlier epochs */
    NEED_CHECK = 1 << 2,   /* of which state is still good */
};

struct nfs4 {
    struct fs fs;
    struct backend_options options;
    unsigned minor;
    struct rpc_client *rpc;
    struct unstable *keeper;
    bool mounted, abandoned, stopping;

    struct nfs4_identity identity;
    struct nfs4_session session;
    struct waitq slot_waiters, drained, sleepers;
    unsigned waiting_for_grace;

    unsigned needs;        /* enum nfs4_need */
    bool recovering;       /* only the recovery's own compounds run */
    bool knows_of_restart; /* so a server that still reports it is not believed again */
    uint64_t recoveries, next_check;
    uint64_t lease, renewed;
    bool renew_now, has_chores;
    struct waitq minder;
    struct coro_group background;

    struct nfs4_file **files; /* by number */
    uint32_t *free_numbers;
    uint32_t file_count, free_count, file_room;
    struct hash_table holders;
    struct list lost_holders;

    struct {
        struct shelf client, opens, holders, ranges;
        uint32_t client_place;
        struct hash_table unclaimed; /* files of the last process, by handle */
        struct vault_hook hook;
    } records;
    uint32_t offered_sequence; /* by the last EXCHANGE_ID */

    struct fs_handle root;
    uint32_t read_max, write_max;
    bool sets_atime, has_acls, lacks_copy, lacks_clone;
    struct nfs4_owners owners;
    struct recent recent;
};

static inline struct nfs4 *nfs4_of(struct fs *fs)
{
    return container_of(fs, struct nfs4, fs);
}

static inline bool nfs4_unreached(int result)
{
    return result == -ETIMEDOUT || result == -ECANCELED;
}

/* A result as core/fs.h wants it. */
static inline int nfs4_public(int result)
{
    return nfs4_unreached(result) ? -EIO : result;
}
