/*
 * Opening and closing, and with that close-to-open consistency.
 *
 * An open must show whatever another client wrote before its close. The reply to OPEN can drop the
 * guest's pages, but cannot correct the size that it remembers. So when an open finds the file
 * changed, it answers ESTALE: the guest's kernel then looks the path up afresh and opens once more,
 * unseen by the program. It does that only once, so a thread that has been told ESTALE, for
 * whatever reason, is not told it again just for this, about the file that its path then leads to.
 */
#include "core/log.h"
#include "core/loop.h"
#include "core/timer.h"
#include "daemon/fuse/internal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define OPEN_FOR_EXEC 0x20 /* the kernel's FMODE_EXEC, which it leaves among the flags */
#define RETRY_PATIENCE (10 * SECOND)

/* Within this time of a change, a second one may leave the change attribute as it is. */
#define FINE_CLOCK_TICK (20 * MILLISECOND)
#define COARSE_CLOCK_TICK (2 * SECOND)

static struct retry *find_retry(struct session *session, uint32_t pid)
{
    for (struct retry *retry = session->record->retries;
         retry < session->record->retries + RETRIES_TRACKED; retry++) {
        if (retry->since && retry->pid == pid)
            return retry;
    }
    return NULL;
}

/* Returns false if there is no room to remember it. */
bool expect_retry(struct session *session, const struct fuse_in_header *header)
{
    struct retry *retry = find_retry(session, header->pid);
    if (!retry) {
        retry = &session->record->retries[0];
        for (size_t i = 1; i < RETRIES_TRACKED; i++)
            retry = session->record->retries[i].since < retry->since ? &session->record->retries[i]
                                                                     : retry;
        if (retry->since && loop_now() - retry->since < RETRY_PATIENCE)
            return false;
    }
    *retry = (struct retry){.since = loop_now(), .stale = header->nodeid, .pid = header->pid};
    return true;
}

void follow_retry(struct session *session, uint32_t pid, const struct node *found)
{
    struct retry *retry = S_ISREG(found->mode) ? find_retry(session, pid) : NULL;
    if (retry && !retry->found)
        retry->found = found->id;
}

/* Whether this is the second try. A NULL `node` stands for one that is yet to be made. */
static bool take_retry(struct request *request, const struct node *node)
{
    struct retry *retry = find_retry(request->session, request->message.header.pid);
    bool second = retry && (!node || node->id == retry->stale || node->id == retry->found);

    request->progress->chance = request->progress->chance ?: 1U + second;
    vault_order();
    if (retry)
        retry->since = 0;
    return request->progress->chance > 1;
}

static bool guest_is_behind(const struct session *session, const struct node *node,
                            const struct fs_attr *attr)
{
    if (!session->options.attr_timeout)
        return false;
    /* After its own write the guest asks for the times again, but appends at the size it knows. */
    return attr->size != node->size ||
           (attr->change != node->change && !(node->flags & NODE_WRITTEN));
}

static bool changed_just_now(const struct fs_attr *attr)
{
    double age =
        (double)host_time() - (double)attr->ctime.tv_sec * SECOND - (double)attr->ctime.tv_nsec;
    return age < (double)(attr->ctime.tv_nsec ? FINE_CLOCK_TICK : COARSE_CLOCK_TICK);
}

/*
 * O_DIRECT is about twice as fast when it skips the guest's page cache logic altogether. But a
 * write of that kind leaves cached pages stale, so it is never mixed with cached opens of one file:
 * whichever came first decides.
 */
static bool bypasses_cache(const struct session *session, const struct node *node, uint32_t flags)
{
    return session->options.cache == GUEST_CACHE_NEVER || node->direct_writers ||
           ((flags & O_DIRECT) && !node->cached_opens);
}

void count_open(const struct open_file *file, int step)
{
    if (!file->direct)
        file->node->cached_opens += (uint32_t)step;
    else if (file->access & FS_WRITE)
        file->node->direct_writers += (uint32_t)step;
}

static uint32_t choose_caching(struct open_file *file, const struct fs_attr *attr)
{
    const struct node *node = file->node;

    if (file->direct)
        return FOPEN_DIRECT_IO | FOPEN_PARALLEL_DIRECT_WRITES;
    if ((node->flags & NODE_PAGES_KNOWN) && node->pages_change == attr->change)
        return FOPEN_KEEP_CACHE;
    file->drops_pages = !changed_just_now(attr);
    return 0;
}

/*
 * The guest drops its pages some time after our reply, and until then a second open must not keep
 * them. A read through the file shows that the time has passed.
 */
void note_pages_dropped(struct open_file *file)
{
    file->drops_pages = false;
    file->node->pages_change = file->opened_change;
    file->node->flags |= NODE_PAGES_KNOWN;
}

static unsigned access_for(uint32_t flags)
{
    uint32_t mode = flags & O_ACCMODE;
    return (mode != O_WRONLY ? FS_READ : 0) | (mode != O_RDONLY ? FS_WRITE : 0);
}

