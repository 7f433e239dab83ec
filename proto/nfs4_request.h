/* Builds the arguments of a COMPOUND. Each nfs4_put_* adds one operation. */
#pragma once

#include "proto/nfs4.h"
#include "proto/xdr.h"

struct nfs4_request {
    struct xdr_out xdr;
    uint32_t ops;
    uint8_t *sequence;    /* SEQUENCE's arguments, which each try fills in */
    uint8_t *stateids[2]; /* the first two, to be replaced when state is recovered */
};

struct nfs4_slot_use {
    uint32_t slot, sequence, highest_slot;
    bool cache;
};

enum nfs4_claim {
    NFS4_CLAIM_PREVIOUS = 1, /* after a restart of the server */
    NFS4_CLAIM_HANDLE = 4,
};

enum nfs4_xattr_mode {
    NFS4_XATTR_EITHER,
    NFS4_XATTR_CREATE,
    NFS4_XATTR_REPLACE,
};

struct nfs4_lock_args {
    const struct fs_lock *lock;
    bool reclaim;
    const struct nfs4_stateid *stateid; /* of the open if `first_owner` is set, else of the locks */
    const struct nfs4_owner *first_owner;
};

void nfs4_request_begin(struct nfs4_request *request, void *memory, size_t size, unsigned minor);
void nfs4_set_sequence(struct nfs4_request *request, const struct nfs4_sessionid *session,
                       const struct nfs4_slot_use *use);
void nfs4_set_stateid(struct nfs4_request *request, unsigned index, const struct nfs4_stateid *id);

/* For an operation without arguments. */
void nfs4_put_op(struct nfs4_request *request, enum nfs4_op op);
/* LOOKUP, LINK, REMOVE, GETXATTR or REMOVEXATTR. */
void nfs4_put_named(struct nfs4_request *request, enum nfs4_op op, const char *name);

/* --- Clients and sessions --- */

void nfs4_put_exchange_id(struct nfs4_request *request, const char *name, uint64_t verifier);
void nfs4_put_create_session(struct nfs4_request *request, uint64_t client, uint32_t sequence,
                             const struct nfs4_channel *wanted);
void nfs4_put_bind_connection(struct nfs4_request *request, const struct nfs4_sessionid *session);
void nfs4_put_destroy_session(struct nfs4_request *request, const struct nfs4_sessionid *session);
void nfs4_put_destroy_client(struct nfs4_request *request, uint64_t client);
void nfs4_put_sequence(struct nfs4_request *request);
void nfs4_put_reclaim_complete(struct nfs4_request *request);
void nfs4_put_test_stateid(struct nfs4_request *request, const struct nfs4_stateid *id);
void nfs4_put_free_stateid(struct nfs4_request *request, const struct nfs4_stateid *id);

/* --- Objects and names --- */

void nfs4_put_fh(struct nfs4_request *request, const struct fs_handle *handle);
void nfs4_put_access(struct nfs4_request *request, uint32_t rights);
void nfs4_put_getattr(struct nfs4_request *request, uint64_t attrs);
void nfs4_put_setattr(struct nfs4_request *request, const struct fs_change *change);
/* Ends with the length of the attribute's value, which must follow. */
void nfs4_put_setacl(struct nfs4_request *request, uint32_t size);
/* Ends the compound with NOT_SAME or SAME unless being a directory is as `expected`. */
void nfs4_put_verify_directory(struct nfs4_request *request, bool expected);
/* Of any type but a regular file. */
void nfs4_put_create(struct nfs4_request *request, const char *name, const struct fs_new *what,
                     const struct fs_change *attrs);
void nfs4_put_rename(struct nfs4_request *request, const char *from, const char *to);
void nfs4_put_readdir(struct nfs4_request *request, uint64_t cookie, uint64_t verifier,
                      uint32_t size, uint64_t attrs);
/* Ends with the length of the value, which must follow. */
void nfs4_put_setxattr(struct nfs4_request *request, enum nfs4_xattr_mode mode, const char *name,
                       uint32_t size);
void nfs4_put_listxattrs(struct nfs4_request *request, uint64_t cookie, uint32_t size);

/* --- Opens and locks. `access` is enum fs_access. --- */

void nfs4_put_open(struct nfs4_request *request, const struct nfs4_owner *owner, unsigned access,
                   enum nfs4_claim claim);
/* Fails if the name is taken. */
void nfs4_put_open_new(struct nfs4_request *request, const struct nfs4_owner *owner,
                       unsigned access, const char *name, const struct fs_change *attrs);
void nfs4_put_downgrade(struct nfs4_request *request, const struct nfs4_stateid *id,
                        unsigned access);
void nfs4_put_close(struct nfs4_request *request, const struct nfs4_stateid *id);
void nfs4_put_lock(struct nfs4_request *request, const struct nfs4_lock_args *args);
void nfs4_put_test_lock(struct nfs4_request *request, const struct fs_lock *lock,
                        const struct nfs4_owner *owner);
void nfs4_put_unlock(struct nfs4_request *request, const struct fs_lock *lock,
                     const struct nfs4_stateid *id);

/* --- Data. These and SETATTR start with the anonymous stateid: see nfs4_set_stateid. --- */

void nfs4_put_read(struct nfs4_request *request, uint64_t offset, uint32_t size);
/* Ends with the length of the data, which must follow. */
void nfs4_put_write(struct nfs4_request *request, uint64_t offset, uint32_t size, bool stable);
void nfs4_put_commit(struct nfs4_request *request);
/* ALLOCATE or DEALLOCATE. */
void nfs4_put_space(struct nfs4_request *request, enum nfs4_op op, uint64_t offset,
                    uint64_t length);
void nfs4_put_seek(struct nfs4_request *request, uint64_t offset, bool hole);
/* COPY or CLONE, from the saved file to the current one. */
void nfs4_put_copy(struct nfs4_request *request, enum nfs4_op op, uint64_t from, uint64_t to,
                   uint64_t length);
