/*
 * Theory of operation.
 *
 * A write is copied into the pool, sent, and then kept on its object's list. Writes that overlap
 * are never in flight together, so the list's order is the order in which the server applied them,
 * and sending the whole list again in that order always gives the same file.
 *
 * All the writes on a list were acknowledged under object->verifier, unless object->forgotten is
 * set. A commit that returns that verifier frees the writes that were on the list when it was sent.
 * Writes leave only from the front, so none can be sent again on top of a newer one that has left.
 * For the same reason even a stable write is kept, if older ones are.
 *
 * Readers are kept from old data by an epoch, which moves with each new connection and each doubt
 * about the server's memory. Nothing is read in an epoch until all earlier writes are committed.
 */
#include "backend/backend.h"
#include "backend/unstable_internal.h"
#include "backend/unstable_send.h"
#include "core/coro.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define RESEND_BATCH 16
/* After this many, resend as stable: a server that keeps restarting must not stop us for good. */
#define UNSTABLE_RESENDS 2
#define NO_MARK 0

struct waiter {
    struct list link;
    struct coro *coro;
    size_t size;
    struct write *granted;
};

static void commit_in_background(struct unstable *keeper);

static bool unreached(int error)
{
    return error == -ETIMEDOUT || error == -ECANCELED;
}

/* --- Objects --- */

static struct unstable_object *object_get(struct unstable *keeper, const struct fs_handle *handle)
{
    uint64_t hash = fs_handle_hash(handle);
    hash_for_each_match (link, &keeper->objects, hash) {
        struct unstable_object *object = container_of(link, struct unstable_object, by_handle);
        if (fs_handle_equal(&object->handle, handle)) {
            object->references++;
            return object;
        }
    }
    struct unstable_object *object = must_calloc(1, sizeof(*object));
    object->keeper = keeper;
    object->handle = *handle;
    object->references = 1;
    list_init(&object->flying);
    list_init(&object->kept);
    list_init(&object->dirty_link);
    list_init(&object->writers);
    hash_insert(&keeper->objects, &object->by_handle, hash);
    return object;
}

void unstable_put(struct unstable_object *object)
{
    if (--object->references)
        return;
    assert(list_empty(&object->kept) && list_empty(&object->flying));
    hash_remove(&object->keeper->objects, &object->by_handle);
    free(object);
}

static YIELDS void stop_writes(struct unstable_object *object)
{
    object->holds++;
    while (!list_empty(&object->flying))
        waitq_wait(&object->changed, "writes in flight");
}

static void resume_writes(struct unstable_object *object)
{
    object->holds--;
    waitq_wake_all(&object->changed);
}

static struct write *oldest_through(struct unstable_object *object, uint64_t sequence)
{
    struct write *write = list_first(&object->kept, struct write, link);
    return write && write->sequence <= sequence ? write : NULL;
}

