/* The gate, and every operation but those on names. */
#include "snapshot/live.h"

#include "core/coro.h"

#include <fcntl.h>

static YIELDS void pass_gate(struct live *live)
{
    while (live->holder && live->holder != coro_self())
        waitq_wait(&live->gate_opened, "a snapshot operation");
    live->inside++;
}

int gate_enter(struct live *live, const struct fs_handle *handle)
{
    if (live->readonly || is_view_handle(handle))
        return -EROFS;
    pass_gate(live);
    int result = live->refusing                         ? -EROFS
                 : live->half_restored && !live->holder ? -EIO
                                                        : claim_check(&live->store.claim, false);
    return result < 0 ? (int)gate_leave(live, result) : 0;
}

int64_t gate_leave(struct live *live, int64_t result)
{
    if (!--live->inside && live->holder)
        waitq_wake_all(&live->gate_emptied);
    return result;
}

void gate_close(struct live *live)
{
    live->holder = coro_self();
    while (live->inside)
        waitq_wait(&live->gate_emptied, "changes in progress");
}

void gate_open(struct live *live)
{
    live->holder = NULL;
    waitq_wake_all(&live->gate_opened);
}

/* A guest that mounts during a rollback, or after one has failed, must not see half of it. */
static YIELDS int await_rollback(struct live *live)
{
    while (live->restoring && live->holder != coro_self())
        waitq_wait(&live->gate_opened, "a rollback");
    return live->half_restored && !live->restoring ? -EIO : 0;
}

static struct fs *route(struct fs *fs, const struct fs_handle *handle)
{
    return is_view_handle(handle) ? live_of(fs)->views : layer_next(fs);
}

bool is_root(const struct live *live, const struct fs_handle *handle)
{
    return fs_handle_equal(handle, &live->history.root.held.entry.handle);
}

int hide_pin(const struct live *live, int result, struct fs_attr *attr)
{
    const struct history *history = &live->history;
    if (result == 0 && history->pins.table.count && attr->nlink && S_ISREG(attr->mode) &&
        keyset_has(&history->pins, live_key(history, attr)))
        attr->nlink--;
    return result;
}

int hand_out(struct live *live, int result, const struct fs_handle *dir, const char *name,
             struct fs_entry *entry)
{
    if (result == 0 && S_ISDIR(entry->attr.mode) && !live->readonly) {
        const struct dir_hint *parent = dirs_by_handle(&live->dirs, dir);
        dirs_note(&live->dirs, &entry->handle, live_key(&live->history, &entry->attr),
                  parent               ? parent->key
                  : is_root(live, dir) ? root_key(&live->history)
                                       : 0,
                  name);
    }
    return hide_pin(live, result, &entry->attr);
}

int before_open(struct live *live, unsigned access)
{
    return live->serves && (access & FS_WRITE) ? claim_start_afresh(&live->store.claim) : 0;
}

struct fs_file *wrap_file(struct live *live, struct fs_file *file, const struct fs_handle *handle,
                          const struct fs_attr *attr, unsigned access)
{
    struct live_file *wrapped = must_calloc(1, sizeof(*wrapped));
    wrapped->fs = route(&live->layer.fs, handle);
    wrapped->file = file;
    wrapped->handle = *handle;
    wrapped->key = attr ? live_key(&live->history, attr) : 0;
    wrapped->access = access;
    return (struct fs_file *)wrapped;
}

static struct fs_file *inner(struct fs_file *file)
{
    return file ? live_file(file)->file : NULL;
}

