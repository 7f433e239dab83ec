/* A clone's objects, and the operations that only ask about them. */
#include "snapshot/clone.h"

static struct views *base_views(const struct clone *clone)
{
    return views_of(clone->base.fs);
}

uint64_t clone_key(const struct fs_handle *handle)
{
    uint64_t key = 0;
    if (handle->size == sizeof(key))
        memcpy(&key, handle->bytes, sizeof(key));
    return key;
}

static uint64_t root_of(const struct clone *clone)
{
    return clone->base.entry.attr.fileid;
}

struct node *base_node(const struct clone *clone, uint64_t key)
{
    return node_find(base_views(clone), clone->journal.state.settings.base, key);
}

static bool is_own(const struct clone *clone, uint64_t key)
{
    const struct object *object = clone_object(clone, key);
    return object && (object->facts.flags & OBJECT_WHOLE);
}

const struct fs_cred *clone_caller(const struct clone *clone, const struct fs_cred *cred)
{
    return clone_settings(clone) & SETTING_ONE_IDENTITY ? &keeper : cred;
}

void clone_drop(struct clone *clone, uint64_t key)
{
    node_put(base_views(clone), base_node(clone, key));
}

static YIELDS int base_lookup(struct clone *clone, uint64_t dir, const char *name, uint64_t *key)
{
    const struct node *node = base_node(clone, dir);
    if (!node)
        return -ESTALE;
    struct fs_handle handle = node_handle(node);
    struct fs_entry entry;
    int result = CALL(clone->base.fs, lookup, &keeper, &handle, name, &entry);
    *key = entry.attr.fileid;
    return result;
}

/* Goes down from the nearest node that is held, by the names that the objects have in the base. */
int clone_hold(struct clone *clone, uint64_t key)
{
    if (is_own(clone, key))
        return 0;
    NAMES(steps);
    uint64_t at = key;
    while (!base_node(clone, at)) {
        const struct place *place = state_place(&clone->journal.state, at);
        if (!place || steps.count > clone->journal.state.places.count)
            return -EUCLEAN;
        names_add(&steps, place->spots[0].name, at, 0);
        at = place->spots[0].dir;
    }
    base_node(clone, at)->references++;
    for (size_t i = steps.count; i--;) {
        uint64_t found;
        int result = base_lookup(clone, at, steps.items[i].text, &found);
        clone_drop(clone, at);
        if (result == 0 && found != steps.items[i].fileid)
            clone_drop(clone, found);
        if (result < 0 || found != steps.items[i].fileid)
            return result < 0 && !is_missing(result) ? result : -EIO;
        at = found;
    }
    return 0;
}

static bool is_later(struct timespec one, struct timespec another)
{
    return time_ns(one) > time_ns(another);
}

int clone_attr(struct clone *clone, uint64_t key, struct fs_attr *out)
{
    const struct object *object = clone_object(clone, key);
    struct fs_attr data;
    bool has_data = object && (object->facts.flags & OBJECT_HAS_DATA);
    int result = has_data ? pool_attr(&clone->data, clone->id, key, &data) : 0;

    object = clone_object(clone, key);
    const struct node *node = base_node(clone, key);
    if (!object && !node)
        return -ESTALE;
    *out = object ? object->facts.attr : node->facts.attr;
    if (result < 0)
        return is_missing(result) ? (out->nlink && clone->journal.claim ? -EIO : -ESTALE) : result;
    if (has_data && object) {
        out->used = MIN(data.used + MIN(out->used, object->facts.limit), MAX(data.size, data.used));
        out->size = data.size;
        out->change += data.change;
        out->atime = data.atime;
        out->mtime = data.mtime;
        out->ctime = is_later(data.ctime, out->ctime) ? data.ctime : out->ctime;
    }
    out->fsid = clone->id;
    out->fileid = key;
    return 0;
}

int clone_give(struct clone *clone, uint64_t key, struct fs_entry *out)
{
    int result = clone_attr(clone, key, &out->attr);
    if (result < 0)
        clone_drop(clone, key);
    out->handle.size = sizeof(key);
    memcpy(out->handle.bytes, &key, sizeof(key));
    return result;
}

int clone_find(struct clone *clone, uint64_t dir, const char *name, uint64_t *key, bool *fresh)
{
    const struct delta *delta = clone->journal.state.newest;
    if (!delta)
        return -ESTALE;
    const struct entry *entry = delta_entry(delta, dir, name);
    if (fresh)
        *fresh = entry ? entry->fresh : true;
    if (entry) {
        *key = entry->key;
        return entry->type ? clone_hold(clone, entry->key) : -ENOENT;
    }
    if (is_own(clone, dir))
        return -ENOENT;

    int result = base_lookup(clone, dir, name, key);
    if (result < 0)
        return result;
    /* A source that folds case finds a name under any spelling; a clone does not. */
    if (clone->origin->history.journal.state.settings.flags & SETTING_FOLDS_CASE ||
        (clone->base.fs->features & FS_LACKS_POSIX_NAMES))
        result = node_spelled(base_views(clone), base_node(clone, dir), name);
    if (result < 0)
        clone_drop(clone, *key);
    else if (fresh)
        *fresh = false;
    return result;
}

