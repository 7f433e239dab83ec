/* The snapshots of one tree, as its writer and its readers both see them. */
#pragma once

#include "snapshot/journal.h"
#include "snapshot/pool.h"

#define JOURNAL_PREFIX "snapshots-"
#define INDEX_NAME ".snapshots"
#define MARKER_PREFIX "clone-" /* then the ids of the snapshot and of its clone */
#define DEPTH_MAX 512          /* of the path to an object that has moved */

/* The .pvnfs directory on the back end. */
struct snapshot_store {
    struct fs *backend;
    struct folder root, home;
    struct claim claim;
};

struct history {
    struct snapshot_store *store;
    struct fs *tree; /* the live files: the back end, or a clone on it */
    struct folder root, home;
    struct folder kept; /* a link to each removed file that a snapshot needs; in the tree */
    struct folder full; /* full snapshots; in the store */
    struct journal journal;
    struct pool data;
    struct keyset pins; /* what `kept` holds; only the writer knows */
    bool suspects;      /* other writers, which a clone cannot have */
};

YIELDS int history_open(struct history *history, struct snapshot_store *store, struct fs *tree);
YIELDS int history_close(struct history *history);

/* Of an object on the file system whose root is `root`. */
uint64_t key_under(const struct folder *root, const struct fs_attr *attr);

static inline uint64_t live_key(const struct history *history, const struct fs_attr *attr)
{
    return key_under(&history->root, attr);
}

static inline uint64_t root_key(const struct history *history)
{
    return history->root.held.entry.attr.fileid;
}

/* When the object last changed, as far as the source can tell. Nanoseconds, or 0. */
uint64_t changed_at(const struct history *history, const struct fs_attr *attr);

bool is_store_name(const char *name);
/* The name of a file that was removed while open: no part of a snapshot. */
bool is_orphan_name(const char *name);
/* A directory in which a NAS shows its own snapshots: no part of ours. A clone has none. */
bool is_nas_dir(const struct fs *fs, const char *name, uint32_t mode, bool at_top);

/* As journal_catch_up. */
YIELDS int history_catch_up(struct history *history);
/* Looks again for a store that another process may have made or removed. */
YIELDS int history_refresh(struct history *history);
YIELDS int history_open_kept(struct history *history, bool make);
YIELDS int history_find_kept(struct history *history, uint64_t key, struct held *out);
YIELDS int history_read_pins(struct history *history, struct keyset *out);

struct catalog {
    struct snapshot_info *items; /* oldest first, without `bytes` unless full, or `clones` */
    size_t count;
};

#define CATALOG(name) __attribute__((cleanup(catalog_free))) struct catalog name = {0}
void catalog_free(struct catalog *catalog);
YIELDS int catalog_read(struct history *history, struct catalog *out);
/* By name, or if that is NULL by id. -ENOENT if there is none. */
YIELDS int catalog_find(struct history *history, const char *name, uint64_t id,
                        struct snapshot_info *out);
/* The same by name, for a command. */
YIELDS int catalog_expect(struct history *history, const char *name, struct snapshot_info *out,
                          struct error *error);

/* A full snapshot's directory has all that is known of it in its name. */
struct full_name {
    char text[FS_NAME_MAX + 1];
};
struct full_name full_name(const struct snapshot_info *info);