#define ON_FILE(file, operation, ...)                                                              \
    CALL(live_file(file)->fs, operation, inner(file), ##__VA_ARGS__)

static int root(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out)
{
    struct live *live = live_of(fs);
    if (!live->served.fs)
        return NEXT(fs, root, cred, out);
    struct node *node = node_of(live->views, &live->served.entry.handle);
    node->references++;
    return node_give(node, out);
}

/* A server may know the store by other names too, such as a short one. */
static bool is_store(const struct live *live, const struct fs_attr *attr)
{
    const struct held *home = &live->store.home.held;
    return home->fs && attr->fileid == home->entry.attr.fileid &&
           attr->fsid == home->entry.attr.fsid;
}

static int lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name, struct fs_entry *out)
{
    struct live *live = live_of(fs);
    if (is_view_handle(dir))
        return CALL(live->views, lookup, cred, dir, name, out);
    if (is_store_name(name) && is_root(live, dir))
        return -ENOENT;

    int result = await_rollback(live) ?: NEXT(fs, lookup, cred, dir, name, out);
    if (result == 0 && live->store.claim.held && is_store(live, &out->attr)) {
        NEXT(fs, forget, &out->handle);
        return -ENOENT;
    }
    /* A real directory of that name, perhaps the NAS's own snapshots, comes first. */
    if (result == -ENOENT && !strcmp(name, INDEX_NAME) && is_root(live, dir)) {
        result = live_has_snapshots(live);
        return result > 0 ? CALL(live->views, root, cred, out) : result ?: -ENOENT;
    }
    return hand_out(live, result, dir, name, out);
}

static void forget(struct fs *fs, const struct fs_handle *handle)
{
    if (live_of(fs)->dirs.by_handle.count)
        dirs_forget(&live_of(fs)->dirs, handle);
    CALL(route(fs, handle), forget, handle);
}

static int getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, struct fs_attr *out)
{
    int result = CALL(route(fs, handle), getattr, cred, handle, inner(file), out);
    return is_view_handle(handle) ? result : hide_pin(live_of(fs), result, out);
}

static bool recall(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                   uint64_t *age, struct fs_attr *out)
{
    return fs_recall(route(fs, dir), cred, dir, age, out);
}

/* Saves an object's facts, and its data from `start` on. */
static YIELDS int save_object(struct live *live, struct subject *subject,
                              const struct fs_handle *handle, uint64_t start)
{
    struct edit edit = {live, saving_to(live)};
    if (!edit.delta)
        return 0;
    int result = subject_of(&edit, subject, handle) ?: subject_begin(&edit, subject);
    return result ?: save_data(&edit, subject, start, UINT64_MAX) ?: edit_commit(&edit);
}

static int setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, const struct fs_change *change, struct fs_attr *out)
{
    struct live *live = live_of(fs);
    struct subject subject = {0};
    int result = gate_enter(live, handle);
    if (result < 0)
        return result;
    result =
        save_object(live, &subject, handle, change->set & FS_SET_SIZE ? change->size : UINT64_MAX);
    result = result ?: NEXT(fs, setattr, cred, handle, inner(file), change, out);
    hide_pin(live, result, out);
    subject_end(&subject);
    return (int)gate_leave(live, result);
}

static YIELDS int change_xattr(struct fs *fs, const struct fs_cred *cred,
                               const struct fs_handle *handle, const char *name, const void *value,
                               size_t size, int flags)
{
    struct live *live = live_of(fs);
    struct subject subject = {0};
    int result = gate_enter(live, handle);
    if (result < 0)
        return result;
    if (fs->features & FS_HAS_XATTRS)
        result = save_object(live, &subject, handle, UINT64_MAX);
    if (result == 0)
        result = flags < 0 ? NEXT(fs, removexattr, cred, handle, name)
                           : NEXT(fs, setxattr, cred, handle, name, value, size, flags);
    subject_end(&subject);
    return (int)gate_leave(live, result);
}

static int set_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     const char *name, const void *value, size_t size, int flags)
{
    return flags < 0 ? -EINVAL : change_xattr(fs, cred, handle, name, value, size, flags);
}

static int remove_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                        const char *name)
{
    return change_xattr(fs, cred, handle, name, NULL, 0, -1);
}

static int get_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_acl *out)
{
    return fs_get_acl(route(fs, handle), cred, handle, out);
}

static int set_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   const void *list, size_t size)
{
    struct live *live = live_of(fs);
    struct subject subject = {0};
    int result = gate_enter(live, handle);
    if (result < 0)
        return result;
    result = save_object(live, &subject, handle, UINT64_MAX)
                 ?: fs_set_acl(layer_next(fs), cred, handle, list, size);
    subject_end(&subject);
    return (int)gate_leave(live, result);
}

static int get_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     const char *name, void *value, size_t size)
{
    return CALL(route(fs, handle), getxattr, cred, handle, name, value, size);
}

