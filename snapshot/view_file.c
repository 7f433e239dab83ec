/* The data of a file in a snapshot. */
#include "snapshot/view.h"

#define CHANGED "was changed behind pvnfs's back"

/* The live file, which stays open while any read is using it. */
struct lease {
    struct plain plain;
    unsigned users;
};

struct view_file {
    struct views *views;
    struct node *node;
    struct lease *lease; /* NULL until a read needs it */
    struct coro_mutex opening;
};

static struct view_file *file_of(struct fs_file *file)
{
    return (struct view_file *)file;
}

int view_open(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
              unsigned access, struct fs_attr *out, struct fs_file **opened)
{
    struct views *views = views_of(fs);
    struct node *node = node_of(fs, handle);
    int result = CALL(fs, getattr, cred, handle, NULL, out);
    result = result ?: check_regular(out->mode);
    result = result
                 ?: access & FS_WRITE ? -EROFS
                                      : check_access(view_caller(views, cred), out, R_OK);
    if (result == 0 && refuses(views, node->too_new))
        result = -EIO;
    if (result < 0)
        return result;
    struct view_file *file = must_calloc(1, sizeof(*file));
    *file = (struct view_file){views, node};
    *opened = (struct fs_file *)file;
    return 0;
}

static YIELDS void lease_put(struct lease *lease)
{
    if (lease && !--lease->users) {
        plain_close(&lease->plain);
        free(lease);
    }
}

int view_close(struct fs *fs, struct fs_file *file)
{
    lease_put(file_of(file)->lease);
    free(file);
    return 0;
}

static YIELDS int open_live(struct view_file *file)
{
    struct lease *lease = must_calloc(1, sizeof(*lease));
    struct held *held = &lease->plain.held;
    lease->users = 1;
    int result = locate(file->views, file->node, held);
    if (result == 0 && !S_ISREG(held->entry.attr.mode))
        result = -ESTALE;
    result = result ?: plain_open(&lease->plain, held->fs, &held->entry.handle, FS_READ);
    if (result < 0)
        lease_put(lease);
    else
        file->lease = lease;
    return result;
}

static YIELDS int lease_get(struct view_file *file, struct lease **out)
{
    coro_mutex_lock(&file->opening, "a snapshot's file to open");
    int result = file->lease ? 0 : open_live(file);
    coro_mutex_unlock(&file->opening);
    *out = result == 0 ? file->lease : NULL;
    if (*out)
        (*out)->users++;
    return result;
}

/*
 * One that failed is not used again. Nor is one kept idle where that would keep the writer, which
 * may be another client, from using the file's name again.
 */
static YIELDS void lease_done(struct view_file *file, struct lease *lease, int64_t result)
{
    bool in_the_way = lease && lease->users == 2 && !file->node->full &&
                      (lease->plain.fs->features & FS_REMOVED_NAMES_LINGER);
    if (lease && (is_missing(result) || in_the_way) && file->lease == lease) {
        file->lease = NULL;
        lease->users--;
    }
    lease_put(lease);
}

/* How many of the bytes have the same source as the first. Returns that, or an error. */
static ssize_t trace_run(struct view_file *file, uint64_t offset, size_t size, struct trace *out)
{
    struct node *node = file->node;
    uint64_t chunk = offset / CHUNK_SIZE;
    int result = trace_object(file->views, node, node->facts.key, chunk, out);
    if (result < 0)
        return result;
    if (refuses(file->views, out->too_new) || (!out->live && out->kind == CHUNK_ABSENT))
        return -EIO;
    while (++chunk * CHUNK_SIZE < offset + size) {
        struct trace next;
        trace_object(file->views, node, node->facts.key, chunk, &next);
        if (next.live != out->live || next.kind != out->kind || next.home != out->home ||
            next.too_new != out->too_new)
            return (ssize_t)(chunk * CHUNK_SIZE - offset);
    }
    return (ssize_t)size;
}

