/* Finding, making, removing and moving names. */
#include "backend/local/local.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* One name in a directory, and what was found under it. */
struct slot {
    const struct place *dir;
    const char *name;
    struct sighting seen;
    bool occupied;
    int survivor_fd; /* of an object that lost this name and has another; or -1 */
};

static YIELDS void lock_entries(const struct place *dir)
{
    coro_mutex_lock(&dir->node->busy, "another use of the directory");
}

static void unlock_entries(const struct place *dir)
{
    coro_mutex_unlock(&dir->node->busy);
}

/* The contract leaves the check to callers, but here a slip would lead out of the share. */
static YIELDS int reach_slot(struct fs *fs, const struct fs_handle *handle, const char *name,
                             struct place *dir, struct slot *out)
{
    *out = (struct slot){.dir = dir, .name = name, .survivor_fd = -1};
    int result = fs_check_name(name, strlen(name));
    return result < 0 ? result : reach_dir(fs, handle, dir);
}

/* Returns a descriptor. */
static int look(struct slot *slot, uint64_t resolve)
{
    int fd = sight_name(slot->dir->fd, slot->dir->node, slot->name, resolve, &slot->seen);
    slot->occupied = fd >= 0;
    return fd;
}

static int glance(struct slot *slot, uint64_t resolve)
{
    AUTO_CLOSE int fd = look(slot, resolve);
    return MIN(fd, 0);
}

static long run_lookup(void *slot)
{
    return glance(slot, 0);
}

static struct node *enter(const struct slot *slot, struct fs_entry *out)
{
    return node_enter(slot->dir->local, slot->dir->node, slot->name, &slot->seen, out);
}

static YIELDS int find(struct slot *slot, const struct fs_cred *cred)
{
    const struct place *dir = slot->dir;
    int result = -EAGAIN;
    if (node_is_quick(dir->node) && (!cred || caller_is_self(dir->local, cred)))
        result = glance(slot, RESOLVE_CACHED | RESOLVE_NO_XDEV);
    if (result == -EAGAIN || result == -EXDEV)
        result = (int)caller_run(dir->local, cred, run_lookup, slot);
    return result;
}

int local_lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                 const char *name, struct fs_entry *out)
{
    if (name[0] == FS_KEPT_NAME[0])
        return lookup_kept(local_of(fs), name + 1, out);

    PLACE(place);
    struct slot slot;
    int result = reach_slot(fs, dir, name, &place, &slot);
    if (result < 0)
        return result;

    lock_entries(&place);
    result = find(&slot, cred);
    if (!result)
        enter(&slot, out);
    unlock_entries(&place);
    return result;
}

struct making {
    struct slot slot;
    const struct fs_new *what;
    unsigned access; /* to open it with; or 0 */
};

/* The umask is the whole process's, so what it took is put back afterwards. */
static int restore_mode(int fd, uint32_t wanted, struct fs_attr *attr)
{
    uint32_t kept = S_ISDIR(wanted) ? ALLPERMS : ACCESSPERMS;
    if (S_ISLNK(wanted) || (attr->mode & S_IFMT) != (wanted & S_IFMT) ||
        !(wanted & kept & ~attr->mode))
        return 0;
    /* Some file systems have no modes to set, and the object is made all the same. */
    if (chmod(fd_path(fd).text, (attr->mode & ALLPERMS) | (wanted & kept)))
        return 0;
    return sight_attr(fd, attr);
}

static int make_object(int dir_fd, const char *name, const struct fs_new *what)
{
    if (S_ISDIR(what->mode))
        return mkdirat(dir_fd, name, what->mode & ALLPERMS);
    if (S_ISLNK(what->mode))
        return symlinkat(what->target, dir_fd, name);
    return mknodat(dir_fd, name, what->mode, makedev(what->rdev_major, what->rdev_minor));
}

