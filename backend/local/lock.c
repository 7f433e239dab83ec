/*
 * Byte-range locks. The kernel ties an open-file-description lock to one opening of the file, so
 * each owner gets an opening of its own, and the kernel does the merging and the conflicts.
 */
#include "backend/local/local.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct lock_owner {
    struct lock_owner *next;
    uint64_t id;
    int fd;
    const struct fs_file *lender; /* whose opening `fd` shares, if any; only ever compared */
    uint32_t place;               /* among the vault's descriptors */
    bool inherited, claimed;      /* from the last process, and by its owner since */
};

static struct lock_owner **find_owner(struct node *node, uint64_t id)
{
    struct lock_owner **at = &node->lock_owners;
    while (*at && (*at)->id != id)
        at = &(*at)->next;
    return at;
}

static void remove_owner(struct local *local, struct lock_owner **at)
{
    struct lock_owner *owner = *at;
    *at = owner->next;
    if (local)
        keep_no_longer(local, &owner->place);
    close(owner->fd);
    free(owner);
}

void lock_owners_free(struct local *local, struct node *node)
{
    while (node->lock_owners)
        remove_owner(local, &node->lock_owners);
}

bool lock_owner_inherit(struct node *node, uint64_t id, int fd, uint32_t place)
{
    struct lock_owner **at = find_owner(node, id);
    int copy = *at ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return false;
    *at = must_calloc(1, sizeof(**at));
    **at = (struct lock_owner){.id = id, .fd = copy, .place = place, .inherited = true};
    return true;
}

void lock_owners_settle(struct local *local, struct node *node)
{
    for (struct lock_owner **at = &node->lock_owners, *owner; (owner = *at);) {
        if (owner->inherited && !owner->claimed) {
            /* Closing is not enough while the supervisor has its copy. */
            fcntl(owner->fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
            remove_owner(local, at);
        } else {
            owner->inherited = false;
            at = &owner->next;
        }
    }
}

static bool is_lent(const struct fs_file *file)
{
    for (const struct lock_owner *owner = file->node->lock_owners; owner; owner = owner->next) {
        if (owner->lender == file)
            return true;
    }
    return false;
}

static YIELDS int reopen(struct local *local, const struct fs_file *file, unsigned access)
{
    struct fd_path path = fd_path(file->fd);
    return (int)caller_syscall(local, NULL, SYS_openat, AT_FDCWD, (long)path.text,
                               file_open_flags(access));
}

static YIELDS int add_owner(struct local *local, struct fs_file *file, uint64_t id)
{
    /* For both kinds of lock if possible: the owner's next may come through another file. */
    int fd = local->readonly ? -EROFS : reopen(local, file, FS_READ | FS_WRITE);
    if (fd < 0)
        fd = reopen(local, file, file->access);
    /* A plain user cannot open again a file whose mode has since shut them out. */
    bool borrows = fd == -EACCES && !is_lent(file);
    if (borrows)
        fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return -ENOLCK;

    struct lock_owner *owner = must_calloc(1, sizeof(*owner));
    *owner = (struct lock_owner){.id = id, .fd = fd, .lender = borrows ? file : NULL};
    *find_owner(file->node, id) = owner;
    return 0;
}

static int range_of(const struct fs_lock *lock, struct flock *out)
{
    if (lock->start > lock->end || lock->end > FS_OFFSET_MAX)
        return -EINVAL;
    *out = (struct flock){
        .l_type = (short)lock->type,
        .l_whence = SEEK_SET,
        .l_start = (off_t)lock->start,
        .l_len = lock->end == FS_OFFSET_MAX ? 0 : (off_t)(lock->end - lock->start + 1),
    };
    return 0;
}

static YIELDS int control(struct local *local, const struct node *node, int fd, int command,
                          struct flock *range)
{
    long result = node_is_quick(node)
                      ? or_errno(fcntl(fd, command, range))
                      : caller_syscall(local, NULL, SYS_fcntl, fd, command, (long)range);
    return result == -EACCES ? -EAGAIN : result == -EBADF ? -ENOLCK : (int)result;
}

static YIELDS int change_lock(struct local *local, struct fs_file *file, uint64_t id,
                              struct flock *range)
{
    struct node *node = file->node;
    bool is_new = !*find_owner(node, id);
    if (is_new && range->l_type == F_UNLCK)
        return 0;
    int result = is_new ? add_owner(local, file, id) : 0;
    if (result < 0)
        return result;

    struct lock_owner **at = find_owner(node, id);
    result = control(local, node, (*at)->fd, F_OFD_SETLK, range);
    bool released_all = range->l_type == F_UNLCK && !range->l_start && !range->l_len;
    if (result < 0 ? is_new : released_all)
        remove_owner(local, at);
    else if (is_new)
        keep_lock_owner(local, &(*at)->place, (*at)->fd, id);
    return result;
}

int local_lock(struct fs *fs, struct fs_file *file, const struct fs_lock *lock)
{
    struct flock range;
    int result = range_of(lock, &range);
    if (result < 0)
        return result;
    if (lock->type == F_UNLCK && vault_in(local_of(fs)->vault, VAULT_PARTING))
        return 0;
    /* The kernel has it still, unless a request that will be served again has changed it. */
    struct lock_owner *owner = *find_owner(file->node, lock->owner);
    if (owner && owner->inherited && lock->type != F_UNLCK) {
        owner->claimed = true;
        return 0;
    }
    coro_mutex_lock(&file->node->busy, "another change of locks");
    result = change_lock(local_of(fs), file, lock->owner, &range);
    coro_mutex_unlock(&file->node->busy);
    return result;
}

int local_test_lock(struct fs *fs, struct fs_file *file, struct fs_lock *lock)
{
    struct flock range;
    int result = range_of(lock, &range);
    if (result < 0)
        return result;

    coro_mutex_lock(&file->node->busy, "another change of locks");
    const struct lock_owner *owner = *find_owner(file->node, lock->owner);
    if (!owner && is_lent(file))
        result = -ENOLCK;
    else
        result =
            control(local_of(fs), file->node, owner ? owner->fd : file->fd, F_OFD_GETLK, &range);
    coro_mutex_unlock(&file->node->busy);
    if (result < 0)
        return result;

    lock->type = range.l_type;
    if (range.l_type != F_UNLCK) {
        lock->owner = 0;
        lock->start = (uint64_t)range.l_start;
        lock->end = range.l_len ? lock->start + (uint64_t)range.l_len - 1 : FS_OFFSET_MAX;
    }
    return 0;
}
