/* The pages that describe a log's records: drafting them, and making them stable on the device. */
#include "cache/log/internal.h"
#include "core/timer.h"

#include <errno.h>
#include <string.h>

#define SEAL_DELAY (100 * MILLISECOND)

static struct page *open_draft(const struct log *log)
{
    return draft(log->drafts, log->drafts->open);
}

static bool add_file_entry(struct log *log, struct fs_file *file)
{
    const struct cache *cache = log->cache;
    struct object *object = file->object;
    bool renames = cache->renames || cache->last_rename > object->base_seen;
    struct entry_log_file entry = {
        .flags = (renames ? LOG_FILE_RENAMES : 0) |
                 (object->base.unlinked ? LOG_FILE_UNLINKED : 0) |
                 (object->base.outdated ? LOG_FILE_OUTDATED : 0) |
                 (object->by_host_clock ? LOG_FILE_HOST_CLOCK : 0),
        .id = object->id,
        .fileid = object->base.fileid,
        .size = object->base.size,
        .version = object->base.version,
        .data_version = object->base.data_version,
        .sending = object->sending,
        .deadline = object->sending_deadline,
        .cred = file->cred,
        .handle.size = object->handle.size,
        .key_size = object->content.size,
    };
    size_t length = strnlen(cached_file_path(file), LOG_PATH_MAX - 1);

    memcpy(entry.handle.bytes, object->handle.bytes, object->handle.size);
    memcpy(entry.key, object->content.bytes, object->content.size);
    memcpy(entry.path, cached_file_path(file), length);
    entry.head = (struct entry){ENTRY_LOG_FILE, offsetof(struct entry_log_file, path[length])};
    if (!page_add(open_draft(log), &entry.head))
        return false;
    list_remove(&object->news);
    return true;
}

/* The file's entry stays true while this draft is open, since no record in it can be done. */
static bool add_write_entry(struct log *log, const struct record *record)
{
    struct object *object = record->file->object;
    struct entry_log_write entry = {{ENTRY_LOG_WRITE, sizeof(entry)},
                                    record->block,
                                    record->serial,
                                    object->id,
                                    record->offset,
                                    record->sum,
                                    record->size,
                                    record->after_barrier};

    if (object->drafted_in != log->drafts->open + 1 && !add_file_entry(log, record->file))
        return false;
    object->drafted_in = log->drafts->open + 1;
    return page_add(open_draft(log), &entry.head);
}

void log_pass_undrafted(struct log *log)
{
    struct list *next = log->undrafted->link.next;
    log->drafted = log->undrafted->serial;
    log->undrafted = next == &log->queue ? NULL : container_of(next, struct record, link);
}

void log_draft_records(struct log *log)
{
    while (log->undrafted && !log->broken) {
        if (add_write_entry(log, log->undrafted)) {
            log_pass_undrafted(log);
            vault_order();
            log->drafts->promised = log->drafted;
        } else if (!drafts_turn(log->drafts)) {
            return;
        }
    }
}

/* The mark `done` waits for the news, which say how the files looked when it moved. */
static bool draft_news(struct log *log)
{
    for (struct object *object; (object = list_first(&log->news, struct object, news));) {
        if (!add_file_entry(log, object->news_from) && !drafts_turn(log->drafts))
            return false;
    }
    vault_order();
    if (log->noted < log->done)
        open_draft(log)->done = log->done;
    return true;
}

void log_add_news(struct log *log, struct fs_file *file)
{
    if (log->broken)
        return;
    file->object->news_from = file;
    list_remove(&file->object->news);
    list_append(&log->news, &file->object->news);
}

/* Writes the oldest draft, which the vault keeps until the device has it. */
static YIELDS int write_page(struct log *log)
{
    struct drafts *drafts = log->drafts;
    struct log_segment *segment;

    int result = log->broken ? -EIO : log_find_room(log, 1, true, &segment);
    if (result < 0 || log->broken)
        return log_break(log, result ?: -EIO);
    if (drafts->first == drafts->open)
        drafts_turn(drafts);
    uint64_t number = drafts->first;
    struct page page = *draft(drafts, number);
    page.stable = log->sealed = log->stable;
    page.done = log->noted = MAX(log->noted, page.done);
    segment->users++;
    result =
        page_write(log->store, &segment->lease, lease_page(log->store, &segment->lease), &page);
    segment->users--;
    if (result < 0)
        return log_break(log, result);
    if (!log->broken) /* or the drafts may have been forgotten meanwhile */
        drafts->done = MAX(drafts->done, page.done);
    drafts->first = MAX(drafts->first, number + 1);
    log_draft_records(log);
    return 0;
}

int log_write_full_drafts(struct log *log)
{
    uint64_t serial = log->tail, open = log->drafts->open;
    int result = 0;

    if (log->drafted >= serial && (log->paging.held || log->drafts->first == open))
        return 0;
    coro_mutex_lock(&log->paging, "the write-back log");
    while (!result && (log->drafted < serial || log->drafts->first < open))
        result = write_page(log);
    coro_mutex_unlock(&log->paging);
    return log->drafted < serial ? result : 0;
}

/* Returns with `*last` the last serial that the device has a page for. */
static YIELDS int write_all_drafts(struct log *log, uint64_t *last)
{
    int result = 0;

    for (uint64_t tail = log->tail; !result && (log->drafted < tail || !draft_news(log));)
        result = write_page(log);
    *last = log->drafted;
    const struct page *open = open_draft(log);
    for (uint64_t end = log->drafts->open + (open->size || open->done > log->noted);
         !result && log->drafts->first < end;)
        result = write_page(log);
    return result;
}

/* Whoever has the mutex takes along the records of all who wait for it. */
static YIELDS int commit(struct log *log, uint64_t serial, bool with_news)
{
    int result = 0;

    coro_mutex_lock(&log->paging, "the write-back log");
    if (log->stable < serial || with_news) {
        uint64_t last = 0;
        result = log->broken ? -EIO : write_all_drafts(log, &last);
        result = result ?: log->broken ? -EIO : store_flush(log->store);
        if (result < 0)
            log_break(log, result);
        else
            log->stable = last;
        waitq_wake_all(&log->unsealed);
    }
    coro_mutex_unlock(&log->paging);
    return result;
}

int log_commit(struct log *log)
{
    return commit(log, log->tail, true);
}

int log_sync(struct log *log, bool with_barrier)
{
    log->barrier_due |= with_barrier;
    int result = log->tail > MAX(log->stable, log->settled) ? commit(log, log->tail, false) : 0;
    /* After a takeover, say, the log is no longer a way to the source. */
    return result < 0 || log->refused ? log_drain(log, NULL) : 0;
}

/* Only a later page can show that the last one was once whole, and so is damaged and not torn. */
void log_run_sealer(void *arg)
{
    struct log *log = arg;

    while (!log->closing) {
        if (log->broken || log->stable <= MAX(log->sealed, log->done)) {
            waitq_wait(&log->unsealed, "a sync");
            continue;
        }
        uint64_t stable = log->stable;
        for (uint64_t end = now_ns() + SEAL_DELAY; !log->closing && now_ns() < end;)
            waitq_wait_until(&log->work, end, "the next page");
        coro_mutex_lock(&log->paging, "the write-back log");
        if (stable > MAX(log->sealed, log->done) && write_page(log) == 0)
            store_flush(log->store);
        coro_mutex_unlock(&log->paging);
    }
}
