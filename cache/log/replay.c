/*
 * Replay: opens the files that a log names, decides whether anybody else has changed them, and
 * queues its writes for the usual drain.
 *
 * The log knows each file's version from before the writes that are not done. If none of them was
 * on its way, another version is another client's doing. If some were, the change is taken for
 * theirs only if it came in time, left a size that they could have left, and one of them shows.
 * None need show if the drain went on from earlier writes without asking for the version.
 *
 * That proves nothing, since another client's change can hide behind theirs. So the bytes that the
 * replay then overwrites are kept, unless there is no other client, or the guest has had the file
 * open all along: a drain that had not been interrupted would have overwritten them too.
 */
#include "cache/log/scan.h"
#include "cache/walk.h"
#include "core/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SECTOR 512
#define CLOCK_TRIES 5 /* a slow one does not count */

static YIELDS int find_handle(struct cache *cache, const struct entry_log_file *entry,
                              struct fs_handle *out)
{
    struct wanted_file wanted = {&entry->cred, entry->path, entry->fileid, entry->key,
                                 entry->key_size};
    AUTO_FREE char *path = NULL;
    struct fs_entry found;

    *out = entry->handle;
    if (cache->layer.next->features & FS_LASTING_HANDLES)
        return 0;
    int result = log_locate(cache, &wanted, &found, &path);
    if (result == 0)
        *out = found.handle;
    return result;
}

/* A file that is gone gets a handle that no source gives, and nothing below. */
static YIELDS int reopen(struct cache *cache, struct scanned_file *scanned)
{
    const struct entry_log_file *entry = &scanned->entry;
    struct fs_cred cred = entry->cred;
    struct fs_attr attr = {.fileid = entry->fileid};
    struct fs_file *below = NULL;
    struct fs_handle handle;

    int result = find_handle(cache, entry, &handle);
    bool referenced = result == 0 && !(cache->layer.next->features & FS_LASTING_HANDLES);
    if (result == 0 && !cached_find(cache, &handle))
        result = log_open_below(cache, &cred, &handle, FS_WRITE, &attr, &below);
    if (!below && referenced)
        BELOW(cache, forget, &handle);
    if (result < 0 && !is_about_one_file(result))
        return result;
    if (!below) {
        attr = (struct fs_attr){.fileid = entry->fileid};
        handle = (struct fs_handle){.size = FS_HANDLE_MAX};
        random_bytes(handle.bytes, FS_HANDLE_MAX);
    }

    struct object *object = cached_get(cache, &handle);
    struct fs_file *file = scanned->file = cached_file_new(cache, &cred, object, FS_WRITE);
    file->below = below;
    file->path = must_strdup(entry->path);
    file->stranded = true;
    object->stranded++;
    object->forgets += below && referenced;
    object->id = entry->id;
    object->content.size = entry->key_size;
    memcpy(object->content.bytes, entry->key, entry->key_size);
    scanned->attr = attr;
    object->base = base_of(&attr);
    object->base_seen = ++cache->clock;
    return 0;
}

static bool any_sector_matches(const uint8_t *one, const uint8_t *another, size_t size)
{
    for (size_t at = 0; at < size; at += SECTOR) {
        if (!memcmp(one + at, another + at, MIN(size - at, SECTOR)))
            return true;
    }
    return false;
}

/* Returns 1 if the file shows any of the writes that were on their way, 0 if not, or an error. */
static YIELDS int shows_a_write(struct log *log, const struct scanned_file *scanned)
{
    struct cache *cache = log->cache;
    struct fs_cred cred = scanned->file->cred;
    uint8_t ours[CHUNK] BLOCK_ALIGNED, theirs[CHUNK];
    struct fs_file *file;
    struct fs_attr attr;

    ssize_t result =
        log_open_below(cache, &cred, &scanned->file->object->handle, FS_READ, &attr, &file);
    if (result < 0)
        return is_about_one_file((int)result) ? 0 : (int)result;
    list_for_each (struct record, record, &log->queue, link) {
        if (result || record->serial > scanned->entry.sending)
            break;
        if (record->file != scanned->file || record_read(log, record, ours) < 0)
            continue;
        result = BELOW(cache, read, file, &FS_BUF_FLAT(theirs, record->size), record->offset);
        if (result > 0)
            result = any_sector_matches(ours + record->offset % BLOCK, theirs, (size_t)result);
    }
    BELOW(cache, close, file);
    return (int)result;
}

