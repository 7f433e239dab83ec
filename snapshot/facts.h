/* Answers about an object that come from its recorded facts, where no server can give them. */
#pragma once

#include "snapshot/folder.h"
#include "snapshot/record.h"

#include <unistd.h>

#define FACTS(name) __attribute__((cleanup(facts_free))) struct facts name = {0}

/* Adds the symlink target and extended attributes to facts that have their `attr`. */
YIELDS int facts_read(struct facts *facts, struct fs *fs, const struct fs_handle *handle);

bool cred_in_group(const struct fs_cred *cred, uint32_t gid);
/* `wanted` is made of R_OK, W_OK and X_OK. Returns 0 or -EACCES. */
int check_access(const struct fs_cred *cred, const struct fs_attr *attr, unsigned wanted);

/* As the operations of core/fs.h. */
int facts_readlink(const struct facts *facts, char out[FS_TARGET_MAX + 1]);
int facts_getxattr(const struct facts *facts, const struct fs_cred *cred, const char *name,
                   void *value, size_t size);
int facts_listxattr(const struct facts *facts, const struct fs_cred *cred, char *names,
                    size_t size);

/* 0 for a regular file, else what open gives. */
int check_regular(uint32_t mode);

/*
 * lseek's SEEK_DATA and SEEK_HOLE over two layers, with data wherever either has some. `ask`
 * answers for layer 0 or 1, and gives FS_OFFSET_MAX if no data follows.
 */
YIELDS int64_t seek_layers(int64_t (*ask)(void *arg, int layer, uint64_t offset, int whence),
                           void *arg, uint64_t size, uint64_t offset, int whence);
/* Such an answer from an open file, of which the first `size` bytes count. */
YIELDS int64_t seek_within(struct fs *fs, struct fs_file *file, uint64_t size, uint64_t offset,
                           int whence);
