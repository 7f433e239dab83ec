/* What `pvnfs check` can find out about a source by asking only. */
#pragma once

#include "stack/stack.h"

#define CHECK_VERSIONS 3

enum squashing {
    SQUASHING_UNKNOWN,
    SQUASHING_NONE,
    SQUASHING_ROOT,
    SQUASHING_ALL,
};

struct version_finding {
    const char *name; /* as `version=` takes it */
    bool tried, works;
    struct error error;
};

struct findings {
    struct source source;
    struct version_finding versions[CHECK_VERSIONS]; /* newest first; none is tried unless NFS */

    char protocol[16];
    unsigned features;
    bool reserved_port;
    uint64_t round_trip;
    struct fs_space space;

    /* The top directory, and who may do what there: enum fs_access. */
    struct fs_attr top;
    unsigned own_rights, root_rights, owner_rights, stranger_rights;
    enum squashing squashing;

    struct smb_facts smb;
};

/* Returns 0 if the source can be served, if only for reading. `options` say how to log in. */
YIELDS int check_probe(const char *text, const struct stack_options *options, struct findings *out,
                       struct error *error);
