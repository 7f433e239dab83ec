/* Opens and closes the back end, and explains why a server will not have us. */
#include "backend/nfs4/lock.h"
#include "backend/nfs4/ops.h"
#include "backend/nfs4/records.h"
#include "backend/nfs4/recovery.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define IO_SIZE_UNSTATED (64 * KIB)
#define IO_SIZE_MIN 512
#define LEASE_UNSTATED (60 * SECOND)
#define LEASE_MAX (3600 * SECOND)

static void abandon(struct fs *fs)
{
    struct nfs4 *nfs = nfs4_of(fs);
    nfs->abandoned = true;
    rpc_abandon(nfs->rpc);
    waitq_wake_all(&nfs->slot_waiters);
    waitq_wake_all(&nfs->sleepers);
    waitq_wake_all(&nfs->minder);
}

static void destroy(struct fs *fs)
{
    struct nfs4 *nfs = nfs4_of(fs);
    unstable_free(nfs->keeper);
    if (nfs->rpc) {
        nfs4_say_goodbye(nfs);
        abandon(fs);
    }
    coro_group_wait(&nfs->background, "the session to end");
    rpc_close(nfs->rpc);
    nfs4_close_records(nfs);
    nfs4_free_locks(nfs);
    nfs4_free_files(nfs);
    nfs4_owners_free(&nfs->owners);
    free(nfs);
}

static const struct fs_ops ops = {
    .destroy = destroy,
    .abandon = abandon,
    .root = nfs4_root,
    .lookup = nfs4_lookup,
    .forget = fs_no_forget,
    .getattr = nfs4_getattr,
    .setattr = nfs4_setattr,
    .readlink = nfs4_readlink,
    .statfs = nfs4_statfs,
    .make = nfs4_make,
    .create = nfs4_create,
    .link = nfs4_link,
    .unlink = nfs4_unlink,
    .rmdir = nfs4_rmdir,
    .rename = nfs4_rename,
    .open = nfs4_open_file,
    .close = nfs4_close,
    .read = nfs4_read,
    .write = nfs4_write,
    .flush = nfs4_flush,
    .fsync = nfs4_fsync,
    .syncfs = nfs4_syncfs,
    .fallocate = nfs4_fallocate,
    .seek = nfs4_seek,
    .copy = nfs4_copy,
    .opendir = nfs4_opendir,
    .closedir = nfs4_closedir,
    .readdir = nfs4_readdir,
    .fsyncdir = fs_no_fsyncdir,
    .lock = nfs4_lock,
    .test_lock = nfs4_test_lock,
    .getxattr = nfs4_getxattr,
    .setxattr = nfs4_setxattr,
    .listxattr = nfs4_listxattr,
    .removexattr = nfs4_removexattr,
    .recall = nfs4_recall,
    .get_acl = nfs4_get_acl,
    .set_acl = nfs4_set_acl,
};

struct mounting {
    struct nfs4 *nfs;
    const struct nfs_address *address;
    struct compound c; /* the latest */
    struct error *error;
};

/* --- Explanations --- */

static int explain_refusal(const struct mounting *m)
{
    const char *host = m->address->host, *path = m->address->path;
    bool reserved = rpc_has_reserved_port(m->nfs->rpc);
    if (m->c.status == NFS4ERR_WRONGSEC || (reserved && m->c.call.auth_error == RPC_AUTH_TOO_WEAK))
        return error_set(m->error, -EACCES,
                         "%s wants Kerberos for %s, which pvnfs lacks; allow sec=sys on the export",
                         host, path);
    if (!reserved)
        return error_set(m->error, -EACCES,
                         "%s refuses %s, most likely because it insists on a reserved port; %s",
                         host, path, RPC_RESERVED_PORT_CURE);
    return error_set(m->error, -EACCES,
                     "%s refuses access to %s; add this host to the export's clients, and let "
                     "user %u search the directories on the way",
                     host, path, m->nfs->identity.cred.uid);
}

