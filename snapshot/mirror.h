/* Making one tree the same as another, with ordinary operations. It can be run again. */
#pragma once

#include "snapshot/facts.h"
#include "snapshot/walk.h"

struct mirror {
    struct walk walk;
    struct fs *views; /* if the original is a snapshot */
    /* The copy is that snapshot's own live tree, whose files can be repaired and brought back. */
    bool restores;
    /* The copy's file system also holds the originals, under the same handles or as live files. */
    bool same_server;
    /* A clone has modes, links and owners that plain files beside it may not be able to have. */
    bool exact, needs_owners;
    uint64_t altered; /* copies that lack one of those, where they may */
    uint64_t bytes;   /* that the copy takes, unless it restores */
    struct hash_table links;
};

/* When it restores, a file that is not as it was is a finding, and stays as it is. */
YIELDS int mirror_trees(struct mirror *mirror, const struct held *from, const struct held *to);

/* Of one object. Changes only what differs. Without `mirror`, its ACL stays. */
YIELDS int mirror_attrs(struct mirror *mirror, const struct held *from, struct held *to);

/* Returns 1 if the two regular files, which are equally long, differ. */
YIELDS int contents_differ(const struct held *one, const struct held *another);
/* Returns 1 if their targets or extended attributes do. */
YIELDS int details_differ(const struct held *one, const struct held *another);
/* With the bits that a snapshot withholds because of an ACL. `views` may be NULL. */
uint32_t true_mode(struct fs *views, const struct held *held);
bool same_time(struct timespec one, struct timespec another);
