/* Finding, making, moving and removing names. */
#include "daemon/fuse/internal.h"

#include <stdio.h>
#include <sys/stat.h>

static int reply_with_entry(struct request *request, const struct fs_entry *entry)
{
    struct node *node = remember(request, entry, request->message.name);
    if (!node)
        return -ENFILE;
    follow_retry(request->session, request->message.header.pid, node);
    struct fuse_entry_out out = tell_entry(request->session, node, &entry->attr);
    return reply_with(request, &out, sizeof(out));
}

int serve_lookup(struct request *request)
{
    struct session *session = request->session;
    uint64_t timeout = session->options.negative_timeout;
    struct fs_entry entry;

    int result =
        FS(session, lookup, &request->cred, &request->node->handle, request->message.name, &entry);
    if (result == -ENOENT && timeout) {
        struct fuse_entry_out none = {.entry_valid = timeout / SECOND,
                                      .entry_valid_nsec = (uint32_t)(timeout % SECOND)};
        return reply_with(request, &none, sizeof(none));
    }
    return result < 0 ? result : reply_with_entry(request, &entry);
}

int serve_forget(struct request *request)
{
    const struct fuse_message *message = &request->message;
    if (!begin_effect(request)) /* to forget too little only costs memory */
        nodes_forget(&request->session->nodes, message->header.nodeid, message->arg.forget.nlookup);
    return 0;
}

int serve_batch_forget(struct request *request)
{
    struct fuse_forget_one one;
    size_t count = MIN(request->message.arg.batch_forget.count, request->in->size / sizeof(one));
    if (begin_effect(request))
        return 0;
    for (size_t i = 0; i < count; i++) {
        fs_buf_get(request->in, i * sizeof(one), &one, sizeof(one));
        nodes_forget(&request->session->nodes, one.nodeid, one.nlookup);
    }
    return 0;
}

static int make(struct request *request, const struct fs_new *what)
{
    struct fs_entry entry;
    if (room_for_node(request->session) < 0)
        return -ENFILE;

    bool again = begin_effect(request);
    int result = FS(request->session, make, &request->cred, &request->node->handle,
                    request->message.name, what, &entry);
    if (result == -EEXIST && again)
        result = find_made(request, what, &entry);
    return end_effect(request, result) < 0 ? result : reply_with_entry(request, &entry);
}

int serve_mknod(struct request *request)
{
    const struct fuse_mknod_in *in = &request->message.arg.mknod;
    struct fs_new what = {.mode = in->mode & (S_IFMT | ALLPERMS)};

    if (S_ISCHR(what.mode) || S_ISBLK(what.mode))
        fuse_decode_device(in->rdev, &what);
    else if (!S_ISREG(what.mode) && !S_ISFIFO(what.mode) && !S_ISSOCK(what.mode))
        return -EINVAL;
    return make(request, &what);
}

int serve_mkdir(struct request *request)
{
    uint32_t mode = request->message.arg.mkdir.mode & ALLPERMS;
    return make(request, &(struct fs_new){.mode = S_IFDIR | mode});
}

int serve_symlink(struct request *request)
{
    return make(request,
                &(struct fs_new){.mode = S_IFLNK | ACCESSPERMS, .target = request->message.second});
}

static int find_link(struct request *request, const struct node *node, struct fs_attr *out)
{
    struct session *session = request->session;
    struct fs_entry found;

    if (FS(session, lookup, &request->cred, &request->node->handle, request->message.name, &found) <
        0)
        return -EEXIST;
    bool same = fs_handle_equal(&found.handle, &node->handle);
    FS(session, forget, &found.handle);
    *out = found.attr;
    return same ? 0 : -EEXIST;
}

static int link_node(struct request *request, struct node *node)
{
    struct session *session = request->session;
    struct fs_attr attr;

    if (S_ISDIR(node->mode))
        return -EPERM;
    add_group_if_useful(&request->cred, node->mode, node->gid);
    bool again = begin_effect(request);
    int result = FS(session, link, &request->cred, &node->handle, &request->node->handle,
                    request->message.name, &attr);
    if (result == -EEXIST && again)
        result = find_link(request, node, &attr);
    if (end_effect(request, result) < 0)
        return result;

    nodes_label(&session->nodes, node, request->node, request->message.name);
    node->lookups++;
    struct fuse_entry_out out = tell_entry(session, node, &attr);
    return reply_with(request, &out, sizeof(out));
}

int serve_link(struct request *request)
{
    struct nodes *nodes = &request->session->nodes;
    struct node *node = nodes_hold(nodes, request->message.arg.link.oldnodeid);
    if (!node)
        return -ESTALE;
    int result = bind_node(request->session, node, &request->cred) ?: link_node(request, node);
    nodes_release(nodes, node);
    return result;
}

