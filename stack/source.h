/* A SOURCE, as users type it. */
#pragma once

#include "backend/backend.h"
#include "backend/smb/smb.h"
#include "core/error.h"

#include <limits.h>

enum source_kind {
    SOURCE_LOCAL,
    SOURCE_NFS,
    SOURCE_SMB,
};

enum nfs_version {
    NFS_VERSION_3 = 1 << 0,
    NFS_VERSION_4_1 = 1 << 1,
    NFS_VERSION_4_2 = 1 << 2,
};

struct source {
    enum source_kind kind;
    char directory[PATH_MAX]; /* SOURCE_LOCAL */
    struct nfs_address nfs;   /* SOURCE_NFS */
    unsigned nfs_versions;    /* those to try, newest first */
    struct smb_address smb;   /* SOURCE_SMB */
};

/* Touches neither the network nor the disk. Returns 0 or -EINVAL. */
int source_parse(const char *text, struct source *out, struct error *error);

/* `text`, or a stand-in if source_parse refuses it for holding a password. */
const char *source_fit_to_show(const char *text);
