#include "proto/nfs4_reply.h"

#include <errno.h>
#include <fcntl.h>

#define CLIENT_CONFIRMED 0x80000000U

enum {
    CHANGE_INFO_SIZE = 20,
    STATEID_SIZE = 16,
};

enum delegation {
    DELEGATION_NONE,
    DELEGATION_READ,
    DELEGATION_WRITE,
    DELEGATION_NONE_BECAUSE,
};

enum {
    BECAUSE_CONTENDED = 1,
    BECAUSE_NO_RESOURCES = 2,
};

int nfs4_errno(uint32_t status)
{
    static const struct {
        uint16_t status, error;
    } table[] = {
        {NFS4_OK, 0},
        {NFS4ERR_NOENT, ENOENT},
        {NFS4ERR_PERM, EPERM},
        {NFS4ERR_NXIO, ENXIO},
        {NFS4ERR_ACCESS, EACCES},
        {NFS4ERR_EXIST, EEXIST},
        {NFS4ERR_XDEV, EXDEV},
        {NFS4ERR_NOTDIR, ENOTDIR},
        {NFS4ERR_ISDIR, EISDIR},
        {NFS4ERR_INVAL, EINVAL},
        {NFS4ERR_FBIG, EFBIG},
        {NFS4ERR_NOSPC, ENOSPC},
        {NFS4ERR_ROFS, EROFS},
        {NFS4ERR_MLINK, EMLINK},
        {NFS4ERR_NAMETOOLONG, ENAMETOOLONG},
        {NFS4ERR_NOTEMPTY, ENOTEMPTY},
        {NFS4ERR_DQUOT, EDQUOT},
        {NFS4ERR_STALE, ESTALE},
        {NFS4ERR_BADHANDLE, ESTALE},
        {NFS4ERR_FHEXPIRED, ESTALE},
        {NFS4ERR_NOTSUPP, EOPNOTSUPP},
        {NFS4ERR_BADTYPE, EOPNOTSUPP},
        {NFS4ERR_ATTRNOTSUPP, EOPNOTSUPP},
        {NFS4ERR_OP_ILLEGAL, EOPNOTSUPP},
        {NFS4ERR_UNION_NOTSUPP, EOPNOTSUPP},
        {NFS4ERR_OFFLOAD_NO_REQS, EOPNOTSUPP},
        {NFS4ERR_DENIED, EAGAIN},
        {NFS4ERR_DEADLOCK, EDEADLK},
        {NFS4ERR_LOCK_RANGE, ENOLCK},
        {NFS4ERR_LOCK_NOTSUPP, ENOLCK},
        {NFS4ERR_BAD_RANGE, EINVAL},
        {NFS4ERR_LOCKED, EACCES},
        {NFS4ERR_SHARE_DENIED, EACCES},
        {NFS4ERR_OPENMODE, EACCES},
        {NFS4ERR_WRONGSEC, EPERM},
        {NFS4ERR_MOVED, EREMOTE},
        {NFS4ERR_MINOR_VERS_MISMATCH, EPROTONOSUPPORT},
        {NFS4ERR_SYMLINK, ELOOP},
        {NFS4ERR_BADOWNER, EINVAL},
        {NFS4ERR_BADCHAR, EINVAL},
        {NFS4ERR_BADNAME, EINVAL},
        {NFS4ERR_WRONG_TYPE, EINVAL},
        {NFS4ERR_FILE_OPEN, EBUSY},
        {NFS4ERR_NOXATTR, ENODATA},
        {NFS4ERR_XATTR2BIG, E2BIG},
    };
    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        if (table[i].status == status)
            return -table[i].error;
    }
    return -EIO;
}

uint32_t nfs4_get_compound(struct xdr_in *in, uint32_t *ops)
{
    uint32_t status = xdr_get_u32(in);
    xdr_skip_opaque(in); /* the tag */
    *ops = xdr_get_u32(in);
    return status;
}

uint32_t nfs4_get_status(struct xdr_in *in, enum nfs4_op op)
{
    if (xdr_get_u32(in) != op)
        xdr_fail(in);
    return xdr_get_u32(in);
}

void nfs4_get_op(struct xdr_in *in, enum nfs4_op op)
{
    if (nfs4_get_status(in, op) != NFS4_OK)
        xdr_fail(in);
}

/* --- Clients and sessions --- */

void nfs4_get_exchange_id(struct xdr_in *in, struct nfs4_client_reply *out)
{
    nfs4_get_op(in, OP_EXCHANGE_ID);
    out->client = xdr_get_u64(in);
    out->sequence = xdr_get_u32(in);
    out->confirmed = xdr_get_u32(in) & CLIENT_CONFIRMED;
}

