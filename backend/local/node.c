/* The objects that callers hold handles to, and the names that lead to them. Nothing here yields.
 */
#include "backend/local/local.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    NAMES_MAX = 16,   /* remembered for one object */
    STRAYS_MAX = 128, /* descriptors held for objects that have none */
};

struct node *node_of_handle(struct local *local, const struct fs_handle *handle)
{
    uint64_t serial;
    if (handle->size != sizeof(serial))
        return NULL;
    memcpy(&serial, handle->bytes, sizeof(serial));
    struct hash_link *link = hash_find(&local->by_serial, serial, NULL);
    return link ? container_of(link, struct node, by_serial) : NULL;
}

struct node *node_of_identity(struct local *local, const struct identity *identity)
{
    uint64_t hash = hash_bytes(identity, sizeof(*identity));
    hash_for_each_match (link, &local->by_identity, hash) {
        struct node *node = container_of(link, struct node, by_identity);
        if (!memcmp(&node->identity, identity, sizeof(*identity)))
            return node;
    }
    return NULL;
}

static struct node *node_new(struct local *local, const struct sighting *seen)
{
    struct node *node = must_calloc(1, sizeof(*node));
    node->serial = ++local->last_serial;
    node->identity = seen->identity;
    node->volume = (uint8_t)seen->volume;
    node->stray_fd = -1;
    hash_insert(&local->by_serial, &node->by_serial, node->serial);
    hash_insert(&local->by_identity, &node->by_identity,
                hash_bytes(&node->identity, sizeof(node->identity)));
    return node;
}

void node_describe(const struct node *node, const struct fs_attr *attr, struct fs_entry *out)
{
    out->handle.size = sizeof(node->serial);
    memcpy(out->handle.bytes, &node->serial, sizeof(node->serial));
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
    node->references++;
    return node;
}

static void end_straying(struct local *local, struct node *node)
{
    if (node->stray_fd >= 0)
        local->strays--;
    close_fd(&node->stray_fd);
}

static void mark_gone(struct local *local, struct node *node)
{
    if (!node->gone)
        hash_remove(&local->by_identity, &node->by_identity);
    node->gone = true;
}

/* Frees a node that nothing refers to, and returns its names, followed by `rest`. */
static struct node_name *node_free(struct local *local, struct node *node, struct node_name *rest)
{
    struct node_name **end = &node->names;
    while (*end)
        end = &(*end)->next;
    *end = rest;
    rest = node->names;

    mark_gone(local, node);
    end_straying(local, node);
    lock_owners_free(NULL, node);
    hash_remove(&local->by_serial, &node->by_serial);
    free(node);
    return rest;
}

/* A loop, since a guest chooses how deep the tree is. */
static void free_names(struct local *local, struct node_name *names)
{
    while (names) {
        struct node_name *name = names;
        names = name->next;
        if (!--name->dir->references)
            names = node_free(local, name->dir, names);
        free(name);
    }
}

void node_release(struct local *local, struct node *node)
{
    if (!--node->references)
        free_names(local, node_free(local, node, NULL));
}

static void keep_names(struct local *local, struct node *node, unsigned count)
{
    struct node_name **at = &node->names;
    for (; *at && count; count--)
        at = &(*at)->next;
    struct node_name *rest = *at;
    *at = NULL;
    free_names(local, rest);
}

static bool name_is(const struct node_name *name, const struct node *dir, const char *text)
{
    return name->dir == dir && !strcmp(name->text, text);
}

void node_drop_name(struct local *local, struct node *node, const struct node *dir,
                    const char *name)
{
    for (struct node_name **at = &node->names; *at; at = &(*at)->next) {
        struct node_name *found = *at;
        if (name_is(found, dir, name)) {
            *at = found->next;
            found->next = NULL;
            free_names(local, found);
            return;
        }
    }
}

static bool lies_within(const struct node *inner, const struct node *outer)
{
    while (inner != outer && inner->names)
        inner = inner->names->dir;
    return inner == outer;
}

void node_add_name(struct local *local, struct node *node, struct node *dir, const char *name)
{
    if (node->names && name_is(node->names, dir, name))
        return;
    /* Moves made behind our back can make a directory seem to lie within itself. */
    bool is_dir = S_ISDIR(node->identity.type);
    if (is_dir && (node == local->root || lies_within(dir, node)))
        return;

    size_t size = strlen(name) + 1;
    struct node_name *added = must_calloc(1, sizeof(*added) + size);
    added->dir = node_hold(dir);
    added->serial = ++local->last_serial;
    memcpy(added->text, name, size);

    node_drop_name(local, node, dir, name);
    added->next = node->names;
    node->names = added;
    keep_names(local, node, is_dir ? 1 : NAMES_MAX);
    end_straying(local, node);
}

void node_unlinked(struct local *local, struct node *node, int fd)
{
    if (fd < 0) {
        mark_gone(local, node);
        end_straying(local, node);
        keep_names(local, node, 0);
    } else if (!node->names && node->stray_fd < 0 && local->strays < STRAYS_MAX) {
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
    while (node->names && node->names->dir->identity.mount == node->identity.mount)
        node = node->names->dir;
    if (node->to_sync || (!node->names && node != local->root))
        return;
    node->to_sync = true;
    local->to_sync =
        must_realloc(local->to_sync, (local->to_sync_count + 1) * sizeof(struct node *));
    local->to_sync[local->to_sync_count++] = node_hold(node);
}

static void discard(struct hash_link *link)
{
    struct node *node = container_of(link, struct node, by_serial);
    for (struct node_name *name = node->names, *next; name; name = next) {
        next = name->next;
        free(name);
    }
    close_fd(&node->stray_fd);
    lock_owners_free(NULL, node);
    free(node);
}

void nodes_free(struct local *local)
{
    hash_clear(&local->by_identity, NULL);
    hash_clear(&local->by_serial, discard);
    free(local->to_sync);
}
