/*
 * One coroutine recovers, while ordinary compounds wait. It first lets those in flight finish, so
 * the records of opens and locks stand still. Then it meets each need in turn, and starts over
 * whenever the server goes away again:
 *
 * - A session. If EXCHANGE_ID shows that the server still knows us, all state has survived,
 *   unless a flag in a later reply says that only our name has.
 * - Otherwise a new epoch begins, and all state is reclaimed. That works during the grace period
 *   after a restart. After a lease has expired it does not: opens are then made again when next
 *   used, and locks are lost.
 * - A check, when the server has revoked some state without saying which.
 */
#include "backend/nfs4/recovery.h"

#include "backend/nfs4/lock.h"
#include "backend/nfs4/records.h"
#include "core/coro.h"
#include "core/log.h"

#define RETRY_FIRST (20 * MILLISECOND)
#define RETRY_MAX SECOND
#define GOODBYE_TIME (1500 * MILLISECOND)
#define SWEEPERS 16

enum {
    OPS_WANTED = 16,
    OPS_NEEDED = 8,
    CACHED_WANTED = 4096,
    MESSAGE_NEEDED = 8192,
};

/* --- Sessions --- */

static int run_on_session(struct nfs4 *nfs, struct compound *c, uint64_t deadline,
                          void (*put)(struct nfs4_request *, const struct nfs4_sessionid *))
{
    compound_begin_alone(c, nfs);
    c->call.deadline = c->deadline = deadline;
    put(&c->request, &nfs->session.id);
    return compound_run(c);
}

static int destroy_session(struct nfs4 *nfs, struct compound *c, uint64_t deadline)
{
    int result = run_on_session(nfs, c, deadline, nfs4_put_destroy_session);
    /* The connection is new, and has carried no call of the session. */
    if (c->status == NFS4ERR_CONN_NOT_BOUND_TO_SESSION)
        result = run_on_session(nfs, c, deadline, nfs4_put_bind_connection)
                     ?: run_on_session(nfs, c, deadline, nfs4_put_destroy_session);
    if (!nfs4_unreached(result))
        nfs->session.usable = 0;
    return result;
}

static int exchange_id(struct nfs4 *nfs, struct compound *c)
{
    struct nfs4_identity *identity = &nfs->identity;
    compound_begin_alone(c, nfs);
    nfs4_put_exchange_id(&c->request, identity->name, identity->verifier);
    int result = compound_run(c);
    if (result)
        return result;
    struct nfs4_client_reply reply;
    nfs4_get_exchange_id(&c->in, &reply);
    if (c->in.failed)
        return -EBADMSG;

    nfs->knows_of_restart = !reply.confirmed || reply.client != identity->client;
    if (nfs->knows_of_restart) {
        identity->client = reply.client;
        identity->create_sequence = reply.sequence;
        identity->epoch++;
        nfs->needs |= NEED_RECLAIM;
    }
    nfs->offered_sequence = reply.sequence;
    nfs4_record_client(nfs);
    return 0;
}

static int create_session(struct nfs4 *nfs, struct compound *c)
{
    static const struct nfs4_channel wanted = {
        .request_max = FS_IO_MAX + NFS4_OVERHEAD,
        .reply_max = FS_IO_MAX + NFS4_OVERHEAD,
        .cached_max = CACHED_WANTED,
        .ops_max = OPS_WANTED,
        .slots = NFS4_SLOTS,
    };
    struct nfs4_identity *identity = &nfs->identity;
    compound_begin_alone(c, nfs);
    nfs4_put_create_session(&c->request, identity->client, identity->create_sequence, &wanted);
    int result = compound_run(c);
    /* A daemon that had our name for a while has made sessions of its own. */
    if (c->status == NFS4ERR_SEQ_MISORDERED && identity->create_sequence != nfs->offered_sequence) {
        identity->create_sequence = nfs->offered_sequence;
        return -EAGAIN;
    }
    /* Out of step for good: come back as a client that has restarted. */
    if (c->status == NFS4ERR_SEQ_MISORDERED)
        identity->verifier++;
    if (result)
        return result;

    struct nfs4_session session = {0};
    const struct nfs4_channel *channel = &session.channel;
    nfs4_get_create_session(&c->in, &session.id, &session.channel);
    identity->create_sequence++;
    if (c->in.failed)
        return -EBADMSG;
    if (!channel->slots || channel->ops_max < OPS_NEEDED ||
        MIN(channel->request_max, channel->reply_max) < MESSAGE_NEEDED)
        return -ENOBUFS;
    session.usable = MIN(channel->slots, NFS4_SLOTS);
    nfs->session = session;
    nfs4_record_client(nfs);
    return 0;
}

