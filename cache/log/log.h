/* A share's write-back log, as the rest of the layer sees it. log/internal.h says how it works. */
#pragma once

#include "cache/internal.h"

/* Sets cache->log, and replays what an earlier run left. Close it even after a failure. */
YIELDS int log_open(struct cache *cache, const struct cache_source *source, struct error *error);
/* What the source has not taken stays in the store. Returns whether it has taken all. */
YIELDS bool log_close(struct log *log);
void log_abandon(struct log *log);

/* Some of the object's writes will never reach it. Its files hear of `code`, even after a crash. */
void log_report_loss(struct log *log, struct object *object, int code);
/* Nobody is left to hear of the writes that this object has lost. */
void log_forget_loss(struct log *log, const struct object *object);
/* The guest's open files now have on record what was lost before this log was opened. */
void log_forget_inherited_losses(struct log *log);

bool log_accepts(const struct log *log);
/*
 * Waits while the log is full. The write then outlasts the process, if the share's vault does.
 * After a failure, some of it may be in the log.
 */
YIELDS int log_append(struct log *log, struct fs_file *file, struct fs_buf *buf, uint64_t offset);
YIELDS void log_await_appends(struct log *log);

/* Returns once all writes so far are stable, in the log or else at the source. */
YIELDS int log_sync(struct log *log, bool with_barrier);
/* Returns once the source has the object's writes; or, given NULL, all so far. */
YIELDS int log_drain(struct log *log, const struct object *object);

/* The blocks of a chunk that have writes in the log, which may be NULL. */
unsigned log_dirty_blocks(const struct log *log, const struct object *object, uint32_t chunk);
/* Reads from the source, unless the log has it all and not `must_ask`, and lays the log over it. */
YIELDS ssize_t log_read_over_source(struct log *log, struct fs_file *file, struct fs_buf *buf,
                                    uint64_t offset, bool must_ask);
