#include "tests/snapshot/tree.h"

#include <stdio.h>
#include <unistd.h>

long tree_time_step = 1;

struct bytes *bytes_resized(const struct bytes *old, size_t size)
{
    struct bytes *bytes = must_realloc(NULL, sizeof(*bytes) + size);
    size_t kept = MIN(size, size_of(old));
    *bytes = (struct bytes){1, size};
    if (old)
        memcpy(bytes->at, old->at, kept);
    memset(bytes->at + kept, 0, size - kept);
    return bytes;
}

void bytes_put(struct bytes *bytes)
{
    if (bytes && !--bytes->users)
        free(bytes);
}

static void set_inode(struct item *item, const struct inode *inode)
{
    if (inode->data)
        inode->data->users++;
    bytes_put(item->inode.data);
    item->inode = *inode;
}

void tree_clear(struct tree *tree)
{
    while (tree->count)
        bytes_put(tree->items[--tree->count].inode.data);
}

void tree_insert(struct tree *tree, const char *path, const struct inode *inode)
{
    if (tree->count == ARRAY_LEN(tree->items))
        FAIL("too many names, such as %s", path);
    struct item *item = &tree->items[tree->count++];
    *item = (struct item){0};
    snprintf(item->path, sizeof(item->path), "%s", path);
    set_inode(item, inode);
}

void tree_copy(struct tree *to, const struct tree *from)
{
    tree_clear(to);
    for (unsigned i = 0; i < from->count; i++)
        tree_insert(to, from->items[i].path, &from->items[i].inode);
}

struct item *tree_find(const struct tree *tree, const char *path)
{
    for (unsigned i = 0; i < tree->count; i++) {
        if (!strcmp(tree->items[i].path, path))
            return (struct item *)&tree->items[i];
    }
    return NULL;
}

void tree_remove(struct tree *tree, const char *path)
{
    struct item *item = tree_find(tree, path);
    if (item) {
        bytes_put(item->inode.data);
        *item = tree->items[--tree->count];
    }
}

void tree_update(struct tree *tree, const struct inode *inode)
{
    for (unsigned i = 0; i < tree->count; i++) {
        if (tree->items[i].inode.number == inode->number)
            set_inode(&tree->items[i], inode);
    }
}

bool is_within(const char *path, const char *dir)
{
    size_t length = strlen(dir);
    return !strncmp(path, dir, length) && (!path[length] || path[length] == '/');
}

void tree_move(struct tree *tree, const char *from, const char *to)
{
    for (struct item *item = tree->items; item < tree->items + tree->count; item++) {
        if (is_within(item->path, from)) {
            AUTO_FREE char *moved = must_printf("%s%s", to, item->path + strlen(from));
            snprintf(item->path, sizeof(item->path), "%s", moved);
        }
    }
}

/* Skips what seek calls a hole, so that a wrong hole shows as wrong data. */
static YIELDS struct bytes *read_data(const struct held *held)
{
    size_t size = held->entry.attr.size;
    struct bytes *bytes = bytes_resized(NULL, size);
    PLAIN(file);
    MUST(plain_open(&file, held->fs, &held->entry.handle, FS_READ));
    for (size_t at = 0; at < size;) {
        int64_t data =
            size > FS_IO_MAX / 4 ? CALL(file.fs, seek, file.file, at, SEEK_DATA) : -EOPNOTSUPP;
        if (data == -ENXIO)
            break;
        at = data == -EOPNOTSUPP ? at : (size_t)MUST(data);
        size_t length = MIN(size - at, 200 * KIB + 7);
        if (MUST(plain_read(&file, bytes->at + at, length, at)) != (int64_t)length)
            FAIL("a short read");
        at += length;
    }
    return bytes;
}

static YIELDS void read_item(struct tree *out, const struct held *held, const char *path)
{
    const struct fs_attr *attr = &held->entry.attr;
    struct inode inode = {attr->fileid, attr->mode, attr->uid, attr->nlink, attr->mtime};
    if (S_ISREG(attr->mode))
        inode.data = read_data(held);
    if (S_ISLNK(attr->mode)) {
        AUTO_FREE char *target = must_calloc(1, FS_TARGET_MAX + 1);
        size_t length =
            (size_t)MUST(CALL(held->fs, readlink, &keeper, &held->entry.handle, target));
        inode.data = bytes_resized(NULL, length);
        memcpy(inode.data->at, target, length);
    }
    if (held->fs->features & FS_HAS_XATTRS) {
        int got =
            CALL(held->fs, getxattr, &keeper, &held->entry.handle, XATTR_NAME, &inode.xattr, 1);
        MUST(got == -ENODATA || got == -EOPNOTSUPP ? 0 : got);
    }
    tree_insert(out, path, &inode);
    bytes_put(inode.data);
}