static int explain_path(const struct mounting *m, int result)
{
    const char *host = m->address->host, *path = m->address->path;
    switch (result) {
    case -ENOTDIR:
        return error_set(m->error, result, "%s on %s is not a directory; give a directory's path",
                         path, host);
    case -ELOOP:
        return error_set(m->error, result,
                         "%s on %s leads through a symlink; give the path that it points to", path,
                         host);
    case -EREMOTE:
        return error_set(m->error, result,
                         "%s refers %s to another server; give that server's address", host, path);
    default:
        return error_set(m->error, -ENOENT,
                         "%s has no %s, or does not export it to this host; check the path and "
                         "the export's list of clients%s",
                         host, path,
                         /* nfs-ganesha hides an export that it refuses. */
                         rpc_has_reserved_port(m->nfs->rpc)
                             ? ""
                             : ", and if it insists on a reserved port, " RPC_RESERVED_PORT_CURE);
    }
}

static int explain(const struct mounting *m, int result)
{
    const char *host = m->address->host;
    unsigned port = m->address->port ?: NFS4_PORT;
    switch (result) {
    case -EPROTONOSUPPORT:
    case -EOPNOTSUPP:
        return error_set(m->error, -EPROTONOSUPPORT,
                         "%s does not offer %s; turn it on there, or ask for another version", host,
                         m->nfs->fs.protocol);
    case -EACCES:
    case -EPERM:
        return explain_refusal(m);
    case -ENOENT:
    case -ENAMETOOLONG:
    case -ESTALE:
    case -ENOTDIR:
    case -ELOOP:
    case -EREMOTE:
        return explain_path(m, result);
    case -ETIMEDOUT:
        return error_set(m->error, result,
                         "%s port %u takes connections but does not answer in time; check that it "
                         "is an NFS server, and not overloaded",
                         host, port);
    case -ECONNRESET:
    case -EBADMSG:
        /* Some servers hang up on a version that they lack. */
        return error_set(m->error, -EPROTONOSUPPORT,
                         "%s port %u hangs up or does not speak NFS; check the port, and that the "
                         "server accepts this host",
                         host, port);
    case -ENOBUFS:
        return error_set(m->error, -EPROTONOSUPPORT,
                         "%s limits its sessions too tightly for pvnfs; use version=3", host);
    default:
        return error_set(m->error, result, "%s cannot serve %s (NFS status %u, %s); see its log",
                         host, m->address->path, m->c.status, strerror(-result));
    }
}

/* --- Mounting --- */

/* From nfs->root to `name` in it, or to the server's root if that is NULL. */
static int step(struct mounting *m, const char *name)
{
    struct nfs4 *nfs = m->nfs;
    struct compound *c = &m->c;
    enum nfs4_op op = name ? OP_LOOKUP : OP_PUTROOTFH;
    compound_begin(c, nfs, &nfs->identity.cred, name ? &nfs->root : NULL);
    if (name)
        nfs4_put_named(&c->request, op, name);
    else
        nfs4_put_op(&c->request, op);
    nfs4_put_op(&c->request, OP_GETFH);
    int result = compound_run(c);
    if (result)
        return result;
    nfs4_get_op(&c->in, op);
    nfs4_get_fh(&c->in, &nfs->root);
    return compound_decoded(c);
}

static int walk(struct mounting *m)
{
    AUTO_FREE char *path = must_strdup(m->address->path);
    int result = step(m, NULL);
    for (char *rest = path, *name; !result && (name = strsep(&rest, "/"));) {
        if (name[0] && strcmp(name, ".") != 0)
            result = fs_check_name(name, strlen(name)) ? -ENOENT : step(m, name);
    }
    return result;
}

static uint32_t io_size(uint64_t stated, uint32_t message_max)
{
    uint64_t size = MIN(stated ?: IO_SIZE_UNSTATED, MIN(FS_IO_MAX, message_max - NFS4_OVERHEAD));
    return (uint32_t)(size > 4 * KIB ? size & ~(4 * KIB - 1) : MAX(size, IO_SIZE_MIN));
}

