#include "proto/nfs3.h"

#include <errno.h>
#include <sys/stat.h>

#define ATTR_SIZE 84
#define ATTR_BEFORE_SIZE 24

/* Only for codecs made of integers: see the header. */
#define DECODE(in, codec, value)                                                                   \
    do {                                                                                           \
        ZDR zdr;                                                                                   \
        zdrmem_create(&zdr, (char *)(in)->at, (uint32_t)xdr_left(in), ZDR_DECODE);                 \
        bool decoded = codec(&zdr, value);                                                         \
        xdr_take(in, decoded ? zdr_getpos(&zdr) : SIZE_MAX);                                       \
    } while (0)

int nfs3_error(uint32_t status)
{
    static const struct {
        uint32_t status;
        int error;
    } errors[] = {
        {NFS3_OK, 0},
        {NFS3ERR_PERM, EPERM},
        {NFS3ERR_NOENT, ENOENT},
        {NFS3ERR_NXIO, ENXIO},
        {NFS3ERR_ACCES, EACCES},
        {NFS3ERR_EXIST, EEXIST},
        {NFS3ERR_XDEV, EXDEV},
        {NFS3ERR_NODEV, ENODEV},
        {NFS3ERR_NOTDIR, ENOTDIR},
        {NFS3ERR_ISDIR, EISDIR},
        {NFS3ERR_INVAL, EINVAL},
        {NFS3ERR_FBIG, EFBIG},
        {NFS3ERR_NOSPC, ENOSPC},
        {NFS3ERR_ROFS, EROFS},
        {NFS3ERR_MLINK, EMLINK},
        {NFS3ERR_NAMETOOLONG, ENAMETOOLONG},
        {NFS3ERR_NOTEMPTY, ENOTEMPTY},
        {NFS3ERR_DQUOT, EDQUOT},
        {NFS3ERR_STALE, ESTALE},
        {NFS3ERR_REMOTE, EREMOTE},
        {NFS3ERR_BADHANDLE, ESTALE},
        {NFS3ERR_NOTSUPP, EOPNOTSUPP},
        {NFS3ERR_BADTYPE, EPERM},
    };
    for (size_t i = 0; i < ARRAY_LEN(errors); i++) {
        if (errors[i].status == status)
            return -errors[i].error;
    }
    return -EIO;
}

static struct timespec from_time(nfstime3 time)
{
    return (struct timespec){time.seconds, (long)MIN(time.nseconds, SECOND - 1)};
}

static void from_attr(struct xdr_in *in, const fattr3 *attr, struct fs_attr *out)
{
    static const uint32_t types[] = {
        [NF3REG] = S_IFREG, [NF3DIR] = S_IFDIR,   [NF3BLK] = S_IFBLK,  [NF3CHR] = S_IFCHR,
        [NF3LNK] = S_IFLNK, [NF3SOCK] = S_IFSOCK, [NF3FIFO] = S_IFIFO,
    };
    uint32_t type = (uint32_t)attr->type < ARRAY_LEN(types) ? types[attr->type] : 0;
    if (!type || attr->size > FS_OFFSET_MAX)
        xdr_fail(in);
    bool device = type == S_IFBLK || type == S_IFCHR;
    uint64_t ctime = (uint64_t)attr->ctime.seconds << 32 | attr->ctime.nseconds;
    *out = (struct fs_attr){
        .fsid = attr->fsid,
        .fileid = attr->fileid,
        /* The size tells of an append that a coarse clock misses. */
        .change = ctime ^ attr->size * 0x9e3779b97f4a7c15,
        .size = attr->size,
        .used = attr->used,
        .atime = from_time(attr->atime),
        .mtime = from_time(attr->mtime),
        .ctime = from_time(attr->ctime),
        .mode = type | (attr->mode & ALLPERMS),
        .nlink = attr->nlink,
        .uid = attr->uid,
        .gid = attr->gid,
        .rdev_major = device ? attr->rdev.specdata1 : 0,
        .rdev_minor = device ? attr->rdev.specdata2 : 0,
    };
}

