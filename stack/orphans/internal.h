/*
 * An orphan is an open file whose last name was removed. It lives on under a hidden name until its
 * last close.
 *
 * Each object that is open, being opened or being removed has a record, and the record's mutex puts
 * those events in order. Finding which object a name stands for costs a lookup, so while no
 * file is open a removal goes straight through, "blind", and opens wait for it to end.
 *
 * Daemons that share an export cannot ask each other what is open. Instead a hidden name holds the
 * time at which it was given, its owner renews it, and one that has not been renewed is a leftover.
 */
#pragma once

#include "core/hash.h"
#include "core/layer.h"
#include "core/shelf.h"
#include "core/sync.h"
#include "stack/orphans.h"

#include <errno.h>

struct hidden_name {
    char text[48];
};

struct object {
    struct hash_link link;
    struct fs_handle handle;
    unsigned users;   /* of this record */
    bool owes_forget; /* the record keeps a reference that the caller has dropped */
    struct coro_mutex busy;
    unsigned opens; /* including those under way */
    struct fs_cred opener;

    /* Of an orphan. */
    struct object *home; /* the directory that holds it; NULL if it is not one */
    struct hidden_name name;
    struct fs_cred remover, mover;
    struct list among_orphans;
    uint32_t place, next_place; /* the records of its name, and of the one that it is being given */
    bool inherited;             /* from the last process; that counts as one of its opens */
};

struct orphans {
    struct layer layer;
    struct orphans_options options;
    struct hash_table objects, openings;
    unsigned open_files; /* including those under way */
    unsigned blind_removals;
    struct waitq sighted;
    bool counts_links; /* the source has been seen to, so a count of 0 means something */

    struct list all; /* the orphans */
    struct coro_group renewer;
    struct waitq renewer_rest;

    struct shelf shelf;
    struct vault_hook hook;
};

static inline struct orphans *orphans_of(struct fs *fs)
{
    return container_of(fs, struct orphans, layer.fs);
}

#define ORPHANS_OP(name) __typeof__(*((struct fs_ops *)0)->name) orphans_##name

/* --- objects.c --- */

struct object *object_find(struct fs *fs, const struct fs_handle *handle);
/* The caller has a reference to the handle. The record then keeps it valid until object_put. */
struct object *object_get(struct fs *fs, const struct fs_handle *handle);
void object_put(struct fs *fs, struct object *object);
YIELDS void object_lock(struct object *object);
void object_unlock(struct object *object);

/* Takes the hidden name out of the link count. Returns `result`, and does nothing if it is < 0. */
int correct_links(struct fs *fs, int result, const struct fs_handle *handle, struct fs_attr *attr);

/* What a directory was opened with. */
struct opening {
    struct hash_link link;
    struct fs_file *file;
    struct object *object;
    struct fs_cred cred;
};
const struct opening *opening_of(struct fs *fs, const struct fs_file *file);

/* Ends one of `opens`, and one use. */
YIELDS void object_count_close(struct fs *fs, struct object *object);

ORPHANS_OP(forget);
ORPHANS_OP(open);
ORPHANS_OP(create);
ORPHANS_OP(close);
ORPHANS_OP(opendir);
ORPHANS_OP(closedir);

/* --- hidden.c: all but the first three want the object locked --- */

struct hidden_name hidden_name_new(void);
bool is_hidden(const char *name);
/* Whether its name, and its attributes if given, say that nobody has renewed it. */
bool is_expired(struct fs *fs, const char *name, const struct fs_attr *attr);

/* Notes that the object now has this hidden name. */
void orphan_adopt(struct fs *fs, struct object *object, const struct fs_cred *cred,
                  const struct fs_handle *dir, const struct hidden_name *name);
/* `cred` is tried besides those that the orphan has; it may be NULL. */
YIELDS int orphan_move(struct fs *fs, struct object *orphan, const struct fs_cred *cred,
                       const struct fs_handle *dir);
/* It stays an orphan if this fails. */
YIELDS int orphan_remove(struct fs *fs, struct object *orphan);
void orphan_disown(struct fs *fs, struct object *orphan);

/* Calls `visit` for each orphan, locked, in `home` or anywhere if that is NULL. */
YIELDS void orphans_visit(struct fs *fs, const struct fs_handle *home,
                          void (*visit)(struct fs *fs, struct object *orphan, void *arg),
                          void *arg);

/* --- records.c --- */

/* Around each try to give an object a hidden name. The second returns `result`. */
void orphan_record_next(struct fs *fs, struct object *object, const struct fs_cred *cred,
                        const struct fs_handle *dir, const struct hidden_name *name);
int orphan_record_outcome(struct fs *fs, struct object *object, int result);

/* Whether this hidden name is to be seen, by a caller who is looking for what it had open. */
bool orphan_is_awaited(struct fs *fs, const char *name);
/* That caller has looked it up. */
void orphan_found(struct fs *fs, const struct fs_handle *dir, const char *name,
                  const struct fs_handle *handle);

YIELDS void orphans_open_records(struct fs *fs);
YIELDS void orphans_close_records(struct fs *fs);

/* --- removal.c --- */

ORPHANS_OP(unlink);
ORPHANS_OP(rmdir);
ORPHANS_OP(rename);

/* --- listing.c --- */

ORPHANS_OP(readdir);

/* Moves the orphans in a directory up to its parent. Returns whether it may now be empty. */
YIELDS bool evacuate(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *parent,
                     const char *name);
