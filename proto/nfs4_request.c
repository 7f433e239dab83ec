#include "proto/nfs4_request.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

enum {
    OP_COUNT_AT = 8, /* after an empty tag and the minor version */
    SEQUENCE_ARGS_SIZE = sizeof(struct nfs4_sessionid) + 16,
    USE_NON_PNFS = 0x10000,
    WANT_NO_DELEGATION = 0x400,
    CREATE_GUARDED = 1,
    CALLBACK_PROGRAM = 0x40000000,
};

_Static_assert(FS_READ == 1 && FS_WRITE == 2, "enum fs_access doubles as OPEN's share_access");

static const struct nfs4_stateid anonymous;

void nfs4_request_begin(struct nfs4_request *request, void *memory, size_t size, unsigned minor)
{
    *request = (struct nfs4_request){.xdr = xdr_out_over(memory, size)};
    xdr_put_u32(&request->xdr, 0);
    xdr_put_u32(&request->xdr, minor);
    xdr_put_u32(&request->xdr, 0);
}

static struct xdr_out *add(struct nfs4_request *request, enum nfs4_op op)
{
    xdr_put_u32(&request->xdr, op);
    if (!request->xdr.failed)
        xdr_store_u32(request->xdr.start + OP_COUNT_AT, ++request->ops);
    return &request->xdr;
}

static void put_stateid(struct nfs4_request *request, const struct nfs4_stateid *id)
{
    xdr_put_u32(&request->xdr, 0);
    uint8_t *place = xdr_reserve(&request->xdr, sizeof(*id));
    if (!place)
        return;
    memcpy(place, id, sizeof(*id));
    if (!request->stateids[1])
        request->stateids[request->stateids[0] ? 1 : 0] = place;
}

void nfs4_set_stateid(struct nfs4_request *request, unsigned index, const struct nfs4_stateid *id)
{
    if (request->stateids[index])
        memcpy(request->stateids[index], id, sizeof(*id));
}

void nfs4_put_op(struct nfs4_request *request, enum nfs4_op op)
{
    add(request, op);
}

void nfs4_put_named(struct nfs4_request *request, enum nfs4_op op, const char *name)
{
    xdr_put_string(add(request, op), name);
}

/* --- Attributes --- */

static void put_bitmap(struct xdr_out *out, uint64_t attrs)
{
    xdr_put_u32(out, 2);
    xdr_put_u32(out, (uint32_t)attrs);
    xdr_put_u32(out, (uint32_t)(attrs >> 32));
}

static void put_id(struct xdr_out *out, uint32_t id)
{
    char text[16];
    snprintf(text, sizeof(text), "%u", id);
    xdr_put_string(out, text);
}

static void put_new_time(struct xdr_out *out, struct timespec time)
{
    xdr_put_u32(out, time.tv_nsec != UTIME_NOW);
    if (time.tv_nsec == UTIME_NOW)
        return;
    xdr_put_u64(out, (uint64_t)time.tv_sec);
    xdr_put_u32(out, (uint32_t)time.tv_nsec);
}

static void put_change(struct xdr_out *out, const struct fs_change *change)
{
    uint8_t memory[96];
    struct xdr_out values = xdr_out_over(memory, sizeof(memory));
    uint64_t attrs = 0;

    if (change->set & FS_SET_SIZE) {
        attrs |= ATTR_BIT(SIZE);
        xdr_put_u64(&values, change->size);
    }
    if (change->set & FS_SET_MODE) {
        attrs |= ATTR_BIT(MODE);
        xdr_put_u32(&values, change->mode & ALLPERMS);
    }
    if (change->set & FS_SET_UID) {
        attrs |= ATTR_BIT(OWNER);
        put_id(&values, change->uid);
    }
    if (change->set & FS_SET_GID) {
        attrs |= ATTR_BIT(OWNER_GROUP);
        put_id(&values, change->gid);
    }
    if (change->set & FS_SET_ATIME) {
        attrs |= ATTR_BIT(TIME_ACCESS_SET);
        put_new_time(&values, change->atime);
    }
    if (change->set & FS_SET_MTIME) {
        attrs |= ATTR_BIT(TIME_MODIFY_SET);
        put_new_time(&values, change->mtime);
    }
    put_bitmap(out, attrs);
    xdr_put_opaque(out, memory, xdr_out_size(&values));
}

/* --- Clients and sessions --- */

