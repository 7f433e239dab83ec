/*
 * fcntl and flock locks. As on the kernel's NFS client, an flock is a byte-range lock over the
 * whole file, with the open file as its owner.
 *
 * A guest cannot take back a request, so a wait ends only with the lock, with the mount, or with
 * an error that we choose to give. That is why deadlocks are looked for here, and why waits may
 * fill only part of the guest's queue. A wait for one of the guest's own processes sleeps until a
 * lock is released; a wait for another client polls the source.
 */
#include "core/coro.h"
#include "core/timer.h"
#include "daemon/fuse/internal.h"

#include <fcntl.h>

#define POLL_FIRST (2 * MILLISECOND)
#define POLL_LONGEST (250 * MILLISECOND)

/* The guest gives an open file's flock and its F_OFD locks the same owner; they are distinct. */
#define FLOCK_OWNER_MARK 0x666c6f636b000000ULL

struct lock_wait {
    struct list link;
    struct request *request;
    const struct fs_lock *wanted;
};

bool serves_locks(const struct session *session)
{
    return (session->fs->features & FS_HAS_LOCKS) && !session->options.local_locks;
}

void wake_lock_waits(struct session *session)
{
    list_for_each (struct lock_wait, wait, &session->lock_waits, link)
        coro_wake(wait->request->coro);
    waitq_wake_all(&session->unlocked);
}

static int apply(struct session *session, const struct held_lock *change)
{
    bool unlocking = change->range.type == F_UNLCK;
    if (change->range.type != F_WRLCK)
        redo_sync(session, change->file->node);
    if (unlocking)
        lock_table_announce(&session->locks, change);
    int result = FS(session, lock, change->file->file, &change->range);
    /* An unlock that reports lost writes or a lost lock has released the range all the same. */
    if (result < 0 && !unlocking)
        return result;

    lock_table_apply(&session->locks, change);
    session->lock_epoch += !unlocking;
    waitq_wake_all(&session->unlocked);
    list_for_each (struct lock_wait, wait, &session->lock_waits, link) {
        if (wait->request->node->id == change->node && change->range.type != F_WRLCK)
            coro_wake(wait->request->coro);
    }
    return result;
}

static bool holds_any(const struct session *session, uint64_t node, uint64_t owner)
{
    const struct held_lock *held = NULL;
    while ((held = lock_table_next(&session->locks, node, held)) && held->range.owner != owner)
        continue;
    return held;
}

int release_owner_locks(struct session *session, struct open_file *file, uint64_t owner)
{
    struct held_lock everything = {
        .node = file->node->id, .range = {owner, 0, FS_OFFSET_MAX, F_UNLCK}, .file = file};
    return holds_any(session, everything.node, owner) ? apply(session, &everything) : 0;
}

void release_file_locks(struct session *session, struct open_file *file)
{
    for (const struct held_lock *held = NULL;
         (held = lock_table_next(&session->locks, file->node->id, held));) {
        if (held->file != file)
            continue;
        struct held_lock unlock = *held;
        unlock.range.type = F_UNLCK;
        apply(session, &unlock);
        held = NULL; /* the table has changed */
    }
}

/*
 * The guest's close returns before its RELEASE is served. To the program, the locks of a file that
 * is closing are gone already, so they are waited for and never reported.
 */
static const struct held_lock *find_conflict(struct request *request, const struct fs_lock *wanted)
{
    struct session *session = request->session;
    const struct held_lock *held;

    while ((held = lock_table_conflict(&session->locks, request->node->id, wanted)) &&
           held->file->closing && !request->file->closing)
        waitq_wait(&session->unlocked, "a closed file's locks to be released");
    return held;
}

static bool is_flock(const struct request *request)
{
    return request->message.arg.lock.lk_flags & FUSE_LK_FLOCK;
}

static int decode_lock(const struct request *request, struct fs_lock *out)
{
    const struct fuse_lk_in *in = &request->message.arg.lock;

    if (!serves_locks(request->session))
        return -ENOSYS;
    *out = (struct fs_lock){in->owner, in->lk.start, in->lk.end, (int)in->lk.type};
    if (is_flock(request))
        *out = (struct fs_lock){in->owner ^ FLOCK_OWNER_MARK, 0, FS_OFFSET_MAX, out->type};
    bool known = out->type == F_RDLCK || out->type == F_WRLCK || out->type == F_UNLCK;
    return known && out->start <= out->end && out->end <= FS_OFFSET_MAX ? 0 : -EINVAL;
}

