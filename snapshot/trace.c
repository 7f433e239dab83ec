/* From a snapshot's object to where its answers lie: in a delta, or somewhere in the live tree. */
#include "snapshot/view.h"

enum {
    ATTEMPTS_MAX = 1000,
    ATTEMPTS_IN_VAIN_MAX = 3,
};

const struct delta *first_delta(struct views *views, const struct node *node)
{
    return node->full ? NULL : state_delta(&views->history->journal.state, node->snapshot);
}

struct fs *live_tree(struct views *views, const struct node *node)
{
    return node->full ? views->history->store->backend : views->history->tree;
}

uint64_t key_in_view(struct views *views, const struct node *within, const struct fs_attr *attr)
{
    struct history *history = views->history;
    return key_under(within->full ? &history->store->root : &history->root, attr);
}

bool refuses(const struct views *views, bool too_new)
{
    return too_new && views->history->suspects;
}

int trace_object(struct views *views, const struct node *within, uint64_t key, uint64_t chunk,
                 struct trace *out)
{
    const struct delta *delta = first_delta(views, within);
    *out = (struct trace){.limit = delta ? delta->label.instant : UINT64_MAX};
    if (!delta && !within->full)
        return -ESTALE;

    for (; delta; delta = delta->newer) {
        const struct object *object = delta_object(delta, key);
        out->born = !object && keyset_has(&delta->born, key);
        if (out->born)
            return 0;
        if (!object)
            continue;
        bool too_new = changed_at(views->history, &object->facts.attr) > out->limit;
        if (!out->first) {
            out->first = object;
            out->first_too_new = too_new;
        }
        out->too_new |= too_new || (object->facts.flags & OBJECT_SPOILED);
        out->kind = chunk == NO_CHUNK ? CHUNK_ABSENT : chunks_kind(&object->chunks, chunk);
        out->home = object->facts.home;
        if (out->kind != CHUNK_ABSENT || (object->facts.flags & OBJECT_WHOLE))
            return 0;
        out->limit = object_ctime_limit(delta, object);
    }
    out->live = true;
    return 0;
}

uint64_t trace_next_chunk(struct views *views, const struct node *node, uint64_t chunk, bool stored)
{
    uint64_t next = NO_CHUNK, key = node->facts.key;
    for (const struct delta *delta = first_delta(views, node); delta; delta = delta->newer) {
        const struct object *object = delta_object(delta, key);
        if (object)
            next = MIN(next, chunks_next(&object->chunks, chunk, stored));
        if (delta_ignores(delta, key))
            break;
    }
    return next;
}

int views_catch_up(struct views *views, const struct node *node)
{
    return node->full ? 0 : history_catch_up(views->history);
}

bool try_again(struct views *views, struct attempts *attempts, int64_t result)
{
    uint64_t serial = views->history->journal.state.serial;
    attempts->in_vain = serial == attempts->serial ? attempts->in_vain + 1 : 0;
    attempts->serial = serial;
    return is_missing(result) && ++attempts->count < ATTEMPTS_MAX &&
           attempts->in_vain < ATTEMPTS_IN_VAIN_MAX;
}

/* One search, which places that lead in circles must not keep going. */
struct search {
    struct views *views;
    unsigned depth, steps;
};

static bool may_go_deeper(struct search *search)
{
    return search->depth <= DEPTH_MAX && search->steps++ <= 8 * DEPTH_MAX;
}

static YIELDS int step_down(struct views *views, const struct node *within,
                            const struct fs_handle *dir, const char *name, uint64_t key,
                            struct held *out)
{
    int result = held_lookup(out, live_tree(views, within), dir, name);
    return result == 0 && key_in_view(views, within, &out->entry.attr) != key ? -ESTALE : result;
}

/* The old spot comes first: an object that is not there has by then reached the new one. */
static YIELDS int by_place(struct search *search, const struct node *within, uint64_t key,
                           struct held *out)
{
    struct history *history = search->views->history;
    if (key == root_key(history))
        return held_root(out, history->tree);
    const struct place *place = state_place(&history->journal.state, key);
    if (!place || !may_go_deeper(search))
        return -ENOENT;

    unsigned count = place->count > 1 ? 2 : 1;
    uint64_t dirs[] = {place->spots[0].dir, place->spots[count - 1].dir};
    AUTO_FREE char *old = must_strdup(place->spots[0].name);
    AUTO_FREE char *new = must_strdup(place->spots[count - 1].name);
    int result = -ENOENT;
    search->depth++;
    for (unsigned i = 0; i < count && is_missing(result); i++) {
        result = by_place(search, within, dirs[i], out);
        result =
            result ?: step_down(search->views, within, &out->entry.handle, i ? new : old, key, out);
    }
    search->depth--;
    return result;
}

static YIELDS int find_dir(struct search *search, struct node *dir, bool again);

static YIELDS int by_name(struct search *search, struct node *node, struct held *out)
{
    struct node *dir = node->parent;
    if (!dir->snapshot) {
        struct history *history = search->views->history;
        return node->full ? folder_find(&history->full, node->name, out)
                          : held_root(out, history->tree);
    }
    int result = -ESTALE;
    search->depth++;
    for (int again = 0; again <= 1 && result == -ESTALE && may_go_deeper(search); again++) {
        result = find_dir(search, dir, again);
        if (result < 0)
            break;
        result = step_down(search->views, node, &dir->live->entry.handle, node->name,
                           node->facts.key, out);
    }
    search->depth--;
    return result;
}

static YIELDS int find(struct search *search, struct node *node, struct held *out)
{
    uint64_t key = node->facts.key;
    int result = node->full ? -ENOENT : by_place(search, node, key, out);
    if (is_missing(result))
        result = by_name(search, node, out);
    if (is_missing(result) && !node->full && S_ISREG(node->facts.attr.mode))
        result = history_find_kept(search->views->history, key, out);
    return result;
}

static int find_dir(struct search *search, struct node *dir, bool again)
{
    if (dir->live && !again)
        return 0;
    AUTO_FREE struct held *found = must_calloc(1, sizeof(*found));
    int result = find(search, dir, found);
    if (result < 0) {
        held_drop(found);
        return result;
    }
    if (!dir->live)
        dir->live = must_calloc(1, sizeof(*dir->live));
    held_drop(dir->live);
    *dir->live = *found;
    return 0;
}

int locate(struct views *views, struct node *node, struct held *out)
{
    return find(&(struct search){views}, node, out);
}

int locate_dir(struct views *views, struct node *dir, bool again)
{
    return find_dir(&(struct search){views}, dir, again);
}