static YIELDS bool came_in_time(const struct scanned_file *scanned)
{
    const struct source_clock *clock = &scanned->file->cache->source_clock;
    int64_t time = clock_nanoseconds(scanned->attr.ctime);

    if (!(scanned->entry.flags & LOG_FILE_HOST_CLOCK))
        return time <= scanned->entry.deadline;
    for (unsigned tries = 0; tries < CLOCK_TRIES && !clock->is_read; tries++)
        log_read_clock(scanned->file);
    return time - clock->lead <= scanned->entry.deadline;
}

/* Returns 1 if the file is as this share left it, 0 if not, or an error. */
static YIELDS int is_untouched(struct log *log, const struct scanned_file *scanned)
{
    const struct cache *cache = log->cache;
    const struct entry_log_file *entry = &scanned->entry;
    const struct object *object = scanned->file->object;
    const struct fs_attr *attr = &scanned->attr;

    if (object->base.version == entry->version ||
        ((entry->flags & LOG_FILE_RENAMES) && object->base.data_version == entry->data_version))
        return true;
    if (!entry->sending || attr->size < entry->size ||
        attr->size > MAX(entry->size, object->logged_end) || !came_in_time(scanned))
        return false;
    if (cache->options.exclusive || (cache->layer.next->features & FS_HAS_NO_OTHER_CLIENT))
        return true;
    int result = entry->sending <= log->done || (entry->flags & LOG_FILE_OUTDATED)
                     ? true
                     : shows_a_write(log, scanned);
    return result <= 0 || vault_in(cache->vault, VAULT_RESUMING)
               ? result
               : log_keep_replaced(log, scanned->file, entry->size);
}

static YIELDS int judge(struct log *log, const struct scanned_file *scanned)
{
    const struct entry_log_file *entry = &scanned->entry;
    struct fs_file *file = scanned->file;

    if (!file->below && (entry->flags & LOG_FILE_UNLINKED)) {
        log_void_writes(log, file->object, -ESTALE);
        return 0;
    }
    if (!file->below)
        return log_set_aside(log, file, "it is gone, or may no longer be written");
    int result = is_untouched(log, scanned);
    if (result == 0)
        return log_set_aside(log, file, "it was changed while writes to it were in the log");
    /* What was on its way may not be stable, so the source can still fall back to the old base. */
    if (entry->sending > log->done) {
        file->object->base = (struct base){entry->fileid,
                                           entry->size,
                                           entry->version,
                                           entry->data_version,
                                           file->object->base.unlinked,
                                           entry->flags & LOG_FILE_OUTDATED};
        file->object->sending = entry->sending;
        log->cache->last_rename =
            entry->flags & LOG_FILE_RENAMES ? ++log->cache->clock : log->cache->last_rename;
    }
    return MIN(result, 0);
}

static YIELDS int queue_writes(struct log *log, struct scan *scan, const char **path)
{
    log->tail = log->done = log->noted = log->settled = scan->done;
    for (size_t i = 0; i < scan->count; i++) {
        struct scanned_file *scanned = scan_file(scan, scan->writes[i].file);
        struct record record = scan_record(log, &scan->writes[i]);
        *path = scanned->entry.path;
        int result = scanned->file ? 0 : reopen(log->cache, scanned);
        if (result < 0)
            return result;
        record.file = scanned->file;
        if (record.segment)
            record.segment->users++;
        log_enqueue(log, &record);
        log->undrafted = NULL;
    }
    log->drafted = log->stable = log->sealed = log->tail;
    return 0;
}