static bool overlap(const struct write *a, const struct write *b)
{
    return a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

static void doubt(struct unstable_object *object)
{
    object->forgotten = true;
    object->keeper->doubts++;
}

void unstable_report_loss(struct unstable_object *object, int error)
{
    if (error != object->keeper->loss)
        health_error(object->keeper->options.health,
                     "writes that the server had accepted were lost (%s); fsync or close reports "
                     "it to the writer",
                     strerror(-error));
    object->losses++;
    object->loss = object->keeper->loss = error;
    list_for_each (struct unstable_file, file, &object->writers, among_writers)
        unstable_record(file);
}

/* --- Room in the pool --- */

static void answer(struct waiter *waiter, struct write *granted)
{
    waiter->granted = granted;
    list_remove(&waiter->link);
    coro_wake(waiter->coro);
}

static void give_room(struct unstable *keeper, struct write *write)
{
    write_pool_give(&keeper->pool, write, write->room);
    for (struct waiter *first; (first = list_first(&keeper->waiters, struct waiter, link));) {
        struct write *granted = write_pool_take(&keeper->pool, first->size);
        if (!granted)
            break;
        answer(first, granted);
    }
}

/* First come, first served, so small writes cannot starve a large one. NULL after a timeout. */
static YIELDS struct write *take_room(struct unstable *keeper, size_t size)
{
    struct waiter waiter = {.coro = coro_self(), .size = size};
    if (list_empty(&keeper->waiters))
        waiter.granted = write_pool_take(&keeper->pool, size);
    if (!waiter.granted) {
        list_append(&keeper->waiters, &waiter.link);
        commit_in_background(keeper);
        while (!list_empty(&waiter.link))
            coro_park("room for a write");
    }

    keeper->written_since_tick = true;
    if (!timer_running(&keeper->tick))
        timer_start(&keeper->tick, now_ns() + keeper->options.delay);
    return waiter.granted;
}

void unstable_keep(struct unstable_object *object, struct write *write)
{
    struct unstable *keeper = object->keeper;
    if (list_empty(&object->kept))
        list_append(&keeper->dirty, &object->dirty_link);
    list_append(&object->kept, &write->link);
    write->sequence = ++keeper->sequence;
    keeper->kept_pages += write_pool_pages(write->room);
    if (!write->file->place && vault_lasts(keeper->options.vault))
        unstable_record(write->file);
    vault_order();
    write->writer = write->file->place;
}

static void drop(struct unstable_object *object, struct write *write)
{
    write->writer = 0;
    vault_order();
    list_remove(&write->link);
    if (list_empty(&object->kept)) {
        list_remove(&object->dirty_link);
        object->forgotten = false;
    }
    object->keeper->kept_pages -= write_pool_pages(write->room);
    give_room(object->keeper, write);
}

/* --- Resending and committing: under object->committing --- */

static struct unstable_send plan_send(struct unstable *keeper, struct write *write, bool stable)
{
    return (struct unstable_send){
        .options = &keeper->options,
        .pool = &keeper->pool,
        .copy = write,
        .file = write->file,
        .offset = write->offset,
        .size = write->size,
        .want_stable = stable,
    };
}

struct resend {
    struct unstable_object *object;
    bool stable;
    struct list *next;
    unsigned count;
    struct write *writes[RESEND_BATCH];
    struct unstable_send sends[RESEND_BATCH];
    bool answered, torn;
};

static YIELDS void run_send(void *send)
{
    unstable_send(send);
}

/* Sends the next writes side by side, as far as they do not overlap. */
static YIELDS void resend_batch(struct resend *resend)
{
    struct coro_group group = {0};
    for (resend->count = 0; resend->count < RESEND_BATCH && resend->next != &resend->object->kept;
         resend->next = resend->next->next) {
        struct write *write = container_of(resend->next, struct write, link);
        unsigned i = 0;
        while (i < resend->count && !overlap(write, resend->writes[i]))
            i++;
        if (i < resend->count)
            break;
        resend->writes[i] = write;
        resend->sends[i] = plan_send(resend->object->keeper, write, resend->stable);
        coro_group_spawn(&group, run_send, &resend->sends[resend->count++]);
    }
    coro_group_wait(&group, "writes to be sent again");
}

static int judge_batch(struct resend *resend)
{
    struct unstable_object *object = resend->object;
    for (unsigned i = 0; i < resend->count; i++) {
        const struct unstable_send *send = &resend->sends[i];
        struct write *write = resend->writes[i];
        if (unreached(send->error))
            return send->error;
        if (send->error)
            unstable_report_loss(object, send->error);
        if (send->error || (send->stable && object->kept.next == &write->link)) {
            drop(object, write);
            continue;
        }
        resend->torn |= send->torn || (resend->answered && send->verifier != object->verifier);
        resend->answered = true;
        object->verifier = send->verifier;
    }
    return 0;
}

static YIELDS int resend_all(struct unstable_object *object, bool stable)
{
    stop_writes(object);
    doubt(object); /* until the end, older writes lie on top of newer ones */

    struct resend resend = {.object = object, .stable = stable, .next = object->kept.next};
    int result = 0;
    while (!result && resend.next != &object->kept) {
        resend_batch(&resend);
        result = judge_batch(&resend);
    }
    if (!result && !resend.torn)
        object->forgotten = false;
    resume_writes(object);
    return result;
}

static YIELDS int commit(struct unstable_object *object, struct unstable_file *file)
{
    uint64_t covered = object->keeper->sequence;
    uint64_t verifier = 0;
    int result = object->keeper->options.ops->commit(file, &verifier);
    if (unreached(result))
        return result;

    if (result) {
        unstable_report_loss(object, result);
    } else if (object->forgotten || verifier != object->verifier) {
        doubt(object);
        return 0;
    }
    for (struct write *write; (write = oldest_through(object, covered));)
        drop(object, write);
    return 0;
}

/* Makes the writes acknowledged so far stable, or reports them lost. -EIO is a timeout. */
static YIELDS int make_stable(struct unstable_object *object)
{
    if (list_empty(&object->kept))
        return 0;
    uint64_t goal = object->keeper->sequence;
    uint64_t timeouts = object->timeouts;
    coro_mutex_lock(&object->committing, "a commit");

    unsigned resends = 0;
    struct write *oldest;
    while ((oldest = oldest_through(object, goal)) && object->timeouts == timeouts) {
        if (object->forgotten ? resend_all(object, resends++ >= UNSTABLE_RESENDS)
                              : commit(object, oldest->file))
            object->timeouts++;
    }
    coro_mutex_unlock(&object->committing);
    return oldest ? -EIO : 0;
}

/* --- Committing unasked --- */

static bool short_of_room(const struct unstable *keeper)
{
    return !list_empty(&keeper->waiters) ||
           (!keeper->background.running && keeper->kept_pages >= keeper->pool.pages / 2);
}

static YIELDS void run_commit(void *arg)
{
    struct unstable_object *object = arg;
    struct unstable *keeper = object->keeper;
    int result = make_stable(object);
    object->in_background = false;
    unstable_put(object);

    if (result) {
        list_for_each_safe (struct waiter, waiter, &keeper->waiters, link)
            answer(waiter, NULL);
    } else if (short_of_room(keeper)) {
        commit_in_background(keeper);
    }
}

static void commit_in_background(struct unstable *keeper)
{
    list_for_each (struct unstable_object, object, &keeper->dirty, dirty_link) {
        if (object->in_background)
            continue;
        object->in_background = true;
        object->references++;
        coro_group_spawn(&keeper->background, run_commit, object);
    }
}

static void tick(struct timer *timer)
{
    struct unstable *keeper = container_of(timer, struct unstable, tick);
    if (!keeper->pool.used && !keeper->written_since_tick) {
        write_pool_trim(&keeper->pool);
        return;
    }
    keeper->written_since_tick = false;
    commit_in_background(keeper);
    timer_start(timer, now_ns() + keeper->options.delay);
}

static struct unstable_object *dirty_through(struct unstable *keeper, uint64_t sequence)
{
    list_for_each (struct unstable_object, object, &keeper->dirty, dirty_link) {
        if (oldest_through(object, sequence))
            return object;
    }
    return NULL;
}

static YIELDS int make_all_stable(struct unstable *keeper)
{
    uint64_t goal = keeper->sequence;
    commit_in_background(keeper); /* so that the objects proceed side by side */

    int result = 0;
    for (struct unstable_object *object; !result && (object = dirty_through(keeper, goal));) {
        object->references++;
        result = make_stable(object);
        unstable_put(object);
    }
    return result;
}

/* --- The interface --- */

struct unstable *unstable_new(const struct unstable_options *options)
{
    assert(options->write_max);
    struct unstable *keeper = must_calloc(1, sizeof(*keeper));
    size_t size = options->pool_size ? options->pool_size : BACKEND_DEFAULT_WRITE_POOL;
    struct vault *vault = options->vault;
    if (vault && vault_in(vault, VAULT_RESUMING) && vault_size(vault, VAULT_WRITERS)) {
        size = vault->head->write_pool;
    } else if (vault) {
        vault_clear(vault, VAULT_WRITERS, VAULT_WRITE_POOL);
        vault->head->write_pool = (uint32_t)size;
    }
    if (!write_pool_init(&keeper->pool, size, sizeof(struct write), vault, VAULT_WRITE_POOL)) {
        free(keeper);
        return NULL;
    }
    keeper->options = *options;
    keeper->options.write_max = MIN(options->write_max, FS_IO_MAX);
    if (!options->delay)
        keeper->options.delay = UNSTABLE_DEFAULT_DELAY;
    keeper->tick.fire = tick;
    list_init(&keeper->dirty);
    list_init(&keeper->waiters);
    list_init(&keeper->inherited_losses);
    shelf_open(&keeper->writers, vault, VAULT_WRITERS, sizeof(struct unstable_writer));
    return keeper;
}

void unstable_free(struct unstable *keeper)
{
    if (!keeper)
        return;
    timer_stop(&keeper->tick);
    coro_group_wait(&keeper->background, "a commit");
    bool untold = !list_empty(&keeper->inherited_losses); /* the next try to resume must know */
    unstable_drop_inherited_losses(keeper);
    assert(!keeper->objects.count);
    shelf_close(&keeper->writers);
    if (!untold)
        vault_clear(keeper->options.vault, VAULT_WRITERS, VAULT_WRITE_POOL);
    hash_clear(&keeper->objects, NULL);
    write_pool_destroy(&keeper->pool);
    free(keeper);
}

void unstable_open(struct unstable *keeper, struct unstable_file *file,
                   const struct fs_handle *handle)
{
    file->object = object_get(keeper, handle);
    file->losses_seen = vault_in(keeper->options.vault, VAULT_RESUMING) ? 0 : file->object->losses;
    file->place = 0;
    if (file->object->loss_place)
        unstable_record(file);
}

/* Nobody else may send these writes, because nobody else has the writer's credentials. */
static YIELDS void give_up_writes(struct unstable_file *file)
{
    struct unstable_object *object = file->object;
    coro_mutex_lock(&object->committing, "a commit");
    bool any = false;
    list_for_each_safe (struct write, write, &object->kept, link) {
        if (write->file == file) {
            drop(object, write);
            any = true;
        }
    }
    if (any)
        unstable_report_loss(object, -EIO);
    coro_mutex_unlock(&object->committing);
}

int unstable_close(struct unstable_file *file)
{
    int result = unstable_flush(file);
    if (result)
        give_up_writes(file);
    unstable_drop_record(file);
    unstable_put(file->object);
    file->object = NULL;
    return result;
}

static bool may_start(struct unstable_object *object, const struct write *write)
{
    list_for_each (struct write, other, &object->flying, link) {
        if (overlap(write, other))
            return false;
    }
    return !object->holds;
}

static void keep_sent(struct unstable_object *object, struct write *write,
                      const struct unstable_send *send)
{
    struct unstable *keeper = object->keeper;
    bool restarted =
        send->torn || (!list_empty(&object->kept) && send->verifier != object->verifier);
    object->verifier = send->verifier;
    write->size = (uint32_t)send->done;
    write->verifier = send->torn ? ~send->verifier : send->verifier;
    unstable_keep(object, write);
    if (restarted)
        doubt(object);
    if (restarted || short_of_room(keeper))
        commit_in_background(keeper);
}

ssize_t unstable_write(struct unstable_file *file, struct fs_buf *buf, uint64_t offset,
                       unsigned flags)
{
    struct unstable_object *object = file->object;
    struct unstable *keeper = object->keeper;
    uint32_t size = (uint32_t)MIN(buf->size, FS_IO_MAX);
    if (!size)
        return 0;
    if (offset > FS_OFFSET_MAX - size)
        return -EFBIG;

    struct write *write = take_room(keeper, size);
    if (!write)
        return -EIO;
    *write = (struct write){.file = file, .offset = offset, .size = size, .room = size};
    write_pool_copy_in(&keeper->pool, write, buf, size);
    while (!may_start(object, write))
        waitq_wait(&object->changed, "an earlier change to the file");

    bool first = list_empty(&object->kept);
    uint64_t connection = keeper->options.health->reconnects;
    struct unstable_send send = plan_send(keeper, write, first && (flags & FS_WRITE_STABLE));
    list_append(&object->flying, &write->link);
    unstable_send(&send);
    list_remove(&write->link);
    waitq_wake_all(&object->changed);

    if (!send.done || (first && send.stable)) {
        give_room(keeper, write);
        if (!send.done)
            return unreached(send.error) ? -EIO : send.error;
        return (ssize_t)send.done;
    }
    keep_sent(object, write, &send);
    /* The new connection's epoch may have been settled without this write. */
    if (connection != keeper->options.health->reconnects)
        keeper->doubts++;
    int result = flags & FS_WRITE_STABLE ? unstable_flush(file) : 0;
    return result ? result : (ssize_t)send.done;
}

int unstable_flush(struct unstable_file *file)
{
    struct unstable_object *object = file->object;
    int result = make_stable(object);
    if (result || file->losses_seen == object->losses)
        return result;
    file->losses_seen = object->losses;
    if (file->place)
        unstable_record(file);
    return object->loss;
}

int unstable_syncfs(struct unstable *keeper)
{
    int result = make_all_stable(keeper);
    if (result)
        return result;
    result = keeper->loss;
    keeper->loss = 0;
    return result;
}

static uint64_t epoch(const struct unstable *keeper)
{
    return NO_MARK + 1 + keeper->doubts + keeper->options.health->reconnects;
}

int unstable_settle(struct unstable *keeper, uint64_t *mark)
{
    while ((*mark = epoch(keeper)) != keeper->settled) {
        int result = make_all_stable(keeper);
        if (result) {
            *mark = NO_MARK;
            return result;
        }
        keeper->settled = MAX(keeper->settled, *mark);
    }
    return 0;
}

bool unstable_outdated(const struct unstable *keeper, uint64_t mark)
{
    return mark != NO_MARK && mark != epoch(keeper);
}

int unstable_hold(struct unstable *keeper, const struct fs_handle *handle,
                  struct unstable_object **held)
{
    *held = object_get(keeper, handle);
    stop_writes(*held);
    int result = make_stable(*held);
    if (result) {
        unstable_release(*held);
        *held = NULL;
    }
    return result;
}

void unstable_release(struct unstable_object *held)
{
    resume_writes(held);
    unstable_put(held);
}
