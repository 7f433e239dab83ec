/*
 * Changes to data. A write goes into the log if the share writes back and the log will have it.
 * Everything else goes around the log: it waits for the writes that were logged before it.
 */
#include "cache/internal.h"
#include "cache/log/log.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

int cache_drain(struct cache *cache, const struct object *object)
{
    return cache->log ? log_drain(cache->log, object) : 0;
}

void direct_end(struct cache *cache, struct object *object)
{
    object->last_direct = object->last_change = ++cache->clock;
    if (!--object->direct)
        waitq_wake_all(&object->changed);
}

int direct_begin(struct cache *cache, struct object *object, bool after_all)
{
    object->direct++;
    while (object->appending)
        waitq_wait(&object->changed, "writes to be logged");
    int result = cache_drain(cache, after_all ? NULL : object);
    if (result < 0)
        direct_end(cache, object);
    else
        object->base_seen = 0;
    return result;
}

static YIELDS int begin_around_log(struct cache *cache, struct object *object, uint64_t reach,
                                   bool after_all)
{
    int result = direct_begin(cache, object, after_all);
    if (result == 0)
        cached_change_begin(cache, object, reach);
    return result;
}

static void end_around_log(struct cache *cache, struct object *object, struct fs_file *file)
{
    if (file && object->content.fixed)
        cached_rekey(file);
    object->unsynced = true;
    cached_change_end(cache, object);
    direct_end(cache, object);
}

/* A write on its way to the source. */
struct write {
    struct list link;
    uint64_t offset, end;
    bool overlapped; /* by another, so nobody knows which the source kept */
    struct span spans[SPANS_MAX];
    struct piece *pieces[SPANS_MAX];
    struct iovec iov[SPANS_MAX];
    unsigned count;
};

static void return_pieces(struct cache *cache, struct write *write)
{
    for (unsigned i = 0; i < write->count; i++) {
        if (write->pieces[i])
            piece_put(cache->store, write->pieces[i]);
        write->pieces[i] = NULL;
    }
}

/* The guest can change its buffer at any time, so the source must get the very copy that is kept.
 */
static bool copy_to_pieces(struct cache *cache, struct write *write, struct fs_buf *buf)
{
    if (cache->pieces_filling >= PIECES_PER_SHARE)
        return false;
    for (unsigned i = 0; i < write->count; i++) {
        if (!(write->pieces[i] = piece_borrow(cache->store))) {
            return_pieces(cache, write);
            return false;
        }
    }
    for (unsigned i = 0; i < write->count; i++) {
        const struct span *span = &write->spans[i];
        write->iov[i] = (struct iovec){write->pieces[i]->data + span->offset, span->size};
        fs_buf_get(buf, span->at, write->iov[i].iov_base, span->size);
    }
    return write->count;
}

static void keep_write(struct cache *cache, struct object *object, struct write *write)
{
    bool last = write->end >= MAX(object->size, object->reach);

    if (write->overlapped)
        return_pieces(cache, write);
    for (unsigned i = 0; i < write->count; i++) {
        const struct span *span = &write->spans[i];
        struct piece *piece = write->pieces[i];
        size_t end = span->offset + span->size;
        if (piece) {
            piece->first = howmany(span->offset, BLOCK);
            piece->end = last ? howmany(end, BLOCK) : end / BLOCK;
            piece->whole = !span->offset && (last || end == CHUNK);
            piece->duplicates = &cache->health->cache.deduplicated_bytes;
            memset(piece->data + end, 0, roundup(end, BLOCK) - end);
        }
        stream_overwrite(object->stream, span->chunk, span_mask(span), piece);
        write->pieces[i] = NULL;
    }
}

