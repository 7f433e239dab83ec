/*
 * Making, opening, flattening and deleting a clone. Its journal records which of these is under
 * way, and is the last of it to go, so each can be taken up again after a crash.
 */
#include "core/log.h"
#include "snapshot/clone.h"
#include "snapshot/mirror.h"

#include <inttypes.h>
#include <stdio.h>

#define FLAT_NAME "flat" /* the plain copy, until it is moved into place */
#define SOURCE_MAX sizeof(((struct clone_info *)0)->source)

bool is_clone_store(const struct names *stored)
{
    uint64_t generation = 0;
    for (size_t i = 0; i < stored->count && !generation; i++)
        hex_parse(stored->items[i].text, CLONE_PREFIX, &generation, 1);
    return generation;
}

static struct clone *clone_new(struct snapshot_store *store)
{
    struct clone *clone = must_calloc(1, sizeof(*clone));
    clone->store = store;
    clone->next_key = (random_id() >> 2) | 1ULL << 62;
    journal_init(&clone->journal, &store->home, CLONE_PREFIX);
    pool_init(&clone->data, &store->home, "files");
    guards_init(&clone->guards);
    return clone;
}

static YIELDS void close_origin(struct clone *clone)
{
    held_drop(&clone->base);
    struct live *origin = clone->origin;
    clone->origin = NULL;
    if (origin)
        CALL(&origin->layer.fs, destroy);
}

int clone_close(struct clone *clone)
{
    pool_close(&clone->data);
    int result = journal_close(&clone->journal);
    close_origin(clone);
    hash_clear(&clone->bodies, NULL);
    free(clone);
    return result;
}

void clone_abandon(struct clone *clone)
{
    if (clone->origin)
        CALL(&clone->origin->layer.fs, abandon);
}

static struct settings *settings_of(struct clone *clone)
{
    return &clone->journal.state.settings;
}

static YIELDS int set_phase(struct clone *clone, enum clone_phase phase)
{
    RECORDS(records);
    struct settings settings = *settings_of(clone);
    settings.phase = phase;
    record_settings(&records, &settings);
    return journal_transact(&clone->journal, &records);
}

static enum clone_phase phase_of(struct clone *clone)
{
    return settings_of(clone)->phase == CLONE_CLOSING ? CLONE_READY : settings_of(clone)->phase;
}

/* Without `who`, as a reader. */
static YIELDS int load(struct clone *clone, const char *who, bool force, struct error *error)
{
    struct snapshot_store *store = clone->store;
    int result = who ? claim_take(&store->claim, &store->home, who, force, error) : 0;
    result = result ?: journal_load(&clone->journal, who ? &store->claim : NULL, error);
    if (result < 0)
        return result;
    if (clone->journal.state.delta_count != 1)
        return error_set(error, -EUCLEAN, "the clone's journal in .pvnfs is missing or damaged");
    clone->id = clone->journal.state.newest->label.id;
    clone->data.writable = who;
    /* A deletion that got no further has removed nothing. */
    if (who && settings_of(clone)->phase == CLONE_CLOSING)
        set_phase(clone, CLONE_READY);
    if (force && (result = journal_rewrite(&clone->journal)) < 0)
        return error_set(error, result, "cannot rewrite the journal: %s", strerror(-result));
    return 0;
}

static YIELDS int reach_origin(struct clone *clone, const struct snapshot_options *options,
                               bool to_write, char *source, struct fs **out, struct error *error)
{
    struct error cause;
    int result = folder_get_text(&clone->store->home, ORIGIN_NAME, source, SOURCE_MAX);
    if (result < 0)
        return error_set(error, result, "cannot read .pvnfs/" ORIGIN_NAME ": %s",
                         strerror(-result));
    source[strcspn(source, "\r\n")] = '\0';
    result = options->reach(options, source, to_write, out, &cause);
    if (result < 0)
        return error_set(error, result,
                         "cannot reach the clone's origin: %.300s; if it has moved, correct "
                         ".pvnfs/" ORIGIN_NAME,
                         cause.text);
    return 0;
}

