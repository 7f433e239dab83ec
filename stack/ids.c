#include "stack/ids.h"

#include "core/layer.h"

#include <errno.h>

struct ids {
    struct layer layer;
    struct id_options options;
};

static const struct id_options *options_of(struct fs *fs)
{
    return &container_of(fs, struct ids, layer.fs)->options;
}

/* Returns false if the caller may not act, and then gives the anonymous user. */
static bool translate(struct fs *fs, const struct fs_cred *cred, struct fs_cred *out)
{
    const struct id_options *options = options_of(fs);
    *out = (struct fs_cred){.uid = id_to_act_as(&options->users, options->squash, cred->uid),
                            .gid = id_to_act_as(&options->groups, options->squash, cred->gid)};
    if (out->uid == ID_NONE || out->gid == ID_NONE) {
        out->uid = id_anonymous(&options->users);
        out->gid = id_anonymous(&options->groups);
        return false;
    }
    for (uint32_t i = 0; i < cred->group_count; i++) {
        int64_t gid = id_to_assign(&options->groups, options->squash, cred->groups[i]);
        if (gid >= 0)
            out->groups[out->group_count++] = (uint32_t)gid;
    }
    return true;
}

/* Calls the next layer with `cred` translated. */
#define ACT(fs, operation, cred, ...)                                                              \
    __extension__({                                                                                \
        struct fs_cred actor;                                                                      \
        translate(fs, cred, &actor) ? NEXT(fs, operation, &actor, __VA_ARGS__) : -EACCES;          \
    })

/* The same for what a guest needs in order to mount, which its root does even if unmapped. */
#define ASK(fs, operation, cred, ...)                                                              \
    __extension__({                                                                                \
        struct fs_cred actor;                                                                      \
        translate(fs, cred, &actor);                                                               \
        NEXT(fs, operation, &actor, __VA_ARGS__);                                                  \
    })

/* Returns `result`, and translates the attributes unless that is an error. */
static int show(struct fs *fs, struct fs_attr *attr, int result)
{
    if (result >= 0) {
        attr->uid = id_to_show(&options_of(fs)->users, attr->uid);
        attr->gid = id_to_show(&options_of(fs)->groups, attr->gid);
    }
    return result;
}

static int ids_root(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out)
{
    return show(fs, &out->attr, ASK(fs, root, cred, out));
}

static int ids_getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                       struct fs_file *file, struct fs_attr *out)
{
    return show(fs, out, ASK(fs, getattr, cred, handle, file, out));
}

static bool ids_recall(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                       uint64_t *age, struct fs_attr *out)
{
    struct fs_cred actor;
    translate(fs, cred, &actor);
    return fs_recall(layer_next(fs), &actor, dir, age, out) && show(fs, out, 0) == 0;
}

static int ids_statfs(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      struct fs_space *out)
{
    return ASK(fs, statfs, cred, handle, out);
}

static int ids_lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                      const char *name, struct fs_entry *out)
{
    return show(fs, &out->attr, ACT(fs, lookup, cred, dir, name, out));
}

static int ids_setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                       struct fs_file *file, const struct fs_change *change, struct fs_attr *out)
{
    const struct id_options *options = options_of(fs);
    int64_t uid = 0, gid = 0;
    if (change->set & FS_SET_UID)
        uid = id_to_assign(&options->users, options->squash, change->uid);
    if (change->set & FS_SET_GID)
        gid = id_to_assign(&options->groups, options->squash, change->gid);
    if (uid < 0 || gid < 0)
        return (int)(uid < 0 ? uid : gid);

    struct fs_change translated = *change;
    translated.uid = (uint32_t)uid;
    translated.gid = (uint32_t)gid;
    return show(fs, out, ACT(fs, setattr, cred, handle, file, &translated, out));
}

static int ids_readlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                        char out[FS_TARGET_MAX + 1])
{
    return ACT(fs, readlink, cred, handle, out);
}

