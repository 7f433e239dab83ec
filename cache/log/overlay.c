/* Finding the records that lie in a chunk, and reading a file as they would leave it. */
#include "cache/log/internal.h"

#include <errno.h>
#include <stdlib.h>

#define SPARE_RECORDS 4096

static uint64_t key_of(const struct object *object, uint32_t chunk)
{
    return hash_bytes((uint64_t[]){object->id, chunk}, 2 * sizeof(uint64_t));
}

static bool lies_in(const struct record *record, const struct object *object, uint32_t chunk)
{
    return record->object_id == object->id && record->offset / CHUNK == chunk;
}

static bool covers(const struct record *record, uint64_t offset, size_t size)
{
    return record->offset <= offset && offset + size <= record->offset + record->size;
}

#define record_of(link) container_of(link, struct record, overlay)

/* A running read goes by the records that it found at its start, so they stay. */
void overlay_add(struct log *log, struct record *record)
{
    const struct object *object = record->file->object;
    uint32_t chunk = (uint32_t)(record->offset / CHUNK);
    uint64_t key = key_of(object, chunk);

    record->object_id = object->id;
    for (struct hash_link *link = hash_find(&log->overlay, key, NULL), *next; link; link = next) {
        struct record *older = record_of(link);
        next = hash_find(&log->overlay, key, link);
        if (!object->slow_reads && record->segment && lies_in(older, object, chunk) &&
            covers(record, older->offset, older->size)) {
            older->covered_by = record->serial;
            hash_remove(&log->overlay, link);
        }
    }
    hash_insert(&log->overlay, &record->overlay, key);
}

void overlay_collect(struct log *log)
{
    const struct log_read *oldest = list_first(&log->reads, struct log_read, link);
    uint64_t limit = MIN(log->settled, oldest ? oldest->done : NEVER);

    for (struct record *record;
         (record = list_first(&log->finished, struct record, link)) && record->serial <= limit;) {
        list_shift(&log->finished);
        if (!record->covered_by)
            hash_remove(&log->overlay, &record->overlay);
        if (record->segment)
            record->segment->users--;
        if (log->spare_count < SPARE_RECORDS || !list_empty(&log->queue)) {
            list_append(&log->spare, &record->link);
            log->spare_count++;
        } else {
            free(record);
        }
    }
}

unsigned log_dirty_blocks(const struct log *log, const struct object *object, uint32_t chunk)
{
    unsigned mask = 0;

    if (!object->dirty)
        return 0;
    hash_for_each_match (link, &log->overlay, key_of(object, chunk)) {
        const struct record *record = record_of(link);
        size_t first = record->offset % CHUNK / BLOCK;
        if (record->serial > log->done && lies_in(record, object, chunk))
            mask |= mask_of_blocks(first, first + record_blocks(record));
    }
    return mask;
}

int record_read(struct log *log, const struct record *record, uint8_t *blocks)
{
    unsigned count = record_blocks(record);
    uint32_t sums[CHUNK_BLOCKS];

    if (!record->segment || store_read(log->store, blocks, record->block, count) < 0)
        return -EIO;
    for (unsigned i = 0; i < count; i++)
        sums[i] = store_sum(log->store, blocks + i * BLOCK);
    return sum_of_sums(sums, count) == record->sum ? 0 : -EIO;
}

/* One request's view of the log. */
struct view {
    struct log *log;
    const struct object *object;
    uint64_t after, last; /* serials */
};

/* The oldest record after `after` that touches the span; or the newest that covers it. */
static const struct record *find(const struct view *view, const struct span *span, uint64_t after,
                                 bool covering)
{
    uint64_t offset = (uint64_t)span->chunk * CHUNK + span->offset;
    const struct record *best = NULL;

    hash_for_each_match (link, &view->log->overlay, key_of(view->object, span->chunk)) {
        const struct record *record = record_of(link);
        if (record->serial <= after || record->serial > view->last || record->is_void ||
            !lies_in(record, view->object, span->chunk) || record->offset >= offset + span->size ||
            record->offset + record->size <= offset ||
            (covering && !covers(record, offset, span->size)))
            continue;
        if (!best || (record->serial > best->serial) == covering)
            best = record;
    }
    return best;
}

static YIELDS int lay_over(const struct view *view, const struct span *span, struct fs_buf *buf)
{
    uint64_t offset = (uint64_t)span->chunk * CHUNK + span->offset;
    const struct record *record =
        find(view, span, view->after, true) ?: find(view, span, view->after, false);
    uint8_t blocks[CHUNK] BLOCK_ALIGNED;

    for (; record; record = find(view, span, record->serial, false)) {
        if (record_read(view->log, record, blocks) < 0)
            return -EIO;
        uint64_t from = MAX(offset, record->offset);
        uint64_t to = MIN(offset + span->size, record->offset + record->size);
        fs_buf_put(buf, span->at + from - offset,
                   blocks + record->offset % BLOCK + (from - record->offset), to - from);
    }
    return 0;
}

/*
 * A record that is done at the start is in what the source gives. Any other is kept until the end,
 * since the source may answer before it has it.
 */
ssize_t log_read_over_source(struct log *log, struct fs_file *file, struct fs_buf *buf,
                             uint64_t offset, bool must_ask)
{
    struct object *object = file->object;
    struct view view = {log, object, log->done, log->tail};
    struct log_read read = {.done = log->done};
    struct span spans[SPANS_MAX];
    size_t logged = MIN(buf->size, object->logged_end - MIN(offset, object->logged_end));
    unsigned count = split_into_spans(offset, logged, spans);

    list_append(&log->reads, &read.link);
    object->slow_reads++;
    must_ask |= logged < buf->size;
    for (unsigned i = 0; i < count && !must_ask; i++)
        must_ask = !find(&view, &spans[i], view.after, true);
    ssize_t result = must_ask ? BELOW(log->cache, read, file->below, buf, offset) : (ssize_t)logged;
    if (result >= 0 && (size_t)result < logged) {
        fs_buf_zero(buf, (size_t)result, logged - (size_t)result);
        result = (ssize_t)logged;
    }
    for (unsigned i = 0; i < count && result >= 0; i++)
        result = lay_over(&view, &spans[i], buf) ?: result;
    object->slow_reads--;
    list_remove(&read.link);
    if (read.done < log->settled) {
        log->untrimmed = true;
        waitq_wake_all(&log->work);
    }
    return result;
}
