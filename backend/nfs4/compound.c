/*
 * A session has slots, and each carries one compound at a time under a rising sequence number. The
 * transport may send a compound twice; the server then answers from the slot's cache.
 *
 * That holds only while both sides agree on every slot. Whenever one is in doubt (a call timed out,
 * a reply made no sense) the whole session is replaced, which keeps opens and locks.
 */
#include "backend/nfs4/compound.h"

#include "backend/nfs4/records.h"
#include "backend/nfs4/recovery.h"
#include "core/loop.h"

#include <assert.h>

#define PAUSE_FIRST (10 * MILLISECOND)
#define PAUSE_MAX (500 * MILLISECOND)
#define CHECK_INTERVAL (10 * SECOND)
#define AGAIN 1

static void begin(struct compound *c, struct nfs4 *nfs, const struct fs_cred *cred)
{
    memset(c, 0, offsetof(struct compound, args));
    c->nfs = nfs;
    c->call.procedure = NFS4_COMPOUND;
    c->call.cred = cred;
    compound_use_reply(c, c->reply, sizeof(c->reply));
    nfs4_request_begin(&c->request, c->args, sizeof(c->args), nfs->minor);
    if (!nfs->mounted)
        c->deadline = nfs->options.deadline;
    else
        c->deadline = nfs->options.timeout ? loop_now() + nfs->options.timeout : NEVER;
}

void compound_begin(struct compound *c, struct nfs4 *nfs, const struct fs_cred *cred,
                    const struct fs_handle *handle)
{
    begin(c, nfs, cred);
    nfs4_put_sequence(&c->request);
    c->has_handle = handle;
    if (handle)
        nfs4_put_fh(&c->request, handle);
}

void compound_begin_alone(struct compound *c, struct nfs4 *nfs)
{
    begin(c, nfs, &nfs->identity.cred);
}

void compound_use_args(struct compound *c, uint8_t *memory, size_t size)
{
    struct nfs4_request *request = &c->request;
    size_t used = xdr_out_size(&request->xdr);
    assert(size >= sizeof(c->args) && !request->stateids[0]);
    memcpy(memory, c->args, used);
    request->sequence = memory + (request->sequence - c->args);
    request->xdr = xdr_out_over(memory, size);
    xdr_reserve(&request->xdr, used);
}

void compound_use_reply(struct compound *c, uint8_t *memory, size_t size)
{
    c->call.sink.memory = memory;
    c->call.sink.room = size;
}

void compound_mark_change(struct compound *c)
{
    c->essential = c->request.ops;
    c->cache = true;
}

static int report_nonsense(struct nfs4 *nfs)
{
    static const char text[] = "the server sent a malformed reply";
    if (nfs->mounted && strcmp(nfs->options.health->last_error.text, text) != 0)
        health_error(nfs->options.health, "%s", text);
    return -EIO;
}

int compound_decoded(struct compound *c)
{
    return c->in.failed ? report_nonsense(c->nfs) : 0;
}

int nfs4_pause(struct nfs4 *nfs, uint64_t duration, const char *why)
{
    if (!nfs->abandoned)
        waitq_wait_until(&nfs->sleepers, now_ns() + duration, why);
    return nfs->abandoned ? -ECANCELED : 0;
}

static int back_off(struct compound *c, uint64_t *pause, const char *why)
{
    uint64_t now = now_ns();
    if (now >= c->deadline)
        return -ETIMEDOUT;
    *pause = MIN(MAX(2 * *pause, PAUSE_FIRST), PAUSE_MAX);
    return nfs4_pause(c->nfs, MIN(*pause, c->deadline - now), why);
}

/* --- Slots --- */

static int take_slot(struct compound *c)
{
    struct nfs4 *nfs = c->nfs;
    struct nfs4_session *session = &nfs->session;
    for (;;) {
        if (nfs->abandoned)
            return -ECANCELED;
        if (c->recovery && (nfs->needs & NEED_SESSION))
            return -ENOTCONN;
        if (nfs->recovering && !c->recovery) {
            if (!waitq_wait_until(&nfs->slot_waiters, c->deadline, "a new session"))
                return -ETIMEDOUT;
            continue;
        }
        int slot = ~session->busy ? __builtin_ctzll(~session->busy) : NFS4_SLOTS;
        if (slot < NFS4_SLOTS && (uint32_t)slot < session->usable) {
            session->busy |= (uint64_t)1 << slot;
            return slot;
        }
        waitq_wait(&nfs->slot_waiters, "a free slot of the session");
    }
}

