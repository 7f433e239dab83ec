#include "backend/tree.h"

#include <stdlib.h>
#include <string.h>

void tree_add(struct tree *tree, struct tree_node *node, uint64_t identity_hash, bool is_dir)
{
    node->serial = ++tree->last_serial;
    node->is_dir = is_dir;
    hash_insert(&tree->by_serial, &node->by_serial, node->serial);
    hash_insert(&tree->by_identity, &node->by_identity, identity_hash);
    if (!tree->root)
        tree->root = node;
}

struct tree_node *tree_node_of_handle(const struct tree *tree, const struct fs_handle *handle)
{
    uint64_t serial;
    if (handle->size != sizeof(serial))
        return NULL;
    memcpy(&serial, handle->bytes, sizeof(serial));
    struct hash_link *link = hash_find(&tree->by_serial, serial, NULL);
    return link ? container_of(link, struct tree_node, by_serial) : NULL;
}

void tree_handle_of_node(const struct tree_node *node, struct fs_handle *out)
{
    out->size = sizeof(node->serial);
    memcpy(out->bytes, &node->serial, sizeof(node->serial));
}

struct tree_node *tree_hold(struct tree_node *node)
{
    node->references++;
    return node;
}

static void lose_identity(struct tree *tree, struct tree_node *node)
{
    if (!node->gone)
        hash_remove(&tree->by_identity, &node->by_identity);
    node->gone = true;
}

/* Frees a node that nothing refers to, and returns its names, followed by `rest`. */
static struct tree_name *remove_node(struct tree *tree, struct tree_node *node,
                                     struct tree_name *rest)
{
    struct tree_name **end = &node->names;
    while (*end)
        end = &(*end)->next;
    *end = rest;
    rest = node->names;

    lose_identity(tree, node);
    hash_remove(&tree->by_serial, &node->by_serial);
    tree->free_node(tree, node);
    return rest;
}

/* A loop, since a guest chooses how deep the tree is. */
static void free_names(struct tree *tree, struct tree_name *names)
{
    while (names) {
        struct tree_name *name = names;
        names = name->next;
        if (!--name->dir->references)
            names = remove_node(tree, name->dir, names);
        free(name);
    }
}

void tree_release(struct tree *tree, struct tree_node *node)
{
    if (!--node->references)
        free_names(tree, remove_node(tree, node, NULL));
}

static void keep_names(struct tree *tree, struct tree_node *node, unsigned count)
{
    struct tree_name **at = &node->names;
    for (; *at && count; count--)
        at = &(*at)->next;
    struct tree_name *rest = *at;
    *at = NULL;
    free_names(tree, rest);
}

static bool name_is(const struct tree_name *name, const struct tree_node *dir, const char *text)
{
    return name->dir == dir && !strcmp(name->text, text);
}

bool tree_has_name(const struct tree_node *node, const struct tree_node *dir, const char *name)
{
    const struct tree_name *known = node->names;
    while (known && !name_is(known, dir, name))
        known = known->next;
    return known;
}

void tree_drop_name(struct tree *tree, struct tree_node *node, const struct tree_node *dir,
                    const char *name)
{
    for (struct tree_name **at = &node->names; *at; at = &(*at)->next) {
        struct tree_name *found = *at;
        if (name_is(found, dir, name)) {
            *at = found->next;
            found->next = NULL;
            free_names(tree, found);
            return;
        }
    }
}

bool tree_lies_within(const struct tree_node *inner, const struct tree_node *outer)
{
    while (inner != outer && inner->names)
        inner = inner->names->dir;
    return inner == outer;
}

void tree_add_name(struct tree *tree, struct tree_node *node, struct tree_node *dir,
                   const char *name)
{
    if (node->names && name_is(node->names, dir, name))
        return;
    /* Moves made behind our back can make a directory seem to lie within itself. */
    if (node->is_dir && (node == tree->root || tree_lies_within(dir, node)))
        return;

    size_t size = strlen(name) + 1;
    struct tree_name *added = must_calloc(1, sizeof(*added) + size);
    added->dir = tree_hold(dir);
    added->serial = ++tree->last_serial;
    memcpy(added->text, name, size);

    tree_drop_name(tree, node, dir, name);
    added->next = node->names;
    node->names = added;
    keep_names(tree, node, node->is_dir ? 1 : tree->names_max);
}

void tree_mark_gone(struct tree *tree, struct tree_node *node)
{
    lose_identity(tree, node);
    keep_names(tree, node, 0);
}

struct tree_route tree_route_to(const struct tree *tree, const struct tree_node *node)
{
    struct tree_route route = {0};
    for (; node->names; node = node->names->dir) {
        route.size += strlen(node->names->text) + 1;
        route.version = route.version * 0x9e3779b97f4a7c15 + node->names->serial;
    }
    if (node != tree->root)
        route.size = 0;
    return route;
}

void tree_spell_path(const struct tree_node *node, char *path, size_t size)
{
    char *at = path + size;
    for (char after = '\0'; node->names; node = node->names->dir, after = '/') {
        size_t length = strlen(node->names->text);
        *--at = after;
        at -= length;
        memcpy(at, node->names->text, length);
    }
}

void tree_free(struct tree *tree)
{
    for (size_t i = 0; i < tree->by_serial.size; i++) {
        for (struct hash_link *link; (link = tree->by_serial.buckets[i]);) {
            struct tree_node *node = container_of(link, struct tree_node, by_serial);
            for (struct tree_name *name = node->names, *next; name; name = next) {
                next = name->next;
                free(name);
            }
            lose_identity(tree, node);
            hash_remove(&tree->by_serial, link);
            tree->free_node(tree, node);
        }
    }
    hash_clear(&tree->by_identity, NULL);
    hash_clear(&tree->by_serial, NULL);
}
