#include "daemon/fuse/nodes.h"

#include "core/hash.h"
#include "proto/fuse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* A record is a multiple of 8 bytes, so a chunk is whole pages of up to 64 KiB. */
enum {
    CHUNK_RECORDS = 8192,
    BUCKETS_MIN = 1024,
    PATH_DEPTH_MAX = 64
};

VAULT_RECORD(struct node, 248);

struct node_chunk {
    uint32_t free; /* the first freed record, or 0 */
    uint16_t used;
    uint16_t touched; /* records past these have never been used */
};

static size_t reserved_size(const struct nodes *nodes)
{
    return (size_t)nodes->chunk_count * CHUNK_RECORDS * sizeof(struct node);
}

static uint32_t number_of(const struct node *node)
{
    return (uint32_t)node->id;
}

static uint32_t *bucket_of(const struct nodes *nodes, const struct fs_handle *handle)
{
    return &nodes->buckets[fs_handle_hash(handle) & (nodes->bucket_count - 1)];
}

static uint32_t *bucket_of_unbound(const struct nodes *nodes, uint64_t fileid)
{
    return &nodes->buckets[hash_bytes(&fileid, sizeof(fileid)) & (nodes->bucket_count - 1)];
}

static uint32_t *bucket_for(const struct nodes *nodes, const struct node *node)
{
    return node->flags & NODE_UNBOUND ? bucket_of_unbound(nodes, node->fileid)
                                      : bucket_of(nodes, &node->handle);
}

static void unlink_node(struct nodes *nodes, struct node *node)
{
    uint32_t *at = bucket_for(nodes, node);
    while (*at != number_of(node))
        at = &nodes->records[*at].next;
    *at = node->next;
    nodes->unbound -= !!(node->flags & NODE_UNBOUND);
}

static void link_node(struct nodes *nodes, struct node *node)
{
    uint32_t *bucket = bucket_for(nodes, node);
    node->next = *bucket;
    *bucket = number_of(node);
}

static void resize_buckets(struct nodes *nodes, size_t count)
{
    AUTO_FREE uint32_t *old = nodes->buckets;
    size_t old_count = nodes->bucket_count;

    nodes->buckets = must_calloc(count, sizeof(*nodes->buckets));
    nodes->bucket_count = count;
    for (size_t i = 0; i < old_count; i++) {
        for (uint32_t number = old[i], next; number; number = next) {
            next = nodes->records[number].next;
            link_node(nodes, &nodes->records[number]);
        }
    }
}

/* Fills the lowest chunks first, so that the others can empty. */
static uint32_t take_record(struct nodes *nodes)
{
    while (nodes->chunks[nodes->first_roomy_chunk].used == CHUNK_RECORDS)
        nodes->first_roomy_chunk++;
    nodes->chunks_used = MAX(nodes->chunks_used, nodes->first_roomy_chunk + 1);

    struct node_chunk *chunk = &nodes->chunks[nodes->first_roomy_chunk];
    uint32_t number = chunk->free;
    if (number)
        chunk->free = nodes->records[number].next;
    else
        number = nodes->first_roomy_chunk * CHUNK_RECORDS + chunk->touched++;
    chunk->used++;
    vault_grow(nodes->vault, VAULT_NODES, ((size_t)number + 1) * sizeof(struct node));
    return number;
}

static void discard_chunk(struct nodes *nodes, uint32_t index)
{
    vault_discard(nodes->vault, &nodes->records[(size_t)index * CHUNK_RECORDS],
                  CHUNK_RECORDS * sizeof(struct node));
    nodes->chunks[index] = (struct node_chunk){0};
}

static void give_record(struct nodes *nodes, uint32_t number)
{
    uint32_t index = number / CHUNK_RECORDS;
    struct node_chunk *chunk = &nodes->chunks[index];

    nodes->records[number].id = 0;
    nodes->records[number].next = chunk->free;
    chunk->free = number;
    nodes->first_roomy_chunk = MIN(nodes->first_roomy_chunk, index);
    if (!--chunk->used)
        discard_chunk(nodes, index);
}