void nfs4_put_exchange_id(struct nfs4_request *request, const char *name, uint64_t verifier)
{
    struct xdr_out *out = add(request, OP_EXCHANGE_ID);
    xdr_put_u64(out, verifier);
    xdr_put_string(out, name);
    xdr_put_u32(out, USE_NON_PNFS);
    xdr_put_u32(out, 0); /* no state protection */
    xdr_put_u32(out, 0); /* no implementation name */
}

static void put_channel(struct xdr_out *out, const struct nfs4_channel *channel)
{
    xdr_put_u32(out, 0); /* no header padding */
    xdr_put_u32(out, channel->request_max);
    xdr_put_u32(out, channel->reply_max);
    xdr_put_u32(out, channel->cached_max);
    xdr_put_u32(out, channel->ops_max);
    xdr_put_u32(out, channel->slots);
    xdr_put_u32(out, 0); /* no RDMA */
}

void nfs4_put_create_session(struct nfs4_request *request, uint64_t client, uint32_t sequence,
                             const struct nfs4_channel *wanted)
{
    /* Never connected, but servers check that it would be usable. */
    static const struct nfs4_channel back = {4096, 4096, 0, 2, 1};
    struct xdr_out *out = add(request, OP_CREATE_SESSION);
    xdr_put_u64(out, client);
    xdr_put_u32(out, sequence);
    xdr_put_u32(out, 0); /* flags */
    put_channel(out, wanted);
    put_channel(out, &back);
    xdr_put_u32(out, CALLBACK_PROGRAM);
    xdr_put_u32(out, 1); /* one flavor for callbacks: */
    xdr_put_u32(out, 0); /* AUTH_NONE */
}

void nfs4_put_bind_connection(struct nfs4_request *request, const struct nfs4_sessionid *session)
{
    struct xdr_out *out = add(request, OP_BIND_CONN_TO_SESSION);
    xdr_put_fixed(out, session, sizeof(*session));
    xdr_put_u32(out, 1);     /* for our calls, not the server's */
    xdr_put_u32(out, false); /* no RDMA */
}

void nfs4_put_destroy_session(struct nfs4_request *request, const struct nfs4_sessionid *session)
{
    xdr_put_fixed(add(request, OP_DESTROY_SESSION), session, sizeof(*session));
}

void nfs4_put_destroy_client(struct nfs4_request *request, uint64_t client)
{
    xdr_put_u64(add(request, OP_DESTROY_CLIENTID), client);
}

void nfs4_put_sequence(struct nfs4_request *request)
{
    request->sequence = xdr_reserve(add(request, OP_SEQUENCE), SEQUENCE_ARGS_SIZE);
}

void nfs4_set_sequence(struct nfs4_request *request, const struct nfs4_sessionid *session,
                       const struct nfs4_slot_use *use)
{
    if (!request->sequence)
        return;
    struct xdr_out out = xdr_out_over(request->sequence, SEQUENCE_ARGS_SIZE);
    xdr_put_fixed(&out, session, sizeof(*session));
    xdr_put_u32(&out, use->sequence);
    xdr_put_u32(&out, use->slot);
    xdr_put_u32(&out, use->highest_slot);
    xdr_put_u32(&out, use->cache);
}

void nfs4_put_reclaim_complete(struct nfs4_request *request)
{
    xdr_put_u32(add(request, OP_RECLAIM_COMPLETE), false); /* for every file system */
}

void nfs4_put_test_stateid(struct nfs4_request *request, const struct nfs4_stateid *id)
{
    xdr_put_u32(add(request, OP_TEST_STATEID), 1);
    put_stateid(request, id);
}

void nfs4_put_free_stateid(struct nfs4_request *request, const struct nfs4_stateid *id)
{
    add(request, OP_FREE_STATEID);
    put_stateid(request, id);
}

/* --- Objects and names --- */

void nfs4_put_fh(struct nfs4_request *request, const struct fs_handle *handle)
{
    xdr_put_opaque(add(request, OP_PUTFH), handle->bytes, MIN(handle->size, FS_HANDLE_MAX));
}

void nfs4_put_access(struct nfs4_request *request, uint32_t rights)
{
    xdr_put_u32(add(request, OP_ACCESS), rights);
}

void nfs4_put_getattr(struct nfs4_request *request, uint64_t attrs)
{
    put_bitmap(add(request, OP_GETATTR), attrs);
}

