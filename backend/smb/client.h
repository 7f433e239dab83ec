/*
 * The back end for an SMB share: what its files share.
 *
 * SMB opens by path, so a node keeps the server's file id and the names that it was seen under, and
 * each use checks the id at the end of the path (path.c). Nothing stays open on the server but
 * regular files that a caller has open, each through one handle however many callers there are
 * (opening.c). That handle can be closed and opened again at any time, locks and all. This is how
 * we get over a lost connection, and over the server's refusal to remove an open file or to rename
 * a directory above one.
 *
 * Each operation is a loop of attempts, and an attempt lives on one connection (op.c). The gate
 * keeps paths still: removals and renames pass it alone, other users of paths side by side, and I/O
 * on an open handle not at all. The order of waiting is the keeper of unstable writes, then the
 * gate, then an opening's `busy`.
 */
#pragma once

#include "backend/smb/link.h"
#include "backend/tree.h"
#include "backend/unstable.h"
#include "proto/smb.h"

#include <errno.h>
#include <sys/stat.h>

#define SMB_PATH_MAX 4095 /* from the top of the server's share */
#define SMB_SYMLINK_SIZE 1067
#define SMB_TARGET_MAX 1024

struct smb_node {
    struct tree_node tree;
    uint64_t id;
    struct smb_opening *opening;
    uint32_t type;        /* S_IFREG, S_IFDIR or S_IFLNK */
    uint32_t target_size; /* of a symlink */
    bool holds_only_data; /* see fs_note_data_dir */
};

struct smb_opening {
    struct list link;
    struct smb_node *node; /* holds a reference */
    unsigned references;
    uint64_t born;

    struct coro_mutex busy; /* held while the handle or its locks change */
    smb2_file_id id;
    uint64_t generation; /* of the connection that `id` is good on; 0 while closed */
    unsigned access;     /* enum fs_access: all that anybody has asked for */
    unsigned users;      /* requests in flight on `id` */
    struct waitq unused;

    struct smb_locks *locks; /* NULL if none is held */

    /* See attr.c. */
    uint64_t writes, writes_timed, written_at;
    bool time_is_ours;
    bool is_new; /* made by us, and never flushed */
};

struct fs_file {
    struct smb *smb;
    struct smb_node *node;
    struct smb_opening *opening; /* NULL for a directory */
    struct unstable_file unstable;
};

struct smb {
    struct fs fs;
    char protocol[16];
    struct health *health;
    uint64_t timeout; /* 0: none */
    bool readonly;
    const struct vault *vault; /* may be NULL */
    uint64_t old_locks_gone;   /* while it resumes: by when the last process's should be */

    struct smb_link link;
    struct tree tree;
    struct unstable *keeper;
    struct list openings;
    bool suspended; /* some that hold locks are closed */
    struct coro_group background;

    struct waitq gate, gate_empty;
    struct coro_mutex next_alone;
    unsigned sharers;
    bool waiting_alone, is_taken;

    bool warned_of_names;
    uint32_t odd_status; /* the last that was logged */
};

static inline struct smb *smb_of(struct fs *fs)
{
    return container_of(fs, struct smb, fs);
}

/* --- op.c --- */

enum smb_need {
    SMB_PATHS = 1 << 0,   /* the gate, beside others */
    SMB_ALONE = 1 << 1,   /* the gate, alone */
    SMB_SETTLED = 1 << 2, /* a server that has every acknowledged write */
};

/*
 *     struct smb_op op = smb_op(smb, needs);
 *     while (smb_attempt(&op))
 *         op.result = do_it(&op);
 *     return smb_result(&op);
 */
struct smb_op {
    struct smb *smb;
    unsigned needs;
    int result;
    uint64_t generation; /* of this attempt's connection */
    uint64_t deadline;
    unsigned gate; /* how it is held now */
    unsigned rejections;
};

struct smb_op smb_op(struct smb *smb, unsigned needs);
/* True at first and after SMB_LOST, once the op's needs are met. */
YIELDS bool smb_attempt(struct smb_op *op);
/* The result as core/fs.h has it: -EIO where we gave up waiting. */
int smb_result(const struct smb_op *op);

