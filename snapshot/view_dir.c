/* Names in a snapshot. */
#include "snapshot/view.h"

struct view_dir {
    struct names names;
};

const struct fs_cred *view_caller(struct views *views, const struct fs_cred *cred)
{
    bool is_one = (views->history->journal.state.settings.flags & SETTING_ONE_IDENTITY) ||
                  (views->fs.features & FS_LACKS_MODES);
    return is_one ? &keeper : cred;
}

static int open_node(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     unsigned wanted, struct node **out)
{
    struct node *dir = *out = node_of(fs, handle);
    if (!dir)
        return -ESTALE;
    if (!S_ISDIR(dir->facts.attr.mode))
        return -ENOTDIR;
    return check_access(view_caller(views_of(fs), cred), &dir->facts.attr, wanted);
}

static bool is_hidden(const struct node *dir, const char *name)
{
    return is_orphan_name(name) || (!dir->parent->snapshot && is_store_name(name));
}

static bool is_nas_own(const struct views *views, const struct node *dir, const char *name,
                       uint32_t mode)
{
    return is_nas_dir(&views->fs, name, mode, !dir->parent->snapshot);
}

/* Returns 1 and the key if a delta has the name, 0 if the live directory decides, or an error. */
static int saved_name(struct views *views, const struct node *dir, const char *name, uint64_t *key)
{
    const struct delta *delta = first_delta(views, dir);
    if (!delta && !dir->full)
        return -ESTALE;
    for (; delta; delta = delta->newer) {
        const struct entry *entry = delta_entry(delta, dir->facts.key, name);
        if (entry)
            *key = entry->key;
        if (entry || delta_ignores(delta, dir->facts.key))
            return entry && entry->type ? 1 : -ENOENT;
    }
    return 0;
}

/* The link that keeps a removed name's file for a snapshot is not one of the file's own. */
static YIELDS int discount_pin(struct views *views, const struct node *dir, struct fs_attr *attr)
{
    struct history *history = views->history;
    if (dir->full || !S_ISREG(attr->mode) || attr->nlink < 2)
        return 0;
    HELD(pin);
    uint64_t key = live_key(history, attr);
    int result = !history->journal.claim           ? history_find_kept(history, key, &pin)
                 : keyset_has(&history->pins, key) ? 0
                                                   : -ENOENT;
    attr->nlink -= result == 0;
    return is_missing(result) ? 0 : result;
}

/* -ESTALE if it is the directory that cannot be found. */
static YIELDS int live_name(struct views *views, struct node *dir, const char *name, bool again,
                            struct held *out)
{
    int result = locate_dir(views, dir, again);
    if (result < 0)
        return is_missing(result) ? -ESTALE : result;
    result = held_lookup(out, dir->live->fs, &dir->live->entry.handle, name);
    return result ?: discount_pin(views, dir, &out->entry.attr);
}

/* A node that is known has its rights already, and is held meanwhile so that it stays known. */
static YIELDS int sight_unless_known(struct views *views, const struct node *dir,
                                     const struct held *live, struct held *known, struct sight *out)
{
    struct node *node = node_find(views, dir->snapshot, key_in_view(views, dir, &live->entry.attr));
    if (!node)
        return sight_live(live, out);
    node->references++;
    known->fs = &views->fs;
    *out = (struct sight){live->entry.attr};
    return node_give(node, &known->entry);
}

static YIELDS int look_up(struct views *views, struct node *dir, const char *name, bool again,
                          struct fs_entry *out)
{
    HELD(live);
    HELD(known);
    struct sight seen = {0};
    uint64_t key = 0;
    int saved = saved_name(views, dir, name, &key);
    if (saved == 0) {
        int found = live_name(views, dir, name, again, &live)
                        ?: sight_unless_known(views, dir, &live, &known, &seen);
        saved = views_catch_up(views, dir) ?: saved_name(views, dir, name, &key);
        if (saved == 0 && found < 0)
            return found;
        key = saved ? key : key_in_view(views, dir, &live.entry.attr);
    }
    struct trace trace;
    int result = saved < 0 ? saved : trace_object(views, dir, key, NO_CHUNK, &trace);
    if (result < 0)
        return result;
    if (!trace.first && (trace.born || saved))
        return trace.born ? -ENOENT : -EIO;

    if (trace.first)
        seen = sight_saved(&trace.first->facts);
    if (is_nas_own(views, dir, name, seen.attr.mode))
        return -ENOENT;
    struct node *node = node_get(views, dir, name, dir->snapshot, key, &seen);
    if (node->references == 1)
        node->too_new = trace.first ? trace.first_too_new
                                    : changed_at(views->history, &seen.attr) > trace.limit;
    if (!saved && !node->live && S_ISDIR(live.entry.attr.mode)) {
        node->live = must_calloc(1, sizeof(*node->live));
        *node->live = live;
        live.fs = NULL;
    }
    return node_give(node, out);
}