static YIELDS int replay(struct log *log, struct scan *scan, struct error *error)
{
    struct health *health = log->cache->health;
    const char *path = "";

    int result = queue_writes(log, scan, &path);
    uint64_t bytes = health->cache.dirty_bytes;
    if (result == 0 && bytes)
        log_info("%s: replaying %ju bytes of writes from the write-back log", health->name,
                 (uintmax_t)bytes);
    list_for_each (struct scanned_file, scanned, &scan->files, order) {
        if (result == 0 && scanned->file) {
            path = scanned->entry.path;
            result = judge(log, scanned);
        }
    }
    if (result == 0) {
        path = "";
        log_start(log);
        result = log_drain(log, NULL);
    }
    if (result < 0)
        return error_set(
            error, result,
            "cannot replay the write-back log%s%.200s: %s; it stays in the cache until "
            "that is cured",
            *path ? " for " : "", path, strerror(-result));
    return 0;
}

static int refuse(const struct log *log, const char *share, const char *why, struct error *error)
{
    return error_set(
        error, -EROFS,
        "the cache holds writes that %.150s has not received, %s; to discard them, run "
        "'pvnfs cache drop --log %s' or start pvnfsd with --cache-discard-log %s",
        store_log_source(log->claim), why, share, share);
}

static YIELDS int check_may_replay(struct log *log, const char *share,
                                   const struct cache_source *source, struct error *error)
{
    if (strncmp(store_log_source(log->claim), source->name, LOG_SOURCE_MAX - 1) != 0)
        return refuse(log, share, "so serve that source once more", error);
    if (source->readonly)
        return refuse(log, share, "so serve it once without --readonly", error);
    int result = fs_check_writer(log->cache->layer.next);
    if (result == -EROFS)
        return refuse(log, share,
                      "and never will: another daemon has taken it over, or it was rolled back",
                      error);
    return result ? error_set(error, result, "cannot tell whether it may still write: %s",
                              strerror(-result))
                  : 0;
}

static int claim_log(struct cache *cache, const char *share, const struct cache_source *source,
                     struct error *error)
{
    AUTO_FREE struct lease *leases = NULL;
    size_t count;

    struct store_log *claim = store_log_open(cache->store, share, source->name, &leases, &count);
    if (!claim)
        return error_set(error, -EEXIST, "another share is using the write-back log of share %s",
                         share);
    cache->log = log_new(cache, claim, strcmp(share, cache->options.share) ? NULL : cache->vault);
    for (size_t i = 0; i < count; i++)
        log_add_segment(cache->log, &leases[i]);
    return 0;
}

/* A failure leaves cache->log set. */
static YIELDS int replay_log_of(struct cache *cache, const char *share,
                                const struct cache_source *source, struct error *error)
{
    struct scan scan;

    int result = claim_log(cache, share, source, error);
    if (result < 0)
        return result;
    struct log *log = cache->log;
    log->replaying = true;
    scan_log(log, &scan);
    /* Before any page that calls their writes stable. */
    if (scan.has_drafts)
        log_commit(log);
    if (scan.count && strcmp(share, cache->options.share) != 0)
        log_info("%s: takes over the write-back log of share %s, which had the same source",
                 cache->health->name, share);
    result =
        (scan.count ? check_may_replay(log, share, source, error) : 0) ?: replay(log, &scan, error);
    scan_free(&scan);
    if (result < 0) {
        cache->health->cache.lost_in_failed_replay |= cache->losses.count || cache->losses.unnamed;
        return result;
    }
    log->replaying = false;
    log_close(log);
    cache->log = NULL;
    return 0;
}

int log_open(struct cache *cache, const struct cache_source *source, struct error *error)
{
    /* A share that resumes has kept its name, and the next may be about to claim its own log. */
    bool takes_strays = !source->readonly && !vault_in(source->vault, VAULT_RESUMING);
    char former[LOG_SHARE_MAX] = "";
    int result = 0;

    cache->losses.unnamed = cache->health->cache.lost_in_failed_replay;
    while (!result && takes_strays && store_next_stray_log(cache->store, source->name, former)) {
        if (strcmp(former, cache->options.share) != 0)
            result = replay_log_of(cache, former, source, error);
    }
    result = result ?: replay_log_of(cache, cache->options.share, source, error);
    /* A new log, so that nothing torn in the old one can ever be taken for part of it. */
    result = result ?: claim_log(cache, cache->options.share, source, error);
    if (result == 0) {
        cache->health->cache.lost_in_failed_replay = false;
        cache->log->broken = cache->log->segment_count;
        log_start(cache->log);
    }
    return result;
}