static int list_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      char *names, size_t size)
{
    return CALL(route(fs, handle), listxattr, cred, handle, names, size);
}

static int read_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     char out[FS_TARGET_MAX + 1])
{
    return CALL(route(fs, handle), readlink, cred, handle, out);
}

static int stat_fs(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_space *out)
{
    return CALL(route(fs, handle), statfs, cred, handle, out);
}

static int open_file(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     unsigned access, struct fs_attr *out, struct fs_file **file)
{
    struct fs_file *opened = NULL;
    int result = before_open(live_of(fs), access)
                     ?: CALL(route(fs, handle), open, cred, handle, access, out, &opened);
    if (result == 0)
        *file = wrap_file(live_of(fs), opened, handle, out, access);
    return is_view_handle(handle) ? result : hide_pin(live_of(fs), result, out);
}

static int close_file(struct fs *fs, struct fs_file *opened)
{
    struct live *live = live_of(fs);
    struct live_file *file = live_file(opened);
    plain_close(&file->reader);
    int result = ON_FILE(opened, close);
    if (file->changing) {
        pass_gate(live);
        end_change(live, &file->handle, file->key, false);
        gate_leave(live, 0);
    }
    free(file);
    return result;
}

static ssize_t read_file(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset)
{
    return ON_FILE(file, read, buf, offset);
}

/* Enters the gate, unless it fails. */
static YIELDS int before_write(struct live *live, struct fs_file *opened, uint64_t offset,
                               uint64_t length)
{
    struct live_file *file = live_file(opened);
    int result = gate_enter(live, &file->handle);
    if (result < 0 || !(file->access & FS_WRITE))
        return result;
    result = save_for_write(live, file, offset, offset + MIN(length, UINT64_MAX - offset));
    return result < 0 ? (int)gate_leave(live, result) : 0;
}

static ssize_t write_file(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                          unsigned flags)
{
    struct live *live = live_of(fs);
    return before_write(live, file, offset, buf->size)
               ?: gate_leave(live, ON_FILE(file, write, buf, offset, flags));
}

static int allocate(struct fs *fs, struct fs_file *file, int mode, uint64_t offset, uint64_t length)
{
    struct live *live = live_of(fs);
    int effect = mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_UNSHARE_RANGE);
    bool shifts = effect & ~(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE);
    return before_write(live, file, offset,
                        shifts   ? UINT64_MAX
                        : effect ? length
                                 : 0)
               ?: (int)gate_leave(live, ON_FILE(file, fallocate, mode, offset, length));
}

static int64_t copy(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                    uint64_t to_offset, uint64_t length)
{
    struct live *live = live_of(fs);
    if (live_file(from)->fs == live->views)
        return -EOPNOTSUPP;
    /* Callers ask for far more than there is, and all of it would be saved first. */
    if (saving_to(live))
        length = MIN(length, 64 * MIB);
    return before_write(live, to, to_offset, length)
               ?: gate_leave(
                      live, NEXT(fs, copy, inner(from), from_offset, inner(to), to_offset, length));
}

static int flush(struct fs *fs, struct fs_file *file)
{
    return ON_FILE(file, flush);
}

static int sync_file(struct fs *fs, struct fs_file *file, unsigned flags)
{
    return ON_FILE(file, fsync, flags);
}

static int64_t seek(struct fs *fs, struct fs_file *file, uint64_t offset, int whence)
{
    return ON_FILE(file, seek, offset, whence);
}

static int lock(struct fs *fs, struct fs_file *file, const struct fs_lock *wanted)
{
    return ON_FILE(file, lock, wanted);
}

static int test_lock(struct fs *fs, struct fs_file *file, struct fs_lock *wanted)
{
    return ON_FILE(file, test_lock, wanted);
}

static int open_dir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    struct fs_file **dir)
{
    struct fs_file *opened = NULL;
    int result =
        await_rollback(live_of(fs)) ?: CALL(route(fs, handle), opendir, cred, handle, &opened);
    if (result == 0)
        *dir = wrap_file(live_of(fs), opened, handle, NULL, FS_READ);
    return result;
}

static void close_dir(struct fs *fs, struct fs_file *dir)
{
    ON_FILE(dir, closedir);
    free(dir);
}