static YIELDS ssize_t write_through(struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                                    unsigned flags)
{
    struct cache *cache = file->cache;
    struct object *object = file->object;
    struct write write = {.offset = offset, .end = offset + buf->size};
    uint64_t errors = cache->health->errors;

    ssize_t count = begin_around_log(cache, object, write.end, true);
    if (count < 0)
        return count;
    list_for_each (struct write, other, &object->writes, link) {
        if (other->offset < write.end && write.offset < other->end)
            other->overlapped = write.overlapped = true;
    }
    list_append(&object->writes, &write.link);
    write.count =
        offset < CACHE_OFFSET_LIMIT ? split_into_spans(offset, buf->size, write.spans) : 0;
    bool copied = object->stream && copy_to_pieces(cache, &write, buf);
    struct fs_buf copy = {.iov = write.iov, .count = write.count, .size = buf->size};

    cache->pieces_filling += copied ? write.count : 0;
    count = BELOW(cache, write, file->below, copied ? &copy : buf, offset, flags);
    cache->pieces_filling -= copied ? write.count : 0;
    list_remove(&write.link);
    if (count != (ssize_t)(write.end - offset) || object->content.fixed)
        cached_discard(cache, object);
    else if (object->stream)
        keep_write(cache, object, &write);
    return_pieces(cache, &write);
    if (count > 0) {
        object->size = MAX(object->size, offset + (uint64_t)count);
        file->errors_seen = errors;
    }
    end_around_log(cache, object, file);
    return count;
}

/* Makes stable what went around the log. */
static YIELDS int sync_below(struct fs_file *file, unsigned flags)
{
    struct object *object = file->object;
    uint64_t start = ++file->cache->clock;

    int result = BELOW(file->cache, fsync, file->below, flags);
    if (result < 0)
        cached_discard(file->cache, object);
    else if (!object->direct && object->last_direct < start)
        object->unsynced = false;
    return result;
}

static bool may_log(const struct fs_file *file, size_t size, uint64_t offset)
{
    const struct cache *cache = file->cache;
    const struct object *object = file->object;
    return cache->log && !cache->holds && size && offset < CACHE_OFFSET_LIMIT - 2 * FS_IO_MAX &&
           object->stream && !object->content.fixed && !lock_in_doubt(file) &&
           log_accepts(cache->log);
}

/* Replay needs to know the file as it was before the logged writes, to see who else changed it. */
static YIELDS int learn_base(struct fs_file *file)
{
    struct cache *cache = file->cache;
    struct object *object = file->object;
    struct fs_attr attr;
    uint64_t start = ++cache->clock;

    int result = object->unsynced ? sync_below(file, 0) : 0;
    if (result < 0)
        log_report_loss(cache->log, object, result);
    if (result == 0)
        result = BELOW(cache, getattr, &file->cred, &object->handle, file->below, &attr);
    if (result == 0 && !object->direct && !object->base_seen && object->last_direct < start) {
        object->base = base_of(&attr);
        object->base_seen = start;
    }
    return result;
}

static YIELDS bool write_back(struct fs_file *file, struct fs_buf *buf, uint64_t offset)
{
    struct cache *cache = file->cache;
    struct object *object = file->object;

    while (may_log(file, buf->size, offset) && (object->direct || !object->base_seen)) {
        if (object->direct)
            waitq_wait(&object->changed, "another change to the file");
        else if (learn_base(file) < 0)
            return false;
    }
    if (!may_log(file, buf->size, offset))
        return false;
    object->appending++;
    cached_change_begin(cache, object, offset + buf->size);
    /* A hold that began during that wait has not seen this write. */
    bool logged = !cache->holds && log_append(cache->log, file, buf, offset) == 0;
    cached_change_end(cache, object);
    if (!--object->appending)
        waitq_wake_all(&object->changed);
    return logged;
}

ssize_t cache_write(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                    unsigned flags)
{
    if (!(file->access & FS_WRITE))
        return -EBADF;
    if (!write_back(file, buf, offset))
        return write_through(file, buf, offset, flags);
    int result = flags & FS_WRITE_STABLE ? cache_fsync(fs, file, FS_SYNC_DATA) : 0;
    return result < 0 ? result : (ssize_t)buf->size;
}

static int or_loss(struct fs_file *file, int result)
{
    bool lost = file->losses_seen != file->object->losses;
    file->losses_seen = file->object->losses;
    return result ?: lost ? file->object->loss : 0;
}

int cache_flush(struct fs *fs, struct fs_file *file)
{
    int result = cache_drain(file->cache, file->object);
    if (result == 0 && (result = NEXT(fs, flush, file->below)) < 0)
        cached_discard(file->cache, file->object);
    return or_loss(file, result);
}

