/*
 * A holder is one owner's locks on one object. To the server it is a lock owner of its own, made
 * with the first lock and freed with the last. Its stateid hangs on the open through which it
 * began, and keeps that open alive. Its ranges mirror the server's, so that they can be reclaimed.
 *
 * A holder is lost when the server may no longer have all of them. Its ranges then only say which
 * files get -EIO, until the owner has released them. Whatever the server may still have is stray,
 * and is released as a chore.
 */
#include "backend/nfs4/lock.h"

#include "backend/nfs4/holder.h"
#include "backend/nfs4/records.h"
#include "backend/nfs4/recovery.h"

#include <fcntl.h>
#include <stdlib.h>

static const struct fs_lock everything = {.end = FS_OFFSET_MAX, .type = F_UNLCK};

/* --- Holders --- */

static uint64_t holder_hash(const struct nfs4_file *file, uint64_t owner)
{
    return fs_handle_hash(&file->open.handle) ^ hash_bytes(&owner, sizeof(owner));
}

static struct holder *find_holder(const struct nfs4_file *file, uint64_t owner)
{
    hash_for_each_match (link, &file->nfs->holders, holder_hash(file, owner)) {
        struct holder *holder = container_of(link, struct holder, by_owner);
        if (holder->owner == owner &&
            fs_handle_equal(&holder->anchor->open.handle, &file->open.handle))
            return holder;
    }
    return NULL;
}

static struct holder *new_holder(struct nfs4_file *file, uint64_t owner)
{
    struct holder *holder = must_calloc(1, sizeof(*holder));
    holder->owner = owner;
    holder->serial = ++file->nfs->identity.serial;
    holder->unanswered = everything;
    holder->anchor = file;
    file->references++;
    list_init(&holder->lost);
    list_append(&file->holders, &holder->by_anchor);
    hash_insert(&file->nfs->holders, &holder->by_owner, holder_hash(file, owner));
    return holder;
}

struct holder *nfs4_holder_again(struct nfs4_file *anchor, uint64_t owner, uint64_t serial)
{
    if (find_holder(anchor, owner))
        return NULL;
    struct holder *holder = new_holder(anchor, owner);
    holder->serial = serial;
    holder->inherited = true;
    return holder;
}

static void free_holder(struct hash_link *link)
{
    struct holder *holder = container_of(link, struct holder, by_owner);
    lock_ranges_clear(&holder->ranges);
    free(holder->range_places);
    free(holder);
}

static void put_holder(struct holder *holder)
{
    struct nfs4_file *anchor = holder->anchor;
    if (--holder->users || holder->ranges.count || holder->stray)
        return;
    nfs4_drop_holder_record(holder);
    hash_remove(&anchor->nfs->holders, &holder->by_owner);
    list_remove(&holder->by_anchor);
    free_holder(&holder->by_owner);
    nfs4_file_drop(anchor);
}

void nfs4_free_locks(struct nfs4 *nfs)
{
    hash_clear(&nfs->holders, free_holder);
}

static bool is_lost(const struct holder *holder)
{
    return !list_empty(&holder->lost);
}

static void lose(struct holder *holder, const char *cause)
{
    struct nfs4 *nfs = holder->anchor->nfs;
    if (holder->ranges.count && !is_lost(holder)) {
        list_append(&nfs->lost_holders, &holder->lost);
        health_error(nfs->options.health,
                     "a lock was lost (%s); its holder gets I/O errors until it unlocks the file",
                     cause);
    }
    holder->stray = holder->state.epoch || holder->unanswered.type != F_UNLCK;
    if (holder->stray)
        nfs4_want_chores(nfs);
    nfs4_record_holder(holder);
}

bool nfs4_lost_a_lock(const struct nfs4_file *file)
{
    list_for_each (struct holder, holder, &file->nfs->lost_holders, lost) {
        for (uint32_t i = 0; i < holder->ranges.count; i++) {
            if (holder->ranges.at[i].via == file->open.serial)
                return true;
        }
    }
    return false;
}

