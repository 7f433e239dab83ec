/* The store's one writer: it hashes admitted pieces, stores the new ones, and keeps the journal. */
#include "cache/store/internal.h"
#include "core/log.h"
#include "core/timer.h"

#include <signal.h>
#include <string.h>

#define BATCH_PIECES 64
#define BATCH_BLOCKS 256
#define GATHER_TIME (4 * MILLISECOND) /* between batches, unless they fill sooner */
#define JOURNAL_DELAY (2 * SECOND)    /* before a page is written that is not full */

/* Pieces that will lie side by side. */
struct batch {
    struct store *store;
    unsigned count, blocks;
    struct piece *pieces[BATCH_PIECES];
    struct iovec iov[BATCH_PIECES];
    struct entry_data data[BATCH_PIECES];
};

void writer_wake(struct store *store)
{
    store->writer_idle = false;
    shared_wake_all(&store->work);
}

/* The next segment's header says how many pages this one has, so they must be stable first. */
static YIELDS bool make_room(struct store *store, uint32_t blocks)
{
    struct lease old = store->open;
    struct segment_header header = {
        .kind = SEGMENT_CACHE, .number = old.number + 1, .previous_pages = old.pages};

    if (lease_room(store, &old) >= blocks)
        return true;
    if (store_flush(store) < 0 || segment_take(store, &header, NULL, &store->open) < 0)
        return false;
    store_lock(store);
    store->segments[old.segment].held = false;
    store->segment_number = header.number;
    store->scanned_segments++;
    store_unlock(store);
    return true;
}

/* With the lock held. Data at block 0 was not stored. */
static void finish(struct store *store, struct piece *piece, uint32_t block)
{
    if (block && piece->mask && !store->failed) {
        note_map(piece->stream, piece->chunk, piece->mask, block - piece->first)->unread =
            piece->unread;
        store->totals.admitted += (piece->end - piece->first) * BLOCK;
    }
    piece->mask = 0;
    piece->queued = false;
    piece_put_locked(store, piece);
}

static YIELDS void write_batch(struct batch *batch)
{
    struct store *store = batch->store;
    if (!batch->count)
        return;
    uint32_t block = lease_data(store, &store->open, batch->blocks);
    bool written = store_write(store, batch->iov, batch->count, block) == 0;

    store_lock(store);
    for (unsigned i = 0; i < batch->count; block += batch->data[i++].count) {
        batch->data[i].block = block;
        if (written)
            note_data(store, &batch->data[i], batch->pieces[i]->stream->lasting);
        finish(store, batch->pieces[i], written ? block : 0);
    }
    store_unlock(store);
    batch->count = batch->blocks = 0;
}

/* With the lock held. A stored chunk of the same domain and sums. */
static struct digest_record *find_likeness(struct store *store, const struct entry_data *data)
{
    struct digest_record *record = index_find_print(&store->index, data->print);
    return record && record->block % store->segment_blocks + data->count < store->segment_blocks &&
                   !memcmp(store->index.sums + record->block, data->sums,
                           data->count * sizeof(uint32_t))
               ? record
               : NULL;
}

struct comparison {
    uint32_t block;
    const struct iovec *iov;
    bool same;
};

static void compare_in_place(const uint8_t *memory, void *arg)
{
    struct comparison *comparison = arg;
    comparison->same = !memcmp(memory + comparison->block * BLOCK, comparison->iov->iov_base,
                               comparison->iov->iov_len);
}

/*
 * Sums only nominate a duplicate. On a device that must be read SHA-256 decides, and costs more
 * than all the rest of a miss. So a chunk gets its digest when its first duplicate comes, after a
 * comparison of their bytes. In memory, that comparison is always the cheaper.
 */
static YIELDS bool is_duplicate(struct store *store, const struct piece *piece,
                                const struct iovec *iov, struct digest_record *of)
{
    static const uint8_t unknown[DIGEST_SIZE];
    struct comparison comparison = {of->block, iov};
    uint8_t digest[DIGEST_SIZE], stored[CHUNK] BLOCK_ALIGNED;

    if (store->medium->immediate)
        return store_visit(store, compare_in_place, &comparison) == 0 && comparison.same;
    store_digest(store, piece->stream->name.domain, iov->iov_base, iov->iov_len, digest,
                 DIGEST_SIZE);
    if (memcmp(of->digest, unknown, DIGEST_SIZE) != 0)
        return !memcmp(of->digest, digest, DIGEST_SIZE);
    memcpy(of->digest, digest, DIGEST_SIZE);
    return store_read(store, stored, of->block, iov->iov_len / BLOCK) == 0 &&
           !memcmp(stored, iov->iov_base, iov->iov_len);
}

static YIELDS bool deduplicate(struct batch *batch, struct piece *piece,
                               const struct entry_data *data, const struct iovec *iov)
{
    struct store *store = batch->store;

    for (unsigned i = 0; i < batch->count; i++) {
        if (batch->data[i].has_print && !memcmp(batch->data[i].print, data->print, PRINT_SIZE))
            write_batch(batch);
    }
    store_lock(store);
    struct digest_record *record = find_likeness(store, data),
                         seen = record ? *record : (struct digest_record){0};
    store_unlock(store);
    if (!record || !is_duplicate(store, piece, iov, &seen))
        return false;

    store_lock(store);
    record = find_likeness(store, data);
    bool found = record && record->block == seen.block && record->lap == seen.lap;
    if (found) {
        memcpy(record->digest, seen.digest, DIGEST_SIZE);
        store->deduplicated += iov->iov_len;
        if (piece->duplicates)
            *piece->duplicates += iov->iov_len;
        finish(store, piece, seen.block);
    }
    store_unlock(store);
    return found;
}

