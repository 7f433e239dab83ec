/* What the parts of the NFSv3 back end share. */
#pragma once

#include "backend/backend.h"
#include "backend/recent.h"
#include "backend/rpc/client.h"
#include "backend/unstable.h"
#include "proto/nfs3.h"

/* Room for a reply without a list, a target or data in it. */
#define NFS3_SMALL_REPLY (RPC_REPLY_HEADER_MAX + 592)

struct nfs3 {
    struct fs fs;
    struct rpc_client *rpc;
    struct unstable *keeper;
    struct health *health;
    struct vault *vault;
    uint64_t timeout;
    uint64_t deadline;   /* while it is being opened; then NEVER */
    uint32_t auth_error; /* the last reason that the server gave for refusing credentials */

    struct fs_handle root;
    uint32_t read_max, name_max;
    bool lacks_readdirplus, lacks_exclusive_create, lacks_acls;
    struct recent recent;
};

static inline struct nfs3 *nfs3_of(struct fs *fs)
{
    return container_of(fs, struct nfs3, fs);
}

/* --- call.c --- */

/* How long a request has been put off with NFS3ERR_JUKEBOX. Starts zeroed. */
struct nfs3_patience {
    uint64_t since, pause;
};

/* Waits before the next try, or gives -ETIMEDOUT. */
YIELDS int nfs3_pause(struct nfs3 *nfs, struct nfs3_patience *patience);

/*
 * Waits for a call that was started, and decodes the reply. Returns the server's status as an
 * errno, -EAGAIN if it is not ready, -EIO for nonsense, or an error of rpc_wait.
 */
YIELDS int nfs3_finish(struct nfs3 *nfs, struct rpc_call *call, struct nfs3_reply *reply);

/* Makes a call, and makes it again for as long as the server puts it off. */
YIELDS int nfs3_exchange(struct nfs3 *nfs, struct rpc_call *call, struct nfs3_reply *reply);

/* Gives -EIO in place of the transport's ways of saying that it stopped waiting. */
int nfs3_for_caller(int result);

/* Encodes and exchanges, with the reply in `room`. The result is for the caller. */
YIELDS int nfs3_call_into(struct nfs3 *nfs, const struct fs_cred *cred,
                          struct nfs3_request *request, struct nfs3_reply *reply, void *room,
                          size_t size);
/* For a small reply. */
YIELDS int nfs3_call(struct nfs3 *nfs, const struct fs_cred *cred, struct nfs3_request *request,
                     struct nfs3_reply *reply);
/* Gives -ECONNRESET if the reply was lost, in place of sending the request again. */
YIELDS int nfs3_call_once(struct nfs3 *nfs, const struct fs_cred *cred,
                          struct nfs3_request *request, struct nfs3_reply *reply);

/* --- mount.c --- */

/* Connects to the NFS service, and sets `rpc` and `root`. */
YIELDS int nfs3_mount(struct nfs3 *nfs, const struct nfs_address *address,
                      const struct fs_cred *cred, struct error *error);
/* Explains why an NFS call failed while the export was being opened. Returns an errno. */
int nfs3_explain(const struct nfs3 *nfs, const struct nfs_address *address, int result,
                 struct error *error);

/* --- attr.c --- */

/* Gives those of the `wanted` ACCESS3 bits that the server grants, and the attributes. */
YIELDS int nfs3_access(struct nfs3 *nfs, const struct fs_cred *cred, const struct fs_handle *handle,
                       uint32_t wanted, struct fs_attr *out);
/* The attributes in `reply` if it has any, else fresh ones. */
YIELDS int nfs3_attr_of(struct nfs3 *nfs, const struct fs_cred *cred,
                        const struct fs_handle *handle, const struct nfs3_reply *reply,
                        struct fs_attr *out);

/* --- file.c --- */

struct fs_file *nfs3_file_new(struct nfs3 *nfs, const struct fs_cred *cred,
                              const struct fs_handle *handle, unsigned access);
const struct fs_cred *nfs3_file_cred(const struct fs_file *file);
extern const struct unstable_ops nfs3_unstable_ops;

/* --- The members of fs_ops, declared by their types there --- */

#define NFS3_OP(member) __typeof__(*((struct fs_ops *)NULL)->member) nfs3_op_##member

NFS3_OP(root);
NFS3_OP(lookup);
NFS3_OP(getattr);
NFS3_OP(recall);
NFS3_OP(setattr);
NFS3_OP(readlink);
NFS3_OP(statfs);
NFS3_OP(get_acl);
NFS3_OP(set_acl);

NFS3_OP(make);
NFS3_OP(create);
NFS3_OP(link);
NFS3_OP(unlink);
NFS3_OP(rmdir);
NFS3_OP(rename);

NFS3_OP(open);
NFS3_OP(close);
NFS3_OP(read);
NFS3_OP(write);
NFS3_OP(flush);
NFS3_OP(fsync);
NFS3_OP(syncfs);

NFS3_OP(opendir);
NFS3_OP(closedir);
NFS3_OP(readdir);
