/* Sends a run of records to the source, many at once, and neighbours as one write. */
#include "cache/log/internal.h"

#include <errno.h>
#include <string.h>

#define LANES 64
#define RUN_RECORDS 32
#define RUN_BLOCKS 32 /* on a coroutine's stack */

struct lane {
    struct list link;
    struct record *records[RUN_RECORDS];
    unsigned count;
    const struct object *object;
    uint64_t offset, end;
};

struct sender {
    struct sending *sending;
    struct record *next;
    struct list busy; /* lanes, in the order of their records */
    struct waitq freed;
    int result;
};

static void advance(struct sender *sender)
{
    struct list *next = sender->next->link.next;
    sender->next = container_of(next, struct record, link);
    if (next == &sender->sending->log->queue || sender->next->serial > sender->sending->last)
        sender->next = NULL;
}

/* One that a later record of the same batch covers need not go at all. */
static struct record *peek(struct sender *sender)
{
    const struct sending *sending = sender->sending;

    for (const struct record *record; (record = sender->next); advance(sender)) {
        bool covered = record->covered_by && record->covered_by <= sending->last;
        if (!record->is_void && !covered &&
            (!sending->only || record->file->object == sending->only))
            break;
    }
    return sender->next;
}

static bool take_run(struct sender *sender, struct lane *lane)
{
    struct record *record = peek(sender);
    unsigned blocks = 0;

    if (!record || sender->result)
        return false;
    lane->count = 0;
    lane->object = record->file->object;
    lane->offset = lane->end = record->offset;
    for (const struct fs_file *file = record->file;
         record && record->file == file && record->offset == lane->end &&
         lane->count < RUN_RECORDS && (blocks += record_blocks(record)) <= RUN_BLOCKS;
         record = peek(sender)) {
        lane->records[lane->count++] = record;
        lane->end += record->size;
        advance(sender);
    }
    return true;
}

static bool must_wait(const struct sender *sender, const struct lane *lane)
{
    list_for_each (struct lane, earlier, &sender->busy, link) {
        if (earlier == lane)
            break;
        if (earlier->object == lane->object && earlier->offset < lane->end &&
            lane->offset < earlier->end)
            return true;
    }
    return false;
}

static void report_damage(struct log *log, struct record *record)
{
    struct object *object = record->file->object;

    health_error(log->cache->health,
                 "write-back data for %s is damaged in the cache: %u bytes at offset %ju are lost",
                 cached_file_label(cached_file_path(record->file), object->base.fileid).text,
                 record->size, (uintmax_t)record->offset);
    record->is_void = true;
    log_report_loss(log, object, -EIO);
}

static YIELDS int write_out(struct sending *sending, struct fs_file *file, struct fs_buf *buf,
                            uint64_t offset)
{
    while (buf->size) {
        size_t size = buf->size;
        ssize_t count = BELOW(file->cache, write, sending->elsewhere ?: file->below, buf, offset,
                              sending->stable ? FS_WRITE_STABLE : 0);
        if (count <= 0) {
            sending->failed = sending->failed ?: file;
            return count < 0 ? (int)count : -EIO;
        }
        offset += (uint64_t)count;
        fs_buf_narrow(buf, (size_t)count, size - (size_t)count);
    }
    return 0;
}

static YIELDS int send_run(struct sending *sending, const struct lane *lane)
{
    uint8_t data[RUN_BLOCKS * BLOCK] BLOCK_ALIGNED, *at = data;
    struct iovec iov[RUN_RECORDS];
    int result = 0;

    for (unsigned i = 0; i < lane->count && !result;) {
        struct fs_buf buf = {.iov = iov};
        const struct record *first = lane->records[i];
        for (bool sound = true; i < lane->count && sound; i++) {
            struct record *record = lane->records[i];
            if (!(sound = record_read(sending->log, record, at) == 0)) {
                report_damage(sending->log, record);
                continue;
            }
            iov[buf.count++] = (struct iovec){at + record->offset % BLOCK, record->size};
            buf.size += record->size;
            at += record_blocks(record) * BLOCK;
        }
        result = write_out(sending, first->file, &buf, first->offset);
    }
    return result;
}

static YIELDS void run_lane(void *arg)
{
    struct sender *sender = arg;
    struct lane lane;

    while (take_run(sender, &lane)) {
        list_append(&sender->busy, &lane.link);
        while (must_wait(sender, &lane))
            waitq_wait(&sender->freed, "an earlier write to the same bytes");
        int result = sender->result ?: send_run(sender->sending, &lane);
        sender->result = sender->result ?: result;
        list_remove(&lane.link);
        waitq_wake_all(&sender->freed);
    }
}

int log_send(struct sending *sending)
{
    struct sender sender = {.sending = sending, .next = sending->first};
    struct coro_group lanes = {0};

    list_init(&sender.busy);
    for (uint64_t i = 0; i < MIN(sending->last - sending->first->serial + 1, LANES); i++)
        coro_group_spawn(&lanes, run_lane, &sender);
    coro_group_wait(&lanes, "the source to take logged writes");
    return sender.result;
}
