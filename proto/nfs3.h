/*
 * NFSv3 (RFC 1813) arguments and replies.
 *
 * libnfs supplies the types, encodes the arguments and decodes every item of fixed size. Its
 * decoders for handles, names, verifiers and lists read past the end of a damaged reply, so those
 * items go through proto/xdr.h. So do READ and WRITE, whose data is not in the message's buffer.
 */
#pragma once

#include "core/fs.h"
#include "proto/xdr.h"

#include <nfsc/libnfs-raw-nfs.h>

/* Room for any arguments: two names or a name and a symlink's target, with handles. */
#define NFS3_ARGS_MAX (FS_TARGET_MAX + 1 + 1024)

struct nfs3_request {
    uint32_t procedure;
    union {
        nfs_fh3 object;  /* for GETATTR, READLINK, FSSTAT, FSINFO and PATHCONF */
        diropargs3 name; /* for LOOKUP, REMOVE and RMDIR */
        SETATTR3args setattr;
        ACCESS3args access;
        CREATE3args create;
        MKDIR3args mkdir;
        SYMLINK3args symlink;
        MKNOD3args mknod;
        RENAME3args rename;
        LINK3args link;
        READDIR3args readdir;
        READDIRPLUS3args readdirplus;
        COMMIT3args commit;
    };
};

/* Only `status` is set unless that is NFS3_OK. */
struct nfs3_reply {
    uint32_t status;
    bool has_handle, has_attr, has_dir_attr;
    struct fs_entry entry; /* of the object that the call found, made or acted on */
    union {
        struct fs_attr dir_attr; /* after a name has been made, linked or removed in it */
        uint32_t access;
        struct {
            const char *text; /* in the message, with no NUL */
            size_t length;
        } target;
        struct {
            uint32_t count;
            bool eof;
        } read;
        struct {
            uint32_t count;
            bool stable;
            uint64_t verifier; /* COMMIT gives only this */
        } write;
        struct {
            char verifier[NFS3_COOKIEVERFSIZE];
            struct xdr_in entries; /* in the message: for nfs3_get_dirent */
        } listing;
        struct fs_space space;
        struct {
            uint32_t read_max, write_max;
        } limits;
        uint32_t name_max;
    };
};

struct nfs3_dirent {
    uint64_t fileid, cookie;
    char name[FS_NAME_MAX + 1]; /* empty if the server's is one that no caller could use */
    bool has_handle, has_attr;
    struct fs_entry entry;
};

/* These point into their arguments. */
nfs_fh3 nfs3_handle(const struct fs_handle *handle);
diropargs3 nfs3_name(const struct fs_handle *dir, const char *name);

sattr3 nfs3_change(const struct fs_change *change);

/* A negative errno, or 0 for NFS3_OK. */
int nfs3_error(uint32_t status);

void nfs3_put_request(struct xdr_out *out, struct nfs3_request *request);
void nfs3_put_read(struct xdr_out *out, const struct fs_handle *handle, uint64_t offset,
                   uint32_t count);
/* The data is to follow. */
void nfs3_put_write(struct xdr_out *out, const struct fs_handle *handle, uint64_t offset,
                    uint32_t count, bool stable);

/* False if the reply is damaged. A READ reply ends with the length of its data. */
bool nfs3_get_reply(struct xdr_in *in, uint32_t procedure, struct nfs3_reply *reply);
/* For rpc_sink.find_data. */
bool nfs3_find_read_data(struct xdr_in *in);
/* False, with `eof` set, after the last one, and when `in` fails. */
bool nfs3_get_dirent(struct xdr_in *in, bool plus, struct nfs3_dirent *dirent, bool *eof);
void nfs3_get_handle(struct xdr_in *in, struct fs_handle *handle);

/* Runs one of libnfs's encoders at a cursor. */
#define NFS3_ENCODE(out, codec, value)                                                             \
    do {                                                                                           \
        ZDR zdr = nfs3_zdr_out(out);                                                               \
        nfs3_zdr_put(out, &zdr, codec(&zdr, value));                                               \
    } while (0)
ZDR nfs3_zdr_out(const struct xdr_out *out);
void nfs3_zdr_put(struct xdr_out *out, ZDR *zdr, bool encoded);
