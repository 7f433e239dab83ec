/* The operations that take a name away. */
#include "core/log.h"
#include "stack/orphans/internal.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* An unlink of `name`, or a rename onto it. */
struct removal {
    const struct fs_cred *cred;
    const struct fs_handle *dir, *from_dir; /* the second is NULL for an unlink */
    const char *name, *from_name;
    unsigned flags;
};

static YIELDS int perform(struct fs *fs, const struct removal *removal)
{
    if (!removal->from_dir)
        return NEXT(fs, unlink, removal->cred, removal->dir, removal->name);
    return NEXT(fs, rename, removal->cred, removal->from_dir, removal->from_name, removal->dir,
                removal->name, removal->flags);
}

static YIELDS int perform_blind(struct fs *fs, const struct removal *removal)
{
    struct orphans *orphans = orphans_of(fs);
    orphans->blind_removals++;
    int result = perform(fs, removal);
    if (!--orphans->blind_removals)
        waitq_wake_all(&orphans->sighted);
    return result;
}

/* In a sticky directory a user may be able to add a link, and not to take it away again. */
static YIELDS bool could_unlink(struct fs *fs, const struct removal *removal,
                                const struct fs_attr *victim)
{
    uint32_t uid = removal->cred->uid;
    struct fs_attr dir;
    return !uid || uid == victim->uid ||
           NEXT(fs, getattr, removal->cred, removal->dir, NULL, &dir) || !(dir.mode & S_ISVTX) ||
           uid == dir.uid;
}

static YIELDS int hide(struct fs *fs, const struct removal *removal, const char *name,
                       struct object *victim)
{
    struct hidden_name hidden = hidden_name_new();
    orphan_record_next(fs, victim, removal->cred, removal->dir, &hidden);
    int result = NEXT(fs, rename, removal->cred, removal->dir, name, removal->dir, hidden.text, 0);
    if (!orphan_record_outcome(fs, victim, result))
        orphan_adopt(fs, victim, removal->cred, removal->dir, &hidden);
    return result;
}

/* Until it has been replaced the victim waits under an ordinary name, which cannot expire. */
static YIELDS int replace_in_steps(struct fs *fs, const struct removal *removal,
                                   struct object *victim)
{
    const struct fs_cred *cred = removal->cred;
    const struct fs_handle *dir = removal->dir;
    AUTO_FREE char *aside = must_printf("%s.old", hidden_name_new().text);
    int result = NEXT(fs, rename, cred, dir, removal->name, dir, aside, 0);
    if (result < 0)
        return result;
    result = perform(fs, removal);
    int tidied = result < 0 ? NEXT(fs, rename, cred, dir, aside, dir, removal->name, 0)
                            : hide(fs, removal, aside, victim);
    if (tidied < 0)
        log_error("%s: the file that was %s is left under the name %s: %s",
                  orphans_of(fs)->options.name, removal->name, aside, strerror(-tidied));
    return result;
}

/* The victim gets a second name first, so that its own is never missing. */
static YIELDS int replace(struct fs *fs, const struct removal *removal, struct object *victim,
                          struct fs_attr *attr)
{
    struct hidden_name hidden = hidden_name_new();
    if (!could_unlink(fs, removal, attr))
        return replace_in_steps(fs, removal, victim);
    orphan_record_next(fs, victim, removal->cred, removal->dir, &hidden);
    int result = NEXT(fs, link, removal->cred, &victim->handle, removal->dir, hidden.text, attr);
    if (orphan_record_outcome(fs, victim, result) < 0)
        return replace_in_steps(fs, removal, victim);

    orphan_adopt(fs, victim, removal->cred, removal->dir, &hidden);
    result = perform(fs, removal);
    if (result < 0)
        orphan_remove(fs, victim);
    return result;
}

static YIELDS int remove_object(struct fs *fs, const struct removal *removal, struct object *victim,
                                struct fs_attr *attr)
{
    if (!victim->opens || victim->home)
        return perform(fs, removal);
    /* Its other name may have gone since the lookup. */
    if (attr->nlink > 1 && !(fs->features & FS_LACKS_HANDLES) &&
        (NEXT(fs, getattr, removal->cred, &victim->handle, NULL, attr) < 0 || attr->nlink > 1))
        return perform(fs, removal);

    int result = removal->from_dir ? replace(fs, removal, victim, attr)
                                   : hide(fs, removal, removal->name, victim);
    /* A hidden name takes room, and removing files is how a user makes some. */
    return result == -ENOSPC || result == -EDQUOT ? perform(fs, removal) : result;
}

static YIELDS int remove_name(struct fs *fs, const struct removal *removal)
{
    if (!orphans_of(fs)->open_files)
        return perform_blind(fs, removal);

    struct fs_entry entry;
    int result = NEXT(fs, lookup, removal->cred, removal->dir, removal->name, &entry);
    if (result < 0)
        return result == -ENOENT && removal->from_dir ? perform(fs, removal) : result;

    struct object *victim = object_get(fs, &entry.handle);
    object_lock(victim);
    result = remove_object(fs, removal, victim, &entry.attr);
    object_unlock(victim);
    object_put(fs, victim);
    orphans_forget(fs, &entry.handle);
    return result;
}

int orphans_unlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                   const char *name)
{
    if (is_hidden(name))
        return -ENOENT;
    return remove_name(fs, &(struct removal){.cred = cred, .dir = dir, .name = name});
}

static bool says_not_empty(int result)
{
    return result == -ENOTEMPTY || result == -EEXIST;
}

int orphans_rmdir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name)
{
    int result = is_hidden(name) ? -ENOENT : NEXT(fs, rmdir, cred, dir, name);
    if (says_not_empty(result) && evacuate(fs, cred, dir, name))
        result = NEXT(fs, rmdir, cred, dir, name);
    return result;
}

int orphans_rename(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                   const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                   unsigned flags)
{
    if (is_hidden(from_name))
        return -ENOENT;
    if (is_hidden(to_name))
        return -EPERM;
    struct removal removal = {cred, to_dir, from_dir, to_name, from_name, flags};
    if ((flags & (RENAME_NOREPLACE | RENAME_EXCHANGE)) ||
        (fs_handle_equal(from_dir, to_dir) && !strcmp(from_name, to_name)))
        return perform(fs, &removal);

    int result = remove_name(fs, &removal);
    if (says_not_empty(result) && evacuate(fs, cred, to_dir, to_name))
        result = perform(fs, &removal);
    return result;
}
