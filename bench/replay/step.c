/*
 * Does one step. Every handle comes from the scratch folder, every name has been checked, and no
 * operation follows a symlink, so nothing here can reach a file outside that folder. Everything
 * belongs to the user who replays, and keeps that user's rights, whatever the trace set.
 */
#include "bench/replay/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define STAMP_EVERY (4 * KIB)
#define ALL_CHANGES (2 * FS_SET_MTIME - 1)

static void keep_entry(struct replay *replay, uint32_t object, const struct fs_entry *entry)
{
    if (object && !replay->handles[object].size)
        replay->handles[object] = entry->handle;
    else
        CALL(replay, forget, &entry->handle);
}

int step_make(struct replay *replay, const struct fs_handle *dir, const char *name, uint32_t type,
              uint64_t size, struct fs_entry *out)
{
    char target[FS_TARGET_MAX + 1];
    size_t length = MAX(1, MIN(size, FS_TARGET_MAX));

    memset(target, 'x', length);
    target[length] = '\0';
    return CALL_AS(replay, make, dir, name,
                   &(struct fs_new){.mode = type | (S_ISLNK(type) ? 0777 : 0700),
                                    .target = S_ISLNK(type) ? target : NULL},
                   out);
}

ssize_t step_write(struct lane *lane, struct fs_file *file, uint64_t offset, size_t size,
                   unsigned flags)
{
    struct replay *replay = lane->replay;

    if (size > lane->data_size || !lane->data) {
        lane->data = memcpy(must_realloc(lane->data, size), replay->noise, size);
        lane->data_size = size;
    }
    for (size_t at = 0; at + sizeof(replay->stamps) <= size; at += STAMP_EVERY) {
        replay->stamps++;
        memcpy(lane->data + at, &replay->stamps, sizeof(replay->stamps));
    }
    return CALL(replay, write, file, &FS_BUF_FLAT(lane->data, size), offset, flags);
}

static int64_t transfer(struct lane *lane, const struct step *step, struct fs_file *file)
{
    uint64_t done = 0;
    for (;;) {
        size_t size = MIN(step->size - done, FS_IO_MAX);
        ssize_t moved = step->action == ACTION_WRITE
                            ? step_write(lane, file, step->offset + done, size,
                                         step->flags & TRACE_STABLE ? FS_WRITE_STABLE : 0)
                            : CALL(lane->replay, read, file,
                                   &FS_BUF_FLAT(lane->replay->scrap, size), step->offset + done);
        if (moved < 0)
            return moved;
        done += (uint64_t)moved;
        if (done == step->size || (size_t)moved < size)
            return (int64_t)done;
    }
}

static int64_t copy(struct replay *replay, const struct step *step, struct fs_file *from)
{
    struct fs_file *to = replay->files[step->to_file].file;
    int64_t moved, done = 0;

    if (!to)
        return -EBADF;
    do {
        moved = CALL(replay, copy, from, step->offset + done, to, step->to_offset + done,
                     MIN(step->size - done, FS_OFFSET_MAX / 2));
        done += MAX(moved, 0);
    } while (moved > 0 && (uint64_t)done < step->count && !replay_must_stop(replay));
    return moved < 0 ? moved : done;
}

static int change(struct replay *replay, const struct step *step, const struct fs_handle *handle,
                  unsigned set)
{
    struct fs_attr attr;
    struct fs_change change = {.set = set,
                               .mode = (step->mode & ACCESSPERMS) | S_IRWXU,
                               .uid = replay->folder.attr.uid,
                               .gid = replay->folder.attr.gid,
                               .size = step->offset,
                               .atime.tv_nsec = UTIME_NOW,
                               .mtime.tv_nsec = UTIME_NOW};
    return CALL_AS(replay, setattr, handle, NULL, &change, &attr);
}

