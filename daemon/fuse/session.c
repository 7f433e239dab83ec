/* The way of each request to its handler. */
#include "core/log.h"
#include "core/loop.h"
#include "core/tally.h"
#include "daemon/fuse/internal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Timing a request's stages reads the clock ten times. A prime falls in step with no workload. */
#define TIMED_ONE_IN 31

/* What a request must name before its handler runs. */
enum need {
    NEED_NOTHING,
    NEED_MOUNT,
    NEED_NODE,
    NEED_DIRECTORY,
    NEED_OPEN_FILE,
    NEED_OPEN_DIRECTORY,
};

static int serve_interrupt(struct request *request)
{
    list_for_each (struct request, other, &request->session->requests, link)
        other->interrupted |= other->message.header.unique == request->message.arg.interrupt.unique;
    wake_lock_waits(request->session);
    return 0;
}

static const struct operation {
    handler *serve;
    enum need need;
} operations[FUSE_OPCODES] = {
    [FUSE_INIT] = {serve_init, NEED_NOTHING},
    [FUSE_DESTROY] = {serve_destroy, NEED_NOTHING},
    [FUSE_INTERRUPT] = {serve_interrupt, NEED_MOUNT},
    [FUSE_LOOKUP] = {serve_lookup, NEED_DIRECTORY},
    [FUSE_FORGET] = {serve_forget, NEED_MOUNT},
    [FUSE_BATCH_FORGET] = {serve_batch_forget, NEED_MOUNT},
    [FUSE_GETATTR] = {serve_getattr, NEED_NODE},
    [FUSE_SETATTR] = {serve_setattr, NEED_NODE},
    [FUSE_READLINK] = {serve_readlink, NEED_NODE},
    [FUSE_STATFS] = {serve_statfs, NEED_NODE},
    [FUSE_SYMLINK] = {serve_symlink, NEED_DIRECTORY},
    [FUSE_MKNOD] = {serve_mknod, NEED_DIRECTORY},
    [FUSE_MKDIR] = {serve_mkdir, NEED_DIRECTORY},
    [FUSE_LINK] = {serve_link, NEED_DIRECTORY},
    [FUSE_UNLINK] = {serve_unlink, NEED_DIRECTORY},
    [FUSE_RMDIR] = {serve_rmdir, NEED_DIRECTORY},
    [FUSE_RENAME] = {serve_rename, NEED_DIRECTORY},
    [FUSE_RENAME2] = {serve_rename, NEED_DIRECTORY},
    [FUSE_CREATE] = {serve_create, NEED_DIRECTORY},
    [FUSE_OPEN] = {serve_open, NEED_NODE},
    [FUSE_READ] = {serve_read, NEED_OPEN_FILE},
    [FUSE_WRITE] = {serve_write, NEED_OPEN_FILE},
    [FUSE_FLUSH] = {serve_flush, NEED_OPEN_FILE},
    [FUSE_FSYNC] = {serve_fsync, NEED_OPEN_FILE},
    [FUSE_SYNCFS] = {serve_syncfs, NEED_MOUNT},
    [FUSE_RELEASE] = {serve_release, NEED_OPEN_FILE},
    [FUSE_FALLOCATE] = {serve_fallocate, NEED_OPEN_FILE},
    [FUSE_LSEEK] = {serve_lseek, NEED_OPEN_FILE},
    [FUSE_COPY_FILE_RANGE] = {serve_copy, NEED_OPEN_FILE},
    [FUSE_OPENDIR] = {serve_opendir, NEED_DIRECTORY},
    [FUSE_READDIR] = {serve_readdir, NEED_OPEN_DIRECTORY},
    [FUSE_READDIRPLUS] = {serve_readdir, NEED_OPEN_DIRECTORY},
    [FUSE_FSYNCDIR] = {serve_fsyncdir, NEED_OPEN_DIRECTORY},
    [FUSE_RELEASEDIR] = {serve_release, NEED_OPEN_DIRECTORY},
    [FUSE_GETLK] = {serve_getlk, NEED_OPEN_FILE},
    [FUSE_SETLK] = {serve_setlk, NEED_OPEN_FILE},
    [FUSE_SETLKW] = {serve_setlk, NEED_OPEN_FILE},
    [FUSE_GETXATTR] = {serve_getxattr, NEED_NODE},
    [FUSE_SETXATTR] = {serve_setxattr, NEED_NODE},
    [FUSE_LISTXATTR] = {serve_listxattr, NEED_NODE},
    [FUSE_REMOVEXATTR] = {serve_removexattr, NEED_NODE},
};

