/*
 * Rebuilds the index from the device, which is not trusted.
 *
 * The journal runs through the cache's segments in order of their numbers. Its end may be torn,
 * which loses only the latest news. A gap anywhere else could hide that some data was overwritten,
 * so everything before a gap is forgotten.
 */
#include "cache/store/internal.h"
#include "core/log.h"

#include <stdlib.h>
#include <string.h>

#define READERS 16 /* of headers, at once */
#define WINDOW 8   /* pages read at once */

struct finding {
    enum segment_kind kind;
    uint64_t previous_pages;
    bool blank;
};

struct recovery {
    struct store *store;
    struct finding *findings;
    uint32_t next;
};

static void learn_totals(struct store *store, const struct totals *totals)
{
    uint64_t next_stream = MAX(store->totals.next_stream, totals->next_stream);
    if (totals->written >= store->totals.written)
        store->totals = *totals;
    store->totals.next_stream = next_stream;
}

static YIELDS bool read_header(struct store *store, uint32_t block, struct segment_header *header,
                               bool *blank)
{
    if (store_read(store, header, block, 1) < 0) {
        *blank = false;
        return false;
    }
    *blank &= !header->sum;
    return header->sum == block_sum(store->salt, 0, block, header) &&
           header->kind >= SEGMENT_CACHE && header->kind <= SEGMENT_DRAINED;
}

static YIELDS void examine(struct store *store, uint32_t number, struct finding *finding)
{
    struct segment *segment = &store->segments[number];
    uint32_t first = number * store->segment_blocks;
    struct segment_header header;

    finding->blank = true;
    if (!read_header(store, first + store->segment_blocks - 1, &header, &finding->blank) &&
        !read_header(store, first, &header, &finding->blank))
        return;
    finding->kind = header.kind;
    finding->previous_pages = header.previous_pages;
    segment->stamp = header.stamp;
    segment->sequence = header.sequence;
    segment->number = header.number;
    segment->uses = header.uses;
    segment->used = store->segment_blocks;
    store->sequence = MAX(store->sequence, header.sequence);
    learn_totals(store, &header.totals);
    if (header.kind == SEGMENT_LOG) {
        segment->log = log_named(store, header.share, header.source);
        segment->log->segments++;
        segment->held = true;
        store->log_segments++;
    }
}

static YIELDS void examine_some(void *arg)
{
    struct recovery *recovery = arg;
    while (recovery->next < recovery->store->segment_count) {
        uint32_t number = recovery->next++;
        examine(recovery->store, number, &recovery->findings[number]);
    }
}

/* Whether the blocks lie among a segment's data, in the use of it that the entry meant. */
static bool still_there(const struct store *store, uint32_t block, uint32_t count, uint32_t stamp)
{
    uint32_t number = block / store->segment_blocks, at = block % store->segment_blocks;
    return number && number < store->segment_count && at && at + count < store->segment_blocks &&
           store->segments[number].used && (uint32_t)store->segments[number].stamp == stamp;
}

static bool is_stream(const struct store *store, uint64_t id)
{
    return id && id < store->totals.next_stream && !(id >> STREAM_BITS);
}

static void replay_data(struct store *store, const struct entry_data *data)
{
    if (!data->count || data->count > CHUNK_BLOCKS ||
        !still_there(store, data->block, data->count, data->stamp))
        return;
    memcpy(store->index.sums + data->block, data->sums, data->count * sizeof(*data->sums));
    if (data->has_print)
        index_add_print(&store->index, data->print, data->block);
}

static void replay_map(struct store *store, const struct entry_map *map)
{
    if (!map->mask || !is_stream(store, map->stream))
        return;
    uint32_t first = (uint32_t)__builtin_ctz(map->mask), end = 32 - __builtin_clz(map->mask);
    if (map->mapped && still_there(store, map->base + first, end - first, map->stamp))
        index_map(&store->index, map->stream, map->chunk, map->mask, map->base);
    else
        index_unmap(&store->index, map->stream, map->chunk, map->mask);
}

static void replay_file(struct store *store, const struct entry_file *file)
{
    bool valid = is_stream(store, file->stream);
    struct file_record *record = index_file(&store->index, file->name, valid);
    if (record) {
        record->version = file->version;
        record->stream = valid ? file->stream : 0;
    }
}

static void forget_all(struct store *store)
{
    index_clear(&store->index);
    memset(store->index.sums, 0, store->index.blocks * sizeof(*store->index.sums));
}

