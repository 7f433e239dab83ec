/* The rotation of segments, and I/O on them. */
#include "cache/store/internal.h"
#include "core/log.h"
#include "core/timer.h"
#include "core/vault.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define READ_ERRORS_MAX 16

uint32_t store_segment_blocks(const struct store *store)
{
    return store->segment_blocks;
}

uint64_t store_size(const struct store *store)
{
    return (uint64_t)store->segment_count * store->segment_blocks * BLOCK;
}

static int count_read(struct store *store, int result)
{
    if (result < 0 &&
        __atomic_add_fetch(&store->read_errors, 1, __ATOMIC_RELAXED) >= READ_ERRORS_MAX)
        store_fail(store, "reads keep failing: %s", strerror(-result));
    return result;
}

int store_read(struct store *store, void *to, uint32_t block, uint32_t count)
{
    return count_read(store,
                      store->medium->ops->read(store->medium, to, count * BLOCK, block * BLOCK));
}

int store_visit(struct store *store, void (*look)(const uint8_t *memory, void *arg), void *arg)
{
    return count_read(store, store->medium->ops->visit(store->medium, look, arg));
}

int store_write(struct store *store, const struct iovec *from, unsigned count, uint32_t block)
{
    int result = store->medium->ops->write(store->medium, from, count, block * BLOCK);
    if (result < 0)
        store_fail(store, "a write failed: %s", strerror(-result));
    return result;
}

/* The kernel tells only one of the callers about a lost write, so one failure fails them all. */
int store_flush(struct store *store)
{
    int result = store->medium->ops->flush(store->medium);
    if (result < 0)
        store_fail(store, "a flush failed: %s", strerror(-result));
    store_lock(store);
    result = store->failed ? -EIO : 0;
    store_unlock(store);
    return result;
}

uint32_t store_sum(const struct store *store, const void *block)
{
    return (uint32_t)hash_stable(block, BLOCK, store->salt) ?: 1;
}

uint64_t block_sum(uint64_t salt, uint64_t stamp, uint32_t block, const void *bytes)
{
    return hash_stable((const uint64_t *)bytes + 1, BLOCK - sizeof(uint64_t), salt + stamp + block);
}

static void count_used(struct store *store, const struct lease *lease, uint32_t blocks)
{
    store_lock(store);
    store->segments[lease->segment].used += blocks;
    store_count_written(store, blocks * BLOCK);
    store_unlock(store);
}

uint32_t lease_data(struct store *store, struct lease *lease, uint32_t count)
{
    count_used(store, lease, count);
    lease->data_blocks += count;
    return lease->segment * store->segment_blocks + 1 + lease->data_blocks - count;
}

uint32_t lease_page(struct store *store, struct lease *lease)
{
    count_used(store, lease, 1);
    return (lease->segment + 1) * store->segment_blocks - 1 - ++lease->pages;
}

bool page_add(struct page *page, const struct entry *entry)
{
    if (entry->size > PAGE_ROOM - page->size)
        return false;
    memcpy(page->entries + page->size, entry, entry->size);
    vault_order(); /* the page may be a log's draft */
    page->size += entry->size;
    return true;
}

bool page_next(const struct page *page, size_t *at, void *out, size_t size)
{
    struct entry head;
    if (page->size - *at < sizeof(head))
        return false;
    memcpy(&head, page->entries + *at, sizeof(head));
    if (head.size < sizeof(head) || head.size > MIN(page->size - *at, size))
        return false;
    memcpy(out, page->entries + *at, head.size);
    memset((uint8_t *)out + head.size, 0, size - head.size);
    *at += head.size;
    return true;
}

int page_write(struct store *store, const struct lease *lease, uint32_t block, struct page *page)
{
    store_lock(store);
    page->totals = store->totals;
    store_unlock(store);
    page->data_blocks = lease->data_blocks;
    memset(page->entries + page->size, 0, PAGE_ROOM - page->size);
    page->sum = block_sum(store->salt, lease->stamp, block, page);
    return store_write(store, &(struct iovec){page, BLOCK}, 1, block);
}

