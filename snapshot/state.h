/*
 * What a journal says, in memory: deltas, and the places of objects that have moved.
 *
 * A delta overrides another view of a tree, object by object. A snapshot's delta holds old values
 * and overrides the next newer snapshot, or the live tree. A clone's holds new values and overrides
 * a snapshot. An object is known by its key, which is its inode number on the source.
 *
 * Nothing here yields. A reader's state is replaced when it reloads the journal, so only the writer
 * may keep a pointer into it across a yield.
 */
#pragma once

#include "core/fs.h"
#include "core/list.h"
#include "snapshot/chunks.h"
#include "snapshot/keyset.h"
#include "snapshot/snapshot.h"

#define SNAPSHOTS_MAX 1024
#define XATTRS_MAX (256 * KIB) /* all the names and values of one object */

struct blob {
    uint8_t *bytes;
    size_t size;
};

enum object_flag {
    OBJECT_WHOLE = 1 << 0,    /* owes nothing to the view below, where its key may be another's */
    OBJECT_SPOILED = 1 << 1,  /* was changed behind the writer's back */
    OBJECT_HAS_DATA = 1 << 2, /* in a clone: has a data file, which holds its size and times too */
    OBJECT_FLAGS = (1 << 3) - 1,
};

/* What one OBJECT record sets. */
struct facts {
    uint64_t key;
    uint32_t flags; /* enum object_flag */
    struct fs_attr attr;
    uint64_t home; /* with the key, names the data file */
    /* In a snapshot: the ctime that the writer left the live file with; 0 while it may change. */
    uint64_t settled;
    uint64_t limit;    /* in a clone: the base shows through only below this offset */
    uint64_t parent;   /* in a clone: of a directory */
    uint32_t withheld; /* from attr.mode, because of the ACL */
    struct blob target, xattrs, acl;
};

struct object {
    struct hash_link link;
    struct facts facts;
    struct chunks chunks;
    struct list entries;
    uint64_t stamp; /* the state's serial when it, a chunk or an entry last changed */
};

struct entry {
    struct hash_link link;
    struct list sibling;
    uint64_t dir, key;
    uint32_t type; /* S_IFREG and so on; 0 says that there is no such name */
    bool fresh;    /* in a clone: hides no name of the base */
    char name[];
};

enum delta_flag {
    DELTA_CLOSING = 1 << 0,   /* being deleted: takes no new clone */
    DELTA_TEMPORARY = 1 << 1, /* lasts while a full snapshot is copied from it */
    DELTA_FLAGS = (1 << 2) - 1,
};

struct label {
    uint64_t id;
    uint64_t instant; /* the source's clock, in nanoseconds */
    uint32_t flags;   /* enum delta_flag */
    char name[SNAPSHOT_NAME_MAX + 1];
};

struct delta {
    struct label label;
    struct delta *older, *newer;
    struct hash_table objects, entries;
    struct keyset born; /* objects made since the snapshot */
};

struct spot {
    uint64_t dir;
    char *name;
};

/* Where an object is in the view below. While it moves there are two spots, the old one first. */
struct place {
    struct hash_link link;
    uint64_t key, stamp;
    unsigned count;
    struct spot spots[2];
};

enum setting_flag {
    SETTING_ONE_IDENTITY = 1 << 0, /* the source treats every caller as the same user */
    SETTING_FOLDS_CASE = 1 << 1,
    SETTING_FLAGS = (1 << 2) - 1,
};

enum clone_phase {
    CLONE_READY,
    CLONE_PENDING, /* its origin may not know of it yet */
    CLONE_FLAT,    /* copied in full, and being moved into place */
    CLONE_DELETED,
    CLONE_CLOSING, /* whole, but about to be deleted: takes no new clone */
};

struct settings {
    uint32_t flags; /* enum setting_flag */
    /* The rest is for clones. */
    uint32_t phase; /* enum clone_phase */
    uint64_t base;  /* the snapshot's id */
};

struct state {
    struct settings settings;
    struct delta *oldest, *newest;
    unsigned delta_count;
    struct hash_table places;
    uint64_t serial; /* rises with each record */
    bool sealed;     /* a later journal takes over */
};

uint64_t time_ns(struct timespec time);
struct blob blob_copy(const void *bytes, size_t size);
void facts_free(struct facts *facts);
void facts_copy(struct facts *to, const struct facts *from);

struct delta *state_delta(const struct state *state, uint64_t id);
struct delta *state_delta_named(const struct state *state, const char *name);
struct place *state_place(const struct state *state, uint64_t key);
struct object *delta_object(const struct delta *delta, uint64_t key);
struct entry *delta_entry(const struct delta *delta, uint64_t dir, const char *name);

/* Whether the delta has no use for the live object with this key. */
bool delta_ignores(const struct delta *delta, uint64_t key);

/* The latest ctime that the object can have in the view below if only the writer changed it. */
uint64_t object_ctime_limit(const struct delta *delta, const struct object *object);

/* Whether some snapshot shows an object with this key, and may need the live one to do so. */
bool state_needs(const struct state *state, uint64_t key);

/* These make the changes that records stand for, and copy what they are given. */
void state_set_delta(struct state *state, const struct label *label);
void state_drop_delta(struct state *state, struct delta *delta);
void state_set_place(struct state *state, uint64_t key, const struct spot *spots, unsigned count);
struct object *delta_set_object(struct delta *delta, const struct facts *facts);
void delta_forget_object(struct delta *delta, struct object *object);
void delta_set_entry(struct delta *delta, struct object *dir, const char *name, uint64_t key,
                     uint32_t type, bool fresh);

/* Drops the places that lead to nothing that a snapshot needs. */
void state_prune_places(struct state *state);
void state_clear(struct state *state);
