/*
 * Byte-range locks.
 *
 * SMB's locks belong to a handle, bar I/O through any other, and can be neither split nor
 * converted. So conflicts between our own callers are settled here, and the one handle holds the
 * union of their locks, as pieces. A change drops the pieces that no longer fit and takes what is
 * missing.
 *
 * That leaves a moment in which a range is free. So whoever takes anything first takes the guard, a
 * byte past the end of any file, and no other pvnfs can slip in. Other clients know of no guard: if
 * one does slip in, the locks are lost.
 */
#include "backend/lock_ranges.h"
#include "backend/smb/client.h"

#include <fcntl.h>
#include <stdlib.h>

#define LOCK_SHARED 0x01
#define LOCK_EXCLUSIVE 0x02
#define LOCK_RELEASE 0x04
#define LOCK_WITHOUT_WAITING 0x10

#define GUARD (FS_OFFSET_MAX + 1)
#define GUARD_PATIENCE (2 * SECOND)
#define REGAIN_PATIENCE (2 * SECOND) /* a server takes a moment to clear up after a connection */
#define REGAIN_PAUSE (20 * MILLISECOND)
#define RANGES_MAX 1024 /* in one file */

#define AUTO_CLEAR __attribute__((cleanup(lock_ranges_clear)))

struct owner {
    struct owner *next;
    uint64_t id;
    struct lock_ranges ranges;
};

struct smb_locks {
    struct owner *owners;
    struct lock_ranges pieces; /* on the server; each has a `via` of its own, so none merge */
    uint64_t last_piece;
    bool lost; /* until every owner has let go */
};

#define for_each_range(range, ranges)                                                              \
    for (const struct lock_range *range = (ranges)->at;                                            \
         range && range < (ranges)->at + (ranges)->count; range++)

static void apply(struct lock_ranges *ranges, const struct lock_range *range, int type,
                  uint64_t via)
{
    lock_ranges_apply(ranges, &(struct fs_lock){0, range->start, range->end, type}, via);
}

/* --- Our own callers --- */

static struct owner **find_owner(struct smb_locks *locks, uint64_t id)
{
    struct owner **at = &locks->owners;
    while (*at && (*at)->id != id)
        at = &(*at)->next;
    return at;
}

static const struct lock_range *conflict(const struct smb_locks *locks, const struct fs_lock *lock)
{
    for (const struct owner *owner = locks->owners; owner; owner = owner->next) {
        for_each_range(range, &owner->ranges)
        {
            if (owner->id != lock->owner && range->start <= lock->end &&
                lock->start <= range->end && (range->type == F_WRLCK || lock->type == F_WRLCK))
                return range;
        }
    }
    return NULL;
}

static size_t count_ranges(const struct smb_locks *locks)
{
    size_t count = 0;
    for (const struct owner *owner = locks->owners; owner; owner = owner->next)
        count += owner->ranges.count;
    return count;
}

static void record(struct smb_locks *locks, const struct fs_lock *lock, const struct fs_file *file)
{
    struct owner **at = find_owner(locks, lock->owner);
    if (!*at) {
        *at = must_calloc(1, sizeof(**at));
        (*at)->id = lock->owner;
    }
    struct owner *owner = *at;
    lock_ranges_apply(&owner->ranges, lock, (uintptr_t)file);
    if (owner->ranges.count)
        return;
    *at = owner->next;
    lock_ranges_clear(&owner->ranges);
    free(owner);
}

/* What the handle should hold, once `change` is made if that is not NULL. */
static struct lock_ranges union_of(const struct smb_locks *locks, const struct fs_lock *change)
{
    struct lock_ranges all = {0};
    for (const struct owner *owner = locks->owners; change && owner; owner = owner->next) {
        for_each_range(range, &owner->ranges)
        {
            if (owner->id == change->owner)
                apply(&all, range, range->type, 0);
        }
    }
    if (change)
        lock_ranges_apply(&all, change, 0);
    /* Two owners overlap only where both read, so the order does not matter. */
    for (const struct owner *owner = locks->owners; owner; owner = owner->next) {
        for_each_range(range, &owner->ranges)
        {
            if (!change || owner->id != change->owner)
                apply(&all, range, range->type, 0);
        }
    }
    return all;
}