bool page_is_valid(const struct store *store, const struct lease *lease, uint32_t block,
                   const struct page *page)
{
    return page->size <= PAGE_ROOM && page->data_blocks < store->segment_blocks &&
           page->sum == block_sum(store->salt, lease->stamp, block, page);
}

/* Call with the lock held; it is let go. */
static YIELDS int write_headers(struct store *store, uint32_t number, struct segment_header *header)
{
    const struct segment *segment = &store->segments[number];
    uint32_t places[] = {number * store->segment_blocks, (number + 1) * store->segment_blocks - 1};
    int result = 0;

    store_count_written(store, 2 * BLOCK);
    header->uses = segment->uses;
    header->stamp = segment->stamp;
    header->sequence = segment->sequence;
    header->totals = store->totals;
    store_unlock(store);
    for (size_t i = 0; i < ARRAY_LEN(places) && !result; i++) {
        header->sum = block_sum(store->salt, 0, places[i], header);
        result = store_write(store, &(struct iovec){header, BLOCK}, 1, places[i]);
    }
    return result;
}

struct segment *segment_next_victim(struct store *store)
{
    list_for_each (struct segment, segment, &store->rotation, link) {
        if (!segment->held)
            return segment;
    }
    return NULL;
}

int segment_take(struct store *store, struct segment_header *header, struct store_log *log,
                 struct lease *out)
{
    uint64_t stamp;
    random_bytes(&stamp, sizeof(stamp));

    store_lock(store);
    struct segment *segment = store->failed ? NULL : segment_next_victim(store);
    if (!segment) {
        store_unlock(store);
        return -EIO;
    }
    uint32_t number = (uint32_t)(segment - store->segments);
    index_evict(&store->index, number);
    list_remove(&segment->link);
    *segment = (struct segment){.stamp = stamp,
                                .sequence = ++store->sequence,
                                .number = header->number,
                                .log = log,
                                .uses = segment->uses + 1,
                                .readers = segment->readers,
                                .used = 2,
                                .held = true};
    list_append(&store->rotation, &segment->link);
    if (log) {
        log->segments++;
        store->log_segments++;
    }
    while (segment->readers) {
        store_unlock(store);
        coro_sleep(100 * MICROSECOND, "readers to leave a segment");
        store_lock(store);
    }
    *out = (struct lease){.segment = number, .stamp = stamp, .number = header->number};
    return write_headers(store, number, header);
}

/* With a `source`, makes the log if need be. */
struct store_log *log_named(struct store *store, const char *share, const char *source)
{
    list_for_each (struct store_log, log, &store->logs, link) {
        if (!strncmp(log->share, share, sizeof(log->share) - 1))
            return log;
    }
    if (!source)
        return NULL;
    struct store_log *log = must_calloc(1, sizeof(*log));
    snprintf(log->share, sizeof(log->share), "%.*s", LOG_SHARE_MAX - 1, share);
    snprintf(log->source, sizeof(log->source), "%.*s", LOG_SOURCE_MAX - 1, source);
    list_append(&store->logs, &log->link);
    return log;
}

static int by_number(const void *one, const void *another)
{
    const struct lease *a = one, *b = another;
    return (a->number > b->number) - (a->number < b->number);
}

static struct lease *claim(struct store *store, struct store_log *log, size_t *count)
{
    struct lease *leases = must_calloc(log->segments + 1, sizeof(*leases));
    log->in_use = true;
    *count = 0;
    for (uint32_t i = 1; i < store->segment_count; i++) {
        const struct segment *segment = &store->segments[i];
        if (segment->log == log)
            leases[(*count)++] =
                (struct lease){.segment = i, .stamp = segment->stamp, .number = segment->number};
    }
    qsort(leases, *count, sizeof(*leases), by_number);
    return leases;
}

struct store_log *store_log_open(struct store *store, const char *share, const char *source,
                                 struct lease **left, size_t *count)
{
    store_lock(store);
    struct store_log *log = log_named(store, share, source);
    if (log->in_use)
        log = NULL;
    else
        *left = claim(store, log, count);
    store_unlock(store);
    return log;
}