static YIELDS int open_origin(struct clone *clone, const struct snapshot_options *options,
                              unsigned depth, struct error *error)
{
    struct snapshot_options reading = *options;
    struct snapshot_info snapshot;
    AUTO_FREE char *source = must_calloc(1, SOURCE_MAX);
    struct fs *backend;
    struct error cause;
    reading.snapshot = NULL;
    reading.readonly = reading.managing = true;
    reading.take_over = false;
    if (depth >= CLONE_DEPTH_MAX)
        return error_set(error, -ELOOP, "clones go more than %d deep", CLONE_DEPTH_MAX);

    int result = reach_origin(clone, options, false, source, &backend, error);
    if (result < 0)
        return result;
    result = live_open(backend, &reading, depth + 1, &clone->origin, &cause);
    if (result == -EACCES && source[0] == '/')
        return error_set(error, result,
                         "its origin %.100s is out of reach; a daemon's sandbox needs --allow-path "
                         "for it. Otherwise: %.300s",
                         source, cause.text);
    if (result < 0)
        return error_set(error, result, "its origin %.100s: %.390s", source, cause.text);
    result = catalog_find(&clone->origin->history, NULL, settings_of(clone)->base, &snapshot);
    result = result ?: open_view(clone->origin, &snapshot, &clone->base);
    if (result < 0)
        return error_set(error, result, "cannot find the clone's snapshot in %.300s: %s", source,
                         strerror(-result));
    return 0;
}

static struct hex_name marker_of(struct clone *clone)
{
    return hex_pair(MARKER_PREFIX, settings_of(clone)->base, clone->id);
}

/* An origin that cannot be reached keeps its marker, which must not keep the clone from going. */
static YIELDS void leave_origin(struct clone *clone, const struct snapshot_options *options)
{
    AUTO_FREE char *source = must_calloc(1, SOURCE_MAX);
    struct error error;
    struct fs *backend;
    close_origin(clone);
    int result = reach_origin(clone, options, true, source, &backend, &error);
    if (result == 0) {
        struct folder root = {0}, home = {0};
        result = held_root(&root.held, backend) ?: folder_open(&home, &root, STORE_NAME, false);
        result = result ?: folder_remove(&home, marker_of(clone).text) ?: folder_sync(&home);
        folder_close(&home);
        folder_close(&root);
        CALL(backend, destroy);
    }
    if (result < 0 && result != -ENOENT)
        log_warn("cannot tell %s that its clone is gone: %s; 'pvnfs clone delete --origin' can",
                 source, strerror(-result));
}

static YIELDS int erase(struct clone *clone, const struct snapshot_options *options)
{
    struct snapshot_store *store = clone->store;
    NAMES(names);
    leave_origin(clone, options);
    pool_close(&clone->data);
    int result = claim_check(&store->claim, true) ?: folder_list(&store->home, &names);
    for (size_t i = 0; i < names.count && result == 0; i++) {
        const char *name = names.items[i].text;
        if (strncmp(name, CLONE_PREFIX, strlen(CLONE_PREFIX)) &&
            strcmp(name, store->claim.name.text))
            result = remove_tree(store->backend, &store->home.held.entry.handle, name);
    }
    result = result ?: journal_remove(&clone->journal);
    if (result < 0)
        return result;
    claim_release(&store->claim, true);
    folder_close(&store->home);
    CALL(store->backend, rmdir, &keeper, &store->root.held.entry.handle, STORE_NAME);
    return 0;
}

/* A directory's mode can bar its own move, and the move must not change its times. */
static YIELDS int move_up(struct snapshot_store *store, struct folder *flat, const char *name)
{
    HELD(item);
    int result = folder_find(flat, name, &item);
    struct fs_attr *attr = &item.entry.attr;
    struct fs_change back = {FS_SET_MODE, attr->mode & ALLPERMS};
    const struct fs_handle *from = &flat->held.entry.handle, *to = &store->root.held.entry.handle;
    result = result ?: CALL(store->backend, rename, &keeper, from, name, to, name, 0);
    if (result != -EACCES || !S_ISDIR(attr->mode))
        return result;
    result = grant_owner(&item, S_IWUSR);
    result = result ?: CALL(store->backend, rename, &keeper, from, name, to, name, 0);
    return result ?: CALL(store->backend, setattr, &keeper, &item.entry.handle, NULL, &back, attr);
}

