/*
 * What would end with this process, and so is kept by descriptor (core/kept.h): each lock owner's
 * opening of a file, and each open file that may have lost its name.
 *
 * The next process makes a node for each, which has no name until its caller comes upon one. What
 * nobody has claimed by vault_resumed is let go.
 */
#include "backend/local/local.h"
#include "core/offload.h"
#include "core/parse.h"

#include <stdlib.h>
#include <sys/stat.h>

enum kind {
    OPEN_FILE = 1,
    LOCK_OWNER,
};

void keep_open_file(struct local *local, struct node *node)
{
    if (node && node->files && local->kept)
        kept_add(local->kept, &node->place, node->files->fd, (struct kept_note){OPEN_FILE});
}

void keep_lock_owner(struct local *local, uint32_t *place, int fd, uint64_t id)
{
    if (local->kept)
        kept_add(local->kept, place, fd, (struct kept_note){LOCK_OWNER, id});
}

void keep_no_longer(struct local *local, uint32_t *place)
{
    if (*place)
        kept_drop(local->kept, place);
}

void node_closed(struct local *local, struct node *node)
{
    if (node->files || !vault_in(local->vault, VAULT_LIVE))
        return;
    lock_owners_free(local, node);
    keep_no_longer(local, &node->place);
}

static bool is_kept_as(const struct local *local, const struct node *node, uint64_t inode)
{
    return node->identity.inode == inode && kept_at(local->kept, node->place);
}

int lookup_kept(struct local *local, const char *number, struct fs_entry *out)
{
    struct node *found = NULL;
    struct fs_attr attr;
    uint64_t inode;

    if (!local->kept || !parse_number(number, 0, UINT64_MAX, &inode))
        return -EINVAL;
    for (uint32_t i = 0; i < local->inherited_count; i++)
        found = is_kept_as(local, local->inherited[i], inode) ? local->inherited[i] : found;
    list_for_each (struct fs_file, file, &local->files, among_all)
        found = is_kept_as(local, file->node, inode) ? file->node : found;
    if (!found)
        return -ENOENT;

    PLACE(place);
    int result = reach_node(local, found, &place) ?: attr_of_fd(found, place.fd, &attr);
    if (!result)
        node_describe(node_hold(found), &attr, out);
    return result;
}

struct heirloom {
    int fd;
    struct sighting seen;
};

static long run_sight(void *arg)
{
    struct heirloom *heirloom = arg;
    return sight_fd(heirloom->fd, NULL, &heirloom->seen);
}

static YIELDS bool inherit(struct local *local, uint32_t place, struct kept_fd entry)
{
    struct heirloom heirloom = {entry.fd};
    struct fs_entry unused;

    if (offload(run_sight, &heirloom, "the disk") < 0 || !S_ISREG(heirloom.seen.attr.mode))
        return false;
    struct node *node = node_enter(local, NULL, NULL, &heirloom.seen, &unused);
    local->inherited[local->inherited_count++] = node;
    if (entry.note.kind == LOCK_OWNER)
        return lock_owner_inherit(node, entry.note.value, entry.fd, place);
    node->place = node->place ?: place;
    return node->place == place;
}

static void resumed(struct vault_hook *hook)
{
    struct local *local = container_of(hook, struct local, hook);

    while (local->inherited_count) {
        struct node *node = local->inherited[--local->inherited_count];
        lock_owners_settle(local, node);
        node_closed(local, node);
        node_release(local, node);
    }
}

void keeping_start(struct local *local, struct vault *vault)
{
    local->vault = vault;
    /* The last process may have written to files that are closed by now. */
    if (vault_in(vault, VAULT_RESUMING) && !local->readonly)
        node_will_change(local, local->root);
    if (!vault || !vault->kept.deposit)
        return;
    local->kept = &vault->kept;
    local->fs.features |= FS_KEEPS_DESCRIPTORS;
    if (!vault_in(vault, VAULT_RESUMING)) {
        kept_drop_all(local->kept);
        return;
    }

    local->kept->refused = 0;
    local->inherited = must_calloc((size_t)local->kept->count + 1, sizeof(struct node *));
    for (uint32_t place = 1; place <= local->kept->count; place++) {
        const struct kept_fd *entry = kept_at(local->kept, place);
        if (entry && !inherit(local, place, *entry))
            kept_drop(local->kept, &(uint32_t){place});
    }
    local->hook.resumed = resumed;
    vault_add_hook(vault, &local->hook);
}

void keeping_stop(struct local *local)
{
    vault_remove_hook(&local->hook);
    free(local->inherited);
}
