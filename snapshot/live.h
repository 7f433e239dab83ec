/*
 * The layer itself: the live tree, whose old values it saves before it changes them.
 *
 * Every change passes a gate. Making or deleting a snapshot closes the gate and waits for the
 * changes inside, so within the gate the newest delta stays the newest and pointers into it hold.
 *
 * A saved value is true whether or not the change that it was saved for then happens, so a crash
 * needs no repair: the value goes to the journal first, and the change follows.
 */
#pragma once

#include "core/layer.h"
#include "snapshot/dirs.h"
#include "snapshot/guard.h"
#include "snapshot/view.h"

/* Then the snapshot's id. It is there while a rollback is under way. */
#define ROLLBACK_PREFIX "rollback-"
#define HALF_RESTORED "a rollback was interrupted; run it again, or start the share to finish it"
#define RESERVE_NAME "reserve" /* room for a deletion's records on a source that is full */
#define CLOCK_NAME "clock"
#define NEEDS_ACCESS                                                                               \
    "snapshots need one identity that can reach every file; export with no_root_squash, or map "   \
    "all users to one with all_squash"

struct live {
    struct layer layer; /* stands on the tree */
    struct snapshot_store store;
    struct history history;
    struct fs *views;
    struct clone *clone;
    struct held served; /* the root of the one snapshot that is served, if so */
    char *who;
    bool readonly, shared;
    bool serves;        /* a share, and not a command */
    bool restoring;     /* a rollback is running */
    bool half_restored; /* one has stopped part of the way */
    bool logs;          /* a layer above has a write-back log */
    struct presence presence;

    struct coro_mutex managing;
    struct coro *holder; /* who has closed the gate, and alone may pass it */
    unsigned inside;
    struct waitq gate_opened, gate_emptied;
    bool refusing; /* another share is the writer */

    struct guards guards;
    struct keyset changing; /* files that are being changed, and so cannot be settled */
    struct dirs dirs;
    struct {
        uint64_t delta, dir;
        struct names names;
    } spellings; /* the last directory listed, on a source that folds case */
};

struct live_file {
    struct fs *fs; /* the tree or the views */
    struct fs_file *file;
    struct fs_handle handle;
    uint64_t key;
    unsigned access;
    bool changing;
    struct plain reader; /* if we must save from a file that the caller cannot read */
    struct coro_mutex opening;
};

static inline struct live *live_of(struct fs *fs)
{
    return container_of(fs, struct live, layer.fs);
}

static inline struct live_file *live_file(struct fs_file *file)
{
    return (struct live_file *)file;
}

#define TREE(live, operation, ...) CALL((live)->history.tree, operation, ##__VA_ARGS__)

/* The delta that takes old values, or NULL. */
static inline struct delta *saving_to(const struct live *live)
{
    return live->history.journal.claim ? live->history.journal.state.newest : NULL;
}

/* --- live.c --- */

/* `lifetime` has destroy and abandon. */
void live_init(struct live *live, const struct fs_ops *lifetime);
/* Finds the layer in a stack. */
struct live *live_within(struct fs *top);

/* Unless it fails, gate_leave must follow. `handle` is what will change. */
YIELDS int gate_enter(struct live *live, const struct fs_handle *handle);
int64_t gate_leave(struct live *live, int64_t result);
YIELDS void gate_close(struct live *live);
void gate_open(struct live *live);

bool is_root(const struct live *live, const struct fs_handle *handle);
/* Takes the link that keeps a file for a snapshot out of its count. Returns `result`. */
int hide_pin(const struct live *live, int result, struct fs_attr *attr);
/* For each live entry that a caller is given. Returns `result`. */
int hand_out(struct live *live, int result, const struct fs_handle *dir, const char *name,
             struct fs_entry *entry);
/* Before a file is opened: one that a share can write may put new writes in a write-back log. */
YIELDS int before_open(struct live *live, unsigned access);
struct fs_file *wrap_file(struct live *live, struct fs_file *file, const struct fs_handle *handle,
                          const struct fs_attr *attr, unsigned access);

/* --- save.c: all within the gate, while there is a snapshot --- */

/* One operation's records, and how far the journal must be stable before it goes ahead. */
struct edit {
    struct live *live;
    struct delta *delta;
    uint64_t stamp;
};

/* An object that an operation changes. */
struct subject {
    struct live *live; /* set once the change has begun */
    struct held held;  /* has the handle, and holds it unless the caller does */
    uint64_t key;
    bool gone;
};

