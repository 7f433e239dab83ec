/* The data of a clone's files. */
#include "snapshot/clone.h"

#include <fcntl.h>

/* What the open files of one object share. */
struct body {
    struct hash_link link;
    struct clone *clone;
    uint64_t key;
    unsigned users;
    struct coro_mutex opening, syncing;
    struct data_file *data;
    struct plain base;
    struct chunks fresh, being_synced; /* in the data file, and not yet in the journal */
    uint64_t losses;                   /* of writes that had been acknowledged */
    int loss;
    uint64_t blank_from; /* nothing has ever been written from here on; NEVER if unknown */
};

struct clone_file {
    struct body *body;
    struct fs_cred cred;
    unsigned access;
    uint64_t losses_told;
};

static struct clone_file *file_of(struct fs_file *file)
{
    return (struct clone_file *)file;
}

static struct body *find_body(const struct clone *clone, uint64_t key)
{
    struct hash_link *link = hash_find(&clone->bodies, key_hash(key), NULL);
    return link ? container_of(link, struct body, link) : NULL;
}

bool clone_is_open(const struct clone *clone, uint64_t key)
{
    return find_body(clone, key);
}

static struct body *body_get(struct clone *clone, uint64_t key)
{
    struct body *body = find_body(clone, key);
    if (!body) {
        struct node *node = base_node(clone, key);
        body = must_calloc(1, sizeof(*body));
        *body = (struct body){.clone = clone, .key = key, .blank_from = NEVER};
        if (node)
            node->references++;
        hash_insert(&clone->bodies, &body->link, key_hash(key));
    }
    body->users++;
    return body;
}

static YIELDS void body_put(struct body *body)
{
    struct clone *clone = body->clone;
    if (--body->users)
        return;
    hash_remove(&clone->bodies, &body->link);
    pool_put(&clone->data, body->data);
    plain_close(&body->base);
    clone_drop(clone, body->key);
    clone_reap(clone, body->key);
    chunks_clear(&body->fresh);
    free(body);
}

static bool is_garbage(const struct clone *clone, uint64_t key)
{
    const struct object *object = clone_object(clone, key);
    return clone->journal.claim && object && !object->facts.attr.nlink && !find_body(clone, key);
}

void clone_reap(struct clone *clone, uint64_t key)
{
    if (!is_garbage(clone, key))
        return;
    CHANGE(change, clone);
    const struct object *object = clone_object(clone, key);
    if (!is_garbage(clone, key) || journal_commit(&clone->journal, object->stamp) < 0)
        return;
    bool has_data = object->facts.flags & OBJECT_HAS_DATA;
    /* An object of the base stays on record, or a handle to it would find it there again. */
    struct facts husk = {key, .attr.mode = object->facts.attr.mode};
    record_forget(&change.records, clone->id, key);
    if (!(object->facts.flags & OBJECT_WHOLE))
        record_object(&change.records, clone->id, &husk);
    journal_add(&clone->journal, &change.records);
    if (has_data)
        pool_remove(&clone->data, clone->id, key);
}

static bool has_data(const struct body *body)
{
    const struct object *object = clone_object(body->clone, body->key);
    return object && (object->facts.flags & OBJECT_HAS_DATA);
}

static uint64_t limit_of(const struct body *body)
{
    const struct object *object = clone_object(body->clone, body->key);
    return object ? object->facts.limit : 0;
}

static bool owns(const struct body *body, uint64_t chunk)
{
    const struct object *object = clone_object(body->clone, body->key);
    return !object || chunk * CHUNK_SIZE >= object->facts.limit ||
           chunks_kind(&object->chunks, chunk) || chunks_kind(&body->fresh, chunk) ||
           chunks_kind(&body->being_synced, chunk);
}

static YIELDS int open_base(struct body *body)
{
    struct clone *clone = body->clone;
    const struct node *node = base_node(clone, body->key);
    if (body->base.file || !node)
        return node ? 0 : -ESTALE;
    struct fs_handle handle = node_handle(node);
    return plain_open(&body->base, clone->base.fs, &handle, FS_READ); /* which does not yield */
}

