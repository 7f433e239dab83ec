/* Segments and their pages, as the store's own writer and the write-back logs use them. */
#pragma once

#include "cache/store/store.h"

/* A segment that somebody is filling. The store does not reuse it meanwhile. */
struct lease {
    uint32_t segment; /* 0 if none */
    uint32_t data_blocks, pages;
    uint64_t stamp, number;
};

uint32_t store_segment_blocks(const struct store *store);
uint64_t store_size(const struct store *store);

static inline uint32_t lease_room(const struct store *store, const struct lease *lease)
{
    return lease->segment ? store_segment_blocks(store) - 2 - lease->data_blocks - lease->pages : 0;
}

/* Each takes room that is there, and returns the first block. */
uint32_t lease_data(struct store *store, struct lease *lease, uint32_t count);
uint32_t lease_page(struct store *store, struct lease *lease);

/* A failure to write or flush fails the whole store. */
YIELDS int store_read(struct store *store, void *to, uint32_t block, uint32_t count);
YIELDS int store_write(struct store *store, const struct iovec *from, unsigned count,
                       uint32_t block);
YIELDS int store_flush(struct store *store);

/* Of a block of data. Never 0. */
uint32_t store_sum(const struct store *store, const void *block);

/* Returns false if there is no room. */
bool page_add(struct page *page, const struct entry *entry);
/* Copies the entry at `*at` to `out`, padded with zeros, and moves on. False at the end. */
bool page_next(const struct page *page, size_t *at, void *out, size_t size);
YIELDS int page_write(struct store *store, const struct lease *lease, uint32_t block,
                      struct page *page);
bool page_is_valid(const struct store *store, const struct lease *lease, uint32_t block,
                   const struct page *page);

/* --- Logs. The store knows whose each segment is, and no more. --- */

struct store_log;

/*
 * Claims the share's log, and gives the segments that it left, oldest first, in an array to free.
 * NULL if it is in use. A log that was left keeps the source that it had.
 */
struct store_log *store_log_open(struct store *store, const char *share, const char *source,
                                 struct lease **left, size_t *count);
/* Replaces `share` with the next name, in order, that has left a log of this source and is gone. */
bool store_next_stray_log(struct store *store, const char *source, char share[LOG_SHARE_MAX]);
const char *store_log_source(const struct store_log *log);
/* Segments that have not been released wait for the next open. */
void store_log_close(struct store *store, struct store_log *log);

/* -ENOSPC once logs hold half the store; or, for one that is `draining`, three quarters. */
YIELDS int store_log_extend(struct store *store, struct store_log *log, uint64_t number,
                            bool draining, struct lease *out);
/* Whether they hold more than that half. */
bool store_logs_are_overfull(struct store *store);
/* Oldest first. */
YIELDS int store_log_release(struct store *store, const struct lease *lease);
void store_count_logged(struct store *store, size_t bytes);
/* Whether the store could not be read at all, so that nobody knows what logs it holds. */
bool store_is_unreadable(const struct store *store);
