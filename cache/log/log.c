/* The log on the device: appending records, writing pages, and giving segments back. */
#include "core/log.h"
#include "cache/log/internal.h"
#include "core/timer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_LOG_SIZE ((uint64_t)1 << 30)
#define SEGMENTS_AT_LEAST 4
#define RECORDS_PER_PAGE 72
#define BACKLOG_TIME (20 * SECOND)
#define SEAL_DELAY (100 * MILLISECOND)

struct log *log_new(struct cache *cache, struct store_log *claim)
{
    struct log *log = must_calloc(1, sizeof(*log));
    uint64_t size = cache->options.log_size ?: MIN(store_size(cache->store) / 4, DEFAULT_LOG_SIZE);
    uint64_t segment_size = MAX(store_segment_blocks(cache->store), 1) * BLOCK;
    struct list *lists[] = {&log->segments, &log->queue, &log->finished, &log->spare,
                            &log->reads,    &log->news,  &log->closed};

    log->cache = cache;
    log->store = cache->store;
    log->claim = claim;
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

static int break_log(struct log *log, int code)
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
static YIELDS int find_room(struct log *log, uint32_t blocks, bool for_page,
                            struct log_segment **out)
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
        int result = log->barriers * log->pace >= BACKLOG_TIME ? -ENOSPC
                                                               : find_room(log, blocks, false, out);
        if (result != -ENOSPC)
            return result < 0 ? break_log(log, result) : 0;
        if (log->settled == log->tail && !log->writing)
            return result;
        log->wanted = MAX(log->wanted, log->settled + 1);
        waitq_wake_all(&log->work);
        waitq_wait(&log->progress, "room in the write-back log");
    }
}

static bool add_file_entry(struct log *log, struct page *page, struct fs_file *file)
{
    const struct cache *cache = log->cache;
    struct object *object = file->object;
    bool renames = cache->renames || cache->last_rename > object->base_seen;
    struct entry_log_file entry = {
        .flags = (renames ? LOG_FILE_RENAMES : 0) |
                 (object->base.unlinked ? LOG_FILE_UNLINKED : 0) |
                 (object->base.outdated ? LOG_FILE_OUTDATED : 0) |
                 (object->by_host_clock ? LOG_FILE_HOST_CLOCK : 0),
        .id = object->id,
        .fileid = object->base.fileid,
        .size = object->base.size,
        .version = object->base.version,
        .data_version = object->base.data_version,
        .sending = object->sending,
        .deadline = object->sending_deadline,
        .cred = file->cred,
        .handle.size = object->handle.size,
        .key_size = object->content.size,
    };
    size_t length = strnlen(cached_file_path(file), LOG_PATH_MAX - 1);

    memcpy(entry.handle.bytes, object->handle.bytes, object->handle.size);
    memcpy(entry.key, object->content.bytes, object->content.size);
    memcpy(entry.path, cached_file_path(file), length);
    entry.head = (struct entry){ENTRY_LOG_FILE, offsetof(struct entry_log_file, path[length])};
    if (!page_add(page, &entry.head))
        return false;
    object->paged_in = log->pages;
    list_remove(&object->news);
    return true;
}

static bool add_write_entry(struct log *log, struct page *page, const struct record *record)
{
    struct entry_log_write entry = {{ENTRY_LOG_WRITE, sizeof(entry)},
                                    record->block,
                                    record->serial,
                                    record->file->object->id,
                                    record->offset,
                                    record->sum,
                                    record->size,
                                    record->after_barrier};

    return (record->file->object->paged_in == log->pages ||
            add_file_entry(log, page, record->file)) &&
           page_add(page, &entry.head);
}

static void pass_unpaged(struct log *log)
{
    struct list *next = log->unpaged->link.next;
    log->paged = log->unpaged->serial;
    log->unpaged = next == &log->queue ? NULL : container_of(next, struct record, link);
}

/* The mark `done` waits for the news, which say how the files looked when it moved. */
static void compose_page(struct log *log, struct page *page)
{
    log->pages++;
    page->size = 0;
    for (struct object *object; (object = list_first(&log->news, struct object, news));) {
        if (!add_file_entry(log, page, object->news_from))
            break;
    }
    if (list_empty(&log->news))
        log->noted = log->done;
    while (log->unpaged && add_write_entry(log, page, log->unpaged))
        pass_unpaged(log);
    page->stable = log->sealed = log->stable;
    page->done = log->noted;
}

