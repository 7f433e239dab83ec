/*
 * The back end for a local directory: what its files share.
 *
 * No descriptor is held for an object that is not open. A node remembers the object's identity and
 * the names it was seen under. Each use walks those names down from the top of the share, in one
 * system call that follows no symlink and cannot leave, and then checks that it arrived at the same
 * object (reach.c). The result is an O_PATH descriptor, which opens no device or FIFO, and every
 * call is made on that or on one name below it.
 *
 * Nodes belong to the loop's thread. Helper threads see only descriptors and copies. What the
 * kernel can answer from memory is done on the spot, since a trip to a helper costs ten times more.
 */
#pragma once

#include "backend/backend.h"
#include "backend/tree.h"
#include "core/sync.h"

#include <errno.h>
#include <sys/syscall.h>

enum volume_kind {
    VOLUME_OTHER,   /* perhaps a network mount: any call may block */
    VOLUME_DISK,    /* the attributes of an object in memory are at hand */
    VOLUME_OVERLAY, /* the same, but a birth time can change */
    VOLUME_MEMORY,  /* data is at hand too */
    VOLUME_KERNEL,  /* /proc and its like, which show what lies outside the share */
};

/* Compared as bytes. */
struct identity {
    uint64_t device, inode;
    uint64_t stamp; /* tells apart the objects that have had this inode number */
    uint32_t mount;
    uint32_t type; /* S_IFREG and so on */
};

/* What a look at an object shows. */
struct sighting {
    struct identity identity;
    enum volume_kind volume;
    struct fs_attr attr;
};

struct node {
    struct tree_node tree;
    struct identity identity;
    struct fs_file *files; /* those open, if it is a regular file */
    struct lock_owner *lock_owners;
    /* Held from a look at a name in a directory until it is noted, or while locks change. */
    struct coro_mutex busy;
    int stray_fd;   /* holds an object that is left with only names we have not seen; or -1 */
    uint32_t place; /* among the vault's descriptors, once it may have lost its name while open */
    uint8_t volume;
    bool to_sync;
};

struct fs_file {
    struct node *node;
    struct fs_file *next; /* of that node */
    struct list among_all;
    int fd;
    unsigned access;
    struct fs_cred cred;
    bool cannot_try; /* the file system refuses RWF_NOWAIT */
};

struct local {
    struct fs fs;
    int root_fd;
    struct node *root;
    bool readonly;

    struct tree tree;
    unsigned strays;
    struct node **to_sync; /* the top of each mount that has been changed */
    size_t to_sync_count;

    struct list files; /* the open regular ones */
    struct vault *vault;
    struct kept *kept;       /* the vault's; NULL if no descriptor can outlive the process */
    struct node **inherited; /* held until the vault has resumed */
    uint32_t inherited_count;
    struct vault_hook hook;

    bool impersonates;
    gid_t own_gid, *own_groups;
    int own_group_count;
};

static inline struct local *local_of(struct fs *fs)
{
    return container_of(fs, struct local, fs);
}

static inline struct node *node_within(struct tree_node *inner)
{
    return container_of(inner, struct node, tree);
}

/* The directory of its latest name, or NULL. */
static inline struct node *node_parent(const struct node *node)
{
    return node->tree.names ? node_within(node->tree.names->dir) : NULL;
}

static inline long or_errno(long result)
{
    return result < 0 ? -errno : result;
}

/* Whether calls that touch only the object's inode can be made on the loop's thread. */
static inline bool node_is_quick(const struct node *node)
{
    return node->volume != VOLUME_OTHER && node->volume != VOLUME_KERNEL;
}

/* --- caller.c --- */

YIELDS void caller_setup(struct local *local);

/* Whether the process's own credentials serve for this caller. */
bool caller_is_self(const struct local *local, const struct fs_cred *cred);

/* Runs `call` on a helper thread as `cred`, or as the process if that is NULL. */
YIELDS long caller_run(const struct local *local, const struct fs_cred *cred,
                       long (*call)(void *arg), void *arg);

/* The same for one system call: its number, then its arguments, each cast to long if need be. */
#define caller_syscall(local, cred, ...)                                                           \
    caller_run(local, cred, caller_make_syscall, (long[7]){__VA_ARGS__})
long caller_make_syscall(void *words);

/* --- sight.c: for any thread --- */

/* A path that leads to the very object behind a descriptor, even if that is a symlink. */
struct fd_path {
    char text[32];
};
struct fd_path fd_path(int fd);

int sight_attr(int fd, struct fs_attr *out);

/* `near` is the object's directory, or what the object should be; or NULL. */
int sight_fd(int fd, const struct node *near, struct sighting *out);

