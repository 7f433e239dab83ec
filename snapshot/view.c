/* The nodes of snapshots, and the operations that need no more than a node's facts. */
#include "snapshot/view.h"

#include <fcntl.h>

/* No back end makes a handle that starts like this. */
static const uint8_t handle_magic[16] = "\xf7pvnfs snapshot\xf7";

struct view_handle {
    uint8_t magic[sizeof(handle_magic)];
    uint64_t snapshot, key;
};

bool is_view_handle(const struct fs_handle *handle)
{
    return handle->size == sizeof(struct view_handle) &&
           !memcmp(handle->bytes, handle_magic, sizeof(handle_magic));
}

struct fs_handle node_handle(const struct node *node)
{
    struct view_handle fields = {.snapshot = node->snapshot, .key = node->facts.key};
    struct fs_handle handle = {.size = sizeof(fields)};
    memcpy(fields.magic, handle_magic, sizeof(handle_magic));
    memcpy(handle.bytes, &fields, sizeof(fields));
    return handle;
}

struct node *node_find(struct views *views, uint64_t snapshot, uint64_t key)
{
    hash_for_each_match (link, &views->nodes, key_hash(snapshot ^ key)) {
        struct node *node = container_of(link, struct node, link);
        if (node->snapshot == snapshot && node->facts.key == key)
            return node;
    }
    return NULL;
}

struct node *node_of(struct fs *views, const struct fs_handle *handle)
{
    struct view_handle fields;
    if (!is_view_handle(handle))
        return NULL;
    memcpy(&fields, handle->bytes, sizeof(fields));
    return node_find(views_of(views), fields.snapshot, fields.key);
}

struct sight sight_saved(const struct facts *facts)
{
    return (struct sight){facts->attr, facts->withheld, .lacks_acl = !facts->acl.size};
}

int sight_live(const struct held *live, struct sight *out)
{
    FACTS(facts);
    facts.attr = live->entry.attr;
    bool asks = (facts.attr.mode & (S_IRWXG | S_IRWXO)) && !(live->fs->features & FS_LACKS_MODES);
    int result = asks ? rights_read(&facts, live->fs, &live->entry.handle) : 0;
    *out = sight_saved(&facts);
    out->lacks_acl &= asks;
    return result;
}

struct node *node_get(struct views *views, struct node *parent, const char *name, uint64_t snapshot,
                      uint64_t key, const struct sight *seen)
{
    struct node *node = node_find(views, snapshot, key);
    if (!node) {
        size_t size = strlen(name) + 1;
        node = must_calloc(1, sizeof(*node) + size);
        *node = (struct node){.snapshot = snapshot,
                              .facts = {key, .attr = seen->attr, .withheld = seen->withheld},
                              .lacks_acl = seen->lacks_acl,
                              .parent = parent};
        memcpy(node->name, name, size);
        /* Other inode numbers than the live files', so that no tool takes the two for one. */
        node->facts.attr.fsid = ~snapshot;
        node->facts.attr.fileid = key;
        if (parent) {
            parent->references++;
            node->full = parent->full;
        }
        hash_insert(&views->nodes, &node->link, key_hash(snapshot ^ key));
    }
    node->references++;
    return node;
}

int node_give(const struct node *node, struct fs_entry *out)
{
    *out = (struct fs_entry){node_handle(node), node->facts.attr};
    return 0;
}

static void free_node(struct hash_link *link)
{
    struct node *node = container_of(link, struct node, link);
    if (node->live)
        held_drop(node->live);
    free(node->live);
    if (node->names)
        names_free(node->names);
    free(node->names);
    facts_free(&node->facts);
    free(node);
}

void node_put(struct views *views, struct node *node)
{
    while (node && !--node->references) {
        struct node *parent = node->parent;
        hash_remove(&views->nodes, &node->link);
        free_node(&node->link);
        node = parent;
    }
}

static struct node *enter_index(struct views *views)
{
    const struct fs_attr *root = &views->history->root.held.entry.attr;
    struct fs_attr attr = {.mode = S_IFDIR | 0555, .nlink = 1, .uid = root->uid, .gid = root->gid};
    attr.atime = attr.mtime = attr.ctime = root->ctime;
    struct node *index = node_get(views, NULL, "", 0, 1, &(struct sight){attr});
    index->has_details = true;
    return index;
}

static int root(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out)
{
    return node_give(enter_index(views_of(fs)), out);
}

int views_root(struct fs *fs, const struct snapshot_info *snapshot, struct fs_entry *out)
{
    struct views *views = views_of(fs);
    struct history *history = views->history;
    struct node probe = {.snapshot = snapshot->id, .full = snapshot->full};
    struct full_name name = full_name(snapshot);
    struct trace trace = {0};
    struct sight seen;
    HELD(live);

    int result = snapshot->full ? folder_find(&history->full, name.text, &live)
                                : held_root(&live, history->tree);
    uint64_t key = key_in_view(views, &probe, &live.entry.attr);
    result = result ?: sight_live(&live, &seen) ?: views_catch_up(views, &probe);
    result = result ?: trace_object(views, &probe, key, NO_CHUNK, &trace);
    if (result < 0)
        return result;

    if (trace.first)
        seen = sight_saved(&trace.first->facts);
    struct node *index = enter_index(views);
    struct node *node = node_get(views, index, name.text, snapshot->id, key, &seen);
    node_put(views, index);
    node->full = snapshot->full;
    node->too_new = trace.first ? trace.first_too_new
                                : changed_at(views->history, &live.entry.attr) > trace.limit;
    return node_give(node, out);
}

