/*
 * All the snapshots of a history as one read-only file system, whose root lists them.
 *
 * A question goes to the snapshot's delta, then to each newer one, and last to the live tree. The
 * writer may be in another process, and makes an old value stable before it changes the live one.
 * So whatever came from the live tree counts only if the journal, read afterwards, still has no
 * saved value for it. That one rule needs no lock and no word with the writer.
 */
#pragma once

#include "snapshot/history.h"
#include "snapshot/rights.h"

#define WAS_REMOVED "was removed or moved behind pvnfs's back"

struct fs *views_new(struct history *history);

bool is_view_handle(const struct fs_handle *handle);
YIELDS int views_root(struct fs *fs, const struct snapshot_info *snapshot, struct fs_entry *out);

/* An object of a snapshot, for as long as a handle to it or to one below it is held. */
struct node {
    struct hash_link link;
    uint64_t snapshot; /* 0 for the root that lists them */
    uint64_t references;
    struct facts facts;
    bool has_details; /* the target and extended attributes */
    bool lacks_acl;   /* is known to; facts.acl is never set */
    bool full;
    bool too_new;        /* its ctime says that it was changed behind the writer's back */
    struct held *live;   /* of a directory, once found */
    struct names *names; /* of a directory, sorted, once a spelling has been checked */
    struct node *parent; /* where it was first seen */
    char name[];
};

struct sight {
    struct fs_attr attr;
    uint32_t withheld;
    bool lacks_acl;
};

struct views {
    struct fs fs;
    struct history *history;
    struct hash_table nodes;
};

static inline struct views *views_of(struct fs *fs)
{
    return container_of(fs, struct views, fs);
}

/* Neither takes a reference. */
struct node *node_find(struct views *views, uint64_t snapshot, uint64_t key);
struct node *node_of(struct fs *views, const struct fs_handle *handle);
struct fs_handle node_handle(const struct node *node);
void node_put(struct views *views, struct node *node);
YIELDS int node_details(struct views *views, struct node *node);
/* Gives the rights that it had, as rights_read. */
YIELDS int node_rights(struct views *views, struct node *node, struct facts *out);
/* What a new node needs of a live object. The journal must be read afterwards. */
YIELDS int sight_live(const struct held *live, struct sight *out);
struct sight sight_saved(const struct facts *facts);

/* --- trace.c --- */

/* What the deltas from one snapshot onwards say about an object, or about one chunk of it. */
struct trace {
    const struct object *first; /* the facts as they were; good until the next yield */
    bool first_too_new;
    bool born; /* the key is that of an object made later */
    bool too_new;
    bool live;      /* the answer lies in the live tree */
    uint64_t limit; /* of the live object's ctime */
    enum chunk_kind kind;
    uint64_t home; /* of a stored chunk */
};

/* `within` is any node of the snapshot, and `chunk` may be NO_CHUNK. -ESTALE once it is deleted. */
int trace_object(struct views *views, const struct node *within, uint64_t key, uint64_t chunk,
                 struct trace *out);
/* The first chunk from `chunk` on that some delta holds for the node, as chunks_next. */
uint64_t trace_next_chunk(struct views *views, const struct node *node, uint64_t chunk,
                          bool stored);
const struct delta *first_delta(struct views *views, const struct node *node);
struct fs *live_tree(struct views *views, const struct node *node);
uint64_t key_in_view(struct views *views, const struct node *within, const struct fs_attr *attr);
bool refuses(const struct views *views, bool too_new);

/* Finds the live object with the node's key, which is the same object unless a delta says not. */
YIELDS int locate(struct views *views, struct node *node, struct held *out);
/* Sets dir->live, or with `again` looks for it afresh. */
YIELDS int locate_dir(struct views *views, struct node *dir, bool again);

/* Paces the attempts to read something that the writer may be moving. */
struct attempts {
    unsigned count, in_vain;
    uint64_t serial;
};

/* After a failure: whether to go on. The journal has been read since. */
bool try_again(struct views *views, struct attempts *attempts, int64_t result);
YIELDS int views_catch_up(struct views *views, const struct node *node);

/* --- view_dir.c --- */

OP(lookup) view_lookup;
OP(opendir) view_opendir;
OP(closedir) view_closedir;
OP(readdir) view_readdir;
/* -ENOENT unless the directory has the name in just this spelling. */
YIELDS int node_spelled(struct views *views, struct node *dir, const char *name);
struct node *node_get(struct views *views, struct node *parent, const char *name, uint64_t snapshot,
                      uint64_t key, const struct sight *seen);
int node_give(const struct node *node, struct fs_entry *out);
/* Checks the caller, unless the source takes all callers for one. */
const struct fs_cred *view_caller(struct views *views, const struct fs_cred *cred);

/* --- view_file.c --- */

OP(open) view_open;
OP(close) view_close;
OP(read) view_read;
OP(seek) view_seek;

/* Whether the node is as it was, and all its data is there. If not, `why` says so. */
YIELDS int node_check(struct views *views, struct node *node, const char **why);
