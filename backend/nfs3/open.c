/* The NFSv3 back end as a whole. */
#include "backend/nfs3/client.h"

#include <errno.h>
#include <stdlib.h>

static void destroy(struct fs *fs)
{
    struct nfs3 *nfs = nfs3_of(fs);
    unstable_free(nfs->keeper);
    rpc_close(nfs->rpc);
    free(nfs);
}

static void abandon(struct fs *fs)
{
    rpc_abandon(nfs3_of(fs)->rpc);
}

static const struct fs_ops ops = {
    .destroy = destroy,
    .abandon = abandon,
    .root = nfs3_op_root,
    .lookup = nfs3_op_lookup,
    .forget = fs_no_forget,
    .getattr = nfs3_op_getattr,
    .setattr = nfs3_op_setattr,
    .readlink = nfs3_op_readlink,
    .statfs = nfs3_op_statfs,
    .make = nfs3_op_make,
    .create = nfs3_op_create,
    .link = nfs3_op_link,
    .unlink = nfs3_op_unlink,
    .rmdir = nfs3_op_rmdir,
    .rename = nfs3_op_rename,
    .open = nfs3_op_open,
    .close = nfs3_op_close,
    .read = nfs3_op_read,
    .write = nfs3_op_write,
    .flush = nfs3_op_flush,
    .fsync = nfs3_op_fsync,
    .syncfs = nfs3_op_syncfs,
    .fallocate = fs_no_fallocate,
    .seek = fs_no_seek,
    .copy = fs_no_copy,
    .opendir = nfs3_op_opendir,
    .closedir = nfs3_op_closedir,
    .readdir = nfs3_op_readdir,
    .fsyncdir = fs_no_fsyncdir,
    .lock = fs_no_lock,
    .test_lock = fs_no_test_lock,
    .getxattr = fs_no_getxattr,
    .setxattr = fs_no_setxattr,
    .listxattr = fs_no_listxattr,
    .removexattr = fs_no_removexattr,
    .recall = nfs3_op_recall,
    .get_acl = nfs3_op_get_acl,
    .set_acl = nfs3_op_set_acl,
};

static YIELDS int learn_limits(struct nfs3 *nfs, const struct fs_cred *cred, size_t *write_max)
{
    struct nfs3_request request = {NFS3_FSINFO, .object = nfs3_handle(&nfs->root)};
    struct nfs3_reply reply;
    int result = nfs3_call(nfs, cred, &request, &reply);
    if (result)
        return result;
    nfs->read_max = MIN(reply.limits.read_max, FS_IO_MAX);
    *write_max = reply.limits.write_max;

    /* Servers let anybody ask for FSINFO. This one shows whether they would refuse real work. */
    request = (struct nfs3_request){NFS3_ACCESS, .access = {request.object, ACCESS3_LOOKUP}};
    result = nfs3_call(nfs, cred, &request, &reply);
    if (result)
        return result;

    request = (struct nfs3_request){NFS3_PATHCONF, .object = nfs3_handle(&nfs->root)};
    bool known = !nfs3_call(nfs, cred, &request, &reply) && reply.name_max;
    nfs->name_max = known ? MIN(reply.name_max, FS_NAME_MAX) : FS_NAME_MAX;
    return 0;
}

static YIELDS int set_up(struct nfs3 *nfs, const struct nfs_address *address,
                         const struct backend_options *options, struct error *error)
{
    struct fs_cred cred;
    fs_cred_of_process(&cred);
    int result = nfs3_mount(nfs, address, &cred, error);
    if (result)
        return result;

    struct unstable_options keeping = {.ops = &nfs3_unstable_ops,
                                       .health = options->health,
                                       .pool_size = options->write_pool,
                                       .vault = options->vault};
    result = learn_limits(nfs, &cred, &keeping.write_max);
    if (result)
        return nfs3_explain(nfs, address, result, error);
    nfs->keeper = unstable_new(&keeping);
    if (!nfs->keeper)
        return error_set(error, -ENOMEM, "no memory for %zu MiB of pending writes; ask for less",
                         options->write_pool / MIB);
    return 0;
}

int nfs3_open(const struct nfs_address *address, const struct backend_options *options,
              struct fs **out, struct error *error)
{
    struct nfs3 *nfs = must_calloc(1, sizeof(*nfs));
    nfs->fs = (struct fs){.ops = &ops, .protocol = "NFSv3", .features = FS_LASTING_HANDLES};
    nfs->health = options->health;
    nfs->vault = options->vault;
    nfs->timeout = options->timeout;
    nfs->deadline = options->deadline;

    int result = set_up(nfs, address, options, error);
    if (result) {
        destroy(&nfs->fs);
        return result;
    }
    nfs->deadline = NEVER;
    rpc_established(nfs->rpc);
    nfs->fs.reserved_port = rpc_has_reserved_port(nfs->rpc);
    unstable_resume(nfs->keeper, &nfs->fs);
    *out = &nfs->fs;
    return 0;
}
