/*
 * The objects that the guest remembers, by node id.
 *
 * Records hold no pointers and never move. They lie in one reservation of address space, in chunks
 * whose memory goes back to the system when their last record is freed. A node id is a record's
 * number and a serial, so that an id which was forgotten or made up finds nothing.
 */
#pragma once

#include "core/fs.h"

enum node_flag {
    NODE_WRITTEN = 1 << 0,     /* by the guest, since it was last given the attributes */
    NODE_PAGES_KNOWN = 1 << 1, /* pages_change is meaningful */
};

struct node {
    uint64_t id;      /* 0 in a free record */
    uint64_t lookups; /* the guest's references */
    uint32_t holds;   /* ours: requests and open files */
    uint32_t next;    /* in a hash bucket, or among its chunk's free records */

    /* What the guest believes. */
    uint64_t fsid, fileid;
    uint64_t size, change;
    uint64_t pages_change; /* the version that its cached pages belong to */
    uint32_t mode, gid;
    uint32_t flags;                        /* enum node_flag */
    uint32_t cached_opens, direct_writers; /* never both: see bypasses_cache in open.c */

    /* For reports only: where it was last looked up. The name lies in the handle's spare bytes. */
    uint32_t parent;
    struct fs_handle handle;
};

struct node_chunk;

struct nodes {
    struct fs *fs;
    struct node *records; /* from 1, which is the root */
    struct node_chunk *chunks;
    uint32_t *buckets;
    size_t bucket_count;
    uint32_t count, limit;
    uint32_t first_roomy_chunk, chunks_used;
    uint32_t serial;
};

/* Takes over the reference in `root`. Returns 0 or -ENOMEM. */
int nodes_init(struct nodes *nodes, struct fs *fs, const struct fs_entry *root, uint32_t limit);
void nodes_destroy(struct nodes *nodes);

/* Forgets all but the root. Nothing may be held. */
void nodes_clear(struct nodes *nodes);

/*
 * Counts one lookup of `entry`, taking over its reference. If the table is full it returns NULL and
 * takes nothing.
 */
struct node *nodes_remember(struct nodes *nodes, const struct fs_entry *entry);
void nodes_forget(struct nodes *nodes, uint64_t id, uint64_t lookups);

/* NULL if there is no such node. A held node stays, even if the guest forgets it. */
struct node *nodes_hold(struct nodes *nodes, uint64_t id);
void nodes_release(struct nodes *nodes, struct node *node);

void node_label(struct node *node, const struct node *parent, const char *name);

/* The path under which the guest last found it, as far as that is known. The caller frees it. */
char *nodes_path(const struct nodes *nodes, const struct node *node);
