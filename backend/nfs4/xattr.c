/* Extended attributes. The protocol has only the user's namespace, and leaves out its prefix. */
#include "backend/nfs4/ops.h"

#include <sys/xattr.h>

#define PREFIX_SIZE (sizeof(NFS4_XATTR_PREFIX) - 1)
#define REPLY_MAX (FS_XATTR_MAX + NFS4_OVERHEAD)

static int check_name(const struct fs *fs, const char *name)
{
    if (!(fs->features & FS_HAS_XATTRS) || strncmp(name, NFS4_XATTR_PREFIX, PREFIX_SIZE) != 0)
        return -EOPNOTSUPP;
    if (!name[PREFIX_SIZE])
        return -EINVAL;
    return strlen(name) > FS_NAME_MAX ? -ERANGE : 0;
}

int nfs4_getxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  const char *name, void *value, size_t size)
{
    int result = check_name(fs, name);
    if (result)
        return result;
    uint8_t reply[REPLY_MAX];
    struct compound c;
    compound_begin(&c, nfs4_of(fs), cred, handle);
    compound_use_reply(&c, reply, sizeof(reply));
    nfs4_put_named(&c.request, OP_GETXATTR, name + PREFIX_SIZE);
    result = nfs4_public(compound_run(&c));
    if (result)
        return result;

    size_t found;
    const uint8_t *bytes = nfs4_get_getxattr(&c.in, &found);
    if (size && found > size)
        return -ERANGE;
    if (size)
        memcpy(value, bytes, found);
    return compound_decoded(&c) ?: (int)found;
}

static bool has_value(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      const char *name, const void *value, size_t size)
{
    uint8_t found[FS_XATTR_MAX];
    return nfs4_getxattr(fs, cred, handle, name, found, sizeof(found)) == (int)size &&
           (!size || !memcmp(found, value, size));
}

int nfs4_setxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  const char *name, const void *value, size_t size, int flags)
{
    int result = check_name(fs, name);
    if (result || size > FS_XATTR_MAX)
        return result ?: -E2BIG;
    if (flags && flags != XATTR_CREATE && flags != XATTR_REPLACE)
        return -EINVAL;
    enum nfs4_xattr_mode mode = flags == XATTR_CREATE    ? NFS4_XATTR_CREATE
                                : flags == XATTR_REPLACE ? NFS4_XATTR_REPLACE
                                                         : NFS4_XATTR_EITHER;
    struct fs_buf buf = FS_BUF_FLAT(value, size);
    struct compound c;
    compound_begin(&c, nfs4_of(fs), cred, handle);
    nfs4_put_setxattr(&c.request, mode, name + PREFIX_SIZE, (uint32_t)size);
    compound_mark_change(&c);
    c.call.payload = (struct rpc_data){&buf, 0, size};
    result = nfs4_public(compound_run(&c));
    recent_changed_object(&c.nfs->recent, handle);
    if (result == -EEXIST && c.doubtful && has_value(fs, cred, handle, name, value, size))
        return 0;
    return result;
}

int nfs4_listxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   char *names, size_t size)
{
    struct nfs4 *nfs = nfs4_of(fs);
    struct nfs4_xattr_list list = {.room = size};
    uint8_t reply[REPLY_MAX];
    if (!(fs->features & FS_HAS_XATTRS))
        return -EOPNOTSUPP;

    list.names = names;
    while (!list.at_end) {
        struct compound c;
        compound_begin(&c, nfs, cred, handle);
        compound_use_reply(&c, reply, sizeof(reply));
        nfs4_put_listxattrs(&c.request, list.cookie,
                            MIN(FS_XATTR_MAX, nfs->session.channel.reply_max - NFS4_OVERHEAD));
        int result = nfs4_public(compound_run(&c));
        if (result)
            return result;
        size_t before = list.size;
        nfs4_get_listxattrs(&c.in, &list);
        if (!list.at_end && list.size == before)
            xdr_fail(&c.in);
        if (c.in.failed || list.size > FS_XATTR_MAX)
            return compound_decoded(&c) ?: -E2BIG;
    }
    return size && list.size > size ? -ERANGE : (int)list.size;
}

int nfs4_removexattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     const char *name)
{
    int result = check_name(fs, name);
    if (result)
        return result;
    struct compound c;
    compound_begin(&c, nfs4_of(fs), cred, handle);
    nfs4_put_named(&c.request, OP_REMOVEXATTR, name + PREFIX_SIZE);
    compound_mark_change(&c);
    result = nfs4_public(compound_run(&c));
    recent_changed_object(&c.nfs->recent, handle);
    return result == -ENODATA && c.doubtful ? 0 : result;
}
