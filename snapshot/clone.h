/*
 * A clone: a writable tree that is a delta over a snapshot.
 *
 * Names, owners and modes live in the journal, and each operation on them is one frame. A file that
 * has been written has a sparse data file, which also holds its size and times. Below the file's
 * limit, a chunk comes from the snapshot unless the journal says that the data file has it. That is
 * recorded only once the data is stable, so a crash can undo a write but never damage its chunk.
 *
 * An object of the snapshot keeps its key, and a reference to it is a reference to the snapshot's
 * node. The snapshot layer stands on a clone as on any other tree.
 */
#pragma once

#include "snapshot/live.h"

#define CLONE_PREFIX "clone-journal-"

struct clone {
    struct fs fs;
    struct snapshot_store *store;
    struct journal journal;
    struct pool data;
    uint64_t id;
    uint64_t next_key; /* for a new object; each writer starts somewhere at random */

    struct live *origin;
    struct held base; /* the snapshot's root */

    struct coro_mutex editing; /* from the first look at an operation's objects to its frame */
    struct guards guards;
    struct hash_table bodies;
};

/* --- clone_life.c --- */

bool is_clone_store(const struct names *stored);
/* Sets live->clone and *tree, unless the clone turns out to have been flattened. */
YIELDS int clone_open(struct live *live, const struct snapshot_options *options, unsigned depth,
                      struct fs **tree, struct error *error);
YIELDS int clone_close(struct clone *clone);
void clone_abandon(struct clone *clone);

/* --- clone.c --- */

static inline struct clone *clone_of(struct fs *fs)
{
    return container_of(fs, struct clone, fs);
}

static inline uint32_t clone_settings(const struct clone *clone)
{
    return clone->journal.state.settings.flags;
}

static inline struct object *clone_object(const struct clone *clone, uint64_t key)
{
    const struct delta *delta = clone->journal.state.newest;
    return delta ? delta_object(delta, key) : NULL;
}

void clone_start(struct clone *clone);
uint64_t clone_key(const struct fs_handle *handle);
/* The snapshot's node, if the object is from there and is held. */
struct node *base_node(const struct clone *clone, uint64_t key);
/* Takes a reference. */
YIELDS int clone_hold(struct clone *clone, uint64_t key);
void clone_drop(struct clone *clone, uint64_t key);
YIELDS int clone_attr(struct clone *clone, uint64_t key, struct fs_attr *out);
/* Turns a reference into an entry, or drops it. */
YIELDS int clone_give(struct clone *clone, uint64_t key, struct fs_entry *out);
/* Gives a reference. `fresh`, which may be NULL, tells whether the snapshot lacks the name. */
YIELDS int clone_find(struct clone *clone, uint64_t dir, const char *name, uint64_t *key,
                      bool *fresh);
YIELDS int clone_list_dir(struct clone *clone, uint64_t dir, struct names *out);
uint64_t clone_parent(const struct clone *clone, uint64_t dir);
/* Who the caller is for checks: where the source has one identity, anybody may do anything. */
const struct fs_cred *clone_caller(const struct clone *clone, const struct fs_cred *cred);

/* One operation on the journal. It has `editing` until the end of the block. */
struct change {
    struct clone *clone;
    struct records records;
    struct timespec now;
};

#define CHANGE(name, of) __attribute__((cleanup(change_end))) struct change name = change_begin(of)
YIELDS struct change change_begin(struct clone *clone);
void change_end(struct change *change);
/* A copy of a held object's facts, to be altered and stored. */
YIELDS int change_load(struct change *change, uint64_t key, struct facts *out);
/* Also moves its ctime on. */
void change_store(struct change *change, struct facts *facts);
YIELDS int change_commit(struct change *change);

/* --- clone_attrs.c, clone_names.c, clone_file.c --- */

OP(setattr) clone_setattr;
OP(setxattr) clone_setxattr;
OP(removexattr) clone_removexattr;
/* As a write by this user must. */
YIELDS int clear_privileges(struct clone *clone, const struct fs_cred *cred, uint64_t key);

OP(make) clone_make;
OP(create) clone_create_file;
OP(link) clone_link;
OP(unlink) clone_unlink;
OP(rmdir) clone_rmdir;
OP(rename) clone_rename;

OP(open) clone_open_file;
OP(close) clone_close_file;
OP(read) clone_read;
OP(write) clone_write;
OP(flush) clone_flush;
OP(fsync) clone_fsync;
OP(syncfs) clone_syncfs;
OP(fallocate) clone_fallocate;
OP(seek) clone_seek;
struct fs_file *clone_file_new(struct clone *clone, uint64_t key, const struct fs_cred *cred,
                               unsigned access);
/* For a file that has just been made. */
void clone_file_mark_blank(struct fs_file *file);
unsigned clone_file_access(const struct fs_file *file);
/* Sets the size or times in the data file, which it makes if need be. */
YIELDS int change_data_file(struct clone *clone, uint64_t key, const struct fs_change *change);
bool clone_is_open(const struct clone *clone, uint64_t key);
/* Frees an object that has no name, unless it is open. */
YIELDS void clone_reap(struct clone *clone, uint64_t key);
