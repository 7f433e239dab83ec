#include "bench/footprint.h"

#include "core/hash.h"
#include "guest-driver/virtiofs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define WALK_MAX_DEPTH 2048   /* more than any path can name */
#define READ_SIZE (128 * KIB) /* a guest's readahead */

struct session {
    struct virtiofs *fs;
    struct footprint *footprint;
    uint64_t started;
    unsigned depth;
    uint8_t *data; /* if the walk reads files */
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
        return error_set(error, result, "cannot %s the share: %s", session->data ? "read" : "list",
                         strerror(-result));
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

static int read_file(struct session *session, const struct fuse_entry_out *entry)
{
    struct virtiofs_file file;
    ssize_t count = 1;

    int result = virtiofs_open_file(session->fs, entry->nodeid, O_RDONLY, &file);
    if (result < 0)
        return result;
    for (uint64_t offset = 0; offset < entry->attr.size; offset += (uint64_t)count) {
        count = virtiofs_read(session->fs, &file, session->data, READ_SIZE, offset);
        if (count <= 0)
            break;
        session->footprint->bytes += (uint64_t)count;
        session->footprint->checksum += hash_stable(session->data, (size_t)count, offset);
    }
    result = virtiofs_close_file(session->fs, &file);
    return count < 0 ? (int)count : result;
}

static int visit(void *arg, const char *name, const struct fuse_entry_out *entry)
{
    struct session *session = arg;

    session->footprint->entries++;
    if (session->data && S_ISREG(entry->attr.mode))
        return read_file(session, entry);
    if (!S_ISDIR(entry->attr.mode))
        return 0;
    if (session->depth == WALK_MAX_DEPTH)
        return -ELOOP;
    session->depth++;
    int result = virtiofs_list(session->fs, entry->nodeid, visit, session);
    session->depth--;
    return result;
}

static int walk(struct session *session, const char *socket_path, uint64_t patience,
                struct error *error)
{
    int result = begin(session, socket_path, patience, error);
    if (result < 0)
        return result;
    return end(session, virtiofs_list(session->fs, FUSE_ROOT_ID, visit, session), error);
}

int footprint_walk(const char *socket_path, uint64_t patience, struct footprint *out,
                   struct error *error)
{
    return walk(&(struct session){.footprint = out}, socket_path, patience, error);
}

int footprint_read(const char *socket_path, uint64_t patience, struct footprint *out,
                   struct error *error)
{
    AUTO_FREE uint8_t *data = must_calloc(1, READ_SIZE);
    return walk(&(struct session){.footprint = out, .data = data}, socket_path, patience, error);
}