void nfs4_get_create_session(struct xdr_in *in, struct nfs4_sessionid *session,
                             struct nfs4_channel *channel)
{
    nfs4_get_op(in, OP_CREATE_SESSION);
    xdr_get_fixed(in, session, sizeof(*session));
    xdr_take(in, 12); /* sequence, flags and header padding */
    channel->request_max = xdr_get_u32(in);
    channel->reply_max = xdr_get_u32(in);
    channel->cached_max = xdr_get_u32(in);
    channel->ops_max = xdr_get_u32(in);
    channel->slots = xdr_get_u32(in);
}

uint32_t nfs4_get_sequence(struct xdr_in *in, struct nfs4_sequence_reply *out)
{
    uint32_t status = nfs4_get_status(in, OP_SEQUENCE);
    if (status != NFS4_OK)
        return status;
    xdr_get_fixed(in, &out->session, sizeof(out->session));
    out->sequence = xdr_get_u32(in);
    out->slot = xdr_get_u32(in);
    out->highest_slot = xdr_get_u32(in);
    out->target_slot = xdr_get_u32(in);
    out->flags = xdr_get_u32(in);
    return NFS4_OK;
}

uint32_t nfs4_get_test_stateid(struct xdr_in *in)
{
    nfs4_get_op(in, OP_TEST_STATEID);
    if (xdr_get_u32(in) != 1)
        xdr_fail(in);
    return xdr_get_u32(in);
}

/* --- Objects and names --- */

void nfs4_get_fh(struct xdr_in *in, struct fs_handle *out)
{
    nfs4_get_op(in, OP_GETFH);
    nfs4_get_handle(in, out);
}

uint32_t nfs4_get_access(struct xdr_in *in)
{
    nfs4_get_op(in, OP_ACCESS);
    uint32_t judged = xdr_get_u32(in);
    return xdr_get_u32(in) | ~judged; /* what the server cannot judge, it may yet allow */
}

void nfs4_get_setattr(struct xdr_in *in)
{
    nfs4_get_op(in, OP_SETATTR);
    nfs4_get_bitmap(in, true);
}

void nfs4_get_create(struct xdr_in *in)
{
    nfs4_get_op(in, OP_CREATE);
    xdr_take(in, CHANGE_INFO_SIZE);
    nfs4_get_bitmap(in, true);
}

void nfs4_get_name_change(struct xdr_in *in, enum nfs4_op op)
{
    nfs4_get_op(in, op);
    xdr_take(in, CHANGE_INFO_SIZE);
}

size_t nfs4_get_readlink(struct xdr_in *in, char out[FS_TARGET_MAX + 1])
{
    nfs4_get_op(in, OP_READLINK);
    return xdr_get_string(in, out, FS_TARGET_MAX + 1);
}

uint64_t nfs4_get_readdir(struct xdr_in *in)
{
    nfs4_get_op(in, OP_READDIR);
    return xdr_get_u64(in);
}

bool nfs4_get_dirent(struct xdr_in *in, struct nfs4_id_source *ids, struct nfs4_dirent *out,
                     bool *at_end)
{
    if (!xdr_get_bool(in)) {
        *at_end = xdr_get_bool(in);
        return false;
    }
    out->cookie = xdr_get_u64(in);
    if (out->cookie <= 2) /* reserved; to resume at one would start the listing again */
        xdr_fail(in);
    size_t size;
    const char *name = (const char *)xdr_get_opaque(in, SIZE_MAX, &size);
    if (fs_check_name(name, size))
        size = 0;
    memcpy(out->name, name, size);
    out->name[size] = '\0';
    nfs4_get_attrs(in, ids, &out->attrs);
    *at_end = false;
    return !in->failed;
}

const uint8_t *nfs4_get_getxattr(struct xdr_in *in, size_t *size)
{
    nfs4_get_op(in, OP_GETXATTR);
    return xdr_get_opaque(in, FS_XATTR_MAX, size);
}

void nfs4_get_listxattrs(struct xdr_in *in, struct nfs4_xattr_list *list)
{
    const size_t prefix = strlen(NFS4_XATTR_PREFIX);
    char name[FS_NAME_MAX + 1] = NFS4_XATTR_PREFIX;

    nfs4_get_op(in, OP_LISTXATTRS);
    list->cookie = xdr_get_u64(in);
    for (uint32_t count = xdr_get_u32(in); count && !in->failed; count--) {
        size_t size = prefix + xdr_get_string(in, name + prefix, sizeof(name) - prefix) + 1;
        if (list->size + size <= list->room)
            memcpy(list->names + list->size, name, size);
        list->size += size;
    }
    list->at_end = xdr_get_bool(in);
}

