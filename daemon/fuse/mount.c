/*
 * A mount's beginning and end. A guest that reboots sends INIT with no DESTROY, and one that dies
 * sends neither, so all three ways end the old mount alike. A new mount begins only when the old
 * one's requests have ended: a write from before a reboot must not land after one from since.
 */
#include "core/log.h"
#include "daemon/fuse/internal.h"

#include <string.h>

enum {
    PAGE_SIZE_MIN = 4096,
    BACKGROUND_REQUESTS = 256, /* readahead and asynchronous direct I/O */
    CLOSERS = 32,
};

struct closing {
    struct session *session;
    uint32_t cursor;
};

static void close_files(void *arg)
{
    struct closing *closing = arg;
    for (struct open_file *file; (file = files_next(&closing->session->files, &closing->cursor));)
        close_file(closing->session, file);
}

void end_mount(struct session *session)
{
    session->record->mounted = false;
    wake_lock_waits(session);
    throttle_cancel(&session->throttle);
    while (session->busy)
        waitq_wait(&session->idle, "the last mount's requests to end");

    struct closing closing = {.session = session};
    struct coro_group closers = {0};
    for (uint32_t i = 0; i < MIN(session->files.count, CLOSERS); i++)
        coro_group_spawn(&closers, close_files, &closing);
    coro_group_wait(&closers, "the last mount's files to close");

    nodes_clear(&session->nodes);
    memset(session->record->retries, 0, sizeof(session->record->retries));
}

/*
 * Left out on purpose. WRITEBACK_CACHE: the guest would trust its own file sizes over the NAS's.
 * AUTO_INVAL_DATA: each of the guest's own writes would cost a GETATTR and its whole page cache.
 */
static uint64_t offered_features(const struct session *session)
{
    uint64_t features = FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_ASYNC_DIO | FUSE_PARALLEL_DIROPS |
                        FUSE_MAX_PAGES | FUSE_CACHE_SYMLINKS | FUSE_INIT_EXT |
                        FUSE_DIRECT_IO_ALLOW_MMAP |
                        FUSE_HANDLE_KILLPRIV_V2; /* spares a GETXATTR before every write */
    if (session->options.attr_timeout)
        features |= FUSE_DO_READDIRPLUS | FUSE_READDIRPLUS_AUTO;
    if (serves_locks(session))
        features |= (session->options.local_fcntl ? 0 : FUSE_POSIX_LOCKS) |
                    (session->options.local_flock ? 0 : FUSE_FLOCK_LOCKS);
    return features;
}

int session_check_terms(const struct session_options *terms, const struct fs *fs,
                        struct error *error)
{
    if (!terms->needs_locks || ((fs->features & FS_HAS_LOCKS) && !terms->local_locks))
        return 0;
    return error_set(error, -EINVAL, "cannot honour -o %s: %s %s locks stay inside the guest",
                     terms->needs_locks, terms->local_locks ? "with" : "over",
                     terms->local_locks ? "local-locks" : fs->protocol);
}

void session_set_terms(struct session *session, const struct session_options *terms)
{
    struct session_options *options = &session->options;
    options->cache = terms->cache;
    options->attr_timeout = terms->attr_timeout;
    options->negative_timeout = terms->negative_timeout;
    options->local_locks = terms->local_locks;
    options->local_flock = terms->local_flock;
    options->local_fcntl = terms->local_fcntl;
    options->no_xattrs = terms->no_xattrs;
}

int serve_init(struct request *request)
{
    struct session *session = request->session;
    const struct fuse_init_in *in = &request->message.arg.init;

    if (in->major != FUSE_KERNEL_VERSION || in->minor < FUSE_OLDEST_MINOR) {
        log_debug("%s: refused a mount with FUSE %u.%u", session->options.name, in->major,
                  in->minor);
        return -EPROTO;
    }

    uint64_t resets = session->reset_count;
    while (!session->fs && !session->closing && resets == session->reset_count) {
        int result = session->summon ? session->summon(session->summon_arg) : 0;
        if (result < 0)
            return result;
        if (session->pausing)
            return put_off(request);
        if (!session->fs && !session->closing && resets == session->reset_count)
            waitq_wait(&session->attached, "the source to be reached");
    }
    if (!session->fs || session->closing)
        return -EIO;

    coro_mutex_lock(&session->mounting, "the last mount to end");
    end_mount(session);
    session->record->mounted =
        resets == session->reset_count; /* else the guest has gone meanwhile */
    coro_mutex_unlock(&session->mounting);

    uint64_t asked = in->flags | (in->flags & FUSE_INIT_EXT ? (uint64_t)in->flags2 << 32 : 0);
    uint64_t features = asked & offered_features(session);
    struct fuse_init_out out = {
        .major = FUSE_KERNEL_VERSION,
        .minor = FUSE_OUR_MINOR,
        .max_readahead = in->max_readahead,
        .flags = (uint32_t)features,
        .flags2 = (uint32_t)(features >> 32),
        .max_background = BACKGROUND_REQUESTS,
        .congestion_threshold = BACKGROUND_REQUESTS * 3 / 4,
        .max_write = FS_IO_MAX,
        .max_pages = FS_IO_MAX / PAGE_SIZE_MIN,
        .time_gran = 1,
    };
    return reply_with(request, &out, sizeof(out));
}

int serve_destroy(struct request *request)
{
    struct session *session = request->session;
    coro_mutex_lock(&session->mounting, "the last mount to end");
    end_mount(session);
    coro_mutex_unlock(&session->mounting);
    return 0;
}

static void finish_reset(void *arg)
{
    struct session *session = arg;
    coro_mutex_lock(&session->mounting, "the last mount to end");
    if (!session->record->mounted)
        end_mount(session);
    coro_mutex_unlock(&session->mounting);
}

void session_reset(struct session *session)
{
    bool was_mounted = session->record->mounted;
    session->record->mounted = false;
    session->reset_count++;
    waitq_wake_all(&session->attached);
    if (was_mounted && !session->expecting)
        coro_group_spawn(&session->resets, finish_reset, session);
}
