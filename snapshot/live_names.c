/*
 * Changes to names in the live tree.
 *
 * A snapshot finds a live object under the name that it had, unless the journal gives its place. So
 * a rename first records both the old place and the new. A file that loses a name first gains a
 * link in the store, its pin, which keeps its data and its inode number. Anything else that loses a
 * name is recorded whole.
 */
#include "snapshot/live.h"

#include <stdio.h>

/* A name in a directory, and what it names. */
struct slot {
    const struct fs_handle *dir;
    const char *name;
    uint64_t dir_key;
    bool taken;
    struct subject subject;
    struct guard names, pin;
};

static YIELDS void slot_end(struct slot *slot)
{
    subject_end(&slot->subject);
    guard_leave(&slot->pin);
    guard_leave(&slot->names);
}

#define SLOT(variable, in, called)                                                                 \
    __attribute__((cleanup(slot_end))) struct slot variable = {.dir = (in), .name = (called)}

static uint32_t type_in(const struct slot *slot)
{
    return slot->taken ? slot->subject.held.entry.attr.mode & S_IFMT : 0;
}

static YIELDS int find_dir_key(struct edit *edit, struct slot *slot)
{
    struct live *live = edit->live;
    const struct dir_hint *hint = dirs_by_handle(&live->dirs, slot->dir);
    if (hint || is_root(live, slot->dir)) {
        slot->dir_key = hint ? hint->key : root_key(&live->history);
        return 0;
    }
    SUBJECT(dir);
    int result = subject_of(edit, &dir, slot->dir);
    slot->dir_key = dir.key;
    return result ?: S_ISDIR(dir.held.entry.attr.mode) ? 0 : -ENOTDIR;
}

static void guard_names(struct edit *edit, struct slot *slot)
{
    guard_take(&slot->names, &edit->live->guards, slot->dir_key, GUARD_NAMES);
}

static YIELDS int look(struct edit *edit, struct slot *slot)
{
    int result = subject_named(edit, &slot->subject, slot->dir, slot->name);
    slot->taken = result == 0;
    return result == -ENOENT ? 0 : result;
}

static void record_name(struct edit *edit, const struct slot *slot, const char *name, uint32_t type)
{
    if (delta_ignores(edit->delta, slot->dir_key) || delta_entry(edit->delta, slot->dir_key, name))
        return;
    RECORDS(records);
    record_entry(&records, edit->delta->label.id, slot->dir_key, name, type ? slot->subject.key : 0,
                 type, false);
    edit_add(edit, &records);
}

/* Saves the directory, what the name stands for, and the name. */
static YIELDS int save_slot(struct edit *edit, struct slot *slot)
{
    char spelling[FS_NAME_MAX + 1];
    int result = save_facts(edit, slot->dir, slot->dir_key, NULL);
    if (result == 0 && slot->taken) {
        result = subject_begin(edit, &slot->subject);
        result = result
                     ?: true_spelling(edit, slot->dir, slot->dir_key, slot->name,
                                      slot->subject.held.entry.attr.fileid, spelling);
        if (result == 0)
            record_name(edit, slot, spelling,
                        delta_object(edit->delta, slot->subject.key) ? type_in(slot) : 0);
    }
    if (result == 0)
        record_name(edit, slot, slot->name, 0);
    return result;
}

static YIELDS int save_vacancy(struct edit *edit, struct slot *slot)
{
    bool known = delta_ignores(edit->delta, slot->dir_key) ||
                 delta_entry(edit->delta, slot->dir_key, slot->name);
    int result = known ? 0 : look(edit, slot);
    return result ?: slot->taken ? -EEXIST : save_slot(edit, slot);
}

/* Enters the gate, unless it fails. */
static YIELDS int enter_for(struct live *live, const struct fs_handle *dir, const char *name,
                            bool adding)
{
    if (name[0] == '.' && is_root(live, dir)) {
        if (is_store_name(name))
            return adding ? -EPERM : -ENOENT;
        if (adding && !strcmp(name, INDEX_NAME) && saving_to(live) && !live->holder)
            return -EEXIST;
    }
    return gate_enter(live, dir);
}

static YIELDS int before_making(struct live *live, const struct fs_handle *dir, const char *name)
{
    int result = enter_for(live, dir, name, true);
    struct edit edit = {live, saving_to(live)};
    if (result < 0 || !edit.delta)
        return result;
    struct slot slot = {dir, name};
    result = find_dir_key(&edit, &slot) ?: save_vacancy(&edit, &slot) ?: edit_commit(&edit);
    slot_end(&slot);
    return result < 0 ? (int)gate_leave(live, result) : 0;
}

