/*
 * Listings. A server's place in a listing lives in its handle and cannot be set, so the names are
 * read all at once. That copy outlasts the connection, and no open handle stands in the way of a
 * rename. A cookie is a hash of the name, so it also means the same in the next process's copy.
 *
 * The attributes that come with a listing lack the link count, and on Windows can be out of date.
 * So entries are looked up, several at a time.
 */
#include "backend/smb/client.h"
#include "core/log.h"

#include <stdlib.h>

#define REPLY_MAX (64 * KIB)
#define LISTING_MAX (256 * MIB)
#define LOOKUPS_AT_ONCE 32

struct item {
    uint64_t id, cookie;
    uint32_t type;
    uint32_t name_at;
};

struct growing {
    char *bytes;
    size_t used, room;
};

struct directory {
    struct fs_file file;
    struct coro_mutex busy;
    struct growing items, names;
};

static struct directory *directory_of(struct fs_file *file)
{
    return container_of(file, struct directory, file);
}

static size_t count_of(const struct directory *dir)
{
    return dir->items.used / sizeof(struct item);
}

static const struct item *item_at(const struct directory *dir, size_t index)
{
    return (const struct item *)dir->items.bytes + index;
}

int smb_fs_opendir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file **out)
{
    struct smb_node *node = smb_node_of(smb_of(fs), handle);
    if (!node || !node->tree.is_dir)
        return node ? -ENOTDIR : -ESTALE;
    struct smb_op op = smb_op(smb_of(fs), SMB_PATHS);
    while (smb_attempt(&op))
        op.result = smb_reach(&op, node, SMB2_FILE_LIST_DIRECTORY, NULL, &(struct smb_info){0});
    if (op.result)
        return smb_result(&op);

    struct directory *dir = must_calloc(1, sizeof(*dir));
    dir->file = (struct fs_file){.smb = op.smb, .node = node};
    *out = &dir->file;
    return 0;
}

void smb_fs_closedir(struct fs *fs, struct fs_file *file)
{
    struct directory *dir = directory_of(file);
    free(dir->items.bytes);
    free(dir->names.bytes);
    free(dir);
}

/* --- Reading the names --- */

static int append(struct growing *to, const void *bytes, size_t size)
{
    if (to->used + size > to->room) {
        size_t room = MAX(2 * to->room, 4 * KIB);
        char *grown = room <= LISTING_MAX ? realloc(to->bytes, room) : NULL;
        if (!grown)
            return room <= LISTING_MAX ? -ENOMEM : -EOVERFLOW;
        *to = (struct growing){grown, to->used, room};
    }
    memcpy(to->bytes + to->used, bytes, size);
    to->used += size;
    return 0;
}

static int add_item(struct directory *dir, const char *name, uint64_t id, uint32_t type)
{
    struct item item = {.id = id, .type = type, .name_at = (uint32_t)dir->names.used};
    return append(&dir->names, name, strlen(name) + 1) ?: append(&dir->items, &item, sizeof(item));
}

static int add_reply(struct directory *dir, const uint8_t *bytes, size_t size)
{
    struct smb *smb = dir->file.smb;
    int result = 0;
    for (size_t offset = 0; offset < size && !result;) {
        struct smb_dirent found;
        if (!smb_dirent_decode(bytes, size, &offset, &found))
            return -EIO;
        if (!*found.name && !smb->warned_of_names)
            log_warn("%s: listings leave out a name that Linux cannot have, such as one over %d "
                     "bytes; rename it on the server",
                     smb->health->name, FS_NAME_MAX);
        smb->warned_of_names |= !*found.name;
        if (fs_check_name(found.name, strlen(found.name)))
            continue;
        uint32_t type = found.size == SMB_SYMLINK_SIZE ? 0 : S_IFREG;
        result = add_item(dir, found.name, found.id,
                          found.attributes & SMB_ATTRIBUTE_DIRECTORY ? S_IFDIR : type);
    }
    return result;
}

static YIELDS int read_replies(struct smb_op *op, struct directory *dir, const smb2_file_id id)
{
    AUTO_FREE uint8_t *bytes = must_calloc(1, REPLY_MAX);
    for (;;) {
        struct smb_step step = {
            .command = SMB2_QUERY_DIRECTORY,
            .list = {.file_information_class = SMB2_FILE_ID_FULL_DIRECTORY_INFORMATION,
                     .output_buffer_length = REPLY_MAX,
                     .name = "*"},
            .out = bytes,
            .room = REPLY_MAX};
        memcpy(step.list.file_id, id, SMB2_FD_SIZE);
        int result = smb_call(op, &step, 1);
        if (result == -ENODATA || (result == -ENOENT && step.status == SMB2_STATUS_NO_SUCH_FILE))
            return 0;
        result = result ?: step.size ? add_reply(dir, bytes, step.size) : -EIO;
        if (result)
            return result;
    }
}

static int by_cookie(const void *one, const void *another)
{
    uint64_t a = ((const struct item *)one)->cookie, b = ((const struct item *)another)->cookie;
    return (a > b) - (a < b);
}