static int open_file(struct replay *replay, const struct step *step, const struct fs_handle *handle)
{
    unsigned access = step->file ? replay->plan->files.at[step->file].access : FS_READ | FS_WRITE;
    const char *name = replay_name(replay, step->name);
    struct fs_entry entry = {*handle};
    struct fs_file *file = NULL;
    int result = 0;

    if (step->creates)
        result = CALL_AS(replay, create, handle, name, 0600, access, &entry, &file);
    else if (step->name)
        result = CALL_AS(replay, lookup, handle, name, &entry);
    if (result < 0)
        return result;
    if (!step->creates)
        result = CALL_AS(replay, open, &entry.handle, access, &entry.attr, &file);
    if (result < 0)
        file = NULL;
    if (file && (step->detail & FS_SET_SIZE) && entry.attr.size != step->offset)
        result = change(replay, step, &entry.handle, FS_SET_SIZE);

    /* If the name led elsewhere than the plan has it, nothing holds that object for the file. */
    const struct fs_handle *kept = &replay->handles[step->name ? step->found : step->object];
    if (step->file && (!kept->size || fs_handle_equal(kept, &entry.handle)))
        replay->files[step->file].file = file;
    else if (file)
        CALL(replay, close, file);
    if (step->name)
        keep_entry(replay, step->found, &entry);
    return result;
}

static int open_directory(struct replay *replay, const struct step *step,
                          const struct fs_handle *handle)
{
    struct fs_file *dir;
    int result = CALL_AS(replay, opendir, handle, &dir);
    if (result == 0 && step->file)
        replay->files[step->file].file = dir;
    else if (result == 0)
        CALL(replay, closedir, dir);
    return result;
}

int step_close(struct replay *replay, uint32_t file)
{
    struct replay_file open = replay->files[file];

    replay->files[file] = (struct replay_file){0};
    for (size_t i = 0; i < open.lock_owners.count; i++)
        CALL(replay, lock, open.file,
             &(struct fs_lock){open.lock_owners.at[i], 0, FS_OFFSET_MAX, F_UNLCK});
    free(open.lock_owners.at);
    if (replay->plan->files.at[file].access)
        return CALL(replay, close, open.file);
    CALL(replay, closedir, open.file);
    return 0;
}

static int lock(struct replay *replay, const struct step *step, struct replay_file *open)
{
    uint64_t room = FS_OFFSET_MAX - step->offset;
    struct fs_lock range = {step->owner, step->offset, step->offset + MIN(step->size - 1, room),
                            step->flags & TRACE_FOR_WRITE  ? F_WRLCK
                            : step->flags & TRACE_FOR_READ ? F_RDLCK
                                                           : F_UNLCK};
    if (step->action == ACTION_TEST_LOCK)
        return CALL(replay, test_lock, open->file, &range) ?: range.type == F_UNLCK ? 0 : -EAGAIN;

    int result = CALL(replay, lock, open->file, &range);
    size_t at = 0;
    while (at < open->lock_owners.count && open->lock_owners.at[at] != range.owner)
        at++;
    if (at == open->lock_owners.count && result == 0 && range.type != F_UNLCK)
        *array_add(&open->lock_owners) = range.owner;
    else if (at < open->lock_owners.count && range.type == F_UNLCK && !range.start &&
             range.end == FS_OFFSET_MAX)
        open->lock_owners.at[at] = open->lock_owners.at[--open->lock_owners.count];
    return result;
}

struct page {
    struct fs_listing listing;
    struct replay *replay;
    struct replay_file *dir;
    unsigned taken;
};

static bool take_entry(struct fs_listing *listing, const struct fs_dirent *dirent)
{
    struct page *page = container_of(listing, struct page, listing);
    if (page->taken == listing->wanted)
        return false;
    page->taken++;
    page->dir->cookie = dirent->cookie;
    if (dirent->entry)
        CALL(page->replay, forget, &dirent->entry->handle);
    return true;
}

/* Cookies mean nothing on another server: a listing starts at the top, or goes on from the last. */
static int list(struct replay *replay, const struct step *step, struct replay_file *dir)
{
    dir->cookie = step->offset ? dir->cookie : 0;
    struct page page = {{dir->cookie, (unsigned)MIN(MAX(step->count, 1), UINT16_MAX),
                         step->op == TRACE_READDIRPLUS, take_entry},
                        replay,
                        dir};
    return CALL(replay, readdir, dir->file, &page.listing);
}

