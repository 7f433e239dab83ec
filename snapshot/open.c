/* Opening a source, becoming its writer, and giving that up again. */
#include "core/log.h"
#include "snapshot/clone.h"
#include "snapshot/live.h"
#include "snapshot/walk.h"

void snapshot_prepare(void)
{
    claim_prepare();
}

static uint64_t rollback_among(const struct names *stored)
{
    uint64_t id = 0;
    for (size_t i = 0; i < stored->count && !id; i++)
        hex_parse(stored->items[i].text, ROLLBACK_PREFIX, &id, 1);
    return id;
}

int find_rollback(struct live *live, uint64_t *id)
{
    NAMES(names);
    int result = folder_list(&live->store.home, &names);
    *id = rollback_among(&names);
    return result;
}

static YIELDS int undo_unfinished(struct live *live, struct error *error)
{
    struct journal *journal = &live->history.journal;
    RECORDS(records);
    for (struct delta *delta = journal->state.oldest; delta; delta = delta->newer) {
        struct label label = delta->label;
        label.flags &= ~DELTA_CLOSING;
        if (label.flags != delta->label.flags)
            record_delta(&records, &label);
    }
    journal_add(journal, &records);

    int result = journal_commit(journal, journal->state.serial) ?: undo_unfinished_full(live);
    for (struct delta *delta = journal->state.oldest, *next; delta && result == 0; delta = next) {
        next = delta->newer;
        if (delta->label.flags & DELTA_TEMPORARY)
            result = drop_delta(live, delta->label.id, error);
    }
    return result ?: live->store.claim.inherited ? sweep(live) : 0;
}

static YIELDS int become_writer(struct live *live, struct error *error)
{
    struct history *history = &live->history;
    pool_close(&history->data);
    history->data.writable = true;
    int result = history_read_pins(history, &history->pins);
    if (result < 0)
        return error_set(error, result, "cannot list .pvnfs/kept: %s", strerror(-result));
    result = journal_load(&history->journal, &live->store.claim, error);
    if (result < 0)
        return result;

    /* What is left over only takes space, which is no reason to keep the share from its guest. */
    result = undo_unfinished(live, error);
    if (result < 0)
        log_warn("%s: cannot tidy .pvnfs: %s", live->who, strerror(-result));
    return 0;
}

static YIELDS void remove_if_empty(struct folder *parent, const char *name)
{
    if (folder_is_open(parent))
        CALL(parent->held.fs, rmdir, &keeper, &parent->held.entry.handle, name);
}

static YIELDS int open_home(struct live *live, bool make, struct error *error)
{
    struct snapshot_store *store = &live->store;
    int result = folder_open(&store->home, &store->root, STORE_NAME, make);
    if (result == -EACCES && make)
        return error_set(error, result, "cannot make .pvnfs: " NEEDS_ACCESS);
    if (result < 0)
        return error_set(error, result, "cannot open .pvnfs: %s", strerror(-result));
    result = make ? rights_shed_store(&store->home, error) : 0;
    if (result < 0) {
        folder_close(&store->home);
        remove_if_empty(&store->root, STORE_NAME);
    }
    return result;
}

/* Also finishes what the last writer left. */
static YIELDS int take_right(struct live *live, bool make, bool force, struct error *error)
{
    struct snapshot_store *store = &live->store;
    int result;
    if (live->readonly)
        return error_set(error, -EROFS, "the share is read-only");
    if (store->claim.held)
        result = claim_check(&store->claim, true);
    else
        result = open_home(live, make, error)
                     ?: claim_take(&store->claim, &store->home, live->who, force, error);
    if (result < 0 && store->claim.held)
        return error_set(error, result, "%s",
                         result == -EROFS ? "another writer has taken over" : strerror(-result));
    if (result < 0 || live->history.journal.claim)
        return result;

    result = become_writer(live, error);
    if (result < 0 && !live->clone)
        claim_release(&store->claim, !store->claim.inherited);
    live->refusing &= result < 0;
    if (live->logs)
        claim_note_log(&store->claim, true);
    return result;
}

/* The journal goes last: while it is there, the next writer comes to finish this. */
static YIELDS int dissolve(struct live *live)
{
    struct history *history = &live->history;
    struct folder *home = &live->store.home;
    int result = sweep(live);
    if (result < 0)
        return result;
    pool_close(&history->data);
    folder_close(&history->kept);
    folder_close(&history->full);
    remove_if_empty(&history->home, "kept");
    folder_close(&history->home);
    if (live->clone)
        remove_if_empty(&history->root, STORE_NAME);
    remove_if_empty(home, history->data.name);
    remove_if_empty(home, "full");
    result = folder_remove(home, RESERVE_NAME) ?: folder_remove(home, CLOCK_NAME);
    if (result == 0 && !live->clone)
        result = claim_forget_hosts(&live->store.claim);
    return result ?: journal_remove(&history->journal);
}