/* The first two are "." and "..". */
static void give_cookies(struct directory *dir)
{
    struct item *items = (struct item *)dir->items.bytes;

    for (size_t i = 0; i < count_of(dir); i++) {
        const char *name = dir->names.bytes + items[i].name_at;
        items[i].cookie = i < 2 ? i + 1 : 3 + (hash_stable(name, strlen(name), 0) >> 2);
    }
    qsort(items, count_of(dir), sizeof(*items), by_cookie);
    for (size_t i = 1; i < count_of(dir); i++)
        items[i].cookie = MAX(items[i].cookie, items[i - 1].cookie + 1);
}

static size_t first_after(const struct directory *dir, uint64_t cookie)
{
    size_t low = 0;
    for (size_t high = count_of(dir); low < high;) {
        size_t middle = low + (high - low) / 2;
        if (item_at(dir, middle)->cookie <= cookie)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static YIELDS int load(struct directory *dir)
{
    struct smb_node *node = dir->file.node;
    struct smb_op op = smb_op(dir->file.smb, SMB_PATHS);
    while (smb_attempt(&op)) {
        const struct tree_name *name = node->tree.names;
        const struct smb_node *parent =
            name ? container_of(name->dir, struct smb_node, tree) : node;
        smb2_file_id id;
        dir->items.used = dir->names.used = 0;
        op.result = add_item(dir, ".", node->id, S_IFDIR)
                        ?: add_item(dir, "..", parent->id, S_IFDIR)
                        ?: smb_reach(&op, node, SMB2_FILE_LIST_DIRECTORY, id, &(struct smb_info){0})
                        ?: smb_leave(&op, id, read_replies(&op, dir, id));
    }
    if (op.result)
        dir->items.used = 0;
    else
        give_cookies(dir);
    return smb_result(&op);
}

/* --- Handing them out --- */

struct offer {
    struct directory *dir;
    struct fs_dirent dirent;
    struct fs_entry entry;
};

static YIELDS void look_up(void *arg)
{
    struct offer *offer = arg;
    struct fs_dirent *dirent = &offer->dirent;
    const struct fs_file *dir = &offer->dir->file;
    if (smb_look_up(dir->smb, dir->node, dirent->name, dirent->fileid, &offer->entry))
        return;
    dirent->entry = &offer->entry;
    dirent->fileid = offer->entry.attr.fileid;
    dirent->type = offer->entry.attr.mode & S_IFMT;
}

/* Returns false if `emit` had no room for all. */
static YIELDS bool offer_some(struct directory *dir, struct fs_listing *listing, size_t first,
                              size_t count)
{
    struct offer offers[LOOKUPS_AT_ONCE];
    struct coro_group group = {0};
    for (size_t i = 0; i < count; i++) {
        const struct item *item = item_at(dir, first + i);
        offers[i] = (struct offer){
            .dir = dir,
            .dirent = {dir->names.bytes + item->name_at, item->cookie, item->id, item->type}};
        if (listing->with_entries && first + i >= 2)
            coro_group_spawn(&group, look_up, &offers[i]);
    }
    coro_group_wait(&group, "the attributes of a listing");

    bool room = true;
    struct fs *fs = &dir->file.smb->fs;
    for (struct offer *offer = offers; offer < offers + count; offer++) {
        room = room && listing->emit(listing, &offer->dirent);
        if (!room && offer->dirent.entry)
            fs->ops->forget(fs, &offer->entry.handle);
    }
    return room;
}

int smb_fs_readdir(struct fs *fs, struct fs_file *file, struct fs_listing *listing)
{
    struct directory *dir = directory_of(file);
    coro_mutex_lock(&dir->busy, "another read of the directory");
    int result = !listing->cookie || !count_of(dir) ? load(dir) : 0;

    size_t at = first_after(dir, listing->cookie);
    size_t end = listing->with_entries ? at + MAX(listing->wanted, 1) : SIZE_MAX;
    bool room = true;
    for (size_t count; room && (count = MIN(MIN(end, count_of(dir)) - at, LOOKUPS_AT_ONCE));
         at += count)
        room = offer_some(dir, listing, at, count);
    listing->at_end = !result && room && at == count_of(dir);
    coro_mutex_unlock(&dir->busy);
    return result;
}

int smb_fs_fsyncdir(struct fs *fs, struct fs_file *dir)
{
    struct smb_op op = smb_op(smb_of(fs), SMB_PATHS);
    while (smb_attempt(&op)) {
        smb2_file_id id;
        op.result = smb_reach(&op, dir->node, SMB2_FILE_ADD_FILE, id, &(struct smb_info){0})
                        ?: smb_leave(&op, id, smb_call_one(&op, smb_step_flush(id)));
    }
    /* Not every server flushes directories, and one that we cannot add to has nothing of ours. */
    bool cannot = op.result == -EACCES || op.result == -EROFS || op.result == -EOPNOTSUPP ||
                  op.result == -EINVAL || op.result == -EISDIR;
    return cannot ? 0 : smb_result(&op);
}
