/* How an NFSv3 client finds its way in: the portmapper (RFC 1833) and MOUNT (RFC 1813). */
#pragma once

#include "proto/nfs3.h"

#include <nfsc/libnfs-raw-mount.h>
#include <nfsc/libnfs-raw-portmap.h>

struct mount_reply {
    uint32_t status; /* the rest is set only with MNT3_OK */
    struct fs_handle handle;
    bool takes_auth_sys;
};

/* Asks for a TCP port. The answer is 0 for a program that is not there. */
void portmap_put_getport(struct xdr_out *out, uint32_t program, uint32_t version);
uint16_t portmap_get_port(struct xdr_in *in);

void mount_put_path(struct xdr_out *out, const char *path);
void mount_get_reply(struct xdr_in *in, struct mount_reply *reply);

/* The next path in a reply to EXPORT. False after the last one, and when `in` fails. */
bool mount_get_export(struct xdr_in *in, char path[MNTPATHLEN + 1]);