const struct nfs4_stateid *nfs4_lock_stateid(const struct nfs4_file *file)
{
    list_for_each (struct holder, holder, &file->holders, by_anchor) {
        if (holder->ranges.count && holder->state.epoch && !is_lost(holder))
            return &holder->state.id;
    }
    return NULL;
}

/* --- Requests --- */

static void begin_lock(struct compound *c, struct holder *holder, const struct fs_cred *cred,
                       const struct fs_lock *lock, bool reclaim)
{
    struct nfs4_file *anchor = holder->anchor;
    const struct nfs4_identity *identity = &anchor->nfs->identity;
    struct nfs4_owner owner = {identity->client, holder->serial};
    struct nfs4_lock_args args = {.lock = lock, .reclaim = reclaim, .stateid = &holder->state.id};
    if (holder->state.epoch != identity->epoch) {
        args.stateid = &anchor->open.state.id;
        args.first_owner = &owner;
    }
    compound_begin(c, anchor->nfs, cred, &anchor->open.handle);
    c->recovery = reclaim;
    nfs4_put_lock(&c->request, &args);
    compound_mark_change(c);
}

static int take_lock(struct compound *c, struct holder *holder)
{
    struct nfs4_state state = {.epoch = c->nfs->identity.epoch};
    nfs4_get_lock(&c->in, &state.id);
    bool is_news = !c->in.failed && memcmp(&holder->state, &state, sizeof(state)) != 0;
    if (is_news) {
        holder->state = state;
        nfs4_record_holder(holder);
    }
    return compound_decoded(c);
}

static unsigned access_for(const struct fs_lock *lock)
{
    return lock->type == F_WRLCK ? FS_WRITE : FS_READ;
}

/* Gives -ERESTART if it is to be called again. */
static int try_lock(struct holder *holder, const struct fs_cred *cred, const struct fs_lock *lock,
                    unsigned *refusals)
{
    int result = nfs4_widen_open(holder->anchor, cred, access_for(lock));
    if (result)
        return result == -EACCES || result == -EROFS ? -EBADF : result;

    struct compound c;
    begin_lock(&c, holder, cred, lock, false);
    result = nfs4_run_stateful(&c, refusals);
    return result ?: take_lock(&c, holder);
}

/* With `last`, the lock owner is freed too. */
static int send_unlock(struct holder *holder, const struct fs_lock *lock, bool last)
{
    const struct nfs4_open *open = &holder->anchor->open;
    unsigned refusals = 0;
    int result = -ERESTART;
    while (result == -ERESTART && holder->state.epoch) {
        struct compound c;
        compound_begin(&c, holder->anchor->nfs, &open->cred, &open->handle);
        nfs4_put_unlock(&c.request, lock, &holder->state.id);
        compound_mark_change(&c);
        if (last)
            nfs4_put_free_stateid(&c.request, &holder->state.id);
        result = nfs4_run_stateful(&c, &refusals);
    }
    if (last && !nfs4_unreached(result))
        holder->state.epoch = 0;
    return result == -ERESTART ? 0 : result;
}

/* Under holder->changing. Only by asking again can we learn the stateid of a first lock. */
static int release_strays(struct holder *holder)
{
    unsigned refusals = 0;
    int result = -ERESTART;
    if (!holder->stray)
        return 0;
    while (result == -ERESTART && !holder->state.epoch && holder->unanswered.type != F_UNLCK)
        result = try_lock(holder, &holder->anchor->open.cred, &holder->unanswered, &refusals);
    if (!nfs4_unreached(result))
        result = send_unlock(holder, &everything, true);
    if (nfs4_unreached(result))
        return result;
    holder->stray = false;
    holder->unanswered = everything;
    nfs4_record_holder(holder);
    return 0;
}

/* --- Locking and unlocking, under holder->changing --- */