static struct open_file *reserve_file(struct request *request, unsigned access)
{
    struct session *session = request->session;
    undo_open(request);
    struct open_file *file = files_reserve(&session->files);
    if (!file) {
        over_limit(session, "open files", session->files.limit, "--max-open-files");
        return NULL;
    }
    file->cred = request->cred;
    file->access = access;
    /* No later process may give this id to another file, which undo_open would then close. */
    session->record->file_serial = session->files.serial;
    vault_order();
    request->progress->value = file->id;
    return file;
}

static int abandon_file(struct session *session, struct open_file *file, int result)
{
    if (file->file)
        FS(session, close, file->file);
    files_free(&session->files, file);
    return result;
}

/* A file must be closed before the reference to its handle goes. */
static int give_up_entry(struct session *session, struct open_file *file,
                         const struct fs_entry *entry, int result)
{
    if (file->file)
        FS(session, close, file->file);
    file->file = NULL;
    FS(session, forget, &entry->handle);
    return result;
}

static struct fuse_open_out hand_over(struct session *session, struct open_file *file,
                                      struct node *node, uint32_t flags, const struct fs_attr *attr)
{
    file->node = nodes_hold(&session->nodes, node->id);
    file->size_known_until = loop_now() + session->options.attr_timeout;
    file->size_known_epoch = session->lock_epoch;
    file->opened_size = attr->size;
    file->opened_change = attr->change;
    file->direct = bypasses_cache(session, node, flags);
    count_open(file, 1);
    record_file(session, file);

    struct fuse_open_out out = {.fh = file->id, .open_flags = choose_caching(file, attr)};
    /* FLUSH is also how the guest releases a process's locks. */
    if (!(file->access & FS_WRITE) && !serves_locks(session))
        out.open_flags |= FOPEN_NOFLUSH;
    return out;
}

/* Where the mode gives no cause for a refusal, it came from an ACL or a policy, and stands. */
static bool runs_without_being_readable(uint32_t mode)
{
    return mode & ~(mode >> 2) & (S_IXUSR | S_IXGRP | S_IXOTH);
}

static int open_source(struct request *request, struct open_file *file, struct fs_attr *attr)
{
    struct session *session = request->session;
    const struct fs_handle *handle = &request->node->handle;
    struct fs_file *opened;

    int result = FS(session, open, &file->cred, handle, file->access, attr, &opened);
    /* A program can be executable without being readable; the guest's kernel has to read it. */
    if (result == -EACCES && (request->message.arg.open.flags & OPEN_FOR_EXEC) &&
        file->access == FS_READ && runs_without_being_readable(request->node->mode)) {
        file->cred = (struct fs_cred){0};
        result = FS(session, open, &file->cred, handle, file->access, attr, &opened);
    }
    if (result == 0)
        file->file = opened;
    return result;
}

int serve_open(struct request *request)
{
    struct session *session = request->session;
    struct node *node = request->node;
    const struct fuse_in_header *header = &request->message.header;
    uint32_t flags = request->message.arg.open.flags;
    bool last_chance = take_retry(request, node);
    struct fs_attr attr;

    if (!S_ISREG(node->mode))
        return S_ISDIR(node->mode) ? -EISDIR : -EINVAL;
    struct open_file *file = reserve_file(request, access_for(flags));
    if (!file)
        return -ENFILE;

    int result = open_source(request, file, &attr);
    if (result < 0)
        return abandon_file(session, file, result);
    if (!last_chance && guest_is_behind(session, node, &attr) && expect_retry(session, header))
        return abandon_file(session, file, -ESTALE);

    struct fuse_open_out out = hand_over(session, file, node, flags, &attr);
    return reply_with(request, &out, sizeof(out));
}

/* For a file that an earlier try has made. Its maker may open it, whatever its mode. */
static int open_made(struct request *request, struct open_file *file, struct fs_entry *entry)
{
    struct session *session = request->session;
    const struct fs_handle *handle = &entry->handle;
    struct fs_change change = {.set = FS_SET_MODE, .mode = S_IRUSR | S_IWUSR};
    uint32_t mode = entry->attr.mode & ALLPERMS;
    struct fs_file *opened;
    struct fs_attr attr;

    int result = FS(session, open, &file->cred, handle, file->access, &attr, &opened);
    if (result == -EACCES && !FS(session, setattr, &file->cred, handle, NULL, &change, &attr)) {
        result = FS(session, open, &file->cred, handle, file->access, &attr, &opened);
        change.mode = mode;
        FS(session, setattr, &file->cred, handle, NULL, &change, &entry->attr);
    }
    if (result == 0)
        file->file = opened;
    return result < 0 ? give_up_entry(session, file, entry, result) : 0;
}