static struct node *add(struct nodes *nodes, const struct fs_entry *entry)
{
    uint32_t number = take_record(nodes);
    struct node *node = &nodes->records[number];

    *node = (struct node){
        .fsid = entry->attr.fsid,
        .fileid = entry->attr.fileid,
        .mode = entry->attr.mode,
        .gid = entry->attr.gid,
        .handle.size = entry->handle.size,
    };
    memcpy(node->handle.bytes, entry->handle.bytes, entry->handle.size);
    vault_order();
    node->id = (uint64_t)nodes->serial++ << 32 | number;
    if (++nodes->count > nodes->bucket_count)
        resize_buckets(nodes, MAX(2 * nodes->bucket_count, BUCKETS_MIN));
    link_node(nodes, node);
    return node;
}

static void drop_reference(const struct nodes *nodes, const struct node *node)
{
    if (!(node->flags & NODE_INHERITED))
        nodes->fs->ops->forget(nodes->fs, &node->handle);
}

static void free_if_unused(struct nodes *nodes, struct node *node)
{
    if (node->lookups || node->holds || node->id == FUSE_ROOT_ID)
        return;

    unlink_node(nodes, node);
    drop_reference(nodes, node);
    give_record(nodes, number_of(node));
    if (--nodes->count < nodes->bucket_count / 8 && nodes->bucket_count > BUCKETS_MIN)
        resize_buckets(nodes, nodes->bucket_count / 2);
}

/* Another host may have another number for the root's file system. */
static bool inherit(struct nodes *nodes, uint32_t number, uint64_t old_fsid, uint64_t new_fsid)
{
    struct node *node = &nodes->records[number];
    if (number_of(node) != number || node->handle.size > FS_HANDLE_MAX)
        return false;

    bool lasts = fs_handle_lasts(nodes->fs, &node->handle);
    node->flags = (node->flags & ~NODE_UNBOUND) | NODE_INHERITED | (lasts ? 0 : NODE_UNBOUND);
    node->holds = node->cached_opens = node->direct_writers = 0;
    if (node->fsid == old_fsid)
        node->fsid = new_fsid;
    if (node->parent / CHUNK_RECORDS >= nodes->chunks_used)
        node->parent = 0;
    if (node->other_parent / CHUNK_RECORDS >= nodes->chunks_used)
        node->other_parent = 0;
    nodes->serial = MAX(nodes->serial, (uint32_t)(node->id >> 32) + 1);
    nodes->unbound += !lasts;
    nodes->count++;
    link_node(nodes, node);
    return true;
}

static void inherit_all(struct nodes *nodes, uint32_t records, const struct fs_entry *root)
{
    uint64_t old_fsid = nodes->records[FUSE_ROOT_ID].fsid;
    size_t buckets = BUCKETS_MIN;

    while (buckets < records)
        buckets *= 2;
    resize_buckets(nodes, buckets);
    nodes->chunks_used = (records - 1) / CHUNK_RECORDS + 1;
    memset(nodes->records, 0, sizeof(struct node));
    nodes->records[records].id = 0; /* the area may end in the middle of a record */
    for (uint32_t number = 0; number < records; number++) {
        struct node_chunk *chunk = &nodes->chunks[number / CHUNK_RECORDS];
        struct node *node = &nodes->records[number];
        chunk->touched++;
        if (!number || inherit(nodes, number, old_fsid, root->attr.fsid)) {
            chunk->used++;
        } else {
            node->id = 0;
            node->next = chunk->free;
            chunk->free = number;
        }
        if (!chunk->used && chunk->touched == CHUNK_RECORDS)
            discard_chunk(nodes, number / CHUNK_RECORDS);
    }
    /* The root's record outlasts the mount, so damage to it would reach the next guest. */
    struct node *top = &nodes->records[FUSE_ROOT_ID];
    nodes_bind(nodes, top, root);
    top->fileid = root->attr.fileid;
    top->gid = root->attr.gid;
    top->mode = (uint16_t)root->attr.mode;
}