/* Returns an O_PATH descriptor. `resolve` adds to openat2's flags. */
int sight_open(int dir_fd, const char *path, uint64_t resolve);

/* Both of the above. */
int sight_name(int dir_fd, const struct node *dir, const char *name, uint64_t resolve,
               struct sighting *out);

/* --- node.c --- */

void nodes_start(struct local *local);
struct node *node_of_handle(struct local *local, const struct fs_handle *handle);
struct node *node_of_identity(struct local *local, const struct identity *identity);

/* Notes an object seen in `dir`, which is NULL for the top, and gives out one reference. */
struct node *node_enter(struct local *local, struct node *dir, const char *name,
                        const struct sighting *seen, struct fs_entry *out);
void node_describe(const struct node *node, const struct fs_attr *attr, struct fs_entry *out);
struct node *node_hold(struct node *node);
void node_release(struct local *local, struct node *node);

void node_add_name(struct local *local, struct node *node, struct node *dir, const char *name);
void node_drop_name(struct local *local, struct node *node, const struct node *dir,
                    const char *name);
/* After its name was removed. Takes `fd`, which is the object's, or -1 if it has no link left. */
void node_unlinked(struct local *local, struct node *node, int fd);

/* Has syncfs cover the mount that holds `node`. */
void node_will_change(struct local *local, struct node *node);
void nodes_free(struct local *local);

/* --- reach.c --- */

/* A node and an O_PATH descriptor of it, both held until the end of the block. */
struct place {
    struct local *local;
    struct node *node;
    int fd;
};

#define PLACE(name) __attribute__((cleanup(place_leave))) struct place name = {.fd = -1}
void place_leave(struct place *place);

/* Not while holding any node's `busy`. */
YIELDS int reach_node(struct local *local, struct node *node, struct place *out);
YIELDS int reach(struct fs *fs, const struct fs_handle *handle, struct place *out);
YIELDS int reach_dir(struct fs *fs, const struct fs_handle *handle, struct place *out);

/* --- keeping.c --- */

YIELDS void keeping_start(struct local *local, struct vault *vault);
void keeping_stop(struct local *local);

/* Does nothing if `node` is NULL or not open. */
void keep_open_file(struct local *local, struct node *node);
void keep_lock_owner(struct local *local, uint32_t *place, int fd, uint64_t id);
void keep_no_longer(struct local *local, uint32_t *place);
/* One of its files has been closed. */
void node_closed(struct local *local, struct node *node);
YIELDS int lookup_kept(struct local *local, const char *number, struct fs_entry *out);

/* --- The operations, and what they share --- */

#define LOCAL_OP(name) __typeof__(*((struct fs_ops *)0)->name) local_##name

/* attr.c */
LOCAL_OP(getattr);
LOCAL_OP(setattr);
LOCAL_OP(readlink);
LOCAL_OP(statfs);
YIELDS int attr_of_fd(const struct node *node, int fd, struct fs_attr *out);

/* names.c */
LOCAL_OP(lookup);
LOCAL_OP(make);
LOCAL_OP(create);
LOCAL_OP(link);
LOCAL_OP(unlink);
LOCAL_OP(rmdir);
LOCAL_OP(rename);

/* file.c */
__typeof__(*((struct fs_ops *)0)->open) local_open_file;
LOCAL_OP(close);
LOCAL_OP(flush);
LOCAL_OP(fsync);
LOCAL_OP(syncfs);
int file_open_flags(unsigned access);
void file_spare_atime(const struct local *local, int fd);
struct fs_file *file_new(struct local *local, struct node *node, const struct fs_cred *cred,
                         unsigned access, int fd);

/* data.c */
LOCAL_OP(read);
LOCAL_OP(write);
LOCAL_OP(fallocate);
LOCAL_OP(seek);
LOCAL_OP(copy);

/* dir.c */
LOCAL_OP(opendir);
LOCAL_OP(closedir);
LOCAL_OP(readdir);
LOCAL_OP(fsyncdir);

/* lock.c */
LOCAL_OP(lock);
LOCAL_OP(test_lock);
/* With a NULL `local`, what is kept for the next process stays. */
void lock_owners_free(struct local *local, struct node *node);
bool lock_owner_inherit(struct node *node, uint64_t id, int fd, uint32_t place);
/* Releases the inherited locks that nobody has taken again. */
void lock_owners_settle(struct local *local, struct node *node);

/* xattr.c */
LOCAL_OP(getxattr);
LOCAL_OP(setxattr);
LOCAL_OP(listxattr);
LOCAL_OP(removexattr);
LOCAL_OP(get_acl);
LOCAL_OP(set_acl);