static YIELDS int write_page(struct log *log)
{
    struct log_segment *segment;
    struct page page;

    int result = log->broken ? -EIO : find_room(log, 1, true, &segment);
    if (result < 0)
        return break_log(log, result);
    compose_page(log, &page);
    segment->users++;
    result =
        page_write(log->store, &segment->lease, lease_page(log->store, &segment->lease), &page);
    segment->users--;
    return result < 0 ? break_log(log, result) : 0;
}

/* Whoever has the mutex takes along the records of all who wait for it. */
static YIELDS int commit(struct log *log, uint64_t serial, bool with_news)
{
    int result = 0;

    coro_mutex_lock(&log->paging, "the write-back log");
    if (log->stable < serial || with_news) {
        for (uint64_t tail = log->tail;
             !result && (log->paged < tail || !list_empty(&log->news) || log->noted < log->done);)
            result = write_page(log);
        uint64_t paged = log->paged;
        result = result ?: log->broken ? -EIO : store_flush(log->store);
        if (result < 0)
            break_log(log, result);
        else
            log->stable = paged;
        waitq_wake_all(&log->unsealed);
    }
    coro_mutex_unlock(&log->paging);
    return result;
}

int log_commit(struct log *log)
{
    return commit(log, log->tail, true);
}

int log_sync(struct log *log, bool with_barrier)
{
    log->barrier_due |= with_barrier;
    int result = log->tail > MAX(log->stable, log->settled) ? commit(log, log->tail, false) : 0;
    /* After a takeover, say, the log is no longer a way to the source. */
    return result < 0 || log->refused ? log_drain(log, NULL) : 0;
}

/* Only a later page can show that the last one was once whole, and so is damaged and not torn. */
static YIELDS void run_sealer(void *arg)
{
    struct log *log = arg;

    while (!log->closing) {
        if (log->broken || log->stable <= MAX(log->sealed, log->done)) {
            waitq_wait(&log->unsealed, "a sync");
            continue;
        }
        uint64_t stable = log->stable;
        for (uint64_t end = now_ns() + SEAL_DELAY; !log->closing && now_ns() < end;)
            waitq_wait_until(&log->work, end, "the next page");
        coro_mutex_lock(&log->paging, "the write-back log");
        if (stable > MAX(log->sealed, log->done) && write_page(log) == 0)
            store_flush(log->store);
        coro_mutex_unlock(&log->paging);
    }
}

void log_start(struct log *log)
{
    coro_group_spawn(&log->tasks, log_run_drain, log);
    coro_group_spawn(&log->tasks, run_sealer, log);
}

void log_add_news(struct log *log, struct fs_file *file)
{
    if (log->broken)
        return;
    file->object->news_from = file;
    list_remove(&file->object->news);
    list_append(&log->news, &file->object->news);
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
    log->unpaged = log->unpaged ?: record;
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

    if (log->unpaged == record)
        pass_unpaged(log);
    list_remove(&record->link);
    list_append(&log->finished, &record->link);
    record->file = NULL;
    log->barriers -= record->after_barrier;
    file->object->dirty--;
    file->object->last_change = ++log->cache->clock;
    file->records--;
    log->cache->health->cache.dirty_bytes -= record->size;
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
        return break_log(log, result);
    }
    share_with_cache(log_enqueue(log, &record), span, sums);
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
    if (!log->paging.held && log->tail - log->paged >= RECORDS_PER_PAGE) {
        coro_mutex_lock(&log->paging, "the write-back log");
        while (log->tail - log->paged >= RECORDS_PER_PAGE && write_page(log) == 0)
            continue;
        coro_mutex_unlock(&log->paging);
    }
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
    for (struct record *record; (record = list_first(&log->queue, struct record, link));) {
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
    if (drained)
        log_trim(log, true);
    else if (!list_empty(&log->queue))
        leave_queue(log);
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
    free(log);
    return drained;
}
