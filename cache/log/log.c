/* The log on the device: appending records, and giving segments back. */
#include "core/log.h"
#include "cache/log/internal.h"
#include "core/timer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_LOG_SIZE ((uint64_t)1 << 30)
#define SEGMENTS_AT_LEAST 4
#define BACKLOG_TIME (20 * SECOND)

struct log *log_new(struct cache *cache, struct store_log *claim, struct vault *vault)
{
    struct log *log = must_calloc(1, sizeof(*log));
    uint64_t size = cache->options.log_size ?: MIN(store_size(cache->store) / 4, DEFAULT_LOG_SIZE);
    uint64_t segment_size = MAX(store_segment_blocks(cache->store), 1) * BLOCK;
    struct list *lists[] = {&log->segments, &log->queue, &log->finished, &log->spare,
                            &log->reads,    &log->news,  &log->closed};

    log->cache = cache;
    log->store = cache->store;
    log->claim = claim;
    log->vault = vault;
    log->drafts = drafts_map(vault);
    log->pace = MILLISECOND;
    log->segment_limit =
        (uint32_t)MAX(MIN(size, store_size(log->store) / 2) / segment_size, SEGMENTS_AT_LEAST);
    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        list_init(lists[i]);
    return log;
}

bool log_accepts(const struct log *log)
{
    return !log->broken && !log->abandoned && !log->refused && store_accepts(log->store);
}

int log_break(struct log *log, int code)
{
    if (!log->broken)
        health_error(log->cache->health,
                     "the write-back log cannot be written (%s); writes now wait for the source",
                     strerror(-code));
    log->broken = true;
    while (!list_empty(&log->news))
        list_shift(&log->news);
    waitq_wake_all(&log->progress);
    return code;
}

struct log_segment *log_add_segment(struct log *log, const struct lease *lease)
{
    struct log_segment *segment = must_calloc(1, sizeof(*segment));
    segment->lease = *lease;
    list_append(&log->segments, &segment->link);
    log->segment_count++;
    log->last_number = lease->number;
    return segment;
}

static struct log_segment *newest(struct log *log)
{
    return container_of(log->segments.prev, struct log_segment, link);
}

static bool has_room(struct log *log, uint32_t blocks)
{
    return log->segment_count && lease_room(log->store, &newest(log)->lease) >= blocks;
}

/* Pages may go past the share's limit: without them the drain could not make room. */
int log_find_room(struct log *log, uint32_t blocks, bool for_page, struct log_segment **out)
{
    int result = 0;

    while (!result && !has_room(log, blocks)) {
        struct lease lease;
        coro_mutex_lock(&log->extending, "the log's next segment");
        if (!has_room(log, blocks)) {
            result = !for_page && log->segment_count >= log->segment_limit
                         ? -ENOSPC
                         : store_log_extend(log->store, log->claim, log->last_number + 1, for_page,
                                            &lease);
            if (result == 0)
                log_add_segment(log, &lease)->for_pages = for_page;
        }
        coro_mutex_unlock(&log->extending);
    }
    *out = newest(log);
    if (result || for_page || !(*out)->for_pages)
        return result;
    (*out)->for_pages =
        log->segment_count > log->segment_limit || store_logs_are_overfull(log->store);
    return (*out)->for_pages ? -ENOSPC : 0;
}

/*
 * Gives up if it is other shares' logs that fill the store. Each barrier costs the drain a round
 * trip, and a close waits for them all. So a log is also full once they add up to BACKLOG_TIME.
 */
static YIELDS int await_room(struct log *log, uint32_t blocks, struct log_segment **out)
{
    for (uint64_t failures = log->failures;;) {
        if (log->broken || log->abandoned || log->failures != failures)
            return -EIO;
        int result = log->barriers * log->pace >= BACKLOG_TIME
                         ? -ENOSPC
                         : log_find_room(log, blocks, false, out);
        if (result != -ENOSPC)
            return result < 0 ? log_break(log, result) : 0;
        if (log->settled == log->tail && !log->writing)
            return result;
        log->wanted = MAX(log->wanted, log->settled + 1);
        waitq_wake_all(&log->work);
        waitq_wait(&log->progress, "room in the write-back log");
    }
}

void log_start(struct log *log)
{
    coro_group_spawn(&log->tasks, log_run_drain, log);
    coro_group_spawn(&log->tasks, log_run_sealer, log);
}

struct record *log_enqueue(struct log *log, const struct record *model)
{
    struct record *record =
        list_pop(&log->spare, struct record, link) ?: must_calloc(1, sizeof(*record));
    struct object *object = model->file->object;

    log->spare_count -= log->spare_count > 0;
    *record = *model;
    record->serial = object->last_serial = log->tail = model->serial ?: log->tail + 1;
    record->after_barrier |= log->barrier_due;
    record->time = loop_now();
    log->barrier_due = false;
    log->barriers += record->after_barrier;
    if (list_empty(&log->queue) || log->segment_count > log->segment_limit / 2 ||
        (record->after_barrier && powerof2(log->barriers)))
        waitq_wake_all(&log->work);
    list_append(&log->queue, &record->link);
    log->undrafted = log->undrafted ?: record;
    overlay_add(log, record);

    record->file->records++;
    object->dirty++;
    object->logged_end = MAX(object->logged_end, record->offset + record->size);
    object->size = MAX(object->size, record->offset + record->size);
    clock_gettime(CLOCK_REALTIME, &object->logged_time);
    log->cache->health->cache.dirty_bytes += record->size;
    return record;
}