/* --- Opens, locks and data --- */

static void get_stateid(struct xdr_in *in, struct nfs4_stateid *out)
{
    xdr_get_u32(in);
    xdr_get_fixed(in, out, sizeof(*out));
}

/* None is asked for, and without a back channel none may be granted. */
static void skip_delegation(struct xdr_in *in)
{
    uint32_t kind = xdr_get_u32(in);
    if (kind == DELEGATION_NONE_BECAUSE) {
        uint32_t reason = xdr_get_u32(in);
        if (reason == BECAUSE_CONTENDED || reason == BECAUSE_NO_RESOURCES)
            xdr_get_bool(in);
    } else if (kind == DELEGATION_READ || kind == DELEGATION_WRITE) {
        xdr_take(in, STATEID_SIZE + 4);
        if (kind == DELEGATION_WRITE)
            xdr_take(in, 12); /* the space limit */
        xdr_take(in, 12);     /* an access control entry, */
        xdr_skip_opaque(in);  /* and whom it is for */
    } else if (kind != DELEGATION_NONE) {
        xdr_fail(in);
    }
}

void nfs4_get_open(struct xdr_in *in, struct nfs4_stateid *out)
{
    nfs4_get_op(in, OP_OPEN);
    get_stateid(in, out);
    xdr_take(in, CHANGE_INFO_SIZE + 4); /* and flags */
    nfs4_get_bitmap(in, true);
    skip_delegation(in);
}

void nfs4_get_lock(struct xdr_in *in, struct nfs4_stateid *out)
{
    nfs4_get_op(in, OP_LOCK);
    get_stateid(in, out);
}

void nfs4_get_conflict(struct xdr_in *in, struct fs_lock *out)
{
    if (nfs4_get_status(in, OP_LOCKT) != NFS4ERR_DENIED)
        xdr_fail(in);
    uint64_t start = xdr_get_u64(in);
    uint64_t length = xdr_get_u64(in);
    uint32_t type = xdr_get_u32(in);

    *out = (struct fs_lock){.start = MIN(start, FS_OFFSET_MAX), .end = FS_OFFSET_MAX};
    if (length && length <= FS_OFFSET_MAX - out->start)
        out->end = out->start + length - 1;
    out->type = type == NFS4_READ_LOCK || type == NFS4_READ_LOCK_WAITING ? F_RDLCK : F_WRLCK;
}

bool nfs4_find_read_data(struct xdr_in *in)
{
    struct nfs4_sequence_reply sequence;
    uint32_t ops;
    nfs4_get_compound(in, &ops);
    if (nfs4_get_sequence(in, &sequence) != NFS4_OK)
        return false;
    nfs4_get_op(in, OP_PUTFH);
    nfs4_get_op(in, OP_READ);
    xdr_get_bool(in);
    return !in->failed;
}

uint32_t nfs4_get_read(struct xdr_in *in, bool *at_end)
{
    nfs4_get_op(in, OP_READ);
    *at_end = xdr_get_bool(in);
    return xdr_get_u32(in);
}

static void get_stability(struct xdr_in *in, struct nfs4_write_reply *out)
{
    out->stable = xdr_get_u32(in) == NFS4_FILE_SYNC;
    out->verifier = xdr_get_u64(in);
}

void nfs4_get_write(struct xdr_in *in, struct nfs4_write_reply *out)
{
    nfs4_get_op(in, OP_WRITE);
    out->size = xdr_get_u32(in);
    get_stability(in, out);
}

uint64_t nfs4_get_commit(struct xdr_in *in)
{
    nfs4_get_op(in, OP_COMMIT);
    return xdr_get_u64(in);
}

uint64_t nfs4_get_seek(struct xdr_in *in, bool *at_end)
{
    nfs4_get_op(in, OP_SEEK);
    *at_end = xdr_get_bool(in);
    uint64_t offset = xdr_get_u64(in);
    if (offset > FS_OFFSET_MAX)
        xdr_fail(in);
    return in->failed ? 0 : offset;
}

void nfs4_get_copy(struct xdr_in *in, struct nfs4_write_reply *out)
{
    nfs4_get_op(in, OP_COPY);
    if (xdr_get_u32(in)) /* it goes on in the background, which was not allowed */
        xdr_fail(in);
    out->size = xdr_get_u64(in);
    get_stability(in, out);
    xdr_take(in, 8); /* how it was done */
}