static YIELDS int after_making(struct live *live, int result, const struct fs_handle *dir,
                               const char *name, struct fs_entry *out)
{
    if (result == 0)
        note_birth(live, &out->attr);
    return (int)gate_leave(live, hand_out(live, result, dir, name, out));
}

int live_make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
              const char *name, const struct fs_new *what, struct fs_entry *out)
{
    struct live *live = live_of(fs);
    return before_making(live, dir, name)
               ?: after_making(live, NEXT(fs, make, cred, dir, name, what, out), dir, name, out);
}

int live_create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                struct fs_file **file)
{
    struct live *live = live_of(fs);
    struct fs_file *opened;
    int result = before_open(live, access) ?: before_making(live, dir, name);
    if (result < 0)
        return result;
    result = NEXT(fs, create, cred, dir, name, mode, access, out, &opened);
    if (result == 0)
        *file = wrap_file(live, opened, &out->handle, &out->attr, access);
    return after_making(live, result, dir, name, out);
}

static void record_spots(struct edit *edit, uint64_t key, const struct slot *from,
                         const struct slot *to)
{
    RECORDS(records);
    struct spot spots[] = {{from->dir_key, (char *)from->name}, {to->dir_key, (char *)to->name}};
    record_place(&records, key, spots, from == to ? 1 : 2);
    edit_add(edit, &records);
}

/* A file that has a name again needs no pin, and the NAS then shows its true link count. */
static YIELDS void unpin(struct edit *edit, const struct slot *slot, uint64_t key)
{
    struct history *history = &edit->live->history;
    if (!keyset_has(&history->pins, key) || save_path(edit, slot->dir_key) < 0)
        return;
    record_spots(edit, key, slot, slot);
    struct folder dir = {.held = {history->tree, {*slot->dir}}};
    int result = edit_commit(edit) ?: folder_sync(&dir);
    if (dir.syncer)
        TREE(edit->live, closedir, dir.syncer);
    if (result == 0 && folder_remove(&history->kept, hex_name("", key).text) == 0)
        keyset_remove(&history->pins, key);
}

static YIELDS int link_saving(struct edit *edit, const struct fs_cred *cred,
                              const struct fs_handle *handle, const struct fs_handle *dir,
                              const char *name, struct fs_attr *out)
{
    struct live *live = edit->live;
    GUARD(moves);
    SLOT(slot, dir, name);
    SUBJECT(file);
    int result = find_dir_key(edit, &slot) ?: subject_of(edit, &file, handle);
    if (result < 0)
        return result;
    if (S_ISDIR(file.held.entry.attr.mode))
        return -EPERM;
    /* Only a rollback brings a removed file back. */
    if (!file.held.entry.attr.nlink && !live->holder)
        return -ENOENT;
    if (keyset_has(&live->history.pins, file.key))
        guard_take(&moves, &live->guards, 0, GUARD_MOVES);
    guard_names(edit, &slot);
    guard_take(&slot.pin, &live->guards, file.key, GUARD_PIN);

    result = save_vacancy(edit, &slot) ?: subject_begin(edit, &file) ?: edit_commit(edit);
    result = result ?: hide_pin(live, TREE(live, link, cred, handle, dir, name, out), out);
    if (result == 0 && moves.held)
        unpin(edit, &slot, file.key);
    return result;
}

int live_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
              const struct fs_handle *dir, const char *name, struct fs_attr *out)
{
    struct live *live = live_of(fs);
    int result = is_view_handle(handle) ? -EXDEV : enter_for(live, dir, name, true);
    if (result < 0)
        return result;
    struct edit edit = {live, saving_to(live)};
    result = edit.delta ? link_saving(&edit, cred, handle, dir, name, out)
                        : hide_pin(live, NEXT(fs, link, cred, handle, dir, name, out), out);
    return (int)gate_leave(live, result);
}

struct emptiness {
    struct fs_listing listing;
    const struct fs *tree;
    uint64_t last;
    bool empty;
};

static bool note_entry(struct fs_listing *listing, const struct fs_dirent *dirent)
{
    struct emptiness *emptiness = container_of(listing, struct emptiness, listing);
    emptiness->last = dirent->cookie;
    emptiness->empty &= fs_check_name(dirent->name, strlen(dirent->name)) < 0 ||
                        is_nas_dir(emptiness->tree, dirent->name, dirent->type, false);
    return emptiness->empty;
}