static YIELDS void add_piece(struct batch *batch, struct piece *piece)
{
    struct store *store = batch->store;
    struct entry_data data = {.count = (uint8_t)(piece->end - piece->first),
                              .has_print = piece->whole};
    struct iovec iov = {piece->data + piece->first * BLOCK, data.count * BLOCK};

    for (unsigned i = 0; i < data.count; i++)
        data.sums[i] = store_sum(store, (uint8_t *)iov.iov_base + i * BLOCK);
    if (piece->whole) {
        store_digest(store, piece->stream->name.domain, data.sums, data.count * sizeof(*data.sums),
                     data.print, PRINT_SIZE);
        if (deduplicate(batch, piece, &data, &iov))
            return;
    }
    if (batch->blocks + data.count > MIN(lease_room(store, &store->open), BATCH_BLOCKS))
        write_batch(batch);
    if (!make_room(store, batch->blocks + data.count)) {
        store_lock(store);
        finish(store, piece, 0);
        store_unlock(store);
        return;
    }
    batch->pieces[batch->count] = piece;
    batch->iov[batch->count] = iov;
    batch->data[batch->count++] = data;
    batch->blocks += data.count;
}

/* The rest of these hold the lock, and let go of it for their work. */

static YIELDS void store_pieces(struct store *store, unsigned count)
{
    struct batch batch = {.store = store};

    for (; count; count--) {
        struct piece *piece = container_of(list_shift(&store->queue), struct piece, link);
        store->queued--;
        if (!piece->mask || !(piece->stream->users || piece->stream->on_record)) {
            finish(store, piece, 0);
            continue;
        }
        /* The queue can hold many segments' worth, so the rotation may have reached hot data. */
        if (!piece_is_admitted(store, piece)) {
            piece->queued = false;
            piece_put_locked(store, piece);
            continue;
        }
        store_unlock(store);
        add_piece(&batch, piece);
        store_lock(store);
    }
    store_unlock(store);
    write_batch(&batch);
    store_lock(store);
}

static YIELDS void write_journal(struct store *store, bool all)
{
    struct page page;

    for (unsigned left = store->journal_count; left && store->journal_count > !all; left--) {
        page = store->journal[store->journal_first];
        store->journal_first = (store->journal_first + 1) % JOURNAL_PAGES;
        store->journal_count--;
        if (store->failed)
            continue;
        store_unlock(store);
        if (make_room(store, 1))
            page_write(store, &store->open, lease_page(store, &store->open), &page);
        store_lock(store);
    }
}

static YIELDS void sync_journal(struct store *store)
{
    uint64_t ticket = store->tickets;

    write_journal(store, true);
    store_unlock(store);
    store_flush(store);
    store_lock(store);
    store->tickets_served = ticket;
    shared_wake_all(&store->served);
}

static YIELDS void run_writer(void *arg)
{
    struct store *store = arg;
    uint64_t due = NEVER;

    store_lock(store);
    while (!store->stopping || store->queued || store->journal_count) {
        bool worked = store->queued;
        if (worked)
            store_pieces(store, MIN(store->queued, BATCH_PIECES));
        write_journal(store, false);
        if (store->tickets > store->tickets_served || now_ns() >= due ||
            (store->stopping && !store->queued)) {
            sync_journal(store);
            due = NEVER;
        }
        if (store->journal_count && due == NEVER)
            due = now_ns() + JOURNAL_DELAY;
        if (store->stopping || store->queued >= BATCH_PIECES / 2 || store->journal_count > 1 ||
            store->tickets > store->tickets_served)
            continue;
        store->writer_idle = !worked && !store->queued;
        shared_wait(&store->work, &store->lock, store->writer_idle ? due : now_ns() + GATHER_TIME,
                    "data to cache");
    }
    store_unlock(store);
}

static int writer_main(void *arg)
{
    struct store *store = arg;
    sem_post(&store->running);
    run_writer(store);
    return 0;
}

static void *writer_thread(void *arg)
{
    struct store *store = arg;
    sigset_t signals;

    sigfillset(&signals);
    sigdelset(&signals, SIGBUS);
    sigdelset(&signals, SIGSEGV);
    sigdelset(&signals, SIGSYS);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    pthread_setname_np(pthread_self(), "pvnfs-cache");
    if (loop_run(&store->loop_options, writer_main, store)) {
        store_fail(store, "its writer cannot start");
        sem_post(&store->running);
    }
    return NULL;
}

void store_start(struct store *store, const struct loop_options *own_thread)
{
    if (!store->medium)
        return;
    store->own_thread = own_thread;
    if (!own_thread) {
        coro_group_spawn(&store->writer, run_writer, store);
        return;
    }
    store->loop_options = *own_thread;
    sem_init(&store->running, 0, 0);
    int error = pthread_create(&store->thread, NULL, writer_thread, store);
    if (error)
        log_fatal("cannot start the cache's thread: %s", strerror(error));
    while (sem_wait(&store->running))
        continue;
}

void writer_stop(struct store *store)
{
    store_lock(store);
    store->stopping = true;
    writer_wake(store);
    store_unlock(store);
    if (store->own_thread)
        pthread_join(store->thread, NULL);
    else
        coro_group_wait(&store->writer, "the cache's writer");
}

/* Each ticket sees at least one batch written, which may still be in hand when the queue is empty.
 */
void store_sync(struct store *store)
{
    for (unsigned round = 0, waiting = 1; waiting && round <= PIECES / BATCH_PIECES + 1; round++) {
        store_lock(store);
        waiting = store->queued;
        uint64_t ticket = store_journal_ticket(store);
        store_unlock(store);
        store_await(store, ticket);
    }
}
