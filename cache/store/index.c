#include "cache/store/index.h"

#include "core/hash.h"

#include <stdlib.h>
#include <string.h>

#define WAYS 8
#define LAP_MASK ((1U << LAP_BITS) - 1)

static void *table(struct index *index, size_t count, size_t size)
{
    index->memory += count * size;
    return calloc(count, size);
}

bool index_init(struct index *index, uint32_t segments, uint32_t segment_blocks)
{
    uint32_t blocks = segments * segment_blocks;
    *index = (struct index){
        .blocks = blocks,
        .segment_blocks = segment_blocks,
        .extent_count = blocks / 2 + blocks / 64 - 2 * segments, /* room for their own records */
        .chain_count = blocks / 4,
        .sets = blocks / 13 / WAYS,
        .ghost_count = blocks / 8,
        .untouched = 1,
    };
    index->laps = table(index, segments, sizeof(*index->laps));
    index->sums = table(index, blocks, sizeof(*index->sums));
    index->extents = table(index, index->extent_count, sizeof(*index->extents));
    index->chains = table(index, index->chain_count, sizeof(*index->chains));
    index->files = table(index, (size_t)index->sets * WAYS, sizeof(*index->files));
    index->digests = table(index, (size_t)index->sets * WAYS, sizeof(*index->digests));
    index->ghosts = table(index, index->ghost_count, sizeof(*index->ghosts));
    return index->laps && index->sums && index->extents && index->chains && index->files &&
           index->digests && index->ghosts;
}

void index_free(struct index *index)
{
    free(index->laps);
    free(index->sums);
    free(index->extents);
    free(index->chains);
    free(index->files);
    free(index->digests);
    free(index->ghosts);
}

void index_clear(struct index *index)
{
    memset(index->chains, 0, index->chain_count * sizeof(*index->chains));
    memset(index->files, 0, (size_t)index->sets * WAYS * sizeof(*index->files));
    memset(index->digests, 0, (size_t)index->sets * WAYS * sizeof(*index->digests));
    index->untouched = 1;
    index->first_free = index->hand = index->sweeper = 0;
}

static uint32_t scale(uint32_t hash, uint32_t count)
{
    return (uint32_t)((uint64_t)hash * count >> 32);
}

static uint64_t hash_pair(uint64_t one, uint64_t another)
{
    return hash_bytes((uint64_t[]){one, another}, 2 * sizeof(uint64_t));
}

static uint32_t *chain_of(struct index *index, uint64_t stream, uint32_t chunk)
{
    return &index->chains[scale((uint32_t)hash_pair(stream, chunk), index->chain_count)];
}

static bool is_stale(const struct index *index, const struct extent *extent)
{
    uint32_t segment = index_segment_of(index, extent->base, extent->mask);
    return extent->lap != (index->laps[segment] & LAP_MASK);
}

static void free_extent(struct index *index, uint32_t slot)
{
    struct extent *extent = &index->extents[slot];
    uint32_t *chain = chain_of(index, extent->stream, extent->chunk), before = *chain;

    if (before == slot) {
        *chain = extent->next;
    } else {
        while (index->extents[before].next != slot)
            before = index->extents[before].next;
        index->extents[before].next = extent->next;
    }
    extent->mask = 0;
    extent->next = index->first_free;
    index->first_free = slot;
}

static uint32_t step(const struct index *index, uint32_t *hand)
{
    return *hand = *hand + 1 < index->untouched ? *hand + 1 : 1;
}

/* The sweep goes round twice in each rotation of the store, long before a lap can come again. */
void index_evict(struct index *index, uint32_t segment)
{
    index->laps[segment]++;
    memset(index->sums + (size_t)segment * index->segment_blocks, 0,
           index->segment_blocks * sizeof(*index->sums));
    for (uint32_t left = MIN(index->segment_blocks * 9 / 8, index->untouched - 1); left; left--) {
        uint32_t slot = step(index, &index->sweeper);
        if (index->extents[slot].mask && is_stale(index, &index->extents[slot]))
            free_extent(index, slot);
    }
}

struct extent *index_next(struct index *index, uint64_t stream, uint32_t chunk,
                          const struct extent *after)
{
    for (uint32_t slot = after ? after->next : *chain_of(index, stream, chunk); slot;) {
        struct extent *extent = &index->extents[slot];
        if (extent->stream == stream && extent->chunk == chunk && !is_stale(index, extent))
            return extent;
        slot = extent->next;
    }
    return NULL;
}