static YIELDS int move_into_place(struct clone *clone)
{
    struct snapshot_store *store = clone->store;
    FOLDER(flat);
    NAMES(names);
    int result = folder_open(&flat, &store->home, FLAT_NAME, false);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    result = grant_owner(&flat.held, S_IRWXU) ?: folder_list(&flat, &names);
    for (size_t i = 0; i < names.count && result == 0; i++)
        result = move_up(store, &flat, names.items[i].text);
    return result ?: folder_sync(&store->root);
}

/* Finishes a deletion, or a flattening whose copy is complete. */
static YIELDS int wind_up(struct clone *clone, const struct snapshot_options *options,
                          struct error *error)
{
    int result = settings_of(clone)->phase == CLONE_FLAT ? move_into_place(clone) : 0;
    result = result ?: erase(clone, options);
    if (result < 0)
        return error_set(error, result, "cannot finish with the clone: %s; run the command again",
                         strerror(-result));
    return 0;
}

static bool has_use(void *arg, uint64_t home, uint64_t key)
{
    const struct object *object = clone_object(arg, key);
    return object && object->facts.attr.nlink && (object->facts.flags & OBJECT_HAS_DATA);
}

/* Files that were open, or half made, when the last writer died. */
static YIELDS void tidy(struct clone *clone)
{
    struct keyset nameless = {0};
    table_for_each (link, &clone->journal.state.newest->objects) {
        const struct facts *facts = &container_of(link, struct object, link)->facts;
        if (!facts->attr.nlink && facts->flags)
            keyset_add(&nameless, facts->key);
    }
    size_t count;
    AUTO_FREE uint64_t *keys = keyset_keys(&nameless, &count);
    keyset_clear(&nameless);
    for (size_t i = 0; i < count; i++)
        clone_reap(clone, keys[i]);
    pool_sweep(&clone->data, has_use, clone);
    if (folder_is_open(&clone->store->home))
        remove_tree(clone->store->backend, &clone->store->home.held.entry.handle, FLAT_NAME);
}

int clone_open(struct live *live, const struct snapshot_options *options, unsigned depth,
               struct fs **tree, struct error *error)
{
    struct clone *clone = live->clone = clone_new(&live->store);
    int result = load(clone, live->readonly ? NULL : live->who, options->take_over, error);
    if (result < 0)
        return result;

    enum clone_phase phase = phase_of(clone);
    if (phase == CLONE_FLAT && !live->readonly) {
        result = wind_up(clone, options, error);
        live->clone = NULL;
        clone_close(clone);
        return result;
    }
    if (phase != CLONE_READY && options->take_over)
        return error_set(error, -ECANCELED, "taken over; now run the interrupted command again");
    if (phase != CLONE_READY)
        return error_set(error, -EBUSY, "'pvnfs clone %s' has not finished here; run it again",
                         phase == CLONE_PENDING ? "create"
                         : phase == CLONE_FLAT  ? "flatten"
                                                : "delete");
    result = open_origin(clone, options, depth, error);
    if (result < 0)
        return result;
    clone_start(clone);
    if (live->store.claim.inherited)
        tidy(clone);
    *tree = &clone->fs;
    return 0;
}

/* A clone's store and journal alone, for work on the whole of it. */
struct site {
    struct snapshot_store store;
    struct clone *clone;
};

static YIELDS void site_close(struct site *site)
{
    int result = site->clone ? clone_close(site->clone) : 0;
    claim_release(&site->store.claim, result == 0 && !site->store.claim.inherited);
    folder_close(&site->store.home);
    folder_close(&site->store.root);
}