static void forget(struct fs *fs, const struct fs_handle *handle)
{
    node_put(views_of(fs), node_of(fs, handle));
}

static int getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, struct fs_attr *out)
{
    struct node *node = node_of(fs, handle);
    if (!node || (node->snapshot && !node->full && !first_delta(views_of(fs), node)))
        return -ESTALE;
    *out = node->facts.attr;
    return 0;
}

typedef int facts_reader(struct facts *facts, struct fs *fs, const struct fs_handle *handle);

static YIELDS int try_reading(struct views *views, struct node *node, facts_reader *reader,
                              struct facts *out)
{
    struct trace trace;
    int result = trace_object(views, node, node->facts.key, NO_CHUNK, &trace), found = -EIO;
    if (result == 0 && !trace.first) {
        HELD(live);
        out->attr = node->facts.attr;
        out->attr.mode |= node->facts.withheld;
        found = locate(views, node, &live) ?: reader(out, live.fs, &live.entry.handle);
        result = views_catch_up(views, node);
        result = result ?: trace_object(views, node, node->facts.key, NO_CHUNK, &trace);
    }
    if (result < 0)
        return result;
    if (trace.first)
        facts_copy(out, &trace.first->facts);
    return trace.first ? 0 : trace.live ? found : -EIO;
}

static YIELDS int read_facts(struct views *views, struct node *node, facts_reader *reader,
                             struct facts *out)
{
    struct attempts attempts = {0};
    int result;
    do
        result = try_reading(views, node, reader, out);
    while (try_again(views, &attempts, result));
    return result;
}

int node_rights(struct views *views, struct node *node, struct facts *out)
{
    out->attr = node->facts.attr;
    out->withheld = node->facts.withheld;
    return node->lacks_acl ? 0 : read_facts(views, node, rights_read, out);
}

int node_details(struct views *views, struct node *node)
{
    bool has_none = !S_ISLNK(node->facts.attr.mode) && !(views->fs.features & FS_HAS_XATTRS);
    if (node->has_details || has_none)
        return 0;
    FACTS(facts);
    int result = read_facts(views, node, facts_read, &facts);
    if (result == 0 && !node->has_details) {
        node->facts.target = facts.target;
        node->facts.xattrs = facts.xattrs;
        node->has_details = true;
        facts.target = facts.xattrs = (struct blob){0};
    }
    return result;
}

static YIELDS int detailed(struct fs *fs, const struct fs_handle *handle, struct node **out)
{
    *out = node_of(fs, handle);
    return *out ? node_details(views_of(fs), *out) : -ESTALE;
}

static int read_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     char out[FS_TARGET_MAX + 1])
{
    struct node *node;
    int result = detailed(fs, handle, &node);
    if (result == 0 && S_ISLNK(node->facts.attr.mode) && refuses(views_of(fs), node->too_new))
        return -EIO;
    return result ?: facts_readlink(&node->facts, out);
}

static int get_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     const char *name, void *value, size_t size)
{
    struct node *node;
    int result = fs->features & FS_HAS_XATTRS ? detailed(fs, handle, &node) : -EOPNOTSUPP;
    return result
               ?: facts_getxattr(&node->facts, view_caller(views_of(fs), cred), name, value, size);
}

static int list_xattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      char *names, size_t size)
{
    struct node *node;
    int result = fs->features & FS_HAS_XATTRS ? detailed(fs, handle, &node) : -EOPNOTSUPP;
    return result ?: facts_listxattr(&node->facts, cred, names, size);
}

static int stat_fs(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_space *out)
{
    struct snapshot_store *store = views_of(fs)->history->store;
    return CALL(store->backend, statfs, &keeper, &store->root.held.entry.handle, out);
}

static int flush(struct fs *fs, struct fs_file *file)
{
    return 0;
}

static int sync_file(struct fs *fs, struct fs_file *file, unsigned flags)
{
    return 0;
}

/* Nobody can write, so no lock can stand in the way of one that guards a read. */
static int lock(struct fs *fs, struct fs_file *file, const struct fs_lock *wanted)
{
    return wanted->type == F_WRLCK ? -EBADF : 0;
}

static int test_lock(struct fs *fs, struct fs_file *file, struct fs_lock *wanted)
{
    wanted->type = F_UNLCK;
    return 0;
}

static void content(struct fs *fs, const struct fs_handle *handle, struct fs_file *file,
                    struct fs_content *out)
{
    out->fixed = true;
    out->size = handle->size;
    memcpy(out->bytes, handle->bytes, handle->size);
}

static void destroy(struct fs *fs)
{
    hash_clear(&views_of(fs)->nodes, free_node);
    free(views_of(fs));
}

struct fs *views_new(struct history *history)
{
    /* The layer above refuses every change before it gets here. */
    static const struct fs_ops ops = {
        .destroy = destroy,
        .root = root,
        .lookup = view_lookup,
        .forget = forget,
        .getattr = getattr,
        .readlink = read_link,
        .statfs = stat_fs,
        .open = view_open,
        .close = view_close,
        .read = view_read,
        .flush = flush,
        .fsync = sync_file,
        .seek = view_seek,
        .opendir = view_opendir,
        .closedir = view_closedir,
        .readdir = view_readdir,
        .fsyncdir = fs_no_fsyncdir,
        .lock = lock,
        .test_lock = test_lock,
        .getxattr = get_xattr,
        .listxattr = list_xattr,
        .content = content,
    };
    struct views *views = must_calloc(1, sizeof(*views));
    views->fs = *history->tree;
    views->fs.ops = &ops;
    views->fs.features &= ~FS_LASTING_HANDLES;
    views->history = history;
    return &views->fs;
}