static int acquire(struct holder *holder, struct nfs4_file *file, const struct fs_lock *lock)
{
    unsigned refusals = 0;
    int result = is_lost(holder) ? -EIO : release_strays(holder);
    if (result)
        return result;
    do
        result = is_lost(holder) ? -EIO : try_lock(holder, &file->open.cred, lock, &refusals);
    while (result == -ERESTART);

    if (!result && is_lost(holder)) /* while the file was being opened again */
        result = -EIO;
    if (!result) {
        lock_ranges_apply(&holder->ranges, lock, file->open.serial);
        holder->whole_epoch = holder->state.epoch;
    } else if (nfs4_unreached(result) || result == -EIO) {
        if (!is_lost(holder))
            holder->unanswered = *lock;
        lose(holder, "a request to change it failed");
    }
    return result;
}

static int release(struct holder *holder, const struct fs_lock *lock)
{
    bool last = !lock_ranges_count_after(&holder->ranges, lock, 0);
    bool lost = is_lost(holder);
    /* From here on, a recovery finds nothing to reclaim or to lose. */
    if (last) {
        lock_ranges_clear(&holder->ranges);
        list_remove(&holder->lost);
    }
    int result = lost ? 0 : send_unlock(holder, last ? &everything : lock, last);
    lock_ranges_apply(&holder->ranges, lock, 0);
    if (result)
        lose(holder, "a request to release part of it failed");
    if (last && !holder->stray && holder->users == 1 &&
        holder->by_anchor.next == holder->by_anchor.prev)
        nfs4_narrow_open(holder->anchor);
    return result == -ESTALE ? 0 : result;
}

/* The next holder must find all that was written under the lock. */
static int flush_for_others(struct nfs4_file *file)
{
    struct unstable_object *held;
    int result = unstable_hold(file->nfs->keeper, &file->open.handle, &held);
    if (!result)
        unstable_release(held);
    return result;
}

static int change(struct holder *holder, struct nfs4_file *file, const struct fs_lock *lock)
{
    if (lock_ranges_count_after(&holder->ranges, lock, file->open.serial) > LOCK_RANGES_MAX)
        return -ENOLCK;
    bool weakens = lock_ranges_weakened_by(&holder->ranges, lock);
    int flushed = weakens ? flush_for_others(file) : 0;
    if (lock->type != F_UNLCK)
        return flushed ?: acquire(holder, file, lock);
    int result = weakens ? release(holder, lock) : 0;
    return flushed ?: result;
}

static int change_on_record(struct holder *holder, struct nfs4_file *file,
                            const struct fs_lock *lock)
{
    coro_mutex_lock(&holder->changing, "another lock request of the same owner");
    holder->asked = *lock;
    holder->asking = true;
    nfs4_record_holder(holder);
    int result = change(holder, file, lock);
    holder->asking = false;
    nfs4_record_ranges(holder);
    coro_mutex_unlock(&holder->changing);
    return result;
}

static int check_range(struct fs_lock *lock)
{
    lock->end = MIN(lock->end, FS_OFFSET_MAX);
    bool known = lock->type == F_RDLCK || lock->type == F_WRLCK || lock->type == F_UNLCK;
    return known && lock->start <= lock->end ? 0 : -EINVAL;
}

int nfs4_lock(struct fs *fs, struct fs_file *opaque, const struct fs_lock *wanted)
{
    struct nfs4_file *file = nfs4_file_of(opaque);
    struct fs_lock lock = *wanted;
    if (check_range(&lock))
        return -EINVAL;
    if (lock.type == F_WRLCK && file->nfs->options.readonly)
        return -EBADF;
    struct holder *holder = find_holder(file, lock.owner);
    if (lock.type == F_UNLCK && (!holder || vault_in(file->nfs->options.vault, VAULT_PARTING)))
        return 0;
    /* The server has it still, or it is lost. All that is new is the file that it came through. */
    if (holder && holder->inherited && holder->ranges.count && lock.type != F_UNLCK) {
        holder->claimed = true;
        lock_ranges_apply(&holder->ranges, &lock, file->open.serial);
        return 0;
    }
    holder = holder ?: new_holder(file, lock.owner);

    holder->users++;
    int result = change_on_record(holder, file, &lock);
    put_holder(holder);
    return nfs4_public(result);
}

