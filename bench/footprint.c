#include "bench/footprint.h"

#include "guest-driver/virtiofs.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define WALK_MAX_DEPTH 2048 /* more than any path can name */

struct session {
    struct virtiofs *fs;
    struct footprint *footprint;
    uint64_t started;
    unsigned depth;
};

static int begin(struct session *session, const char *socket_path, uint64_t patience,
                 struct error *error)
{
    struct driver_options options = {
        .patience = patience,
        .regions = 1,
        .queues = 1,
        .queue_size = 1024,
        .indirect = true,
        .event_index = true,
    };
    int result = virtiofs_open(socket_path, &options, &session->fs, error);
    if (result < 0)
        return result;
    *session->footprint = (struct footprint){.before = peer_measure(session->fs->driver->peer)};
    session->started = now_ns();
    return 0;
}

static int end(struct session *session, int result, struct error *error)
{
    struct footprint *footprint = session->footprint;

    footprint->elapsed = now_ns() - session->started;
    footprint->after = peer_measure(session->fs->driver->peer);
    virtiofs_close(session->fs);
    if (result < 0)
        return error_set(error, result, "cannot list the share: %s", strerror(-result));
    if (!footprint->after.has_cpu || !footprint->after.has_memory)
        return error_set(error, -EACCES,
                         "cannot see the daemon in /proc; run as root, outside any container");
    return 0;
}

int footprint_idle(const char *socket_path, uint64_t patience, uint64_t duration,
                   struct footprint *out, struct error *error)
{
    struct session session = {.footprint = out};
    int result = begin(&session, socket_path, patience, error);
    if (result < 0)
        return result;
    nanosleep(&(struct timespec){(time_t)(duration / SECOND), (long)(duration % SECOND)}, NULL);
    return end(&session, 0, error);
}

static int visit(void *arg, const char *name, const struct fuse_entry_out *entry)
{
    struct session *session = arg;

    session->footprint->entries++;
    if (!S_ISDIR(entry->attr.mode))
        return 0;
    if (session->depth == WALK_MAX_DEPTH)
        return -ELOOP;
    session->depth++;
    int result = virtiofs_list(session->fs, entry->nodeid, visit, session);
    session->depth--;
    return result;
}

int footprint_walk(const char *socket_path, uint64_t patience, struct footprint *out,
                   struct error *error)
{
    struct session session = {.footprint = out};
    int result = begin(&session, socket_path, patience, error);
    if (result < 0)
        return result;
    return end(&session, virtiofs_list(session.fs, FUSE_ROOT_ID, visit, &session), error);
}
