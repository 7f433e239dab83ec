/* A session's life: it gets a file system, may hand it on or lose it, and gets another. */
#include "daemon/fuse/internal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

VAULT_RECORD(struct session_record, 4104);

struct session *session_new(const struct session_options *options, struct vault *vault)
{
    struct session *session = must_calloc(1, sizeof(*session));
    session->options = *options;
    session->vault = vault;
    session->record = vault_map_record(vault, VAULT_SESSION, sizeof(*session->record));
    session->files.limit = options->max_open_files;
    list_init(&session->requests);
    list_init(&session->lock_waits);
    throttle_init(&session->throttle, options->limits);
    return session;
}

void session_on_demand(struct session *session, int (*summon)(void *arg), void *arg)
{
    session->summon = summon;
    session->summon_arg = arg;
}

void session_expect_records(struct session *session)
{
    session->expecting = true;
}

bool session_is_ready(const struct session *session)
{
    return !session->expecting;
}

static YIELDS void resume(struct session *session)
{
    /* The times may be another host's. */
    for (size_t i = 0; i < RETRIES_TRACKED; i++)
        session->record->retries[i].since = session->record->retries[i].since ? now_ns() : 0;
    session->files.serial = session->record->file_serial;

    coro_mutex_lock(&session->mounting, "the last mount to end");
    inherit_files(session);
    redo_resume(session);
    vault_resumed(session->vault);
    /* The guest may have gone while nobody could close its files. */
    if (!session->record->mounted)
        end_mount(session);
    session->expecting = false;
    coro_mutex_unlock(&session->mounting);
}

int session_attach(struct session *session, struct fs *fs, struct error *error)
{
    struct vault *vault = session->vault;
    struct fs_cred cred;
    struct fs_entry root;

    if (session_check_terms(&session->options, fs, error) < 0)
        return -EINVAL;
    fs_cred_of_process(&cred);
    int result = fs->ops->root(fs, &cred, &root);
    if (result < 0)
        return error_set(error, result, "cannot read the source's top directory: %s",
                         strerror(-result));
    if (nodes_init(&session->nodes, fs, &root, session->options.max_inodes, vault) < 0)
        return error_set(error, -ENOMEM, "cannot reserve memory for %u inodes; lower --max-inodes",
                         session->options.max_inodes);
    session->fs = fs;
    inode_numbers_init(&session->inode_numbers, root.attr.fsid, vault);
    shelf_open(&session->files.shelf, vault, VAULT_FILES, sizeof(struct file_record));
    shelf_open(&session->locks.shelf, vault, VAULT_LOCKS, sizeof(struct lock_record));
    redo_open(session);
    if (session->expecting)
        resume(session);
    waitq_wake_all(&session->attached);
    return 0;
}

void session_pause(struct session *session, bool pausing)
{
    session->pausing = pausing;
    wake_lock_waits(session);
    if (pausing)
        throttle_cancel(&session->throttle);
    waitq_wake_all(&session->attached);
}

void session_begin_closing(struct session *session)
{
    session->closing = true;
    session->lost_write = 0;
    waitq_wake_all(&session->attached);
}

static YIELDS void let_go(struct session *session)
{
    redo_close(session);
    if (session->fs)
        nodes_destroy(&session->nodes);
    files_destroy(&session->files);
    lock_table_destroy(&session->locks);
    inode_numbers_destroy(&session->inode_numbers);
    session->fs = NULL;
}

void session_part(struct session *session)
{
    coro_group_wait(&session->resets, "the guest's files to close");
    session->expecting = true;
    leave_files(session);
    let_go(session);
}

int session_detach(struct session *session)
{
    /* Writes that nobody has taken over may never have become stable. */
    int result = session->expecting && (vault_size(session->vault, VAULT_WRITERS) ||
                                        vault_size(session->vault, VAULT_REDO) ||
                                        vault_size(session->vault, VAULT_DRAFTS))
                     ? -EIO
                     : 0;

    session_reset(session);
    coro_group_wait(&session->resets, "the guest's files to close");
    if (session->fs)
        result = FS(session, syncfs) ?: session->lost_write;
    let_go(session);
    session->expecting = false;
    session->lost_write = 0;
    memset(session->record, 0, sizeof(*session->record));
    vault_clear(session->vault, VAULT_NODES, VAULT_LOCKS);
    return result;
}

int session_free(struct session *session)
{
    int result = session_detach(session);
    throttle_destroy(&session->throttle);
    munmap(session->record, sizeof(*session->record));
    free(session);
    return result;
}
