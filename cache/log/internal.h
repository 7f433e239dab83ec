/*
 * The write-back log.
 *
 * A write is cut at chunk boundaries into records. A record's data goes to the device first; then
 * it gets the next serial, joins the queue, and is described in the draft of a page. A draft is
 * written when it is full, or for a sync, which also puts a barrier behind its records.
 *
 * The drain takes batches from the queue's head, never across a barrier. It makes the batch stable
 * in the log, with a note that it is being sent; sends it; makes it stable at the source; and notes
 * that it is done. Only then does the next batch leave. So after a crash the source holds whole
 * batches and part of one, and replay starts with that one and never goes back over a barrier.
 *
 * Serials pass four marks in order: drafted, stable, done (at the source), settled (the log says
 * so).
 */
#pragma once

#include "cache/log/drafts.h"
#include "cache/log/log.h"

struct log_segment {
    struct list link;
    struct lease lease;
    unsigned users; /* records with data here, and writes to it */
    bool for_pages; /* it may lie past a limit, which data must not */
};

struct record {
    struct list link;
    struct hash_link overlay;    /* unless a later record covers it */
    struct fs_file *file;        /* NULL once it is done */
    struct log_segment *segment; /* NULL if its data is lost */
    uint64_t serial, object_id, offset, sum;
    uint64_t covered_by; /* that later record's serial */
    uint64_t time;
    uint32_t block, size;
    bool after_barrier;
    bool is_void; /* it is not to be sent */
};

struct log {
    struct cache *cache;
    struct store *store;
    struct store_log *claim;
    uint32_t segment_limit;
    bool broken, abandoned, replaying, closing;
    bool untrimmed; /* a read has let go of finished records */

    struct list segments; /* oldest first */
    uint32_t segment_count;
    uint64_t last_number;
    struct coro_mutex extending;

    struct list queue;
    struct list finished; /* done, but a read or the log on the device still needs them */
    struct list spare;
    unsigned spare_count;
    struct list closed; /* stranded files whose records are done */
    struct hash_table overlay;
    struct list reads; /* those that lay records over the source, oldest first */
    struct record *undrafted;
    uint64_t tail, drafted, stable, done, settled;
    bool barrier_due;
    uint64_t barriers;         /* in the queue */
    uint64_t pace;             /* how long the drain has lately taken for each */
    unsigned appends, writing; /* calls at work, and their records on the way to the device */

    struct vault *vault; /* may be NULL */
    struct drafts *drafts;
    bool has_lost_writes;
    struct coro_mutex paging;
    struct list news;       /* objects whose entries have changed */
    uint64_t sealed, noted; /* the marks `stable` and `done`, in the last page */

    uint64_t wanted; /* somebody waits for this serial to settle */
    uint64_t failures;
    int failure;
    bool refused;       /* the source is there, and has turned down the queue's head */
    uint64_t landed_at; /* by then every deadline on the device has passed */
    struct waitq progress, work, unsealed;
    struct coro_group tasks;
};

struct log_read {
    struct list link;
    uint64_t done; /* when it began */
};

/* --- log.c --- */

/* `vault` may be NULL. */
struct log *log_new(struct cache *cache, struct store_log *claim, struct vault *vault);
void log_start(struct log *log);
/* Nothing more goes to the device. Returns `code`. */
int log_break(struct log *log, int code);
YIELDS int log_find_room(struct log *log, uint32_t blocks, bool for_page, struct log_segment **out);
struct log_segment *log_add_segment(struct log *log, const struct lease *lease);
/* Queues a copy, with the next serial unless it has one. */
struct record *log_enqueue(struct log *log, const struct record *model);
/* Gives back the segments that nothing needs; with `all`, the newest too. */
YIELDS void log_trim(struct log *log, bool all);
uint64_t sum_of_sums(const uint32_t *sums, unsigned count);

static inline unsigned record_blocks(const struct record *record)
{
    return howmany(record->offset % BLOCK + record->size, BLOCK);
}

/* --- pages.c --- */

/* As far as the drafts have room. */
void log_draft_records(struct log *log);
void log_pass_undrafted(struct log *log);
/* Waits for another writer of pages only if a record is in no draft yet. Fails if one never is. */
YIELDS int log_write_full_drafts(struct log *log);
/* Writes pages up to the tail, with the news, and flushes. */
YIELDS int log_commit(struct log *log);
/* The file's entry must be written again. */
void log_add_news(struct log *log, struct fs_file *file);
void log_run_sealer(void *arg); /* takes the log */

/* --- overlay.c --- */

void overlay_add(struct log *log, struct record *record);
/* Frees the finished records that nothing needs any more. */
void overlay_collect(struct log *log);
/* Its blocks, checked. The data starts at offset % BLOCK. */
YIELDS int record_read(struct log *log, const struct record *record, uint8_t *blocks);

/* --- send.c --- */

struct sending {
    struct log *log;
    struct record *first;
    uint64_t last;             /* serial */
    struct object *only;       /* if not NULL, only its records go, and to: */
    struct fs_file *elsewhere; /* a file of the layer below */
    bool stable;

    struct fs_file *failed; /* out: whose write gave the error */
};

/* Overlapping records go in order. Reports damaged ones, and makes them void. */
YIELDS int log_send(struct sending *sending);

/* --- drain.c, aside.c --- */

void log_run_drain(void *arg); /* takes the log */
/* The record is done, or will never be. */
void log_finish_record(struct log *log, struct record *record);
/* For a guest that has the file open from the last process. */
void log_note_replay_loss(struct log *log, uint64_t fileid);
/* The object's queued writes will not be sent. Its files hear of `code`. */
void log_void_writes(struct log *log, struct object *object, int code);

/*
 * Applies the object's queued writes to a copy of the file, which `file` stands for and may have
 * open below, and says `why`. The original stays as it is.
 */
YIELDS int log_set_aside(struct log *log, struct fs_file *file, const char *why);
/*
 * Copies the bytes that its queued writes will replace, if any, to a file beside it. Zeros from
 * `old_size` on do not count. Returns 1, or 0 if its writer may not read it, or an error.
 */
YIELDS int log_keep_replaced(struct log *log, struct fs_file *file, uint64_t old_size);
/* Reads the source's clock from a file that it makes beside this one, and removes. */
YIELDS void log_read_clock(struct fs_file *file);

/* --- locate.c --- */

struct wanted_file {
    const struct fs_cred *cred;
    const char *path; /* may be wrong or empty */
    uint64_t fileid;
    const uint8_t *key;
    size_t key_size;
};

/* Returns its path, to free, and its entry with a reference. -ENOENT if it has no name. */
YIELDS int log_locate(struct cache *cache, const struct wanted_file *wanted, struct fs_entry *out,
                      char **path);
/* As the user, or else as the daemon: a file can be made read-only and then written. */
YIELDS int log_open_below(struct cache *cache, struct fs_cred *cred, const struct fs_handle *handle,
                          unsigned access, struct fs_attr *attr, struct fs_file **out);