static YIELDS ssize_t read_saved(struct view_file *file, uint64_t home, void *bytes, size_t size,
                                 uint64_t offset)
{
    struct pool *pool = &file->views->history->data;
    struct data_file *data = NULL;
    ssize_t result = pool_get(pool, home, file->node->facts.key, false, &data);
    result = result ?: plain_read(&data->plain, bytes, size, offset);
    pool_put(pool, data);
    if (result >= 0 && (size_t)result < size)
        return -EIO;
    return is_missing(result) ? views_catch_up(file->views, file->node) ?: result : result;
}

/* Returns how many bytes are good, which is 0 if the first has been saved meanwhile. */
static YIELDS ssize_t read_live(struct view_file *file, void *bytes, size_t size, uint64_t offset)
{
    struct views *views = file->views;
    struct fs_attr attr = {0};
    struct lease *lease;
    ssize_t got = lease_get(file, &lease) ?: plain_read(&lease->plain, bytes, size, offset);
    if (got >= 0 && views->history->suspects && !file->node->full)
        got = plain_attr(&lease->plain, &attr) ?: got;
    lease_done(file, lease, got);

    struct trace trace = {0};
    ssize_t run = views_catch_up(views, file->node) ?: trace_run(file, offset, size, &trace);
    if (run < 0 || !trace.live)
        return MIN(run, 0);
    if (got < 0)
        return got;
    return got < run || refuses(views, changed_at(file->views->history, &attr) > trace.limit) ? -EIO
                                                                                              : run;
}

static YIELDS ssize_t read_run(struct view_file *file, void *bytes, size_t size, uint64_t offset)
{
    struct trace trace = {0};
    ssize_t run = trace_run(file, offset, size, &trace);
    if (run < 0)
        return run;
    if (trace.live)
        return read_live(file, bytes, (size_t)run, offset);
    if (trace.kind == CHUNK_STORED)
        return read_saved(file, trace.home, bytes, (size_t)run, offset);
    memset(bytes, 0, (size_t)run);
    return run;
}

/* A file that cannot be found although its snapshot stands was removed behind the writer's back. */
static int64_t give_up(struct view_file *file, int64_t result)
{
    bool stands = file->node->full || first_delta(file->views, file->node);
    return is_missing(result) ? (stands ? -EIO : -ESTALE) : result;
}

/* The bytes pass through our own memory, so that newer ones never reach the caller's. */
ssize_t view_read(struct fs *fs, struct fs_file *opened, struct fs_buf *buf, uint64_t offset)
{
    struct view_file *file = file_of(opened);
    uint64_t end = file->node->facts.attr.size;
    size_t size = offset < end ? MIN(buf->size, end - offset) : 0;
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, size + 1);
    struct attempts attempts = {0};

    for (size_t done = 0; done < size;) {
        ssize_t run = read_run(file, bytes + done, size - done, offset + done);
        if (run < 0 && !try_again(file->views, &attempts, run))
            return give_up(file, run);
        done += (size_t)MAX(run, 0);
    }
    fs_buf_put(buf, 0, bytes, size);
    return (ssize_t)size;
}

static YIELDS int64_t seek_live(struct view_file *file, uint64_t offset, int whence)
{
    struct node *node = file->node;
    struct lease *lease;
    struct trace trace = {0};
    int64_t none = whence == SEEK_DATA ? (int64_t)FS_OFFSET_MAX : (int64_t)offset;
    int64_t result = trace_object(file->views, node, node->facts.key, NO_CHUNK, &trace);
    if (result < 0 || !trace.live)
        return result ?: none;

    struct fs_attr attr = {0};
    int64_t found = lease_get(file, &lease);
    found = found
                ?: seek_within(lease->plain.fs, lease->plain.file, node->facts.attr.size, offset,
                               whence);
    if (found >= 0)
        found = plain_attr(&lease->plain, &attr) ?: found;
    lease_done(file, lease, found);
    result = views_catch_up(file->views, node);
    result = result ?: trace_object(file->views, node, node->facts.key, NO_CHUNK, &trace);
    if (result < 0 || !trace.live)
        return result ?: none;
    return refuses(file->views,
                   trace.too_new || changed_at(file->views->history, &attr) > trace.limit)
               ? -EIO
               : found;
}

