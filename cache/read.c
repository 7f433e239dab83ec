/*
 * Reads. A miss claims pieces for what is missing, fills them from the source, and then reads from
 * the store like a hit. Whatever goes wrong on that way, the request can still ask the source.
 *
 * Each byte that is fetched ahead for an open file makes a miss of one byte that it then reads. So
 * the counters do not depend on whether the readahead or the reader came first.
 */
#include "cache/internal.h"
#include "cache/log/log.h"
#include "core/timer.h"

#include <errno.h>
#include <string.h>

#define FILL_PATIENCE SECOND /* for a fill that another request began */
#define READAHEAD_MAX (4 * MIB)

unsigned split_into_spans(uint64_t offset, size_t size, struct span out[SPANS_MAX])
{
    unsigned count = 0;
    for (size_t at = 0; at < size; at += out[count++].size) {
        uint32_t within = (offset + at) % CHUNK;
        out[count] = (struct span){(uint32_t)((offset + at) / CHUNK), within,
                                   (uint32_t)MIN(CHUNK - within, size - at), at};
    }
    return count;
}

struct span_work {
    const struct span *next;
    int (*work)(const struct span *span, void *arg);
    void *arg;
    int result;
};

static void work_on_next_span(void *arg)
{
    struct span_work *shared = arg;
    int result = shared->work(shared->next++, shared->arg);
    shared->result = shared->result ?: result;
}

int for_each_span(const struct cache *cache, const struct span *spans, unsigned count,
                  int (*work)(const struct span *span, void *arg), void *arg)
{
    struct span_work shared = {spans, work, arg, 0};
    struct coro_group group = {0};
    bool at_once = count > 1 && !store_is_immediate(cache->store);

    for (unsigned i = 0; i < count && !shared.result; i++) {
        if (at_once)
            coro_group_spawn(&group, work_on_next_span, &shared);
        else
            work_on_next_span(&shared);
    }
    coro_group_wait(&group, "the cache device");
    return shared.result;
}

/* Pieces that one read from the source fills. */
struct fill {
    struct fs_file *file;
    struct piece **pieces;
    unsigned count;
    uint64_t offset, end, file_size;
    bool ahead; /* it may bring more than a request has asked for */
};

static YIELDS void run_fill(void *arg)
{
    const struct fill *fill = arg;
    struct cache *cache = fill->file->cache;
    struct iovec iov[SPANS_MAX];
    struct fs_buf buf = {.iov = iov, .count = fill->count, .size = fill->end - fill->offset};

    for (unsigned i = 0; i < fill->count; i++) {
        const struct piece *piece = fill->pieces[i];
        iov[i] =
            (struct iovec){piece->data + piece->first * BLOCK, (piece->end - piece->first) * BLOCK};
    }
    /* Any other count shows that the file is not the size that the stream was made for. */
    size_t expected = MIN(fill->end, fill->file_size) - fill->offset;
    bool success = BELOW(cache, read, fill->file->below, &buf, fill->offset) == (ssize_t)expected;
    const struct piece *last = fill->pieces[fill->count - 1];
    size_t padding = fill->end - fill->offset - expected;
    memset(last->data + last->end * BLOCK - padding, 0, padding);
    if (success && fill->ahead)
        fill->file->misses_owed += expected;
    for (unsigned i = 0; i < fill->count; i++)
        piece_filled(cache->store, fill->pieces[i], success);
}

/* The pieces that a request has claimed. It holds them until it has read them. */
struct fetch {
    struct piece *pieces[SPANS_MAX];
    struct fill fills[SPANS_MAX];
    unsigned piece_count, fill_count;
    size_t bytes;
    bool ahead;
};

static void add_to_fetch(struct fetch *fetch, struct fs_file *file, uint32_t chunk,
                         struct piece *piece)
{
    uint64_t size = file->object->size, start = (uint64_t)chunk * CHUNK;
    uint64_t offset = start + piece->first * BLOCK, end = start + piece->end * BLOCK;
    struct fill *fill = fetch->fill_count ? &fetch->fills[fetch->fill_count - 1] : NULL;

