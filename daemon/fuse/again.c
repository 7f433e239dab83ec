/*
 * Serving a request a second time, when the process died before the guest had the reply.
 *
 * Most requests can simply be repeated. A change to a name cannot, and the source no longer says
 * whether it was made, so the name is looked at. The guest looks a name up before it changes it,
 * and keeps the directory locked. So an object that it knows was there before the request, and one
 * that it does not know has come since.
 */
#include "daemon/fuse/internal.h"

#include <string.h>
#include <sys/stat.h>

bool begin_effect(struct request *request)
{
    bool again = request->progress->stage != STAGE_UNTOUCHED;
    if (!again)
        request->progress->stage = STAGE_BEGUN;
    vault_order();
    return again;
}

int end_effect(struct request *request, int result)
{
    request->progress->stage = result < 0 ? STAGE_UNTOUCHED : STAGE_DONE;
    vault_order();
    return result;
}

static YIELDS bool looks_new(struct request *request, const struct fs_new *made,
                             const struct fs_entry *found)
{
    struct session *session = request->session;
    char target[FS_TARGET_MAX + 1];

    if (nodes_find_entry(&session->nodes, found) || ((found->attr.mode ^ made->mode) & S_IFMT))
        return false;
    if (S_ISLNK(made->mode))
        return FS(session, readlink, &request->cred, &found->handle, target) >= 0 &&
               !strcmp(target, made->target);
    return !S_ISREG(made->mode) || !found->attr.size;
}

int find_made(struct request *request, const struct fs_new *made, struct fs_entry *out)
{
    struct session *session = request->session;
    struct fs_attr attr;

    if (FS(session, lookup, &request->cred, &request->node->handle, request->message.name, out) < 0)
        return -EEXIST;
    if (request->progress->stage == STAGE_DONE)
        return 0;
    if (!looks_new(request, made, out)) {
        FS(session, forget, &out->handle);
        return -EEXIST;
    }
    /* NFSv3 makes a file in two steps, and the second gives it its mode and times. */
    struct fs_change rest = {.set = FS_SET_MODE | FS_SET_ATIME | FS_SET_MTIME,
                             .mode = made->mode & ALLPERMS,
                             .atime.tv_nsec = UTIME_NOW,
                             .mtime.tv_nsec = UTIME_NOW};
    if (S_ISREG(made->mode) &&
        FS(session, setattr, &request->cred, &out->handle, NULL, &rest, &attr) == 0)
        out->attr = attr;
    return 0;
}

bool name_is_gone(struct request *request)
{
    struct session *session = request->session;
    struct fs_entry found;

    if (request->progress->stage == STAGE_DONE)
        return true;
    int result =
        FS(session, lookup, &request->cred, &request->node->handle, request->message.name, &found);
    if (result < 0)
        return result == -ENOENT;
    bool known = nodes_find_entry(&session->nodes, &found);
    FS(session, forget, &found.handle);
    return !known;
}

void undo_open(struct request *request)
{
    uint64_t id = request->progress->value;
    struct open_file *file = id ? files_find(&request->session->files, id) : NULL;
    if (file)
        close_file(request->session, file);
}
