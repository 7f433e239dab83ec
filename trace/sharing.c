#include "trace/sharing.h"

#include "core/fs.h"
#include "trace/map.h"

#include <stdlib.h>

#define BLOCK (4 * KIB)
#define REGION (64 * BLOCK)

/* The blocks of one region that one client has read. Each region has a list of these. */
struct holding {
    uint64_t blocks;
    uint32_t client, next; /* from 1 */
};

struct sharing {
    const uint32_t *group_of;
    struct map versions; /* of each file: raised to forget all of it */
    struct map regions;
    ARRAY_OF(struct holding) holdings;
};

/* Takes the part of a range that lies in its first region off it, and returns that region's list.
 */
static uint64_t *next_region(struct sharing *sharing, uint64_t object, uint64_t *offset,
                             uint64_t *size, uint64_t *blocks)
{
    uint64_t start = *offset % REGION, part = MIN(*size, REGION - start);
    uint64_t key = MAP_KEY(object, map_get(&sharing->versions, object), *offset / REGION);

    *blocks = UINT64_MAX << start / BLOCK & UINT64_MAX >> (63 - (start + part - 1) / BLOCK);
    *offset += part;
    *size -= part;
    return map_at(&sharing->regions, key);
}

static void note_write(struct sharing *sharing, const struct trace_event *event)
{
    for (uint64_t offset = event->offset, size = trace_bytes_moved(event), blocks; size;) {
        uint64_t at = *next_region(sharing, event->object, &offset, &size, &blocks);
        for (; at && sharing->holdings.at; at = sharing->holdings.at[at - 1].next)
            sharing->holdings.at[at - 1].blocks &= ~blocks;
    }
}

static void note_read(struct sharing *sharing, const struct trace_event *event, struct saving *out)
{
    uint64_t bytes = trace_bytes_moved(event);
    uint32_t group = sharing->group_of[event->client];
    bool group_had = true, client_had = true;

    if (!bytes || !group)
        return;
    for (uint64_t offset = event->offset, size = bytes, blocks; size;) {
        uint64_t *first = next_region(sharing, event->object, &offset, &size, &blocks), held = 0;
        struct holding *own = NULL;
        for (uint64_t at = *first; at && sharing->holdings.at;) {
            struct holding *holding = &sharing->holdings.at[at - 1];
            held |= sharing->group_of[holding->client] == group ? holding->blocks : 0;
            own = holding->client == event->client ? holding : own;
            at = holding->next;
        }
        if (!own) {
            own = array_add(&sharing->holdings);
            *own = (struct holding){0, (uint32_t)event->client, (uint32_t)*first};
            *first = sharing->holdings.count;
        }
        group_had &= !(blocks & ~held);
        client_had &= !(blocks & ~own->blocks);
        own->blocks |= blocks;
    }
    out[group].reads++;
    out[group].read_bytes += bytes;
    out[group].removed_reads += group_had;
    out[group].removed_bytes += group_had ? bytes : 0;
    out[group].shared_reads += group_had && !client_had;
}

int count_savings(struct trace_reader *reader, const uint32_t *group_of, struct saving *out,
                  struct error *error)
{
    struct sharing sharing = {group_of};
    struct trace_event event;
    int result = trace_rewind(reader, error);

    while (result >= 0 && (result = trace_read(reader, &event, error)) > 0) {
        enum trace_action action = trace_op_action(event.op);
        if (action == ACTION_READ)
            note_read(&sharing, &event, out);
        else if (action == ACTION_WRITE)
            note_write(&sharing, &event);
        else if (action == ACTION_COPY)
            ++*map_at(&sharing.versions, event.other);
        else if (action == ACTION_FALLOCATE || (event.detail & FS_SET_SIZE))
            ++*map_at(&sharing.versions, event.found ?: event.object);
    }
    map_free(&sharing.versions);
    map_free(&sharing.regions);
    free(sharing.holdings.at);
    return result;
}
