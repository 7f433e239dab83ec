/*
 * Warms the cache for a guest that has just arrived: first with the files that it has open, then
 * with those that it has read. One read at a time, so that the guest's own come first.
 */
#include "core/timer.h"
#include "daemon/fuse/internal.h"

#include <stdlib.h>
#include <sys/stat.h>

enum {
    NODES_PER_TURN = 4096
};

struct warming {
    struct session *session;
    uint64_t budget;
    uint8_t data[FS_IO_MAX];
};

static bool goes_on(const struct warming *warming)
{
    const struct session *session = warming->session;
    return warming->budget && session->record->mounted && !session->pausing && !session->closing;
}

static YIELDS void warm_node(struct warming *warming, struct node *node, struct fs_cred cred)
{
    struct session *session = warming->session;
    struct fs_file *file;
    struct fs_attr attr;

    if (bind_node(session, node, &cred) < 0 ||
        FS(session, open, &cred, &node->handle, FS_READ | FS_KEEP, &attr, &file) < 0)
        return;
    for (uint64_t offset = 0; offset < attr.size && goes_on(warming); offset += FS_IO_MAX) {
        ssize_t count = FS(session, read, file, &FS_BUF_FLAT(warming->data, FS_IO_MAX), offset);
        if (count <= 0)
            break;
        warming->budget -= MIN(warming->budget, (uint64_t)count);
        coro_sleep(0, "its turn"); /* a hit does not yield */
    }
    FS(session, close, file);
}

static YIELDS void warm_open_files(struct warming *warming)
{
    struct session *session = warming->session;
    const struct open_file *file;

    for (uint32_t cursor = 0; goes_on(warming) && (file = files_next(&session->files, &cursor));) {
        if (file->directory || file->broken || !(file->access & FS_READ))
            continue;
        struct node *node = nodes_hold(&session->nodes, file->node->id);
        warm_node(warming, node, file->cred);
        nodes_release(&session->nodes, node);
    }
}

static YIELDS void warm_read_files(struct warming *warming)
{
    struct nodes *nodes = &warming->session->nodes;
    struct node *node;

    for (uint32_t cursor = 0; goes_on(warming) && (node = nodes_hold_next(nodes, &cursor));) {
        if (S_ISREG(node->mode) && (node->flags & NODE_PAGES_KNOWN) && node->holds == 1)
            warm_node(warming, node, (struct fs_cred){0});
        nodes_release(nodes, node);
        if (cursor % NODES_PER_TURN == 0)
            coro_sleep(0, "its turn");
    }
}

static YIELDS void warm(void *arg)
{
    AUTO_FREE struct warming *warming = arg;
    struct session *session = warming->session;

    warm_open_files(warming);
    warm_read_files(warming);
    if (!--session->busy)
        waitq_wake_all(&session->idle);
}

void session_warm(struct session *session, uint64_t budget)
{
    struct warming *warming = must_calloc(1, sizeof(*warming));

    warming->session = session;
    warming->budget = budget;
    session->busy++;
    coro_group_spawn(&session->resets, warm, warming);
}