static YIELDS int check_empty(struct live *live, const struct fs_handle *handle)
{
    struct emptiness emptiness = {
        {.wanted = 3, .emit = note_entry}, live->history.tree, .empty = true};
    struct fs_file *dir;
    int result = TREE(live, opendir, &keeper, handle, &dir);
    if (result < 0)
        return result;
    while (result == 0 && emptiness.empty && !emptiness.listing.at_end) {
        emptiness.listing.cookie = emptiness.last;
        result = TREE(live, readdir, dir, &emptiness.listing);
    }
    TREE(live, closedir, dir);
    return result ?: emptiness.empty ? 0 : -ENOTEMPTY;
}

static YIELDS int open_kept(struct history *history)
{
    return folder_is_open(&history->kept) ? 0 : history_open_kept(history, true);
}

static YIELDS int pin(struct history *history, const struct subject *file)
{
    struct fs_attr attr;
    int result = open_kept(history);
    result = result
                 ?: CALL(history->tree, link, &keeper, &file->held.entry.handle,
                         &history->kept.held.entry.handle, hex_name("", file->key).text, &attr);
    if (result < 0 && result != -EEXIST)
        return result;
    keyset_add(&history->pins, file->key);
    return folder_sync(&history->kept);
}

/* Stands in for both the pin and the unlink, where there are no hard links. */
static YIELDS int move_to_kept(struct history *history, const struct slot *slot)
{
    uint64_t key = slot->subject.key;
    int result = CALL(history->tree, rename, &keeper, slot->dir, slot->name,
                      &history->kept.held.entry.handle, hex_name("", key).text, 0);
    if (result < 0)
        return result;
    keyset_add(&history->pins, key);
    return folder_sync(&history->kept) ?: 1;
}

/*
 * Commits, and sees to it that snapshots can do without the name. Returns 1 if that took the name
 * away, which only `may_remove` allows.
 */
static YIELDS int preserve(struct edit *edit, struct slot *slot, bool may_remove)
{
    struct history *history = &edit->live->history;
    struct subject *subject = &slot->subject;
    const struct object *object = delta_object(edit->delta, subject->key);
    if (!object || (object->facts.flags & OBJECT_WHOLE))
        return edit_commit(edit);

    int result;
    if (S_ISDIR(type_in(slot))) {
        /* Each name that it had is in the delta by now, and so will be any that it gains. */
        result = check_empty(edit->live, &subject->held.entry.handle);
        if (result == 0)
            edit_flag(edit, object, OBJECT_WHOLE);
        return result ?: edit_commit(edit);
    }

    guard_take(&slot->pin, &edit->live->guards, subject->key, GUARD_PIN);
    result = edit_commit(edit);
    if (result < 0)
        return result;
    result = pin(history, subject);
    bool lacks_links = result == -EOPNOTSUPP || result == -EPERM;
    if (lacks_links && may_remove && folder_is_open(&history->kept) &&
        (history->journal.state.settings.flags & SETTING_ONE_IDENTITY))
        result = move_to_kept(history, slot);
    if (result >= 0 || is_full(result))
        return result;
    result = save_data(edit, subject, 0, UINT64_MAX);
    /* If a deleted snapshot handed over its last chunks, nothing has yet said so. */
    if (result == 0 && !(object->facts.flags & OBJECT_WHOLE))
        edit_flag(edit, object, OBJECT_WHOLE);
    return result ?: edit_commit(edit);
}

static YIELDS int remove_saving(struct edit *edit, const struct fs_cred *cred,
                                const struct fs_handle *dir, const char *name, bool is_dir)
{
    struct live *live = edit->live;
    SLOT(slot, dir, name);
    int result = find_dir_key(edit, &slot);
    if (result < 0)
        return result;
    guard_names(edit, &slot);
    result = look(edit, &slot) ?: slot.taken ? 0 : -ENOENT;
    if (result == 0 && S_ISDIR(type_in(&slot)) != is_dir)
        result = is_dir ? -ENOTDIR : -EISDIR;
    result = result ?: save_slot(edit, &slot) ?: preserve(edit, &slot, true);
    if (result == 0)
        result = is_dir ? TREE(live, rmdir, cred, dir, name) : TREE(live, unlink, cred, dir, name);
    slot.subject.gone = result >= 0 && slot.subject.held.entry.attr.nlink == 1;
    return MIN(result, 0);
}

