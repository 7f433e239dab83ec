#include "proto/nfs3.h"

#include <sys/stat.h>

ZDR nfs3_zdr_out(const struct xdr_out *out)
{
    ZDR zdr;
    zdrmem_create(&zdr, (char *)out->at, (uint32_t)(out->end - out->at), ZDR_ENCODE);
    return zdr;
}

void nfs3_zdr_put(struct xdr_out *out, ZDR *zdr, bool encoded)
{
    xdr_reserve(out, encoded ? zdr_getpos(zdr) : SIZE_MAX);
}

nfs_fh3 nfs3_handle(const struct fs_handle *handle)
{
    return (nfs_fh3){{handle->size, (char *)handle->bytes}};
}

diropargs3 nfs3_name(const struct fs_handle *dir, const char *name)
{
    return (diropargs3){nfs3_handle(dir), (char *)name};
}

/* The protocol counts seconds from 1970 in 32 bits. Like a local file system, take the nearest. */
static time_how put_time(bool wanted, const struct timespec *time, nfstime3 *out)
{
    if (!wanted)
        return DONT_CHANGE;
    if (time->tv_nsec == UTIME_NOW)
        return SET_TO_SERVER_TIME;
    if (time->tv_sec < 0)
        *out = (nfstime3){0, 0};
    else if (time->tv_sec > UINT32_MAX)
        *out = (nfstime3){UINT32_MAX, 0};
    else
        *out = (nfstime3){(uint32_t)time->tv_sec, (uint32_t)time->tv_nsec};
    return SET_TO_CLIENT_TIME;
}

sattr3 nfs3_change(const struct fs_change *change)
{
    unsigned set = change->set;
    sattr3 out = {
        .mode = {(set & FS_SET_MODE) != 0, {change->mode & ALLPERMS}},
        .uid = {(set & FS_SET_UID) != 0, {change->uid}},
        .gid = {(set & FS_SET_GID) != 0, {change->gid}},
        .size = {(set & FS_SET_SIZE) != 0, {change->size}},
    };
    out.atime.set_it = put_time(set & FS_SET_ATIME, &change->atime, &out.atime.set_atime_u.atime);
    out.mtime.set_it = put_time(set & FS_SET_MTIME, &change->mtime, &out.mtime.set_mtime_u.mtime);
    return out;
}

static bool encode(ZDR *zdr, struct nfs3_request *request)
{
    switch (request->procedure) {
    case NFS3_NULL:
        return true;
    case NFS3_LOOKUP:
    case NFS3_REMOVE:
    case NFS3_RMDIR:
        return zdr_diropargs3(zdr, &request->name);
    case NFS3_SETATTR:
        return zdr_SETATTR3args(zdr, &request->setattr);
    case NFS3_ACCESS:
        return zdr_ACCESS3args(zdr, &request->access);
    case NFS3_CREATE:
        return zdr_CREATE3args(zdr, &request->create);
    case NFS3_MKDIR:
        return zdr_MKDIR3args(zdr, &request->mkdir);
    case NFS3_SYMLINK:
        return zdr_SYMLINK3args(zdr, &request->symlink);
    case NFS3_MKNOD:
        return zdr_MKNOD3args(zdr, &request->mknod);
    case NFS3_RENAME:
        return zdr_RENAME3args(zdr, &request->rename);
    case NFS3_LINK:
        return zdr_LINK3args(zdr, &request->link);
    case NFS3_READDIR:
        return zdr_READDIR3args(zdr, &request->readdir);
    case NFS3_READDIRPLUS:
        return zdr_READDIRPLUS3args(zdr, &request->readdirplus);
    case NFS3_COMMIT:
        return zdr_COMMIT3args(zdr, &request->commit);
    default:
        return zdr_nfs_fh3(zdr, &request->object);
    }
}

void nfs3_put_request(struct xdr_out *out, struct nfs3_request *request)
{
    NFS3_ENCODE(out, encode, request);
}

void nfs3_put_read(struct xdr_out *out, const struct fs_handle *handle, uint64_t offset,
                   uint32_t count)
{
    xdr_put_opaque(out, handle->bytes, handle->size);
    xdr_put_u64(out, offset);
    xdr_put_u32(out, count);
}

void nfs3_put_write(struct xdr_out *out, const struct fs_handle *handle, uint64_t offset,
                    uint32_t count, bool stable)
{
    nfs3_put_read(out, handle, offset, count);
    xdr_put_u32(out, stable ? FILE_SYNC : UNSTABLE);
    xdr_put_u32(out, count);
}
