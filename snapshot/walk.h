/* A walk over one tree, or over two side by side, by name. It needs no stack for depth. */
#pragma once

#include "snapshot/folder.h"
#include "snapshot/snapshot.h"

#define WALK_INTO 1

struct side {
    struct fs *fs;
    const struct fs_handle *dir; /* NULL at the top, or if this side has no such directory */
    struct held held;            /* holds nothing if this side has no such name */
};

struct step {
    const char *name; /* NULL at the top */
    const char *path; /* from the top, which is "." */
    struct side a, b;
};

struct walk {
    struct job *job; /* may be NULL */
    bool only_dirs;
    bool skips_ours; /* the store, and files that were removed while open */
    bool forgiving;  /* passes over what others remove meanwhile */
    /* Returns WALK_INTO, 0 or an error. Names that only `b` has come first. May replace a side. */
    YIELDS int (*enter)(struct walk *walk, struct step *step);
    /* After all that lies within. May be NULL. */
    YIELDS int (*leave)(struct walk *walk, struct step *step);
    bool enters_nas_dirs; /* see is_nas_dir */
};

static inline bool side_is(const struct side *side, uint32_t type)
{
    return side->held.fs && (side->held.entry.attr.mode & S_IFMT) == type;
}

/* `b` may be NULL. On failure the job's error names the path, unless it was already set. */
YIELDS int walk_trees(struct walk *walk, const struct held *a, const struct held *b);

/* Removes a name and all below it. One that is missing is no error. */
YIELDS int remove_tree(struct fs *fs, const struct fs_handle *dir, const char *name);
/* Where we are not root, a mode can bar even the owner. */
YIELDS int grant_owner(struct held *held, uint32_t bits);

void job_found(struct job *job, char kind, const char *path, const char *detail);