static YIELDS int set_data(const struct data_file *data, const struct fs_change *change)
{
    struct fs_attr attr;
    const struct plain *plain = &data->plain;
    return CALL(plain->fs, setattr, &keeper, &plain->held.entry.handle, plain->file, change, &attr);
}

static YIELDS int sync_data(const struct data_file *data, unsigned flags)
{
    return CALL(data->plain.fs, fsync, data->plain.file, flags);
}

static YIELDS int lower_limit(struct body *body, const struct data_file *data, uint64_t size)
{
    if (size >= limit_of(body))
        return 0;
    int result = sync_data(data, 0);
    CHANGE(change, body->clone);
    FACTS(facts);
    result = result ?: change_load(&change, body->key, &facts);
    if (result < 0)
        return result;
    facts.limit = MIN(facts.limit, size);
    change_store(&change, &facts);
    return change_commit(&change);
}

static YIELDS int start_data_file(struct body *body, const struct data_file *data)
{
    CHANGE(change, body->clone);
    FACTS(facts);
    int result = change_load(&change, body->key, &facts);
    struct fs_change times = {FS_SET_ATIME | FS_SET_MTIME, .atime = facts.attr.atime,
                              facts.attr.mtime};
    /* An attempt that a crash cut short may have left the file, but never with data in it. */
    result = result ?: plain_resize(&data->plain, facts.attr.size) ?: set_data(data, &times);
    result = result ?: sync_data(data, 0);
    if (result < 0)
        return result;
    facts.flags |= OBJECT_HAS_DATA;
    change_store(&change, &facts);
    return change_commit(&change);
}

static YIELDS int attach(struct body *body)
{
    struct clone *clone = body->clone;
    struct data_file *data = NULL;
    struct fs_attr attr;
    bool makes = !has_data(body);
    int result = pool_get(&clone->data, clone->id, body->key, makes, &data);
    if (result == 0 && makes)
        result = start_data_file(body, data);
    /* A crash can come between a truncation and its record. */
    else if (result == 0 && clone->journal.claim && limit_of(body))
        result = plain_attr(&data->plain, &attr) ?: lower_limit(body, data, attr.size);
    if (result < 0)
        pool_put(&clone->data, data);
    else
        body->data = data;
    return result == -ENOENT && clone->journal.claim ? -EIO : result;
}

static YIELDS int need_data(struct body *body)
{
    if (body->data)
        return 0;
    coro_mutex_lock(&body->opening, "a clone's data file");
    int result = body->data ? 0 : attach(body);
    coro_mutex_unlock(&body->opening);
    return result;
}

int change_data_file(struct clone *clone, uint64_t key, const struct fs_change *change)
{
    struct body *body = body_get(clone, key);
    GUARD(guard);
    int result = need_data(body);
    guard_range(&guard, &clone->guards, key, 0, GUARD_LAST_CHUNK);
    result = result ?: set_data(body->data, change);
    if (result == 0 && (change->set & FS_SET_SIZE))
        result = lower_limit(body, body->data, change->size);
    guard_leave(&guard);
    body_put(body);
    return result;
}

struct fs_file *clone_file_new(struct clone *clone, uint64_t key, const struct fs_cred *cred,
                               unsigned access)
{
    struct clone_file *file = must_calloc(1, sizeof(*file));
    struct body *body = body_get(clone, key);
    *file = (struct clone_file){body, *cred, access, body->losses};
    return (struct fs_file *)file;
}

void clone_file_mark_blank(struct fs_file *file)
{
    struct body *body = file_of(file)->body;
    if (body->users == 1)
        body->blank_from = 0;
}

unsigned clone_file_access(const struct fs_file *file)
{
    return ((const struct clone_file *)file)->access;
}