static void give_slot(struct nfs4 *nfs, int slot)
{
    nfs->session.busy &= ~((uint64_t)1 << slot);
    if (!nfs->session.busy)
        waitq_wake_all(&nfs->drained);
    /* The first in line may be one that cannot go on yet. */
    if (nfs->recovering)
        waitq_wake_all(&nfs->slot_waiters);
    else
        waitq_wake_one(&nfs->slot_waiters);
}

static void resize_slots(struct nfs4 *nfs, const struct nfs4_sequence_reply *reply)
{
    struct nfs4_session *session = &nfs->session;
    uint32_t top = MIN(reply->highest_slot, NFS4_SLOTS - 1);
    uint32_t usable = MIN(reply->target_slot, top) + 1;
    if (usable > session->usable)
        waitq_wake_all(&nfs->slot_waiters);
    session->usable = usable;
    /* Slots that the server has dropped start afresh if they come back. */
    for (uint32_t slot = top + 1; slot < NFS4_SLOTS; slot++) {
        if (!(session->busy >> slot & 1))
            session->sequences[slot] = 0;
    }
}

/* --- One try --- */

/* Returns 0 with c->status set and *ops counted, or the transport's error. */
static int exchange(struct compound *c, uint32_t *ops)
{
    c->call.args = c->request.xdr;
    int result = rpc_call(c->nfs->rpc, &c->call);
    if (result)
        return result;
    c->in = c->call.results;
    c->status = nfs4_get_compound(&c->in, ops);
    return c->in.failed ? -EBADMSG : 0;
}

/* The server may go on reporting state that we do not know of, so not every reply counts. */
static void heed_flags(struct nfs4 *nfs, uint32_t flags)
{
    if ((flags & NFS4_RECLAIM_NEEDED) && !nfs->knows_of_restart) {
        nfs->identity.epoch++;
        nfs4_record_client(nfs);
        nfs4_recover(nfs, NEED_RECLAIM);
    }
    nfs->knows_of_restart = flags & NFS4_RECLAIM_NEEDED;

    if (!(flags & (NFS4_ALL_STATE_EXPIRED | NFS4_SOME_STATE_EXPIRED | NFS4_STATE_REVOKED))) {
        nfs->next_check = 0;
    } else if (loop_now() >= nfs->next_check) {
        nfs->next_check = loop_now() + CHECK_INTERVAL;
        nfs4_recover(nfs, NEED_CHECK);
    }
}

/* Returns the status of SEQUENCE, or the transport's error. */
static int64_t exchange_in_slot(struct compound *c, uint32_t slot, uint32_t *ops)
{
    struct nfs4 *nfs = c->nfs;
    struct nfs4_session *session = &nfs->session;
    struct nfs4_slot_use use = {
        .slot = slot,
        .sequence = session->sequences[slot] + 1,
        .highest_slot = 63 - (uint32_t)__builtin_clzll(session->busy),
        .cache = c->cache,
    };
    nfs4_set_sequence(&c->request, &session->id, &use);
    int result = exchange(c, ops);
    if (result)
        return result;
    if (!*ops)
        return c->status == NFS4_OK ? -EBADMSG : (int64_t)c->status;

    struct nfs4_sequence_reply reply;
    uint32_t status = nfs4_get_sequence(&c->in, &reply);
    if (c->in.failed)
        return -EBADMSG;
    if (status != NFS4_OK)
        return status;
    if (reply.slot != slot || reply.sequence != use.sequence ||
        memcmp(&reply.session, &session->id, sizeof(session->id)) != 0)
        return -EBADMSG;

    session->sequences[slot]++;
    resize_slots(nfs, &reply);
    nfs->renewed = MAX(nfs->renewed, c->call.started);
    if (!c->recovery)
        heed_flags(nfs, reply.flags);
    return NFS4_OK;
}