static int learn_limits(struct mounting *m)
{
    struct nfs4 *nfs = m->nfs;
    struct compound *c = &m->c;
    compound_begin(c, nfs, &nfs->identity.cred, &nfs->root);
    nfs4_put_getattr(&c->request, NFS4_STAT_ATTRS | NFS4_SERVER_ATTRS);
    int result = compound_run(c);
    if (result)
        return result;
    struct nfs4_attrs attrs;
    nfs4_get_getattr(&c->in, &nfs->owners.source, &attrs);
    if (c->in.failed || !nfs4_attrs_usable(&attrs))
        return -EPROTO;
    if (!S_ISDIR(attrs.entry.attr.mode))
        return S_ISLNK(attrs.entry.attr.mode) ? -ELOOP : -ENOTDIR;

    nfs->lease = MIN(attrs.lease_seconds * SECOND, LEASE_MAX) ?: LEASE_UNSTATED;
    nfs->read_max = io_size(attrs.read_max, nfs->session.channel.reply_max);
    nfs->write_max = io_size(attrs.write_max, nfs->session.channel.request_max);
    nfs->fs.features = attrs.handles_expire ? 0 : FS_LASTING_HANDLES;
    nfs->has_acls = attrs.supported & ATTR_BIT(ACL);
    nfs->sets_atime = attrs.supported & ATTR_BIT(TIME_ACCESS_SET);
    return 0;
}

/* Servers claim extended attributes that they lack, so try. */
static bool has_xattrs(struct nfs4 *nfs)
{
    struct compound c;
    if (nfs->minor < 2)
        return false;
    compound_begin(&c, nfs, &nfs->identity.cred, &nfs->root);
    nfs4_put_named(&c.request, OP_GETXATTR, "pvnfs.probe");
    int result = compound_run(&c);
    return !result || result == -ENODATA || result == -EACCES;
}

static int mount_export(struct mounting *m)
{
    struct nfs4 *nfs = m->nfs;
    struct rpc_options rpc = {
        .host = m->address->host,
        .port = m->address->port ?: NFS4_PORT,
        .program = NFS4_PROGRAM,
        .version = NFS4_VERSION,
        .deadline = nfs->options.deadline,
        .timeout = nfs->options.timeout,
        .health = nfs->options.health,
        .owner_says_back = true,
        .disconnected = nfs4_disconnected,
        .arg = nfs,
    };
    int result = rpc_open(&rpc, &nfs->rpc, m->error);
    if (result)
        return result;
    result = nfs4_connect(nfs, &m->c) ?: walk(m) ?: learn_limits(m);
    if (result)
        return explain(m, result);

    nfs->fs.features |= FS_HAS_LOCKS | FS_HANDS_OVER_LOCKS | (has_xattrs(nfs) ? FS_HAS_XATTRS : 0);
    nfs->fs.reserved_port = rpc_has_reserved_port(nfs->rpc);
    if (nfs->owners.saw_name)
        nfs4_owners_load(&nfs->owners);
    nfs->keeper = unstable_new(&(struct unstable_options){
        .ops = &nfs4_unstable_ops,
        .health = nfs->options.health,
        .pool_size = nfs->options.write_pool,
        .write_max = nfs->write_max,
        .vault = nfs->options.vault,
    });
    if (!nfs->keeper)
        return error_set(m->error, -ENOMEM, "no memory for the write pool; make it smaller");
    return 0;
}

static void choose_identity(struct nfs4_identity *identity)
{
    uint64_t random[3];
    random_bytes(random, sizeof(random));
    snprintf(identity->name, sizeof(identity->name), "pvnfs-%016" PRIx64 "%016" PRIx64, random[0],
             random[1]);
    identity->verifier = random[2];
    fs_cred_of_process(&identity->cred);
}

int nfs4_open(const struct nfs_address *address, unsigned minor_version,
              const struct backend_options *options, struct fs **out, struct error *error)
{
    struct nfs4 *nfs = must_calloc(1, sizeof(*nfs));
    nfs->fs.ops = &ops;
    nfs->fs.protocol = minor_version == 1 ? "NFSv4.1" : "NFSv4.2";
    nfs->options = *options;
    nfs->minor = minor_version;
    list_init(&nfs->lost_holders);
    nfs4_owners_init(&nfs->owners, options->health);
    choose_identity(&nfs->identity);
    nfs4_open_records(nfs);

    int result = mount_export(&(struct mounting){.nfs = nfs, .address = address, .error = error});
    if (result) {
        destroy(&nfs->fs);
        return result;
    }
    nfs->mounted = true;
    rpc_established(nfs->rpc);
    nfs4_start_minder(nfs);
    unstable_resume(nfs->keeper, &nfs->fs);
    *out = &nfs->fs;
    return 0;
}
