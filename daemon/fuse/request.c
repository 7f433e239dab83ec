/* What many handlers do with a request. */
#include "core/log.h"
#include "core/loop.h"
#include "daemon/fuse/internal.h"

#include <sys/stat.h>

int put_off(struct request *request)
{
    request->put_off = true;
    return -EAGAIN;
}

int reply_with(struct request *request, const void *data, size_t size)
{
    if (size > request->out->size)
        return -EINVAL;
    fs_buf_put(request->out, 0, data, size);
    return (int)size;
}

struct fuse_attr_out tell_attr(struct session *session, struct node *node,
                               const struct fs_attr *attr)
{
    node->size = attr->size;
    node->change = attr->change;
    node->mode = attr->mode;
    node->gid = attr->gid;
    node->flags &= ~NODE_WRITTEN;

    /* A write clears these bits without the guest's knowledge, so it must not remember them. */
    bool privileged = S_ISREG(attr->mode) && (attr->mode & (S_ISUID | S_ISGID));
    uint64_t timeout = privileged ? 0 : session->options.attr_timeout;
    return (struct fuse_attr_out){
        .attr_valid = timeout / SECOND,
        .attr_valid_nsec = (uint32_t)(timeout % SECOND),
        .attr =
            fuse_encode_attr(attr, inode_number(&session->inode_numbers, attr->fsid, attr->fileid)),
    };
}

struct fuse_entry_out tell_entry(struct session *session, struct node *node,
                                 const struct fs_attr *attr)
{
    struct fuse_attr_out told = tell_attr(session, node, attr);
    /*
     * nfs-ganesha reaches sockets and devices by name. Asked by handle for one that it has dropped,
     * as it does when any link goes, it answers EINVAL from then on. So the guest asks by name.
     */
    bool by_name = S_ISSOCK(attr->mode) || S_ISCHR(attr->mode) || S_ISBLK(attr->mode);
    uint64_t timeout = by_name ? 0 : session->options.attr_timeout;
    return (struct fuse_entry_out){
        .nodeid = node->id,
        .entry_valid = timeout / SECOND,
        .entry_valid_nsec = (uint32_t)(timeout % SECOND),
        .attr_valid = told.attr_valid,
        .attr_valid_nsec = told.attr_valid_nsec,
        .attr = told.attr,
    };
}

int over_limit(struct session *session, const char *what, uint32_t limit, const char *option)
{
    if (loop_now() >= session->next_limit_warning) {
        session->next_limit_warning = loop_now() + 60 * SECOND;
        log_warn("%s: the guest has reached its limit of %u %s; raise %s", session->options.name,
                 limit, what, option);
    }
    return -ENFILE;
}

int room_for_node(struct session *session)
{
    if (session->nodes.count < session->nodes.limit)
        return 0;
    return over_limit(session, "remembered inodes", session->nodes.limit, "--max-inodes");
}

struct node *remember(struct request *request, const struct fs_entry *entry, const char *name)
{
    struct session *session = request->session;
    struct node *node = nodes_remember(&session->nodes, entry);
    if (node) {
        nodes_label(&session->nodes, node, request->node, name);
    } else {
        FS(session, forget, &entry->handle);
        room_for_node(session); /* for its warning */
    }
    return node;
}

struct open_file *get_file(struct session *session, uint64_t id, bool directory)
{
    struct open_file *file = files_find(&session->files, id);
    if (!file || file->directory != directory)
        return NULL;
    file->users++;
    return file;
}

void put_file(struct open_file *file)
{
    if (!--file->users && file->closing)
        waitq_wake_all(&file->unused);
}

void add_group(struct fs_cred *cred, uint32_t gid)
{
    for (uint32_t i = 0; i < cred->group_count; i++) {
        if (cred->groups[i] == gid)
            return;
    }
    if (gid != cred->gid && cred->group_count < FS_GROUPS_MAX)
        cred->groups[cred->group_count++] = gid;
}

/*
 * The guest sends no supplementary groups, but its kernel has already checked them against the
 * mode. So that the source agrees, the caller counts as a member of the object's group wherever
 * membership could have been what let them in.
 */
void add_group_if_useful(struct fs_cred *cred, uint32_t mode, uint32_t gid)
{
    bool more_than_others = (mode >> 3) & ~mode & S_IRWXO;
    if (more_than_others || (mode & S_ISGID))
        add_group(cred, gid);
}
