#include "cache/walk.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define DEPTH_MAX 256
#define NAMES_AT_ONCE 64

bool is_about_one_file(int error)
{
    return error == -ENOENT || error == -ESTALE || error == -ENOTDIR || error == -EISDIR ||
           error == -EACCES || error == -EPERM || error == -EINVAL || error == -ENAMETOOLONG ||
           error == -ELOOP;
}

int walk_to(struct fs *fs, const struct fs_cred *cred, const char *path, struct fs_entry *out)
{
    AUTO_FREE char *copy = must_strdup(path);
    char *rest = copy;

    int result = fs->ops->root(fs, cred, out);
    for (const char *name; result == 0 && (name = strsep(&rest, "/"));) {
        if (!*name || !strcmp(name, "."))
            continue;
        struct fs_handle dir = out->handle;
        result = !S_ISDIR(out->attr.mode) ? -ENOTDIR
                                          : fs_check_name(name, strlen(name))
                                                ?: fs->ops->lookup(fs, cred, &dir, name, out);
        fs->ops->forget(fs, &dir);
    }
    return result;
}

struct names {
    struct fs_listing listing;
    uint64_t only_fileid, cookie;
    unsigned count;
    char at[NAMES_AT_ONCE][FS_NAME_MAX + 1];
};

static bool take_name(struct fs_listing *listing, const struct fs_dirent *dirent)
{
    struct names *names = container_of(listing, struct names, listing);
    size_t length = strlen(dirent->name);
    bool matches = !names->only_fileid || names->only_fileid == dirent->fileid;

    if (names->count == NAMES_AT_ONCE)
        return false;
    names->cookie = dirent->cookie;
    if (!fs_check_name(dirent->name, length) &&
        (!dirent->type || S_ISDIR(dirent->type) || (S_ISREG(dirent->type) && matches)))
        memcpy(names->at[names->count++], dirent->name, length + 1);
    return true;
}

static int tolerate(struct walk *walk, int result)
{
    walk->refused += is_about_one_file(result);
    return is_about_one_file(result) ? 0 : result;
}

static YIELDS int walk_entry(struct walk *walk, const struct fs_entry *entry, const char *path,
                             unsigned depth);

static YIELDS int walk_names(struct walk *walk, const struct fs_handle *dir,
                             const struct names *names, const char *path, unsigned depth)
{
    int result = 0;
    for (unsigned i = 0; i < names->count && !result; i++) {
        AUTO_FREE char *inner = must_printf("%s/%s", path, names->at[i]);
        struct fs_entry entry;
        result = walk->fs->ops->lookup(walk->fs, walk->cred, dir, names->at[i], &entry);
        result = result < 0 ? tolerate(walk, result) : walk_entry(walk, &entry, inner, depth + 1);
    }
    return result;
}

static YIELDS int walk_directory(struct walk *walk, const struct fs_handle *handle,
                                 const char *path, unsigned depth)
{
    AUTO_FREE struct names *names = must_calloc(1, sizeof(*names));
    struct fs *fs = walk->fs;
    struct fs_file *dir;

    int result = depth < DEPTH_MAX ? fs->ops->opendir(fs, walk->cred, handle, &dir) : -ELOOP;
    if (result < 0)
        return tolerate(walk, result);
    names->only_fileid = walk->only_fileid;
    while (!result && !names->listing.at_end) {
        names->count = 0;
        names->listing = (struct fs_listing){names->cookie, NAMES_AT_ONCE, false, take_name, false};
        int listed = fs->ops->readdir(fs, dir, &names->listing);
        names->listing.at_end |= listed < 0;
        result = listed < 0 ? tolerate(walk, listed) : walk_names(walk, handle, names, path, depth);
    }
    fs->ops->closedir(fs, dir);
    return result;
}

/* Uses up the entry's reference. */
static int walk_entry(struct walk *walk, const struct fs_entry *entry, const char *path,
                      unsigned depth)
{
    if (S_ISREG(entry->attr.mode))
        return walk->visit(walk, entry, path);
    int result = S_ISDIR(entry->attr.mode) ? walk_directory(walk, &entry->handle, path, depth) : 0;
    walk->fs->ops->forget(walk->fs, &entry->handle);
    return result;
}

int walk_tree(struct walk *walk, const char *path)
{
    struct fs_entry entry;
    return walk_to(walk->fs, walk->cred, path, &entry)
               ?: walk_entry(walk, &entry, strcmp(path, "/") ? path : "", 0);
}
