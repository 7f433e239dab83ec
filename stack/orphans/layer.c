/* The layer's table, and the operations that only keep hidden names out of sight. */
#include "stack/orphans/internal.h"

#include <stdlib.h>

static int lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name, struct fs_entry *out)
{
    bool hidden = is_hidden(name);
    int result =
        hidden && !orphan_is_awaited(fs, name) ? -ENOENT : NEXT(fs, lookup, cred, dir, name, out);
    if (hidden && result == 0)
        orphan_found(fs, dir, name, &out->handle);
    return correct_links(fs, result, &out->handle, &out->attr);
}

static int getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, struct fs_attr *out)
{
    return correct_links(fs, NEXT(fs, getattr, cred, handle, file, out), handle, out);
}

static int setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_file *file, const struct fs_change *change, struct fs_attr *out)
{
    return correct_links(fs, NEXT(fs, setattr, cred, handle, file, change, out), handle, out);
}

static int make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name, const struct fs_new *what, struct fs_entry *out)
{
    return is_hidden(name) ? -EPERM : NEXT(fs, make, cred, dir, name, what, out);
}

static int add_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    const struct fs_handle *dir, const char *name, struct fs_attr *out)
{
    const struct object *object = object_find(fs, handle);
    if (object && object->home && (getattr(fs, cred, handle, NULL, out) < 0 || !out->nlink))
        return -ENOENT;
    int result = is_hidden(name) ? -EPERM : NEXT(fs, link, cred, handle, dir, name, out);
    return correct_links(fs, result, handle, out);
}

static void destroy(struct fs *fs)
{
    struct orphans *orphans = orphans_of(fs);
    orphans_close_records(fs);
    coro_group_wait(&orphans->renewer, "the renewal of orphans");
    NEXT(fs, destroy);
    hash_clear(&orphans->objects, NULL);
    hash_clear(&orphans->openings, NULL);
    free(orphans);
}

struct fs *orphans_layer(struct fs *next, const struct orphans_options *options)
{
    static const struct fs_ops ops = {
        .destroy = destroy,
        .lookup = lookup,
        .forget = orphans_forget,
        .getattr = getattr,
        .setattr = setattr,
        .make = make,
        .create = orphans_create,
        .link = add_link,
        .unlink = orphans_unlink,
        .rmdir = orphans_rmdir,
        .rename = orphans_rename,
        .open = orphans_open,
        .close = orphans_close,
        .opendir = orphans_opendir,
        .closedir = orphans_closedir,
        .readdir = orphans_readdir,
    };
    struct orphans *orphans = must_calloc(1, sizeof(*orphans));
    struct fs *fs = layer_init(&orphans->layer, next, &ops, LAYER_PASSES_ALL);
    fs->features |= FS_KEEPS_UNLINKED;
    orphans->options = *options;
    list_init(&orphans->all);
    orphans_open_records(fs);
    return fs;
}
