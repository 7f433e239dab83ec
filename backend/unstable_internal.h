/* What unstable.c and unstable_records.c share. */
#pragma once

#include "backend/unstable.h"
#include "backend/write_pool.h"
#include "core/hash.h"
#include "core/shelf.h"
#include "core/sync.h"
#include "core/timer.h"

/* The header of a copy in the pool. To a later process, the first two members mean nothing. */
struct write {
    struct list link; /* on object->flying, then on object->kept */
    struct unstable_file *file;
    uint64_t offset;
    uint64_t sequence; /* of its acknowledgement */
    uint32_t size, room;
    uint64_t verifier; /* under which it was first acknowledged */
    uint32_t writer;   /* its file's place on the shelf, while it is kept; else 0 */
};

struct unstable_object {
    struct unstable *keeper;
    struct hash_link by_handle;
    struct fs_handle handle;
    unsigned references;

    struct list flying, kept;
    struct list dirty_link; /* while `kept` is not empty */
    unsigned holds;         /* no write starts while there are any */
    struct waitq changed;   /* a write landed, or a hold ended */

    struct coro_mutex committing; /* only its holder takes writes off `kept` */
    bool in_background;
    uint64_t verifier;
    bool forgotten;
    uint64_t timeouts;

    uint64_t losses;
    int loss;
    struct list writers; /* its files that have a record */
    struct list among_inherited_losses;
    uint32_t loss_place; /* until its files are open again, a record that says only that */
};

struct unstable {
    struct unstable_options options;
    struct write_pool pool;
    struct hash_table objects;
    struct list dirty;
    size_t kept_pages;
    uint64_t sequence;
    struct list waiters; /* for room */

    uint64_t doubts;
    uint64_t settled; /* the newest epoch that is safe to read in */
    int loss;         /* for syncfs */

    struct coro_group background;
    struct timer tick;
    bool written_since_tick;

    struct shelf writers;
    struct list inherited_losses; /* objects, held until their files have been opened again */
    struct vault_hook hook;
};

/* --- unstable.c --- */

void unstable_keep(struct unstable_object *object, struct write *write);
void unstable_report_loss(struct unstable_object *object, int error);
void unstable_put(struct unstable_object *object);

/* --- unstable_records.c --- */

/* Records the file as a writer, and whether it has a loss to report. */
void unstable_record(struct unstable_file *file);
void unstable_drop_record(struct unstable_file *file);
void unstable_drop_inherited_losses(struct unstable *keeper);