static int hold_targets(struct request *request, enum need need)
{
    struct session *session = request->session;
    const struct fuse_in_header *header = &request->message.header;
    uint64_t node_id = header->nodeid;

    if (need == NEED_MOUNT)
        return 0;
    if (need == NEED_OPEN_FILE || need == NEED_OPEN_DIRECTORY) {
        request->file = get_file(session, request->message.arg.fh, need == NEED_OPEN_DIRECTORY);
        bool releasing = header->opcode == FUSE_RELEASE || header->opcode == FUSE_RELEASEDIR;
        if (!request->file)
            return releasing && request->progress->stage ? 0 : -EBADF;
        if (request->file->broken && !releasing)
            return request->file->broken;
        node_id = request->file->node->id;
    }
    request->node = nodes_hold(&session->nodes, node_id);
    if (!request->node)
        return -ESTALE;
    if (need == NEED_DIRECTORY && !S_ISDIR(request->node->mode))
        return -ENOTDIR;

    request->cred = (struct fs_cred){.uid = header->uid, .gid = header->gid};
    add_group_if_useful(&request->cred, request->node->mode, request->node->gid);
    bool unbound = (request->node->flags & NODE_UNBOUND) && !request->file;
    return unbound ? bind_node(session, request->node, &request->cred) : 0;
}

static int await_records(struct request *request)
{
    struct session *session = request->session;

    for (uint64_t resets = session->reset_count; session->expecting;) {
        if (session->closing || resets != session->reset_count)
            return -EIO;
        if (session->pausing)
            return put_off(request);
        waitq_wait(&session->attached, "the source to be reached");
    }
    return 0;
}

/* These give back what the guest holds, or wait for its other processes: no limit delays them. */
static bool is_unlimited(uint32_t opcode)
{
    return opcode == FUSE_INTERRUPT || opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET ||
           opcode == FUSE_FLUSH || opcode == FUSE_RELEASE || opcode == FUSE_RELEASEDIR ||
           opcode == FUSE_SETLK || opcode == FUSE_SETLKW;
}

static bool await_turn(struct throttle *throttle, uint32_t opcode, size_t bytes)
{
    TIMED_AS(TIMED_QUEUE);
    if (!is_unlimited(opcode) && !throttle_pace(throttle, bytes))
        return false;
    if (bytes)
        throttle_take_turn(throttle, bytes);
    return true;
}

static int serve_in_turn(struct request *request, handler *serve)
{
    struct throttle *throttle = &request->session->throttle;
    const struct fuse_message *message = &request->message;
    uint32_t opcode = message->header.opcode;
    size_t bytes = opcode == FUSE_READ    ? MIN(message->arg.read.size, FS_IO_MAX)
                   : opcode == FUSE_WRITE ? MIN(message->arg.write.size, FS_IO_MAX)
                                          : 0;

    if (!await_turn(throttle, opcode, bytes))
        return request->session->record->mounted ? put_off(request) : -EIO;
    if (!bytes)
        return serve(request);
    int result = serve(request);
    throttle_end_turn(throttle, bytes);
    if (result >= 0)
        tally.data_bytes += opcode == FUSE_READ ? (size_t)result : bytes;
    if (opcode == FUSE_READ)
        throttle_refund(throttle, bytes - (size_t)MAX(result, 0));
    return result;
}

static int dispatch(struct request *request)
{
    struct session *session = request->session;
    const struct operation *operation = &operations[request->message.header.opcode];

    int result = await_records(request);
    if (result < 0)
        return result;
    if (operation->need == NEED_NOTHING)
        return operation->serve(request);
    if (!session->record->mounted)
        return -EIO;

    session->busy++;
    result = hold_targets(request, operation->need);
    if (result == 0)
        result = serve_in_turn(request, operation->serve);
    if (request->file)
        put_file(request->file);
    if (request->node)
        nodes_release(&session->nodes, request->node);
    if (!--session->busy && !session->record->mounted)
        waitq_wake_all(&session->idle);
    return result;
}

