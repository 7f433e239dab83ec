/*
 * Open files and locks, from one process to the next.
 *
 * The next process opens each file again through its own stack of layers, and takes each lock
 * again. A back end that can has kept both standing at the server, and only has to recognise them.
 * Whatever cannot be found (finding.c) fails alone.
 */
#include "daemon/fuse/internal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

enum {
    AT_ONCE = 32
};

VAULT_RECORD(struct file_record, 104);

void record_file(struct session *session, struct open_file *file)
{
    struct file_record record = {
        .id = file->id,
        .node = file->node->id,
        .cred = file->cred,
        .access = (uint16_t)file->access,
        .directory = file->directory,
        .direct = file->direct,
        .broken = file->broken,
        .lost_write = file->lost_write,
    };
    shelf_put(&session->files.shelf, &file->place, &record);
}

/* --- All files, several at a time --- */

struct sweep {
    struct session *session;
    YIELDS void (*visit)(struct sweep *sweep, struct open_file *file);
    uint32_t cursor;
    bool by_descriptor; /* the next process gets those that are kept */
    char *unfit;        /* the path of a file that fails a check */
};

static YIELDS void run_sweeper(void *arg)
{
    struct sweep *sweep = arg;
    for (struct open_file *file; (file = files_next(&sweep->session->files, &sweep->cursor));)
        sweep->visit(sweep, file);
}

static YIELDS void sweep_files(struct sweep *sweep)
{
    struct coro_group group = {0};
    for (uint32_t i = 0; i < MIN(sweep->session->files.count, AT_ONCE); i++)
        coro_group_spawn(&group, run_sweeper, sweep);
    coro_group_wait(&group, "the guest's open files");
}

/* --- Inheriting --- */

static void give_up_file(struct session *session, struct open_file *file, int result,
                         const char *what)
{
    AUTO_FREE char *path = nodes_path(&session->nodes, file->node);
    if (log_within_limit(&session->close_errors, session->options.name))
        log_warn("%s: cannot %s %s again: %s; the guest gets errors until it closes the file",
                 session->options.name, what, path, strerror(-result));
    file->broken = result == -ESTALE ? -ESTALE : -EIO;
    record_file(session, file);
}

static YIELDS int open_as(struct session *session, struct open_file *file,
                          const struct fs_cred *cred)
{
    const struct fs_handle *handle = &file->node->handle;
    struct fs_file *opened;
    struct fs_attr attr;

    int result = file->directory ? FS(session, opendir, cred, handle, &opened)
                                 : FS(session, open, cred, handle, file->access, &attr, &opened);
    if (result == 0)
        file->file = opened;
    return result;
}

static YIELDS void open_again(struct sweep *sweep, struct open_file *file)
{
    struct session *session = sweep->session;

    if (file->broken)
        return;
    bool found = find_open_file(session, file, false) || find_kept_file(session, file);
    int result = found ? open_as(session, file, &file->cred) : -ESTALE;
    /* Its mode may have changed since, which takes no rights from an open file. */
    if (result == -EACCES)
        result = open_as(session, file, &(struct fs_cred){0});
    if (result < 0)
        give_up_file(session, file, result, "open");
    else
        find_hidden_name(session, file);
    /* Put on record what a replay of logged writes has lost, before another crash forgets it. */
    if (result == 0 && (file->access & FS_WRITE) && (session->fs->features & FS_DEFERS_WRITES) &&
        (result = FS(session, flush, file->file)) < 0) {
        file->lost_write = result;
        record_file(session, file);
    }
}

static YIELDS void lock_again(struct sweep *sweep, struct open_file *file)
{
    struct session *session = sweep->session;

    for (const struct held_lock *held = NULL;
         !file->broken && (held = lock_table_next(&session->locks, file->node->id, held));) {
        int result = held->file == file ? FS(session, lock, file->file, &held->range) : 0;
        if (result < 0 && !held->leaving)
            give_up_file(session, file, result, "lock");
    }
}

int error_or_none(int64_t code)
{
    return code <= 0 && code > -EHWPOISON ? (int)code : -EIO;
}

static bool list_file(struct session *session, uint32_t place, const struct file_record *record)
{
    if (record->cred.group_count > FS_GROUPS_MAX)
        return false;
    struct node *node = nodes_hold(&session->nodes, record->node);
    struct open_file *file = node ? files_reserve_again(&session->files, record->id) : NULL;
    if (!file) {
        if (node)
            nodes_release(&session->nodes, node);
        return false;
    }
    file->place = place;
    file->node = node;
    file->cred = record->cred;
    file->access = record->access & (FS_READ | FS_WRITE) ?: FS_READ;
    file->directory = record->directory;
    file->direct = record->direct;
    file->broken = error_or_none(record->broken);
    file->lost_write = error_or_none(record->lost_write);
    if (!file->directory)
        count_open(file, 1);
    return true;
}

