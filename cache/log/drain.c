/* The drain: one coroutine for each log, which takes its records to the source in barrier order. */
#include "cache/log/internal.h"
#include "core/log.h"
#include "core/timer.h"

#include <errno.h>
#include <string.h>

#define DEFAULT_DELAY (2 * SECOND)
#define DEFAULT_LANDING_TIME (5 * SECOND)
#define DEADLINE_STEP (1100 * MILLISECOND) /* a coarse clock shows that a deadline has passed */
#define BATCH_RECORDS 4096
#define BATCH_BYTES (32 * MIB)
#define BATCH_FILES 32
#define FEW_RECORDS 8  /* are sent as stable writes, which saves the round trip of a commit */
#define REFUSALS_MAX 3 /* before writes are set aside */
#define UNSEEN_MAX 64  /* batches in a row after which a file's attributes are not asked for */
#define BARRIERS_TO_START 64
#define RETRY_FIRST (50 * MILLISECOND)
#define RETRY_LONGEST SECOND

struct batch {
    struct log *log;
    uint64_t last;  /* 0 if it is empty */
    uint64_t start; /* of sending */
    unsigned records, count;
    bool another_follows; /* at once */
    struct batch_file {
        struct batch *batch;
        struct fs_file *file;
        int result;
        struct fs_attr attr; /* after the batch */
        uint64_t seen;       /* 0 if `attr` was not asked for */
    } files[BATCH_FILES];
};

int log_drain(struct log *log, const struct object *object)
{
    uint64_t serial = object ? object->last_serial : log->tail, failures = log->failures;

    while (log->settled < serial) {
        if (log->abandoned || log->failures != failures)
            return log->abandoned ? -EIO : log->failure;
        if (log->wanted < serial) {
            log->wanted = serial;
            waitq_wake_all(&log->work);
        }
        waitq_wait(&log->progress, "the write-back log to drain");
    }
    return 0;
}

/* When it must go: at once if somebody waits, the log is half full, or barriers pile up. */
static uint64_t due_time_of(const struct log *log, const struct record *oldest)
{
    if (!oldest || log->closing || log->abandoned)
        return NEVER;
    if (log->wanted >= oldest->serial || log->broken ||
        log->segment_count > log->segment_limit / 2 || log->barriers >= BARRIERS_TO_START)
        return 0;
    return oldest->time + (log->cache->options.drain_delay ?: DEFAULT_DELAY);
}

static uint64_t due_time(struct log *log)
{
    return due_time_of(log, list_first(&log->queue, struct record, link));
}

static bool add_file(struct batch *batch, struct fs_file *file)
{
    for (unsigned i = 0; i < batch->count; i++) {
        if (batch->files[i].file == file)
            return true;
    }
    if (batch->count == BATCH_FILES)
        return false;
    batch->files[batch->count++] = (struct batch_file){.batch = batch, .file = file};
    return true;
}

static void choose_batch(struct log *log, struct batch *batch)
{
    size_t bytes = 0;

    *batch = (struct batch){.log = log};
    if (due_time(log) > now_ns())
        return;
    list_for_each (struct record, record, &log->queue, link) {
        if (batch->last &&
            (record->after_barrier || batch->records == BATCH_RECORDS || bytes >= BATCH_BYTES)) {
            batch->another_follows = due_time_of(log, record) <= now_ns();
            break;
        }
        if (!record->is_void && !add_file(batch, record->file))
            break;
        batch->last = record->serial;
        batch->records++;
        bytes += record->size;
    }
}

static void set_deadline(struct log *log, struct object *object)
{
    const struct source_clock *clock = &log->cache->source_clock;
    uint64_t landing = log->cache->options.landing_time ?: DEFAULT_LANDING_TIME;

    if (!log->broken)
        log->landed_at = now_ns() + landing + DEADLINE_STEP;
    object->sending_deadline = clock_guess(clock) + (int64_t)landing;
    object->by_host_clock = !clock->is_read;
}