void smb_locks_free(struct smb_opening *opening)
{
    struct smb_locks *locks = opening->locks;
    if (!locks)
        return;
    while (locks->owners)
        record(locks, &(struct fs_lock){locks->owners->id, 0, FS_OFFSET_MAX, F_UNLCK}, NULL);
    lock_ranges_clear(&locks->pieces);
    free(locks);
    opening->locks = NULL;
}

void smb_locks_lose(struct smb *smb, struct smb_opening *opening)
{
    struct smb_locks *locks = opening->locks;
    if (!locks || !locks->owners || locks->lost)
        return;
    locks->lost = true;
    const struct tree_name *name = opening->node->tree.names;
    health_error(smb->health,
                 "the locks on '%s' were lost; its I/O fails until the program releases them",
                 name ? name->text : "a removed file");
}

bool smb_locks_lost_by(const struct fs_file *file)
{
    const struct smb_locks *locks = file->opening->locks;
    for (const struct owner *owner = locks && locks->lost ? locks->owners : NULL; owner;
         owner = owner->next) {
        for_each_range(range, &owner->ranges)
        {
            if (range->via == (uintptr_t)file)
                return true;
        }
    }
    return false;
}

/* --- The server: all under `busy` --- */

static YIELDS int send_lock(struct smb_op *op, const struct smb_opening *opening, uint64_t start,
                            uint64_t end, int type)
{
    uint32_t flags = (type == F_WRLCK ? LOCK_EXCLUSIVE : LOCK_SHARED) | LOCK_WITHOUT_WAITING;
    struct smb2_lock_element range = {.offset = start,
                                      .length = end - start + 1,
                                      .flags = type == F_UNLCK ? LOCK_RELEASE : flags};
    struct smb_step step = {.command = SMB2_LOCK, .lock = {.lock_count = 1, .locks = &range}};
    memcpy(step.lock.file_id, opening->id, SMB2_FD_SIZE);
    int result = smb_call(op, &step, 1);
    if (!result || result == SMB_LOST)
        return result;
    bool taken = step.status == SMB2_STATUS_LOCK_NOT_GRANTED ||
                 step.status == SMB2_STATUS_FILE_LOCK_CONFLICT;
    return taken ? -EAGAIN : -ENOLCK;
}

static YIELDS int take_guard(struct smb_op *op, const struct smb_opening *opening)
{
    uint64_t deadline = now_ns() + GUARD_PATIENCE;
    for (uint64_t pause = 100 * MICROSECOND;; pause = MIN(2 * pause, 20 * MILLISECOND)) {
        int result = send_lock(op, opening, GUARD, GUARD, F_WRLCK);
        if (result != -EAGAIN || now_ns() > deadline)
            return result;
        coro_sleep(pause, "another client's change of locks");
    }
}

static YIELDS int drop_guard(struct smb_op *op, const struct smb_opening *opening, int result)
{
    return send_lock(op, opening, GUARD, GUARD, F_UNLCK) == SMB_LOST ? SMB_LOST : result;
}

static bool covers(const struct lock_ranges *wanted, const struct lock_range *piece)
{
    for_each_range(range, wanted)
    {
        if (range->start <= piece->start && piece->end <= range->end)
            return range->type == piece->type;
    }
    return false;
}

static struct lock_ranges missing_from(const struct smb_locks *locks,
                                       const struct lock_ranges *wanted)
{
    struct lock_ranges missing = {0};
    for_each_range(range, wanted) apply(&missing, range, range->type, 0);
    for_each_range(piece, &locks->pieces)
    {
        if (covers(wanted, piece))
            apply(&missing, piece, F_UNLCK, 0);
    }
    return missing;
}

/* Makes the handle hold `wanted`. If it fails, `pieces` still says what the handle has. */
static YIELDS int reconcile(struct smb_op *op, struct smb_opening *opening,
                            const struct lock_ranges *wanted)
{
    struct smb_locks *locks = opening->locks;
    AUTO_CLEAR struct lock_ranges missing = missing_from(locks, wanted);
    for (uint32_t i = locks->pieces.count; i--;) {
        struct lock_range piece = locks->pieces.at[i];
        if (covers(wanted, &piece))
            continue;
        int result = send_lock(op, opening, piece.start, piece.end, F_UNLCK);
        if (result)
            return result;
        apply(&locks->pieces, &piece, F_UNLCK, 0);
    }
    for_each_range(range, &missing)
    {
        int result = send_lock(op, opening, range->start, range->end, range->type);
        if (result)
            return result;
        apply(&locks->pieces, range, range->type, ++locks->last_piece);
    }
    return 0;
}