void nfs4_put_setattr(struct nfs4_request *request, const struct fs_change *change)
{
    struct xdr_out *out = add(request, OP_SETATTR);
    put_stateid(request, &anonymous);
    put_change(out, change);
}

void nfs4_put_setacl(struct nfs4_request *request, uint32_t size)
{
    struct xdr_out *out = add(request, OP_SETATTR);
    put_stateid(request, &anonymous);
    put_bitmap(out, ATTR_BIT(ACL));
    xdr_put_u32(out, size);
}

void nfs4_put_verify_directory(struct nfs4_request *request, bool expected)
{
    struct xdr_out *out = add(request, expected ? OP_VERIFY : OP_NVERIFY);
    put_bitmap(out, ATTR_BIT(TYPE));
    xdr_put_u32(out, 4);
    xdr_put_u32(out, NF4DIR);
}

void nfs4_put_create(struct nfs4_request *request, const char *name, const struct fs_new *what,
                     const struct fs_change *attrs)
{
    struct xdr_out *out = add(request, OP_CREATE);
    if (S_ISLNK(what->mode)) {
        xdr_put_u32(out, NF4LNK);
        xdr_put_string(out, what->target);
    } else if (S_ISBLK(what->mode) || S_ISCHR(what->mode)) {
        xdr_put_u32(out, S_ISBLK(what->mode) ? NF4BLK : NF4CHR);
        xdr_put_u32(out, what->rdev_major);
        xdr_put_u32(out, what->rdev_minor);
    } else if (S_ISDIR(what->mode)) {
        xdr_put_u32(out, NF4DIR);
    } else {
        xdr_put_u32(out, S_ISSOCK(what->mode) ? NF4SOCK : NF4FIFO);
    }
    xdr_put_string(out, name);
    put_change(out, attrs);
}

void nfs4_put_rename(struct nfs4_request *request, const char *from, const char *to)
{
    nfs4_put_named(request, OP_RENAME, from);
    xdr_put_string(&request->xdr, to);
}

void nfs4_put_readdir(struct nfs4_request *request, uint64_t cookie, uint64_t verifier,
                      uint32_t size, uint64_t attrs)
{
    struct xdr_out *out = add(request, OP_READDIR);
    xdr_put_u64(out, cookie);
    xdr_put_u64(out, verifier);
    xdr_put_u32(out, size); /* for names and cookies */
    xdr_put_u32(out, size); /* for everything */
    put_bitmap(out, attrs);
}

void nfs4_put_setxattr(struct nfs4_request *request, enum nfs4_xattr_mode mode, const char *name,
                       uint32_t size)
{
    struct xdr_out *out = add(request, OP_SETXATTR);
    xdr_put_u32(out, mode);
    xdr_put_string(out, name);
    xdr_put_u32(out, size);
}

void nfs4_put_listxattrs(struct nfs4_request *request, uint64_t cookie, uint32_t size)
{
    struct xdr_out *out = add(request, OP_LISTXATTRS);
    xdr_put_u64(out, cookie);
    xdr_put_u32(out, size);
}

/* --- Opens and locks. Sessions leave their sequence numbers unused. --- */

static void put_owner(struct xdr_out *out, const struct nfs4_owner *owner)
{
    xdr_put_u64(out, owner->client);
    xdr_put_u32(out, sizeof(owner->number));
    xdr_put_u64(out, owner->number);
}

static struct xdr_out *begin_open(struct nfs4_request *request, const struct nfs4_owner *owner,
                                  unsigned access, bool create)
{
    struct xdr_out *out = add(request, OP_OPEN);
    xdr_put_u32(out, 0);
    xdr_put_u32(out, access | WANT_NO_DELEGATION);
    xdr_put_u32(out, 0); /* others are denied nothing */
    put_owner(out, owner);
    xdr_put_u32(out, create);
    return out;
}

void nfs4_put_open(struct nfs4_request *request, const struct nfs4_owner *owner, unsigned access,
                   enum nfs4_claim claim)
{
    struct xdr_out *out = begin_open(request, owner, access, false);
    xdr_put_u32(out, claim);
    if (claim == NFS4_CLAIM_PREVIOUS)
        xdr_put_u32(out, 0); /* there was no delegation */
}

void nfs4_put_open_new(struct nfs4_request *request, const struct nfs4_owner *owner,
                       unsigned access, const char *name, const struct fs_change *attrs)
{
    struct xdr_out *out = begin_open(request, owner, access, true);
    xdr_put_u32(out, CREATE_GUARDED);
    put_change(out, attrs);
    xdr_put_u32(out, 0); /* the claim is by name */
    xdr_put_string(out, name);
}