/* For an op that did not ask for the gate. Returns whether to call smb_gate_leave. */
YIELDS bool smb_gate_enter(struct smb_op *op);
void smb_gate_leave(struct smb_op *op);

/* Returns the error of the first step that failed. Closes what a CREATE and CLOSE leave open. */
YIELDS int smb_call(struct smb_op *op, struct smb_step *steps, size_t count);
#define smb_call_one(op, step) smb_call(op, (struct smb_step[]){step}, 1)

/* --- steps.c: `id` is compound_file_id after a CREATE in the same call --- */

struct smb_step smb_step_open(const char *path, uint32_t rights, smb2_file_id id);
struct smb_step smb_step_close(const smb2_file_id id);
struct smb_step smb_step_flush(const smb2_file_id id);
struct smb_step smb_step_read(const smb2_file_id id, void *to, size_t size, uint64_t offset);
struct smb_step smb_step_write(const smb2_file_id id, const void *from, size_t size,
                               uint64_t offset);
struct smb_step smb_step_info(const smb2_file_id id, uint8_t out[SMB_INFO_SIZE]);
struct smb_step smb_step_set(const smb2_file_id id, uint8_t class, void *value, size_t size);
struct smb_step smb_step_control(const smb2_file_id id, uint32_t code, void *input, size_t size);
int smb_errno(uint32_t status);

/* --- path.c: under the gate --- */

struct smb_path {
    char text[3 * SMB_PATH_MAX + 1];
};

/* What a look at a name shows. */
struct smb_sight {
    struct smb_info info;
    uint32_t type, target_size;
};

/* NULL if the handle is not one of ours. */
struct smb_node *smb_node_of(struct smb *smb, const struct fs_handle *handle);
struct smb_node *smb_node_with_id(struct smb *smb, uint64_t id);
/* Notes an object seen in `dir`, which is NULL for the top, and gives out one reference. */
struct smb_node *smb_node_enter(struct smb *smb, struct smb_node *dir, const char *name,
                                const struct smb_sight *seen);
void smb_node_free(struct tree *tree, struct tree_node *node);

/* Of `name` in `dir`, or of `dir` itself if that is NULL. */
int smb_path_of(struct smb *smb, const struct smb_node *dir, const char *name,
                struct smb_path *out);

/*
 * Opens a path with `rights`, and leaves it open as `id` unless that is NULL. The second does so by
 * whichever of a node's names still leads to it, or gives -ESTALE.
 */
YIELDS int smb_visit(struct smb_op *op, const char *path, uint32_t rights, smb2_file_id id,
                     struct smb_info *out);
YIELDS int smb_reach(struct smb_op *op, struct smb_node *node, uint32_t rights, smb2_file_id id,
                     struct smb_info *out);
/* Ends a visit. Returns `result` unless that is 0. */
YIELDS int smb_leave(struct smb_op *op, const smb2_file_id id, int result);

/* Checks that `dir` is where we think, and gives the path of `name` in it. */
YIELDS int smb_reach_name(struct smb_op *op, struct smb_node *dir, const char *name,
                          struct smb_path *out);

/* --- symlink.c --- */

int smb_symlink_encode(const char *target, uint8_t out[SMB_SYMLINK_SIZE]);
/* Returns the target's length, or -EINVAL if the bytes are not a symlink's. */
int smb_symlink_decode(const uint8_t bytes[SMB_SYMLINK_SIZE], char target[SMB_TARGET_MAX + 1]);
/* Looks at a path in `dir`, and reads the file if it has the size of a symlink. */
YIELDS int smb_look(struct smb_op *op, const struct smb_node *dir, const char *path,
                    struct smb_sight *out);

/* --- opening.c --- */

struct smb_opening *smb_opening_get(struct smb *smb, struct smb_node *node);
YIELDS void smb_opening_put(struct smb *smb, struct smb_opening *opening);

/* Under the gate and `busy`: sees that the handle is open on this connection, with `access`. */
YIELDS int smb_opening_prepare(struct smb_op *op, struct smb_opening *opening, unsigned access);
/* The same, taking both if need be. On success `id` is good until the next yield. */
YIELDS int smb_opening_ready(struct smb_op *op, struct smb_opening *opening, unsigned access);
/* Under the gate: takes over a handle that can read and write. */
YIELDS int smb_opening_adopt(struct smb_op *op, struct smb_opening *opening, const smb2_file_id id);
uint32_t smb_rights_for(unsigned access);

