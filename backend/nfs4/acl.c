/* The ACL attribute. */
#include "proto/acl.h"
#include "backend/nfs4/ops.h"

#define REPLY_MAX (64 * KIB + NFS4_OVERHEAD)

int nfs4_get_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 struct fs_acl *out)
{
    if (!nfs4_of(fs)->has_acls)
        return 0;
    uint8_t reply[REPLY_MAX];
    struct compound c;
    compound_begin(&c, nfs4_of(fs), cred, handle);
    compound_use_reply(&c, reply, sizeof(reply));
    nfs4_put_getattr(&c.request, ATTR_BIT(ACL));
    int result = nfs4_public(compound_run(&c));
    if (result)
        return result == -EOPNOTSUPP ? 0 : result;
    nfs4_get_getacl(&c.in, out);
    return compound_decoded(&c);
}

int nfs4_set_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 const void *list, size_t size)
{
    uint8_t private[64];
    if (list && !acl_open(ACL_NFS4, &list, &size))
        return -EINVAL;
    if (!list) {
        struct xdr_out out = xdr_out_over(private, sizeof(private));
        nfs4_acl_put_private(&out);
        list = private;
        size = xdr_out_size(&out);
    }
    struct fs_buf buf = FS_BUF_FLAT(list, size);
    struct compound c;
    compound_begin(&c, nfs4_of(fs), cred, handle);
    nfs4_put_setacl(&c.request, (uint32_t)size);
    c.call.payload = (struct rpc_data){&buf, 0, size};
    return nfs4_public(compound_run(&c));
}