void nfs4_put_downgrade(struct nfs4_request *request, const struct nfs4_stateid *id,
                        unsigned access)
{
    struct xdr_out *out = add(request, OP_OPEN_DOWNGRADE);
    put_stateid(request, id);
    xdr_put_u32(out, 0);
    xdr_put_u32(out, access);
    xdr_put_u32(out, 0);
}

void nfs4_put_close(struct nfs4_request *request, const struct nfs4_stateid *id)
{
    xdr_put_u32(add(request, OP_CLOSE), 0);
    put_stateid(request, id);
}

static struct xdr_out *begin_lock(struct nfs4_request *request, enum nfs4_op op,
                                  const struct fs_lock *lock)
{
    struct xdr_out *out = add(request, op);
    xdr_put_u32(out, lock->type == F_WRLCK ? NFS4_WRITE_LOCK : NFS4_READ_LOCK);
    return out;
}

static void put_range(struct xdr_out *out, const struct fs_lock *lock)
{
    xdr_put_u64(out, lock->start);
    xdr_put_u64(out, lock->end >= FS_OFFSET_MAX ? UINT64_MAX : lock->end - lock->start + 1);
}

void nfs4_put_lock(struct nfs4_request *request, const struct nfs4_lock_args *args)
{
    struct xdr_out *out = begin_lock(request, OP_LOCK, args->lock);
    xdr_put_u32(out, args->reclaim);
    put_range(out, args->lock);
    xdr_put_u32(out, args->first_owner != NULL);
    if (args->first_owner)
        xdr_put_u32(out, 0);
    put_stateid(request, args->stateid);
    xdr_put_u32(out, 0);
    if (args->first_owner)
        put_owner(out, args->first_owner);
}

void nfs4_put_test_lock(struct nfs4_request *request, const struct fs_lock *lock,
                        const struct nfs4_owner *owner)
{
    struct xdr_out *out = begin_lock(request, OP_LOCKT, lock);
    put_range(out, lock);
    put_owner(out, owner);
}

void nfs4_put_unlock(struct nfs4_request *request, const struct fs_lock *lock,
                     const struct nfs4_stateid *id)
{
    struct xdr_out *out = begin_lock(request, OP_LOCKU, lock);
    xdr_put_u32(out, 0);
    put_stateid(request, id);
    put_range(out, lock);
}

/* --- Data --- */

static struct xdr_out *begin_at(struct nfs4_request *request, enum nfs4_op op, uint64_t offset)
{
    struct xdr_out *out = add(request, op);
    put_stateid(request, &anonymous);
    xdr_put_u64(out, offset);
    return out;
}

void nfs4_put_read(struct nfs4_request *request, uint64_t offset, uint32_t size)
{
    xdr_put_u32(begin_at(request, OP_READ, offset), size);
}

void nfs4_put_write(struct nfs4_request *request, uint64_t offset, uint32_t size, bool stable)
{
    struct xdr_out *out = begin_at(request, OP_WRITE, offset);
    xdr_put_u32(out, stable ? NFS4_FILE_SYNC : NFS4_UNSTABLE);
    xdr_put_u32(out, size);
}

void nfs4_put_commit(struct nfs4_request *request)
{
    struct xdr_out *out = add(request, OP_COMMIT);
    xdr_put_u64(out, 0);
    xdr_put_u32(out, 0); /* to the end */
}

void nfs4_put_space(struct nfs4_request *request, enum nfs4_op op, uint64_t offset, uint64_t length)
{
    xdr_put_u64(begin_at(request, op, offset), length);
}

void nfs4_put_seek(struct nfs4_request *request, uint64_t offset, bool hole)
{
    xdr_put_u32(begin_at(request, OP_SEEK, offset), hole);
}

void nfs4_put_copy(struct nfs4_request *request, enum nfs4_op op, uint64_t from, uint64_t to,
                   uint64_t length)
{
    struct xdr_out *out = add(request, op);
    put_stateid(request, &anonymous);
    put_stateid(request, &anonymous);
    xdr_put_u64(out, from);
    xdr_put_u64(out, to);
    xdr_put_u64(out, length);
    if (op != OP_COPY)
        return;
    xdr_put_u32(out, true); /* in order */
    xdr_put_u32(out, true); /* done before the reply */
    xdr_put_u32(out, 0);    /* within this server */
}
