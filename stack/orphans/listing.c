/* Hidden names in directories: leaving them out, clearing leftovers, and making way for rmdir. */
#include "core/log.h"
#include "stack/orphans/internal.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum {
    FINDS_MAX = 32, /* for one call of readdir */
};

/* Stands between the source and a listing, and takes the hidden names out. */
struct sieve {
    struct fs_listing listing;
    struct fs *fs;
    struct fs_listing
        *outer;      /* NULL: stops at the first ordinary name, and finds every hidden one */
    uint64_t cookie; /* of the last entry dealt with */
    bool met_ordinary;
    unsigned count;
    struct hidden_name finds[FINDS_MAX];
};

static bool pass_on(struct sieve *sieve, const struct fs_dirent *dirent)
{
    if (!sieve->outer) {
        sieve->met_ordinary = !fs_check_name(dirent->name, strlen(dirent->name));
        return !sieve->met_ordinary;
    }
    struct fs_dirent shown = *dirent;
    struct fs_entry entry;
    if (dirent->entry) {
        entry = *dirent->entry;
        correct_links(sieve->fs, 0, &entry.handle, &entry.attr);
        shown.entry = &entry;
    }
    sieve->met_ordinary = true;
    return sieve->outer->emit(sieve->outer, &shown);
}

static bool hold_back(struct sieve *sieve, const struct fs_dirent *dirent)
{
    if (!sieve->outer || is_expired(sieve->fs, dirent->name, NULL)) {
        if (sieve->count == FINDS_MAX)
            return false;
        struct hidden_name *find = &sieve->finds[sieve->count++];
        snprintf(find->text, sizeof(find->text), "%s", dirent->name);
    }
    if (dirent->entry)
        orphans_forget(sieve->fs, &dirent->entry->handle);
    return true;
}

static bool sift(struct fs_listing *listing, const struct fs_dirent *dirent)
{
    struct sieve *sieve = container_of(listing, struct sieve, listing);
    bool hidden = is_hidden(dirent->name) && !orphan_is_awaited(sieve->fs, dirent->name);
    bool taken = hidden ? hold_back(sieve, dirent) : pass_on(sieve, dirent);
    if (taken)
        sieve->cookie = dirent->cookie;
    return taken;
}

/* Reads on from where the sieve stopped. */
static YIELDS int sift_more(struct sieve *sieve, struct fs_file *dir)
{
    sieve->listing.emit = sift;
    sieve->listing.cookie = sieve->cookie;
    sieve->count = 0;
    int result = NEXT(sieve->fs, readdir, dir, &sieve->listing);
    bool stuck =
        !sieve->met_ordinary && !sieve->listing.at_end && sieve->cookie == sieve->listing.cookie;
    return !result && stuck ? -EIO : result;
}

static YIELDS bool remove_leftover(struct fs *fs, const struct fs_cred *cred,
                                   const struct fs_handle *dir, const char *name)
{
    struct fs_entry entry;
    if (!is_expired(fs, name, NULL) || NEXT(fs, lookup, cred, dir, name, &entry) < 0)
        return false;
    bool removed = !object_find(fs, &entry.handle) && is_expired(fs, name, &entry.attr) &&
                   !NEXT(fs, unlink, cred, dir, name);
    orphans_forget(fs, &entry.handle);
    if (removed)
        log_info(
            "%s: deleted %s (%llu bytes), which was removed while open and is no longer in use",
            orphans_of(fs)->options.name, name, (unsigned long long)entry.attr.used);
    return removed;
}

int orphans_readdir(struct fs *fs, struct fs_file *dir, struct fs_listing *listing)
{
    const struct opening *opening = opening_of(fs, dir);
    struct sieve sieve = {
        .listing = *listing, .fs = fs, .outer = listing, .cookie = listing->cookie};
    int result;
    do {
        result = sift_more(&sieve, dir);
        for (unsigned i = 0; i < sieve.count; i++)
            remove_leftover(fs, &opening->cred, &opening->object->handle, sieve.finds[i].text);
    } while (!result && !sieve.met_ordinary && !sieve.listing.at_end);
    listing->at_end = sieve.listing.at_end;
    return result;
}

struct evacuation {
    const struct fs_cred *cred;
    const struct fs_handle *dir, *parent;
};

static YIELDS void move_up(struct fs *fs, struct object *orphan, void *arg)
{
    const struct evacuation *evacuation = arg;
    orphan_move(fs, orphan, evacuation->cred, evacuation->parent);
}

/* Other daemons' orphans. Returns false if the directory holds anything else. */
static YIELDS bool move_strangers_up(struct fs *fs, const struct evacuation *evacuation)
{
    const struct fs_cred *cred = evacuation->cred;
    struct fs_file *dir;
    if (NEXT(fs, opendir, cred, evacuation->dir, &dir) < 0)
        return true;

    struct sieve sieve = {.listing.wanted = FINDS_MAX, .fs = fs};
    while (!sieve.listing.at_end && !sift_more(&sieve, dir) && !sieve.met_ordinary) {
        for (unsigned i = 0; i < sieve.count; i++) {
            const char *name = sieve.finds[i].text;
            if (!remove_leftover(fs, cred, evacuation->dir, name))
                NEXT(fs, rename, cred, evacuation->dir, name, evacuation->parent, name, 0);
        }
    }
    NEXT(fs, closedir, dir);
    return !sieve.met_ordinary;
}

bool evacuate(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *parent,
              const char *name)
{
    struct fs_entry entry;
    if (NEXT(fs, lookup, cred, parent, name, &entry) < 0)
        return false;
    struct evacuation evacuation = {cred, &entry.handle, parent};
    orphans_visit(fs, &entry.handle, move_up, &evacuation);
    bool emptied = S_ISDIR(entry.attr.mode) && move_strangers_up(fs, &evacuation);
    orphans_forget(fs, &entry.handle);
    return emptied;
}
