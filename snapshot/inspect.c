/* What only reads: list, diff and verify. */
#include "snapshot/live.h"
#include "snapshot/mirror.h"

int open_view(struct live *live, const struct snapshot_info *snapshot, struct held *out)
{
    int result = views_root(live->views, snapshot, &out->entry);
    out->fs = result == 0 ? live->views : NULL;
    return result;
}

int explain(struct job *job, int result, const char *what)
{
    struct error cause = job->error;
    if (result == 0)
        return 0;
    return error_set(&job->error, result, "%s: %.400s", what,
                     cause.text[0] ? cause.text : strerror(-result));
}

/* A removed file is charged to the newest snapshot that needs it. */
static void count_space(const struct state *state, struct keyset *pins, struct catalog *catalog)
{
    for (const struct delta *delta = state->newest; delta; delta = delta->older) {
        uint64_t bytes = 0;
        table_for_each (link, &delta->objects) {
            const struct object *object = container_of(link, struct object, link);
            const struct fs_attr *attr = &object->facts.attr;
            bytes += object->chunks.stored * CHUNK_SIZE;
            if (chunks_kind(&object->chunks, attr->size / CHUNK_SIZE) == CHUNK_STORED)
                bytes -= CHUNK_SIZE - attr->size % CHUNK_SIZE;
            if (attr->nlink && keyset_has(pins, object->facts.key)) {
                bytes += attr->used;
                keyset_remove(pins, object->facts.key);
            }
        }
        for (size_t i = 0; i < catalog->count; i++) {
            if (catalog->items[i].id == delta->label.id)
                catalog->items[i].bytes = bytes;
        }
    }
}

int snapshot_names(struct fs *top, struct snapshot_info **out, size_t *count, struct job *job)
{
    struct catalog catalog = {0};
    int result = catalog_read(&live_within(top)->history, &catalog);
    *out = catalog.items;
    *count = catalog.count;
    return explain(job, result, "cannot read .pvnfs");
}

int snapshot_list(struct fs *top, struct snapshot_info **out, size_t *count, struct job *job)
{
    struct live *live = live_within(top);
    struct history *history = &live->history;
    struct keyset pins = {0};
    CATALOG(catalog);
    NAMES(names);

    int result = catalog_read(history, &catalog) ?: folder_list(&live->store.home, &names);
    if (result == 0 && history->journal.state.newest)
        result = history_read_pins(history, &pins);
    count_space(&history->journal.state, &pins, &catalog);
    keyset_clear(&pins);
    for (size_t n = 0; n < names.count; n++) {
        uint64_t ids[2];
        bool is_marker = hex_parse(names.items[n].text, MARKER_PREFIX, ids, 2);
        for (size_t i = 0; is_marker && i < catalog.count; i++)
            catalog.items[i].clones += catalog.items[i].id == ids[0];
    }
    if (result < 0)
        return explain(job, result, "cannot read .pvnfs");
    *out = catalog.items;
    *count = catalog.count;
    catalog.items = NULL;
    return 0;
}

static YIELDS int open_named(struct live *live, const char *name, struct held *out, struct job *job)
{
    struct snapshot_info snapshot;
    if (!name)
        return explain(job, held_root(out, &live->layer.fs), "cannot read the top directory");
    return catalog_expect(&live->history, name, &snapshot, &job->error)
               ?: explain(job, open_view(live, &snapshot, out), "cannot read the snapshot");
}

struct comparison {
    struct walk walk;
    struct live *live;
};

/* Whether the side is its live object still, which nobody has changed. If so, gives the key. */
static bool is_untouched(struct live *live, const struct held *side, uint64_t *key)
{
    struct node *node = node_of(live->views, &side->entry.handle);
    struct trace trace;
    *key = node ? node->facts.key : live_key(&live->history, &side->entry.attr);
    return !node ||
           (!node->full && !node->too_new &&
            trace_object(views_of(live->views), node, *key, NO_CHUNK, &trace) == 0 && !trace.first);
}

static YIELDS int differ(struct live *live, const struct held *a, const struct held *b)
{
    const struct fs_attr *one = &a->entry.attr, *other = &b->entry.attr;
    if (true_mode(live->views, a) != true_mode(live->views, b) || one->uid != other->uid ||
        one->gid != other->gid || one->rdev_major != other->rdev_major ||
        one->rdev_minor != other->rdev_minor)
        return 1;
    /* Some servers cannot set a symlink's times, so a rollback does not bring them back. */
    if (!S_ISDIR(one->mode) && !S_ISLNK(one->mode) &&
        (one->size != other->size || !same_time(one->mtime, other->mtime)))
        return 1;
    uint64_t key, other_key;
    if (is_untouched(live, a, &key) && is_untouched(live, b, &other_key) && key == other_key)
        return 0;
    return details_differ(a, b) ?: S_ISREG(one->mode) ? contents_differ(a, b) : 0;
}

static YIELDS int compare(struct walk *walk, struct step *step)
{
    struct live *live = container_of(walk, struct comparison, walk)->live;
    const struct held *a = &step->a.held, *b = &step->b.held;
    const struct node *node = a->fs ? node_of(live->views, &a->entry.handle) : NULL;
    int result = a->fs && b->fs ? differ(live, a, b) : 1;
    if (node && !S_ISDIR(a->entry.attr.mode) &&
        (result == -EIO || refuses(views_of(live->views), node->too_new)))
        job_found(walk->job, '!', step->path, "cannot be read as it was");
    else if (result < 0)
        return result;
    else if (result)
        job_found(walk->job, !a->fs ? 'A' : !b->fs ? 'D' : 'M', step->path, NULL);
    return side_is(&step->a, S_IFDIR) || side_is(&step->b, S_IFDIR) ? WALK_INTO : 0;
}

int snapshot_diff(struct fs *top, const char *from, const char *to, struct job *job)
{
    struct live *live = live_within(top);
    struct comparison comparison = {{job, .skips_ours = true, .forgiving = !to, compare}, live};
    HELD(a);
    HELD(b);
    return open_named(live, from, &a, job) ?: open_named(live, to, &b, job)
               ?: explain(job, walk_trees(&comparison.walk, &a, &b), "cannot compare");
}

static YIELDS int check(struct walk *walk, struct step *step)
{
    struct fs *views = step->a.fs;
    const char *why;
    struct node *node = node_of(views, &step->a.held.entry.handle);
    bool is_dir = side_is(&step->a, S_IFDIR);
    int result = node_check(views_of(views), node, &why);
    if (result == -EIO)
        job_found(walk->job, '!', step->path,
                  is_dir ? "was changed behind pvnfs's back, and may have gained or lost names"
                         : why);
    else if (result < 0)
        return result;
    if (!is_dir)
        return 0;

    struct fs_file *dir;
    result = CALL(views, opendir, &keeper, &step->a.held.entry.handle, &dir);
    if (result == 0)
        CALL(views, closedir, dir);
    if (!is_missing(result))
        return result ?: WALK_INTO;
    job_found(walk->job, '!', step->path, WAS_REMOVED);
    return 0;
}

int snapshot_verify(struct fs *top, const char *name, struct job *job)
{
    HELD(root);
    return open_named(live_within(top), name, &root, job)
               ?: explain(job, walk_trees(&(struct walk){job, .enter = check}, &root, NULL),
                          "cannot verify");
}
