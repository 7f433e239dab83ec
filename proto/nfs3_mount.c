#include "proto/nfs3_mount.h"

#include <netinet/in.h>

void portmap_put_getport(struct xdr_out *out, uint32_t program, uint32_t version)
{
    pmap2_mapping mapping = {.prog = program, .vers = version, .prot = IPPROTO_TCP};
    NFS3_ENCODE(out, zdr_pmap2_mapping, &mapping);
}

uint16_t portmap_get_port(struct xdr_in *in)
{
    uint32_t port = xdr_get_u32(in);
    if (port > UINT16_MAX)
        xdr_fail(in);
    return (uint16_t)port;
}

void mount_put_path(struct xdr_out *out, const char *path)
{
    dirpath text = (char *)path;
    NFS3_ENCODE(out, zdr_dirpath, &text);
}

void mount_get_reply(struct xdr_in *in, struct mount_reply *reply)
{
    reply->status = xdr_get_u32(in);
    if (reply->status != MNT3_OK)
        return;
    nfs3_get_handle(in, &reply->handle);

    /* An empty list says nothing, and a server that lists AUTH_NONE ignores what it is sent. */
    uint32_t count = xdr_get_u32(in);
    reply->takes_auth_sys = !count;
    for (; count && !in->failed; count--) {
        uint32_t flavor = xdr_get_u32(in);
        reply->takes_auth_sys |= flavor == AUTH_UNIX || flavor == AUTH_NONE;
    }
}

bool mount_get_export(struct xdr_in *in, char path[MNTPATHLEN + 1])
{
    if (!xdr_get_bool(in))
        return false;
    xdr_get_string(in, path, MNTPATHLEN + 1);
    while (xdr_get_bool(in))
        xdr_skip_opaque(in); /* who may mount it */
    return !in->failed;
}
