/* Making a snapshot. */
#include "core/timer.h"
#include "snapshot/clone.h"
#include "snapshot/live.h"

#define RESERVE_SIZE (256 * KIB)
#define CLOCK_TICK (20 * MILLISECOND)

static YIELDS int make_clock(struct folder *home, struct held *out)
{
    PLAIN(clock);
    int result = plain_create(&clock, home->held.fs, &home->held.entry.handle, CLOCK_NAME);
    if (result == -EEXIST)
        result = folder_remove(home, CLOCK_NAME)
                     ?: plain_create(&clock, home->held.fs, &home->held.entry.handle, CLOCK_NAME);
    *out = clock.held;
    clock.held.fs = NULL;
    return result;
}

int read_clock(struct live *live, uint64_t *now)
{
    HELD(clock);
    int result = make_clock(&live->store.home, &clock);
    *now = time_ns(clock.entry.attr.ctime);
    /* There, writes take their time from this host, or from a finer clock than new files do. */
    if (live->store.backend->features & FS_LACKS_POSIX_TIMES)
        *now = MAX(*now, host_time()) + CLOCK_TICK;
    return result ?: folder_remove(&live->store.home, CLOCK_NAME);
}

int probe_store(struct snapshot_store *store, uint32_t *settings, struct error *error)
{
    struct folder *home = &store->home;
    struct fs *backend = store->backend;
    HELD(clock);
    HELD(folded);

    int result = make_clock(home, &clock);
    if (result < 0)
        return error_set(error, result, "cannot write in .pvnfs: %s", strerror(-result));
    /* The store's mode bars everybody else, so a stranger gets in only as ourselves. */
    bool is_one = admits_strangers(&home->held, CLOCK_NAME);
    *settings = is_one ? SETTING_ONE_IDENTITY : 0;
    *settings |= folder_find(home, "CLOCK", &folded) == 0 ? SETTING_FOLDS_CASE : 0;
    folder_remove(home, CLOCK_NAME);

    if (!is_one && clock.entry.attr.uid)
        return error_set(error, -EACCES, "the source squashes root: " NEEDS_ACCESS);
    if (!(backend->features & FS_LACKS_MODES) && (home->held.entry.attr.mode & (S_IRWXG | S_IRWXO)))
        return error_set(error, -EPERM,
                         "other users could read what is saved in .pvnfs; give it mode 0700");
    return 0;
}

int lay_reserve(struct live *live)
{
    AUTO_FREE void *filler = must_realloc(NULL, RESERVE_SIZE);
    random_bytes(filler, RESERVE_SIZE); /* or the source would compress it away */
    return folder_put(&live->store.home, RESERVE_NAME, filler, RESERVE_SIZE);
}

static YIELDS int start_journal(struct live *live, struct error *error)
{
    struct journal *journal = &live->history.journal;
    if (!live->clone && presence_of_others(&live->presence))
        return error_set(error, -EBUSY,
                         "another share on this host is writing to the source, and would not save "
                         "old data; stop it, or make the snapshot through it by its name");
    int result = 0;
    if (live->clone)
        journal->state.settings.flags = clone_settings(live->clone);
    else
        result = probe_store(&live->store, &journal->state.settings.flags, error);
    if (result < 0)
        return result;
    result = journal_rewrite(journal) ?: lay_reserve(live);
    return result < 0 ? error_set(error, result, "cannot write in .pvnfs: %s", strerror(-result))
                      : 0;
}

static YIELDS int mark_instant(struct live *live, struct label *label)
{
    struct journal *journal = &live->history.journal;
    RECORDS(records);
    gate_close(live);
    int result = TREE(live, syncfs) ?: read_clock(live, &label->instant);
    if (journal->state.newest)
        label->instant = MAX(label->instant, journal->state.newest->label.instant);
    record_delta(&records, label);
    result = result ?: journal_transact(journal, &records);
    gate_open(live);
    return result;
}

int make_delta(struct live *live, struct fs *top, struct label *label, struct error *error)
{
    struct journal *journal = &live->history.journal;
    if (journal->state.delta_count >= SNAPSHOTS_MAX)
        return error_set(error, -EMLINK, "a share can have %d snapshots; delete one",
                         SNAPSHOTS_MAX);
    int result = journal_exists(journal) ? 0 : start_journal(live, error);
    if (result < 0)
        return result;

    label->id = random_id();
    result = fs_hold(top);
    if (result == 0) {
        result = mark_instant(live, label);
        fs_release(top);
    }
    if (result < 0)
        return error_set(error, result, "cannot make the snapshot: %s", strerror(-result));
    return 0;
}

static int check_name(const char *name, struct error *error)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    size_t length = strlen(name);
    bool good = length && length <= SNAPSHOT_NAME_MAX && strchr(letters, name[0]);
    for (size_t i = 0; good && i < length; i++)
        good = strchr(letters, name[i]) || strchr("._-+:@", name[i]);
    if (good)
        return 0;
    return error_set(error, -EINVAL,
                     "a snapshot's name is 1 to %d letters, digits and ._-+:@, and starts with a "
                     "letter or digit",
                     SNAPSHOT_NAME_MAX);
}

static YIELDS int create(struct live *live, struct fs *top, const char *name, bool full,
                         struct job *job)
{
    struct error *error = &job->error;
    struct snapshot_info existing;
    struct label label = {0};
    uint64_t rollback;

    int result = find_rollback(live, &rollback);
    if (result == 0 && rollback)
        return error_set(error, -EBUSY, HALF_RESTORED);
    if (result == 0 && !live->serves && (result = claim_refuse_logs(&live->store.claim, error)) < 0)
        return result;
    result = result ?: catalog_find(&live->history, name, 0, &existing);
    if (result == 0)
        return error_set(error, -EEXIST, "there is already a snapshot '%s'", name);
    if (result != -ENOENT)
        return error_set(error, result, "cannot read .pvnfs: %s", strerror(-result));
    memcpy(label.name, name, strlen(name));
    return full ? make_full(live, top, name, job) : make_delta(live, top, &label, error);
}

int snapshot_create(struct fs *top, const char *name, bool full, struct job *job)
{
    struct live *live = live_within(top);
    if ((live->shared || job->shared) && !full)
        return error_set(&job->error, -EPERM,
                         "the source is marked shared, and other clients' changes would spoil an "
                         "instant snapshot; use --full");
    int result = check_name(name, &job->error);
    if (result < 0)
        return result;
    result = begin_managing(live, true, &job->error);
    return end_managing(live, result ?: create(live, top, name, full, job));
}
