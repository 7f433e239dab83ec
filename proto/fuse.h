/*
 * FUSE requests and replies as bytes, for protocol 7.31 and later in the host's byte order.
 * Decoding copies everything but bulk data out of the sender's memory before it looks at it.
 */
#pragma once

#include "core/fs.h"

#include <linux/fuse.h>

#define FUSE_OLDEST_MINOR 31 /* the first with virtiofs */
#define FUSE_OUR_MINOR 38
#define FUSE_OPCODES (FUSE_TMPFILE + 1)

#ifndef FUSE_DIRECT_IO_ALLOW_MMAP
#define FUSE_DIRECT_IO_ALLOW_MMAP (1ULL << 36)
#endif

/* No well-formed request, and no reply, is longer. */
#define FUSE_MESSAGE_MAX (FS_IO_MAX + 4 * KIB)

union fuse_arguments {
    struct fuse_init_in init;
    struct fuse_interrupt_in interrupt;
    struct fuse_forget_in forget;
    struct fuse_batch_forget_in batch_forget;
    struct fuse_getattr_in getattr;
    struct fuse_setattr_in setattr;
    struct fuse_mknod_in mknod;
    struct fuse_mkdir_in mkdir;
    struct fuse_rename2_in rename; /* its flags are 0 for a plain RENAME */
    struct fuse_link_in link;
    struct fuse_open_in open;
    struct fuse_create_in create;
    struct fuse_read_in read;
    struct fuse_write_in write;
    struct fuse_release_in release;
    struct fuse_flush_in flush;
    struct fuse_fsync_in fsync;
    struct fuse_fallocate_in fallocate;
    struct fuse_lseek_in lseek;
    struct fuse_copy_file_range_in copy;
    struct fuse_lk_in lock;
    struct fuse_setxattr_in setxattr;
    struct fuse_getxattr_in getxattr;
    uint64_t fh; /* where the arguments start with one */
};

struct fuse_message {
    struct fuse_in_header header;
    union fuse_arguments arg;
    /* Checked: a file's name is one that core/fs.h allows. NULL where the operation has none. */
    const char *name;
    const char *second; /* a rename's new name, or a symlink's target */
    char strings[FS_NAME_MAX + 1 + FS_TARGET_MAX + 1];
};

/*
 * Decodes the request in `in`, and narrows `in` to its bulk data. `room` is what the sender left
 * for the reply after its header. Returns 0, or the errno to answer with: -ENOSYS for an unknown
 * operation, -EBADMSG if there is not even a header. The header is zeroed in that case.
 */
int fuse_decode(struct fs_buf *in, size_t room, struct fuse_message *out);

/* In lower case. "unknown" if it is. */
const char *fuse_opcode_name(uint32_t opcode);

bool fuse_opcode_has_reply(uint32_t opcode);

struct fuse_attr fuse_encode_attr(const struct fs_attr *attr, uint64_t inode_number);

/* Splits the kernel's 32-bit device number into `what`. */
void fuse_decode_device(uint32_t device, struct fs_new *what);

/* Returns 0, or -EINVAL for a size or time that cannot be. */
int fuse_decode_change(const struct fuse_setattr_in *in, struct fs_change *out);