static int replace_session(struct nfs4 *nfs, struct compound *c)
{
    /* So that no call of the old session, given up as lost, can still take effect. */
    if (nfs->session.usable) {
        int result = destroy_session(nfs, c, now_ns() + 60 * SECOND);
        if (nfs4_unreached(result))
            return result;
    }
    return exchange_id(nfs, c) ?: create_session(nfs, c);
}

static int end_reclaim(struct nfs4 *nfs, struct compound *c)
{
    compound_begin(c, nfs, &nfs->identity.cred, NULL);
    c->recovery = true;
    nfs4_put_reclaim_complete(&c->request);
    int result = compound_run(c);
    return nfs4_interrupted(nfs, result) ? result : 0; /* it may have heard this before */
}

/* --- Sweeps over all open files, several at a time --- */

struct sweep {
    struct nfs4 *nfs;
    int (*visit)(struct nfs4_file *file);
    uint32_t next;
    int result;
};

static void run_sweeper(void *arg)
{
    struct sweep *sweep = arg;
    while (!sweep->result && sweep->next < sweep->nfs->file_count) {
        struct nfs4_file *file = sweep->nfs->files[sweep->next++];
        if (!file)
            continue;
        uint32_t epoch = file->open.state.epoch;
        file->references++;
        int result = sweep->visit(file);
        sweep->result = sweep->result ?: result;
        if (file->place && file->open.state.epoch != epoch)
            nfs4_record_open(file);
        nfs4_file_drop(file);
    }
}

static int sweep_files(struct nfs4 *nfs, int (*visit)(struct nfs4_file *file))
{
    struct sweep sweep = {.nfs = nfs, .visit = visit};
    struct coro_group group = {0};
    for (uint32_t i = 0; i < MIN(nfs->file_count, SWEEPERS); i++)
        coro_group_spawn(&group, run_sweeper, &sweep);
    coro_group_wait(&group, "opens and locks to be put right");
    return sweep.result;
}

static int reclaim_file(struct nfs4_file *file)
{
    return nfs4_reclaim_open(file) ?: nfs4_reclaim_locks(file);
}

static int check_file(struct nfs4_file *file)
{
    return nfs4_check_locks(file) ?: nfs4_check_open(file);
}

static int tidy_file(struct nfs4_file *file)
{
    return nfs4_tidy_locks(file) ?: nfs4_find_open_if_unused(file) ?: nfs4_close_if_unused(file);
}

/* --- Recovery --- */

/* The last process may have died in the middle of a reclaim. */
static bool has_old_state(const struct nfs4 *nfs)
{
    for (uint32_t i = 0; i < nfs->file_count; i++) {
        const struct nfs4_file *file = nfs->files[i];
        if (file && file->open.state.epoch &&
            (file->open.state.epoch != nfs->identity.epoch || nfs4_has_old_locks(file)))
            return true;
    }
    return false;
}

int nfs4_connect(struct nfs4 *nfs, struct compound *c)
{
    nfs->recovering = true;
    int result = replace_session(nfs, c);
    if (result == -EAGAIN)
        result = create_session(nfs, c);
    if (!result && ((nfs->needs & NEED_RECLAIM) || has_old_state(nfs)))
        result = sweep_files(nfs, reclaim_file);
    result = result ?: end_reclaim(nfs, c);
    nfs->recovering = false;
    nfs->needs = 0;
    return result;
}

static int meet_need(struct nfs4 *nfs, enum nfs4_need need, struct compound *c)
{
    if (need == NEED_SESSION)
        return replace_session(nfs, c);
    if (need == NEED_RECLAIM) {
        log_debug("%s: the server has forgotten this client", nfs->options.health->name);
        return sweep_files(nfs, reclaim_file) ?: end_reclaim(nfs, c);
    }
    return sweep_files(nfs, check_file);
}

