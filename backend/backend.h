/* What it takes to open a back end. */
#pragma once

#include "core/error.h"
#include "core/fs.h"
#include "core/health.h"
#include "core/vault.h"

#define BACKEND_CONNECT_TIME (7 * SECOND)
#define BACKEND_DEFAULT_WRITE_POOL (16 * MIB)

struct backend_options {
    struct health *health; /* outlives the file system */
    uint64_t deadline;     /* for opening it */
    uint64_t timeout;      /* how long a request waits for an absent NAS before -EIO; 0: for ever */
    size_t write_pool;     /* bytes of writes that the NAS has not yet made stable */
    bool readonly;         /* nothing will be written, not even an access time */
    struct vault *vault;   /* for what must outlive the process; may be NULL */
};

struct nfs_address {
    char host[256]; /* a name, or an address without brackets */
    char path[1024];
    uint16_t port, mount_port; /* 0: the standard port, or ask the server's portmapper */
};

/*
 * Each runs in a coroutine, and returns 0, or a negative errno with `error` filled. With
 * -EPROTONOSUPPORT (the version is not offered) or -ENOENT (the path is unknown at this version),
 * another version of NFS may still work.
 */
YIELDS int nfs4_open(const struct nfs_address *address, unsigned minor_version,
                     const struct backend_options *options, struct fs **out, struct error *error);
YIELDS int nfs3_open(const struct nfs_address *address, const struct backend_options *options,
                     struct fs **out, struct error *error);
YIELDS int local_open(const char *path, const struct backend_options *options, struct fs **out,
                      struct error *error);

/*
 * Whether the server would let `cred` list a directory (FS_READ) and add to it (FS_WRITE). It only
 * asks. `fs` comes straight from the open function of the same version.
 */
YIELDS int nfs4_rights(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir);
YIELDS int nfs3_rights(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir);