static int judge_failed_sequence(struct compound *c, int64_t status)
{
    switch (status) {
    case -EMSGSIZE:
    case NFS4ERR_REQ_TOO_BIG:
        return -E2BIG;
    case NFS4ERR_REP_TOO_BIG:
    case NFS4ERR_TOO_MANY_OPS:
        return -EIO;
    case -EBADMSG:
        return report_nonsense(c->nfs);
    case -EREMOTEIO:
    case -EOPNOTSUPP:
        return -EIO;
    case -EPROTONOSUPPORT: /* a server that is starting or stopping */
        return AGAIN;
    default:
        return status < 0 ? (int)status : AGAIN;
    }
}

/* Returns 0 once SEQUENCE has succeeded, AGAIN or an error. */
static int try_in_slot(struct compound *c, uint32_t slot, uint32_t *ops)
{
    struct nfs4 *nfs = c->nfs;
    bool repeated = false;
    uint64_t pause = 0;
    int64_t status;

    /* DELAY here may mean that the server is still at work on the first copy. */
    do {
        status = exchange_in_slot(c, slot, ops);
        repeated |= c->call.resent;
    } while (status == NFS4ERR_DELAY && !(nfs->needs & NEED_SESSION) &&
             !back_off(c, &pause, "a busy server"));

    if (status == NFS4_OK)
        return 0;
    c->doubtful |= repeated;
    if (status == NFS4ERR_RETRY_UNCACHED_REP) {
        nfs->session.sequences[slot]++;
        return AGAIN;
    }
    if (status == NFS4ERR_REP_TOO_BIG_TO_CACHE)
        c->cache = false;
    nfs4_recover(nfs, NEED_SESSION);
    return judge_failed_sequence(c, status);
}

/* --- The whole --- */

static int wait_for_grace(struct compound *c, uint64_t *pause)
{
    c->nfs->waiting_for_grace++;
    int result = back_off(c, pause, "the server's grace period to end");
    c->nfs->waiting_for_grace--;
    return result;
}

/* Returns the compound's result, or AGAIN. */
static int judge_status(struct compound *c, uint32_t ops, uint64_t *pause)
{
    if (c->essential && ops > c->essential)
        return 0;
    switch (c->status) {
    case NFS4ERR_DELAY:
        return back_off(c, pause, "a busy server") ?: AGAIN;
    case NFS4ERR_GRACE:
        return wait_for_grace(c, pause) ?: AGAIN;
    case NFS4ERR_REP_TOO_BIG_TO_CACHE:
        c->cache = false;
        __attribute__((fallthrough));
    case NFS4ERR_RETRY_UNCACHED_REP:
        c->doubtful = true;
        return back_off(c, pause, "a busy server") ?: AGAIN;
    default:
        return nfs4_errno(c->status);
    }
}

static int run_alone(struct compound *c)
{
    uint64_t pause = 0;
    int result;
    do {
        uint32_t ops = 0;
        result = exchange(c, &ops) ?: judge_status(c, ops, &pause);
    } while (result == AGAIN);
    return result;
}

static int try_once(struct compound *c, uint64_t recoveries, uint64_t *pause)
{
    struct nfs4 *nfs = c->nfs;
    uint32_t ops = 0;
    c->status = NFS4_OK;
    int slot = take_slot(c);
    if (slot < 0)
        return slot;
    int result = c->stateful && recoveries != nfs->recoveries
                     ? -ERESTART
                     : try_in_slot(c, (uint32_t)slot, &ops);
    give_slot(nfs, slot);
    if (result == AGAIN) /* no faster than this, if each new session fails too */
        return back_off(c, pause, "a new session") ?: AGAIN;
    if (result)
        return result;

    result = judge_status(c, ops, pause);
    if (result == AGAIN || nfs4_unreached(result))
        return result;
    if (nfs->mounted && !nfs->recovering && !nfs->waiting_for_grace)
        health_back(nfs->options.health);
    if (c->has_handle && nfs4_get_status(&c->in, OP_PUTFH) != NFS4_OK && !result)
        xdr_fail(&c->in);
    return result ?: compound_decoded(c);
}

int compound_run(struct compound *c)
{
    if (!c->request.sequence)
        return run_alone(c);
    uint64_t recoveries = c->nfs->recoveries;
    uint64_t pause = 0;
    for (;;) {
        int result = try_once(c, recoveries, &pause);
        if (result != AGAIN)
            return result;
        if (c->once && c->doubtful)
            return -ECONNRESET;
    }
}