int clone_list_dir(struct clone *clone, uint64_t dir, struct names *out)
{
    NAMES(base);
    const struct node *node = is_own(clone, dir) ? NULL : base_node(clone, dir);
    if (node) {
        struct fs_handle handle = node_handle(node);
        int result = names_read(&base, clone->base.fs, &handle);
        if (result < 0)
            return result;
    }
    const struct object *object = clone_object(clone, dir);
    for (size_t i = 0; i < base.count; i++) {
        const struct name *name = &base.items[i];
        if (!object || !delta_entry(clone->journal.state.newest, dir, name->text))
            names_add(out, name->text, name->fileid, name->type);
    }
    if (!object)
        return 0;
    list_for_each (struct entry, entry, &object->entries, sibling) {
        if (entry->type)
            names_add(out, entry->name, entry->key, entry->type);
    }
    return 0;
}

uint64_t clone_parent(const struct clone *clone, uint64_t dir)
{
    const struct object *object = clone_object(clone, dir);
    const struct place *place = state_place(&clone->journal.state, dir);
    const struct node *node = base_node(clone, dir);
    if (dir == root_of(clone))
        return dir;
    return object  ? object->facts.parent
           : place ? place->spots[0].dir
           : node  ? node->parent->facts.key
                   : root_of(clone);
}

struct change change_begin(struct clone *clone)
{
    struct change change = {clone};
    coro_mutex_lock(&clone->editing, "another change to the clone");
    clock_gettime(CLOCK_REALTIME, &change.now);
    return change;
}

void change_end(struct change *change)
{
    records_free(&change->records);
    coro_mutex_unlock(&change->clone->editing);
}

/* Good until the next yield. */
static YIELDS int facts_of(struct clone *clone, uint64_t key, const struct facts **out)
{
    struct node *node = base_node(clone, key);
    int result = node && !clone_object(clone, key) ? node_details(base_views(clone), node) : 0;
    const struct object *object = clone_object(clone, key);
    if (!object && !node)
        return -ESTALE;
    if (!object && !S_ISDIR(node->facts.attr.mode) && refuses(base_views(clone), node->too_new))
        result = S_ISLNK(node->facts.attr.mode) ? -EIO : result;
    *out = object ? &object->facts : &node->facts;
    return result;
}

int change_load(struct change *change, uint64_t key, struct facts *out)
{
    struct clone *clone = change->clone;
    const struct facts *facts;
    int result = facts_of(clone, key, &facts);
    if (result < 0)
        return result;
    facts_copy(out, facts);
    if (clone_object(clone, key))
        return 0;

    out->flags = out->withheld = 0;
    out->limit = S_ISREG(out->attr.mode) ? out->attr.size : 0;
    out->parent = clone_parent(clone, key);
    for (const struct node *node = base_node(clone, key);
         node->facts.key != root_of(clone) && !state_place(&clone->journal.state, node->facts.key);
         node = node->parent)
        record_place(&change->records, node->facts.key,
                     &(struct spot){node->parent->facts.key, (char *)node->name}, 1);
    return 0;
}

void change_store(struct change *change, struct facts *facts)
{
    facts->attr.ctime = change->now;
    facts->attr.change = MAX(facts->attr.change + 1, time_ns(change->now));
    record_object(&change->records, change->clone->id, facts);
}

int change_commit(struct change *change)
{
    return journal_transact(&change->clone->journal, &change->records);
}

static YIELDS int catch_up(struct fs *fs)
{
    return journal_catch_up(&clone_of(fs)->journal);
}

static int root(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out)
{
    struct clone *clone = clone_of(fs);
    return catch_up(fs) ?: clone_hold(clone, root_of(clone)) ?: clone_give(clone, root_of(clone), out);
}

static void forget(struct fs *fs, const struct fs_handle *handle)
{
    clone_drop(clone_of(fs), clone_key(handle));
}

static int getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, struct fs_attr *out)
{
    struct clone *clone = clone_of(fs);
    int result = catch_up(fs) ?: clone_attr(clone, clone_key(handle), out);
    return result ?: out->nlink || clone_is_open(clone, clone_key(handle)) ? 0 : -ESTALE;
}

static YIELDS int check_dir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                            unsigned wanted)
{
    struct fs_attr attr;
    int result = getattr(fs, cred, dir, NULL, &attr);
    if (result == 0 && !S_ISDIR(attr.mode))
        return -ENOTDIR;
    return result ?: check_access(clone_caller(clone_of(fs), cred), &attr, wanted);
}

static int lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name, struct fs_entry *out)
{
    struct clone *clone = clone_of(fs);
    uint64_t key = 0;
    int result = check_dir(fs, cred, dir, X_OK);
    result = result ?: clone_find(clone, clone_key(dir), name, &key, NULL);
    if (result < 0)
        return result;
    result = clone_give(clone, key, out);
    if (result == 0 && !out->attr.nlink)
        clone_drop(clone, key);
    return result == -ESTALE || (result == 0 && !out->attr.nlink) ? -ENOENT : result;
}

