/* What copies whole trees: rollback, and full snapshots. */
#include "core/log.h"
#include "snapshot/clone.h"
#include "snapshot/live.h"
#include "snapshot/mirror.h"

#define PARTIAL_NAME "partial"    /* a full snapshot that is being made or removed */
#define CLOSING_PREFIX "closing-" /* then one that is whole, and which a new clone may yet need */

/* The marker makes the next share that starts come here again, before it serves anybody. */
static YIELDS int mark_rollback(struct live *live, const char *marker, uint64_t id)
{
    struct folder *home = &live->store.home;
    uint64_t earlier;
    int result = find_rollback(live, &earlier);
    if (result < 0)
        return result;
    live->half_restored = true;
    if (earlier)
        return earlier == id ? 0
                             : folder_rename(home, hex_name(ROLLBACK_PREFIX, earlier).text, marker);
    result = folder_put(home, marker, "", 0);
    if (result < 0 && (folder_remove(home, marker) ?: folder_sync(home)) == 0)
        live->half_restored = false;
    return result;
}

int roll_back(struct live *live, const struct snapshot_info *snapshot, struct job *job)
{
    struct folder *home = &live->store.home;
    struct hex_name marker = hex_name(ROLLBACK_PREFIX, snapshot->id);
    struct mirror mirror = {{job}, live->views, .restores = true};
    HELD(from);
    HELD(to);

    live->restoring = true;
    gate_close(live);
    int result = open_view(live, snapshot, &from) ?: held_root(&to, &live->layer.fs);
    result = result ?: mark_rollback(live, marker.text, snapshot->id);
    result = result ?: mirror_trees(&mirror, &from, &to);
    result = result ?: folder_remove(home, marker.text) ?: folder_sync(home);
    live->half_restored &= result < 0;
    live->restoring = false;
    gate_open(live);
    return result;
}

static YIELDS int roll_back_unmounted(struct live *live, const struct snapshot_info *snapshot,
                                      struct job *job)
{
    if (job->is_mounted && job->is_mounted(job))
        return error_set(&job->error, -EBUSY, SNAPSHOT_MOUNTED);
    if (!live->clone && presence_of_others(&live->presence))
        return error_set(&job->error, -EBUSY,
                         "another share on this host is writing to the source; stop it first");
    /* A share that crashed may have left a write-back log, which a command cannot drain. */
    int result = live->serves ? 0 : claim_depose_logs(&live->store.claim);
    if (result < 0)
        return explain(job, result, "cannot write in .pvnfs");
    result = roll_back(live, snapshot, job);
    if (!live->half_restored)
        return explain(job, result, "cannot start the rollback");
    explain(job, result,
            "the rollback stopped part of the way, and the files are not served until it is run "
            "again or the share restarts");
    if (live->serves)
        log_error("%s: %s", live->who, job->error.text);
    return result;
}

static YIELDS int hold_and_roll_back(struct fs *top, const struct snapshot_info *snapshot,
                                     struct job *job)
{
    int result = fs_hold(top);
    if (result < 0)
        return explain(job, result, "cannot make pending writes stable");
    result = roll_back_unmounted(live_within(top), snapshot, job);
    fs_release(top);
    return result;
}

int snapshot_rollback(struct fs *top, const char *name, struct job *job)
{
    return manage_named(top, name, job, hold_and_roll_back);
}

static YIELDS int remove_partial(struct live *live)
{
    struct folder *full = &live->history.full;
    int result = folder_open(full, &live->store.home, "full", false);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    struct fs_handle dir = full->held.entry.handle;
    return remove_tree(live->store.backend, &dir, PARTIAL_NAME);
}

int undo_unfinished_full(struct live *live)
{
    struct folder *full = &live->history.full;
    const size_t skip = strlen(CLOSING_PREFIX);
    NAMES(names);
    int result = remove_partial(live);
    if (result == 0 && folder_is_open(full))
        result = folder_list(full, &names);
    for (size_t i = 0; i < names.count && result == 0; i++) {
        const char *name = names.items[i].text;
        if (!strncmp(name, CLOSING_PREFIX, skip) &&
            fs_check_name(name + skip, strlen(name + skip)) == 0)
            result = folder_rename(full, name, name + skip);
    }
    return result;
}