static bool get_attr(struct xdr_in *in, struct fs_attr *out)
{
    fattr3 attr = {0};
    DECODE(in, zdr_fattr3, &attr);
    from_attr(in, &attr, out);
    return !in->failed;
}

static bool get_optional_attr(struct xdr_in *in, struct fs_attr *out)
{
    return xdr_get_bool(in) && get_attr(in, out);
}

static void skip_optional(struct xdr_in *in, size_t size)
{
    if (xdr_get_bool(in))
        xdr_take(in, size);
}

static void skip_before_and_after(struct xdr_in *in)
{
    skip_optional(in, ATTR_BEFORE_SIZE);
    skip_optional(in, ATTR_SIZE);
}

void nfs3_get_handle(struct xdr_in *in, struct fs_handle *handle)
{
    size_t size;
    const uint8_t *bytes = xdr_get_opaque(in, NFS3_FHSIZE, &size);
    if (!size)
        xdr_fail(in);
    handle->size = (uint8_t)size;
    memcpy(handle->bytes, bytes, size);
}

static bool get_optional_handle(struct xdr_in *in, struct fs_handle *handle)
{
    if (!xdr_get_bool(in))
        return false;
    nfs3_get_handle(in, handle);
    return !in->failed;
}

/* The change has been made, so damage here is no reason to report a failure. */
static void get_dir_attr(struct xdr_in rest, struct nfs3_reply *reply)
{
    skip_optional(&rest, ATTR_BEFORE_SIZE);
    reply->has_dir_attr = get_optional_attr(&rest, &reply->dir_attr);
}

static void get_read(struct xdr_in *in, struct nfs3_reply *reply)
{
    skip_optional(in, ATTR_SIZE);
    reply->read.count = xdr_get_u32(in);
    reply->read.eof = xdr_get_bool(in);
    if (xdr_get_u32(in) != reply->read.count)
        xdr_fail(in);
}

bool nfs3_find_read_data(struct xdr_in *in)
{
    if (xdr_get_u32(in) != NFS3_OK)
        return false;
    skip_optional(in, ATTR_SIZE);
    xdr_take(in, 8); /* count and eof */
    return !in->failed;
}

static void get_write(struct xdr_in *in, struct nfs3_reply *reply)
{
    skip_before_and_after(in);
    reply->write.count = xdr_get_u32(in);
    reply->write.stable = xdr_get_u32(in) == FILE_SYNC;
    reply->write.verifier = xdr_get_u64(in);
}

static void get_target(struct xdr_in *in, struct nfs3_reply *reply)
{
    skip_optional(in, ATTR_SIZE);
    reply->target.text = (const char *)xdr_get_opaque(in, FS_TARGET_MAX, &reply->target.length);
    if (memchr(reply->target.text, 0, reply->target.length))
        xdr_fail(in);
}

/* Walks the entries once, so that nobody acts on the first half of a damaged list. */
static void get_listing(struct xdr_in *in, bool plus, struct nfs3_reply *reply)
{
    skip_optional(in, ATTR_SIZE);
    xdr_get_fixed(in, reply->listing.verifier, sizeof(reply->listing.verifier));
    reply->listing.entries = *in;
    struct nfs3_dirent dirent;
    bool eof;
    while (nfs3_get_dirent(in, plus, &dirent, &eof))
        continue;
}

static void get_space(struct xdr_in *in, struct nfs3_reply *reply)
{
    FSSTAT3resok stat = {0};
    DECODE(in, zdr_FSSTAT3resok, &stat);
    reply->space = (struct fs_space){
        .total_bytes = stat.tbytes,
        .free_bytes = stat.fbytes,
        .available_bytes = stat.abytes,
        .total_files = stat.tfiles,
        .free_files = stat.afiles,
    };
}

