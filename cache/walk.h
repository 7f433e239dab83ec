/* Following paths and walking trees in a file system. Neither follows a symlink. */
#pragma once

#include "core/fs.h"

/* `path` starts at the root, with or without a slash. `out` carries a reference. */
YIELDS int walk_to(struct fs *fs, const struct fs_cred *cred, const char *path,
                   struct fs_entry *out);

struct walk {
    struct fs *fs;
    const struct fs_cred *cred;
    uint64_t only_fileid; /* if not 0, passes over files that a listing shows to have another */
    /* For each regular file, whose reference it takes over. Anything but 0 ends the walk, and is
     * its result. */
    YIELDS int (*visit)(struct walk *walk, const struct fs_entry *entry, const char *path);
    uint64_t refused; /* directories and names that could not be entered */
};

/* From the file or directory at `path`. Ends on a failure of the source as a whole. */
YIELDS int walk_tree(struct walk *walk, const char *path);

/* Whether an error concerns one name or file, and not the source as a whole. */
bool is_about_one_file(int error);