int clone_open_file(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    unsigned access, struct fs_attr *out, struct fs_file **file)
{
    struct clone *clone = clone_of(fs);
    unsigned wanted = (access & FS_READ ? R_OK : 0) | (access & FS_WRITE ? W_OK : 0);
    int result = access & FS_WRITE && !clone->journal.claim ? -EROFS : 0;
    result = result ?: CALL(fs, getattr, cred, handle, NULL, out) ?: check_regular(out->mode);
    result = result ?: check_access(clone_caller(clone, cred), out, wanted);
    if (result < 0)
        return result;
    const struct node *node = base_node(clone, clone_key(handle));
    if (node && !clone_object(clone, node->facts.key) &&
        refuses(views_of(clone->base.fs), node->too_new))
        return -EIO;
    *file = clone_file_new(clone, clone_key(handle), cred, access);
    return 0;
}

static YIELDS int sync_body(struct body *body, unsigned flags, bool just_flush)
{
    struct journal *journal = &body->clone->journal;
    if (!body->data || !journal->claim)
        return 0;
    coro_mutex_lock(&body->syncing, "a clone's file to become stable");
    body->being_synced = body->fresh;
    body->fresh = (struct chunks){0};
    const struct plain *plain = &body->data->plain;
    int result = just_flush && !body->being_synced.count ? CALL(plain->fs, flush, plain->file)
                                                         : sync_data(body->data, flags);
    /* If their data may be lost, the chunks go back to being the base's. */
    if (result < 0) {
        body->losses++;
        body->loss = result;
    } else {
        RECORDS(records);
        record_chunks(&records, body->clone->id, body->key, &body->being_synced);
        journal_add(journal, &records);
    }
    chunks_clear(&body->being_synced);
    coro_mutex_unlock(&body->syncing);
    return result ?: journal_commit(journal, clone_object(body->clone, body->key)->stamp);
}

static YIELDS int sync_file(struct clone_file *file, unsigned flags, bool just_flush)
{
    struct body *body = file->body;
    int result = sync_body(body, flags, just_flush);
    result = result ?: file->losses_told == body->losses ? 0 : body->loss;
    file->losses_told = body->losses;
    return result;
}

int clone_flush(struct fs *fs, struct fs_file *file)
{
    return sync_file(file_of(file), FS_SYNC_DATA, true);
}

int clone_fsync(struct fs *fs, struct fs_file *file, unsigned flags)
{
    return sync_file(file_of(file), flags, false);
}

int clone_close_file(struct fs *fs, struct fs_file *file)
{
    int result = file_of(file)->access & FS_WRITE ? clone_flush(fs, file) : 0;
    body_put(file_of(file)->body);
    free(file);
    return result;
}

int clone_syncfs(struct fs *fs)
{
    struct clone *clone = clone_of(fs);
    AUTO_FREE struct body **all = must_calloc(clone->bodies.count + 1, sizeof(struct body *));
    size_t count = 0;
    table_for_each (link, &clone->bodies) {
        struct body *body = container_of(link, struct body, link);
        if (body->fresh.count || body->being_synced.count)
            all[count++] = body_get(clone, body->key);
    }
    int result = 0;
    for (size_t i = 0; i < count; i++) {
        result = sync_body(all[i], 0, false) ?: result;
        body_put(all[i]);
    }
    if (clone->journal.claim)
        result = journal_commit(&clone->journal, clone->journal.state.serial) ?: result;
    return CALL(clone->store->backend, syncfs) ?: result;
}

/* Puts the base's bytes over the holes that were read in their place. */
static YIELDS int overlay(struct body *body, struct fs_buf *buf, uint64_t offset, uint64_t end,
                          uint32_t from_base)
{
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, buf->size + 1);
    for (uint64_t at = offset, stop; at < end; at = stop) {
        bool wanted = from_base & 1;
        for (stop = at; stop < end && (from_base & 1) == wanted; from_base >>= 1)
            stop = MIN((stop / CHUNK_SIZE + 1) * CHUNK_SIZE, end);
        if (!wanted)
            continue;
        ssize_t got = open_base(body) ?: plain_read(&body->base, bytes, stop - at, at);
        if (got != (ssize_t)(stop - at))
            return got < 0 ? (int)got : -EIO;
        fs_buf_put(buf, at - offset, bytes, stop - at);
    }
    return 0;
}