/* Keep the handle from being closed across a yield. */
void smb_opening_use(struct smb_opening *opening);
void smb_opening_done(struct smb_opening *opening);
/* smb_call, between those two. */
YIELDS int smb_opening_call(struct smb_op *op, struct smb_opening *opening, struct smb_step *steps,
                            size_t count);

/* Alone in the gate: closes the handle of `node`, or those of all the files below it. */
YIELDS void smb_openings_suspend(struct smb_op *op, struct smb_node *node);
/* Under the gate: opens again those that hold locks. The rest wait until they are used. */
YIELDS void smb_openings_resume(struct smb_op *op);

/* --- lock.c --- */

/* Under `busy`, on a handle that has just been opened. Fails only with SMB_LOST. */
YIELDS int smb_locks_regain(struct smb_op *op, struct smb_opening *opening);
void smb_locks_lose(struct smb *smb, struct smb_opening *opening);
bool smb_locks_lost_by(const struct fs_file *file);
/* Sends a write that our own read locks may have stood in the way of. */
YIELDS int smb_locks_write_through(struct smb_op *op, struct smb_opening *opening,
                                   struct smb_step *write);
void smb_locks_free(struct smb_opening *opening);

/* --- attr.c --- */

void smb_describe(const struct smb *smb, const struct smb_node *node, const struct smb_info *info,
                  struct fs_attr *out);
void smb_note_write(struct smb_opening *opening);
/* On a handle that is ready. */
YIELDS int smb_fix_time(struct smb_op *op, struct smb_opening *opening);
YIELDS int smb_flush_handle(struct smb_op *op, struct smb_opening *opening);
YIELDS int smb_stat(struct smb_op *op, struct smb_node *node, struct smb_info *out);
/* Under the gate. */
YIELDS int smb_make_writable(struct smb_op *op, const char *path, const struct smb_info *info);

/* --- The operations --- */

#define SMB_OP(name) __typeof__(*((struct fs_ops *)0)->name) smb_fs_##name

/* attr.c */
SMB_OP(getattr);
SMB_OP(setattr);
SMB_OP(statfs);

/* acl.c */
SMB_OP(get_acl);
SMB_OP(set_acl);

/* symlink.c */
SMB_OP(readlink);
SMB_OP(note_data_dir);

/* names.c */
SMB_OP(lookup);
SMB_OP(make);
SMB_OP(create);
SMB_OP(link);
/* `listed_id` is what a listing of `dir` has just shown under that name, or 0. */
YIELDS int smb_look_up(struct smb *smb, struct smb_node *dir, const char *name, uint64_t listed_id,
                       struct fs_entry *out);

/* remove.c */
SMB_OP(unlink);
SMB_OP(rmdir);
SMB_OP(rename);
YIELDS int smb_delete(struct smb_op *op, const char *path);
/* Gives the object behind `id` another name, in place of its own or beside it. */
YIELDS int smb_set_name(struct smb_op *op, const smb2_file_id id, uint8_t class, const char *path,
                        bool replace);

/* file.c */
SMB_OP(open);
SMB_OP(close);
SMB_OP(read);
SMB_OP(write);
SMB_OP(flush);
SMB_OP(fsync);
SMB_OP(syncfs);
SMB_OP(content);
/* Lets other clients see the writes so far. A loss is left for flush to report. */
YIELDS void smb_publish(struct fs_file *file);
extern const struct unstable_ops smb_unstable_ops;
/* Takes over a reference to `opening`. */
struct fs_file *smb_file_new(struct smb *smb, struct smb_opening *opening);

/* The keeper's hold on the file. */
YIELDS int smb_hold(struct fs_file *file, struct unstable_object **held);

/* ranges.c */
SMB_OP(fallocate);
SMB_OP(copy);
/* With the keeper's hold. */
YIELDS int smb_set_size(struct smb_op *op, struct smb_opening *opening, uint64_t size);

/* dir.c */
SMB_OP(opendir);
SMB_OP(closedir);
SMB_OP(readdir);
SMB_OP(fsyncdir);

/* lock.c */
SMB_OP(lock);
SMB_OP(test_lock);
