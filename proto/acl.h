/* Access control lists of three kinds: what each says beyond the mode, and one for the owner alone.
 */
#pragma once

#include "core/fs.h"
#include "proto/xdr.h"

/* The first byte of an fs_acl's list. docs/snapshot-format.md says what follows. */
enum acl_form {
    ACL_XATTRS = 1,
    ACL_NFSACL,
    ACL_NFS4,
    ACL_DESCRIPTOR,
};

/* Sets out->list to a copy of at most FS_ACL_MAX - 1 bytes. */
void acl_keep(struct fs_acl *out, enum acl_form form, const void *bytes, size_t size);
/* Steps over the first byte. False if the list has another form. */
bool acl_open(enum acl_form form, const void **list, size_t *size);

/* --- POSIX --- */

/* Takes the value of system.posix_acl_access. False if it is malformed. */
bool acl_from_xattr(const void *value, size_t size, struct fs_acl *out);

/* The protocol that Solaris and Linux put beside NFSv3, on the same port and with its version. */
#define NFSACL_PROGRAM 100227
#define NFSACL_MESSAGE_MAX (32 * KIB) /* for two lists of 1,024 entries */

enum nfsacl_procedure {
    NFSACL_GET = 1,
    NFSACL_SET = 2,
};

void nfsacl_put_get(struct xdr_out *out, const struct fs_handle *handle);
/* Without `lists`, for the owner alone. */
void nfsacl_put_set(struct xdr_out *out, const struct fs_handle *handle, const void *lists,
                    size_t size);
/* Takes what follows a good status, and keeps the lists. */
void nfsacl_get(struct xdr_in *in, struct fs_acl *out);

/* --- NFSv4: the value of the attribute --- */

void nfs4_acl_put_private(struct xdr_out *out, bool is_handed_down);
/* Keeps the list. */
void nfs4_acl_get(struct xdr_in *in, struct fs_acl *out);

/* --- Windows: self-relative security descriptors (MS-DTYP 2.4) --- */

#define SID_MAX 68
#define PRIVATE_DESCRIPTOR_MAX (36 + SID_MAX)

struct descriptor {
    uint8_t owner[SID_MAX];
    size_t owner_size;
    bool is_private; /* it admits only the owner and the server's own administration */
};

/* False if it is malformed, or names no owner. */
bool descriptor_decode(const uint8_t *bytes, size_t size, struct descriptor *out);
/* One that inherits nothing, and that all within a directory inherits. Returns its size. */
size_t descriptor_encode_private(const struct descriptor *present, bool is_dir,
                                 uint8_t out[PRIVATE_DESCRIPTOR_MAX]);