static long run_make(void *arg)
{
    struct making *making = arg;
    struct slot *slot = &making->slot;
    if (make_object(slot->dir->fd, slot->name, making->what))
        return -errno;
    AUTO_CLOSE int fd = look(slot, 0);
    return fd < 0 ? fd : restore_mode(fd, making->what->mode, &slot->seen.attr);
}

/* Returns the open descriptor. */
static long run_create(void *arg)
{
    struct making *making = arg;
    struct slot *slot = &making->slot;
    int fd = openat(slot->dir->fd, slot->name, file_open_flags(making->access) | O_CREAT | O_EXCL,
                    making->what->mode & ALLPERMS);
    if (fd < 0)
        return -errno;
    int result = sight_fd(fd, slot->dir->node, &slot->seen);
    if (!result)
        result = restore_mode(fd, making->what->mode, &slot->seen.attr);
    if (result < 0)
        close(fd);
    return result < 0 ? result : fd;
}

/* Opens the new object too if `file` is not NULL. */
static YIELDS int make_entry(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                             const char *name, struct making *making, struct fs_entry *out,
                             struct fs_file **file)
{
    PLACE(place);
    int result = reach_slot(fs, dir, name, &place, &making->slot);
    if (result < 0)
        return result;

    node_will_change(place.local, place.node);
    lock_entries(&place);
    result = (int)caller_run(place.local, cred, file ? run_create : run_make, making);
    if (result >= 0) {
        struct node *node = enter(&making->slot, out);
        if (file)
            *file = file_new(place.local, node, cred, making->access, result);
    }
    unlock_entries(&place);
    return MIN(result, 0);
}

int local_make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
               const char *name, const struct fs_new *what, struct fs_entry *out)
{
    return make_entry(fs, cred, dir, name, &(struct making){.what = what}, out, NULL);
}

int local_create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                 const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                 struct fs_file **file)
{
    struct fs_new what = {.mode = S_IFREG | (mode & ALLPERMS)};
    return make_entry(fs, cred, dir, name, &(struct making){.what = &what, .access = access}, out,
                      file);
}

int local_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
               const struct fs_handle *dir, const char *name, struct fs_attr *out)
{
    PLACE(object);
    PLACE(place);
    struct slot slot;
    int result = reach(fs, handle, &object);
    if (!result)
        result = reach_slot(fs, dir, name, &place, &slot);
    if (result < 0)
        return result;

    struct fd_path path = fd_path(object.fd);
    node_will_change(place.local, place.node);
    lock_entries(&place);
    result = (int)caller_syscall(place.local, cred, SYS_linkat, AT_FDCWD, (long)path.text, place.fd,
                                 (long)name, AT_SYMLINK_FOLLOW);
    if (!result)
        node_add_name(place.local, object.node, place.node, name);
    unlock_entries(&place);
    return result < 0 ? result : attr_of_fd(object.node, object.fd, out);
}

/* Takes `fd`. If that is the last hold on a large file, closing it is slow: so, on a helper. */
static void check_survival(struct slot *slot, int fd)
{
    struct fs_attr attr;
    /* An NFS mount would count the hidden name that it gives a file while `fd` holds it. */
    bool is_last = slot->seen.volume == VOLUME_OTHER && slot->seen.attr.nlink == 1;
    if (fd >= 0 && !S_ISDIR(slot->seen.attr.mode) && !is_last && !sight_attr(fd, &attr) &&
        attr.nlink)
        slot->survivor_fd = fd;
    else
        close_fd(&fd);
}

static struct node *occupant(const struct slot *slot)
{
    return slot->occupied ? node_of_identity(slot->dir->local, &slot->seen.identity) : NULL;
}

/* Before a name goes: without it, the next process could not find the file that is open. */
static YIELDS void keep_occupant(struct slot *slot)
{
    struct local *local = slot->dir->local;
    if (local->kept && !list_empty(&local->files) && !find(slot, NULL))
        keep_open_file(local, occupant(slot));
}