static void announce_batch(struct log *log, const struct batch *batch)
{
    for (unsigned i = 0; i < batch->count; i++) {
        struct object *object = batch->files[i].file->object;
        object->sending = MAX(object->sending, batch->last);
        set_deadline(log, object);
        log_add_news(log, batch->files[i].file);
    }
}

static YIELDS void sync_file(void *arg)
{
    struct batch_file *one = arg;
    if (one->batch->records > FEW_RECORDS)
        one->result = BELOW(one->file->cache, fsync, one->file->below, 0);
}

/* Between one fsync's writes and the next's, asking each time would halve the drain's speed. */
static YIELDS void learn_new_base(void *arg)
{
    struct batch_file *one = arg;
    struct fs_file *file = one->file;
    struct object *object = file->object;
    struct cache *cache = file->cache;

    if (one->batch->another_follows && object->last_serial > one->batch->last &&
        ++object->unseen_batches < UNSEEN_MAX)
        return;
    object->unseen_batches = 0;
    one->seen = ++cache->clock;
    one->result = BELOW(cache, getattr, &file->cred, &object->handle, file->below, &one->attr);
    /* Samba moves a file's times late, or not at all once a client has set them. */
    if (one->result == 0 && !(cache->layer.next->features & FS_LACKS_POSIX_TIMES) &&
        !object->losses)
        clock_stamped(&cache->source_clock, &one->attr, one->batch->start);
}

static YIELDS int for_each_file(struct batch *batch, void (*work)(void *one),
                                struct fs_file **failed)
{
    struct coro_group group = {0};

    for (unsigned i = 0; i < batch->count; i++)
        coro_group_spawn(&group, work, &batch->files[i]);
    coro_group_wait(&group, "the source to make logged writes stable");
    for (unsigned i = 0; i < batch->count; i++) {
        if (batch->files[i].result < 0) {
            *failed = batch->files[i].file;
            return batch->files[i].result;
        }
    }
    return 0;
}

static YIELDS int send_batch(struct log *log, struct batch *batch, struct fs_file **failed)
{
    struct sending sending = {.log = log,
                              .first = list_first(&log->queue, struct record, link),
                              .last = batch->last,
                              .stable = batch->records <= FEW_RECORDS};

    batch->start = now_ns();
    int result = log_send(&sending);
    *failed = sending.failed;
    return result ?: for_each_file(batch, sync_file, failed) ?: for_each_file(batch, learn_new_base, failed);
}

static void finish_batch(struct log *log, const struct batch *batch)
{
    struct record *record;

    for (unsigned i = 0; i < batch->count; i++) {
        const struct batch_file *one = &batch->files[i];
        struct object *object = one->file->object;
        if (one->seen) {
            object->base = base_of(&one->attr);
            object->base_seen = one->seen;
            object->sending = 0;
        } else {
            object->base.outdated = true;
            set_deadline(log, object);
        }
        log_add_news(log, one->file);
    }
    log->done = batch->last;
    log->refused = false;
    while ((record = list_first(&log->queue, struct record, link)) &&
           record->serial <= batch->last) {
        struct fs_file *file = record->file;
        struct base *base = &file->object->base;
        if (base->outdated && !record->is_void)
            base->size = MAX(base->size, record->offset + record->size);
        log_finish_record(log, record);
        if (!file->records && file->stranded)
            list_append(&log->closed, &file->closing);
    }
}

void log_note_replay_loss(struct log *log, uint64_t fileid)
{
    struct replay_losses *losses = &log->cache->losses;

    losses->fileids = must_realloc(losses->fileids, (losses->count + 1) * sizeof(uint64_t));
    losses->fileids[losses->count++] = fileid;
}

void log_forget_loss(struct log *log, const struct object *object)
{
    if (!log->replaying && !log->closing)
        drafts_remove_loss(log->drafts, object->base.fileid);
}

/* If there are new ones among them, all stay: a needless error is better than a missing one. */
void log_forget_inherited_losses(struct log *log)
{
    if (!log->has_lost_writes)
        log->drafts->loss_count = 0;
}