static YIELDS void relax(struct live *live)
{
    struct snapshot_store *store = &live->store;
    struct history *history = &live->history;
    uint64_t rollback;
    if (!history->journal.claim || history->journal.state.newest || store->claim.lost ||
        find_rollback(live, &rollback) < 0 || rollback)
        return;
    int result = dissolve(live);
    if (result < 0)
        log_warn("%s: cannot remove what is left in .pvnfs: %s", live->who, strerror(-result));
    if (result < 0 || live->clone)
        return;
    history->journal.claim = NULL;
    history->data.writable = false;
    claim_release(&store->claim, true);
    folder_close(&store->home);
    remove_if_empty(&store->root, STORE_NAME);
}

int live_has_snapshots(struct live *live)
{
    struct history *history = &live->history;
    if (saving_to(live))
        return 1;
    CATALOG(catalog);
    int result = catalog_read(history, &catalog);
    if (result < 0)
        return result == -EACCES ? 0 : result;

    if (!live->readonly && !live->refusing && !live->managing.held && !history->journal.claim &&
        history->journal.state.newest) {
        struct error error;
        coro_mutex_lock(&live->managing, "another snapshot operation");
        live->refusing = take_right(live, false, false, &error) < 0;
        if (live->refusing)
            log_error("%s: its source now has snapshots, so every change is refused: %s", live->who,
                      error.text);
        coro_mutex_unlock(&live->managing);
    }
    return catalog.count > 0;
}

static YIELDS int resume_rollback(struct live *live, uint64_t id, struct error *error)
{
    struct snapshot_info snapshot;
    struct job job = {0};
    int result = catalog_find(&live->history, NULL, id, &snapshot);
    if (result == -ENOENT)
        result = folder_remove(&live->store.home, hex_name(ROLLBACK_PREFIX, id).text);
    else if (result == 0 && (result = roll_back(live, &snapshot, &job)) == 0)
        log_info("%s: finished the rollback to '%s'", live->who, snapshot.name);
    if (result < 0)
        return error_set(error, result,
                         "cannot finish an interrupted rollback: %.300s; run 'pvnfs snapshot "
                         "rollback' again",
                         job.error.text[0] ? job.error.text : strerror(-result));
    return 0;
}

static YIELDS int start_writing(struct live *live, const struct snapshot_options *options,
                                const struct names *stored, struct error *error)
{
    uint64_t id, rollback = rollback_among(stored);
    bool has_journal = false;
    for (size_t i = 0; i < stored->count; i++)
        has_journal |= !!hex_parse(stored->items[i].text, live->history.journal.prefix, &id, 1);
    /* With full snapshots alone, any number of shares may write. */
    int result = take_right(live, false, options->take_over, error);
    if (result < 0)
        return has_journal || rollback || live->clone || options->take_over ? result : 0;
    /* A writer that is not dead after all can then append only to a file that nobody reads. */
    if (options->take_over && journal_exists(&live->history.journal) &&
        (result = journal_rewrite(&live->history.journal)) < 0)
        return error_set(error, result, "cannot rewrite the journal: %s", strerror(-result));
    if (rollback && !options->managing)
        result = resume_rollback(live, rollback, error);
    relax(live);
    return result;
}

/* The store of a source whose root is barred to us would be hidden, so its owner looks too. */
static YIELDS int find_store(struct live *live, struct names *stored)
{
    struct snapshot_store *store = &live->store;
    const struct fs_entry *root = &store->root.held.entry;
    int result = folder_open(&store->home, &store->root, STORE_NAME, false);
    if (result == -EACCES) {
        struct fs_entry found;
        struct fs_cred owner = {root->attr.uid, root->attr.gid};
        if (CALL(store->backend, lookup, &owner, &root->handle, STORE_NAME, &found) < 0)
            return 0;
        CALL(store->backend, forget, &found.handle);
    }
    return result == -ENOENT ? 0 : result ?: folder_list(&store->home, stored);
}

static YIELDS int serve_snapshot(struct live *live, const char *name, struct error *error)
{
    struct snapshot_info snapshot;
    int result = catalog_expect(&live->history, name, &snapshot, error);
    if (result < 0)
        return result;
    result = views_root(live->views, &snapshot, &live->served.entry);
    if (result < 0)
        return error_set(error, result, "cannot open snapshot '%s': %s", name, strerror(-result));
    live->served.fs = live->views;
    live->layer.fs.features = (live->views->features | FS_HAS_LOCKS | FS_KEEPS_UNLINKED);
    return 0;
}