void log_finish_record(struct log *log, struct record *record)
{
    struct fs_file *file = record->file;

    if (log->undrafted == record)
        log_pass_undrafted(log);
    list_remove(&record->link);
    list_append(&log->finished, &record->link);
    record->file = NULL;
    log->barriers -= record->after_barrier;
    file->object->dirty--;
    file->object->last_change = ++log->cache->clock;
    file->records--;
    log->cache->health->cache.dirty_bytes -= record->size;
    /* No page can say that they are done. */
    if (log->broken && !log->closing && list_empty(&log->queue))
        drafts_forget(log->drafts);
}

uint64_t sum_of_sums(const uint32_t *sums, unsigned count)
{
    return hash_stable(sums, count * sizeof(*sums), 0);
}

/* The log's copy of the blocks that the write has filled serves as the cache's. */
static void share_with_cache(const struct record *record, const struct span *span,
                             const uint32_t sums[CHUNK_BLOCKS])
{
    const struct object *object = record->file->object;
    size_t end = span->offset + span->size;
    bool last = record->offset + record->size >= object->size;
    unsigned valid =
        mask_of_blocks(howmany(span->offset, BLOCK), last ? howmany(end, BLOCK) : end / BLOCK);

    if (object->stream)
        stream_overwrite_logged(object->stream, span->chunk, span_mask(span), valid,
                                record->block - span->offset / BLOCK, sums);
}

struct append {
    struct log *log;
    struct fs_file *file;
    struct fs_buf *buf;
};

static YIELDS int append_span(const struct span *span, void *arg)
{
    const struct append *append = arg;
    struct log *log = append->log;
    struct record record = {.file = append->file,
                            .offset = (uint64_t)span->chunk * CHUNK + span->offset,
                            .size = span->size};
    unsigned first = span->offset / BLOCK, count = record_blocks(&record);
    size_t start = span->offset % BLOCK, end = start + span->size;
    uint8_t data[CHUNK] BLOCK_ALIGNED;
    uint32_t sums[CHUNK_BLOCKS];

    int result = await_room(log, count, &record.segment);
    if (result < 0)
        return result;
    memset(data, 0, start);
    fs_buf_get(append->buf, span->at, data + start, span->size);
    memset(data + end, 0, count * BLOCK - end);
    for (unsigned i = 0; i < count; i++)
        sums[first + i] = store_sum(log->store, data + i * BLOCK);
    record.sum = sum_of_sums(sums + first, count);
    record.block = lease_data(log->store, &record.segment->lease, count);
    record.segment->users++;
    log->writing++;
    result = store_write(log->store, &(struct iovec){data, count * BLOCK}, 1, record.block);
    log->writing--;
    if (result < 0) {
        record.segment->users--;
        return log_break(log, result);
    }
    share_with_cache(log_enqueue(log, &record), span, sums);
    log_draft_records(log);
    return 0;
}

int log_append(struct log *log, struct fs_file *file, struct fs_buf *buf, uint64_t offset)
{
    struct span spans[SPANS_MAX];
    unsigned count = split_into_spans(offset, buf->size, spans);

    log->appends++;
    int result =
        for_each_span(log->cache, spans, count, append_span, &(struct append){log, file, buf});
    if (result == 0)
        store_count_logged(log->store, buf->size);
    result = result ?: log_write_full_drafts(log);
    if (!--log->appends && log->cache->holds)
        waitq_wake_all(&log->progress);
    return result;
}

void log_await_appends(struct log *log)
{
    while (log->appends)
        waitq_wait(&log->progress, "writes to be logged");
}

void log_trim(struct log *log, bool all)
{
    overlay_collect(log);
    while (log->segment_count > !all) {
        struct log_segment *oldest = container_of(log->segments.next, struct log_segment, link);
        if (oldest->users || store_log_release(log->store, &oldest->lease) < 0)
            break;
        list_shift(&log->segments);
        free(oldest);
        log->segment_count--;
        waitq_wake_all(&log->progress);
    }
}

void log_abandon(struct log *log)
{
    log->abandoned = true;
    waitq_wake_all(&log->progress);
}

static YIELDS void leave_queue(struct log *log)
{
    struct health *health = log->cache->health;
    bool kept = log->replaying || log_commit(log) == 0;

    if (!log->replaying)
        health_error(health, "%llu bytes of writes have not reached the source, and %s",
                     (unsigned long long)health->cache.dirty_bytes,
                     kept ? "stay in the cache until this share is served again"
                          : "those that were not synced before the cache failed are lost");
    list_for_each_safe (struct record, record, &log->queue, link) {
        struct fs_file *file = record->file;
        log_finish_record(log, record);
        if (!file->records)
            cached_file_free(file);
    }
}

bool log_close(struct log *log)
{
    bool drained = list_empty(&log->queue) && !log->replaying;

    log->closing = true;
    if (!list_empty(&log->queue))
        BELOW(log->cache, abandon);
    waitq_wake_all(&log->work);
    waitq_wake_all(&log->unsealed);
    coro_group_wait(&log->tasks, "the drain to stop");
    if (drained) {
        drafts_forget(log->drafts);
        if (!log->cache->resuming || !log->drafts->loss_count)
            vault_clear(log->vault, VAULT_DRAFTS, VAULT_DRAFTS);
        log_trim(log, true);
    } else if (!list_empty(&log->queue)) {
        leave_queue(log);
    }
    if (drained && log->segment_count)
        log_warn(
            "%s: cannot mark its write-back log as drained; format the cache before using it again",
            log->cache->health->name);

    log->settled = NEVER;
    overlay_collect(log);
    for (struct log_segment *segment;
         (segment = list_pop(&log->segments, struct log_segment, link));)
        free(segment);
    for (struct record *record; (record = list_pop(&log->spare, struct record, link));)
        free(record);
    hash_clear(&log->overlay, NULL);
    store_log_close(log->store, log->claim);
    drafts_unmap(log->drafts);
    free(log);
    return drained;
}
