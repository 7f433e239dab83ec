/* Operations on any one object. */
#include "backend/nfs4/ops.h"

static int run(struct compound *c, struct nfs4_file *file)
{
    return nfs4_public(file ? nfs4_run_on(c, file, NULL) : compound_run(c));
}

int nfs4_change(struct compound *c, struct nfs4_file *file)
{
    uint64_t mark;
    int result = unstable_settle(c->nfs->keeper, &mark) ?: run(c, file);
    c->outdated = unstable_outdated(c->nfs->keeper, mark);
    return result;
}

int nfs4_ask(struct compound *c, struct nfs4_file *file)
{
    int result;
    do
        result = nfs4_change(c, file);
    while (c->outdated && result != -EIO);
    return result;
}

bool nfs4_decode_attr(struct compound *c, struct fs_attr *out)
{
    struct nfs4_attrs attrs;
    nfs4_get_getattr(&c->in, &c->nfs->owners.source, &attrs);
    if (!nfs4_attrs_usable(&attrs))
        xdr_fail(&c->in);
    *out = attrs.entry.attr;
    return !c->in.failed;
}

int nfs4_take_attr(struct compound *c, const struct fs_handle *handle, struct fs_attr *out)
{
    if (!c->outdated && nfs4_decode_attr(c, out))
        return 0;
    return nfs4_getattr(&c->nfs->fs, c->call.cred, handle, NULL, out);
}

int nfs4_getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 struct fs_file *file, struct fs_attr *out)
{
    struct compound c;
    compound_begin(&c, nfs4_of(fs), file ? &nfs4_file_of(file)->open.cred : cred, handle);
    nfs4_put_getattr(&c.request, NFS4_STAT_ATTRS);
    int result = nfs4_ask(&c, NULL);
    if (result)
        return result;
    if (nfs4_decode_attr(&c, out))
        recent_saw_object(&c.nfs->recent, handle, out);
    return compound_decoded(&c);
}

bool nfs4_recall(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                 uint64_t *age, struct fs_attr *out)
{
    return recent_recall(&nfs4_of(fs)->recent, dir, age, out);
}

int nfs4_root(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out)
{
    out->handle = nfs4_of(fs)->root;
    return nfs4_getattr(fs, cred, &out->handle, NULL, &out->attr);
}

/* The open file whose rights a change of size uses, if there is one. */
static struct nfs4_file *truncating_file(struct fs_file *opaque, const struct fs_change *change)
{
    struct nfs4_file *file = nfs4_file_of(opaque);
    return file && (change->set & FS_SET_SIZE) && (file->open.access & FS_WRITE) ? file : NULL;
}

int nfs4_setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 struct fs_file *opaque, const struct fs_change *change, struct fs_attr *out)
{
    struct nfs4 *nfs = nfs4_of(fs);
    if (!change->set)
        return nfs4_getattr(fs, cred, handle, opaque, out);
    if ((change->set & FS_SET_SIZE) && change->size > FS_OFFSET_MAX)
        return -EFBIG;
    struct unstable_object *held;
    int result = unstable_hold(nfs->keeper, handle, &held);
    if (result)
        return result;

    struct nfs4_file *file = truncating_file(opaque, change);
    struct compound c;
    compound_begin(&c, nfs, file ? &file->open.cred : cred, handle);
    nfs4_put_setattr(&c.request, change);
    compound_mark_change(&c);
    nfs4_put_getattr(&c.request, NFS4_STAT_ATTRS);
    result = nfs4_change(&c, file);
    recent_changed_object(&nfs->recent, handle);
    unstable_release(held);
    if (result)
        return result;
    nfs4_get_setattr(&c.in);
    return nfs4_take_attr(&c, handle, out);
}

int nfs4_readlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  char out[FS_TARGET_MAX + 1])
{
    uint8_t reply[FS_TARGET_MAX + NFS4_OVERHEAD];
    struct compound c;
    compound_begin(&c, nfs4_of(fs), cred, handle);
    compound_use_reply(&c, reply, sizeof(reply));
    nfs4_put_op(&c.request, OP_READLINK);
    int result = run(&c, NULL);
    if (result)
        return result == -EISDIR ? -EINVAL : result;
    size_t size = nfs4_get_readlink(&c.in, out);
    return compound_decoded(&c) ?: (int)size;
}

int nfs4_statfs(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                struct fs_space *out)
{
    struct compound c;
    compound_begin(&c, nfs4_of(fs), cred, handle);
    nfs4_put_getattr(&c.request, NFS4_SPACE_ATTRS);
    int result = run(&c, NULL);
    if (result)
        return result;
    struct nfs4_attrs attrs;
    nfs4_get_getattr(&c.in, NULL, &attrs);
    *out = attrs.space;
    return compound_decoded(&c);
}