#define SUBJECT(name) __attribute__((cleanup(subject_end))) struct subject name = {0}
YIELDS int subject_of(struct edit *edit, struct subject *subject, const struct fs_handle *handle);
YIELDS int subject_named(struct edit *edit, struct subject *subject, const struct fs_handle *dir,
                         const char *name);
/* Saves its facts. */
YIELDS int subject_begin(struct edit *edit, struct subject *subject);
YIELDS void subject_end(struct subject *subject);

/* `attr` may be NULL. */
YIELDS int save_facts(struct edit *edit, const struct fs_handle *handle, uint64_t key,
                      const struct fs_attr *attr);
/* Saves the chunks of a subject that has begun, from `start` up to `end`. */
YIELDS int save_data(struct edit *edit, struct subject *subject, uint64_t start, uint64_t end);
/* Does it all for a change through an open file, and commits. */
YIELDS int save_for_write(struct live *live, struct live_file *file, uint64_t start, uint64_t end);
YIELDS void end_change(struct live *live, const struct fs_handle *handle, uint64_t key, bool gone);
void edit_add(struct edit *edit, struct records *records);
void edit_flag(struct edit *edit, const struct object *object, uint32_t flags);
YIELDS int edit_commit(struct edit *edit);
YIELDS void note_birth(struct live *live, const struct fs_attr *attr);

/* --- places.c --- */

/* Records the path to a directory. The caller has GUARD_MOVES. */
YIELDS int save_path(struct edit *edit, uint64_t dir);
/* Gives a name as its directory spells it, which on most sources is as the caller did. */
YIELDS int true_spelling(struct edit *edit, const struct fs_handle *dir, uint64_t dir_key,
                         const char *name, uint64_t fileid, char out[FS_NAME_MAX + 1]);

/* --- live_names.c --- */

OP(make) live_make;
OP(create) live_create;
OP(link) live_link;
OP(unlink) live_unlink;
OP(rmdir) live_rmdir;
OP(rename) live_rename;

/* --- open.c, create.c and delete.c --- */

YIELDS int live_open(struct fs *backend, const struct snapshot_options *options, unsigned depth,
                     struct live **out, struct error *error);
/* Whether there is any snapshot. Becomes their writer, if this share is yet to. */
YIELDS int live_has_snapshots(struct live *live);

/* Becomes the writer, with `make` even of a new store. end_managing follows whatever happens. */
YIELDS int begin_managing(struct live *live, bool make, struct error *error);
/* Gives the right back, and removes the store, as far as nothing needs them. Returns `result`. */
YIELDS int end_managing(struct live *live, int result);
/* Does `work` between those two, on a snapshot that is there. */
YIELDS int manage_named(struct fs *top, const char *name, struct job *job,
                        YIELDS int (*work)(struct fs *top, const struct snapshot_info *snapshot,
                                           struct job *job));
YIELDS int lay_reserve(struct live *live);
YIELDS int make_delta(struct live *live, struct fs *top, struct label *label, struct error *error);
YIELDS int drop_delta(struct live *live, uint64_t id, struct error *error);
/* Learns the source's ways. Refuses one where we could not reach every file. */
YIELDS int probe_store(struct snapshot_store *store, uint32_t *settings, struct error *error);
YIELDS int read_clock(struct live *live, uint64_t *now);
/* -EBUSY, naming a clone, if the snapshot has any. 0 stands for every snapshot. */
YIELDS int refuse_for_clones(struct snapshot_store *store, uint64_t snapshot, struct error *error);
/* Frees the data files and removed files that no snapshot needs. */
YIELDS int sweep(struct live *live);
/* The id of the snapshot that an unfinished rollback was going to, or 0. */
YIELDS int find_rollback(struct live *live, uint64_t *id);

/* --- restore.c --- */

YIELDS int roll_back(struct live *live, const struct snapshot_info *snapshot, struct job *job);
YIELDS int make_full(struct live *live, struct fs *top, const char *name, struct job *job);
YIELDS int delete_full(struct live *live, const struct snapshot_info *snapshot,
                       struct error *error);
YIELDS int undo_unfinished_full(struct live *live);

/* --- inspect.c --- */

YIELDS int open_view(struct live *live, const struct snapshot_info *snapshot, struct held *out);
/* Puts `what` before the job's error, or before what `result` means. Returns `result`. */
int explain(struct job *job, int result, const char *what);
