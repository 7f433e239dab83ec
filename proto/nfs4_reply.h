/*
 * Decodes the results of a COMPOUND, trusting none of it. Each nfs4_get_* takes one operation that
 * succeeded, and fails the cursor on anything else. What it gives back is then harmless.
 */
#pragma once

#include "proto/nfs4.h"
#include "proto/xdr.h"

#define NFS4_NOBODY 65534

/* The negative errno that says the same as a status, or 0. */
int nfs4_errno(uint32_t status);

/* Returns the status of the last of the *ops operations that the server tried. */
uint32_t nfs4_get_compound(struct xdr_in *in, uint32_t *ops);

/* Takes the start of the next result, whatever its status. */
uint32_t nfs4_get_status(struct xdr_in *in, enum nfs4_op op);
/* For an operation without results. */
void nfs4_get_op(struct xdr_in *in, enum nfs4_op op);

/* --- Clients and sessions --- */

struct nfs4_client_reply {
    uint64_t client;
    uint32_t sequence;
    bool confirmed; /* the server knew this client already */
};

struct nfs4_sequence_reply {
    struct nfs4_sessionid session;
    uint32_t sequence, slot;
    uint32_t highest_slot, target_slot;
    uint32_t flags;
};

void nfs4_get_exchange_id(struct xdr_in *in, struct nfs4_client_reply *out);
void nfs4_get_create_session(struct xdr_in *in, struct nfs4_sessionid *session,
                             struct nfs4_channel *channel);
/* Returns its status, and fills `out` if that is NFS4_OK. */
uint32_t nfs4_get_sequence(struct xdr_in *in, struct nfs4_sequence_reply *out);
/* Returns the verdict on the one stateid. */
uint32_t nfs4_get_test_stateid(struct xdr_in *in);

/* --- Attributes --- */

/* For owners that are not numbers. `name` has no domain, and no NUL at its end. */
struct nfs4_id_source {
    uint32_t (*id_of)(struct nfs4_id_source *source, const char *name, size_t size, bool group);
};

/* Whatever the server left out has a neutral value. */
struct nfs4_attrs {
    uint64_t present;
    struct fs_entry entry;
    struct fs_space space;
    uint64_t supported;
    uint64_t read_max, write_max;
    uint64_t mounted_on;
    uint32_t lease_seconds;
    uint32_t error;
    bool handles_expire;
};

/* `ids` may be NULL, which makes every name nobody. */
void nfs4_get_attrs(struct xdr_in *in, struct nfs4_id_source *ids, struct nfs4_attrs *out);
void nfs4_get_getattr(struct xdr_in *in, struct nfs4_id_source *ids, struct nfs4_attrs *out);
/* For a GETATTR of the ACL alone. */
void nfs4_get_getacl(struct xdr_in *in, struct fs_acl *out);
/* Whether they describe an object well enough to show it. */
bool nfs4_attrs_usable(const struct nfs4_attrs *attrs);
/* Takes a bitmap. Fails if it names an attribute above 63, unless `lenient`. */
uint64_t nfs4_get_bitmap(struct xdr_in *in, bool lenient);
void nfs4_get_handle(struct xdr_in *in, struct fs_handle *out);

/* --- Objects and names --- */

struct nfs4_dirent {
    uint64_t cookie;
    char name[FS_NAME_MAX + 1]; /* empty if it is no name that core/fs.h allows */
    struct nfs4_attrs attrs;
};

void nfs4_get_fh(struct xdr_in *in, struct fs_handle *out);
uint32_t nfs4_get_access(struct xdr_in *in);
void nfs4_get_setattr(struct xdr_in *in);
void nfs4_get_create(struct xdr_in *in);
/* Of LINK or REMOVE. */
void nfs4_get_name_change(struct xdr_in *in, enum nfs4_op op);
size_t nfs4_get_readlink(struct xdr_in *in, char out[FS_TARGET_MAX + 1]);
/* Returns the verifier. Entries follow until nfs4_get_dirent returns false and sets *at_end. */
uint64_t nfs4_get_readdir(struct xdr_in *in);
bool nfs4_get_dirent(struct xdr_in *in, struct nfs4_id_source *ids, struct nfs4_dirent *out,
                     bool *at_end);
const uint8_t *nfs4_get_getxattr(struct xdr_in *in, size_t *size);

/* Names as listxattr(2) gives them. `size` goes on counting when `room` has run out. */
struct nfs4_xattr_list {
    char *names;
    size_t room, size;
    uint64_t cookie;
    bool at_end;
};

#define NFS4_XATTR_PREFIX "user."
void nfs4_get_listxattrs(struct xdr_in *in, struct nfs4_xattr_list *list);

/* --- Opens, locks and data --- */

struct nfs4_write_reply {
    uint64_t size, verifier;
    bool stable;
};

void nfs4_get_open(struct xdr_in *in, struct nfs4_stateid *out);
void nfs4_get_lock(struct xdr_in *in, struct nfs4_stateid *out);
/* Takes a LOCKT that was denied. Leaves out->owner 0. */
void nfs4_get_conflict(struct xdr_in *in, struct fs_lock *out);

/* For rpc_sink: steps through SEQUENCE, PUTFH and READ to the length of the data. */
bool nfs4_find_read_data(struct xdr_in *in);
uint32_t nfs4_get_read(struct xdr_in *in, bool *at_end);
void nfs4_get_write(struct xdr_in *in, struct nfs4_write_reply *out);
uint64_t nfs4_get_commit(struct xdr_in *in);
uint64_t nfs4_get_seek(struct xdr_in *in, bool *at_end);
void nfs4_get_copy(struct xdr_in *in, struct nfs4_write_reply *out);
