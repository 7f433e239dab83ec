/*
 * Reading from a stream, and the pieces by which data enters one.
 *
 * Segments are reused in rotation whatever they hold, so hot data is guarded at the door instead:
 * while the segment that would go next is hot, only data that has been asked for twice is admitted.
 * A scan then passes through the idle pieces and evicts nothing. The same holds once a scan has
 * gone round the whole store with nothing read twice: going on would only wear the device.
 */
#include "cache/store/internal.h"

#include <string.h>
#include <sys/mman.h>

#define HOT_FRACTION 64   /* of a segment, that makes it worth guarding */
#define SCAN_PAUSE SECOND /* without new data, that ends a scan */
#define HEAD_START KIB    /* of a block; more only waits for the processor's line buffers */
#define SMALL_PIECES 64
#define QUEUE_TO_WAKE 32 /* pieces; fewer wait for the writer to come round */

bool pieces_init(struct store *store)
{
    void *memory = mmap(NULL, PIECES * CHUNK, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    /* Not from the start, so that a daemon that caches little stays small. */
    madvise((uint8_t *)memory + SMALL_PIECES * CHUNK, (PIECES - SMALL_PIECES) * CHUNK,
            MADV_HUGEPAGE);
    store->piece_memory = memory;
    store->pieces = must_realloc(NULL, PIECES * sizeof(*store->pieces));
    for (unsigned i = 0; i < PIECES; i++)
        list_init(&store->chains[i]);
    return true;
}

static struct list *chain_of(const struct stream *stream, uint32_t chunk)
{
    return &stream->store->chains[(stream->id * 389 + chunk) % PIECES];
}

#define for_each_piece(piece, of_stream, of_chunk)                                                 \
    list_for_each_safe (struct piece, piece, chain_of(of_stream, of_chunk), chain)                 \
        if (piece->stream == (of_stream) && piece->chunk == (of_chunk))

static void free_piece(struct store *store, struct piece *piece)
{
    if (piece->stream) {
        piece->stream->pieces--;
        stream_free_if_unused(piece->stream);
    }
    piece->stream = NULL;
    piece->mask = 0;
    list_remove(&piece->chain);
    list_remove(&piece->link);
    list_prepend(&store->free_pieces, &piece->link);
}

void piece_put_locked(struct store *store, struct piece *piece)
{
    if (--piece->users)
        return;
    if (!piece->mask)
        free_piece(store, piece);
    else if (piece->unread)
        list_append(&store->idle_pieces, &piece->link);
    else
        list_prepend(&store->idle_pieces, &piece->link);
}

void piece_put(struct store *store, struct piece *piece)
{
    store_lock(store);
    piece_put_locked(store, piece);
    store_unlock(store);
}

static void hold(struct piece *piece)
{
    if (!piece->users++)
        list_remove(&piece->link);
}

static void make_piece(struct store *store)
{
    struct piece *piece = &store->pieces[store->piece_count];

    *piece = (struct piece){.data = store->piece_memory + store->piece_count++ * CHUNK};
    list_init(&piece->chain);
    list_init(&piece->waiters);
    list_append(&store->free_pieces, &piece->link);
}

static struct piece *take_piece(struct store *store)
{
    if (list_empty(&store->free_pieces) && store->piece_count < PIECES)
        make_piece(store);
    struct piece *idle = list_first(&store->idle_pieces, struct piece, link);
    if (idle && list_empty(&store->free_pieces))
        free_piece(store, idle);
    struct piece *piece = list_pop(&store->free_pieces, struct piece, link);
    if (piece) {
        piece->users = 1;
        piece->whole = piece->wanted = piece->filling = piece->unread = false;
        piece->duplicates = NULL;
    }
    return piece;
}

struct piece *piece_borrow(struct store *store)
{
    store_lock(store);
    struct piece *piece = store_may_write(store) ? take_piece(store) : NULL;
    store_unlock(store);
    return piece;
}

static void publish(struct stream *stream, uint32_t chunk, struct piece *piece, unsigned mask)
{
    piece->stream = stream;
    piece->chunk = chunk;
    piece->mask = mask;
    stream->pieces++;
    list_append(chain_of(stream, chunk), &piece->chain);
}

static bool is_welcome(struct store *store, struct piece *piece)
{
    const struct segment *victim = piece->wanted ? NULL : segment_next_victim(store);
    uint64_t now = now_ns();

    if (now - store->last_offer > SCAN_PAUSE)
        store->scanned_segments = 0;
    store->last_offer = now;
    if (!victim || (victim->hot < store->segment_blocks / HOT_FRACTION &&
                    store->scanned_segments < store->segment_count))
        return true;
    piece->wanted = index_seen_before(&store->index, piece->stream->id,
                                      (uint64_t)piece->chunk * CHUNK_BLOCKS + piece->first);
    return piece->wanted;
}

bool piece_is_admitted(struct store *store, struct piece *piece)
{
    bool admitted = store_may_write(store) && is_welcome(store, piece);
    store->skipped += admitted ? 0 : (piece->end - piece->first) * BLOCK;
    return admitted;
}

/* The caller holds the piece. */
static void offer(struct store *store, struct piece *piece)
{
    if (!piece->mask || piece->queued || !piece_is_admitted(store, piece))
        return;
    piece->queued = true;
    piece->users++;
    list_append(&store->queue, &piece->link);
    if (++store->queued == QUEUE_TO_WAKE || store->writer_idle)
        writer_wake(store);
}

static void cancel(struct store *store, struct piece *piece, unsigned mask)
{
    piece->mask &= ~mask;
    if (!piece->mask && !piece->users)
        free_piece(store, piece);
}

void pieces_cancel_all(struct store *store)
{
    for (unsigned i = 0; i < store->piece_count; i++) {
        if (store->pieces[i].stream)
            cancel(store, &store->pieces[i], ~0U);
    }
}

void pieces_disown(struct store *store, const _Atomic uint64_t *duplicates)
{
    store_lock(store);
    for (unsigned i = 0; i < store->piece_count; i++) {
        if (store->pieces[i].duplicates == duplicates)
            store->pieces[i].duplicates = NULL;
    }
    store_unlock(store);
}

static bool is_foreign(const struct stream *stream, const void *owner)
{
    return stream->owner && stream->owner != owner;
}

/* Those of its blocks that are not known to be damaged. */
static unsigned sound_blocks(const struct store *store, const struct extent *extent, unsigned mask)
{
    mask &= extent->mask;
    for (unsigned left = mask; left; left &= left - 1) {
        unsigned i = (unsigned)__builtin_ctz(left);
        if (!store->index.sums[extent->base + i])
            mask &= ~(1U << i);
    }
    return mask;
}

static unsigned last_of(unsigned mask)
{
    return 31 - (unsigned)__builtin_clz(mask);
}

static bool claim(struct stream *stream, uint32_t chunk, unsigned mask, bool all,
                  struct piece **out)
{
    struct store *store = stream->store;
    unsigned stored = 0;

    for_each_piece(piece, stream, chunk) mask &= ~piece->mask;
    for (struct extent *at = NULL; (at = index_next(&store->index, stream->id, chunk, at));)
        stored |= sound_blocks(store, at, mask);
    if (mask == stored)
        return true;
    if (!all)
        mask &= ~stored;

    struct piece *piece = *out = take_piece(store);
    if (!piece) {
        store->skipped += (unsigned)__builtin_popcount(mask) * BLOCK;
        return false;
    }
    piece->first = (unsigned)__builtin_ctz(mask);
    piece->end = last_of(mask) + 1;
    piece->filling = piece->unread = true;
    publish(stream, chunk, piece, mask);
    return true;
}

bool stream_claim(struct stream *stream, const void *owner, uint32_t chunk, unsigned mask, bool all,
                  struct piece **out)
{
    struct store *store = stream->store;

    *out = NULL;
    store_lock(store);
    bool able =
        !store->failed && !is_foreign(stream, owner) && claim(stream, chunk, mask, all, out);
    store_unlock(store);
    return able;
}

void piece_filled(struct store *store, struct piece *piece, bool success)
{
    store_lock(store);
    piece->filling = false;
    if (!success)
        piece->mask = 0;
    offer(store, piece);
    shared_wake_all(&piece->waiters);
    store_unlock(store);
}

/* Returns whether any of the blocks was cached. */
static bool cancel_pieces(struct stream *stream, uint32_t chunk, unsigned mask)
{
    bool found = false;
    for_each_piece(piece, stream, chunk)
    {
        found |= (piece->mask & mask) != 0;
        cancel(stream->store, piece, mask);
    }
    return found;
}

void stream_overwrite(struct stream *stream, uint32_t chunk, unsigned mask, struct piece *piece)
{
    struct store *store = stream->store;

    store_lock(store);
    bool was_cached = false;
    if (!store->failed) {
        was_cached = cancel_pieces(stream, chunk, mask);
        was_cached |= note_unmap(stream, chunk, mask);
    }
    if (piece) {
        piece->wanted = was_cached;
        publish(stream, chunk, piece, mask_of_blocks(piece->first, piece->end));
        offer(store, piece);
        piece_put_locked(store, piece);
    }
    store_unlock(store);
}

void stream_overwrite_logged(struct stream *stream, uint32_t chunk, unsigned mask, unsigned valid,
                             uint32_t base, const uint32_t sums[CHUNK_BLOCKS])
{
    struct store *store = stream->store;
    unsigned first = (unsigned)__builtin_ctz(mask);
    struct entry_data data = {.block = base + first, .count = (uint8_t)__builtin_popcount(mask)};

    memcpy(data.sums, sums + first, data.count * sizeof(*sums));
    store_lock(store);
    cancel_pieces(stream, chunk, mask);
    note_data(store, &data, stream->lasting && valid);
    if (mask & ~valid)
        note_unmap(stream, chunk, mask & ~valid);
    if (valid)
        note_map(stream, chunk, valid, base);
    store_unlock(store);
}

/* Where each block of a read is to be had. */
struct sources {
    unsigned needed, found;
    struct piece *coming;
    struct piece *pieces[CHUNK_BLOCKS];
    struct extent *extents[CHUNK_BLOCKS]; /* only while the lock is held */
    uint32_t blocks[CHUNK_BLOCKS], sums[CHUNK_BLOCKS];
};

#define for_each_bit(i, mask)                                                                      \
    for (unsigned i, i##_left = (mask); i##_left && (i = (unsigned)__builtin_ctz(i##_left), true); \
         i##_left &= i##_left - 1)

/* So that the wait for a block's bytes overlaps that for its sum. */
static void prefetch_first(const struct store *store, const struct extent *extent, unsigned mask)
{
    const uint8_t *memory = store->medium->memory;
    mask &= extent->mask;
    if (memory && mask)
        prefetch(memory + (extent->base + (unsigned)__builtin_ctz(mask)) * BLOCK, HEAD_START);
}

/* Leaves `coming` set only if waiting can bring all that is missing. */
static void locate(struct stream *stream, uint32_t chunk, struct sources *sources)
{
    struct store *store = stream->store;
    unsigned on_their_way = 0;

    sources->found = 0;
    for_each_piece(piece, stream, chunk)
    {
        unsigned mask = piece->mask & sources->needed;
        if (mask && piece->filling) {
            on_their_way |= mask;
            sources->coming = piece;
            continue;
        }
        sources->found |= mask;
        for_each_bit(i, mask) sources->pieces[i] = piece;
    }
    for (struct extent *at = NULL; sources->found != sources->needed &&
                                   (at = index_next(&store->index, stream->id, chunk, at));) {
        prefetch_first(store, at, sources->needed);
        unsigned mask = sound_blocks(store, at, sources->needed & ~sources->found);
        sources->found |= mask;
        for_each_bit(i, mask)
        {
            sources->pieces[i] = NULL;
            sources->extents[i] = at;
        }
    }
    if ((sources->found | on_their_way) != sources->needed)
        sources->coming = NULL;
}

/* The first read of fetched data, which ends with its last block, is not a sign of heat. */
static void pin_block(struct store *store, struct sources *sources, unsigned i, bool counted)
{
    struct piece *piece = sources->pieces[i];

    if (piece) {
        hold(piece);
        if (counted && !piece->unread && !piece->wanted) {
            piece->wanted = true;
            offer(store, piece);
        }
        piece->unread &= !counted || i + 1 < piece->end;
        return;
    }
    struct extent *extent = sources->extents[i];
    struct segment *segment = &store->segments[(extent->base + i) / store->segment_blocks];
    segment->readers++;
    sources->blocks[i] = extent->base + i;
    sources->sums[i] = store->index.sums[extent->base + i];
    if (counted && !extent->unread && !extent->hot) {
        extent->hot = true;
        store->scanned_segments = 0;
        segment->hot += (uint32_t)__builtin_popcount(extent->mask);
    }
    extent->unread &= !counted || i < last_of(extent->mask);
}

static YIELDS enum stream_result pin(struct stream *stream, const struct stream_reader *reader,
                                     uint32_t chunk, struct sources *sources)
{
    struct store *store = stream->store;

    for (bool in_time = reader->deadline;;) {
        if (store->failed)
            return STREAM_MISS;
        if (is_foreign(stream, reader->owner))
            return STREAM_FOREIGN;
        locate(stream, chunk, sources);
        if (sources->found == sources->needed)
            break;
        struct piece *piece = sources->coming;
        if (!piece || !in_time)
            return STREAM_MISS;
        hold(piece);
        in_time = shared_wait(&piece->waiters, &store->lock, reader->deadline, "another's fill");
        piece_put_locked(store, piece);
    }
    for_each_bit(i, sources->needed) pin_block(store, sources, i, !reader->uncounted);
    return STREAM_HIT;
}

/* The part of a span that lies in blocks `first` to `end` of its chunk. */
static struct span part_of(const struct span *span, unsigned first, unsigned end)
{
    uint32_t from = MAX(span->offset, first * BLOCK),
             to = MIN(span->offset + span->size, end * BLOCK);
    return (struct span){span->chunk, from, to - from, span->at + from - span->offset};
}

/* `blocks` holds blocks `first` to `end` of the chunk. */
static void deliver(const struct span *span, struct fs_buf *buf, const uint8_t *blocks,
                    unsigned first, unsigned end)
{
    struct span part = part_of(span, first, end);
    fs_buf_put(buf, part.at, blocks + part.offset - first * BLOCK, part.size);
}

/* Blocks `first` to `end` of a read, which lie side by side on the device. */
struct run {
    const struct store *store;
    const struct sources *sources;
    const struct span *span;
    struct fs_buf *buf;
    unsigned first, end;
    unsigned bad;
};

/*
 * Bytes reach the caller only after their check, which also brings them into the CPU's nearest
 * cache. The buffer is sliced so that no block has to search a long list of pages.
 */
static void check_and_deliver(struct run *run, const uint8_t *block)
{
    struct iovec segments[FS_BUF_MAX_SEGMENTS];
    struct span span = part_of(run->span, run->first, run->end);
    struct fs_buf buf = {.iov = segments, .size = span.size};

    buf.count = fs_buf_slice(run->buf, span.at, span.size, segments);
    span.at = 0;
    for (unsigned i = run->first; i < run->end; i++, block += BLOCK) {
        if (i + 1 < run->end)
            prefetch(block + BLOCK, BLOCK);
        if (store_sum(run->store, block) != run->sources->sums[i])
            run->bad |= 1U << i;
        if (!run->bad)
            deliver(&span, &buf, block, i, i + 1);
    }
}

static void deliver_in_place(const uint8_t *memory, void *arg)
{
    struct run *run = arg;
    check_and_deliver(run, memory + run->sources->blocks[run->first] * BLOCK);
}

/* Not inline, since merely entering so large a frame touches each of its pages. */
__attribute__((noinline)) static YIELDS int read_and_deliver(struct store *store, struct run *run)
{
    uint8_t blocks[CHUNK] BLOCK_ALIGNED;

    int result = store_read(store, blocks, run->sources->blocks[run->first], run->end - run->first);
    if (result == 0)
        check_and_deliver(run, blocks);
    return result;
}

/* Returns the blocks that could not be had. */
static YIELDS unsigned copy_out(struct store *store, const struct sources *sources,
                                const struct span *span, struct fs_buf *buf)
{
    struct run run = {store, sources, span, buf};
    unsigned last = last_of(sources->needed);

    for (unsigned first = span->offset / BLOCK, end; first <= last && !run.bad; first = end) {
        const struct piece *piece = sources->pieces[first];
        for (end = first + 1; end <= last && sources->pieces[end] == piece &&
                              (piece || sources->blocks[end] == sources->blocks[end - 1] + 1);)
            end++;
        run.first = first;
        run.end = end;
        if (piece)
            deliver(span, buf, piece->data + first * BLOCK, first, end);
        else if (store->medium->immediate ? store_visit(store, deliver_in_place, &run)
                                          : read_and_deliver(store, &run))
            return mask_of_blocks(first, end);
    }
    return run.bad;
}

enum stream_result stream_read(struct stream *stream, const struct stream_reader *reader,
                               const struct span *span, struct fs_buf *buf)
{
    struct store *store = stream->store;
    struct sources sources;

    sources.needed = span_mask(span);
    sources.coming = NULL;
    store_lock(store);
    stream->users++; /* the caller may move on to another stream while this waits */
    enum stream_result result = pin(stream, reader, span->chunk, &sources);
    if (result == STREAM_HIT) {
        store_unlock(store);
        unsigned bad = copy_out(store, &sources, span, buf);
        store_lock(store);
        for_each_bit(i, bad) store_note_damage(store, sources.blocks[i]);
        for_each_bit(i, sources.needed)
        {
            if (sources.pieces[i])
                piece_put_locked(store, sources.pieces[i]);
            else
                store->segments[sources.blocks[i] / store->segment_blocks].readers--;
        }
        result = bad ? STREAM_MISS : STREAM_HIT;
    }
    stream->users--;
    stream_free_if_unused(stream);
    store_unlock(store);
    return result;
}