    piece->whole = offset == start && end >= MIN(start + CHUNK, size);
    piece->wanted = file->access & FS_KEEP;
    piece->duplicates = &file->cache->health->cache.deduplicated_bytes;
    if (!fill || fill->end != offset || end - fill->offset > FS_IO_MAX) {
        fill = &fetch->fills[fetch->fill_count++];
        *fill = (struct fill){file, fetch->pieces + fetch->piece_count, 0, offset, offset, size};
        fill->ahead = fetch->ahead;
    }
    fetch->pieces[fetch->piece_count++] = piece;
    fill->count++;
    fill->end = end;
    fetch->bytes += end - offset;
    file->cache->pieces_filling++;
}

/*
 * Fetches what is missing of the spans, or of their whole chunks. Returns false if there was no
 * room for all of it.
 */
static YIELDS bool fetch_spans(struct fetch *fetch, struct fs_file *file, const struct span *spans,
                               unsigned count, bool whole_chunks)
{
    struct cache *cache = file->cache;
    struct object *object = file->object;
    struct coro_group fills = {0};
    bool room = object->stream;

    fetch->piece_count = fetch->fill_count = fetch->bytes = 0;
    fetch->ahead = whole_chunks;
    for (const struct span *span = spans; span < spans + count && room; span++) {
        uint64_t start = (uint64_t)span->chunk * CHUNK,
                 left = object->size - MIN(start, object->size);
        unsigned mask = mask_of_blocks(0, howmany(MIN(left, CHUNK), BLOCK)) &
                        (whole_chunks ? ~0U : span_mask(span)) &
                        ~log_dirty_blocks(cache->log, object, span->chunk);
        struct piece *piece = NULL;
        room = cache->pieces_filling < PIECES_PER_SHARE &&
               stream_claim(object->stream, object, span->chunk, mask, whole_chunks, &piece);
        if (piece)
            add_to_fetch(fetch, file, span->chunk, piece);
    }
    for (unsigned i = 1; i < fetch->fill_count; i++)
        coro_group_spawn(&fills, run_fill, &fetch->fills[i]);
    if (fetch->fill_count)
        run_fill(&fetch->fills[0]);
    coro_group_wait(&fills, "the source");
    return room;
}

static void end_fetch(struct cache *cache, const struct fetch *fetch)
{
    for (unsigned i = 0; i < fetch->piece_count; i++)
        piece_put(cache->store, fetch->pieces[i]);
    cache->pieces_filling -= fetch->piece_count;
}

static YIELDS void read_ahead(void *arg)
{
    struct fs_file *file = arg;
    struct span spans[SPANS_MAX];
    struct fetch fetch;
    uint64_t from = file->ahead_from;

    if (from >= file->ahead_to)
        return;
    file->ahead_from = MIN(from + FS_IO_MAX, file->ahead_to);
    fetch_spans(&fetch, file, spans, split_into_spans(from, file->ahead_from - from, spans), true);
    end_fetch(file->cache, &fetch);
}

/* Returns whether the read goes on from the last. Those sent at once may come out of order. */
static bool note_position(struct fs_file *file, uint64_t offset, size_t size)
{
    uint64_t next = file->next_offset, distance = offset > next ? offset - next : next - offset;
    bool sequential = !distance || (file->streak > 1 && distance <= 4 * size);

    file->streak = sequential ? file->streak + (file->streak < 64) : 0;
    file->next_offset = sequential ? MAX(next, offset + size) : offset + size;
    if (!sequential)
        file->ahead_from = file->ahead_to = 0;
    return sequential;
}

/* The window grows with the streak, and moves on once a quarter of it has been read. */
static void plan_readahead(struct fs_file *file, size_t size)
{
    if (file->streak < 2 || file->readahead.running > READAHEAD_MAX / FS_IO_MAX)
        return;
    uint64_t window = MIN((uint64_t)size * file->streak * 2, READAHEAD_MAX);
    uint64_t limit = MIN(file->object->size, CACHE_OFFSET_LIMIT);
    uint64_t position = roundup(file->next_offset, CHUNK), from = MAX(position, file->ahead_to);
    uint64_t to = MIN(roundup(position + window, CHUNK), limit);

    if (from >= to || (to - from < window / 4 && to < limit))
        return;
    file->ahead_from = MAX(file->ahead_from, position);
    file->ahead_to = to;
    for (; from < to; from += FS_IO_MAX)
        coro_group_spawn(&file->readahead, read_ahead, file);
}

struct request {
    struct fs_file *file;
    struct fs_buf *buf;
    struct stream_reader reader;
    struct span spans[SPANS_MAX];
    unsigned count;
    unsigned served; /* a bit for each span */
};