int serve_getlk(struct request *request)
{
    struct session *session = request->session;
    struct fs_lock lock;

    int result = decode_lock(request, &lock);
    if (result < 0)
        return result;
    const struct held_lock *ours = find_conflict(request, &lock);
    if (ours)
        lock = ours->range;
    else if (lock.type != F_UNLCK)
        result = FS(session, test_lock, request->file->file, &lock);

    struct fuse_lk_out out = {{lock.start, lock.end, (uint32_t)lock.type, ours ? ours->pid : 0}};
    return result < 0 ? result : reply_with(request, &out, sizeof(out));
}

static const struct held_lock *in_the_way(const struct session *session,
                                          const struct lock_wait *wait)
{
    return lock_table_conflict(&session->locks, wait->request->node->id, wait->wanted);
}

/* Follows "waits for the holder of", and says whether it leads back to `wait`'s own owner. */
static bool would_deadlock(struct session *session, const struct lock_wait *wait)
{
    const struct held_lock *blocker = in_the_way(session, wait);
    for (unsigned steps = 0; blocker && steps <= session->lock_wait_count; steps++) {
        uint64_t owner = blocker->range.owner;
        if (owner == wait->wanted->owner)
            return true;
        blocker = NULL;
        list_for_each (struct lock_wait, other, &session->lock_waits, link) {
            if (!blocker && other->wanted->owner == owner)
                blocker = in_the_way(session, other);
        }
    }
    return false;
}

static int try_lock(struct session *session, const struct held_lock *wanted)
{
    if (lock_table_conflict(&session->locks, wanted->node, &wanted->range))
        return -EAGAIN;
    if (session->locks.ranges.count >= LOCK_TABLE_MAX)
        return -ENOLCK;
    return apply(session, wanted);
}

static int keep_trying(struct lock_wait *wait, const struct held_lock *wanted)
{
    struct request *request = wait->request;
    struct session *session = request->session;
    uint64_t pause = POLL_FIRST;

    for (int result = -EAGAIN;; result = try_lock(session, wanted)) {
        if (result != -EAGAIN)
            return result;
        if (!session->record->mounted || request->file->closing)
            return -EBADF;
        if (session->pausing)
            return put_off(request);
        if (request->interrupted) /* only a host mount sends INTERRUPT */
            return -EINTR;
        if (!is_flock(request) && would_deadlock(session, wait))
            return -EDEADLK;

        if (in_the_way(session, wait)) {
            coro_park("a lock that another process in the guest holds");
        } else {
            coro_park_until(now_ns() + pause, "a lock that another client holds");
            pause = MIN(pause + pause / 2, POLL_LONGEST);
        }
    }
}

static int wait_for_lock(struct request *request, const struct held_lock *wanted)
{
    struct session *session = request->session;
    struct lock_wait wait = {.request = request, .wanted = &wanted->range};

    if (session->lock_wait_count >= MIN(request->queue_size, SESSION_REQUESTS_MAX) / 4)
        return -ENOLCK;
    session->lock_wait_count++;
    if (request->waits_for_lock)
        request->waits_for_lock(request);
    list_append(&session->lock_waits, &wait.link);
    /* flock(2) converts by releasing first, or two readers that both upgrade would wait for ever.
     */
    int result =
        is_flock(request) ? release_owner_locks(session, request->file, wanted->range.owner) : 0;
    if (result == 0)
        result = keep_trying(&wait, wanted);
    list_remove(&wait.link);
    session->lock_wait_count--;
    return result;
}

/* Whether an unlock cuts a hole in a range, and so adds a record. */
static bool would_split(const struct session *session, const struct held_lock *unlock)
{
    for (const struct held_lock *held = NULL;
         (held = lock_table_next(&session->locks, unlock->node, held));) {
        if (held->range.owner == unlock->range.owner && held->range.start < unlock->range.start &&
            held->range.end > unlock->range.end)
            return true;
    }
    return false;
}

int serve_setlk(struct request *request)
{
    struct session *session = request->session;
    struct held_lock wanted = {
        .node = request->node->id, .pid = request->message.arg.lock.lk.pid, .file = request->file};

    int result = decode_lock(request, &wanted.range);
    if (result < 0)
        return result;
    if (wanted.range.type == F_UNLCK) {
        if (session->locks.ranges.count >= LOCK_TABLE_MAX && would_split(session, &wanted))
            return -ENOLCK;
        return holds_any(session, wanted.node, wanted.range.owner) ? apply(session, &wanted) : 0;
    }

    result = find_conflict(request, &wanted.range) ? -EAGAIN : try_lock(session, &wanted);
    if (result == -EAGAIN && request->message.header.opcode == FUSE_SETLKW)
        result = wait_for_lock(request, &wanted);
    return result;
}
