/*
 * Finding an earlier process's nodes where handles do not last: in a local directory, over SMB, and
 * in snapshots and clones.
 *
 * An object is looked up under its label, and known by its inode number. That fails if it was the
 * name of a hard link that has gone, or another client has renamed it; so the directories where it
 * was last seen are searched too. After that the guest is told ESTALE, and looks the path up
 * afresh.
 */
#include "daemon/fuse/internal.h"

#include <stdio.h>
#include <string.h>

enum {
    DEPTH_MAX = 128, /* of directories; each takes some of the coroutine's stack */
    SEARCHES_MAX = 8,
    DETOURS_MAX = 4,
    ENTRIES_AT_ONCE = 1024,
};

struct finding {
    struct session *session;
    const struct fs_cred *cred;
    bool checking;     /* that labels are right, up to a directory whose handle lasts */
    unsigned searches; /* how many directories may still be listed */
    unsigned detours;  /* how often a directory has been looked for in its other parent */
};

struct search {
    struct fs_listing listing;
    uint64_t fileid, last_cookie;
    char *name; /* set once it is found */
    bool found;
};

static bool consider(struct fs_listing *listing, const struct fs_dirent *dirent)
{
    struct search *search = container_of(listing, struct search, listing);
    size_t length = strlen(dirent->name);

    if (search->found)
        return false;
    search->last_cookie = dirent->cookie;
    search->found = dirent->fileid == search->fileid && fs_check_name(dirent->name, length) == 0;
    if (search->found)
        memcpy(search->name, dirent->name, length + 1);
    return true;
}

/* Goes on from `*cookie`, and leaves that behind the name. */
static YIELDS bool search_for(struct finding *finding, const struct node *node,
                              const struct node *dir, uint64_t *cookie, char name[FS_NAME_MAX + 1])
{
    struct session *session = finding->session;
    struct search search = {.fileid = node->fileid, .last_cookie = *cookie};
    struct fs_file *file;

    if (!finding->searches)
        return false;
    finding->searches--;
    if (FS(session, opendir, &(struct fs_cred){0}, &dir->handle, &file) < 0 &&
        FS(session, opendir, finding->cred, &dir->handle, &file) < 0)
        return false;
    search.name = name;
    do {
        search.listing = (struct fs_listing){search.last_cookie, ENTRIES_AT_ONCE, false, consider};
    } while (FS(session, readdir, file, &search.listing) == 0 && !search.found &&
             !search.listing.at_end && search.last_cookie != search.listing.cookie);
    FS(session, closedir, file);
    *cookie = search.last_cookie;
    return search.found;
}

/* Takes over the reference in `entry`. */
static bool recognise(struct session *session, struct node *node, const struct fs_entry *entry)
{
    bool same = node_resembles(node, entry);
    if (same && (node->flags & NODE_UNBOUND))
        nodes_bind(&session->nodes, node, entry);
    else
        FS(session, forget, &entry->handle);
    return same;
}

static YIELDS bool has_name(struct finding *finding, struct node *node, const struct node *dir,
                            const char *name)
{
    struct session *session = finding->session;
    struct fs_cred member = *finding->cred;
    struct fs_entry entry;

    add_group_if_useful(&member, dir->mode, dir->gid);
    int result = fs_check_name(name, strlen(name)) < 0
                     ? -ENOENT
                     : FS(session, lookup, &(struct fs_cred){0}, &dir->handle, name, &entry);
    if (result < 0 && result != -ENOENT)
        result = FS(session, lookup, &member, &dir->handle, name, &entry);
    if (result < 0 || !recognise(session, node, &entry))
        return false;
    nodes_label(&session->nodes, node, dir, name);
    return true;
}

static bool needs_finding(const struct finding *finding, const struct node *node)
{
    return (node->flags & NODE_UNBOUND) || (finding->checking && node->id != FUSE_ROOT_ID &&
                                            !fs_handle_lasts(finding->session->fs, &node->handle));
}

/* NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it */
static YIELDS bool find(struct finding *finding, struct node *node, unsigned depth)
{
    struct nodes *nodes = &finding->session->nodes;
    uint32_t places[] = {node->parent, node->other_parent};
    bool found = !needs_finding(finding, node);
    char name[FS_NAME_MAX + 1];

    for (size_t i = 0; !found && depth < DEPTH_MAX && i < ARRAY_LEN(places); i++) {
        if (i && depth && places[i] && finding->detours++ >= DETOURS_MAX)
            break;
        struct node *dir = nodes_hold_directory(nodes, places[i]);
        if (!dir)
            continue;
        found = find(finding, dir, depth + 1) &&
                ((node_name(node, name) && has_name(finding, node, dir, name)) ||
                 (search_for(finding, node, dir, &(uint64_t){0}, name) &&
                  has_name(finding, node, dir, name)));
        nodes_release(nodes, dir);
    }
    return found;
}

static YIELDS bool will_show(struct finding *finding, struct open_file *file)
{
    struct session *session = finding->session;
    struct fs_attr attr;

    if (file->directory || !(session->fs->features & FS_SHOWS_REMOVED) ||
        FS(session, getattr, &file->cred, &file->node->handle, file->file, &attr) < 0 || attr.nlink)
        return false;
    struct node *dir = nodes_hold_directory(&session->nodes, file->node->parent);
    bool found = dir && find(finding, dir, 1);
    if (dir)
        nodes_release(&session->nodes, dir);
    return found;
}

bool find_open_file(struct session *session, struct open_file *file, bool checking)
{
    struct finding finding = {session, &file->cred, checking, SEARCHES_MAX};
    return find(&finding, file->node, 0) || (checking && will_show(&finding, file));
}

void find_hidden_name(struct session *session, struct open_file *file)
{
    struct finding finding = {session, &file->cred, false, SEARCHES_MAX};
    const struct node *node = file->node;
    uint32_t places[] = {node->parent, node->other_parent};
    char name[FS_NAME_MAX + 1];
    struct fs_entry entry;

    if (file->directory || !(session->fs->features & FS_LACKS_HANDLES) ||
        !vault_size(session->vault, VAULT_ORPHANS) ||
        FS(session, getattr, &file->cred, &node->handle, file->file, &entry.attr) < 0 ||
        entry.attr.nlink < 2)
        return;
    for (size_t i = 0; i < ARRAY_LEN(places); i++) {
        struct node *dir = nodes_hold_directory(&session->nodes, places[i]);
        if (!dir)
            continue;
        for (uint64_t cookie = 0;
             find(&finding, dir, 1) && search_for(&finding, node, dir, &cookie, name);) {
            if (FS(session, lookup, &file->cred, &dir->handle, name, &entry) == 0)
                FS(session, forget, &entry.handle);
        }
        nodes_release(&session->nodes, dir);
    }
}

bool find_kept_file(struct session *session, struct open_file *file)
{
    const struct node *root = &session->nodes.records[FUSE_ROOT_ID];
    char name[FS_NAME_MAX + 1];
    struct fs_entry entry;

    if (file->directory || !(session->fs->features & FS_KEEPS_DESCRIPTORS))
        return false;
    snprintf(name, sizeof(name), FS_KEPT_NAME, (unsigned long long)file->node->fileid);
    if (FS(session, lookup, &(struct fs_cred){0}, &root->handle, name, &entry) < 0)
        return false;
    if (entry.attr.fsid == file->node->fsid)
        return recognise(session, file->node, &entry);
    FS(session, forget, &entry.handle);
    return false;
}

void follow_rmdir(struct request *request, bool done)
{
    struct session *session = request->session;
    uint32_t up = (uint32_t)request->node->id;
    char name[FS_NAME_MAX + 1];
    const struct open_file *file;

    if (!(session->fs->features & FS_SHOWS_REMOVED))
        return;
    for (uint32_t cursor = 0; (file = files_next(&session->files, &cursor));) {
        struct node *node = file->node;
        const struct node *dir = &session->nodes.records[node->parent];
        if (file->directory || !dir->id || dir->parent != up || !node_name(dir, name) ||
            strcmp(name, request->message.name) != 0)
            continue;
        if (done)
            node->parent = up;
        if (node->other_parent == (done ? up : 0))
            node->other_parent = done ? 0 : up;
    }
}

int bind_node(struct session *session, struct node *node, const struct fs_cred *cred)
{
    find(&(struct finding){session, cred, false, SEARCHES_MAX}, node, 0);
    return node->flags & NODE_UNBOUND ? -ESTALE : 0;
}