static YIELDS int remove_name(struct fs *fs, const struct fs_cred *cred,
                              const struct fs_handle *dir, const char *name, bool is_dir)
{
    struct live *live = live_of(fs);
    int result = enter_for(live, dir, name, false);
    if (result < 0)
        return result;
    struct edit edit = {live, saving_to(live)};
    if (edit.delta)
        result = remove_saving(&edit, cred, dir, name, is_dir);
    else
        result = is_dir ? NEXT(fs, rmdir, cred, dir, name) : NEXT(fs, unlink, cred, dir, name);
    return (int)gate_leave(live, result);
}

int live_unlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name)
{
    return remove_name(fs, cred, dir, name, false);
}

int live_rmdir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
               const char *name)
{
    return remove_name(fs, cred, dir, name, true);
}

/* A directory that has a place may lie on the way to something that is needed. */
static bool needs_place(struct edit *edit, const struct slot *slot)
{
    uint64_t key = slot->subject.key;
    return !delta_ignores(edit->delta, key) ||
           (S_ISDIR(type_in(slot)) && state_place(&edit->live->history.journal.state, key));
}

static YIELDS int save_move(struct edit *edit, const struct slot *from, const struct slot *to)
{
    if (!needs_place(edit, from))
        return 0;
    int result = save_path(edit, from->dir_key) ?: save_path(edit, to->dir_key);
    if (result == 0)
        record_spots(edit, from->subject.key, from, to);
    return result;
}

static void note_moved(struct edit *edit, const struct slot *from, const struct slot *to)
{
    if (needs_place(edit, from))
        record_spots(edit, from->subject.key, to, to);
    dirs_move(&edit->live->dirs, from->subject.key, to->dir_key, to->name);
}

static YIELDS int look_at_both(struct edit *edit, struct slot *from, struct slot *to)
{
    int result = find_dir_key(edit, from) ?: find_dir_key(edit, to);
    if (result < 0)
        return result;
    guard_names(edit, from->dir_key < to->dir_key ? from : to);
    if (from->dir_key != to->dir_key)
        guard_names(edit, from->dir_key < to->dir_key ? to : from);
    return look(edit, from) ?: from->taken ? look(edit, to) : -ENOENT;
}

static YIELDS int rename_saving(struct edit *edit, const struct fs_cred *cred, struct slot *from,
                                struct slot *to, unsigned flags)
{
    GUARD(moves);
    guard_take(&moves, &edit->live->guards, 0, GUARD_MOVES);
    int result = look_at_both(edit, from, to);
    if (result < 0)
        return result;
    bool exchanges = flags & RENAME_EXCHANGE;
    bool same = to->taken && to->subject.key == from->subject.key;
    bool replaces = to->taken && !same && !exchanges;
    if (exchanges && !to->taken)
        return -ENOENT;
    if (replaces && (flags & RENAME_NOREPLACE))
        return -EEXIST;
    if (replaces && S_ISDIR(type_in(from)) != S_ISDIR(type_in(to)))
        return S_ISDIR(type_in(to)) ? -EISDIR : -ENOTDIR;

    result = save_slot(edit, from) ?: save_slot(edit, to) ?: save_move(edit, from, to);
    if (result == 0 && exchanges)
        result = save_move(edit, to, from);
    result = result ?: replaces ? preserve(edit, to, false) : edit_commit(edit);
    result =
        result ?: TREE(edit->live, rename, cred, from->dir, from->name, to->dir, to->name, flags);
    if (result < 0)
        return result;
    to->subject.gone = replaces && to->subject.held.entry.attr.nlink == 1;
    note_moved(edit, from, to);
    if (exchanges)
        note_moved(edit, to, from);
    return 0;
}

int live_rename(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                unsigned flags)
{
    struct live *live = live_of(fs);
    if (is_view_handle(from_dir) != is_view_handle(to_dir))
        return -EXDEV;
    if (is_store_name(from_name) && is_root(live, from_dir))
        return -ENOENT;
    int result = enter_for(live, to_dir, to_name, true);
    if (result < 0)
        return result;

    struct edit edit = {live, saving_to(live)};
    if (!edit.delta) {
        result = NEXT(fs, rename, cred, from_dir, from_name, to_dir, to_name, flags);
    } else {
        SLOT(from, from_dir, from_name);
        SLOT(to, to_dir, to_name);
        result = flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE)
                     ? -EINVAL
                     : rename_saving(&edit, cred, &from, &to, flags);
    }
    return (int)gate_leave(live, result);
}
