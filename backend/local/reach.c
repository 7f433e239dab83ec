/*
 * From a node to a descriptor.
 *
 * A walk can fail because one of our own renames has happened on disk and is not yet noted. So a
 * failed walk waits for the changes in progress along its path, and starts again if the path is no
 * longer the same. Only then is the name taken to be wrong.
 */
#include "backend/local/local.h"
#include "core/offload.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct walk {
    int root_fd;
    const struct node *node;
    char *path;
    uint64_t resolve;
};

/* The kernel takes PATH_MAX bytes at a time. */
static int open_path(int root_fd, char *path, uint64_t resolve)
{
    AUTO_CLOSE int stage = -1;
    while (strnlen(path, PATH_MAX) == PATH_MAX) {
        char *cut = memrchr(path, '/', PATH_MAX);
        *cut = '\0';
        int next = sight_open(stage < 0 ? root_fd : stage, path, resolve);
        *cut = '/';
        close_fd(&stage);
        if (next < 0)
            return next;
        stage = next;
        path = cut + 1;
    }
    return sight_open(stage < 0 ? root_fd : stage, path, resolve);
}

static long run_walk(void *arg)
{
    const struct walk *walk = arg;
    int fd = open_path(walk->root_fd, walk->path, walk->resolve);
    if (fd < 0)
        return fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP || fd == -EXDEV ? -ESTALE : fd;

    struct sighting seen;
    int result = sight_fd(fd, walk->node, &seen);
    if (!result && !memcmp(&seen.identity, &walk->node->identity, sizeof(seen.identity)))
        return fd;
    close(fd);
    return result && result != -ENOENT ? result : -ESTALE;
}

static YIELDS int walk_to(const struct local *local, const struct node *node, size_t size)
{
    char usual[PATH_MAX];
    AUTO_FREE char *large = size > sizeof(usual) ? malloc(size) : NULL;
    if (size > sizeof(usual) && !large)
        return -ENOMEM;
    struct walk walk = {local->root_fd, node, large ? large : usual, RESOLVE_CACHED};
    tree_spell_path(&node->tree, walk.path, size);

    long fd = node_is_quick(node) ? run_walk(&walk) : -EAGAIN;
    if (fd != -EAGAIN)
        return (int)fd;
    walk.resolve = 0;
    return (int)offload(run_walk, &walk, "the disk");
}

static YIELDS void await_changes_above(struct local *local, struct node *node)
{
    node_hold(node);
    while (node_parent(node)) {
        struct node *dir = node_hold(node_parent(node));
        node_release(local, node);
        coro_mutex_lock(&dir->busy, "a change to a directory");
        coro_mutex_unlock(&dir->busy);
        node = dir;
    }
    node_release(local, node);
}

static YIELDS int open_node(struct local *local, struct node *node)
{
    for (;;) {
        const struct kept_fd *kept = node->place ? kept_at(local->kept, node->place) : NULL;
        int opened = node->files ? node->files->fd : kept ? kept->fd : -1;
        if (opened >= 0)
            return (int)or_errno(open(fd_path(opened).text, O_PATH | O_CLOEXEC));
        int held = node == local->root ? local->root_fd : node->stray_fd;
        if (held >= 0)
            return (int)or_errno(fcntl(held, F_DUPFD_CLOEXEC, 0));

        struct tree_route route = tree_route_to(&local->tree, &node->tree);
        int fd = route.size ? walk_to(local, node, route.size) : -ESTALE;
        if (fd != -ESTALE)
            return fd;

        await_changes_above(local, node);
        if (tree_route_to(&local->tree, &node->tree).version != route.version)
            continue;
        /* The last name stays: whoever moved the object may move it back. */
        const struct tree_name *latest = node->tree.names;
        if (!latest || !latest->next)
            return -ESTALE;
        node_drop_name(local, node, node_parent(node), latest->text);
    }
}

int reach_node(struct local *local, struct node *node, struct place *out)
{
    out->local = local;
    out->node = node_hold(node);
    out->fd = open_node(local, node);
    return MIN(out->fd, 0);
}

int reach(struct fs *fs, const struct fs_handle *handle, struct place *out)
{
    struct node *node = node_of_handle(local_of(fs), handle);
    return node ? reach_node(local_of(fs), node, out) : -ESTALE;
}

int reach_dir(struct fs *fs, const struct fs_handle *handle, struct place *out)
{
    int result = reach(fs, handle, out);
    if (result < 0)
        return result;
    if (!S_ISDIR(out->node->identity.type))
        return -ENOTDIR;
    return out->node->volume == VOLUME_KERNEL ? -EACCES : 0;
}

void place_leave(struct place *place)
{
    close_fd(&place->fd);
    if (place->node)
        node_release(place->local, place->node);
}