static YIELDS int copy_tree(struct live *live, const struct held *from, struct snapshot_info *info,
                            struct job *job)
{
    struct folder *full = &live->history.full;
    struct mirror mirror = {{job}, .same_server = !live->clone};
    FOLDER(partial);
    mirror.views = from->fs == live->views ? live->views : NULL;
    mirror.walk.forgiving = !mirror.views;
    mirror.exact = live->clone;
    mirror.needs_owners = live->clone && !(clone_settings(live->clone) & SETTING_ONE_IDENTITY);

    int result = remove_partial(live) ?: folder_open(full, &live->store.home, "full", true);
    result = result ?: folder_open(&partial, full, PARTIAL_NAME, true);
    result = result ?: mirror_trees(&mirror, from, &partial.held);
    info->bytes = mirror.bytes;
    folder_close(&partial);
    result = result ?: claim_check(&live->store.claim, true);
    result = result ?: folder_rename(full, PARTIAL_NAME, full_name(info).text);
    if (result < 0 && !live->store.claim.lost)
        remove_partial(live);
    return explain(job, result, "cannot copy the tree");
}

/* Others write here too, so the files are copied as they come. */
static YIELDS int copy_live(struct live *live, struct fs *top, struct snapshot_info *info,
                            struct job *job)
{
    HELD(from);
    int result = fs_hold(top);
    if (result == 0)
        fs_release(top);
    result = result ?: TREE(live, syncfs) ?: read_clock(live, &info->instant);
    result = result ?: held_root(&from, live->history.tree);
    return explain(job, result, "cannot make the snapshot") ?: copy_tree(live, &from, info, job);
}

static YIELDS int copy_instant(struct live *live, struct fs *top, struct snapshot_info *info,
                               struct job *job)
{
    struct label label = {.flags = DELTA_TEMPORARY, .name = "temporary"};
    struct error error;
    HELD(from);
    int result = make_delta(live, top, &label, &job->error);
    info->instant = label.instant;
    if (result == 0)
        result = explain(job, open_view(live, &(struct snapshot_info){label.id}, &from),
                         "cannot read the snapshot");
    result = result ?: copy_tree(live, &from, info, job);
    held_drop(&from);
    if (state_delta(&live->history.journal.state, label.id) &&
        drop_delta(live, label.id, &error) < 0)
        log_warn("%s: %s", live->who, error.text);
    return result;
}

int make_full(struct live *live, struct fs *top, const char *name, struct job *job)
{
    struct snapshot_info info = {.id = random_id(), .full = true};
    uint32_t settings;
    memcpy(info.name, name, strlen(name));
    int result = probe_store(&live->store, &settings, &job->error);
    return result
               ?: live->shared || job->shared ? copy_live(live, top, &info, job)
                                              : copy_instant(live, top, &info, job);
}

int delete_full(struct live *live, const struct snapshot_info *snapshot, struct error *error)
{
    struct folder *full = &live->history.full;
    struct full_name name = full_name(snapshot);
    int result = refuse_for_clones(&live->store, snapshot->id, error);
    if (result < 0)
        return result;
    AUTO_FREE char *closing = must_printf(CLOSING_PREFIX "%s", name.text);
    result = remove_partial(live) ?: folder_rename(full, name.text, closing);
    /* A clone that was being made has by now either left its marker or will miss the snapshot. */
    int refusal = result < 0 ? 0 : refuse_for_clones(&live->store, snapshot->id, error);
    result = result ?: folder_rename(full, closing, refusal ? name.text : PARTIAL_NAME);
    result = result ?: remove_partial(live);
    if (result < 0)
        return error_set(error, result, "cannot delete the snapshot: %s", strerror(-result));
    return refusal;
}