static void recover(void *arg)
{
    struct nfs4 *nfs = arg;
    uint64_t pause = 0;
    while (nfs->needs && !nfs->abandoned) {
        if (nfs->session.busy) {
            waitq_wait(&nfs->drained, "calls in flight");
            continue;
        }
        struct compound c = {0};
        enum nfs4_need need = nfs->needs & -nfs->needs;
        nfs->needs &= ~need;
        int result = meet_need(nfs, need, &c);
        if (!result)
            continue;
        nfs->needs |= need;
        if (pause == RETRY_MAX && !nfs4_unreached(result))
            health_away(nfs->options.health, "it refuses a new session: NFS status %u, %s",
                        c.status, strerror(-result));
        pause = MIN(MAX(2 * pause, RETRY_FIRST), RETRY_MAX);
        nfs4_pause(nfs, pause, "the next try to recover");
    }
    nfs->recovering = false;
    nfs->recoveries++;
    waitq_wake_all(&nfs->slot_waiters);
    /* If no request is left to find that the server is back, a renewal does. */
    nfs4_disconnected(nfs);
}

void nfs4_recover(struct nfs4 *nfs, unsigned needs)
{
    nfs->needs |= needs;
    if (nfs->recovering || !nfs->identity.epoch)
        return;
    nfs->recovering = true;
    waitq_wake_all(&nfs->slot_waiters); /* their deadlines now count */
    if (!nfs->stopping)
        coro_group_spawn(&nfs->background, recover, nfs);
}

/* --- The lease --- */

static int renew(struct nfs4 *nfs)
{
    struct compound c;
    compound_begin(&c, nfs, &nfs->identity.cred, NULL);
    nfs->renew_now = false;
    return compound_run(&c);
}

static int do_chores(struct nfs4 *nfs)
{
    nfs->has_chores = false;
    int result = sweep_files(nfs, tidy_file);
    nfs->has_chores |= result != 0;
    return result;
}

static void mind(void *arg)
{
    struct nfs4 *nfs = arg;
    while (!nfs->stopping && !nfs->abandoned) {
        /* While the server counts as away, look often whether it still is. */
        bool stalled = nfs->options.health->state == HEALTH_STALLED;
        uint64_t due = nfs->renewed + (stalled ? MIN(RETRY_MAX, nfs->lease / 3) : nfs->lease / 3);
        int result = 0;
        if (nfs->renew_now || now_ns() >= due)
            result = renew(nfs);
        else if (nfs->has_chores)
            result = do_chores(nfs);
        else
            waitq_wait_until(&nfs->minder, due, "the time to renew the lease");
        if (result)
            nfs4_pause(nfs, RETRY_MAX / 4, "the next try to renew the lease");
    }
}

void nfs4_start_minder(struct nfs4 *nfs)
{
    coro_group_spawn(&nfs->background, mind, nfs);
}

void nfs4_disconnected(void *arg)
{
    struct nfs4 *nfs = arg;
    nfs->renew_now = true;
    waitq_wake_all(&nfs->minder);
}

void nfs4_want_chores(struct nfs4 *nfs)
{
    nfs->has_chores = true;
    waitq_wake_all(&nfs->minder);
}

void nfs4_say_goodbye(struct nfs4 *nfs)
{
    uint64_t deadline = now_ns() + GOODBYE_TIME;
    if (!nfs->session.usable || nfs->options.health->state == HEALTH_STALLED)
        return;
    while ((nfs->session.busy || nfs->has_chores) && now_ns() < deadline &&
           !nfs4_pause(nfs, 5 * MILLISECOND, "files to be closed"))
        continue;

    struct compound c;
    nfs->stopping = true;
    if (nfs->recovering || destroy_session(nfs, &c, deadline))
        return;
    nfs4_record_client(nfs);
    if (!vault_in(nfs->options.vault, VAULT_LIVE)) /* the next process goes on under our name */
        return;
    compound_begin_alone(&c, nfs);
    c.call.deadline = c.deadline = deadline;
    nfs4_put_destroy_client(&c.request, nfs->identity.client);
    compound_run(&c);
}
