/* Entries on their way to the device, in the order in which the index changed. */
#include "cache/store/internal.h"

#include <string.h>

static struct page *add_page(struct store *store)
{
    struct page *page =
        &store->journal[(store->journal_first + store->journal_count++) % JOURNAL_PAGES];
    page->size = 0;
    if (store->journal_count > 1 || store->writer_idle)
        writer_wake(store);
    return page;
}

void store_journal_reset(struct store *store)
{
    store->journal_count = 0;
    page_add(add_page(store), &(struct entry){ENTRY_RESET, sizeof(struct entry)});
}

void store_journal_add(struct store *store, const struct entry *entry)
{
    if (store->failed)
        return;
    unsigned last = (store->journal_first + store->journal_count - 1) % JOURNAL_PAGES;
    if (store->journal_count && page_add(&store->journal[last], entry))
        return;
    /* A journal with a gap could bring back data that was overwritten. */
    if (store->journal_count == JOURNAL_PAGES)
        store_journal_reset(store);
    page_add(add_page(store), entry);
}

uint64_t store_journal_ticket(struct store *store)
{
    writer_wake(store);
    return ++store->tickets;
}

void store_await(struct store *store, uint64_t ticket)
{
    store_lock(store);
    while (store->tickets_served < ticket && !store->failed)
        shared_wait(&store->served, &store->lock, NEVER, "the cache's journal");
    store_unlock(store);
}

void store_journal_file(struct store *store, const struct stream *stream, uint64_t id)
{
    struct entry_file entry = {
        {ENTRY_FILE, sizeof(entry)}, .version = stream->version, .stream = id};
    memcpy(entry.name, stream->name.file, FILE_NAME_SIZE);
    store_journal_add(store, &entry.head);
}

void note_data(struct store *store, struct entry_data *data, bool lasting)
{
    memcpy(store->index.sums + data->block, data->sums, data->count * sizeof(*data->sums));
    if (data->has_print)
        index_add_print(&store->index, data->print, data->block);
    data->head = (struct entry){ENTRY_DATA, offsetof(struct entry_data, sums[data->count])};
    data->stamp = (uint32_t)store->segments[data->block / store->segment_blocks].stamp;
    if (lasting || data->has_print)
        store_journal_add(store, &data->head);
}

struct extent *note_map(struct stream *stream, uint32_t chunk, unsigned mask, uint32_t base)
{
    struct store *store = stream->store;
    uint32_t stamp = (uint32_t)store->segments[index_segment_of(&store->index, base, mask)].stamp;
    struct entry_map entry = {
        {ENTRY_MAP, sizeof(entry)}, chunk, stream->id, base, stamp, (uint16_t)mask, true, 0};

    if (stream->lasting) {
        store_journal_add(store, &entry.head);
        stream->has_data = true;
    }
    /* Once in each segment, so that the record lasts as long as any of the data. */
    if (stream->on_record && stream->noted_in != store->segment_number + 1) {
        store_journal_file(store, stream, stream->id);
        stream->noted_in = store->segment_number + 1;
        stream->journalled = true;
    }
    return index_map(&store->index, stream->id, chunk, mask, base);
}

/* The journal may hold blocks that the index has forgotten, so it is told in any case. */
bool note_unmap(struct stream *stream, uint32_t chunk, unsigned mask)
{
    struct entry_map entry = {
        {ENTRY_MAP, sizeof(entry)}, .chunk = chunk, .stream = stream->id, .mask = (uint16_t)mask};
    if (stream->lasting && stream->has_data)
        store_journal_add(stream->store, &entry.head);
    return index_unmap(&stream->store->index, stream->id, chunk, mask);
}
