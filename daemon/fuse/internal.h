/* What the files of this folder share. */
#pragma once

#include "core/histogram.h"
#include "core/log.h"
#include "core/sync.h"
#include "daemon/fuse/files.h"
#include "daemon/fuse/inode_numbers.h"
#include "daemon/fuse/lock_table.h"
#include "daemon/fuse/nodes.h"
#include "daemon/fuse/redo.h"
#include "daemon/fuse/session.h"

#include <errno.h>

#define RETRIES_TRACKED 128

/* A guest thread that was told ESTALE, and will try once more: see open.c. */
struct retry {
    uint64_t since; /* 0 in a free entry */
    uint64_t stale; /* the node that it asked about */
    uint64_t found; /* the first file that it has looked up since, or 0 */
    uint32_t pid, unused;
};

/* The part of a session that lies in the vault. */
struct session_record {
    uint32_t mounted;
    uint32_t file_serial;
    struct retry retries[RETRIES_TRACKED];
};

struct session {
    struct fs *fs; /* NULL until the source has been reached */
    struct vault *vault;
    struct session_record *record;
    bool expecting; /* the tables are empty, or half filled from the records */
    YIELDS int (*summon)(void *arg);
    void *summon_arg;
    struct waitq attached;
    bool closing, pausing;
    struct session_options options;
    struct session_counters counters;
    struct histogram latency;
    unsigned until_timed; /* requests before the next whose stages are timed */
    struct throttle throttle;

    struct coro_mutex mounting; /* held while a mount begins or ends */
    struct coro_group resets;   /* and the warming of the cache */
    uint64_t reset_count;
    unsigned busy; /* requests that use the tables below */
    struct waitq idle;
    struct list requests;
    int lost_write; /* the last error of a close that no guest process heard of */
    struct log_limit close_errors;

    struct nodes nodes;
    struct files files;
    struct inode_numbers inode_numbers;
    uint64_t next_limit_warning;

    struct lock_table locks;
    struct list lock_waits;
    unsigned lock_wait_count;
    uint64_t lock_epoch; /* counts locks granted */
    struct waitq unlocked;

    struct redo *redo; /* NULL unless the file system defers writes */
};

/* Calls the file system: FS(request->session, getattr, ...). */
#define FS(session, operation, ...) ((session)->fs->ops->operation((session)->fs, ##__VA_ARGS__))

/* Handlers return the length of the reply that they wrote to request->out, or a negative errno. */
typedef YIELDS int handler(struct request *request);

/* mount.c */
handler serve_init, serve_destroy;
/* The caller holds `mounting`. */
YIELDS void end_mount(struct session *session);

/* names.c */
handler serve_lookup, serve_forget, serve_batch_forget, serve_mknod, serve_mkdir, serve_symlink,
    serve_link, serve_unlink, serve_rmdir, serve_rename;

/* attributes.c */
handler serve_getattr, serve_setattr, serve_readlink, serve_statfs;
YIELDS int drop_setuid(struct request *request, struct open_file *file);

/* xattr.c */
handler serve_getxattr, serve_setxattr, serve_listxattr, serve_removexattr;

/* open.c */
handler serve_open, serve_create, serve_flush, serve_release, serve_opendir;
bool expect_retry(struct session *session, const struct fuse_in_header *header);
void follow_retry(struct session *session, uint32_t pid, const struct node *found);
void count_open(const struct open_file *file, int step);
void note_pages_dropped(struct open_file *file);
YIELDS void close_file(struct session *session, struct open_file *file);

/* io.c */
handler serve_read, serve_write, serve_fsync, serve_syncfs, serve_fallocate, serve_lseek,
    serve_copy;
/* After a flush or fsync that began at `mark`. Returns its result, or else an earlier loss. */
int confirm_writes(struct request *request, uint64_t mark, int result);

/* listing.c */
handler serve_readdir, serve_fsyncdir;

/* locks.c */
handler serve_getlk, serve_setlk;
bool serves_locks(const struct session *session);
void wake_lock_waits(struct session *session);
YIELDS int release_owner_locks(struct session *session, struct open_file *file, uint64_t owner);
YIELDS void release_file_locks(struct session *session, struct open_file *file);

/* handover.c */

/* An errno, or 0, from a record that may hold anything. */
int error_or_none(int64_t code);
void record_file(struct session *session, struct open_file *file);
/* Opens the files and takes the locks that are on record. */
YIELDS void inherit_files(struct session *session);
/* Closes them, and leaves them on record. */
YIELDS void leave_files(struct session *session);

/* finding.c */

/* With `checking`, says whether the next process would find it too. */
YIELDS bool find_open_file(struct session *session, struct open_file *file, bool checking);
/* The same for one that may have no name, where descriptors are kept. */
YIELDS bool find_kept_file(struct session *session, struct open_file *file);
/* One that was found by another link may have a hidden name too. A lookup hands that over. */
YIELDS void find_hidden_name(struct session *session, struct open_file *file);
/* Before and after a directory is removed: the removed open files in it move to its parent. */
void follow_rmdir(struct request *request, bool done);
/* Sees that a node has a handle, as `cred` if root cannot. Returns 0 or -ESTALE. */
YIELDS int bind_node(struct session *session, struct node *node, const struct fs_cred *cred);

/* again.c: each is for a request that may have taken effect before. */

/* Notes that it is about to. Returns whether an earlier try had come as far. */
bool begin_effect(struct request *request);
/* Returns `result`. */
int end_effect(struct request *request, int result);
/* If `made` is not there by somebody else's doing, looks it up. Else -EEXIST. */
YIELDS int find_made(struct request *request, const struct fs_new *made, struct fs_entry *out);
/* Whether the request's name has been taken from the object that the guest meant. */
YIELDS bool name_is_gone(struct request *request);
/* Closes what an earlier try had opened. */
YIELDS void undo_open(struct request *request);

/* request.c */

/* For a handler to return. */
int put_off(struct request *request);

int reply_with(struct request *request, const void *data, size_t size);

/* Records what the guest is being told about `node`, and encodes it. */
struct fuse_attr_out tell_attr(struct session *session, struct node *node,
                               const struct fs_attr *attr);
struct fuse_entry_out tell_entry(struct session *session, struct node *node,
                                 const struct fs_attr *attr);

/* Counts a lookup of `entry` in request->node. At the limit, drops the entry and returns NULL. */
struct node *remember(struct request *request, const struct fs_entry *entry, const char *name);

/* Returns -ENFILE, before anything is made, if the guest could not be told of it. */
int room_for_node(struct session *session);

/* Says, at most once a minute, that the guest has reached a limit. Returns -ENFILE. */
int over_limit(struct session *session, const char *what, uint32_t limit, const char *option);

/* The open file or directory with this handle, kept open until put_file; or NULL. */
struct open_file *get_file(struct session *session, uint64_t id, bool directory);
void put_file(struct open_file *file);

void add_group(struct fs_cred *cred, uint32_t gid);
void add_group_if_useful(struct fs_cred *cred, uint32_t mode, uint32_t gid);
