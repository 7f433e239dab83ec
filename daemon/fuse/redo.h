/*
 * Copies of writes that the file system has acknowledged, but would lose with this process: those
 * in a clone's buffers, or in SMB's write pool. Each stays in the vault until an fsync or flush has
 * covered it, or the file defers nothing any more. The next process writes those that are left
 * again, in order.
 *
 * Without FS_DEFERS_WRITES none of these does anything.
 */
#pragma once

#include "core/fs.h"

struct node;
struct open_file;
struct session;

void redo_open(struct session *session);
/* The files are open again. */
YIELDS void redo_resume(struct session *session);
/* Syncs all, and starts nothing more. */
YIELDS void redo_stop(struct session *session);
YIELDS void redo_close(struct session *session);

/* After a write, and before the guest hears of it. */
YIELDS void redo_note(struct session *session, struct open_file *file, const struct fs_buf *data,
                      uint64_t offset, size_t size, bool stable);

/* Around an fsync or flush. */
uint64_t redo_mark(const struct session *session);
void redo_confirm(struct session *session, const struct node *node, uint64_t mark);

/* Before whatever a repeated write must not undo. A failure goes to the writer's `lost_write`. */
YIELDS void redo_sync(struct session *session, const struct node *node);
