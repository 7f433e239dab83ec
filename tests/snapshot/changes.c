/* Random changes to files, made both to a share and to its plain copy. */
#include "snapshot/chunks.h"
#include "tests/snapshot/model.h"

#include <fcntl.h>
#include <stdio.h>

#define DO(share, operation, ...) CALL((share)->fs, operation, &keeper, __VA_ARGS__)

/* An object and the directories above it, held as a guest would hold them. */
struct route {
    struct held steps[ITEM_PATH_MAX / 2];
    unsigned count;
    const char *name; /* the last part of the path */
    const struct fs_handle *dir;
    struct held *end;
};

static void route_end(struct route **route)
{
    for (unsigned i = 0; *route && i < (*route)->count; i++)
        held_drop(&(*route)->steps[i]);
    free(*route);
}

#define ROUTE(name, ...)                                                                           \
    __attribute__((cleanup(route_end))) struct route *name = follow(__VA_ARGS__)

static YIELDS struct route *follow(struct share *share, const char *path, bool to_end)
{
    struct route *route = must_realloc(NULL, sizeof(*route));
    AUTO_FREE char *copy = must_strdup(path);
    route->count = 1;
    route->name = strrchr(path, '/') + 1;
    route->end = route->steps;
    route->end->fs = NULL;
    MUST(held_root(route->end, share->fs));
    for (char *rest, *name = strtok_r(copy, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        route->dir = &route->end->entry.handle;
        if (!*rest && !to_end)
            break;
        route->end = &route->steps[route->count++];
        route->end->fs = NULL;
        MUST(held_lookup(route->end, share->fs, route->dir, name));
    }
    /* Without its ancestors, the layer must search for a directory. */
    for (unsigned i = 1; i + 2 < route->count && !pick(30); i++)
        held_drop(&route->steps[i]);
    return route;
}

static struct item *any_item(struct share *share, uint32_t type)
{
    struct tree *tree = &share->tree;
    for (unsigned tries = 0; tries < 8 && tree->count; tries++) {
        struct item *item = &tree->items[pick(tree->count)];
        if (!type || (item->inode.mode & S_IFMT) == type)
            return item;
    }
    return NULL;
}

static void any_path(struct share *share, char out[ITEM_PATH_MAX])
{
    const struct item *dir = pick(4) ? any_item(share, S_IFDIR) : NULL;
    snprintf(out, ITEM_PATH_MAX, "%.20s/%c", dir && strlen(dir->path) < 20 ? dir->path : "",
             (char)('a' + pick(5)));
}

static size_t any_offset(size_t size)
{
    size_t reach = pick(40) ? MIN(size + CHUNK_SIZE / 2, 4 * CHUNK_SIZE) : FILE_SIZE_MAX / 2;
    size_t offset = pick(MAX(reach, size / 2));
    return pick(4) ? offset : offset / CHUNK_SIZE * CHUNK_SIZE;
}

static size_t any_length(void)
{
    return pick(8) ? 1 + pick(5000) : pick(60) ? (1 + pick(3)) * CHUNK_SIZE - pick(2) : 600 * KIB;
}

/* Returns the new bytes of that range, which last as long as the inode's data does. */
static const uint8_t *model_write(struct share *share, struct inode inode, size_t offset,
                                  size_t length, uint8_t first)
{
    inode.data = bytes_resized(inode.data, MAX(size_of(inode.data), offset + length));
    for (size_t i = 0; i < length; i += 509)
        memset(inode.data->at + offset + i, first ? first + (int)(i % 251) : 0,
               MIN(509, length - i));
    tree_update(&share->tree, &inode);
    inode.data->users--;
    return inode.data->at + offset;
}

static YIELDS int write_through(struct share *share, const struct plain *file, struct inode inode)
{
    size_t offset =
        pick(5) ? any_offset(size_of(inode.data)) : MIN(size_of(inode.data), 5 * CHUNK_SIZE);
    size_t length = any_length();
    tell("  %zu bytes at %zu", length, offset);
    const uint8_t *bytes = model_write(share, inode, offset, length, pick(10) ? 1 + pick(255) : 0);
    return plain_write(file, bytes, length, offset, pick(6) ? 0 : FS_WRITE_STABLE);
}

static YIELDS int finish(struct plain *file, int result)
{
    return result ?: CALL(file->fs, fsync, file->file, pick(2) ? FS_SYNC_DATA : 0) ?: plain_close(file);
}

static YIELDS int write_file(struct share *share)
{
    const struct item *item = any_item(share, S_IFREG);
    if (!item)
        return 0;
    tell("write %s", item->path);
    ROUTE(route, share, item->path, true);
    PLAIN(file);
    MUST(plain_open(&file, share->fs, &route->end->entry.handle,
                    FS_WRITE | (pick(3) ? FS_READ : 0)));
    return finish(&file, write_through(share, &file, item->inode));
}

int write_and_keep_open(struct share *share)
{
    struct item *item = any_item(share, S_IFREG);
    if (!item)
        return 0;
    tell("write %s and keep it open", item->path);
    plain_close(&share->kept_open);
    ROUTE(route, share, item->path, true);
    share->kept_open.held = *route->end;
    route->end->fs = NULL;
    MUST(plain_open(&share->kept_open, share->fs, &route->end->entry.handle, FS_READ | FS_WRITE));
    share->kept_number = item->inode.number;
    return write_through(share, &share->kept_open, item->inode);
}

static YIELDS int write_open_file(struct share *share)
{
    const struct plain *file = &share->kept_open;
    if (!file->file)
        return 0;
    const struct item *item = share->tree.items;
    while (item < share->tree.items + share->tree.count && item->inode.number != share->kept_number)
        item++;
    tell("write the open file");
    int result = item < share->tree.items + share->tree.count
                     ? write_through(share, file, item->inode)
                     : plain_write(file, "nameless", 8, any_offset(CHUNK_SIZE), 0);
    return result ?: CALL(file->fs, fsync, file->file, FS_SYNC_DATA);
}

struct piece {
    const struct plain *file;
    const uint8_t *bytes;
    size_t offset, length;
    int result;
};

static void write_piece(void *arg)
{
    struct piece *piece = arg;
    piece->result = plain_write(piece->file, piece->bytes, piece->length, piece->offset, 0);
}

int write_in_parallel(struct share *share)
{
    const struct item *item = any_item(share, S_IFREG);
    if (!item)
        return 0;
    struct piece pieces[6];
    struct coro_group group = {0};
    size_t offset = any_offset(size_of(item->inode.data)), length = 1 + pick(CHUNK_SIZE / 2);
    tell("write %s in pieces of %zu from %zu", item->path, length, offset);
    ROUTE(route, share, item->path, true);
    PLAIN(file);
    MUST(plain_open(&file, share->fs, &route->end->entry.handle, FS_READ | FS_WRITE));
    const uint8_t *bytes = model_write(share, item->inode, offset, length * ARRAY_LEN(pieces), 77);
    for (size_t i = 0; i < ARRAY_LEN(pieces); i++) {
        pieces[i] = (struct piece){&file, bytes + i * length, offset + i * length, length};
        coro_group_spawn(&group, write_piece, &pieces[i]);
    }
    coro_group_wait(&group, "the writes");
    for (size_t i = 0; i < ARRAY_LEN(pieces); i++)
        MUST(pieces[i].result);
    return finish(&file, 0);
}

static YIELDS int punch(struct share *share)
{
    const struct item *item = any_item(share, S_IFREG);
    size_t size = item ? size_of(item->inode.data) : 0;
    if (!size)
        return 0;
    size_t offset = pick(size), length = 1 + pick(size - offset);
    tell("punch %s: %zu bytes at %zu", item->path, length, offset);
    ROUTE(route, share, item->path, true);
    PLAIN(file);
    MUST(plain_open(&file, share->fs, &route->end->entry.handle, FS_READ | FS_WRITE));
    int result = CALL(share->fs, fallocate, file.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      offset, length);
    if (result != -EOPNOTSUPP)
        model_write(share, item->inode, offset, length, 0);
    return finish(&file, result == -EOPNOTSUPP ? 0 : result);
}

static YIELDS int set_attribute(struct share *share)
{
    const struct item *item = any_item(share, pick(2) ? S_IFREG : S_IFDIR);
    if (!item)
        return 0;
    struct inode inode = item->inode;
    struct fs_change change = {FS_SET_MTIME, .mtime = {(time_t)(1000000000 + pick(1000)), 100}};
    bool has_modes = !(share->plain_features & FS_LACKS_MODES) && !geteuid();
    unsigned kind = (unsigned)pick(6);
    if (kind < 3 && S_ISREG(inode.mode)) {
        change =
            (struct fs_change){FS_SET_SIZE, .size = pick(4) ? any_offset(size_of(inode.data)) : 0};
        inode.data = bytes_resized(inode.data, change.size);
    } else if (kind == 3 && has_modes) {
        change = (struct fs_change){FS_SET_MODE, .mode = 0700 | (uint32_t)pick(0100)};
        inode.mode = (inode.mode & S_IFMT) | change.mode;
    } else if (kind == 4 && has_modes) {
        change = (struct fs_change){FS_SET_UID, .uid = inode.uid = (uint32_t)pick(3)};
    }
    tell("setattr %s: %#x, size %zu", item->path, change.set, (size_t)change.size);
    ROUTE(route, share, item->path, true);
    tree_update(&share->tree, &inode);
    if (change.set & FS_SET_SIZE)
        bytes_put(inode.data);
    return DO(share, setattr, &route->end->entry.handle, NULL, &change, &route->end->entry.attr);
}

static YIELDS int set_xattr(struct share *share)
{
    const struct item *item = any_item(share, pick(2) ? S_IFREG : S_IFDIR);
    if (!item || !(share->fs->features & FS_HAS_XATTRS))
        return 0;
    struct inode inode = item->inode;
    inode.xattr = inode.xattr && pick(2) ? 0 : (uint8_t)(1 + pick(255));
    tell("xattr %s: %u", item->path, inode.xattr);
    ROUTE(route, share, item->path, true);
    const struct fs_handle *handle = &route->end->entry.handle;
    int result = inode.xattr ? DO(share, setxattr, handle, XATTR_NAME, &inode.xattr, 1, 0)
                             : DO(share, removexattr, handle, XATTR_NAME);
    if (result != -EOPNOTSUPP)
        tree_update(&share->tree, &inode);
    return result == -EOPNOTSUPP ? 0 : result;
}

static YIELDS int make(struct share *share)
{
    static const uint32_t types[] = {S_IFREG, S_IFREG, S_IFREG, S_IFREG,
                                     S_IFDIR, S_IFDIR, S_IFLNK, S_IFIFO};
    static uint64_t last_number = 1ULL << 61;
    char path[ITEM_PATH_MAX];
    any_path(share, path);
    uint32_t type =
        types[pick(ARRAY_LEN(types) - !!(share->plain_features & FS_LACKS_SPECIAL_FILES))];
    if (tree_find(&share->tree, path) || share->tree.count >= ITEMS_MAX)
        return 0;
    tell("make %s: %#o", path, type);
    ROUTE(route, share, path, false);
    struct fs_new what = {type | (S_ISLNK(type) ? 0777 : 0755), .target = path};
    struct inode inode = {++last_number, what.mode, geteuid()};
    if (S_ISLNK(type)) {
        inode.data = bytes_resized(NULL, strlen(path));
        memcpy(inode.data->at, path, inode.data->size);
    }

    HELD(made);
    int result = DO(share, make, route->dir, route->name, &what, &made.entry);
    made.fs = result == 0 ? share->fs : NULL;
    if (result == 0) {
        inode.mode = type | (made.entry.attr.mode & ALLPERMS);
        inode.uid = made.entry.attr.uid;
    }
    tree_insert(&share->tree, path, &inode);
    bytes_put(inode.data);
    return result;
}

static YIELDS int add_link(struct share *share)
{
    const struct item *item = any_item(share, pick(8) ? S_IFREG : S_IFLNK);
    char path[ITEM_PATH_MAX];
    any_path(share, path);
    if (!item || tree_find(&share->tree, path) || share->tree.count >= ITEMS_MAX ||
        fate.lacks_links)
        return 0;
    tell("link %s %s", item->path, path);
    ROUTE(from, share, item->path, true);
    ROUTE(to, share, path, false);
    int result =
        DO(share, link, &from->end->entry.handle, to->dir, to->name, &from->end->entry.attr);
    if (result != -EOPNOTSUPP)
        tree_insert(&share->tree, path, &item->inode);
    return result == -EOPNOTSUPP ? 0 : result;
}

static bool has_contents(const struct tree *tree, const char *path)
{
    for (unsigned i = 0; i < tree->count; i++) {
        if (is_within(tree->items[i].path, path) && strcmp(tree->items[i].path, path))
            return true;
    }
    return false;
}

/*
 * On a NAS, an open file's lost name lives on in hiding, and a snapshot or a crash keeps it in the
 * link count. That can be seen only if the file has other names.
 */
static YIELDS void before_losing_name(struct share *share, const struct item *item)
{
    unsigned links = 0;
    for (unsigned i = 0; item && i < share->tree.count; i++)
        links += share->tree.items[i].inode.number == item->inode.number;
    if (item && item->inode.number == share->kept_number && share->has_orphans &&
        (links > 1 || fate.steps_left >= 0))
        plain_close(&share->kept_open);
}

static YIELDS int remove_name(struct share *share)
{
    const struct item *item = any_item(share, 0);
    if (!item)
        return 0;
    struct item was = *item;
    tell("remove %s", was.path);
    before_losing_name(share, item);
    ROUTE(route, share, was.path, pick(2));
    bool fails = has_contents(&share->tree, was.path);
    if (!fails)
        tree_remove(&share->tree, was.path);
    int result = S_ISDIR(was.inode.mode) ? DO(share, rmdir, route->dir, route->name)
                                         : DO(share, unlink, route->dir, route->name);
    if (fails && !result)
        FAIL("removed a directory that is not empty");
    return fails && result == -ENOTEMPTY ? 0 : result;
}

static YIELDS int move(struct share *share)
{
    struct tree *tree = &share->tree;
    const struct item *item = any_item(share, 0);
    char from[ITEM_PATH_MAX], to[ITEM_PATH_MAX];
    any_path(share, to);
    const struct item *target = tree_find(tree, to);
    if (!item || is_within(to, item->path) || is_within(item->path, to))
        return 0;
    memcpy(from, item->path, sizeof(from));
    bool exchanges = target && !pick(4),
         same = target && target->inode.number == item->inode.number;
    if (target && !exchanges &&
        (S_ISDIR(target->inode.mode) != S_ISDIR(item->inode.mode) || has_contents(tree, to)))
        return 0;
    tell("%s %s %s", exchanges ? "exchange" : "rename", from, to);
    before_losing_name(share, target);
    ROUTE(source, share, from, pick(2));
    ROUTE(place, share, to, false);
    int result = DO(share, rename, source->dir, source->name, place->dir, place->name,
                    exchanges ? RENAME_EXCHANGE : 0);
    if (same || (exchanges && result == -EINVAL))
        return result == -EINVAL ? 0 : result;
    if (exchanges)
        tree_move(tree, to, "/x");
    tree_remove(tree, to);
    tree_move(tree, from, to);
    tree_move(tree, "/x", from);
    return result;
}

int change_files(struct share *share)
{
    static int (*const changes[])(struct share * share) = {
        write_file, write_file,    write_file,    write_open_file,
        punch,      set_attribute, set_attribute, set_xattr,
        make,       make,          make,          make,
        add_link,   remove_name,   remove_name,   move,
        move,       move,
    };
    return changes[pick(ARRAY_LEN(changes))](share);
}