static YIELDS int site_open(struct site *site, struct fs *backend, struct names *stored)
{
    *site = (struct site){{backend}};
    site->clone = clone_new(&site->store);
    int result = held_root(&site->store.root.held, backend);
    result = result ?: folder_open(&site->store.home, &site->store.root, STORE_NAME, false);
    return result == -ENOENT ? 0 : result ?: folder_list(&site->store.home, stored);
}

static YIELDS int site_expect(struct site *site, struct fs *backend, struct job *job)
{
    NAMES(stored);
    int result = explain(job, site_open(site, backend, &stored), "cannot read .pvnfs");
    if (result == 0 && !is_clone_store(&stored))
        return error_set(&job->error, -ENOENT, "it is not a clone");
    return result;
}

/* Does `work` as the clone's writer. Takes over `backend`. */
static YIELDS int on_site(
    struct fs *backend, const struct snapshot_options *options, struct job *job,
    YIELDS int (*work)(struct site *site, const struct snapshot_options *options, struct job *job))
{
    struct site site;
    int result = site_expect(&site, backend, job);
    result = result ?: load(site.clone, options->who, false, &job->error) ?: work(&site, options, job);
    site_close(&site);
    CALL(backend, destroy);
    return result;
}

/* On a full source there may be no room for a record until some data has gone. */
static int unless_full(int result)
{
    return is_full(result) ? 0 : result;
}

/* Whoever makes a clone of this one leaves a marker, then looks at the phase. We do the reverse. */
static YIELDS int condemn(struct site *site, enum clone_phase phase, struct job *job)
{
    struct clone *clone = site->clone;
    int result = phase == CLONE_READY ? unless_full(set_phase(clone, CLONE_CLOSING)) : 0;
    if (result < 0)
        return result;
    result = refuse_for_clones(&site->store, 0, &job->error);
    if (result < 0)
        set_phase(clone, phase);
    return result ?: unless_full(set_phase(clone, CLONE_DELETED));
}

static YIELDS int delete_site(struct site *site, const struct snapshot_options *options,
                              struct job *job)
{
    struct clone *clone = site->clone;
    enum clone_phase phase = phase_of(clone);
    if (phase == CLONE_FLAT)
        return error_set(&job->error, -EBUSY, "it is being flattened; run 'pvnfs clone flatten'");
    int result = phase == CLONE_DELETED ? 0 : condemn(site, phase, job);
    if (result < 0)
        return job->error.text[0] ? result : explain(job, result, "cannot delete the clone");
    return wind_up(clone, options, &job->error);
}

int clone_check_deletion(struct fs *backend, const struct snapshot_options *options,
                         struct job *job)
{
    struct site site;
    int result = site_expect(&site, backend, job) ?: refuse_for_clones(&site.store, 0, &job->error);
    site_close(&site);
    CALL(backend, destroy);
    return result;
}

int clone_delete(struct fs *backend, const struct snapshot_options *options, struct job *job)
{
    return on_site(backend, options, job, delete_site);
}

static YIELDS int check_no_snapshots(struct site *site, struct job *job)
{
    struct history history;
    CATALOG(catalog);
    int result = history_open(&history, &site->store, &site->clone->fs);
    result = explain(job, result ?: catalog_read(&history, &catalog), "cannot read .pvnfs");
    history_close(&history);
    if (result == 0 && catalog.count)
        return error_set(&job->error, -EBUSY,
                         "the clone has snapshots of its own, which flattening would lose; delete "
                         "them first");
    return result;
}

static YIELDS int copy_flat(struct site *site, const struct snapshot_options *options,
                            struct job *job)
{
    struct snapshot_store *store = &site->store;
    struct clone *clone = site->clone;
    struct mirror mirror = {{job}};
    FOLDER(flat);
    HELD(from);
    int result = claim_refuse_logs(&store->claim, &job->error)
                     ?: open_origin(clone, options, 0, &job->error);
    if (result < 0)
        return result;
    clone_start(clone);
    uint32_t settings;
    result = check_no_snapshots(site, job) ?: probe_store(store, &settings, &job->error);
    if (result < 0)
        return result;

