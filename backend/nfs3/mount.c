/* From an address to a connection and the handle of a directory, or to the reason why not. */
#include "backend/nfs3/client.h"

#include "proto/nfs3_mount.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#define NFS_STANDARD_PORT 2049
#define EXPORT_LIST_ROOM MIB

struct mounting {
    struct nfs3 *nfs;
    const struct nfs_address *address;
    const struct fs_cred *cred;
    struct error *error;
    struct rpc_client *mountd;
};

static YIELDS int connect_to(struct mounting *mounting, uint32_t program, uint32_t version,
                             uint16_t port, struct rpc_client **out)
{
    struct nfs3 *nfs = mounting->nfs;
    struct rpc_options options = {
        /* A name can stand for several machines, and a handle is good on only one. */
        .host = nfs->rpc ? rpc_peer(nfs->rpc) : mounting->address->host,
        .port = port,
        .program = program,
        .version = version,
        .deadline = nfs->deadline,
        .timeout = nfs->timeout,
        /* Without sessions, an old write could land on top of one that was sent after it. */
        .hangs_up_on_timeout = true,
        .health = program == NFS_PROGRAM ? nfs->health : NULL,
    };
    return rpc_open(&options, out, mounting->error);
}

/* Gives the port, 0 if the program is not registered, or an errno. */
static YIELDS int ask_portmapper(struct mounting *mounting, uint32_t program, uint32_t version)
{
    struct rpc_client *portmapper;
    int result = connect_to(mounting, PMAP_PROGRAM, PMAP_V2, PMAP_PORT, &portmapper);
    if (result)
        return result;
    uint8_t args[16], room[NFS3_SMALL_REPLY];
    struct rpc_call call = RPC_CALL(PMAP2_GETPORT, NULL, args, room);
    portmap_put_getport(&call.args, program, version);
    result = rpc_call(portmapper, &call);
    rpc_close(portmapper);
    if (result)
        return result;
    uint16_t port = portmap_get_port(&call.results);
    return call.results.failed ? -EBADMSG : port;
}

int nfs3_explain(const struct nfs3 *nfs, const struct nfs_address *address, int result,
                 struct error *error)
{
    const char *host = address->host;
    bool refused = result == -EACCES || result == -EPERM;
    if (result == -ETIMEDOUT)
        return error_set(error, result,
                         "%s accepts connections but does not answer; check that the NFS server "
                         "is running, and the port",
                         host);
    if (result == -EPROTONOSUPPORT)
        return error_set(error, result,
                         "%s does not offer NFSv3; enable it on the server, or choose another "
                         "version",
                         host);
    if (result == -ECONNRESET || result == -EBADMSG || result == -EIO)
        return error_set(error, result,
                         "%s does not answer as an NFS server; check the address and the port",
                         host);
    if (refused && !rpc_has_reserved_port(nfs->rpc) &&
        (result == -EPERM || nfs->auth_error == RPC_AUTH_TOO_WEAK))
        return error_set(error, -EACCES, "%s insists on a reserved port for %s; %s", host,
                         address->path, RPC_RESERVED_PORT_CURE);
    if (refused)
        return error_set(error, -EACCES,
                         "%s refuses access to %s; allow this host and user, with sec=sys, in the "
                         "server's exports",
                         host, address->path);
    return error_set(error, result, "cannot open %s on %s: %s; check the export on the server",
                     address->path, host, strerror(-result));
}

static YIELDS int connect_nfs(struct mounting *mounting)
{
    struct nfs3 *nfs = mounting->nfs;
    uint16_t port = mounting->address->port;
    int result = connect_to(mounting, NFS_PROGRAM, NFS_V3, port ?: NFS_STANDARD_PORT, &nfs->rpc);
    if (result == -ECONNREFUSED && !port) {
        struct error first = *mounting->error;
        int other = ask_portmapper(mounting, NFS_PROGRAM, NFS_V3);
        *mounting->error = first;
        if (other > 0)
            result = connect_to(mounting, NFS_PROGRAM, NFS_V3, (uint16_t)other, &nfs->rpc);
    }
    if (result)
        return result;

    uint8_t none[1], room[NFS3_SMALL_REPLY];
    struct rpc_call call = RPC_CALL(NFS3_NULL, NULL, none, room);
    result = rpc_call(nfs->rpc, &call);
    if (result && result != -EACCES)
        return nfs3_explain(nfs, mounting->address, result, mounting->error);
    return 0;
}

