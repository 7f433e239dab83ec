/* One NFSv3 request and its reply. */
#include "backend/nfs3/client.h"

#include "core/timer.h"

#include <errno.h>

#define FIRST_PAUSE (10 * MILLISECOND)
#define LONGEST_PAUSE (500 * MILLISECOND)

int nfs3_pause(struct nfs3 *nfs, struct nfs3_patience *patience)
{
    uint64_t now = now_ns();
    if (!patience->pause)
        *patience = (struct nfs3_patience){now, FIRST_PAUSE};
    if (now >= nfs->deadline || (nfs->timeout && now - patience->since >= nfs->timeout))
        return -ETIMEDOUT;
    coro_sleep(patience->pause, "a busy NFS server");
    patience->pause = MIN(2 * patience->pause, LONGEST_PAUSE);
    return 0;
}

int nfs3_finish(struct nfs3 *nfs, struct rpc_call *call, struct nfs3_reply *reply)
{
    reply->status = NFS3ERR_IO;
    int result = rpc_wait(call);
    if (result == -EACCES)
        nfs->auth_error = call->auth_error;
    /* A server that is starting or stopping may take connections while it offers no NFS. */
    if (result == -EPROTONOSUPPORT && nfs->deadline == NEVER)
        return -EAGAIN;
    if (result == -EBADMSG ||
        (!result && !nfs3_get_reply(&call->results, call->procedure, reply))) {
        health_error(nfs->health, "the server sent a damaged reply to NFSv3 procedure %u",
                     call->procedure);
        reply->status = NFS3ERR_IO;
        return -EIO;
    }
    if (result)
        return result;
    return reply->status == NFS3ERR_JUKEBOX ? -EAGAIN : nfs3_error(reply->status);
}

int nfs3_exchange(struct nfs3 *nfs, struct rpc_call *call, struct nfs3_reply *reply)
{
    struct nfs3_patience patience = {0};
    for (;;) {
        rpc_start(nfs->rpc, call);
        int result = nfs3_finish(nfs, call, reply);
        if (result != -EAGAIN)
            return result;
        result = nfs3_pause(nfs, &patience);
        if (result)
            return result;
    }
}

int nfs3_for_caller(int result)
{
    return result == -ETIMEDOUT || result == -ECANCELED ? -EIO : result;
}

static YIELDS int send_request(struct nfs3 *nfs, struct rpc_call *call,
                               struct nfs3_request *request, struct nfs3_reply *reply)
{
    uint8_t args[NFS3_ARGS_MAX];
    call->procedure = request->procedure;
    call->args = xdr_out_over(args, sizeof(args));
    nfs3_put_request(&call->args, request);
    int result = nfs3_exchange(nfs, call, reply);
    /* Whoever opens the export explains a timeout in words. */
    return nfs->deadline == NEVER ? nfs3_for_caller(result) : result;
}

int nfs3_call_into(struct nfs3 *nfs, const struct fs_cred *cred, struct nfs3_request *request,
                   struct nfs3_reply *reply, void *room, size_t size)
{
    struct rpc_call call = {.cred = cred, .sink = {.memory = room, .room = size}};
    return send_request(nfs, &call, request, reply);
}

int nfs3_call(struct nfs3 *nfs, const struct fs_cred *cred, struct nfs3_request *request,
              struct nfs3_reply *reply)
{
    uint8_t room[NFS3_SMALL_REPLY];
    return nfs3_call_into(nfs, cred, request, reply, room, sizeof(room));
}

int nfs3_call_once(struct nfs3 *nfs, const struct fs_cred *cred, struct nfs3_request *request,
                   struct nfs3_reply *reply)
{
    uint8_t room[NFS3_SMALL_REPLY];
    struct rpc_call call = {
        .cred = cred, .once = true, .sink = {.memory = room, .room = sizeof(room)}};
    return send_request(nfs, &call, request, reply);
}
