/* The store as a whole: its superblock, its health and its upkeep. */
#include "cache/store/internal.h"
#include "core/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define DAY_SECONDS 86400

struct store *store_new(const char *name, uint64_t write_budget)
{
    struct store *store = must_calloc(1, sizeof(*store));
    struct list *lists[] = {&store->rotation,    &store->logs,  &store->free_pieces,
                            &store->idle_pieces, &store->queue, &store->served,
                            &store->work};

    store->name = must_strdup(name);
    store->fd = -1;
    store->write_budget = write_budget;
    store->totals.next_stream = 1;
    pthread_mutex_init(&store->lock, NULL);
    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        list_init(lists[i]);
    return store;
}

void store_fail(struct store *store, const char *format, ...)
{
    va_list arguments;

    store_lock(store);
    if (!store->failed) {
        store->failed = true;
        va_start(arguments, format);
        vsnprintf(store->failure.text, sizeof(store->failure.text), format, arguments);
        va_end(arguments);
        log_warn(
            "cache %s: %s; requests go straight to their sources until the daemon is restarted",
            store->name, store->failure.text);
        shared_wake_all(&store->served);
    }
    store_unlock(store);
}

static void turn_day(struct store *store)
{
    uint64_t day = (uint64_t)time(NULL) / DAY_SECONDS;
    if (day != store->totals.day) {
        store->totals.day = day;
        store->totals.written_today = 0;
    }
}

void store_count_written(struct store *store, size_t bytes)
{
    turn_day(store);
    store->totals.written += bytes;
    store->totals.written_today += bytes;
}

bool store_may_write(struct store *store)
{
    if (store->write_budget) {
        turn_day(store);
        bool over = store->totals.written_today >= store->write_budget;
        if (over && !store->over_budget)
            log_warn(
                "cache %s: today's write budget is spent; nothing more is cached, and writes go "
                "straight to their sources, until midnight UTC",
                store->name);
        store->over_budget = over;
    }
    return !store->failed && !store->over_budget;
}

bool store_accepts(struct store *store)
{
    store_lock(store);
    bool accepts = store_may_write(store);
    store_unlock(store);
    return accepts;
}

bool store_is_immediate(const struct store *store)
{
    return !store->medium || store->medium->immediate;
}

void store_note_damage(struct store *store, uint32_t block)
{
    if (!store->index.sums[block])
        return;
    store->index.sums[block] = 0;
    uint64_t count = ++store->damaged_blocks;
    if (count == 1 || (count >= 1024 && powerof2(count)))
        log_warn("cache %s: found damaged data (%llu blocks so far), which is fetched again; "
                 "'pvnfs cache check' looks for more",
                 store->name, (unsigned long long)count);
}

static uint32_t segment_blocks_for(uint64_t size)
{
    uint32_t blocks = SEGMENT_BLOCKS_MAX;
    while (blocks > SEGMENT_BLOCKS_MIN && size / BLOCK / blocks < 256)
        blocks /= 2;
    return blocks;
}

int store_format(struct medium *medium, bool blank)
{
    struct superblock super = {
        .magic = STORE_MAGIC, .version = STORE_VERSION, .began_blank = blank};
    static const uint8_t zeros[BLOCK] BLOCK_ALIGNED;
    struct iovec iov[SEGMENT_BLOCKS_MIN];

    super.segment_blocks = segment_blocks_for(medium->size);
    super.segments = (uint32_t)(medium->size / BLOCK / super.segment_blocks);
    random_bytes(&super.salt, sizeof(super.salt));
    random_bytes(super.secret, sizeof(super.secret));
    super.sum = block_sum(0, 0, 0, &super);
    /* The zeros take away the marks by which other programs would know the device as theirs. */
    for (unsigned i = 0; i < ARRAY_LEN(iov); i++)
        iov[i] = (struct iovec){i % SUPERBLOCK_COPY ? (void *)zeros : &super, BLOCK};
    return medium->ops->write(medium, iov, ARRAY_LEN(iov), 0) ?: medium->ops->flush(medium);
}

static YIELDS int read_superblock(struct medium *medium, uint32_t block, struct superblock *super)
{
    int result = medium->ops->read(medium, super, BLOCK, block * BLOCK);
    if (result < 0)
        return result;
    if (memcmp(super->magic, STORE_MAGIC, sizeof(STORE_MAGIC)) ||
        super->sum != block_sum(0, 0, 0, super))
        return -EMEDIUMTYPE;
    if (super->version != STORE_VERSION)
        return -EPROTO;
    uint64_t size = (uint64_t)super->segments * super->segment_blocks * BLOCK;
    bool sane = powerof2(super->segment_blocks) && super->segment_blocks >= SEGMENT_BLOCKS_MIN &&
                super->segment_blocks <= SEGMENT_BLOCKS_MAX && super->segments >= SEGMENTS_MIN;
    return sane && size <= MIN(medium->size, STORE_SIZE_MAX) ? 0 : -EUCLEAN;
}

static int explain(int code, const struct superblock *super, struct error *error)
{
    switch (-code) {
    case EMEDIUMTYPE:
        return error_set(error, code, "it does not hold a pvnfs cache");
    case EPROTO:
        return error_set(
            error, code,
            "it has format %u, and this pvnfs knows only format %u; it may hold writes, so "
            "run the release that made it. To give them up, delete it, or zero a device's "
            "first MiB and give --cache-format",
            super->version, STORE_VERSION);
    case EUCLEAN:
        return error_set(error, code, "it is damaged or has been cut short");
    default:
        return error_set(error, code, "it cannot be read: %s", strerror(-code));
    }
}