/* Back to what our callers hold, trying until `deadline`. Fails only with SMB_LOST. */
static YIELDS int restore(struct smb_op *op, struct smb_opening *opening, uint64_t deadline)
{
    AUTO_CLEAR struct lock_ranges held = union_of(opening->locks, NULL);
    int result = opening->locks->lost ? -ENOLCK : reconcile(op, opening, &held);
    while (result == -EAGAIN && now_ns() < deadline) {
        coro_sleep(REGAIN_PAUSE, "the server to free our old locks");
        result = reconcile(op, opening, &held);
    }
    if (!result || result == SMB_LOST)
        return result;
    smb_locks_lose(op->smb, opening);
    return reconcile(op, opening, &(struct lock_ranges){0}) == SMB_LOST ? SMB_LOST : 0;
}

int smb_locks_regain(struct smb_op *op, struct smb_opening *opening)
{
    if (!opening->locks)
        return 0;
    lock_ranges_clear(&opening->locks->pieces);
    int guarded = take_guard(op, opening);
    int result = restore(op, opening, now_ns() + REGAIN_PATIENCE);
    return guarded ? result : drop_guard(op, opening, result);
}

/* Changes what the handle holds, and changes it back if that fails or is only a test. */
static YIELDS int attempt(struct smb_op *op, struct smb_opening *opening,
                          const struct fs_lock *lock, bool is_test)
{
    AUTO_CLEAR struct lock_ranges wanted = union_of(opening->locks, lock);
    AUTO_CLEAR struct lock_ranges missing = missing_from(opening->locks, &wanted);
    if (is_test && !missing.count)
        return 0;
    int guarded = missing.count ? take_guard(op, opening) : -EALREADY;
    if (guarded == -EAGAIN && lock->type != F_UNLCK)
        return guarded;

    int result = reconcile(op, opening, &wanted);
    if ((result || is_test) && restore(op, opening, 0))
        return SMB_LOST;
    return guarded ? result : drop_guard(op, opening, result);
}

/* --- The operations --- */

/* Takes `busy` whatever it returns. */
static YIELDS int begin(struct smb_op *op, struct smb_opening *opening)
{
    coro_mutex_lock(&opening->busy, "another change of locks");
    /* A writer who came later would need a new handle, and the locks would have to move. */
    if (!opening->locks && !op->smb->readonly)
        smb_opening_prepare(op, opening, FS_READ | FS_WRITE);
    int result = smb_opening_prepare(op, opening, 0);
    if (!opening->locks)
        opening->locks = must_calloc(1, sizeof(*opening->locks));
    return result;
}

static int end(struct smb_opening *opening, int result)
{
    if (opening->locks && !opening->locks->owners)
        smb_locks_free(opening);
    coro_mutex_unlock(&opening->busy);
    return result;
}

static YIELDS int take(struct smb_op *op, struct fs_file *file, const struct fs_lock *lock)
{
    struct smb_opening *opening = file->opening;
    int result = begin(op, opening);
    struct smb_locks *locks = opening->locks;
    if (!result && (locks->lost || count_ranges(locks) + 2 > RANGES_MAX))
        result = -ENOLCK;
    result = result ?: conflict(locks, lock) ? -EAGAIN : attempt(op, opening, lock, false);
    if (!result)
        record(locks, lock, file);
    return end(opening, result);
}