int nfs4_test_lock(struct fs *fs, struct fs_file *opaque, struct fs_lock *lock)
{
    struct nfs4_file *file = nfs4_file_of(opaque);
    if (check_range(lock) || lock->type == F_UNLCK)
        return -EINVAL;
    const struct holder *holder = find_holder(file, lock->owner);
    struct nfs4_owner owner = {file->nfs->identity.client, holder ? holder->serial : 0};

    struct compound c;
    compound_begin(&c, file->nfs, &file->open.cred, &file->open.handle);
    nfs4_put_test_lock(&c.request, lock, &owner);
    int result = compound_run(&c);
    if (!result)
        lock->type = F_UNLCK;
    if (result != -EAGAIN)
        return nfs4_public(result);
    nfs4_get_conflict(&c.in, lock);
    return compound_decoded(&c);
}

/* --- Recovery and chores --- */

static int for_each_holder(struct nfs4_file *file, int (*visit)(struct holder *holder))
{
    int result = 0;
    for (struct list *link = file->holders.next; !result && link != &file->holders;) {
        struct holder *holder = container_of(link, struct holder, by_anchor);
        holder->users++;
        result = visit(holder);
        link = link->next;
        put_holder(holder);
    }
    return result;
}

/* Meanwhile the ranges can only all go, or change through a timeout, which loses the holder. */
static int reclaim_ranges(struct holder *holder)
{
    int result = holder->anchor->open.state.epoch ? 0 : -ENOLCK;
    for (uint32_t i = 0; !result && i < holder->ranges.count && !is_lost(holder); i++) {
        const struct lock_range *range = &holder->ranges.at[i];
        struct fs_lock lock = {.start = range->start, .end = range->end, .type = range->type};
        struct compound c;
        begin_lock(&c, holder, &holder->anchor->open.cred, &lock, true);
        result = compound_run(&c) ?: take_lock(&c, holder);
    }
    return result;
}

static int reclaim_holder(struct holder *holder)
{
    struct nfs4 *nfs = holder->anchor->nfs;
    if (holder->whole_epoch == nfs->identity.epoch)
        return 0;
    int result = reclaim_ranges(holder);
    if (nfs4_interrupted(nfs, result))
        return result;
    holder->whole_epoch = nfs->identity.epoch;
    holder->unanswered = everything;
    if (holder->state.epoch != nfs->identity.epoch)
        holder->state.epoch = 0;
    if (result || is_lost(holder) || !holder->ranges.count)
        lose(holder, "the lease expired, or the server restarted and did not let it be reclaimed");
    nfs4_record_holder(holder);
    return 0;
}

static int check_holder(struct holder *holder)
{
    if (!holder->state.epoch)
        return 0;
    int result = nfs4_check_state(holder->anchor->nfs, &holder->state);
    if (!holder->state.epoch)
        lose(holder, "the server revoked it");
    return result;
}

static int tidy_holder(struct holder *holder)
{
    if (!holder->stray)
        return 0;
    coro_mutex_lock(&holder->changing, "another lock request of the same owner");
    int result = release_strays(holder);
    coro_mutex_unlock(&holder->changing);
    return result;
}

static int settle_holder(struct holder *holder)
{
    struct fs_lock unlock = holder->claimed ? holder->asked : everything;
    bool due = holder->inherited && (holder->asking || !holder->claimed) && unlock.type == F_UNLCK;
    holder->asking &= !holder->inherited;
    holder->inherited = false;
    if (due)
        change_on_record(holder, holder->anchor, &unlock);
    return 0;
}

int nfs4_settle_inherited_locks(struct nfs4_file *file)
{
    return for_each_holder(file, settle_holder);
}

bool nfs4_has_old_locks(const struct nfs4_file *file)
{
    list_for_each (struct holder, holder, &file->holders, by_anchor) {
        if (holder->ranges.count && holder->whole_epoch != file->nfs->identity.epoch)
            return true;
    }
    return false;
}

int nfs4_reclaim_locks(struct nfs4_file *file)
{
    return for_each_holder(file, reclaim_holder);
}

int nfs4_check_locks(struct nfs4_file *file)
{
    return for_each_holder(file, check_holder);
}

int nfs4_tidy_locks(struct nfs4_file *file)
{
    return for_each_holder(file, tidy_holder);
}