/* Programs such as journald make a large file and map it at once. Its zeros need not travel. */
static YIELDS ssize_t read_into_blank(struct body *body, struct fs_buf *buf, uint64_t offset)
{
    struct fs_attr attr;
    int result = plain_attr(&body->data->plain, &attr);
    if (result < 0 || offset >= attr.size)
        return result;

    size_t size = MIN(buf->size, attr.size - offset);
    size_t written = MIN(size, body->blank_from - MIN(offset, body->blank_from));
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, written + 1);
    ssize_t got = written ? plain_read(&body->data->plain, bytes, written, offset) : 0;
    if (got < 0)
        return got;
    fs_buf_put(buf, 0, bytes, (size_t)got);
    if ((size_t)got < written)
        return got;
    fs_buf_zero(buf, written, size - written);
    return (ssize_t)size;
}

ssize_t clone_read(struct fs *fs, struct fs_file *opened, struct fs_buf *buf, uint64_t offset)
{
    struct body *body = file_of(opened)->body;
    struct clone *clone = clone_of(fs);
    int result = file_of(opened)->access & FS_READ ? journal_catch_up(&clone->journal) : -EBADF;
    if (result == 0 && !has_data(body))
        return open_base(body) ?: CALL(body->base.fs, read, body->base.file, buf, offset);
    result = result ?: need_data(body);
    if (result < 0 || offset > FS_OFFSET_MAX)
        return result;
    if (offset + buf->size > body->blank_from && offset + buf->size - body->blank_from > CHUNK_SIZE)
        return read_into_blank(body, buf, offset);

    /* Decided first: a chunk that is copied during the read may still read as a hole. */
    uint64_t end = MIN(offset + buf->size, limit_of(body));
    uint32_t from_base = 0, all = 0;
    for (uint64_t i = 0; offset < end && offset / CHUNK_SIZE + i < chunks_in(end); i++) {
        from_base |= (uint32_t)!owns(body, offset / CHUNK_SIZE + i) << i;
        all |= 1U << i;
    }
    if (all && from_base == all && end == offset + buf->size && clone->journal.claim)
        return open_base(body) ?: CALL(body->base.fs, read, body->base.file, buf, offset);
    ssize_t got = CALL(body->data->plain.fs, read, body->data->plain.file, buf, offset);
    if (got <= 0 || !from_base)
        return got;
    return overlay(body, buf, offset, MIN(end, offset + (uint64_t)got), from_base) ?: got;
}

/* Copies a chunk from the base, unless the range covers all of it that the base has. */
static YIELDS int copy_up(struct body *body, uint64_t chunk, uint64_t offset, uint64_t end)
{
    uint64_t start = chunk * CHUNK_SIZE, stop = MIN(start + CHUNK_SIZE, limit_of(body));
    if (owns(body, chunk) || (offset <= start && end >= stop) || offset >= stop)
        return 0;
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, stop - start);
    ssize_t got = open_base(body) ?: plain_read(&body->base, bytes, stop - start, start);
    if (got != (ssize_t)(stop - start))
        return got < 0 ? (int)got : -EIO;
    int result = plain_write(&body->data->plain, bytes, stop - start, start, 0);
    if (result == 0)
        chunks_add(&body->fresh, chunk, CHUNK_STORED);
    return result;
}