static int read_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     char out[FS_TARGET_MAX + 1])
{
    const struct facts *facts;
    return catch_up(fs) ?: facts_of(clone_of(fs), clone_key(handle), &facts)
               ?: facts_readlink(facts, out);
}

static YIELDS int xattrs_of(struct fs *fs, const struct fs_handle *handle, const struct facts **out)
{
    if (!(fs->features & FS_HAS_XATTRS))
        return -EOPNOTSUPP;
    return catch_up(fs) ?: facts_of(clone_of(fs), clone_key(handle), out);
}

static int get_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     const char *name, void *value, size_t size)
{
    const struct facts *facts;
    return xattrs_of(fs, handle, &facts)
               ?: facts_getxattr(facts, clone_caller(clone_of(fs), cred), name, value, size);
}

static int list_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      char *names, size_t size)
{
    const struct facts *facts;
    return xattrs_of(fs, handle, &facts) ?: facts_listxattr(facts, cred, names, size);
}

static int stat_fs(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_space *out)
{
    struct snapshot_store *store = clone_of(fs)->store;
    return CALL(store->backend, statfs, &keeper, &store->root.held.entry.handle, out);
}

struct clone_dir {
    uint64_t key;
    struct names names;
};

static int open_dir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    struct fs_file **out)
{
    int result = check_dir(fs, cred, handle, R_OK);
    if (result < 0)
        return result;
    struct clone_dir *dir = must_calloc(1, sizeof(*dir));
    dir->key = clone_key(handle);
    *out = (struct fs_file *)dir;
    return 0;
}

static void close_dir(struct fs *fs, struct fs_file *dir)
{
    names_free(&((struct clone_dir *)dir)->names);
    free(dir);
}

static int read_dir(struct fs *fs, struct fs_file *file, struct fs_listing *listing)
{
    struct clone_dir *dir = (struct clone_dir *)file;
    if (!listing->cookie || !dir->names.count) {
        NAMES(names);
        int result = catch_up(fs) ?: clone_list_dir(clone_of(fs), dir->key, &names);
        if (result < 0)
            return result;
        names_number(&names, dir->key, clone_parent(clone_of(fs), dir->key));
        struct names old = dir->names;
        dir->names = names;
        names = old;
    }
    names_offer(&dir->names, listing);
    return 0;
}

/* Until it is written, a file has its snapshot's key, which all clones of that snapshot share. */
static void content(struct fs *fs, const struct fs_handle *handle, struct fs_file *file,
                    struct fs_content *out)
{
    struct clone *clone = clone_of(fs);
    uint64_t own[] = {0x656e6f6c63, clone->id, clone_key(handle)};
    const struct object *object = clone_object(clone, clone_key(handle));
    const struct node *node = base_node(clone, clone_key(handle));
    if (node && !(object && (object->facts.flags & OBJECT_HAS_DATA))) {
        struct fs_handle base = node_handle(node);
        fs_content(clone->base.fs, &base, NULL, out);
        /* Another process may write to the file, and we would not notice. */
        out->size = clone->journal.claim ? out->size : 0;
        return;
    }
    *out = (struct fs_content){.size = sizeof(own)};
    memcpy(out->bytes, own, sizeof(own));
}

void clone_start(struct clone *clone)
{
    /* The layer above it sees to destroy and abandon. */
    static const struct fs_ops ops = {
        .root = root,
        .lookup = lookup,
        .forget = forget,
        .getattr = getattr,
        .setattr = clone_setattr,
        .readlink = read_link,
        .statfs = stat_fs,
        .make = clone_make,
        .create = clone_create_file,
        .link = clone_link,
        .unlink = clone_unlink,
        .rmdir = clone_rmdir,
        .rename = clone_rename,
        .open = clone_open_file,
        .close = clone_close_file,
        .read = clone_read,
        .write = clone_write,
        .flush = clone_flush,
        .fsync = clone_fsync,
        .syncfs = clone_syncfs,
        .fallocate = clone_fallocate,
        .seek = clone_seek,
        .copy = fs_no_copy,
        .opendir = open_dir,
        .closedir = close_dir,
        .readdir = read_dir,
        .fsyncdir = fs_no_fsyncdir,
        .lock = fs_no_lock,
        .test_lock = fs_no_test_lock,
        .getxattr = get_xattr,
        .setxattr = clone_setxattr,
        .listxattr = list_xattr,
        .removexattr = clone_removexattr,
        .content = content,
    };
    const struct fs *backend = clone->store->backend;
    clone->fs = *backend;
    clone->fs.ops = &ops;
    clone->fs.features = FS_KEEPS_UNLINKED | FS_HAS_NO_OTHER_CLIENT | FS_DEFERS_WRITES |
                         (clone->base.fs->features & FS_HAS_XATTRS) |
                         (backend->features & FS_LACKS_POSIX_TIMES);
}