static YIELDS int read_span(const struct span *span, void *arg)
{
    struct request *request = arg;
    struct object *object = request->file->object;
    struct stream *stream = object->stream;
    unsigned bit = 1U << (span - request->spans);

    if (request->served & bit)
        return 0;
    enum stream_result result =
        stream ? stream_read(stream, &request->reader, span, request->buf) : STREAM_MISS;
    if (result == STREAM_FOREIGN && stream == object->stream)
        cached_discard(request->file->cache, object);
    request->served |= result == STREAM_HIT ? bit : 0;
    return result != STREAM_HIT;
}

static YIELDS bool read_from_store(struct request *request, uint64_t deadline)
{
    request->reader.deadline = deadline;
    return !for_each_span(request->file->cache, request->spans, request->count, read_span, request);
}

/* The source does not have those blocks yet, so no fill can bring them. */
static bool lacks_logged_blocks(const struct request *request)
{
    const struct fs_file *file = request->file;
    for (unsigned i = 0; i < request->count; i++) {
        const struct span *span = &request->spans[i];
        if (!(request->served >> i & 1) &&
            (log_dirty_blocks(file->cache->log, file->object, span->chunk) & span_mask(span)))
            return true;
    }
    return false;
}

/* Returns how many bytes it had to fetch, or -1 if the store cannot serve the request. */
static YIELDS ssize_t fetch_and_read(struct request *request, bool sequential)
{
    struct fs_file *file = request->file;
    struct fetch fetch;
    bool room;

    if (lacks_logged_blocks(request))
        return -1;
    while (!(room = fetch_spans(&fetch, file, request->spans, request->count, sequential)) &&
           (file->access & FS_KEEP) && store_accepts(file->cache->store)) {
        end_fetch(file->cache, &fetch);
        coro_sleep(MILLISECOND, "the cache to catch up");
        if (read_from_store(request, 0))
            return (ssize_t)fetch.bytes;
    }
    bool served = room && read_from_store(request, now_ns() + FILL_PATIENCE);
    end_fetch(file->cache, &fetch);
    return served ? (ssize_t)fetch.bytes : -1;
}

static YIELDS ssize_t read_from_source(struct fs_file *file, struct fs_buf *buf, uint64_t offset)
{
    struct cache *cache = file->cache;
    uint64_t errors = cache->health->errors;

    ssize_t count = file->object->dirty && offset < CACHE_OFFSET_LIMIT
                        ? log_read_over_source(cache->log, file, buf, offset, lock_in_doubt(file))
                        : BELOW(cache, read, file->below, buf, offset);
    if (count >= 0) {
        cache->health->cache.miss_bytes += (uint64_t)count;
        file->errors_seen = errors;
    }
    return count;
}

/* `missed` is the part of `size` that was fetched without readahead. */
static void count_read(struct fs_file *file, size_t size, size_t missed)
{
    size_t owed = MIN(file->misses_owed, size - missed);

    file->misses_owed -= owed;
    file->cache->health->cache.miss_bytes += missed + owed;
    file->cache->health->cache.hit_bytes += size - missed - owed;
}

ssize_t cache_read(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset)
{
    struct cache *cache = file->cache;
    struct object *object = file->object;
    struct request request;

    if (!(file->access & FS_READ))
        return -EBADF;
    if (!object->stream || !buf->size || offset >= CACHE_OFFSET_LIMIT - FS_IO_MAX ||
        lock_in_doubt(file))
        return read_from_source(file, buf, offset);
    /* Another client may have added to the file. */
    if (offset >= object->size)
        return object->content.fixed || cache->options.exclusive
                   ? 0
                   : read_from_source(file, buf, offset);

    size_t size = MIN(buf->size, object->size - offset);
    bool sequential = note_position(file, offset, size);
    request.file = file;
    request.buf = buf;
    request.reader = (struct stream_reader){.owner = object,
                                            .uncounted = sequential && (offset + size) % BLOCK &&
                                                         offset + size < object->size};
    request.count = split_into_spans(offset, size, request.spans);
    request.served = 0;
    plan_readahead(file, size);

    ssize_t fetched = read_from_store(&request, 0) ? 0 : fetch_and_read(&request, sequential);
    if (fetched < 0)
        return read_from_source(file, buf, offset);
    count_read(file, size, sequential ? 0 : MIN((size_t)fetched, size));
    return (ssize_t)size;
}
