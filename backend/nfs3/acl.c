/* POSIX ACLs, by the NFSACL protocol. */
#include "proto/acl.h"
#include "backend/nfs3/client.h"

#include <errno.h>

/* Leaves call->results after the status. */
static YIELDS int exchange(struct nfs3 *nfs, struct rpc_call *call)
{
    struct nfs3_patience patience = {0};
    call->program = NFSACL_PROGRAM;
    for (;;) {
        int result = rpc_call(nfs->rpc, call);
        nfs->lacks_acls |= result == -EPROTONOSUPPORT || result == -EOPNOTSUPP;
        if (result)
            return nfs->lacks_acls ? -EOPNOTSUPP : nfs3_for_caller(result);
        uint32_t status = xdr_get_u32(&call->results);
        if (call->results.failed || status != NFS3ERR_JUKEBOX)
            return call->results.failed ? -EIO : nfs3_error(status);
        if (nfs3_pause(nfs, &patience) < 0)
            return -EIO;
    }
}

int nfs3_op_get_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    struct fs_acl *out)
{
    uint8_t args[NFS3_ARGS_MAX], reply[NFSACL_MESSAGE_MAX];
    struct rpc_call call = RPC_CALL(NFSACL_GET, cred, args, reply);
    nfsacl_put_get(&call.args, handle);
    int result = nfs3_of(fs)->lacks_acls ? -EOPNOTSUPP : exchange(nfs3_of(fs), &call);
    if (result)
        return result == -EOPNOTSUPP ? 0 : result;
    nfsacl_get(&call.results, out);
    return call.results.failed ? -EIO : 0;
}

int nfs3_op_set_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    const void *list, size_t size)
{
    uint8_t args[NFSACL_MESSAGE_MAX], reply[NFS3_SMALL_REPLY];
    struct rpc_call call = RPC_CALL(NFSACL_SET, cred, args, reply);
    if (list && !acl_open(ACL_NFSACL, &list, &size))
        return -EINVAL;
    nfsacl_put_set(&call.args, handle, list, size);
    int result = exchange(nfs3_of(fs), &call);
    recent_changed_object(&nfs3_of(fs)->recent, handle);
    return result;
}
