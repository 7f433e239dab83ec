/*
 * The keeper of unstable writes, for any protocol whose server may acknowledge a write and then
 * forget it in a crash. It keeps a copy of each write until a commit confirms it under the same
 * verifier, and sends it again otherwise.
 *
 * A back end routes write, flush, fsync, close and syncfs through here, and has two more duties:
 *
 * - Whatever shows a file's data, holes or attributes (read, seek, getattr, lookup, open, readdir)
 *   must not show a server that has forgotten. Replies carry no sign of that, so ask like this:
 *
 *       do {
 *           result = unstable_settle(keeper, &mark);
 *           if (!result)
 *               result = ask_the_server(...);
 *       } while (unstable_outdated(keeper, mark));
 *
 *   If the request cannot be repeated, follow it with such a getattr when the mark is outdated.
 *
 * - Whatever changes a file by other means (setattr, fallocate, copy) goes between unstable_hold
 *   and unstable_release, so that no older write can be sent again on top of it.
 *
 * The keeper takes health->reconnects as its sign that the server may have restarted: the transport
 * must count a new connection before it delivers a reply from it.
 */
#pragma once

#include "core/fs.h"
#include "core/health.h"
#include "core/vault.h"

#define UNSTABLE_DEFAULT_DELAY (3 * SECOND)

struct unstable;
struct unstable_object;

/* Part of each open regular file, even a read-only one. Callbacks find that with container_of. */
struct unstable_file {
    struct unstable_object *object;
    uint64_t losses_seen;
    uint32_t place;
    struct list among_writers;

    /* With a vault, set before unstable_open: they come back in a struct unstable_writer. */
    const struct fs_cred *cred;
    uint32_t tag;
};

/* The record of a file that has been written through. */
struct unstable_writer {
    struct fs_handle handle;
    struct fs_cred cred;
    uint32_t tag;
    int32_t loss; /* yet to be reported, or 0 */
    uint32_t unused;
};

struct unstable_reply {
    uint64_t verifier; /* the server's eight bytes, only ever compared */
    bool stable;       /* data and metadata are both on stable storage */
};

/*
 * Both act with the credentials of `file`, may run many at once, and must not call the keeper.
 * -ETIMEDOUT or -ECANCELED says that the server was not reached: the keeper then holds on to what
 * it has, and gives its caller -EIO. Any other error is the server's verdict.
 */
struct unstable_ops {
    /* One request. Returns how much it took. The addresses in `data` last until it returns. */
    YIELDS ssize_t (*write)(struct unstable_file *file, struct fs_buf *data, uint64_t offset,
                            bool stable, struct unstable_reply *reply);
    /* Of the whole object. */
    YIELDS int (*commit)(struct unstable_file *file, uint64_t *verifier);

    /* For unstable_resume. Lends a file to send through, or NULL. `dismiss` may be NULL. */
    struct unstable_file *(*revive)(struct fs *fs, const struct unstable_writer *writer);
    void (*dismiss)(struct unstable_file *file);
};

struct unstable_options {
    const struct unstable_ops *ops;
    struct health *health; /* the keeper counts write_bytes, and reports losses */
    size_t pool_size;      /* 0 takes the default; never less than FS_IO_MAX is used */
    size_t write_max;      /* the most that the server takes in one request */
    uint64_t delay;        /* before writes are committed unasked; 0 takes the default */
    struct vault *vault;   /* where writes outlive the process; may be NULL */
};

/* NULL if there is no address space for the pool. */
struct unstable *unstable_new(const struct unstable_options *options);
/* Every file is closed. Harmless on NULL. */
YIELDS void unstable_free(struct unstable *keeper);

/*
 * Makes the writes that the last process left in the vault stable. Any that are lost are reported
 * to the files that are opened before vault_resumed.
 */
YIELDS void unstable_resume(struct unstable *keeper, struct fs *fs);

void unstable_open(struct unstable *keeper, struct unstable_file *file,
                   const struct fs_handle *handle);
/* Flushes. Whatever it returns, no callback is given `file` afterwards. */
YIELDS int unstable_close(struct unstable_file *file);

/* As write, flush (or fsync) and syncfs in core/fs.h. */
YIELDS ssize_t unstable_write(struct unstable_file *file, struct fs_buf *buf, uint64_t offset,
                              unsigned flags);
YIELDS int unstable_flush(struct unstable_file *file);
YIELDS int unstable_syncfs(struct unstable *keeper);

/* Returns once the server has every acknowledged write: at once, unless it may have restarted. */
YIELDS int unstable_settle(struct unstable *keeper, uint64_t *mark);
/* Whether it may have restarted since. False for the mark of a settle that failed. */
bool unstable_outdated(const struct unstable *keeper, uint64_t mark);

/*
 * Makes the object's writes stable, and keeps new ones waiting until unstable_release. Holds may
 * overlap and nest. Losses are left for flush to report. On failure (-EIO) nothing is held.
 */
YIELDS int unstable_hold(struct unstable *keeper, const struct fs_handle *handle,
                         struct unstable_object **held);
void unstable_release(struct unstable_object *held);
