/*
 * For a source that cannot open an object by handle: the objects that callers hold handles to, and
 * the names that lead to them from the top. A back end embeds a tree_node in its own node, and
 * checks, each time it follows a path, that it arrived at the same object. Nothing here yields.
 */
#pragma once

#include "core/fs.h"
#include "core/hash.h"

struct tree_name {
    struct tree_name *next;
    struct tree_node *dir; /* holds a reference */
    uint64_t serial;       /* later names have greater ones */
    char text[];
};

struct tree_node {
    struct hash_link by_serial, by_identity;
    uint64_t serial;         /* the handle; never used again */
    struct tree_name *names; /* the latest first; a directory has one at most */
    uint64_t references;
    bool is_dir;
    bool gone; /* and so no longer in `by_identity` */
};

struct tree {
    void (*free_node)(struct tree *tree, struct tree_node *node);
    unsigned names_max; /* remembered for one object */
    struct tree_node *root;
    struct hash_table by_serial;
    struct hash_table by_identity; /* the back end compares identities itself */
    uint64_t last_serial;
};

/* Adds a zeroed node, which has no reference yet. The first is the root. */
void tree_add(struct tree *tree, struct tree_node *node, uint64_t identity_hash, bool is_dir);

struct tree_node *tree_node_of_handle(const struct tree *tree, const struct fs_handle *handle);
void tree_handle_of_node(const struct tree_node *node, struct fs_handle *out);

struct tree_node *tree_hold(struct tree_node *node);
void tree_release(struct tree *tree, struct tree_node *node);

void tree_add_name(struct tree *tree, struct tree_node *node, struct tree_node *dir,
                   const char *name);
void tree_drop_name(struct tree *tree, struct tree_node *node, const struct tree_node *dir,
                    const char *name);
bool tree_has_name(const struct tree_node *node, const struct tree_node *dir, const char *name);

/* The object has no link left. Another that inherits its identity gets a node of its own. */
void tree_mark_gone(struct tree *tree, struct tree_node *node);

/* Whether `inner` is `outer`, or its latest name lies below that. */
bool tree_lies_within(const struct tree_node *inner, const struct tree_node *outer);

/* The way to a node by its latest name. */
struct tree_route {
    size_t size;      /* of the path and its NUL; 0 for the root, or if no path leads to the node */
    uint64_t version; /* differs if any step does */
};

struct tree_route tree_route_to(const struct tree *tree, const struct tree_node *node);
/* `size` is the route's. */
void tree_spell_path(const struct tree_node *node, char *path, size_t size);

/* Frees every node, whatever refers to it. */
void tree_free(struct tree *tree);