static void get_limits(struct xdr_in *in, struct nfs3_reply *reply)
{
    FSINFO3resok info = {0};
    DECODE(in, zdr_FSINFO3resok, &info);
    reply->limits.read_max = info.rtmax;
    reply->limits.write_max = info.wtmax;
    if (!info.rtmax || !info.wtmax)
        xdr_fail(in);
}

static void get_name_max(struct xdr_in *in, struct nfs3_reply *reply)
{
    PATHCONF3resok conf = {0};
    DECODE(in, zdr_PATHCONF3resok, &conf);
    reply->name_max = conf.name_max;
}

static void get_results(struct xdr_in *in, uint32_t procedure, struct nfs3_reply *reply)
{
    struct fs_attr *attr = &reply->entry.attr;
    switch (procedure) {
    case NFS3_GETATTR:
        reply->has_attr = get_attr(in, attr);
        break;
    case NFS3_SETATTR:
        skip_optional(in, ATTR_BEFORE_SIZE);
        reply->has_attr = get_optional_attr(in, attr);
        break;
    case NFS3_LOOKUP:
        nfs3_get_handle(in, &reply->entry.handle);
        reply->has_handle = true;
        reply->has_attr = get_optional_attr(in, attr);
        break;
    case NFS3_ACCESS:
        reply->has_attr = get_optional_attr(in, attr);
        reply->access = xdr_get_u32(in);
        break;
    case NFS3_CREATE:
    case NFS3_MKDIR:
    case NFS3_SYMLINK:
    case NFS3_MKNOD:
        reply->has_handle = get_optional_handle(in, &reply->entry.handle);
        reply->has_attr = get_optional_attr(in, attr);
        get_dir_attr(*in, reply);
        break;
    case NFS3_LINK:
        reply->has_attr = get_optional_attr(in, attr);
        get_dir_attr(*in, reply);
        break;
    case NFS3_REMOVE:
        get_dir_attr(*in, reply);
        break;
    case NFS3_READLINK:
        get_target(in, reply);
        break;
    case NFS3_READ:
        get_read(in, reply);
        break;
    case NFS3_WRITE:
        get_write(in, reply);
        break;
    case NFS3_COMMIT:
        skip_before_and_after(in);
        reply->write.verifier = xdr_get_u64(in);
        break;
    case NFS3_READDIR:
    case NFS3_READDIRPLUS:
        get_listing(in, procedure == NFS3_READDIRPLUS, reply);
        break;
    case NFS3_FSSTAT:
        get_space(in, reply);
        break;
    case NFS3_FSINFO:
        get_limits(in, reply);
        break;
    case NFS3_PATHCONF:
        get_name_max(in, reply);
        break;
    default: /* nothing that RMDIR and RENAME tell is used */
        break;
    }
}

bool nfs3_get_reply(struct xdr_in *in, uint32_t procedure, struct nfs3_reply *reply)
{
    reply->has_handle = reply->has_attr = reply->has_dir_attr = false;
    reply->status = procedure == NFS3_NULL ? NFS3_OK : xdr_get_u32(in);
    if (reply->status == NFS3_OK)
        get_results(in, procedure, reply);
    return !in->failed;
}

bool nfs3_get_dirent(struct xdr_in *in, bool plus, struct nfs3_dirent *dirent, bool *eof)
{
    if (!xdr_get_bool(in)) {
        *eof = xdr_get_bool(in);
        return false;
    }
    *eof = false;
    dirent->fileid = xdr_get_u64(in);

    size_t length;
    const uint8_t *name = xdr_get_opaque(in, xdr_left(in), &length);
    if (length > FS_NAME_MAX || memchr(name, '/', length) || memchr(name, 0, length))
        length = 0;
    memcpy(dirent->name, name, length);
    dirent->name[length] = 0;

    dirent->cookie = xdr_get_u64(in);
    if (!dirent->cookie)
        xdr_fail(in);
    dirent->has_attr = plus && get_optional_attr(in, &dirent->entry.attr);
    dirent->has_handle = plus && get_optional_handle(in, &dirent->entry.handle);
    return !in->failed;
}