    const struct fs_handle *home = &store->home.held.entry.handle;
    result = remove_tree(store->backend, home, FLAT_NAME) ?: held_root(&from, &clone->fs);
    result = result ?: folder_open(&flat, &store->home, FLAT_NAME, true);
    result = result ?: mirror_trees(&mirror, &from, &flat.held);
    result = result ?: mirror_attrs(NULL, &from, &store->root.held) ?: set_phase(clone, CLONE_FLAT);
    folder_close(&flat);
    if (result < 0 && settings_of(clone)->phase != CLONE_FLAT && !store->claim.lost)
        remove_tree(store->backend, home, FLAT_NAME);
    if (result == 0 && mirror.altered)
        log_warn("this source does not keep the mode, owner or hard link of %" PRIu64
                 " of the clone's files and directories",
                 mirror.altered);
    return explain(job, result, "cannot copy the clone");
}

static YIELDS int flatten_site(struct site *site, const struct snapshot_options *options,
                               struct job *job)
{
    enum clone_phase phase = phase_of(site->clone);
    if (phase != CLONE_READY && phase != CLONE_FLAT)
        return error_set(&job->error, -EBUSY, "the clone is half made or half deleted");
    int result = phase == CLONE_READY ? copy_flat(site, options, job) : 0;
    return result ?: wind_up(site->clone, options, &job->error);
}

int clone_flatten(struct fs *backend, const struct snapshot_options *options, struct job *job)
{
    return on_site(backend, options, job, flatten_site);
}

static YIELDS int check_vacant(struct site *site, struct job *job)
{
    NAMES(names);
    int result = explain(job, folder_list(&site->store.root, &names), "cannot read the directory");
    if (result == 0 && names.count > (size_t)folder_is_open(&site->store.home))
        return error_set(&job->error, -ENOTEMPTY, "a clone needs a new or empty directory");
    return result;
}

/* Takes up a clone of the same snapshot that was left half made. */
static YIELDS int start_pending(struct site *site, const struct names *stored, struct live *origin,
                                const struct snapshot_info *snapshot, struct job *job)
{
    struct snapshot_store *store = &site->store;
    struct clone *clone = site->clone;
    int result = folder_open(&store->home, &store->root, STORE_NAME, true);
    result = explain(job, result, "cannot make .pvnfs");
    if (result == 0 && (result = rights_shed_store(&store->home, &job->error)) < 0)
        CALL(store->backend, rmdir, &keeper, &store->root.held.entry.handle, STORE_NAME);
    result = result ?: claim_take(&store->claim, &store->home, origin->who, false, &job->error);
    result = result ?: journal_load(&clone->journal, &store->claim, &job->error);
    if (result < 0)
        return result;

    struct settings *settings = settings_of(clone);
    bool is_ours = settings->phase == CLONE_PENDING && settings->base == snapshot->id &&
                   clone->journal.state.newest;
    bool is_used = journal_exists(&clone->journal) && !is_ours;
    for (size_t i = 0; i < stored->count; i++)
        is_used |= !strncmp(stored->items[i].text, JOURNAL_PREFIX, strlen(JOURNAL_PREFIX)) ||
                   !strcmp(stored->items[i].text, "full");
    if (is_used)
        return error_set(&job->error, -ENOTEMPTY,
                         "the directory already holds a clone or snapshots in .pvnfs");
    if (!is_ours) {
        uint32_t flags = origin->history.journal.state.settings.flags & SETTING_ONE_IDENTITY;
        flags |= origin->clone ? clone_settings(origin->clone) : 0;
        flags |= origin->layer.fs.features & FS_LACKS_MODES ? SETTING_ONE_IDENTITY : 0;
        *settings = (struct settings){flags, CLONE_PENDING, snapshot->id};
        state_set_delta(&clone->journal.state, &(struct label){random_id(), .name = "clone"});
    }
    clone->id = clone->journal.state.newest->label.id;
    return 0;
}