static YIELDS void read_dir(struct tree *out, const struct held *dir, const char *path)
{
    NAMES(names);
    MUST(names_read(&names, dir->fs, &dir->entry.handle));
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *below = must_printf("%s/%s", path, names.items[i].text);
        HELD(held);
        MUST(held_lookup(&held, dir->fs, &dir->entry.handle, names.items[i].text));
        read_item(out, &held, below);
        if (S_ISDIR(held.entry.attr.mode))
            read_dir(out, &held, below);
    }
}

void tree_read(struct tree *out, const struct held *root)
{
    tree_clear(out);
    read_dir(out, root, "");
}

static const char *item_difference(const struct tree *wanted, const struct tree *got,
                                   const struct item *item, enum likeness likeness)
{
    const struct item *other = tree_find(got, item->path);
    if (!other)
        return "is missing";
    const struct inode *a = &item->inode, *b = &other->inode;
    if (a->mode != b->mode || a->uid != b->uid)
        return "has another type, mode or owner";
    if (a->xattr != b->xattr)
        return "has another extended attribute";
    unsigned links = 0;
    for (const struct item *alias = wanted->items; alias < wanted->items + wanted->count; alias++) {
        const struct item *its = tree_find(got, alias->path);
        links += alias->inode.number == a->number;
        if (its && (alias->inode.number == a->number) != (its->inode.number == b->number))
            return "has other hard links";
    }
    if (!S_ISDIR(b->mode) && b->nlink != links)
        return "has another link count";
    if (likeness >= ALIKE && size_of(a->data) != size_of(b->data))
        return "has another size";
    if (likeness >= ALIKE && size_of(a->data) && memcmp(a->data->at, b->data->at, a->data->size))
        return "has other data";
    /* nfs-ganesha ignores a request to set a symlink's times, so a copy of one has its own. */
    if (likeness >= ALIKE_WITH_TIMES && !S_ISLNK(a->mode) &&
        (a->mtime.tv_sec != b->mtime.tv_sec ||
         a->mtime.tv_nsec / tree_time_step != b->mtime.tv_nsec / tree_time_step))
        return "has another mtime";
    return NULL;
}

const char *tree_difference(const struct tree *wanted, const struct tree *got,
                            enum likeness likeness)
{
    static char text[ITEM_PATH_MAX + 64];
    for (unsigned i = 0; i < wanted->count; i++) {
        const char *how = item_difference(wanted, got, &wanted->items[i], likeness);
        if (how)
            return snprintf(text, sizeof(text), "%s %s", wanted->items[i].path, how), text;
    }
    for (unsigned i = 0; i < got->count; i++) {
        if (!tree_find(wanted, got->items[i].path))
            return snprintf(text, sizeof(text), "%s should not be there", got->items[i].path), text;
    }
    return got->count == wanted->count ? NULL : "a name is listed twice";
}

static uint8_t byte_at(const struct bytes *bytes, size_t at)
{
    return at < size_of(bytes) ? bytes->at[at] : 0;
}

bool tree_is_between(const struct tree *before, const struct tree *after, const struct tree *got)
{
    if (tree_difference(before, got, ALIKE_BUT_DATA) || tree_difference(after, got, ALIKE_BUT_DATA))
        return false;
    for (const struct item *item = got->items; item < got->items + got->count; item++) {
        const struct bytes *old = tree_find(before, item->path)->inode.data;
        const struct bytes *new = tree_find(after, item->path)->inode.data, *has = item->inode.data;
        if (size_of(has) < MIN(size_of(old), size_of(new)) ||
            size_of(has) > MAX(size_of(old), size_of(new)))
            return false;
        for (size_t at = 0; at < size_of(has); at++) {
            if (has->at[at] != byte_at(old, at) && has->at[at] != byte_at(new, at))
                return false;
        }
    }
    return true;
}
