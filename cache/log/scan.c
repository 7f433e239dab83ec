/*
 * A write that is missing or does not match its sum was torn by a crash if no page says that it had
 * become stable. Nobody was promised it, or anything after it, so the log ends there. Otherwise it
 * has been damaged since: that is reported, and the rest still goes to the source.
 */
#include "cache/log/scan.h"

#include "core/log.h"

#include <stdlib.h>
#include <string.h>

struct scanned_file *scan_file(const struct scan *scan, uint64_t id)
{
    struct hash_link *link = hash_find(&scan->by_id, id, NULL);
    return link ? container_of(link, struct scanned_file, link) : NULL;
}

static void take_file(struct scan *scan, const struct entry_log_file *entry)
{
    struct scanned_file *file = scan_file(scan, entry->id);

    if (entry->handle.size > FS_HANDLE_MAX || entry->key_size > FS_HANDLE_MAX ||
        entry->cred.group_count > FS_GROUPS_MAX)
        return;
    if (!file) {
        file = must_calloc(1, sizeof(*file));
        hash_insert(&scan->by_id, &file->link, entry->id);
        list_append(&scan->files, &file->order);
    }
    file->entry = *entry;
    file->entry.path[LOG_PATH_MAX - 1] = '\0';
}

static void take_write(struct scan *scan, const struct entry_log_write *write)
{
    uint64_t previous = scan->count ? scan->writes[scan->count - 1].serial : 0;

    if (write->serial <= previous || write->serial > INT64_MAX || !write->size ||
        write->offset >= CACHE_OFFSET_LIMIT || write->size > CHUNK - write->offset % CHUNK ||
        !scan_file(scan, write->file))
        return;
    if (powerof2(scan->count))
        scan->writes = must_realloc(scan->writes, MAX(2 * scan->count, 1) * sizeof(*write));
    scan->writes[scan->count++] = *write;
}

static void take_page(struct scan *scan, const struct page *page)
{
    union {
        struct entry head;
        struct entry_log_file file;
        struct entry_log_write write;
    } entry;

    scan->stable = MAX(scan->stable, MIN(page->stable, INT64_MAX));
    scan->done = MAX(scan->done, MIN(page->done, INT64_MAX));
    for (size_t at = 0; page_next(page, &at, &entry, sizeof(entry));) {
        if (entry.head.kind == ENTRY_LOG_FILE)
            take_file(scan, &entry.file);
        else if (entry.head.kind == ENTRY_LOG_WRITE)
            take_write(scan, &entry.write);
    }
}

/* Any page may be damaged, so every block is tried that no page says is data. */
static YIELDS void take_segment(struct log *log, struct scan *scan, struct lease *lease)
{
    uint32_t blocks = store_segment_blocks(log->store), start = lease->segment * blocks;
    struct page window[CHUNK_BLOCKS];
    bool whole = false;

    for (uint32_t at = blocks - 2; at > lease->data_blocks; at--) {
        struct page *page = &window[at % CHUNK_BLOCKS];
        if (at == blocks - 2 || at % CHUNK_BLOCKS == CHUNK_BLOCKS - 1)
            whole = !store_read(log->store, window, start + at - at % CHUNK_BLOCKS, CHUNK_BLOCKS);
        if ((whole || !store_read(log->store, page, start + at, 1)) &&
            page_is_valid(log->store, lease, start + at, page)) {
            take_page(scan, page);
            lease->data_blocks = MAX(lease->data_blocks, page->data_blocks);
        }
    }
    lease->data_blocks = blocks - 2; /* nothing more is written here */
}

/* The device may have the first already. What they promised cannot have been torn. */
static void take_drafts(struct log *log, struct scan *scan)
{
    struct drafts *drafts = log->drafts;

    for (uint64_t number = drafts->first; number <= drafts->open; number++) {
        take_page(scan, draft(drafts, number));
        scan->has_drafts |= draft(drafts, number)->size || draft(drafts, number)->done;
    }
    scan->stable = MAX(scan->stable, MIN(drafts->promised, INT64_MAX));
    scan->done = MAX(scan->done, MIN(drafts->done, INT64_MAX));
    log->cache->losses.unnamed |= drafts->loss_count > LOSSES_NAMED;
    for (uint64_t i = 0; i < MIN(drafts->loss_count, LOSSES_NAMED); i++)
        log_note_replay_loss(log, drafts->losses[i]);
}

struct record scan_record(struct log *log, const struct entry_log_write *write)
{
    uint32_t blocks = store_segment_blocks(log->store);
    struct record record = {.serial = write->serial,
                            .offset = write->offset,
                            .sum = write->sum,
                            .block = write->block,
                            .size = write->size,
                            .after_barrier = write->after_barrier};

    list_for_each (struct log_segment, segment, &log->segments, link) {
        if (segment->lease.segment == write->block / blocks &&
            write->block % blocks + record_blocks(&record) < blocks) {
            record.segment = segment;
            break;
        }
    }
    return record;
}

static void report_gap(struct log *log, const struct scan *scan, uint64_t count)
{
    struct health *health = log->cache->health;

    log->cache->losses.unnamed = true;
    log->drafts->loss_count = LOSSES_NAMED + 1;
    list_for_each (struct scanned_file, file, &scan->files, order)
        log_error("%s: %s may lack writes that were synced", health->name,
                  cached_file_label(file->entry.path, file->entry.fileid).text);
    health_error(health,
                 "the write-back log is damaged: %ju writes are lost, with the names of their "
                 "files; the daemon's log lists the files that were being written",
                 (uintmax_t)count);
}

static YIELDS bool is_torn(struct log *log, const struct scan *scan,
                           const struct entry_log_write *write)
{
    const struct entry_log_file *file = &scan_file(scan, write->file)->entry;
    struct record record = scan_record(log, write);
    uint8_t blocks[CHUNK] BLOCK_ALIGNED;

    if (write->serial <= scan->stable || record_read(log, &record, blocks) == 0)
        return false;
    log_warn("%s: the write-back log ends with an incomplete write to %s at offset %ju, which is "
             "dropped; a crash leaves such writes if they were not yet synced",
             log->cache->health->name, cached_file_label(file->path, file->fileid).text,
             (uintmax_t)write->offset);
    return true;
}

void scan_log(struct log *log, struct scan *scan)
{
    *scan = (struct scan){0};
    list_init(&scan->files);
    list_for_each (struct log_segment, segment, &log->segments, link)
        take_segment(log, scan, &segment->lease);
    take_drafts(log, scan);

    uint64_t last = scan->done, lost = 0;
    size_t kept = 0;
    for (size_t i = 0; i < scan->count; i++) {
        struct entry_log_write write = scan->writes[i];
        if (write.serial <= last)
            continue;
        bool gap = write.serial != last + 1;
        if ((gap && write.serial - 1 > scan->stable) || is_torn(log, scan, &write))
            break;
        lost += write.serial - last - 1;
        write.after_barrier |= gap;
        last = write.serial;
        scan->writes[kept++] = write;
    }
    scan->count = kept;
    lost += scan->stable - MIN(last, scan->stable);
    if (lost)
        report_gap(log, scan, lost);
}

void scan_free(struct scan *scan)
{
    hash_clear(&scan->by_id, NULL);
    for (struct scanned_file *file; (file = list_pop(&scan->files, struct scanned_file, order));)
        free(file);
    free(scan->writes);
}