static void replay_page(struct store *store, const struct page *page)
{
    union {
        struct entry head;
        struct entry_data data;
        struct entry_map map;
        struct entry_file file;
    } entry;

    learn_totals(store, &page->totals);
    for (size_t at = 0; page_next(page, &at, &entry, sizeof(entry));) {
        if (entry.head.kind == ENTRY_DATA)
            replay_data(store, &entry.data);
        else if (entry.head.kind == ENTRY_MAP)
            replay_map(store, &entry.map);
        else if (entry.head.kind == ENTRY_FILE)
            replay_file(store, &entry.file);
        else
            forget_all(store);
    }
}

/* Counts in `lease` the pages before the first that is not valid. */
static YIELDS void replay_segment(struct store *store, struct lease *lease)
{
    struct page window[WINDOW];
    uint32_t top = (lease->segment + 1) * store->segment_blocks - 1;

    while (lease->pages < store->segment_blocks - 2) {
        uint32_t block = top - 1 - lease->pages, at = WINDOW - 1 - lease->pages % WINDOW;
        if (at == WINDOW - 1 && store_read(store, window, block - at, WINDOW) < 0)
            break;
        if (!page_is_valid(store, lease, block, &window[at]))
            break;
        replay_page(store, &window[at]);
        lease->pages++;
    }
}

static int by_sequence(const void *one, const void *another, void *arg)
{
    const struct segment *segments = arg;
    uint32_t a = *(const uint32_t *)one, b = *(const uint32_t *)another;
    if (segments[a].sequence != segments[b].sequence)
        return segments[a].sequence < segments[b].sequence ? -1 : 1;
    return a < b ? -1 : a > b;
}

static YIELDS void replay_journal(struct store *store, const struct finding *findings)
{
    struct lease last = {0};
    unsigned gaps = 0;

    list_for_each (struct segment, segment, &store->rotation, link) {
        uint32_t number = (uint32_t)(segment - store->segments);
        if (findings[number].kind != SEGMENT_CACHE)
            continue;
        if (last.segment &&
            (segment->number != last.number + 1 || findings[number].previous_pages != last.pages)) {
            forget_all(store);
            gaps++;
        }
        last =
            (struct lease){.segment = number, .stamp = segment->stamp, .number = segment->number};
        replay_segment(store, &last);
    }
    if (gaps)
        log_warn("cache %s: part of its index is damaged, so older data will be fetched again",
                 store->name);

    /* What lies past the last page may be half written: the writer starts a new segment. */
    last.data_blocks = store->segment_blocks - 2 - last.pages;
    store->open = last;
    store->segment_number = last.number;
    store->segments[last.segment].held = true;
}

/* Segments are first used in order, so one that lies before a good one cannot be unused. */
static void warn_of_headers(const struct store *store, const struct finding *findings)
{
    unsigned damaged = 0;
    bool used = false;

    for (uint32_t i = store->segment_count - 1; i; i--) {
        used |= findings[i].kind != SEGMENT_UNUSED;
        damaged += !findings[i].kind && (used || (store->began_blank && !findings[i].blank));
    }
    if (damaged)
        log_warn("cache %s: %u segments cannot be read. A power cut can leave a few like that; if "
                 "there was none, the device is damaged, and any write-back data in them is lost",
                 store->name, damaged);
}

/* A segment's data may be described by the pages of later ones. */
static void count_used_blocks(struct store *store)
{
    const uint32_t *sum = store->index.sums;

    for (struct segment *segment = store->segments;
         segment < store->segments + store->segment_count; segment++) {
        uint32_t used = 0;
        for (uint32_t i = 0; segment->used && i < store->segment_blocks; i++)
            used += sum[i] != 0;
        sum += store->segment_blocks;
        segment->used = segment->log ? store->segment_blocks : used;
    }
}

void store_recover(struct store *store)
{
    uint32_t count = store->segment_count;
    AUTO_FREE struct finding *findings = must_calloc(count, sizeof(*findings));
    AUTO_FREE uint32_t *order = must_calloc(count, sizeof(*order));
    struct recovery recovery = {store, findings, 1};
    struct coro_group readers = {0};

    for (unsigned i = 0; i < READERS; i++)
        coro_group_spawn(&readers, examine_some, &recovery);
    coro_group_wait(&readers, "the cache's headers");
    warn_of_headers(store, findings);

    for (uint32_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order + 1, count - 1, sizeof(*order), by_sequence, store->segments);
    for (uint32_t i = 1; i < count; i++)
        list_append(&store->rotation, &store->segments[order[i]].link);
    replay_journal(store, findings);
    count_used_blocks(store);
}