static YIELDS int connect_mountd(struct mounting *mounting)
{
    const char *host = mounting->address->host;
    int port = mounting->address->mount_port ?: ask_portmapper(mounting, MOUNT_PROGRAM, MOUNT_V3);
    if (port < 0)
        return error_set(mounting->error, port,
                         "cannot ask the portmapper of %s (port 111) for NFSv3's mount service: "
                         "%s; open that port, or add mountport=N to the URL",
                         host, strerror(-port));
    if (!port)
        return error_set(mounting->error, -EPROTONOSUPPORT,
                         "%s runs no mount service, which NFSv3 needs; start it on the server, or "
                         "choose another version",
                         host);

    int result = connect_to(mounting, MOUNT_PROGRAM, MOUNT_V3, (uint16_t)port, &mounting->mountd);
    if (result)
        return error_set(mounting->error, result,
                         "cannot reach the mount service of %s on port %d: %s; check mountport, "
                         "and any firewall on the way",
                         host, port, strerror(-result));
    return 0;
}

/* Whether `path` is `top` or lies below it. */
static bool is_within(const char *path, const char *top)
{
    size_t length = strlen(top);
    while (length && top[length - 1] == '/')
        length--;
    return !strncmp(path, top, length) && (!path[length] || path[length] == '/');
}

struct export_list {
    bool known, covers_path;
    char text[200];
};

static void add_export(struct export_list *list, const char *path)
{
    static const char more[] = ", ...";
    char *end = list->text + strlen(list->text);
    if (strstr(list->text, more))
        return;
    if (strlen(list->text) + strlen(", ") + strlen(path) + sizeof(more) > sizeof(list->text))
        stpcpy(end, more);
    else
        stpcpy(stpcpy(end, list->text[0] ? ", " : ""), path);
}

static YIELDS void list_exports(struct mounting *mounting, struct export_list *list)
{
    AUTO_FREE uint8_t *room = must_calloc(1, EXPORT_LIST_ROOM);
    uint8_t none[1];
    struct rpc_call call = {
        .procedure = MOUNT3_EXPORT,
        .cred = mounting->cred,
        .args = xdr_out_over(none, 0),
        .sink = {.memory = room, .room = EXPORT_LIST_ROOM},
    };
    if (rpc_call(mounting->mountd, &call))
        return;
    char path[MNTPATHLEN + 1];
    while (mount_get_export(&call.results, path)) {
        list->covers_path |= is_within(mounting->address->path, path);
        add_export(list, path);
    }
    list->known = !call.results.failed && list->text[0];
}

/* Servers give the same answer for a path that is not exported and for a host they do not like. */
static YIELDS int explain_refusal(struct mounting *mounting, uint32_t status)
{
    const char *host = mounting->address->host, *path = mounting->address->path;
    struct export_list list = {0};
    list_exports(mounting, &list);
    if (list.known && !list.covers_path)
        return error_set(mounting->error, -ENOENT,
                         "%s does not export %s to this host; check the path and the server's "
                         "exports (it lists %s)",
                         host, path, list.text);
    if (status == MNT3ERR_NOENT)
        return error_set(mounting->error, -ENOENT, "%s has no %s; check the path", host, path);
    if (status != MNT3ERR_ACCES && status != MNT3ERR_PERM)
        return nfs3_explain(mounting->nfs, mounting->address, nfs3_error(status), mounting->error);
    return error_set(mounting->error, -EACCES,
                     "%s refuses access to %s; allow this host in the server's exports%s", host,
                     path,
                     rpc_has_reserved_port(mounting->mountd)
                         ? ""
                         : ", and if it insists on a reserved port, " RPC_RESERVED_PORT_CURE);
}