int view_lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                const char *name, struct fs_entry *out)
{
    struct views *views = views_of(fs);
    struct node *dir;
    int result = open_node(fs, cred, handle, X_OK, &dir);
    if (result < 0)
        return result;
    if (!dir->snapshot) {
        struct snapshot_info snapshot;
        return catalog_find(views->history, name, 0, &snapshot) ?: views_root(fs, &snapshot, out);
    }
    if (is_hidden(dir, name))
        return -ENOENT;

    struct attempts attempts = {0};
    do
        result = look_up(views, dir, name, attempts.count, out);
    while (result == -ESTALE && try_again(views, &attempts, result));
    return result;
}

/* Whether a delta older than `until`, which may be NULL, has the last word on the name. */
static bool overridden(const struct delta *delta, const struct delta *until, uint64_t dir,
                       const char *name)
{
    for (; delta != until; delta = delta->newer) {
        if (delta_entry(delta, dir, name))
            return true;
    }
    return false;
}

static void combine(struct views *views, const struct node *dir, const struct names *live,
                    struct names *out)
{
    const struct delta *first = first_delta(views, dir);
    uint64_t key = dir->facts.key;
    for (const struct delta *delta = first; delta; delta = delta->newer) {
        const struct object *object = delta_object(delta, key);
        if (object) {
            list_for_each (struct entry, entry, &object->entries, sibling) {
                if (entry->type && !is_hidden(dir, entry->name) &&
                    !is_nas_own(views, dir, entry->name, entry->type) &&
                    !overridden(first, delta, key, entry->name))
                    names_add(out, entry->name, entry->key, entry->type);
            }
        }
        if (delta_ignores(delta, key))
            return;
    }
    for (size_t i = 0; i < live->count && dir->live; i++) {
        const struct name *name = &live->items[i];
        struct fs_attr where = {.fsid = dir->live->entry.attr.fsid, .fileid = name->fileid};
        if (!is_hidden(dir, name->text) && !is_nas_own(views, dir, name->text, name->type) &&
            !overridden(first, NULL, key, name->text))
            names_add(out, name->text, key_in_view(views, dir, &where), name->type);
    }
}

static YIELDS int list(struct views *views, struct node *dir, bool again, struct names *out)
{
    NAMES(live);
    struct trace trace;
    int result = trace_object(views, dir, dir->facts.key, NO_CHUNK, &trace);
    if (result == 0 && trace.live) {
        int found = locate_dir(views, dir, again);
        found = found ?: names_read(&live, dir->live->fs, &dir->live->entry.handle);
        result = views_catch_up(views, dir);
        result = result ?: trace_object(views, dir, dir->facts.key, NO_CHUNK, &trace);
        result = result ?: trace.live ? found : 0;
    }
    if (result == 0)
        combine(views, dir, &live, out);
    return result;
}

static YIELDS int list_snapshots(struct views *views, struct names *out)
{
    CATALOG(catalog);
    int result = catalog_read(views->history, &catalog);
    for (size_t i = 0; i < catalog.count; i++)
        names_add(out, catalog.items[i].name, 2 + i, S_IFDIR);
    return result;
}

int view_opendir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 struct fs_file **out)
{
    struct views *views = views_of(fs);
    struct attempts attempts = {0};
    struct node *node;
    int result = open_node(fs, cred, handle, R_OK, &node);
    if (result < 0)
        return result;

    struct view_dir *dir = must_calloc(1, sizeof(*dir));
    do
        result = node->snapshot ? list(views, node, attempts.count, &dir->names)
                                : list_snapshots(views, &dir->names);
    while (try_again(views, &attempts, result));
    if (result < 0) {
        view_closedir(fs, (struct fs_file *)dir);
        return result;
    }
    names_number(&dir->names, node->facts.key, (node->parent ?: node)->facts.key);
    *out = (struct fs_file *)dir;
    return 0;
}

void view_closedir(struct fs *fs, struct fs_file *file)
{
    struct view_dir *dir = (struct view_dir *)file;
    names_free(&dir->names);
    free(dir);
}

int view_readdir(struct fs *fs, struct fs_file *file, struct fs_listing *listing)
{
    names_offer(&((struct view_dir *)file)->names, listing);
    return 0;
}

int node_spelled(struct views *views, struct node *dir, const char *name)
{
    NAMES(names);
    struct fs_handle handle = node_handle(dir);
    int result = dir->names ? 0 : names_read(&names, &views->fs, &handle);
    if (result == 0 && !dir->names) {
        names_sort(&names);
        dir->names = must_calloc(1, sizeof(names));
        *dir->names = names;
        names = (struct names){0};
    }
    return result ?: names_find(dir->names, name) ? 0 : -ENOENT;
}