int nodes_init(struct nodes *nodes, struct fs *fs, const struct fs_entry *root, uint32_t limit,
               struct vault *vault)
{
    size_t records = vault_size(vault, VAULT_NODES) / sizeof(struct node);

    *nodes = (struct nodes){.fs = fs, .vault = vault, .limit = limit};
    nodes->chunk_count = (uint32_t)(MAX(limit, records) / CHUNK_RECORDS + 1);
    nodes->records = vault_map(vault, VAULT_NODES, reserved_size(nodes));
    if (!nodes->records) {
        fs->ops->forget(fs, &root->handle);
        return -ENOMEM;
    }
    madvise(nodes->records, reserved_size(nodes), MADV_NOHUGEPAGE);
    nodes->chunks = must_calloc(nodes->chunk_count, sizeof(*nodes->chunks));

    const struct node *top = &nodes->records[FUSE_ROOT_ID];
    if (vault_in(vault, VAULT_RESUMING) && records > FUSE_ROOT_ID && top->id == FUSE_ROOT_ID &&
        top->handle.size <= FS_HANDLE_MAX) {
        inherit_all(nodes, (uint32_t)records, root);
        return 0;
    }
    vault_clear(vault, VAULT_NODES, VAULT_NODES);
    take_record(nodes); /* number 0 means "none" */
    add(nodes, root);
    return 0;
}

static void for_each_node(struct nodes *nodes, void (*visit)(struct nodes *, struct node *))
{
    for (uint32_t chunk = 0; chunk < nodes->chunks_used; chunk++) {
        for (uint32_t i = 0; i < nodes->chunks[chunk].touched; i++) {
            struct node *node = &nodes->records[(size_t)chunk * CHUNK_RECORDS + i];
            if (node->id)
                visit(nodes, node);
        }
    }
}

static void forget_node(struct nodes *nodes, struct node *node)
{
    node->lookups = 0;
    free_if_unused(nodes, node);
}

void nodes_clear(struct nodes *nodes)
{
    for_each_node(nodes, forget_node);
}

static void leave_node(struct nodes *nodes, struct node *node)
{
    drop_reference(nodes, node);
}

void nodes_destroy(struct nodes *nodes)
{
    for_each_node(nodes, leave_node);
    munmap(nodes->records, reserved_size(nodes));
    free(nodes->chunks);
    free(nodes->buckets);
    *nodes = (struct nodes){0};
}

bool node_resembles(const struct node *node, const struct fs_entry *entry)
{
    return node->fileid == entry->attr.fileid && !((node->mode ^ entry->attr.mode) & S_IFMT);
}

struct node *nodes_find_entry(const struct nodes *nodes, const struct fs_entry *entry)
{
    struct node *node;
    for (uint32_t number = *bucket_of(nodes, &entry->handle); number; number = node->next) {
        node = &nodes->records[number];
        if (!(node->flags & NODE_UNBOUND) && fs_handle_equal(&node->handle, &entry->handle))
            return node;
    }
    for (uint32_t number = nodes->unbound ? *bucket_of_unbound(nodes, entry->attr.fileid) : 0;
         number; number = node->next) {
        node = &nodes->records[number];
        if ((node->flags & NODE_UNBOUND) && node->fsid == entry->attr.fsid &&
            node_resembles(node, entry))
            return node;
    }
    return NULL;
}

struct node *nodes_remember(struct nodes *nodes, const struct fs_entry *entry)
{
    struct node *node = nodes_find_entry(nodes, entry);
    if (node && (node->flags & NODE_INHERITED))
        nodes_bind(nodes, node, entry);
    else if (node)
        nodes->fs->ops->forget(nodes->fs, &entry->handle);
    else if (nodes->count < nodes->limit)
        node = add(nodes, entry);
    else
        return NULL;
    node->lookups++;
    return node;
}

static struct node *find(const struct nodes *nodes, uint64_t id)
{
    uint32_t number = (uint32_t)id;
    if (!number || number / CHUNK_RECORDS >= nodes->chunks_used)
        return NULL;
    return nodes->records[number].id == id ? &nodes->records[number] : NULL;
}