static int ids_make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                    const char *name, const struct fs_new *what, struct fs_entry *out)
{
    return show(fs, &out->attr, ACT(fs, make, cred, dir, name, what, out));
}

static int ids_create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                      const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                      struct fs_file **file)
{
    return show(fs, &out->attr, ACT(fs, create, cred, dir, name, mode, access, out, file));
}

static int ids_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    const struct fs_handle *dir, const char *name, struct fs_attr *out)
{
    return show(fs, out, ACT(fs, link, cred, handle, dir, name, out));
}

static int ids_unlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                      const char *name)
{
    return ACT(fs, unlink, cred, dir, name);
}

static int ids_rmdir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                     const char *name)
{
    return ACT(fs, rmdir, cred, dir, name);
}

static int ids_rename(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                      const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                      unsigned flags)
{
    return ACT(fs, rename, cred, from_dir, from_name, to_dir, to_name, flags);
}

static int ids_open(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    unsigned access, struct fs_attr *out, struct fs_file **file)
{
    return show(fs, out, ACT(fs, open, cred, handle, access, out, file));
}

static int ids_opendir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                       struct fs_file **dir)
{
    return ACT(fs, opendir, cred, handle, dir);
}

struct shown_listing {
    struct fs_listing listing;
    struct fs_listing *outer;
    struct fs *fs;
};

static bool emit(struct fs_listing *listing, const struct fs_dirent *dirent)
{
    struct shown_listing *shown = container_of(listing, struct shown_listing, listing);
    struct fs_dirent copy = *dirent;
    struct fs_entry entry;
    if (dirent->entry) {
        entry = *dirent->entry;
        show(shown->fs, &entry.attr, 0);
        copy.entry = &entry;
    }
    return shown->outer->emit(shown->outer, &copy);
}

static int ids_readdir(struct fs *fs, struct fs_file *dir, struct fs_listing *listing)
{
    struct shown_listing shown = {*listing, listing, fs};
    shown.listing.emit = emit;
    int result = NEXT(fs, readdir, dir, &shown.listing);
    listing->at_end = shown.listing.at_end;
    return result;
}

static int ids_getxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                        const char *name, void *value, size_t size)
{
    return ACT(fs, getxattr, cred, handle, name, value, size);
}

static int ids_setxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                        const char *name, const void *value, size_t size, int flags)
{
    return ACT(fs, setxattr, cred, handle, name, value, size, flags);
}

static int ids_listxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                         char *names, size_t size)
{
    return ACT(fs, listxattr, cred, handle, names, size);
}

static int ids_removexattr(struct fs *fs, const struct fs_cred *cred,
                           const struct fs_handle *handle, const char *name)
{
    return ACT(fs, removexattr, cred, handle, name);
}

struct fs *ids_layer(struct fs *next, const struct id_options *options)
{
    static const struct fs_ops ops = {
        .root = ids_root,
        .lookup = ids_lookup,
        .getattr = ids_getattr,
        .recall = ids_recall,
        .setattr = ids_setattr,
        .readlink = ids_readlink,
        .statfs = ids_statfs,
        .make = ids_make,
        .create = ids_create,
        .link = ids_link,
        .unlink = ids_unlink,
        .rmdir = ids_rmdir,
        .rename = ids_rename,
        .open = ids_open,
        .opendir = ids_opendir,
        .readdir = ids_readdir,
        .getxattr = ids_getxattr,
        .setxattr = ids_setxattr,
        .listxattr = ids_listxattr,
        .removexattr = ids_removexattr,
    };
    if (options->squash == SQUASH_NONE && !options->users.count && !options->groups.count)
        return next;
    struct ids *ids = must_calloc(1, sizeof(*ids));
    ids->options = *options;
    return layer_init(&ids->layer, next, &ops, LAYER_PASSES_FILE_USE | LAYER_PASSES_FILE_CHANGES);
}
