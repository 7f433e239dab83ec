/* The ACL attribute. */
#include "proto/acl.h"
#include "backend/nfs4/ops.h"

#include <stdlib.h>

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

static YIELDS int set_value(struct fs *fs, const struct fs_cred *cred,
                            const struct fs_handle *handle, const void *value, size_t size)
{
    struct fs_buf buf = FS_BUF_FLAT(value, size);
    struct compound c;
    compound_begin(&c, nfs4_of(fs), cred, handle);
    nfs4_put_setacl(&c.request, (uint32_t)size);
    c.call.payload = (struct rpc_data){&buf, 0, size};
    int result = nfs4_public(compound_run(&c));
    recent_changed_object(&c.nfs->recent, handle);
    return result;
}

static YIELDS int set_private(struct fs *fs, const struct fs_cred *cred,
                              const struct fs_handle *handle, bool is_handed_down)
{
    uint8_t value[64];
    struct xdr_out out = xdr_out_over(value, sizeof(value));
    nfs4_acl_put_private(&out, is_handed_down);
    return set_value(fs, cred, handle, value, xdr_out_size(&out));
}

int nfs4_set_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 const void *list, size_t size)
{
    if (list)
        return acl_open(ACL_NFS4, &list, &size) ? set_value(fs, cred, handle, list, size) : -EINVAL;
    struct fs_acl left = FS_NO_ACL;
    int result = set_private(fs, cred, handle, false) ?: nfs4_get_acl(fs, cred, handle, &left);
    free(left.list);
    /* Linux's server replaces what a directory hands down, but never removes it. */
    return result ?: left.is_extended ? set_private(fs, cred, handle, true) : 0;
}
