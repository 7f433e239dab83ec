/*
 * What the parts of the store share.
 *
 * The device is a ring of segments, each reused when it is the oldest that nobody holds. The writer
 * appends cached data to one, with a journal of what the index learns; write-back logs fill others.
 * Data is never moved, so the device is written once for each byte admitted, and evenly.
 *
 * Replaying any prefix of the journal gives an index that was once true. Data need not be stable
 * before its entries are, since every read checks it against the sum in the journal.
 *
 * One mutex guards all memory. Nobody holds it across I/O, hashing or a copy of data.
 */
#pragma once

#include "cache/store/index.h"
#include "cache/store/segment.h"
#include "cache/store/stream.h"
#include "cache/store/wait.h"
#include "core/hash.h"
#include "core/sync.h"

#include <semaphore.h>

#define PIECES 1024
#define JOURNAL_PAGES 128

struct store_log {
    struct list link;
    char share[LOG_SHARE_MAX], source[LOG_SOURCE_MAX];
    uint32_t segments;
    bool in_use;
    bool awaited; /* by a share of its name */
};

struct segment {
    struct list link;
    uint64_t stamp, sequence, number;
    struct store_log *log;
    uint32_t uses, readers;
    uint32_t used, hot; /* blocks */
    bool held;
};

struct stream {
    struct hash_link link;
    struct store *store;
    struct stream_name name;
    uint64_t id, version;
    const void *owner;
    unsigned users, pieces;
    bool on_record;
    bool lasting;      /* its changes go in the journal */
    bool has_data;     /* in the journal */
    bool journalled;   /* its record may be in the journal */
    uint64_t noted_in; /* the number of the segment that last got that record */
};

struct store {
    struct medium *medium; /* NULL if there is none to use */
    char *name;
    int fd; /* if the store opened the device itself */
    bool unreadable, began_blank;
    uint64_t salt, write_budget;
    uint8_t secret[32];
    uint32_t segment_count, segment_blocks;

    pthread_mutex_t lock;
    struct error failure;
    bool failed, over_budget;
    struct totals totals;
    uint64_t deduplicated, skipped, damaged_blocks, read_errors;

    struct index index;
    struct segment *segments;
    struct list rotation; /* oldest first */
    uint64_t sequence;
    struct list logs;
    uint32_t log_segments;
    struct hash_table streams; /* those in use, by id */

    struct piece *pieces;
    unsigned piece_count; /* that have ever been needed */
    uint8_t *piece_memory;
    struct list chains[PIECES];
    struct list free_pieces;
    struct list idle_pieces; /* not admitted, but good for reading until the memory is needed */
    struct list queue;       /* for the writer */
    unsigned queued;
    uint64_t last_offer;       /* of a piece */
    uint64_t scanned_segments; /* filled since a pause, or since stored data was read twice */

    struct page *journal; /* a ring; the last page is still being filled */
    unsigned journal_first, journal_count;
    uint64_t tickets, tickets_served;
    struct list served;

    struct lease open;       /* the writer's */
    uint64_t segment_number; /* its number, for others to read */
    struct list work;
    bool writer_idle, stopping, own_thread;
    struct loop_options loop_options;
    pthread_t thread;
    sem_t running;
    struct coro_group writer;
};

static inline void store_lock(struct store *store)
{
    pthread_mutex_lock(&store->lock);
}

static inline void store_unlock(struct store *store)
{
    pthread_mutex_unlock(&store->lock);
}

/* --- store.c --- */

struct store *store_new(const char *name, uint64_t write_budget);
/* From now on everything misses. Takes the lock. */
void store_fail(struct store *store, const char *format, ...) PRINTF(2, 3);
/* The rest of these want the lock held, unless they yield. */
bool store_may_write(struct store *store);
void store_count_written(struct store *store, size_t bytes);
void store_note_damage(struct store *store, uint32_t block);

/* --- segment.c --- */

/* Blocks that describe others are tied to their store, their place and their segment's use. */
uint64_t block_sum(uint64_t salt, uint64_t stamp, uint32_t block, const void *bytes);
/* As a medium's `visit`. */
int store_visit(struct store *store, void (*look)(const uint8_t *memory, void *arg), void *arg);
/* Fill in the header's kind, number and what goes with the kind. */
YIELDS int segment_take(struct store *store, struct segment_header *header, struct store_log *log,
                        struct lease *out);
struct segment *segment_next_victim(struct store *store);
struct store_log *log_named(struct store *store, const char *share, const char *source);

/* --- recover.c --- */

YIELDS void store_recover(struct store *store);

/* --- journal.c --- */

void store_journal_add(struct store *store, const struct entry *entry);
void store_journal_reset(struct store *store);
void store_journal_file(struct store *store, const struct stream *stream, uint64_t id);
/* Asks the writer to make stable all that is there. */
uint64_t store_journal_ticket(struct store *store);
/* Each tells both the index and the journal. */
void note_data(struct store *store, struct entry_data *data, bool lasting);
struct extent *note_map(struct stream *stream, uint32_t chunk, unsigned mask, uint32_t base);
bool note_unmap(struct stream *stream, uint32_t chunk, unsigned mask);

/* --- stream.c, piece.c, writer.c --- */

void stream_free_if_unused(struct stream *stream);
void store_digest(const struct store *store, const uint8_t domain[FILE_NAME_SIZE], const void *data,
                  size_t size, uint8_t *out, size_t out_size);
bool pieces_init(struct store *store);
void pieces_cancel_all(struct store *store);
bool piece_is_admitted(struct store *store, struct piece *piece);
void piece_put_locked(struct store *store, struct piece *piece);
void writer_wake(struct store *store);
YIELDS void writer_stop(struct store *store);
