/* What copies whole trees: rollback, and full snapshots. */
#include "core/log.h"
#include "snapshot/live.h"
#include "snapshot/mirror.h"

#define PARTIAL_NAME "partial" /* a full snapshot that is being made or removed */

/* The marker makes the next share that starts come here again, before it serves anybody. */
int roll_back(struct live *live, const struct snapshot_info *snapshot, struct job *job)
{
    struct folder *home = &live->store.home;
    struct hex_name marker = hex_name(ROLLBACK_PREFIX, snapshot->id);
    struct mirror mirror = {{job}, live->views, .restores = true};
    uint64_t earlier;
    HELD(from);
    HELD(to);

    gate_close(live);
    live->restoring = true;
    int result = find_rollback(live, &earlier);
    if (result == 0 && earlier != snapshot->id)
        result = earlier ? folder_rename(home, hex_name(ROLLBACK_PREFIX, earlier).text, marker.text)
                         : folder_put(home, marker.text, "", 0);
    result = result ?: open_view(live, snapshot, &from) ?: held_root(&to, &live->layer.fs);
    result = result ?: mirror_trees(&mirror, &from, &to);
    result = result ?: folder_remove(home, marker.text) ?: folder_sync(home);
    live->restoring = false;
    gate_open(live);
    return result;
}

static YIELDS int roll_back_named(struct live *live, const char *name, struct job *job)
{
    struct snapshot_info snapshot;
    int result = catalog_expect(&live->history, name, &snapshot, &job->error);
    if (result < 0)
        return result;
    if (job->is_mounted && job->is_mounted(job))
        return error_set(&job->error, -EBUSY, SNAPSHOT_MOUNTED);
    if (!live->clone && presence_of_others(&live->presence))
        return error_set(&job->error, -EBUSY,
                         "another share on this host is writing to the source; stop it first");
    /* A share that crashed here may have left a write-back log, which a command cannot drain. */
    if (!live->serves && (result = claim_depose_host(&live->store.claim)) < 0)
        return explain(job, result, "cannot write in .pvnfs");
    result = roll_back(live, &snapshot, job);
    if (result == 0)
        return 0;
    /* Whatever is written from now on must not be rolled back by surprise at the next start. */
    struct folder *home = &live->store.home;
    if (live->store.claim.lost ||
        folder_remove(home, hex_name(ROLLBACK_PREFIX, snapshot.id).text) < 0 ||
        folder_sync(home) < 0)
        live->refusing = true;
    return explain(job, result, "the rollback stopped part of the way, and can be run again");
}

int snapshot_rollback(struct fs *top, const char *name, struct job *job)
{
    struct live *live = live_within(top);
    struct snapshot_info snapshot;
    int result = catalog_expect(&live->history, name, &snapshot, &job->error);
    if (result < 0)
        return result;
    result = begin_managing(live, false, &job->error);
    result = result ?: explain(job, fs_hold(top), "cannot make pending writes stable");
    if (result == 0) {
        result = roll_back_named(live, name, job);
        fs_release(top);
    }
    return end_managing(live, result);
}

int remove_partial(struct live *live)
{
    struct folder *full = &live->history.full;
    int result = folder_open(full, &live->store.home, "full", false);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    struct fs_handle dir = full->held.entry.handle;
    return remove_tree(live->store.backend, &dir, PARTIAL_NAME);
}

static YIELDS int copy_tree(struct live *live, const struct held *from, struct snapshot_info *info,
                            struct job *job)
{
    struct folder *full = &live->history.full;
    struct mirror mirror = {{job}, .same_server = !live->clone};
    FOLDER(partial);
    mirror.views = from->fs == live->views ? live->views : NULL;
    mirror.walk.forgiving = !mirror.views;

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
               ?: live->shared ? copy_live(live, top, &info, job)
                               : copy_instant(live, top, &info, job);
}

int delete_full(struct live *live, const struct snapshot_info *snapshot, struct error *error)
{
    struct folder *full = &live->history.full;
    struct full_name name = full_name(snapshot);
    int result = refuse_for_clones(&live->store, snapshot->id, error);
    if (result < 0)
        return result;
    result = remove_partial(live) ?: folder_rename(full, name.text, PARTIAL_NAME);
    /* A clone that was being made has by now either left its marker or will miss the snapshot. */
    int refusal = result < 0 ? 0 : refuse_for_clones(&live->store, snapshot->id, error);
    result = result
                 ?: refusal ? folder_rename(full, PARTIAL_NAME, name.text)
                            : remove_partial(live);
    if (result < 0)
        return error_set(error, result, "cannot delete the snapshot: %s", strerror(-result));
    return refusal;
}
