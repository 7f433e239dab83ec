/*
 * Random work on a source and its clones, compared with plain copies of each tree. Any step can be
 * interrupted by a crash or a full source.
 */
#pragma once

#include "stack/snapshots.h"
#include "tests/snapshot/crash.h"
#include "tests/snapshot/tree.h"

#define PICTURES_MAX 6

/* A snapshot, and what it must show. */
struct picture {
    char name[24];
    unsigned clones;
    struct tree tree;
};

struct share {
    char *source; /* NULL if the slot is free */
    struct fs *fs;
    struct tree tree;
    struct picture *pictures[PICTURES_MAX];
    unsigned picture_count;
    struct picture *base;    /* of a clone */
    unsigned plain_features; /* of the source, which limit what a clone's plain copies can hold */
    bool deletion_filled;    /* its source: a snapshot may still be marked as going */
    bool has_orphans;
    struct plain kept_open;
    uint64_t kept_number; /* its inode in `tree`, where it may have no name any more */
};

extern uint64_t operations; /* that did something: each is told */
void tell(const char *format, ...) PRINTF(1, 2);

/* Changes the real tree, and share->tree as if that had worked. Returns how it went. */
YIELDS int change_files(struct share *share);
/* The same for a write through a file that then stays open, and is not made stable. */
YIELDS int write_and_keep_open(struct share *share);
/* Several writes at once. */
YIELDS int write_in_parallel(struct share *share);
