/* What a local directory adds to backend/tree.h. Nothing here yields. */
#include "backend/local/local.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    NAMES_MAX = 16,   /* remembered for one object */
    STRAYS_MAX = 128, /* descriptors held for objects that have none */
};

static void end_straying(struct local *local, struct node *node)
{
    if (node->stray_fd >= 0)
        local->strays--;
    close_fd(&node->stray_fd);
}

static void free_node(struct tree *tree, struct tree_node *inner)
{
    struct node *node = node_within(inner);
    end_straying(container_of(tree, struct local, tree), node);
    lock_owners_free(NULL, node);
    free(node);
}

void nodes_start(struct local *local)
{
    local->tree = (struct tree){.free_node = free_node, .names_max = NAMES_MAX};
    /* So that a handle from another opening of the directory names nothing in this one. */
    random_bytes(&local->tree.last_serial, sizeof(local->tree.last_serial));
}

struct node *node_of_handle(struct local *local, const struct fs_handle *handle)
{
    struct tree_node *inner = tree_node_of_handle(&local->tree, handle);
    return inner ? node_within(inner) : NULL;
}

struct node *node_of_identity(struct local *local, const struct identity *identity)
{
    uint64_t hash = hash_bytes(identity, sizeof(*identity));
    hash_for_each_match (link, &local->tree.by_identity, hash) {
        struct node *node = container_of(link, struct node, tree.by_identity);
        if (!memcmp(&node->identity, identity, sizeof(*identity)))
            return node;
    }
    return NULL;
}

static struct node *node_new(struct local *local, const struct sighting *seen)
{
    struct node *node = must_calloc(1, sizeof(*node));
    node->identity = seen->identity;
    node->volume = (uint8_t)seen->volume;
    node->stray_fd = -1;
    tree_add(&local->tree, &node->tree, hash_bytes(&node->identity, sizeof(node->identity)),
             S_ISDIR(node->identity.type));
    return node;
}

void node_describe(const struct node *node, const struct fs_attr *attr, struct fs_entry *out)
{
    tree_handle_of_node(&node->tree, &out->handle);
    out->attr = *attr;
}

struct node *node_enter(struct local *local, struct node *dir, const char *name,
                        const struct sighting *seen, struct fs_entry *out)
{
    struct node *node = node_of_identity(local, &seen->identity);
    node = node_hold(node ? node : node_new(local, seen));
    if (dir)
        node_add_name(local, node, dir, name);
    node_describe(node, &seen->attr, out);
    return node;
}

struct node *node_hold(struct node *node)
{
    return node_within(tree_hold(&node->tree));
}

void node_release(struct local *local, struct node *node)
{
    tree_release(&local->tree, &node->tree);
}

void node_drop_name(struct local *local, struct node *node, const struct node *dir,
                    const char *name)
{
    tree_drop_name(&local->tree, &node->tree, &dir->tree, name);
}

void node_add_name(struct local *local, struct node *node, struct node *dir, const char *name)
{
    tree_add_name(&local->tree, &node->tree, &dir->tree, name);
    if (node->tree.names)
        end_straying(local, node);
}

void node_unlinked(struct local *local, struct node *node, int fd)
{
    if (fd < 0) {
        end_straying(local, node);
        tree_mark_gone(&local->tree, &node->tree);
    } else if (!node->tree.names && node->stray_fd < 0 && local->strays < STRAYS_MAX) {
        node->stray_fd = fd;
        local->strays++;
    } else {
        close_fd(&fd);
    }
}

void node_will_change(struct local *local, struct node *node)
{
    if (node->identity.mount == local->root->identity.mount)
        node = local->root;
    while (node_parent(node) && node_parent(node)->identity.mount == node->identity.mount)
        node = node_parent(node);
    if (node->to_sync || (!node_parent(node) && node != local->root))
        return;
    node->to_sync = true;
    local->to_sync =
        must_realloc(local->to_sync, (local->to_sync_count + 1) * sizeof(struct node *));
    local->to_sync[local->to_sync_count++] = node_hold(node);
}

void nodes_free(struct local *local)
{
    tree_free(&local->tree);
    free(local->to_sync);
}