/* Prepares to replace a range. Takes the guard, if the base shows anywhere in it. */
static YIELDS int before_change(struct clone_file *file, struct guard *guard, uint64_t offset,
                                uint64_t length)
{
    struct body *body = file->body;
    if (!(file->access & FS_WRITE))
        return -EBADF;
    if (offset > FS_OFFSET_MAX || length > FS_OFFSET_MAX - offset)
        return -EFBIG;
    int result = need_data(body) ?: clear_privileges(body->clone, &file->cred, body->key);
    uint64_t end = MIN(offset + length, limit_of(body));
    if (result < 0 || offset >= end)
        return result;

    uint64_t first = offset / CHUNK_SIZE, last = (end - 1) / CHUNK_SIZE, chunk = first;
    while (chunk <= last && owns(body, chunk))
        chunk++;
    if (chunk > last)
        return 0;
    guard_range(guard, &body->clone->guards, body->key, first, last);
    return copy_up(body, first, offset, end) ?: copy_up(body, last, offset, end);
}

/* Returns where the change now shows up to: a chunk that it filled only in part is not taken. */
static uint64_t after_change(struct body *body, uint64_t offset, uint64_t end)
{
    uint64_t limit = limit_of(body);
    for (uint64_t at = offset; at < MIN(end, limit); at = (at / CHUNK_SIZE + 1) * CHUNK_SIZE) {
        if (owns(body, at / CHUNK_SIZE))
            continue;
        if (at % CHUNK_SIZE || end < MIN(at + CHUNK_SIZE, limit))
            return at;
        chunks_add(&body->fresh, at / CHUNK_SIZE, CHUNK_STORED);
    }
    return end;
}

ssize_t clone_write(struct fs *fs, struct fs_file *opened, struct fs_buf *buf, uint64_t offset,
                    unsigned flags)
{
    struct body *body = file_of(opened)->body;
    GUARD(guard);
    ssize_t written = before_change(file_of(opened), &guard, offset, buf->size);
    if (written == 0)
        body->blank_from = MAX(body->blank_from, offset + buf->size);
    written =
        written ?: CALL(body->data->plain.fs, write, body->data->plain.file, buf, offset, flags);
    if (written <= 0)
        return written;
    if (guard.held)
        written = (ssize_t)(after_change(body, offset, offset + (uint64_t)written) - offset);
    guard_leave(&guard);
    if (!written)
        return -ENOSPC;
    bool is_noted = !body->fresh.count && !body->being_synced.count &&
                    clone_object(body->clone, body->key)->stamp <= body->clone->journal.stable;
    return flags & FS_WRITE_STABLE && !is_noted ? clone_fsync(fs, opened, true) ?: written
                                                : written;
}

int clone_fallocate(struct fs *fs, struct fs_file *opened, int mode, uint64_t offset,
                    uint64_t length)
{
    struct body *body = file_of(opened)->body;
    bool zeroes = mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE);
    if (mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
        return -EOPNOTSUPP;
    GUARD(guard);
    int result = before_change(file_of(opened), &guard, offset, zeroes ? length : 0);
    result =
        result
            ?: CALL(body->data->plain.fs, fallocate, body->data->plain.file, mode, offset, length);
    if (result == 0 && guard.held)
        after_change(body, offset, offset + length);
    return result;
}

static YIELDS int64_t seek_layer(void *arg, int layer, uint64_t offset, int whence)
{
    struct body *body = arg;
    if (layer == 0)
        return seek_within(body->data->plain.fs, body->data->plain.file, FS_OFFSET_MAX, offset,
                           whence);
    if (offset >= limit_of(body))
        return whence == SEEK_DATA ? (int64_t)FS_OFFSET_MAX : (int64_t)offset;
    return open_base(body)
               ?: seek_within(body->base.fs, body->base.file, limit_of(body), offset, whence);
}

int64_t clone_seek(struct fs *fs, struct fs_file *opened, uint64_t offset, int whence)
{
    struct body *body = file_of(opened)->body;
    struct fs_attr attr;
    int result = journal_catch_up(&clone_of(fs)->journal);
    if (result == 0 && !has_data(body))
        return open_base(body) ?: CALL(body->base.fs, seek, body->base.file, offset, whence);
    result = result ?: need_data(body) ?: plain_attr(&body->data->plain, &attr);
    return result ?: seek_layers(seek_layer, body, attr.size, offset, whence);
}
