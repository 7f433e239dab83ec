/* Telling snapshots where things are in the live tree, and what they are called. */
#include "snapshot/live.h"
#include "snapshot/walk.h"

#include <stdio.h>
#include <strings.h>

/*
 * The path that the hints give, or NULL. `recorded` says whether the journal has all of it, and is
 * then proof that it is right.
 */
static char *hinted_path(struct edit *edit, uint64_t key, bool *recorded)
{
    struct live *live = edit->live;
    char *path = must_strdup("");
    *recorded = true;
    for (unsigned depth = 0; key != root_key(&live->history); depth++) {
        const struct dir_hint *dir = dirs_by_key(&live->dirs, key);
        AUTO_FREE char *below = path;
        if (!dir || depth > DEPTH_MAX)
            return NULL;
        const struct place *place = state_place(&live->history.journal.state, key);
        *recorded = *recorded && place && place->count == 1 && place->spots[0].dir == dir->parent &&
                    !strcmp(place->spots[0].name, dir->name);
        if (*recorded)
            edit->stamp = MAX(edit->stamp, place->stamp);
        path = must_printf("%s/%s", dir->name, below);
        key = dir->parent;
    }
    return path;
}

/* Follows the path and records each step. -ESTALE if it does not lead to the directory. */
static YIELDS int record_path(struct edit *edit, char *path, uint64_t wanted)
{
    struct history *history = &edit->live->history;
    uint64_t key = root_key(history);
    unsigned depth = 0;
    RECORDS(records);
    HELD(at);

    at.entry = history->root.held.entry;
    for (char *rest, *name = strtok_r(path, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        int result = ++depth < DEPTH_MAX ? held_lookup(&at, history->tree, &at.entry.handle, name)
                                         : -ENAMETOOLONG;
        if (result < 0)
            return result;
        struct spot spot = {key, name};
        key = live_key(history, &at.entry.attr);
        record_place(&records, key, &spot, 1);
        dirs_move(&edit->live->dirs, key, spot.dir, name);
    }
    if (key != wanted)
        return -ESTALE;
    edit_add(edit, &records);
    return 0;
}

struct search {
    struct walk walk;
    struct history *history;
    uint64_t key;
    char *path;
};

static YIELDS int look_here(struct walk *walk, struct step *step)
{
    struct search *search = container_of(walk, struct search, walk);
    if (search->path || !side_is(&step->a, S_IFDIR) || is_store_name(step->path))
        return 0;
    if (live_key(search->history, &step->a.held.entry.attr) == search->key)
        search->path = must_strdup(step->path);
    return search->path ? -ECANCELED : WALK_INTO;
}

int save_path(struct edit *edit, uint64_t dir)
{
    bool recorded;
    AUTO_FREE char *hinted = hinted_path(edit, dir, &recorded);
    int result = !hinted ? -ESTALE : recorded ? 0 : record_path(edit, hinted, dir);
    if (!is_missing(result))
        return result;

    /* It was moved before the first snapshot, and not looked up since. */
    struct history *history = &edit->live->history;
    struct search search = {
        {.only_dirs = true, .forgiving = true, .enter = look_here}, history, dir};
    result = walk_trees(&search.walk, &history->root.held, NULL);
    AUTO_FREE char *found = search.path;
    return found ? record_path(edit, found, dir) : result ?: -ENOENT;
}

static const struct name *find_spelling(const struct names *names, const char *name,
                                        uint64_t fileid)
{
    const struct name *best = names_find(names, name);
    for (size_t i = 0; !best && i < names->count; i++) {
        if (!strcasecmp(names->items[i].text, name))
            best = &names->items[i];
    }
    for (size_t i = 0; !best && i < names->count; i++) {
        if (names->items[i].fileid == fileid)
            best = &names->items[i];
    }
    return best;
}

/* A listing stays good while its delta is the newest: each name that changes gets an entry. */
int true_spelling(struct edit *edit, const struct fs_handle *dir, uint64_t dir_key,
                  const char *name, uint64_t fileid, char out[FS_NAME_MAX + 1])
{
    struct live *live = edit->live;
    const struct name *found = NULL;
    bool folds = live->history.journal.state.settings.flags & SETTING_FOLDS_CASE;
    if (folds && !delta_ignores(edit->delta, dir_key) && !delta_entry(edit->delta, dir_key, name)) {
        if (live->spellings.delta == edit->delta->label.id && live->spellings.dir == dir_key)
            found = find_spelling(&live->spellings.names, name, fileid);
        if (!found) {
            NAMES(names);
            int result = names_read(&names, live->history.tree, dir);
            if (result < 0)
                return result;
            names_sort(&names);
            names_free(&live->spellings.names);
            live->spellings.names = names;
            live->spellings.delta = edit->delta->label.id;
            live->spellings.dir = dir_key;
            names = (struct names){0};
            found = find_spelling(&live->spellings.names, name, fileid);
        }
    }
    snprintf(out, FS_NAME_MAX + 1, "%s", found ? found->text : name);
    return 0;
}
