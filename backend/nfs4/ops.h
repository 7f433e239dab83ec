/* The operations of core/fs.h, and what they share. All but nfs4_recall yield. */
#pragma once

#include "backend/nfs4/state.h"

/* --- object.c --- */

/*
 * Runs a compound that changes nothing, so that it sees every write acknowledged so far. `file`, if
 * not NULL, gives it its stateid.
 */
int nfs4_ask(struct compound *c, struct nfs4_file *file);
/* The same for one that must not be repeated. It sets c->outdated instead. */
int nfs4_change(struct compound *c, struct nfs4_file *file);

/* Takes the GETATTR that ends a change, or asks again if that failed or is outdated. */
int nfs4_take_attr(struct compound *c, const struct fs_handle *handle, struct fs_attr *out);
/* Takes a GETATTR of NFS4_STAT_ATTRS. Returns whether it was there and usable. */
bool nfs4_decode_attr(struct compound *c, struct fs_attr *out);

int nfs4_root(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out);
int nfs4_getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 struct fs_file *file, struct fs_attr *out);
bool nfs4_recall(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                 uint64_t *age, struct fs_attr *out);
int nfs4_setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 struct fs_file *opaque, const struct fs_change *change, struct fs_attr *out);
int nfs4_readlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  char out[FS_TARGET_MAX + 1]);
int nfs4_statfs(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                struct fs_space *out);

/* --- names.c --- */

int nfs4_lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name, struct fs_entry *out);
int nfs4_make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
              const char *name, const struct fs_new *what, struct fs_entry *out);
int nfs4_create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                struct fs_file **opened);
int nfs4_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
              const struct fs_handle *dir, const char *name, struct fs_attr *out);
int nfs4_unlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name);
int nfs4_rmdir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
               const char *name);
int nfs4_rename(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                unsigned flags);

/* --- file.c --- */

extern const struct unstable_ops nfs4_unstable_ops;

/* Hands a file, with its handle set, to the caller if `result` is 0, and else undoes the open. */
int nfs4_finish_open(struct nfs4_file *file, int result, struct fs_file **out);

int nfs4_open_file(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   unsigned access, struct fs_attr *out, struct fs_file **opened);
int nfs4_close(struct fs *fs, struct fs_file *opaque);
ssize_t nfs4_read(struct fs *fs, struct fs_file *opaque, struct fs_buf *buf, uint64_t offset);
ssize_t nfs4_write(struct fs *fs, struct fs_file *opaque, struct fs_buf *buf, uint64_t offset,
                   unsigned flags);
int nfs4_flush(struct fs *fs, struct fs_file *file);
int nfs4_fsync(struct fs *fs, struct fs_file *file, unsigned flags);
int nfs4_syncfs(struct fs *fs);
int nfs4_fallocate(struct fs *fs, struct fs_file *opaque, int mode, uint64_t offset,
                   uint64_t length);
int64_t nfs4_seek(struct fs *fs, struct fs_file *opaque, uint64_t offset, int whence);
int64_t nfs4_copy(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                  uint64_t to_offset, uint64_t length);

/* --- directory.c --- */

int nfs4_opendir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 struct fs_file **out);
void nfs4_closedir(struct fs *fs, struct fs_file *dir);
int nfs4_readdir(struct fs *fs, struct fs_file *dir, struct fs_listing *listing);

/* --- xattr.c --- */

int nfs4_getxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  const char *name, void *value, size_t size);
int nfs4_setxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  const char *name, const void *value, size_t size, int flags);
int nfs4_listxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   char *names, size_t size);
int nfs4_removexattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     const char *name);

/* --- acl.c --- */

int nfs4_get_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 struct fs_acl *out);
int nfs4_set_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 const void *list, size_t size);