bool index_unmap(struct index *index, uint64_t stream, uint32_t chunk, unsigned mask)
{
    bool found = false;
    for (struct extent *extent = index_next(index, stream, chunk, NULL), *next; extent;
         extent = next) {
        next = index_next(index, stream, chunk, extent);
        found |= (extent->mask & mask) != 0;
        if (extent->mask & ~mask)
            extent->mask &= ~mask;
        else
            free_extent(index, (uint32_t)(extent - index->extents));
    }
    return found;
}

static uint32_t take_slot(struct index *index)
{
    if (!index->first_free && index->untouched < index->extent_count)
        return index->untouched++;
    for (unsigned spared = 0; !index->first_free; spared++) {
        struct extent *extent = &index->extents[step(index, &index->hand)];
        if (extent->hot && spared < 64 && !is_stale(index, extent))
            extent->hot = false;
        else
            free_extent(index, index->hand);
    }
    uint32_t slot = index->first_free;
    index->first_free = index->extents[slot].next;
    return slot;
}

struct extent *index_map(struct index *index, uint64_t stream, uint32_t chunk, unsigned mask,
                         uint32_t base)
{
    index_unmap(index, stream, chunk, mask);
    uint32_t slot = take_slot(index), *chain = chain_of(index, stream, chunk);
    index->extents[slot] = (struct extent){
        .stream = stream,
        .mask = mask,
        .lap = index->laps[index_segment_of(index, base, mask)] & LAP_MASK,
        .chunk = chunk,
        .base = base,
        .next = *chain,
    };
    *chain = slot;
    return &index->extents[slot];
}

/* Names and prints are keyed hashes already. */
static size_t set_of(const struct index *index, const uint8_t *key)
{
    uint32_t hash;
    memcpy(&hash, key, sizeof(hash));
    return (size_t)scale(hash, index->sets) * WAYS;
}

/* Each set is kept in order of use. */
struct file_record *index_file(struct index *index, const uint8_t name[FILE_NAME_SIZE], bool add)
{
    struct file_record *set = index->files + set_of(index, name), record = {0};
    unsigned way = WAYS - 1;

    memcpy(record.name, name, FILE_NAME_SIZE);
    for (unsigned i = 0; i < WAYS && !record.stream; i++) {
        if (set[i].stream && !memcmp(set[i].name, name, FILE_NAME_SIZE))
            record = set[i];
        if (record.stream || !set[i].stream)
            way = i;
    }
    if (!record.stream && !add)
        return NULL;
    memmove(set + 1, set, way * sizeof(*set));
    set[0] = record;
    return set;
}

static bool digest_is_live(const struct index *index, const struct digest_record *record)
{
    return record->block && record->lap == index->laps[record->block / index->segment_blocks];
}

/* A print may lie in either of two sets, so that hardly any is lost before the table is full. */
static struct digest_record *print_way(struct index *index, const uint8_t *print, unsigned way)
{
    return index->digests + set_of(index, print + way % 2 * sizeof(uint32_t)) + way / 2;
}

static const uint8_t *tag_of(const uint8_t print[PRINT_SIZE])
{
    return print + PRINT_SIZE - TAG_SIZE;
}

struct digest_record *index_find_print(struct index *index, const uint8_t print[PRINT_SIZE])
{
    for (unsigned way = 0; way < 2 * WAYS; way++) {
        struct digest_record *record = print_way(index, print, way);
        if (!memcmp(record->tag, tag_of(print), TAG_SIZE) && digest_is_live(index, record))
            return record;
    }
    return NULL;
}

void index_add_print(struct index *index, const uint8_t print[PRINT_SIZE], uint32_t block)
{
    struct digest_record *chosen = index_find_print(index, print);

    for (unsigned way = 0; way < 2 * WAYS && !chosen; way++) {
        if (!digest_is_live(index, print_way(index, print, way)))
            chosen = print_way(index, print, way);
    }
    chosen = chosen ?: print_way(index, print, *tag_of(print) % (2 * WAYS));
    *chosen =
        (struct digest_record){.lap = index->laps[block / index->segment_blocks], .block = block};
    memcpy(chosen->tag, tag_of(print), TAG_SIZE);
}

bool index_seen_before(struct index *index, uint64_t stream, uint64_t block)
{
    uint64_t hash = hash_pair(stream, block);
    uint16_t *ghost = &index->ghosts[scale((uint32_t)hash, index->ghost_count)];
    uint16_t tag = (uint16_t)(hash >> 48) | 1;
    bool seen = *ghost == tag;
    *ghost = tag;
    return seen;
}