/* It needs no connection: a handle that is not open holds nothing. */
static YIELDS int release(struct smb *smb, struct fs_file *file, const struct fs_lock *lock)
{
    struct smb_opening *opening = file->opening;
    coro_mutex_lock(&opening->busy, "another change of locks");
    struct smb_locks *locks = opening->locks;
    const struct owner *owner = locks ? *find_owner(locks, lock->owner) : NULL;
    if (!owner)
        return end(opening, 0);
    if (count_ranges(locks) >= RANGES_MAX &&
        lock_ranges_count_after(&owner->ranges, lock, 0) > owner->ranges.count)
        return end(opening, -ENOLCK);

    struct smb_op op = smb_op(smb, 0);
    op.generation = opening->generation;
    if (!locks->lost)
        attempt(&op, opening, lock, false);
    record(locks, lock, file);
    return end(opening, 0);
}

static bool is_valid(const struct fs_lock *lock)
{
    return lock->start <= lock->end && lock->end <= FS_OFFSET_MAX;
}

static bool may_be_our_old_lock(struct smb *smb)
{
    if (!vault_in(smb->vault, VAULT_RESUMING))
        return false;
    smb->old_locks_gone = smb->old_locks_gone ?: now_ns() + REGAIN_PATIENCE;
    return now_ns() < smb->old_locks_gone;
}

int smb_fs_lock(struct fs *fs, struct fs_file *file, const struct fs_lock *lock)
{
    struct smb *smb = smb_of(fs);
    if (!is_valid(lock))
        return -EINVAL;
    struct smb_locks *locks = file->opening->locks;
    const struct owner *owner = locks ? *find_owner(locks, lock->owner) : NULL;
    if (owner && lock_ranges_weakened_by(&owner->ranges, lock))
        smb_publish(file);
    if (lock->type == F_UNLCK)
        return release(smb, file, lock);

    for (;;) {
        struct smb_op op = smb_op(smb, SMB_PATHS | SMB_SETTLED);
        while (smb_attempt(&op))
            op.result = take(&op, file, lock);
        if (op.result != -EAGAIN || !may_be_our_old_lock(smb))
            return smb_result(&op);
        coro_sleep(REGAIN_PAUSE, "the server to free our old locks");
    }
}

/* SMB cannot ask who holds a range, so this tries it. The obstacle's own bounds stay unknown. */
static YIELDS int test(struct smb_op *op, struct smb_opening *opening, struct fs_lock *lock)
{
    int result = begin(op, opening) ?: opening->locks->lost ? -ENOLCK : 0;
    const struct lock_range *own = conflict(opening->locks, lock);
    if (own)
        *lock = (struct fs_lock){0, own->start, own->end, own->type};
    if (result || own)
        return end(opening, own ? 0 : result);

    struct fs_lock reading = {lock->owner, lock->start, lock->end, F_RDLCK};
    int obstacle = F_WRLCK;
    result = attempt(op, opening, &reading, true);
    if (!result && lock->type == F_WRLCK) {
        obstacle = F_RDLCK;
        result = attempt(op, opening, lock, true);
    }
    if (!result || result == -EAGAIN)
        *lock = (struct fs_lock){0, lock->start, lock->end, result ? obstacle : F_UNLCK};
    return end(opening, result == -EAGAIN ? 0 : result);
}

int smb_fs_test_lock(struct fs *fs, struct fs_file *file, struct fs_lock *lock)
{
    if (!is_valid(lock))
        return -EINVAL;
    struct smb_op op = smb_op(smb_of(fs), SMB_PATHS);
    while (smb_attempt(&op))
        op.result = test(&op, file->opening, lock);
    return smb_result(&op);
}

/* A read lock bars writes even through its own handle, which POSIX allows. */
int smb_locks_write_through(struct smb_op *op, struct smb_opening *opening, struct smb_step *write)
{
    smb_gate_enter(op);
    int result = begin(op, opening) ?: take_guard(op, opening);
    if (result)
        return end(opening, result == -EAGAIN ? -EACCES : result);

    AUTO_CLEAR struct lock_ranges others = {0};
    uint64_t first = write->write.offset, last = first + write->write.length - 1;
    for_each_range(piece, &opening->locks->pieces)
    {
        if (piece->type == F_WRLCK || piece->end < first || last < piece->start)
            apply(&others, piece, piece->type, 0);
    }
    memcpy(write->write.file_id, opening->id, SMB2_FD_SIZE);
    result = reconcile(op, opening, &others) ?: smb_call(op, write, 1);
    return end(opening, drop_guard(op, opening, restore(op, opening, 0) ?: result));
}