int serve_unlink(struct request *request)
{
    if (begin_effect(request) && name_is_gone(request))
        return 0;
    return end_effect(request, FS(request->session, unlink, &request->cred, &request->node->handle,
                                  request->message.name));
}

int serve_rmdir(struct request *request)
{
    if (begin_effect(request) && name_is_gone(request))
        return 0;
    follow_rmdir(request, false);
    int result =
        FS(request->session, rmdir, &request->cred, &request->node->handle, request->message.name);
    if (result == 0)
        follow_rmdir(request, true);
    return end_effect(request, result);
}

/* Moving a directory rewrites its "..", so its own group can matter. Returns whether it was added.
 */
static bool add_group_of_moved(struct request *request)
{
    struct session *session = request->session;
    uint32_t before = request->cred.group_count;
    struct fs_entry moved;

    if (FS(session, lookup, &request->cred, &request->node->handle, request->message.name, &moved) <
        0)
        return false;
    FS(session, forget, &moved.handle);
    add_group_if_useful(&request->cred, moved.attr.mode, moved.attr.gid);
    return request->cred.group_count != before;
}

/* Labels the node that has this name, if the guest knows it. Returns its inode number, or 0. */
static uint64_t look_at_name(struct request *request, const struct node *dir, const char *name)
{
    struct session *session = request->session;
    struct fs_entry found;

    if (FS(session, lookup, &request->cred, &dir->handle, name, &found) < 0)
        return 0;
    struct node *node = nodes_find_entry(&session->nodes, &found);
    if (node)
        nodes_label(&session->nodes, node, dir, name);
    FS(session, forget, &found.handle);
    return found.attr.fileid;
}

/* If we die before the new label is set, the next process must know where else to look. */
static void announce_move(struct request *request, const struct node *from, const char *name,
                          const struct node *to)
{
    struct nodes *nodes = &request->session->nodes;

    if (from == to || (request->session->fs->features & FS_LASTING_HANDLES))
        return;
    if (!nodes_labelled(nodes, from, name))
        look_at_name(request, from, name);
    struct node *moving = nodes_labelled(nodes, from, name);
    if (moving)
        moving->other_parent = (uint32_t)to->id;
}

/* Where handles do not last, the next process has nothing but the label to go by. */
static void follow_rename(struct request *request, const struct node *to)
{
    struct session *session = request->session;
    const struct fuse_message *message = &request->message;
    struct node *moved = nodes_labelled(&session->nodes, request->node, message->name);

    if (message->arg.rename.flags & RENAME_EXCHANGE) {
        look_at_name(request, request->node, message->name);
        moved = NULL;
    }
    if (moved)
        nodes_label(&session->nodes, moved, to, message->second);
    else if (!(session->fs->features & FS_LASTING_HANDLES))
        look_at_name(request, to, message->second);
}

/* After an exchange both names are there still, so it first notes which object has one of them. */
static bool was_renamed(struct request *request)
{
    struct progress *progress = request->progress;

    if (!(request->message.arg.rename.flags & RENAME_EXCHANGE))
        return begin_effect(request) && name_is_gone(request);
    uint64_t present = look_at_name(request, request->node, request->message.name);
    if (progress->stage == STAGE_UNTOUCHED)
        progress->value = present;
    vault_order();
    return begin_effect(request) && present != progress->value;
}

static int rename_into(struct request *request, const struct node *to)
{
    const struct fuse_message *message = &request->message;
    int result = 0;

    if (message->arg.rename.flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE | RENAME_WHITEOUT))
        return -EINVAL;
    if (!S_ISDIR(to->mode))
        return -ENOTDIR;
    add_group_if_useful(&request->cred, to->mode, to->gid);
    announce_move(request, request->node, message->name, to);
    if (message->arg.rename.flags & RENAME_EXCHANGE)
        announce_move(request, to, message->second, request->node);
    for (bool due = !was_renamed(request); due;
         due = result == -EACCES && add_group_of_moved(request))
        result = FS(request->session, rename, &request->cred, &request->node->handle, message->name,
                    &to->handle, message->second, message->arg.rename.flags);
    if (end_effect(request, result) == 0)
        follow_rename(request, to);
    return result;
}

int serve_rename(struct request *request)
{
    struct nodes *nodes = &request->session->nodes;
    struct node *to = nodes_hold(nodes, request->message.arg.rename.newdir);
    if (!to)
        return -ESTALE;
    int result = bind_node(request->session, to, &request->cred) ?: rename_into(request, to);
    nodes_release(nodes, to);
    return result;
}