static int sync_dir(struct fs *fs, struct fs_file *dir)
{
    return ON_FILE(dir, fsyncdir);
}

struct filter {
    struct fs_listing listing;
    struct fs_listing *outer;
    struct live *live;
    const struct fs_handle *dir;
    uint64_t hidden_at;
    bool offered;
};

static bool pass_entry(struct fs_listing *listing, const struct fs_dirent *dirent)
{
    struct filter *filter = container_of(listing, struct filter, listing);
    struct live *live = filter->live;
    if (is_store_name(dirent->name) && is_root(live, filter->dir)) {
        if (dirent->entry)
            TREE(live, forget, &dirent->entry->handle);
        filter->hidden_at = dirent->cookie;
        return true;
    }
    filter->offered = true;
    if (!dirent->entry || (!S_ISDIR(dirent->entry->attr.mode) && !live->history.pins.table.count))
        return filter->outer->emit(filter->outer, dirent);

    struct fs_entry entry = *dirent->entry;
    struct fs_dirent shown = *dirent;
    shown.entry = &entry;
    hand_out(live, 0, filter->dir, dirent->name, &entry);
    bool taken = filter->outer->emit(filter->outer, &shown);
    if (!taken)
        dirs_forget(&live->dirs, &entry.handle);
    return taken;
}

static int read_dir(struct fs *fs, struct fs_file *dir, struct fs_listing *listing)
{
    if (live_file(dir)->fs == live_of(fs)->views)
        return ON_FILE(dir, readdir, listing);

    struct filter filter = {*listing, listing, live_of(fs), &live_file(dir)->handle,
                            listing->cookie};
    int result;
    filter.listing.emit = pass_entry;
    do {
        filter.listing.cookie = filter.hidden_at;
        result = ON_FILE(dir, readdir, &filter.listing);
    } while (result == 0 && !filter.offered && !filter.listing.at_end &&
             filter.hidden_at != filter.listing.cookie);
    listing->at_end = filter.listing.at_end;
    return result;
}

static void content(struct fs *fs, const struct fs_handle *handle, struct fs_file *file,
                    struct fs_content *out)
{
    fs_content(route(fs, handle), handle, inner(file), out);
}

static int check_writer(struct fs *fs)
{
    struct live *live = live_of(fs);
    return live->refusing || live->store.claim.deposed ? -EROFS
                                                       : claim_check(&live->store.claim, true);
}

static void note_log(struct fs *fs, bool is_in_use)
{
    live_of(fs)->logs = is_in_use;
    claim_note_log(&live_of(fs)->store.claim, is_in_use);
}

static bool lasts(struct fs *fs, const struct fs_handle *handle)
{
    return !is_view_handle(handle);
}

struct live *live_within(struct fs *top)
{
    while (top->ops->lookup != lookup)
        top = layer_next(top);
    return live_of(top);
}

void live_init(struct live *live, const struct fs_ops *lifetime)
{
    const struct fs_ops ops = {
        .destroy = lifetime->destroy,
        .abandon = lifetime->abandon,
        .root = root,
        .lookup = lookup,
        .forget = forget,
        .getattr = getattr,
        .setattr = setattr,
        .readlink = read_link,
        .statfs = stat_fs,
        .make = live_make,
        .create = live_create,
        .link = live_link,
        .unlink = live_unlink,
        .rmdir = live_rmdir,
        .rename = live_rename,
        .open = open_file,
        .close = close_file,
        .read = read_file,
        .write = write_file,
        .flush = flush,
        .fsync = sync_file,
        .fallocate = allocate,
        .seek = seek,
        .copy = copy,
        .opendir = open_dir,
        .closedir = close_dir,
        .readdir = read_dir,
        .fsyncdir = sync_dir,
        .lock = lock,
        .test_lock = test_lock,
        .getxattr = get_xattr,
        .setxattr = set_xattr,
        .listxattr = list_xattr,
        .removexattr = remove_xattr,
        .content = content,
        .recall = recall,
        .check_writer = check_writer,
        .lasts = lasts,
        .get_acl = get_acl,
        .set_acl = set_acl,
        .note_log = note_log,
    };
    layer_init(&live->layer, live->history.tree, &ops, LAYER_PASSES_FILE_USE);
}