/* See try_drop and condemn for the other half of this. */
static YIELDS int register_clone(struct clone *clone, struct live *origin, const char *source)
{
    struct snapshot_info snapshot;
    uint64_t base = settings_of(clone)->base;
    int result = folder_put(&origin->store.home, marker_of(clone).text, source, strlen(source));
    result = result ?: catalog_find(&origin->history, NULL, base, &snapshot);
    const struct delta *delta = state_delta(&origin->history.journal.state, base);
    if (result == 0 && delta && (delta->label.flags & DELTA_CLOSING))
        result = -EBUSY;
    struct clone *above = origin->clone;
    if (result == 0 && above && (result = journal_catch_up(&above->journal)) == 0 &&
        (!above->journal.state.newest || settings_of(above)->phase != CLONE_READY))
        result = -EBUSY;
    if (result < 0)
        folder_remove(&origin->store.home, marker_of(clone).text);
    return result;
}

static YIELDS int create_site(struct site *site, struct live *live, const char *origin,
                              const char *source, struct job *job)
{
    struct clone *clone = site->clone;
    AUTO_FREE char *line = must_printf("%s\n", origin);
    int result = folder_put(&site->store.home, ORIGIN_NAME, line, strlen(line));
    result = result ?: journal_rewrite(&clone->journal) ?: register_clone(clone, live, source);
    if (result == -EBUSY)
        return error_set(&job->error, result,
                         "the snapshot is being deleted; if a deletion has failed, cure its cause "
                         "and restart the origin's share");
    return explain(job, result ?: set_phase(clone, CLONE_READY), "cannot make the clone");
}

int clone_create(struct fs *top, const char *origin, const char *name, struct fs *place,
                 const char *source, struct job *job)
{
    struct live *live = live_within(top);
    struct snapshot_info snapshot;
    struct site site;
    NAMES(stored);
    unsigned depth = 1;
    for (const struct live *above = live; above->clone; above = above->clone->origin)
        depth++;
    if (depth > CLONE_DEPTH_MAX)
        return error_set(&job->error, -ELOOP, "clones can go %d deep; flatten one",
                         CLONE_DEPTH_MAX);
    if (strlen(origin) >= SOURCE_MAX - 1 || strlen(source) >= SOURCE_MAX || strpbrk(origin, "\r\n"))
        return error_set(&job->error, -EINVAL, "the source's name is too long or has a line break");
    int result = catalog_expect(&live->history, name, &snapshot, &job->error);
    if (result < 0)
        return result;

    result = explain(job, site_open(&site, place, &stored), "cannot read the new directory");
    result = result ?: check_vacant(&site, job) ?: start_pending(&site, &stored, live, &snapshot, job);
    result = result ?: create_site(&site, live, origin, source, job);
    site_close(&site);
    return result;
}

int clone_list(struct fs *top, struct clone_info **out, size_t *count, struct job *job)
{
    struct live *live = live_within(top);
    CATALOG(catalog);
    NAMES(names);
    int result = catalog_read(&live->history, &catalog) ?: folder_list(&live->store.home, &names);
    if (result < 0)
        return explain(job, result, "cannot read .pvnfs");
    names_sort(&names);
    *out = must_calloc(names.count + 1, sizeof(**out));
    *count = 0;
    for (size_t i = 0; i < catalog.count; i++) {
        for (size_t n = 0; n < names.count; n++) {
            uint64_t ids[2];
            if (!hex_parse(names.items[n].text, MARKER_PREFIX, ids, 2) ||
                ids[0] != catalog.items[i].id)
                continue;
            struct clone_info *info = &(*out)[(*count)++];
            *info = (struct clone_info){.id = ids[1], .base = ids[0]};
            memcpy(info->snapshot, catalog.items[i].name, sizeof(info->snapshot));
            folder_get_text(&live->store.home, names.items[n].text, info->source, SOURCE_MAX);
        }
    }
    return 0;
}

int clone_disown(struct fs *top, const struct clone_info *clone, struct job *job)
{
    struct folder *home = &live_within(top)->store.home;
    int result = folder_remove(home, hex_pair(MARKER_PREFIX, clone->base, clone->id).text);
    return explain(job, result ?: folder_sync(home), "cannot write in .pvnfs");
}