int store_load(struct medium *medium, const char *name, uint64_t write_budget, struct store **out,
               struct error *error)
{
    struct superblock super;

    int result = read_superblock(medium, 0, &super);
    if (result < 0 && result != -EPROTO) {
        int second = read_superblock(medium, SUPERBLOCK_COPY, &super);
        result = second == -EMEDIUMTYPE ? result : second;
    }
    if (result < 0)
        return explain(result, &super, error);

    struct store *store = store_new(name, write_budget);
    store->medium = medium;
    store->salt = super.salt;
    store->began_blank = super.began_blank;
    memcpy(store->secret, super.secret, sizeof(store->secret));
    store->segment_count = super.segments;
    store->segment_blocks = super.segment_blocks;
    store->segments = must_calloc(super.segments, sizeof(*store->segments));
    store->journal = aligned_alloc(BLOCK, JOURNAL_PAGES * BLOCK);
    if (!index_init(&store->index, super.segments, super.segment_blocks) || !store->journal ||
        !pieces_init(store)) {
        store_close(store);
        return error_set(error, -ENOMEM, "there is no memory for its index");
    }
    /* A process that was killed may have left writes that the device has not made stable. */
    store_flush(store);
    store_recover(store);
    store->unreadable = store->read_errors;
    *out = store;
    return 0;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    writer_stop(store);
    pieces_cancel_all(store);
    for (struct store_log *log; (log = list_pop(&store->logs, struct store_log, link));)
        free(log);
    hash_clear(&store->streams, NULL);
    index_free(&store->index);
    if (store->piece_memory)
        munmap(store->piece_memory, PIECES * CHUNK);
    if (store->fd >= 0 && store->medium)
        store->medium->ops->close(store->medium);
    close_fd(&store->fd);
    pthread_mutex_destroy(&store->lock);
    free(store->pieces);
    free(store->journal);
    free(store->segments);
    free(store->name);
    free(store);
}

void store_drop(struct store *store)
{
    store_lock(store);
    if (!store->failed) {
        pieces_cancel_all(store);
        index_clear(&store->index);
        store_journal_reset(store);
        store->scanned_segments = 0;
    }
    for (uint32_t i = 1; i < store->segment_count; i++) {
        store->segments[i].hot = 0;
        if (!store->segments[i].log)
            store->segments[i].used = 0;
    }
    store_unlock(store);
    store_sync(store);
}

void store_status(struct store *store, struct store_status *out)
{
    uint32_t usable = store->segment_count ? store->segment_count - 1 : 0;
    uint64_t uses = 0;

    store_lock(store);
    store_may_write(store);
    turn_day(store);
    *out = (struct store_status){
        .name = store->name,
        .io = store->medium ? store->medium->io : "none",
        .failure = store->failure,
        .over_budget = store->over_budget,
        .size = store_size(store),
        .log_bytes = (uint64_t)store->log_segments * store->segment_blocks * BLOCK,
        .index_bytes = store->index.memory + store->segment_count * sizeof(struct segment),
        .deduplicated = store->deduplicated,
        .skipped = store->skipped,
        .damaged_blocks = store->damaged_blocks,
        .write_budget = store->write_budget,
        .totals = store->totals,
        .segments = usable,
        .segment_size = store->segment_blocks * BLOCK,
    };
    for (uint32_t i = 1; i <= usable; i++) {
        const struct segment *segment = &store->segments[i];
        out->used += (segment->log ? store->segment_blocks : segment->used) * BLOCK;
        out->most_uses = MAX(out->most_uses, segment->uses);
        uses += segment->uses;
    }
    store_unlock(store);
    out->mean_uses = usable ? (double)uses / usable : 0;
}

/* A block that has a sum is not written again while its segment has a reader. */
static YIELDS void check_blocks(struct store *store, struct segment *segment, uint32_t first,
                                struct store_check *check)
{
    uint8_t data[BLOCK] BLOCK_ALIGNED, run[CHUNK] BLOCK_ALIGNED;
    uint32_t sums[CHUNK_BLOCKS];
    unsigned held = 0, bad = 0;

    store_lock(store);
    memcpy(sums, store->index.sums + first, sizeof(sums));
    segment->readers++;
    store_unlock(store);
    for (unsigned i = 0; i < CHUNK_BLOCKS; i++)
        held |= (unsigned)(sums[i] != 0) << i;
    bool at_once =
        held == mask_of_blocks(0, CHUNK_BLOCKS) && store_read(store, run, first, CHUNK_BLOCKS) == 0;
    for (unsigned i = 0; i < CHUNK_BLOCKS; i++) {
        if (sums[i] && ((!at_once && store_read(store, data, first + i, 1) < 0) ||
                        store_sum(store, at_once ? run + i * BLOCK : data) != sums[i]))
            bad |= 1U << i;
    }
    store_lock(store);
    segment->readers--;
    for (unsigned i = 0; i < CHUNK_BLOCKS; i++) {
        if (bad >> i & 1)
            store_note_damage(store, first + i);
    }
    check->blocks += (unsigned)__builtin_popcount(held);
    check->damaged += (unsigned)__builtin_popcount(bad);
    check->damaged_in_logs += segment->log ? (unsigned)__builtin_popcount(bad) : 0;
    store_unlock(store);
}

bool store_check_step(struct store *store, struct store_check *check)
{
    check->segments = store->segment_count;
    if (++check->segment >= check->segments)
        return false;
    for (uint32_t at = 0; at < store->segment_blocks; at += CHUNK_BLOCKS)
        check_blocks(store, &store->segments[check->segment],
                     check->segment * store->segment_blocks + at, check);
    return true;
}