void nodes_forget(struct nodes *nodes, uint64_t id, uint64_t lookups)
{
    struct node *node = find(nodes, id);
    if (node) {
        node->lookups -= MIN(lookups, node->lookups);
        free_if_unused(nodes, node);
    }
}

struct node *nodes_hold(struct nodes *nodes, uint64_t id)
{
    struct node *node = find(nodes, id);
    if (node)
        node->holds++;
    return node;
}

struct node *nodes_hold_next(struct nodes *nodes, uint32_t *cursor)
{
    while (*cursor / CHUNK_RECORDS < nodes->chunks_used) {
        uint32_t number = (*cursor)++;
        if (number % CHUNK_RECORDS < nodes->chunks[number / CHUNK_RECORDS].touched &&
            nodes->records[number].id)
            return nodes_hold(nodes, nodes->records[number].id);
    }
    return NULL;
}

void nodes_release(struct nodes *nodes, struct node *node)
{
    node->holds--;
    free_if_unused(nodes, node);
}

static size_t label_room(const struct node *node)
{
    return sizeof(node->handle.bytes) - node->handle.size;
}

bool node_name(const struct node *node, char name[FS_NAME_MAX + 1])
{
    const char *label = (const char *)node->handle.bytes + node->handle.size;
    size_t length = strnlen(label, label_room(node));
    if (length < label_room(node))
        memcpy(name, label, length + 1);
    return length < label_room(node);
}

static void put_label(struct node *node, const char *name)
{
    memcpy(node->handle.bytes + node->handle.size, name, MIN(strlen(name) + 1, label_room(node)));
}

static size_t recent_place(const struct node *parent, const char *name)
{
    return (hash_bytes(name, strlen(name)) + number_of(parent)) % NODES_RECENT;
}

void nodes_label(struct nodes *nodes, struct node *node, const struct node *parent,
                 const char *name)
{
    if (node->parent != number_of(parent))
        node->other_parent = node->parent;
    node->parent = number_of(parent);
    put_label(node, name);
    nodes->recent[recent_place(parent, name)] = number_of(node);
}

struct node *nodes_labelled(const struct nodes *nodes, const struct node *parent, const char *name)
{
    struct node *node = &nodes->records[nodes->recent[recent_place(parent, name)]];
    char label[FS_NAME_MAX + 1];
    bool fits = node->id && node->parent == number_of(parent) && node_name(node, label) &&
                !strcmp(label, name);
    return fits ? node : NULL;
}

struct node *nodes_hold_directory(struct nodes *nodes, uint32_t number)
{
    const struct node *node = &nodes->records[number];
    return S_ISDIR(node->mode) ? nodes_hold(nodes, node->id) : NULL;
}

void nodes_bind(struct nodes *nodes, struct node *node, const struct fs_entry *entry)
{
    char name[FS_NAME_MAX + 1] = "";

    unlink_node(nodes, node);
    if (node->handle.size != entry->handle.size) {
        node_name(node, name);
        node->handle.size = entry->handle.size;
        put_label(node, name);
    }
    memcpy(node->handle.bytes, entry->handle.bytes, entry->handle.size);
    node->fsid = entry->attr.fsid;
    node->flags &= ~(NODE_INHERITED | NODE_UNBOUND);
    link_node(nodes, node);
}

char *nodes_path(const struct nodes *nodes, const struct node *node)
{
    char *path = must_strdup(node->id == FUSE_ROOT_ID ? "/" : "");
    for (int depth = 0; node->id != FUSE_ROOT_ID; depth++) {
        const char *label = (const char *)node->handle.bytes + node->handle.size;
        size_t length = strnlen(label, label_room(node));
        const struct node *parent = &nodes->records[node->parent];
        bool lost = !parent->id || !S_ISDIR(parent->mode) || depth == PATH_DEPTH_MAX;

        AUTO_FREE char *tail = path;
        path = must_printf("%s/%.*s%s%s", lost ? "..." : "", (int)length, label,
                           length == label_room(node) ? "..." : "", tail);
        if (lost)
            break;
        node = parent;
    }
    return path;
}