/* Errors that are just answers, as "no such name" is, do not count. */
static bool is_failure(int result)
{
    return result == -EIO || result == -ENOSPC || result == -EDQUOT || result == -EBADF ||
           result == -ENFILE || result == -ENOLCK || result == -ENOMEM || result == -EBADMSG;
}

void session_serve(struct session *session, struct request *request, struct fuse_out_header *reply)
{
    const struct fuse_in_header *header = &request->message.header;
    struct progress unrecorded = {0};

    request->progress = request->progress ?: &unrecorded;
    request->put_off = false;
    request->session = session;
    request->coro = coro_self();
    request->started = loop_now();
    request->interrupted = false;
    request->node = NULL;
    request->file = NULL;
    request->timed_until = 0;

    struct stopwatch watch;
    bool timed = !session->until_timed--;
    if (timed) {
        session->until_timed = TIMED_ONE_IN - 1;
        stopwatch_start(&watch, request->started);
    }
    int result = fuse_decode(request->in, request->out->size, &request->message);
    if (result == 0) {
        list_append(&session->requests, &request->link);
        result = dispatch(request);
        list_remove(&request->link);
    }
    if (timed && (request->put_off || header->opcode == FUSE_SETLKW))
        stopwatch_stop(&watch, NULL);
    else if (timed)
        request->timed_until = stopwatch_stop(&watch, &session->counters.costs.stages);
    if (request->progress == &unrecorded)
        request->progress = NULL;
    if (request->put_off)
        return;
    log_debug("%s node %#" PRIx64 " %s: %d", fuse_opcode_name(header->opcode), header->nodeid,
              request->message.name ?: "", result);

    session->counters.requests++;
    tally.requests++;
    session->counters.errors += is_failure(result);
    if (header->opcode != FUSE_SETLKW)
        histogram_add(&session->latency, now_ns() - request->started);
    if (result == -ESTALE && operations[header->opcode].need != NEED_OPEN_FILE)
        expect_retry(session, header);
    *reply = (struct fuse_out_header){.unique = header->unique, .error = MIN(result, 0)};
    if (fuse_opcode_has_reply(header->opcode))
        reply->len = (uint32_t)(sizeof(*reply) + (size_t)MAX(result, 0));
}

struct session_counters session_counters(const struct session *session)
{
    struct session_counters counters = session->counters;
    counters.latency_p50 = histogram_percentile(&session->latency, 50);
    counters.latency_p99 = histogram_percentile(&session->latency, 99);
    counters.latency = &session->latency;
    counters.inodes = session->nodes.count;
    counters.open_files = session->files.count;
    counters.locks = (uint32_t)session->locks.ranges.count;
    counters.mounted = session->record->mounted;
    return counters;
}

struct session_costs *session_costs(struct session *session)
{
    return &session->counters.costs;
}

static char *path_of(const struct request *request)
{
    const struct fuse_message *message = &request->message;
    if (!request->node)
        return must_strdup("/");

    AUTO_FREE char *path = nodes_path(&request->session->nodes, request->node);
    if (operations[message->header.opcode].need != NEED_DIRECTORY || !message->name)
        return must_strdup(path);
    return must_printf("%s/%s", strcmp(path, "/") ? path : "", message->name);
}

void session_report(struct session *session,
                    void (*report)(const struct request_report *request, void *arg), void *arg)
{
    list_for_each (struct request, request, &session->requests, link) {
        const struct node *node = request->node;
        uint32_t opcode = request->message.header.opcode;
        AUTO_FREE char *path = path_of(request);
        struct request_report line = {
            .operation = fuse_opcode_name(opcode),
            .path = path,
            .waiting_for = coro_waiting_for(request->coro) ?: "its turn to run",
            .inode = node ? inode_number(&session->inode_numbers, node->fsid, node->fileid) : 0,
            .age = loop_now() - request->started,
            .for_lock = opcode == FUSE_SETLKW,
        };
        report(&line, arg);
    }
}