void log_report_loss(struct log *log, struct object *object, int code)
{
    log->has_lost_writes = true;
    if (log->replaying && !object->losses)
        log_note_replay_loss(log, object->base.fileid);
    drafts_add_loss(log->drafts, object->base.fileid);
    object->losses++;
    object->loss = code;
    cached_discard(log->cache, object);
}

void log_void_writes(struct log *log, struct object *object, int code)
{
    list_for_each (struct record, record, &log->queue, link)
        record->is_void |= record->file->object == object;
    object->logged_end = 0;
    log_report_loss(log, object, code);
}

/* Whether to go on at once. Waiters stay through a full source, as they would through an outage. */
static YIELDS bool handle_failure(struct log *log, struct fs_file *file, int code, unsigned tries)
{
    struct health *health = log->cache->health;
    struct file_label label = cached_file_label(cached_file_path(file), file->object->base.fileid);
    bool full = code == -ENOSPC || code == -EDQUOT;
    bool away = log->abandoned || log->closing || health->state != HEALTH_OK;

    if (code == -ESTALE || code == -EFBIG) {
        health_error(health, "writes to %s are lost: %s", label.text,
                     code == -ESTALE ? "it has been removed"
                                     : "the source cannot hold so large a file");
        log_void_writes(log, file->object, code);
        return true;
    }
    if (!full && !away && code != -EROFS && tries >= REFUSALS_MAX &&
        log_set_aside(log, file, "the source refuses writes to it") == 0)
        return true;
    if (tries == 1 && !away)
        health_error(health, "cannot write to %s (%s); logged writes wait until that is cured",
                     label.text, strerror(-code));
    if (full ? log->replaying : away || code == -EROFS || tries >= REFUSALS_MAX) {
        log->refused = !away || code == -EROFS;
        log->failure = code;
        log->failures++;
        waitq_wake_all(&log->progress);
    }
    return false;
}

static YIELDS void pause_until(struct log *log, uint64_t end)
{
    while (!log->closing && now_ns() < end)
        waitq_wait_until(&log->work, end, "the next try");
}

/*
 * One commit serves the batch that is done and the one that is about to go. If it fails, the device
 * goes on saying that a batch is on its way. Replay would take any change before that batch's
 * deadline for its doing, and send old writes over newer ones. So nothing moves until then.
 */
static YIELDS void settle(struct log *log, const struct batch *next)
{
    uint64_t done = log->done;

    announce_batch(log, next);
    if ((next->last || log->settled < done) && log_commit(log) < 0)
        pause_until(log, log->landed_at);
    log->settled = done;
    log->untrimmed = false;
    waitq_wake_all(&log->progress);
    for (struct fs_file *file; (file = list_pop(&log->closed, struct fs_file, closing));)
        cached_file_free(file);
    log_trim(log, false);
}

void log_run_drain(void *arg)
{
    struct log *log = arg;
    struct batch batch;

    for (unsigned tries = 0; !log->closing || log->settled < log->done;) {
        struct fs_file *failed;
        choose_batch(log, &batch);
        if (!batch.last && log->settled == log->done && !log->untrimmed) {
            waitq_wait_until(&log->work, due_time(log), "writes to drain");
            continue;
        }
        uint64_t start = now_ns();
        settle(log, &batch);
        if (!batch.last)
            continue;
        int result = send_batch(log, &batch, &failed);
        if (result == 0)
            finish_batch(log, &batch);
        uint64_t took = now_ns() - start;
        if (result == 0 && batch.records <= FEW_RECORDS)
            log->pace = (63 * log->pace + MIN(took, SECOND / 10)) / 64;
        if (result == 0 || handle_failure(log, failed, result, ++tries))
            tries = 0;
        else
            pause_until(log, now_ns() + MIN(RETRY_FIRST << MIN(tries - 1, 8), RETRY_LONGEST));
    }
}