int cache_fsync(struct fs *fs, struct fs_file *file, unsigned flags)
{
    struct cache *cache = file->cache;
    struct object *object = file->object;

    int result = cache->log ? log_sync(cache->log, !(flags & FS_SYNC_UNASKED)) : 0;
    if (result == 0 &&
        (!cache->log || !object->last_serial || object->unsynced || lock_in_doubt(file)))
        result = sync_below(file, flags);
    return or_loss(file, result);
}

int cache_syncfs(struct fs *fs)
{
    struct log *log = cache_of(fs)->log;
    return (log ? log_sync(log, true) : 0) ?: NEXT(fs, syncfs);
}

int cache_fallocate(struct fs *fs, struct fs_file *file, int mode, uint64_t offset, uint64_t length)
{
    struct cache *cache = file->cache;
    struct object *object = file->object;
    uint64_t end = mode & FALLOC_FL_KEEP_SIZE ? 0 : offset + length;
    bool erases = mode & ~FALLOC_FL_KEEP_SIZE;

    int result = begin_around_log(cache, object, end, erases);
    if (result < 0)
        return result;
    result = NEXT(fs, fallocate, file->below, mode, offset, length);
    if (result != -EOPNOTSUPP && (erases || result < 0))
        cached_discard(cache, object);
    if (result == 0)
        object->size = MAX(object->size, end);
    end_around_log(cache, object, file);
    return result;
}

int64_t cache_copy(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                   uint64_t to_offset, uint64_t length)
{
    struct cache *cache = to->cache;
    struct object *object = to->object;

    int64_t count = begin_around_log(cache, object, 0, true);
    if (count < 0)
        return count;
    count = NEXT(fs, copy, from->below, from_offset, to->below, to_offset, length);
    if (count != -EOPNOTSUPP)
        cached_discard(cache, object);
    if (count > 0)
        object->size = MAX(object->size, to_offset + (uint64_t)count);
    end_around_log(cache, object, to);
    return count;
}

static YIELDS int truncate_object(struct cache *cache, const struct fs_cred *cred,
                                  struct object *object, struct fs_file *file,
                                  const struct fs_change *change, struct fs_attr *out)
{
    int result = begin_around_log(cache, object, change->size, true);
    if (result < 0)
        return result;
    bool alone = object->changing == 1;
    uint64_t start = ++cache->clock;
    result = BELOW(cache, setattr, cred, &object->handle, file ? file->below : NULL, change, out);
    alone &= object->changing == 1 && object->last_change < start;
    if (result < 0 || !alone || change->size < object->size)
        cached_discard(cache, object);
    if (result == 0) {
        object->size = alone ? change->size : MAX(object->size, change->size);
        object->reach = alone ? 0 : object->reach;
        object->logged_end = MIN(object->logged_end, change->size);
    }
    /* Without a file to ask, a fixed content's new name is not known until the next open. */
    if (!file && object->content.fixed) {
        stream_leave(object->stream);
        object->stream = NULL;
        object->content = (struct fs_content){0};
    }
    end_around_log(cache, object, file);
    return result;
}

/* An exclusive share knows that the data is as it was, and keeps it under the new version. */
static YIELDS int change_attributes(struct cache *cache, const struct fs_cred *cred,
                                    struct object *object, struct fs_file *file,
                                    const struct fs_change *change, struct fs_attr *out)
{
    bool keeps = cache->options.exclusive && !object->content.fixed;

    int result = direct_begin(cache, object, false);
    if (result < 0)
        return result;
    if (keeps)
        cached_change_begin(cache, object, 0);
    result = BELOW(cache, setattr, cred, &object->handle, file ? file->below : NULL, change, out);
    object->unsynced = true;
    if (keeps)
        cached_change_end(cache, object);
    direct_end(cache, object);
    return result;
}

int cache_setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  struct fs_file *file, const struct fs_change *change, struct fs_attr *out)
{
    struct cache *cache = cache_of(fs);
    struct object *object = cached_get(cache, handle);
    struct fs_file *opened = NULL;
    bool truncates = change->set & FS_SET_SIZE;

    /* An exclusive share trusts versions at once, so it must withdraw the one that it has. */
    if (truncates && !object->opens && cache->options.exclusive)
        cached_file_open(cache, cred, handle, FS_WRITE, out, &opened);
    int result =
        (truncates ? truncate_object : change_attributes)(cache, cred, object, file, change, out);
    if (opened)
        fs->ops->close(fs, opened);
    cached_put(cache, object);
    return result;
}