static void note_removal(struct slot *slot)
{
    struct node *node = occupant(slot);
    if (!node) {
        close_fd(&slot->survivor_fd);
        return;
    }
    keep_open_file(slot->dir->local, node); /* it may have been opened just now */
    node_drop_name(slot->dir->local, node, slot->dir->node, slot->name);
    node_unlinked(slot->dir->local, node, slot->survivor_fd);
}

struct removal {
    struct slot slot;
    int flags;
};

static long run_remove(void *arg)
{
    struct removal *removal = arg;
    struct slot *slot = &removal->slot;
    int fd = look(slot, 0);
    if (unlinkat(slot->dir->fd, slot->name, removal->flags)) {
        close_fd(&fd);
        return -errno;
    }
    check_survival(slot, fd);
    return 0;
}

static YIELDS int remove_entry(struct fs *fs, const struct fs_cred *cred,
                               const struct fs_handle *dir, const char *name, int flags)
{
    PLACE(place);
    struct removal removal = {.flags = flags};
    int result = reach_slot(fs, dir, name, &place, &removal.slot);
    if (result < 0)
        return result;

    node_will_change(place.local, place.node);
    lock_entries(&place);
    if (!flags)
        keep_occupant(&removal.slot);
    result = (int)caller_run(place.local, cred, run_remove, &removal);
    if (!result)
        note_removal(&removal.slot);
    unlock_entries(&place);
    return result;
}

int local_unlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                 const char *name)
{
    return remove_entry(fs, cred, dir, name, 0);
}

int local_rmdir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name)
{
    return remove_entry(fs, cred, dir, name, AT_REMOVEDIR);
}

struct move {
    struct slot from, to;
    unsigned flags;
};

static bool changes_nothing(const struct move *move)
{
    return move->to.occupied &&
           !memcmp(&move->from.seen.identity, &move->to.seen.identity, sizeof(struct identity));
}

static long run_rename(void *arg)
{
    struct move *move = arg;
    int result = glance(&move->from, 0);
    if (result < 0)
        return result;
    int fd = look(&move->to, 0);
    result = (int)or_errno(renameat2(move->from.dir->fd, move->from.name, move->to.dir->fd,
                                     move->to.name, move->flags));
    if (result < 0 || (move->flags & RENAME_EXCHANGE) || changes_nothing(move))
        close_fd(&fd);
    check_survival(&move->to, fd);
    return result;
}

static void note_move(const struct slot *from, const struct slot *to)
{
    struct node *node = occupant(from);
    if (!node)
        return;
    struct local *local = from->dir->local;
    node_hold(node);
    node_drop_name(local, node, from->dir->node, from->name);
    node_add_name(local, node, to->dir->node, to->name);
    node_release(local, node);
}

int local_rename(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                 const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                 unsigned flags)
{
    PLACE(from);
    PLACE(to);
    struct move move = {.flags = flags};
    int result = reach_slot(fs, from_dir, from_name, &from, &move.from);
    if (!result)
        result = reach_slot(fs, to_dir, to_name, &to, &move.to);
    if (result < 0)
        return result;

    node_will_change(to.local, to.node);
    bool in_order = from.node->tree.serial < to.node->tree.serial;
    lock_entries(in_order ? &from : &to);
    if (from.node != to.node)
        lock_entries(in_order ? &to : &from);

    keep_occupant(&move.from); /* a snapshot takes a removed file by moving it */
    keep_occupant(&move.to);
    result = (int)caller_run(to.local, cred, run_rename, &move);
    if (!result && !changes_nothing(&move)) {
        if (flags & RENAME_EXCHANGE)
            note_move(&move.to, &move.from);
        else
            note_removal(&move.to);
        note_move(&move.from, &move.to);
    }

    unlock_entries(&from);
    if (from.node != to.node)
        unlock_entries(&to);
    return result;
}