static YIELDS void destroy(struct fs *fs)
{
    struct live *live = live_of(fs);
    struct snapshot_store *store = &live->store;
    held_drop(&live->served);
    if (live->views)
        CALL(live->views, destroy);
    int result = history_close(&live->history);
    if (live->clone)
        result = clone_close(live->clone) ?: result;
    claim_release(&store->claim, result == 0);
    folder_close(&store->home);
    folder_close(&store->root);
    CALL(store->backend, destroy);

    presence_end(&live->presence);
    keyset_clear(&live->changing);
    dirs_clear(&live->dirs);
    names_free(&live->spellings.names);
    free(live->who);
    free(live);
}

static void abandon(struct fs *fs)
{
    struct live *live = live_of(fs);
    CALL(live->store.backend, abandon);
    if (live->clone)
        clone_abandon(live->clone);
}

static YIELDS int open_store(struct live *live, const struct snapshot_options *options,
                             struct names *stored, struct error *error)
{
    struct snapshot_store *store = &live->store;
    int result = held_root(&store->root.held, store->backend);
    if (result < 0)
        return error_set(error, result, "cannot read the top directory: %s", strerror(-result));

    const struct fs_attr *root = &store->root.held.entry.attr;
    const char *server = options->server ?: "";
    presence_show(&live->presence,
                  hash_stable(server, strlen(server), key_hash(root->fsid) ^ root->fileid),
                  !live->readonly && !options->managing);
    result = find_store(live, stored);
    if (result == -EACCES && (options->shared || live->readonly) && !options->managing) {
        folder_close(&store->home);
        return 0;
    }
    if (result == -EACCES)
        return error_set(error, result,
                         "cannot enter .pvnfs, or it belongs to another user and must be moved "
                         "away: " NEEDS_ACCESS);
    if (result < 0)
        return error_set(error, result, "cannot read .pvnfs: %s", strerror(-result));
    return 0;
}

static YIELDS int start(struct live *live, const struct snapshot_options *options, unsigned depth,
                        struct error *error)
{
    NAMES(stored);
    struct fs *tree = live->store.backend;
    int result = open_store(live, options, &stored, error);
    if (result == 0 && is_clone_store(&stored))
        result = clone_open(live, options, depth, &tree, error);
    if (result < 0)
        return result;
    result = history_open(&live->history, &live->store, tree);
    if (result < 0)
        return error_set(error, result, "cannot read the top directory: %s", strerror(-result));
    live->views = views_new(&live->history);
    live_init(live, &(struct fs_ops){.destroy = destroy, .abandon = abandon});

    if (live->readonly && live->serves && !options->snapshot && rollback_among(&stored))
        return error_set(error, -EAGAIN,
                         "a rollback has not finished; wait for it, run it again, or start the "
                         "writable share to finish it");
    if (folder_is_open(&live->store.home))
        result = live->readonly ? journal_load(&live->history.journal, NULL, error)
                                : start_writing(live, options, &stored, error);
    return result ?: options->snapshot ? serve_snapshot(live, options->snapshot, error) : 0;
}

int live_open(struct fs *backend, const struct snapshot_options *options, unsigned depth,
              struct live **out, struct error *error)
{
    struct live *live = must_calloc(1, sizeof(*live));
    live->store.backend = backend;
    live->who = must_strdup(options->who);
    live->readonly = options->readonly || options->snapshot;
    live->shared = options->shared;
    live->serves = !options->managing;
    live->presence.socket = -1;
    guards_init(&live->guards);
    pool_init(&live->history.data, NULL, NULL);

    int result = start(live, options, depth, error);
    if (result < 0)
        destroy(&live->layer.fs);
    else
        *out = live;
    return result;
}

int snapshot_open(struct fs *backend, const struct snapshot_options *options, struct fs **out,
                  struct error *error)
{
    struct live *live;
    int result = live_open(backend, options, 0, &live, error);
    if (result == 0)
        *out = &live->layer.fs;
    return result;
}

int begin_managing(struct live *live, bool make, struct error *error)
{
    coro_mutex_lock(&live->managing, "another snapshot operation");
    return take_right(live, make, false, error);
}

int end_managing(struct live *live, int result)
{
    relax(live);
    coro_mutex_unlock(&live->managing);
    return result;
}

/* It looks before it takes the right, so that a mistyped name disturbs nobody, and again after. */
int manage_named(struct fs *top, const char *name, struct job *job,
                 int (*work)(struct fs *top, const struct snapshot_info *snapshot, struct job *job))
{
    struct live *live = live_within(top);
    struct snapshot_info snapshot;
    int result = catalog_expect(&live->history, name, &snapshot, &job->error);
    if (result < 0)
        return result;
    result = begin_managing(live, false, &job->error);
    result = result ?: catalog_expect(&live->history, name, &snapshot, &job->error);
    return end_managing(live, result ?: work(top, &snapshot, job));
}