static YIELDS int64_t seek_layer(void *arg, int layer, uint64_t offset, int whence)
{
    struct view_file *file = arg;
    if (layer == 0)
        return seek_live(file, offset, whence);
    uint64_t chunk = offset / CHUNK_SIZE;
    uint64_t next = trace_next_chunk(file->views, file->node, chunk, true);
    if (whence == SEEK_DATA)
        return (int64_t)(next == NO_CHUNK ? FS_OFFSET_MAX : MAX(next * CHUNK_SIZE, offset));
    while (next == chunk)
        next = trace_next_chunk(file->views, file->node, ++chunk, true);
    return (int64_t)MIN(MAX(chunk * CHUNK_SIZE, offset), FS_OFFSET_MAX);
}

int64_t view_seek(struct fs *fs, struct fs_file *opened, uint64_t offset, int whence)
{
    struct view_file *file = file_of(opened);
    struct attempts attempts = {0};
    int64_t result;
    do
        result = seek_layers(seek_layer, file, file->node->facts.attr.size, offset, whence);
    while (try_again(file->views, &attempts, result));
    return give_up(file, result);
}

/* Each data file must reach to the end of the last chunk that it is said to hold. */
static YIELDS int check_saved(struct views *views, struct node *node)
{
    uint64_t key = node->facts.key;
    const struct delta *delta = first_delta(views, node);
    while (delta) {
        const struct object *object = delta_object(delta, key);
        uint64_t next = delta->newer && !delta_ignores(delta, key) ? delta->newer->label.id : 0;
        uint64_t end = 0;
        for (uint32_t i = 0; object && i < object->chunks.count; i++) {
            const struct chunk_group *group = &object->chunks.groups[i];
            uint64_t stored = group->held & ~group->zero;
            if (stored)
                end = (group->index + 1) * GROUP_CHUNKS - (uint64_t)__builtin_clzll(stored);
        }
        if (end) {
            struct fs_attr attr;
            end = MIN(end * CHUNK_SIZE, object->facts.attr.size);
            int result = pool_attr(&views->history->data, object->facts.home, key, &attr);
            if (result < 0 || attr.size < end)
                return result ?: -ENOENT;
        }
        delta = state_delta(&views->history->journal.state, next);
    }
    return 0;
}

static YIELDS int check_once(struct views *views, struct node *node, const char **why)
{
    bool suspects = views->history->suspects;
    struct trace trace = {0};
    HELD(live);

    int saved = check_saved(views, node), found = locate(views, node, &live);
    int result = views_catch_up(views, node);
    result = result ?: trace_object(views, node, node->facts.key, NO_CHUNK, &trace);
    if (result < 0)
        return result;
    *why = "has lost data that was saved in .pvnfs";
    if (saved < 0)
        return saved;
    for (uint64_t chunk = 0; !trace.live && chunk < chunks_in(node->facts.attr.size); chunk++) {
        if (trace_next_chunk(views, node, chunk, false) != chunk)
            return -EIO;
    }
    *why = WAS_REMOVED;
    if (trace.live && found < 0)
        return found;
    *why = CHANGED;
    trace.too_new |= trace.live && changed_at(views->history, &live.entry.attr) > trace.limit;
    return suspects && trace.too_new ? -EIO : 0;
}

int node_check(struct views *views, struct node *node, const char **why)
{
    struct attempts attempts = {0};
    int result = 0;
    *why = CHANGED;
    if (node->too_new && views->history->suspects)
        return -EIO;
    if (S_ISREG(node->facts.attr.mode)) {
        do
            result = check_once(views, node, why);
        while (try_again(views, &attempts, result));
    }
    return is_missing(result) ? -EIO : result;
}