static YIELDS int ask_mountd(struct mounting *mounting, const char *path, struct mount_reply *reply)
{
    uint8_t args[MNTPATHLEN + 8], room[NFS3_SMALL_REPLY];
    struct rpc_call call = RPC_CALL(MOUNT3_MNT, mounting->cred, args, room);
    mount_put_path(&call.args, path);
    int result = rpc_call(mounting->mountd, &call);
    if (result == -EACCES) {
        mounting->nfs->auth_error = call.auth_error;
        return nfs3_explain(mounting->nfs, mounting->address, result, mounting->error);
    }
    if (!result)
        mount_get_reply(&call.results, reply);
    if (result || call.results.failed)
        return error_set(mounting->error, result ?: -EBADMSG,
                         "the mount service of %s does not answer properly: %s; check mountport",
                         mounting->address->host, strerror(result ? -result : EBADMSG));
    if (reply->status == MNT3_OK && !reply->takes_auth_sys)
        return error_set(mounting->error, -EACCES,
                         "%s offers %s only with Kerberos or the like; allow sec=sys on the export",
                         mounting->address->host, path);
    return 0;
}

/* Not every server lets a path below an export be mounted. Gives the length of the part that was.
 */
static YIELDS int mount_nearest(struct mounting *mounting)
{
    char path[sizeof(mounting->address->path)];
    memcpy(path, mounting->address->path, sizeof(path));
    uint32_t first_status = MNT3_OK;
    for (;;) {
        struct mount_reply reply = {0};
        int result = ask_mountd(mounting, path[0] ? path : "/", &reply);
        if (result)
            return result;
        if (reply.status == MNT3_OK) {
            mounting->nfs->root = reply.handle;
            return (int)strlen(path);
        }
        first_status = first_status ?: reply.status;
        char *slash = strrchr(path, '/');
        if (!slash)
            return explain_refusal(mounting, first_status);
        *slash = 0;
    }
}

static YIELDS int walk_down(struct mounting *mounting, const char *below)
{
    struct nfs3 *nfs = mounting->nfs;
    const struct nfs_address *address = mounting->address;
    AUTO_FREE char *copy = must_strdup(below);
    struct nfs3_reply reply;
    int result = 0;
    for (char *rest = copy, *part; !result && (part = strsep(&rest, "/"));) {
        if (!part[0])
            continue;
        struct nfs3_request request = {NFS3_LOOKUP, .name = nfs3_name(&nfs->root, part)};
        result = nfs3_call(nfs, mounting->cred, &request, &reply);
        if (!result)
            nfs->root = reply.entry.handle;
    }
    if (!result) {
        struct nfs3_request request = {NFS3_GETATTR, .object = nfs3_handle(&nfs->root)};
        result = nfs3_call(nfs, mounting->cred, &request, &reply);
    }

    if (result == -ENOENT)
        return error_set(mounting->error, result, "%s has no %s; check the path, or create it",
                         address->host, address->path);
    if (result == -ENOTDIR || (!result && !S_ISDIR(reply.entry.attr.mode)))
        return error_set(mounting->error, -ENOTDIR,
                         "%s on %s is not a directory; give a directory's own path, with no "
                         "symlink in it",
                         address->path, address->host);
    return result ? nfs3_explain(nfs, address, result, mounting->error) : 0;
}

int nfs3_mount(struct nfs3 *nfs, const struct nfs_address *address, const struct fs_cred *cred,
               struct error *error)
{
    struct mounting mounting = {nfs, address, cred, error, NULL};
    int result = connect_nfs(&mounting);
    if (!result)
        result = connect_mountd(&mounting);
    if (!result)
        result = mount_nearest(&mounting);
    rpc_close(mounting.mountd);
    return result < 0 ? result : walk_down(&mounting, address->path + result);
}
