/*
 * What the parts of the cache layer share. All of it belongs to the share's thread.
 *
 *   layer.c    the operations, other than those on data
 *   object.c   which stream a file's data is in, and when that stops being true
 *   clock.c    what is known of the source's clock
 *   read.c     hits, fills and readahead
 *   write.c    writes, syncs and other changes to data
 *   names.c    where a file is, for messages and for replay
 *   log/       write-back
 */
#pragma once

#include "cache/cache.h"
#include "cache/store/stream.h"
#include "core/hash.h"
#include "core/layer.h"
#include "core/sync.h"

#define CACHE_OFFSET_LIMIT ((uint64_t)1 << 43) /* what lies beyond passes through */
#define PIECES_PER_SHARE 256
#define CLOCK_PROOFS 8
#define CLOCK_LIMIT ((int64_t)1 << 62) /* nanoseconds: the year 2116 */
#define SPANS_MAX (FS_IO_MAX / CHUNK + 1)

#define BELOW(cache, operation, ...) NEXT(&(cache)->layer.fs, operation, ##__VA_ARGS__)

struct source_clock {
    struct clock_proof {
        uint64_t fsid, seen; /* at now_ns(); 0 if never */
        int64_t time;        /* it had come that far */
    } proofs[CLOCK_PROOFS];
    int64_t lead; /* over the host's; it may be two seconds more */
    bool is_read; /* else that is 0 */
};

/*
 * Files that lost writes in the replay, for a guest that has them open from the last process. The
 * drafts' list cannot serve: it is of one log, and a write-through share closes that at once.
 */
struct replay_losses {
    uint64_t *fileids;
    size_t count;
    bool unnamed; /* any file may have */
};

struct cache {
    struct layer layer;
    struct store *store;
    struct health *health;
    struct cache_options options;
    uint8_t origin[FILE_NAME_SIZE], domain[FILE_NAME_SIZE];

    struct hash_table objects;
    uint64_t clock;       /* orders events */
    struct list looks;    /* oldest first */
    struct list departed; /* objects that a look may still need */
    struct source_clock source_clock;
    bool has_ctime;          /* that no client can set back */
    unsigned pieces_filling; /* a stalled source must not take them all */

    struct log *log;     /* NULL unless it writes back, or is replaying */
    struct hints *hints; /* likewise */
    struct vault *vault;
    struct replay_losses losses;
    bool resuming; /* the vault keeps those losses until the guest's files are open again */
    struct vault_hook hook;
    unsigned holds;
    unsigned renames;     /* running calls that may move the ctime of any file */
    uint64_t last_rename; /* when the last one ended */
};

/* A call that will bring attributes. They may predate anything that happens after its start. */
struct look {
    struct list link;
    uint64_t start;
};

/* A file at the source, as it was before the logged writes that are not done. */
struct base {
    uint64_t fileid, size, version, data_version;
    bool unlinked;
    bool outdated; /* writes that are done have moved its versions */
};

/* A regular file that is open, or is being changed. */
struct object {
    struct hash_link link;
    struct list departure;
    struct fs_handle handle;
    uint64_t id;
    unsigned users, opens, writers;
    struct waitq changed;

    struct fs_content content;
    struct stream_name name;
    struct stream *stream; /* NULL unless it is open and can be cached */
    uint64_t version, size;
    uint64_t reach;  /* of the writes that have started */
    uint64_t ticket; /* to await before the source sees a change */
    bool doubtful;   /* the stream is good only until the next open or lock */
    bool written;    /* the stream holds the share's own changes, and so no version */

    unsigned changing;    /* calls at work, of any kind */
    uint64_t last_change; /* when the last one ended */
    struct list writes;   /* on their way to the source */

    /* Write-back. */
    unsigned direct;      /* changes that go around the log, which keep logged writes waiting */
    uint64_t last_direct; /* when the last of them ended */
    unsigned appending;   /* logged writes at work */
    unsigned slow_reads;
    uint64_t dirty; /* records that are not done */
    uint64_t last_serial, logged_end;
    struct timespec logged_time;
    struct base base;
    uint64_t base_seen; /* when; 0 if it is not known */
    bool unsynced;      /* changes around the log may not be stable */
    uint64_t sending;
    uint64_t drafted_in; /* 1 more than the number of the last draft with a write to it */
    int64_t sending_deadline;
    bool by_host_clock;      /* the deadline is, since the source's had not been read */
    unsigned unseen_batches; /* since the drain last asked for its attributes */
    struct list news;        /* on the log's list, if its entry must be written again */
    struct fs_file *news_from;
    uint64_t losses;
    int loss;
    unsigned stranded; /* files that were closed with writes still in the log */
    unsigned forgets;  /* kept back for their sake */
};

struct fs_file {
    struct cache *cache;
    struct object *object; /* NULL for a directory */
    struct fs_file *below;
    struct fs_cred cred;
    unsigned access;
    uint64_t directory; /* its handle's hash */

    bool has_locked;
    uint64_t errors_seen; /* of the source's health */

    uint64_t next_offset, ahead_from, ahead_to;
    uint64_t misses_owed; /* bytes fetched ahead that no read has counted yet */
    unsigned streak;
    struct coro_group readahead;

