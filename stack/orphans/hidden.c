/* Hidden names, and an orphan's life under them. */
#include "core/loop.h"
#include "core/timer.h"
#include "stack/orphans/internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Then, in hexadecimal, milliseconds since 1970, a dash and a random number. */
#define PREFIX ".pvnfs-orphan-"
#define DIGITS "0123456789abcdef"
enum {
    TIME_DIGITS = 12,
    RANDOM_DIGITS = 16,
};

static uint64_t milliseconds_of(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_nsec / MILLISECOND;
}

struct hidden_name hidden_name_new(void)
{
    struct hidden_name name;
    uint64_t random;
    random_bytes(&random, sizeof(random));
    snprintf(name.text, sizeof(name.text), PREFIX "%0*" PRIx64 "-%0*" PRIx64, TIME_DIGITS,
             host_time() / MILLISECOND, RANDOM_DIGITS, random);
    return name;
}

bool is_hidden(const char *name)
{
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return false;
    name += strlen(PREFIX);
    if (strspn(name, DIGITS) != TIME_DIGITS || name[TIME_DIGITS] != '-')
        return false;
    name += TIME_DIGITS + 1;
    return strspn(name, DIGITS) == RANDOM_DIGITS && !name[RANDOM_DIGITS];
}

bool is_expired(struct fs *fs, const char *name, const struct fs_attr *attr)
{
    uint64_t renewed = strtoull(name + strlen(PREFIX), NULL, 16);
    uint64_t now = host_time() / MILLISECOND;
    if (attr)
        renewed = MAX(renewed, milliseconds_of(attr->ctime));
    return now > renewed && now - renewed > orphans_of(fs)->options.expire_after / MILLISECOND;
}

static bool is_refusal(int result)
{
    return result == -EACCES || result == -EPERM;
}

/*
 * The users to act as, in turn, while the source refuses: whoever removed the file may since have
 * lost the right to. Only those who have had to do with it are tried, since root may be squashed.
 */
static const struct fs_cred *user_to_try(const struct object *orphan, unsigned turn, int result)
{
    const struct fs_cred *users[] = {&orphan->remover, &orphan->mover, &orphan->opener};
    return is_refusal(result) && turn < ARRAY_LEN(users) ? users[turn] : NULL;
}

int orphan_move(struct fs *fs, struct object *orphan, const struct fs_cred *cred,
                const struct fs_handle *dir)
{
    struct hidden_name name = hidden_name_new();
    struct object *home = orphan->home;
    int result = -EACCES;
    orphan_record_next(fs, orphan, cred ?: &orphan->remover, dir, &name);
    if (cred)
        result = NEXT(fs, rename, cred, &home->handle, orphan->name.text, dir, name.text, 0);
    const struct fs_cred *user;
    for (unsigned turn = 0; (user = user_to_try(orphan, turn, result)); turn++)
        result = NEXT(fs, rename, user, &home->handle, orphan->name.text, dir, name.text, 0);
    if (orphan_record_outcome(fs, orphan, result) < 0)
        return result;

    if (cred)
        orphan->mover = *cred;
    orphan->name = name;
    orphan->home = object_get(fs, dir);
    object_put(fs, home);
    return 0;
}

void orphan_disown(struct fs *fs, struct object *orphan)
{
    shelf_drop(&orphans_of(fs)->shelf, &orphan->place);
    list_remove(&orphan->among_orphans);
    object_put(fs, orphan->home);
    orphan->home = NULL;
    if (list_empty(&orphans_of(fs)->all))
        waitq_wake_all(&orphans_of(fs)->renewer_rest);
}

int orphan_remove(struct fs *fs, struct object *orphan)
{
    int result = -EACCES;
    const struct fs_cred *user;
    for (unsigned turn = 0; (user = user_to_try(orphan, turn, result)); turn++)
        result = NEXT(fs, unlink, user, &orphan->home->handle, orphan->name.text);
    if (!result)
        orphan_disown(fs, orphan);
    return result;
}

void orphans_visit(struct fs *fs, const struct fs_handle *home,
                   void (*visit)(struct fs *fs, struct object *orphan, void *arg), void *arg)
{
    struct orphans *orphans = orphans_of(fs);
    AUTO_FREE struct object **chosen =
        must_calloc(orphans->objects.count + 1, sizeof(struct object *));
    size_t count = 0;
    list_for_each (struct object, orphan, &orphans->all, among_orphans) {
        if (!home || fs_handle_equal(&orphan->home->handle, home))
            chosen[count++] = object_get(fs, &orphan->handle);
    }
    for (size_t i = 0; i < count; i++) {
        object_lock(chosen[i]);
        if (chosen[i]->home)
            visit(fs, chosen[i], arg);
        object_unlock(chosen[i]);
        object_put(fs, chosen[i]);
    }
}

/* Moves the file's ctime on, as its owner or as one who may write it. */
static YIELDS int touch(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle)
{
    struct fs_attr attr;
    int result = NEXT(fs, getattr, cred, handle, NULL, &attr);
    if (result < 0)
        return result;
    struct fs_change change = {
        .set = FS_SET_ATIME, .atime = attr.atime, .mtime.tv_nsec = UTIME_NOW};
    if (fs->features & FS_LACKS_POSIX_TIMES) {
        if (attr.nlink > 1) /* a new mtime would show under its other names */
            return 0;
        change.set = FS_SET_MTIME;
    }
    result = NEXT(fs, setattr, cred, handle, NULL, &change, &attr);
    change.set |= FS_SET_MTIME;
    change.atime = change.mtime;
    return is_refusal(result) ? NEXT(fs, setattr, cred, handle, NULL, &change, &attr) : result;
}

static YIELDS void renew(struct fs *fs, struct object *orphan, void *unused)
{
    /* The name is out of reach once another daemon has moved it, to remove the directory. */
    int result = orphan_move(fs, orphan, NULL, &orphan->home->handle) < 0 ? -EACCES : 0;
    if (fs->features & FS_LACKS_POSIX_TIMES) /* a rename may leave ctime as it was */
        result = -EACCES;
    const struct fs_cred *user;
    for (unsigned turn = 0; (user = user_to_try(orphan, turn, result)); turn++)
        result = touch(fs, user, &orphan->handle);
}

static void run_renewer(void *fs)
{
    struct orphans *orphans = orphans_of(fs);
    while (!list_empty(&orphans->all)) {
        uint64_t due = loop_now() + orphans->options.renew_every;
        while (!list_empty(&orphans->all) &&
               waitq_wait_until(&orphans->renewer_rest, due, "the time to renew orphans"))
            continue;
        orphans_visit(fs, NULL, renew, NULL);
    }
}

void orphan_adopt(struct fs *fs, struct object *object, const struct fs_cred *cred,
                  const struct fs_handle *dir, const struct hidden_name *name)
{
    struct orphans *orphans = orphans_of(fs);
    object->home = object_get(fs, dir);
    object->name = *name;
    object->remover = object->mover = *cred;
    list_append(&orphans->all, &object->among_orphans);
    if (!orphans->renewer.running)
        coro_group_spawn(&orphans->renewer, run_renewer, fs);
}
