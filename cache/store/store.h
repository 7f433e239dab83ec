/*
 * The store: the one thing that a daemon's shares have in common. This is what its owner sees;
 * stream.h and segment.h are for the cache layer. Any thread with a loop may call any of them.
 */
#pragma once

#include "cache/store/format.h"
#include "cache/store/medium.h"
#include "core/loop.h"

#define STORE_SIZE_MIN (16 * MIB)
#define STORE_SIZE_MAX ((uint64_t)8 << 40)
#define STORE_DEFAULT_SIZE ((uint64_t)10 << 30)

struct store;

struct store_options {
    const char *directory; /* holds the store as a file of its own */
    const char *path;      /* or else: a device, or a file that exists */
    uint64_t size;         /* 0: as it is, or the whole device, or the default */
    uint64_t write_budget; /* bytes a day; 0 is no limit */
    enum medium_io io;
    bool format; /* may overwrite what is not a store */
};

/*
 * Opens or makes the store, and reads its index. Where there is no room for one, or it is damaged,
 * that gives a warning and a store that has failed. Errors are the administrator's to cure.
 */
YIELDS int store_open(const struct store_options *options, struct store **out, struct error *error);

/* The same on a device, which stays the caller's. -EMEDIUMTYPE if it holds no store. */
YIELDS int store_load(struct medium *medium, const char *name, uint64_t write_budget,
                      struct store **out, struct error *error);
YIELDS int store_format(struct medium *medium, bool blank);

/* Starts the writer: on a thread with such a loop, or, given NULL, on the caller's loop. */
void store_start(struct store *store, const struct loop_options *own_thread);

/* Writes what is waiting, and frees the store. No share uses it. Harmless on NULL. */
YIELDS void store_close(struct store *store);

/* Returns once all that has been admitted is stable. */
YIELDS void store_sync(struct store *store);

/* Forgets all cached data. Write-back logs stay. */
YIELDS void store_drop(struct store *store);

struct store_status {
    const char *name, *io;
    struct error failure; /* empty while the store works */
    bool over_budget;
    uint64_t size, used, log_bytes, index_bytes;
    uint64_t deduplicated, skipped, damaged_blocks; /* since it was opened */
    uint64_t write_budget;
    struct totals totals;
    uint32_t segments, segment_size, most_uses;
    double mean_uses;
};

void store_status(struct store *store, struct store_status *out);

struct store_check {
    uint32_t segment, segments; /* how far it has come */
    uint64_t blocks, damaged, damaged_in_logs;
};

/* Verifies one more segment, and forgets what is damaged. Start with zeros; false at the end. */
YIELDS bool store_check_step(struct store *store, struct store_check *check);

struct store_log_status {
    char share[LOG_SHARE_MAX], source[LOG_SOURCE_MAX];
    uint64_t bytes;
    bool in_use; /* by its share; else it waits for that share to be served */
};

/* Describes the nth write-back log, if there are so many. */
bool store_log_status(struct store *store, unsigned nth, struct store_log_status *out);

/* Says whether the daemon has a share of this name. If not, its log goes to any of its source. */
void store_expect_share(struct store *store, const char *share, bool expected);

/* Throws away a log that is not in use. -ENOENT, -EBUSY, or the device's error. */
YIELDS int store_discard_log(struct store *store, const char *share);