static int64_t run_on_file(struct lane *lane, const struct step *step)
{
    struct replay *replay = lane->replay;
    struct replay_file *open = &replay->files[step->file];
    int mode = (int)step->detail;

    if (!open->file)
        return -EBADF;
    switch (step->action) {
    case ACTION_CLOSE:
        return step_close(replay, step->file);
    case ACTION_READ:
    case ACTION_WRITE:
        return transfer(lane, step, open->file);
    case ACTION_FLUSH:
        return CALL(replay, flush, open->file);
    case ACTION_FSYNC:
        return CALL(replay, fsync, open->file, step->detail ? FS_SYNC_DATA : 0);
    case ACTION_FALLOCATE:
        return CALL(replay, fallocate, open->file, mode, step->offset, step->size);
    case ACTION_SEEK:
        return CALL(replay, seek, open->file, step->offset, mode == SEEK_DATA ? mode : SEEK_HOLE);
    case ACTION_COPY:
        return copy(replay, step, open->file);
    case ACTION_READDIR:
        return list(replay, step, open);
    case ACTION_FSYNCDIR:
        return CALL(replay, fsyncdir, open->file);
    default:
        return lock(replay, step, open);
    }
}

static int run_on_name(struct replay *replay, const struct step *step, const struct fs_handle *dir)
{
    const char *name = replay_name(replay, step->name);
    const struct fs_handle *other = &replay->handles[step->other];
    struct fs_entry entry;

    if (step->action == ACTION_LINK)
        return CALL_AS(replay, link, other, dir, name, &entry.attr);
    if (step->action == ACTION_RENAME)
        return CALL_AS(replay, rename, dir, name, other, replay_name(replay, step->name2),
                       step->detail & (RENAME_NOREPLACE | RENAME_EXCHANGE));
    if (step->action == ACTION_REMOVE) {
        /* NFSv4 has one operation for both. */
        bool directory =
            step->op == TRACE_RMDIR ||
            (S_ISDIR(replay->plan->objects.at[step->found].type) && step->error != EISDIR);
        return directory ? CALL_AS(replay, rmdir, dir, name) : CALL_AS(replay, unlink, dir, name);
    }
    int result = step->action == ACTION_MAKE
                     ? step_make(replay, dir, name, step->mode, step->size, &entry)
                     : CALL_AS(replay, lookup, dir, name, &entry);
    if (result == 0)
        keep_entry(replay, step->found, &entry);
    return result;
}

int64_t step_run(struct lane *lane, const struct step *step)
{
    struct replay *replay = lane->replay;
    const struct fs_handle *handle = &replay->handles[step->object];
    const char *name = replay_name(replay, step->name);
    size_t size = MIN(step->size, FS_XATTR_MAX);

    if (step->action == ACTION_SYNCFS)
        return CALL(replay, syncfs);
    if (!handle->size || (step->other && !replay->handles[step->other].size))
        return -ESTALE; /* an earlier step failed to make it */

    switch (step->action) {
    case ACTION_LOOKUP:
    case ACTION_MAKE:
    case ACTION_LINK:
    case ACTION_REMOVE:
    case ACTION_RENAME:
        return run_on_name(replay, step, handle);
    case ACTION_GETATTR:
        return CALL_AS(replay, getattr, handle, NULL, &(struct fs_attr){0});
    case ACTION_SETATTR:
        return change(replay, step, handle, step->detail & ALL_CHANGES);
    case ACTION_READLINK:
        return CALL_AS(replay, readlink, handle, (char *)replay->scrap);
    case ACTION_STATFS:
        return CALL_AS(replay, statfs, handle, &(struct fs_space){0});
    case ACTION_OPEN:
        return open_file(replay, step, handle);
    case ACTION_OPENDIR:
        return open_directory(replay, step, handle);
    case ACTION_GETXATTR:
        return CALL_AS(replay, getxattr, handle, name, replay->scrap, size);
    case ACTION_SETXATTR:
        return CALL_AS(replay, setxattr, handle, name, replay->noise, size,
                       (int)step->detail & (XATTR_CREATE | XATTR_REPLACE));
    case ACTION_LISTXATTR:
        return CALL_AS(replay, listxattr, handle, (char *)replay->scrap, size ? FS_XATTR_MAX : 0);
    case ACTION_REMOVEXATTR:
        return CALL_AS(replay, removexattr, handle, name);
    default:
        return run_on_file(lane, step);
    }
}
