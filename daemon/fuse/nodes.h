/*
 * The objects that the guest remembers, by node id.
 *
 * Records hold no pointers and never move. They lie in one reservation of address space, in chunks
 * whose memory goes back to the system when their last record is freed. A node id is a record's
 * number and a serial, so that an id which was forgotten or made up finds nothing.
 *
 * That space is an area of the vault. A record counts once it has its id; the buckets, the free
 * lists and the counts of opens are worked out afresh by each process.
 */
#pragma once

#include "core/fs.h"
#include "core/vault.h"

#define NODES_RECENT 256

enum node_flag {
    NODE_WRITTEN = 1 << 0,     /* by the guest, since it was last given the attributes */
    NODE_PAGES_KNOWN = 1 << 1, /* pages_change is meaningful */
    NODE_INHERITED = 1 << 2,   /* from an earlier process: we hold no reference to its handle */
    NODE_UNBOUND = 1 << 3,     /* and that means nothing here: it must be found again by name */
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
    uint32_t gid;
    uint16_t mode;
    uint16_t flags;                        /* enum node_flag */
    uint32_t cached_opens, direct_writers; /* never both: see bypasses_cache in open.c */

    /* Where it was last seen. The name lies in the handle's spare bytes. */
    uint32_t parent;
    uint32_t other_parent; /* the last before that, where it may have another name */
    struct fs_handle handle;
};

struct node_chunk;

struct nodes {
    struct fs *fs;
    struct vault *vault;
    struct node *records; /* from 1, which is the root */
    struct node_chunk *chunks;
    uint32_t *buckets;
    size_t bucket_count;
    uint32_t count, limit;
    uint32_t first_roomy_chunk, chunks_used, chunk_count;
    uint32_t serial;
    uint32_t unbound;
    uint32_t recent[NODES_RECENT]; /* the last to be labelled, by parent and name */
};

/* Takes over the reference in `root`, and a resuming vault's records. Returns 0 or -ENOMEM. */
int nodes_init(struct nodes *nodes, struct fs *fs, const struct fs_entry *root, uint32_t limit,
               struct vault *vault);
/* Drops the references to handles, and leaves the records as they are. */
void nodes_destroy(struct nodes *nodes);

/* Forgets all but the root. Nothing may be held. */
void nodes_clear(struct nodes *nodes);

/*
 * Counts one lookup of `entry`, taking over its reference. If the table is full it returns NULL and
 * takes nothing.
 */
struct node *nodes_remember(struct nodes *nodes, const struct fs_entry *entry);
/* The node that stands for `entry`, or NULL. */
struct node *nodes_find_entry(const struct nodes *nodes, const struct fs_entry *entry);
void nodes_forget(struct nodes *nodes, uint64_t id, uint64_t lookups);

/* NULL if there is no such node. A held node stays, even if the guest forgets it. */
struct node *nodes_hold(struct nodes *nodes, uint64_t id);
/* The same for the first at or after *cursor, which starts at 0 and is moved past it. */
struct node *nodes_hold_next(struct nodes *nodes, uint32_t *cursor);
void nodes_release(struct nodes *nodes, struct node *node);

void nodes_label(struct nodes *nodes, struct node *node, const struct node *parent,
                 const char *name);
/* The node that was given this label a moment ago, or NULL. */
struct node *nodes_labelled(const struct nodes *nodes, const struct node *parent, const char *name);
/* False, with nothing given, if the label's name was too long to be kept whole. */
bool node_name(const struct node *node, char name[FS_NAME_MAX + 1]);
/* Holds a node's `parent` or `other_parent`. NULL if that is lost. */
struct node *nodes_hold_directory(struct nodes *nodes, uint32_t number);

/* Whether `entry` can be the object that a node of an earlier process stood for. */
bool node_resembles(const struct node *node, const struct fs_entry *entry);
/* Gives an inherited node the handle in `entry`, and takes over that reference. */
void nodes_bind(struct nodes *nodes, struct node *node, const struct fs_entry *entry);

/* The path under which the guest last found it, as far as that is known. The caller frees it. */
char *nodes_path(const struct nodes *nodes, const struct node *node);
