#include "daemon/fuse/nodes.h"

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

struct node_chunk {
    uint32_t free; /* the first freed record, or 0 */
    uint16_t used;
    uint16_t touched; /* records past these have never been used */
};

static size_t chunk_count(const struct nodes *nodes)
{
    return (size_t)nodes->limit / CHUNK_RECORDS + 1;
}

static size_t reserved_size(const struct nodes *nodes)
{
    return chunk_count(nodes) * CHUNK_RECORDS * sizeof(struct node);
}

static uint32_t number_of(const struct node *node)
{
    return (uint32_t)node->id;
}

static uint32_t *bucket_of(const struct nodes *nodes, const struct fs_handle *handle)
{
    return &nodes->buckets[fs_handle_hash(handle) & (nodes->bucket_count - 1)];
}

static void link_node(struct nodes *nodes, struct node *node)
{
    uint32_t *bucket = bucket_of(nodes, &node->handle);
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
    return number;
}

static void give_record(struct nodes *nodes, uint32_t number)
{
    uint32_t index = number / CHUNK_RECORDS;
    struct node_chunk *chunk = &nodes->chunks[index];

    nodes->records[number].id = 0;
    nodes->records[number].next = chunk->free;
    chunk->free = number;
    nodes->first_roomy_chunk = MIN(nodes->first_roomy_chunk, index);
    if (!--chunk->used) {
        madvise(&nodes->records[(size_t)index * CHUNK_RECORDS], CHUNK_RECORDS * sizeof(struct node),
                MADV_DONTNEED);
        *chunk = (struct node_chunk){0};
    }
}

static struct node *add(struct nodes *nodes, const struct fs_entry *entry)
{
    uint32_t number = take_record(nodes);
    struct node *node = &nodes->records[number];

    *node = (struct node){
        .id = (uint64_t)nodes->serial++ << 32 | number,
        .fsid = entry->attr.fsid,
        .fileid = entry->attr.fileid,
        .mode = entry->attr.mode,
        .gid = entry->attr.gid,
        .handle.size = entry->handle.size,
    };
    memcpy(node->handle.bytes, entry->handle.bytes, entry->handle.size);
    if (++nodes->count > nodes->bucket_count)
        resize_buckets(nodes, MAX(2 * nodes->bucket_count, BUCKETS_MIN));
    link_node(nodes, node);
    return node;
}

static void free_if_unused(struct nodes *nodes, struct node *node)
{
    if (node->lookups || node->holds || node->id == FUSE_ROOT_ID)
        return;

    uint32_t *at = bucket_of(nodes, &node->handle);
    while (*at != number_of(node))
        at = &nodes->records[*at].next;
    *at = node->next;
    nodes->fs->ops->forget(nodes->fs, &node->handle);
    give_record(nodes, number_of(node));
    if (--nodes->count < nodes->bucket_count / 8 && nodes->bucket_count > BUCKETS_MIN)
        resize_buckets(nodes, nodes->bucket_count / 2);
}

int nodes_init(struct nodes *nodes, struct fs *fs, const struct fs_entry *root, uint32_t limit)
{
    *nodes = (struct nodes){.fs = fs, .limit = limit};
    nodes->records = mmap(NULL, reserved_size(nodes), PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (nodes->records == MAP_FAILED) {
        fs->ops->forget(fs, &root->handle);
        return -ENOMEM;
    }
    madvise(nodes->records, reserved_size(nodes), MADV_NOHUGEPAGE);
    nodes->chunks = must_calloc(chunk_count(nodes), sizeof(*nodes->chunks));
    take_record(nodes); /* number 0 means "none" */
    add(nodes, root);
    return 0;
}

void nodes_clear(struct nodes *nodes)
{
    for (uint32_t chunk = 0; chunk < nodes->chunks_used; chunk++) {
        for (uint32_t i = 0; i < nodes->chunks[chunk].touched; i++) {
            struct node *node = &nodes->records[(size_t)chunk * CHUNK_RECORDS + i];
            if (node->id)
                nodes_forget(nodes, node->id, UINT64_MAX);
        }
    }
}

void nodes_destroy(struct nodes *nodes)
{
    nodes_clear(nodes);
    nodes->fs->ops->forget(nodes->fs, &nodes->records[FUSE_ROOT_ID].handle);
    munmap(nodes->records, reserved_size(nodes));
    free(nodes->chunks);
    free(nodes->buckets);
}

struct node *nodes_remember(struct nodes *nodes, const struct fs_entry *entry)
{
    uint32_t number = *bucket_of(nodes, &entry->handle);
    while (number && !fs_handle_equal(&nodes->records[number].handle, &entry->handle))
        number = nodes->records[number].next;

    struct node *node = &nodes->records[number];
    if (number)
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

void nodes_release(struct nodes *nodes, struct node *node)
{
    node->holds--;
    free_if_unused(nodes, node);
}

static size_t label_room(const struct node *node)
{
    return sizeof(node->handle.bytes) - node->handle.size;
}

void node_label(struct node *node, const struct node *parent, const char *name)
{
    node->parent = number_of(parent);
    memcpy(node->handle.bytes + node->handle.size, name, MIN(strlen(name) + 1, label_room(node)));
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