static void list_lock(struct session *session, const struct lock_record *record)
{
    struct open_file *file = files_find(&session->files, record->file);
    const struct fs_lock *range = &record->range;

    if (!file || file->directory || file->broken)
        return;
    if (!serves_locks(session) || (range->type != F_RDLCK && range->type != F_WRLCK) ||
        range->start > range->end || range->end > FS_OFFSET_MAX ||
        session->locks.ranges.count >= 2 * (size_t)LOCK_TABLE_MAX) {
        give_up_file(session, file, -ENOLCK, "lock");
        return;
    }
    lock_table_apply(&session->locks, &(struct held_lock){.node = file->node->id,
                                                          .range = *range,
                                                          .pid = record->pid,
                                                          .leaving = record->leaving,
                                                          .file = file});
}

/* Each lock gets a new record before its old one goes, and the new ones must not be met again. */
static void list_locks(struct session *session)
{
    struct shelf *shelf = &session->locks.shelf;
    AUTO_FREE uint32_t *places = must_calloc((size_t)shelf->count + 1, sizeof(*places));
    struct lock_record record;
    size_t count = 0;

    for (uint32_t place = 0; shelf_next(shelf, &place, &record);)
        places[count++] = place;
    for (size_t i = 0; i < count; i++) {
        shelf_next(shelf, &(uint32_t){places[i] - 1}, &record);
        list_lock(session, &record);
        shelf_reject(shelf, places[i]);
    }
}

void inherit_files(struct session *session)
{
    struct file_record record;

    for (uint32_t place = 0; shelf_next(&session->files.shelf, &place, &record);) {
        if (!list_file(session, place, &record))
            shelf_reject(&session->files.shelf, place);
    }
    files_mend(&session->files);
    sweep_files(&(struct sweep){session, open_again});
    list_locks(session);
    sweep_files(&(struct sweep){session, lock_again});
}

/* --- Parting --- */

static YIELDS void check_file(struct sweep *sweep, struct open_file *file)
{
    struct session *session = sweep->session;

    if (sweep->unfit || file->broken)
        return;
    file->users++;
    bool found = find_open_file(session, file, true) ||
                 (sweep->by_descriptor && find_kept_file(session, file));
    if (!found && !sweep->unfit)
        sweep->unfit = nodes_path(&session->nodes, file->node);
    put_file(file);
}

int session_check_parting(struct session *session, bool same_vault, struct error *error)
{
    bool by_descriptor = same_vault && (session->fs->features & FS_KEEPS_DESCRIPTORS);
    struct sweep sweep = {session, check_file, .by_descriptor = by_descriptor};

    coro_mutex_lock(&session->mounting, "the last mount to end");
    sweep_files(&sweep);
    coro_mutex_unlock(&session->mounting);

    AUTO_FREE char *path = sweep.unfit;
    if (path)
        return error_set(error, -EBUSY,
                         "the guest has %.200s open, which could not be found again: it has been "
                         "removed, or moved by another client; close it",
                         path);
    if (session->locks.ranges.count && !(session->fs->features & FS_HANDS_OVER_LOCKS) &&
        (!by_descriptor || session->vault->kept.refused))
        return error_set(error, -EBUSY,
                         "the guest holds a lock, which on this source another client could take "
                         "meanwhile; release it, or serve the share with --local-locks");
    return 0;
}

static YIELDS void leave_file(struct sweep *sweep, struct open_file *file)
{
    struct session *session = sweep->session;

    for (const struct held_lock *held = NULL;
         (held = lock_table_next(&session->locks, file->node->id, held));) {
        struct fs_lock unlock = held->range;
        unlock.type = F_UNLCK;
        if (held->file == file)
            FS(session, lock, file->file, &unlock);
    }
    if (file->file && file->directory) {
        FS(session, closedir, file->file);
    } else if (file->file) {
        int result = FS(session, close, file->file);
        file->lost_write = file->lost_write ?: file->access & FS_WRITE ? result : 0;
        record_file(session, file);
    }
}

void leave_files(struct session *session)
{
    uint32_t cursor = 0;

    redo_stop(session);
    sweep_files(&(struct sweep){session, leave_file});
    for (struct open_file *file; (file = files_next(&session->files, &cursor));) {
        file->place = 0;
        files_free(&session->files, file);
    }
}
