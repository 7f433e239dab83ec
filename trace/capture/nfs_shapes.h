/* The arguments and results of every NFS operation, in the letters of shape.h. */
#pragma once

#include "trace/event.h"

#define NFS3_PROCEDURES 22

struct nfs_shape {
    const char *arguments;
    const char *results; /* after a status of success; for NFSv3, as far as a trace needs them */
    const char *entry;
    enum trace_op op; /* NFSv3 only */
};

extern const struct nfs_shape nfs3_shapes[NFS3_PROCEDURES], nfs4_shapes[TRACE_LAST_NFS4 + 1];