static int create_source(struct request *request, struct open_file *file, struct fs_entry *entry)
{
    struct session *session = request->session;
    const struct fuse_create_in *in = &request->message.arg.create;
    const struct fs_handle *dir = &request->node->handle;
    const char *name = request->message.name;
    bool last_chance = take_retry(request, NULL);
    struct fs_file *opened;

    struct fs_new made = {.mode = S_IFREG | (in->mode & ALLPERMS)};
    bool again = begin_effect(request);
    int result = FS(session, create, &file->cred, dir, name, in->mode & ALLPERMS, file->access,
                    entry, &opened);
    if (result == 0)
        file->file = opened;
    else if (result == -EEXIST && again && find_made(request, &made, entry) == 0)
        result = open_made(request, file, entry);
    if (end_effect(request, result) != -EEXIST || (in->flags & O_EXCL))
        return result;

    /* Another client made it since the guest looked. Best that the guest opens it the usual way. */
    if (!last_chance && expect_retry(session, &request->message.header))
        return -ESTALE;
    result = FS(session, lookup, &file->cred, dir, name, entry);
    if (result < 0)
        return result;
    file->cred.group_count = 0; /* the guest has checked nothing against this file's mode */
    result = S_ISREG(entry->attr.mode) ? 0 : S_ISDIR(entry->attr.mode) ? -EISDIR : -EEXIST;
    if (result == 0)
        result =
            FS(session, open, &file->cred, &entry->handle, file->access, &entry->attr, &opened);
    if (result == 0)
        file->file = opened;
    if (result == 0 && (in->flags & O_TRUNC))
        result = FS(session, setattr, &file->cred, &entry->handle, NULL,
                    &(struct fs_change){.set = FS_SET_SIZE}, &entry->attr);
    return result < 0 ? give_up_entry(session, file, entry, result) : 0;
}

int serve_create(struct request *request)
{
    struct session *session = request->session;
    uint32_t flags = request->message.arg.create.flags;
    struct fs_entry entry;

    if (room_for_node(session) < 0)
        return -ENFILE;
    struct open_file *file = reserve_file(request, access_for(flags));
    if (!file)
        return -ENFILE;

    int result = create_source(request, file, &entry);
    if (result < 0)
        return abandon_file(session, file, result);
    struct node *node = nodes_remember(&session->nodes, &entry);
    if (!node)
        return abandon_file(session, file, give_up_entry(session, file, &entry, -ENFILE));
    nodes_label(&session->nodes, node, request->node, request->message.name);

    struct {
        struct fuse_entry_out entry;
        struct fuse_open_out open;
    } out;
    out.entry = tell_entry(session, node, &entry.attr);
    out.open = hand_over(session, file, node, flags, &entry.attr);
    return reply_with(request, &out, sizeof(out));
}

int serve_opendir(struct request *request)
{
    struct session *session = request->session;
    struct open_file *dir = reserve_file(request, FS_READ);
    if (!dir)
        return -ENFILE;

    int result = FS(session, opendir, &dir->cred, &request->node->handle, &dir->file);
    if (result < 0) {
        files_free(&session->files, dir);
        return result;
    }
    dir->directory = true;
    dir->node = nodes_hold(&session->nodes, request->node->id);
    record_file(session, dir);
    return reply_with(request, &(struct fuse_open_out){.fh = dir->id},
                      sizeof(struct fuse_open_out));
}

int serve_flush(struct request *request)
{
    struct open_file *file = request->file;
    uint64_t mark = redo_mark(request->session);
    int flushed = 0;

    if (file->access & FS_WRITE)
        flushed = confirm_writes(request, mark, FS(request->session, flush, file->file));
    int released =
        release_owner_locks(request->session, file, request->message.arg.flush.lock_owner);
    return flushed < 0 ? flushed : released;
}

static void await_users(struct open_file *file)
{
    while (file->users)
        waitq_wait(&file->unused, "the file's other requests");
}

void close_file(struct session *session, struct open_file *file)
{
    file->closing = true;
    if (!file->directory)
        count_open(file, -1);
    if (file->users)
        wake_lock_waits(session);
    await_users(file);
    if (file->access & FS_WRITE)
        redo_sync(session, file->node);
    await_users(file);

    int result = 0;
    if (file->file && file->directory) {
        FS(session, closedir, file->file);
    } else if (file->file) {
        release_file_locks(session, file);
        result = FS(session, close, file->file) ?: file->lost_write;
    }
    /* The guest ignores an error in RELEASE, so the log is the only place for it. */
    if (result < 0 && (file->access & FS_WRITE)) {
        AUTO_FREE char *path = nodes_path(&session->nodes, file->node);
        if (log_within_limit(&session->close_errors, session->options.name))
            log_error("%s: cannot close %s, and its last writes may be lost: %s",
                      session->options.name, path, strerror(-result));
        session->lost_write = result;
    }
    nodes_release(&session->nodes, file->node);
    files_free(&session->files, file);
}

int serve_release(struct request *request)
{
    struct open_file *file = request->file;
    if (!file) /* an earlier try has closed it */
        return 0;
    begin_effect(request);
    request->file = NULL;
    put_file(file);
    close_file(request->session, file);
    return 0;
}
