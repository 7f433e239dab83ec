/* What an object is like, and changes to that. */
#include "daemon/fuse/internal.h"

#include <sys/stat.h>

enum {
    STATFS_BLOCK = 4096
};

/* Adopts the open file that a GETATTR or SETATTR names. A directory's handle is of no use here. */
static int use_file(struct request *request, uint64_t id)
{
    if (!S_ISREG(request->node->mode))
        return 0;
    request->file = get_file(request->session, id, false);
    return request->file && request->file->node == request->node ? 0 : -EBADF;
}

static struct fs_file *file_of(const struct request *request)
{
    return request->file ? request->file->file : NULL;
}

static int reply_with_attr(struct request *request, const struct fs_attr *attr)
{
    struct fuse_attr_out out = tell_attr(request->session, request->node, attr);
    return reply_with(request, &out, sizeof(out));
}

/*
 * After each change to a directory, the guest asks for its attributes to check the next access. It
 * may keep those that the change brought for what is left of their time.
 */
static bool recall_directory(struct request *request, struct fuse_attr_out *out)
{
    struct session *session = request->session;
    uint64_t timeout = session->options.attr_timeout, age = timeout;
    struct fs_attr attr;

    if (!S_ISDIR(request->node->mode) ||
        !fs_recall(session->fs, &request->cred, &request->node->handle, &age, &attr))
        return false;
    *out = tell_attr(session, request->node, &attr);
    out->attr_valid = (timeout - age) / SECOND;
    out->attr_valid_nsec = (uint32_t)((timeout - age) % SECOND);
    return true;
}

int serve_getattr(struct request *request)
{
    const struct fuse_getattr_in *in = &request->message.arg.getattr;
    struct fuse_attr_out recalled;
    struct fs_attr attr;

    if (recall_directory(request, &recalled))
        return reply_with(request, &recalled, sizeof(recalled));
    int result = in->getattr_flags & FUSE_GETATTR_FH ? use_file(request, in->fh) : 0;
    if (result == 0)
        result = FS(request->session, getattr, &request->cred, &request->node->handle,
                    file_of(request), &attr);
    return result < 0 ? result : reply_with_attr(request, &attr);
}

/* Set-group-id without group execute grants nothing, and stays. */
static uint32_t privileges_in(uint32_t mode)
{
    if (!S_ISREG(mode))
        return 0;
    return (mode & S_ISUID) | (mode & S_IXGRP ? mode & S_ISGID : 0);
}

/*
 * Only the owner may change a mode, so this acts as the owner. A source that still refuses, as one
 * that squashes root does, sees the caller as unprivileged and clears the bits by itself.
 */
static int clear_privileges(struct session *session, const struct node *node, struct fs_attr *attr)
{
    if (!privileges_in(attr->mode))
        return 0;
    struct fs_cred owner = {.uid = attr->uid, .gid = attr->gid};
    struct fs_change change = {.set = FS_SET_MODE,
                               .mode = attr->mode & ALLPERMS & ~privileges_in(attr->mode)};
    struct fs_attr after;
    int result = FS(session, setattr, &owner, &node->handle, NULL, &change, &after);
    if (result == 0)
        *attr = after;
    return result == -EPERM || result == -EACCES ? 0 : result;
}

int drop_setuid(struct request *request, struct open_file *file)
{
    struct node *node = file->node;
    struct fs_attr attr;

    if (!privileges_in(node->mode))
        return 0;
    int result = FS(request->session, getattr, &file->cred, &node->handle, file->file, &attr);
    if (result == 0)
        result = clear_privileges(request->session, node, &attr);
    if (result == 0)
        node->mode = attr.mode;
    return result;
}

static int check_truncate(const struct request *request)
{
    if (!S_ISREG(request->node->mode))
        return S_ISDIR(request->node->mode) ? -EISDIR : -EINVAL;
    return 0;
}

int serve_setattr(struct request *request)
{
    const struct fuse_setattr_in *in = &request->message.arg.setattr;
    struct session *session = request->session;
    struct node *node = request->node;
    struct fs_change change;
    struct fs_attr attr;

    int result = fuse_decode_change(in, &change);
    if (result == 0 && (in->valid & FATTR_FH))
        result = use_file(request, in->fh);
    if (result == 0 && (change.set & FS_SET_SIZE))
        result = check_truncate(request);
    if (result < 0)
        return result;

    /* The guest lets only members give a file to a group, or make it set-group-id. */
    if (change.set & FS_SET_GID)
        add_group(&request->cred, change.gid);
    if ((change.set & FS_SET_MODE) && (change.mode & S_ISGID))
        add_group(&request->cred, node->gid);

    /* open(O_RDONLY | O_TRUNC) truncates by the caller's rights, not the open file's. */
    struct fs_file *file =
        request->file && (request->file->access & FS_WRITE) ? file_of(request) : NULL;
    if (change.set & (FS_SET_SIZE | FS_SET_MTIME))
        redo_sync(session, node);
    if (change.set)
        result = FS(session, setattr, &request->cred, &node->handle, file, &change, &attr);
    else
        result = FS(session, getattr, &request->cred, &node->handle, file, &attr);
    if (result == 0 && (in->valid & FATTR_KILL_SUIDGID))
        result = clear_privileges(session, node, &attr);
    return result < 0 ? result : reply_with_attr(request, &attr);
}

int serve_readlink(struct request *request)
{
    char target[FS_TARGET_MAX + 1];
    if (!S_ISLNK(request->node->mode))
        return -EINVAL;
    int length = FS(request->session, readlink, &request->cred, &request->node->handle, target);
    return length < 0 ? length : reply_with(request, target, (size_t)length);
}

int serve_statfs(struct request *request)
{
    struct fs_space space;
    int result = FS(request->session, statfs, &request->cred, &request->node->handle, &space);
    if (result < 0)
        return result;

    struct fuse_statfs_out out = {{
        .blocks = space.total_bytes / STATFS_BLOCK,
        .bfree = space.free_bytes / STATFS_BLOCK,
        .bavail = space.available_bytes / STATFS_BLOCK,
        .files = space.total_files,
        .ffree = space.free_files,
        .bsize = STATFS_BLOCK,
        .frsize = STATFS_BLOCK,
        .namelen = MIN(space.name_max, FS_NAME_MAX),
    }};
    return reply_with(request, &out, sizeof(out));
}