void store_expect_share(struct store *store, const char *share, bool expected)
{
    store_lock(store);
    struct store_log *log = log_named(store, share, NULL);
    if (log)
        log->awaited = expected;
    store_unlock(store);
}

bool store_next_stray_log(struct store *store, const char *source, char share[LOG_SHARE_MAX])
{
    const struct store_log *next = NULL;

    store_lock(store);
    list_for_each (struct store_log, log, &store->logs, link) {
        if (!log->in_use && !log->awaited && !strncmp(log->source, source, LOG_SOURCE_MAX - 1) &&
            strcmp(log->share, share) > 0 && (!next || strcmp(log->share, next->share) < 0))
            next = log;
    }
    if (next)
        memcpy(share, next->share, LOG_SHARE_MAX);
    store_unlock(store);
    return next;
}

const char *store_log_source(const struct store_log *log)
{
    return log->source;
}

void store_log_close(struct store *store, struct store_log *log)
{
    store_lock(store);
    log->in_use = false;
    if (!log->segments) {
        list_remove(&log->link);
        free(log);
    }
    store_unlock(store);
}

int store_log_extend(struct store *store, struct store_log *log, uint64_t number, bool draining,
                     struct lease *out)
{
    struct segment_header header = {.kind = SEGMENT_LOG, .number = number};

    store_lock(store);
    bool room = store->log_segments < store->segment_count / 4 * (draining ? 3 : 2);
    store_unlock(store);
    memcpy(header.share, log->share, sizeof(header.share));
    memcpy(header.source, log->source, sizeof(header.source));
    return room ? segment_take(store, &header, log, out) : -ENOSPC;
}

bool store_logs_are_overfull(struct store *store)
{
    store_lock(store);
    bool overfull = store->log_segments > store->segment_count / 4 * 2;
    store_unlock(store);
    return overfull;
}

int store_log_release(struct store *store, const struct lease *lease)
{
    struct segment_header header = {.kind = SEGMENT_DRAINED};
    struct segment *segment = &store->segments[lease->segment];

    store_lock(store);
    int result = write_headers(store, lease->segment, &header);
    if (result == 0)
        result = store->medium->ops->flush(store->medium);
    if (result < 0)
        return result;
    store_lock(store);
    segment->log->segments--;
    store->log_segments--;
    segment->log = NULL;
    segment->held = false;
    store_unlock(store);
    return 0;
}

int store_discard_log(struct store *store, const char *share)
{
    AUTO_FREE struct lease *leases = NULL;
    size_t count = 0;

    store_lock(store);
    struct store_log *log = log_named(store, share, NULL);
    int result = !log ? -ENOENT : log->in_use ? -EBUSY : 0;
    if (result == 0)
        leases = claim(store, log, &count);
    store_unlock(store);
    if (result < 0)
        return result;
    for (size_t i = 0; i < count && !result; i++)
        result = store_log_release(store, &leases[i]);
    if (result == 0)
        log_warn("cache %s: discarded the write-back log of share %s", store->name, share);
    store_log_close(store, log);
    return result;
}

bool store_log_status(struct store *store, unsigned nth, struct store_log_status *out)
{
    bool found = false;

    store_lock(store);
    list_for_each (struct store_log, log, &store->logs, link) {
        if (!log->segments || nth--)
            continue;
        memcpy(out->share, log->share, sizeof(out->share));
        memcpy(out->source, log->source, sizeof(out->source));
        out->bytes = (uint64_t)log->segments * store->segment_blocks * BLOCK;
        out->in_use = log->in_use;
        found = true;
        break;
    }
    store_unlock(store);
    return found;
}

void store_count_logged(struct store *store, size_t bytes)
{
    store_lock(store);
    store->totals.logged += bytes;
    store_unlock(store);
}

bool store_is_unreadable(const struct store *store)
{
    return store->unreadable;
}