    char *path; /* as far as it is known */
    uint64_t path_made;
    uint64_t records, losses_seen;
    bool stranded; /* closed, but the log still needs it */
    struct list closing;
};

static inline struct cache *cache_of(struct fs *fs)
{
    return container_of(fs, struct cache, layer.fs);
}

/* A hit would hide a lost lock. So after any trouble, ask the source once more. */
static inline bool lock_in_doubt(const struct fs_file *file)
{
    return file->has_locked && file->errors_seen != file->cache->health->errors;
}

/* --- layer.c --- */

/* Takes over the caller's use of the object. */
struct fs_file *cached_file_new(struct cache *cache, const struct fs_cred *cred,
                                struct object *object, unsigned access);
YIELDS int cached_file_open(struct cache *cache, const struct fs_cred *cred,
                            const struct fs_handle *handle, unsigned access, struct fs_attr *out,
                            struct fs_file **opened);
/* Closes it below, and frees it. No record refers to it. */
YIELDS int cached_file_free(struct fs_file *file);

/* --- object.c --- */

struct object *cached_find(struct cache *cache, const struct fs_handle *handle);
struct object *cached_get(struct cache *cache, const struct fs_handle *handle);
void cached_put(struct cache *cache, struct object *object);

void look_begin(struct cache *cache, struct look *look);
void look_end(struct cache *cache, struct look *look);
/* Learns from attributes that a look brought, and adds to them what is still in the log. */
void look_saw(struct cache *cache, const struct look *look, struct object *object,
              struct fs_attr *attr);
/* The same for an open or a lock, after which others' earlier writes must show. */
YIELDS void look_validate(const struct look *look, struct fs_file *file, struct fs_attr *attr);

/* Leaves the object an empty stream of its own. */
void cached_discard(struct cache *cache, struct object *object);
/* Asks again what the file's content is called. */
void cached_rekey(struct fs_file *file);
/* After the last writer of an exclusive share: keeps what it wrote for the next open. */
YIELDS void cached_adopt(struct fs_file *file);

YIELDS void cached_change_begin(struct cache *cache, struct object *object, uint64_t reach);
void cached_change_end(struct cache *cache, struct object *object);

struct base base_of(const struct fs_attr *attr);

/* --- clock.c --- */

/* Times count from 1970, and stop short of CLOCK_LIMIT. */
int64_t clock_nanoseconds(struct timespec time);
int64_t clock_guess(const struct source_clock *clock);
/* The longest that the file's ctime may stand still. */
uint64_t clock_tick(const struct fs_attr *attr);
/* Takes any attributes, as the source gave them. */
void clock_saw(struct source_clock *clock, const struct fs_attr *attr);
/* The source set this ctime after `since`. */
void clock_stamped(struct source_clock *clock, const struct fs_attr *attr, uint64_t since);
/* Whether the tick of the file's ctime is over, so that any further change will move it. */
bool clock_guesses_old(const struct source_clock *clock, const struct fs_attr *attr);
bool clock_proves_old(const struct source_clock *clock, const struct fs_attr *attr);

/* --- read.c, write.c --- */

unsigned split_into_spans(uint64_t offset, size_t size, struct span out[SPANS_MAX]);
/* Runs `work` for each span, all at once if that helps. Returns the first that is not 0. */
YIELDS int for_each_span(const struct cache *cache, const struct span *spans, unsigned count,
                         YIELDS int (*work)(const struct span *span, void *arg), void *arg);

ssize_t cache_read(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset);
ssize_t cache_write(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                    unsigned flags);
int cache_flush(struct fs *fs, struct fs_file *file);
int cache_fsync(struct fs *fs, struct fs_file *file, unsigned flags);
int cache_syncfs(struct fs *fs);
int cache_fallocate(struct fs *fs, struct fs_file *file, int mode, uint64_t offset,
                    uint64_t length);
int64_t cache_copy(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                   uint64_t to_offset, uint64_t length);
int cache_setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  struct fs_file *file, const struct fs_change *change, struct fs_attr *out);

/* Waits until the source has the object's logged writes; or, given NULL, all of them. */
YIELDS int cache_drain(struct cache *cache, const struct object *object);
/* Around a change that does not go through the log. On failure there is nothing to end. */
YIELDS int direct_begin(struct cache *cache, struct object *object, bool after_all);
void direct_end(struct cache *cache, struct object *object);

/* --- names.c --- */

struct hints *hints_new(void);
void hints_free(struct hints *hints);
/* These do nothing unless the share has hints. Directories go by their handles' hashes. */
void hint_name(struct cache *cache, uint64_t directory, const char *name,
               const struct fs_entry *entry);
void hint_rename(struct cache *cache, const struct fs_handle *from_dir, const char *from_name,
                 const struct fs_handle *to_dir, const char *to_name);
/* From the root, with a leading slash; or "". */
const char *cached_file_path(struct fs_file *file);

/* For messages: the path, or else the inode number. */
struct file_label {
    char text[256];
};
struct file_label cached_file_label(const char *path, uint64_t fileid);
