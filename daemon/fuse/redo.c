#include "backend/write_pool.h"
#include "core/timer.h"
#include "daemon/fuse/internal.h"

#include <stdlib.h>

#define POOL_SIZE (16 * MIB)
/* The longer a copy is kept, the likelier that writing it again undoes another client's write. */
#define DELAY (3 * SECOND)

enum {
    LISTS = 64,
    AT_ONCE = 32,
};

/* Its header in the pool. To a later process, the first two members mean nothing. */
struct copy {
    struct list link;
    struct open_file *file;
    uint64_t file_id; /* 0 unless it is kept */
    uint64_t offset, sequence, size;
};

VAULT_RECORD(struct copy, 56);

struct redo {
    struct session *session;
    struct write_pool pool;
    struct list lists[LISTS]; /* by node, oldest first */
    uint64_t sequence;
    struct waitq room;
    struct coro_group syncer;
    struct timer tick;
    bool noted_since_tick;
};

static struct list *list_of(struct redo *redo, const struct node *node)
{
    return &redo->lists[(uint32_t)node->id % LISTS];
}

static struct copy *oldest_of(struct redo *redo, const struct node *node)
{
    list_for_each (struct copy, copy, list_of(redo, node), link) {
        if (copy->file->node == node)
            return copy;
    }
    return NULL;
}

uint64_t redo_mark(const struct session *session)
{
    return session->redo ? session->redo->sequence : 0;
}

void redo_confirm(struct session *session, const struct node *node, uint64_t mark)
{
    struct redo *redo = session->redo;
    if (!redo)
        return;
    list_for_each_safe (struct copy, copy, list_of(redo, node), link) {
        if (copy->sequence > mark)
            break;
        if (copy->file->node != node)
            continue;
        copy->file_id = 0;
        vault_order();
        list_remove(&copy->link);
        write_pool_give(&redo->pool, copy, copy->size);
    }
    waitq_wake_all(&redo->room);
}

static void note_loss(struct session *session, struct open_file *file, int result)
{
    if (result >= 0)
        return;
    file->lost_write = result;
    record_file(session, file);
}

void redo_sync(struct session *session, const struct node *node)
{
    const struct copy *oldest = session->redo ? oldest_of(session->redo, node) : NULL;
    if (!oldest)
        return;
    struct open_file *file = oldest->file;
    uint64_t mark = redo_mark(session);

    file->users++;
    note_loss(session, file, FS(session, fsync, file->file, FS_SYNC_DATA | FS_SYNC_UNASKED));
    redo_confirm(session, file->node, mark);
    put_file(file);
}

static YIELDS void sync_all(void *arg)
{
    struct redo *redo = arg;

    do {
        uint64_t mark = redo->sequence;
        for (struct list *list = redo->lists; list < redo->lists + LISTS; list++) {
            for (const struct copy *copy;
                 (copy = list_first(list, struct copy, link)) && copy->sequence <= mark;)
                redo_sync(redo->session, copy->file->node);
        }
    } while (redo->pool.used >= redo->pool.pages / 2);
}

static void sync_in_background(struct redo *redo)
{
    if (!redo->syncer.running)
        coro_group_spawn(&redo->syncer, sync_all, redo);
}

static void tick(struct timer *timer)
{
    struct redo *redo = container_of(timer, struct redo, tick);

    if (!redo->pool.used && !redo->noted_since_tick) {
        write_pool_trim(&redo->pool);
        return;
    }
    redo->noted_since_tick = false;
    sync_in_background(redo);
    timer_start(timer, now_ns() + DELAY);
}

static void keep(struct redo *redo, struct copy *copy, struct open_file *file)
{
    copy->file = file;
    list_append(list_of(redo, file->node), &copy->link);
    vault_grow(redo->session->vault, VAULT_REDO, redo->pool.mapped);
    copy->file_id = file->id;
}

void redo_note(struct session *session, struct open_file *file, const struct fs_buf *data,
               uint64_t offset, size_t size, bool stable)
{
    struct redo *redo = session->redo;
    struct copy *copy;

    /* Even a stable write is kept if older ones are, which would otherwise land on top of it. */
    if (!redo || (stable && !oldest_of(redo, file->node)))
        return;
    for (;;) {
        if (!fs_defers(session->fs, file->file)) {
            redo_confirm(session, file->node, redo->sequence);
            return;
        }
        if ((copy = write_pool_take(&redo->pool, size)))
            break;
        sync_in_background(redo);
        waitq_wait(&redo->room, "earlier writes to be synced");
    }
    *copy = (struct copy){.offset = offset, .sequence = ++redo->sequence, .size = size};
    write_pool_copy_in(&redo->pool, copy, data, size);
    keep(redo, copy, file);

    redo->noted_since_tick = true;
    if (!timer_running(&redo->tick))
        timer_start(&redo->tick, now_ns() + DELAY);
    if (redo->pool.used >= redo->pool.pages / 2)
        sync_in_background(redo);
}

void redo_open(struct session *session)
{
    struct vault *vault = session->vault;

    /* The options may have changed since the last process left copies. */
    if (!vault_lasts(vault) ||
        (!(session->fs->features & FS_DEFERS_WRITES) && !vault_size(vault, VAULT_REDO)))
        return;
    struct redo *redo = session->redo = must_calloc(1, sizeof(*redo));
    redo->session = session;
    redo->tick.fire = tick;
    for (size_t i = 0; i < LISTS; i++)
        list_init(&redo->lists[i]);
    if (!write_pool_init(&redo->pool, POOL_SIZE, sizeof(struct copy), vault, VAULT_REDO))
        log_fatal("out of address space");
}

void redo_stop(struct session *session)
{
    struct redo *redo = session->redo;
    if (!redo)
        return;
    timer_stop(&redo->tick);
    coro_group_wait(&redo->syncer, "writes to be synced");
    sync_all(redo);
}

void redo_close(struct session *session)
{
    if (session->redo) {
        redo_stop(session);
        write_pool_destroy(&session->redo->pool);
        free(session->redo);
        session->redo = NULL;
    }
    vault_clear(session->vault, VAULT_REDO, VAULT_REDO);
}

/* --- In the next process --- */

struct rewrite {
    struct redo *redo;
    struct copy *copy;
};

static YIELDS void write_again(void *arg)
{
    const struct rewrite *rewrite = arg;
    struct session *session = rewrite->redo->session;
    const struct copy *copy = rewrite->copy;
    struct iovec iov[WRITE_POOL_SEGMENTS];
    struct fs_buf data = write_pool_view(&rewrite->redo->pool, copy, 0, copy->size, iov);

    ssize_t count = FS(session, write, copy->file->file, &data, copy->offset, 0);
    note_loss(session, copy->file, count < 0 ? (int)count : (size_t)count < copy->size ? -EIO : 0);
}

static bool overlap(const struct copy *a, const struct copy *b)
{
    return a->file->node == b->file->node && a->offset < b->offset + b->size &&
           b->offset < a->offset + a->size;
}

/* Writes the first of `copies` side by side, as far as they do not overlap. Returns how many. */
static YIELDS size_t write_batch(struct redo *redo, struct copy **copies, size_t count)
{
    struct rewrite batch[AT_ONCE];
    struct coro_group group = {0};
    size_t size = 0;

    for (; size < MIN(count, AT_ONCE); size++) {
        size_t before = 0;
        while (before < size && !overlap(copies[before], copies[size]))
            before++;
        if (before < size)
            break;
        batch[size] = (struct rewrite){redo, copies[size]};
        coro_group_spawn(&group, write_again, &batch[size]);
    }
    coro_group_wait(&group, "writes to be made again");
    return size;
}

static int by_sequence(const void *a, const void *b)
{
    uint64_t first = (*(struct copy *const *)a)->sequence;
    uint64_t second = (*(struct copy *const *)b)->sequence;
    return (first > second) - (first < second);
}

static bool is_usable(struct redo *redo, struct copy *copy)
{
    struct open_file *file = copy->file = files_find(&redo->session->files, copy->file_id);

    if (!file || file->broken || file->directory || !(file->access & FS_WRITE))
        return false;
    if (copy->size <= FS_IO_MAX && copy->offset <= FS_OFFSET_MAX - copy->size &&
        write_pool_retake(&redo->pool, copy, copy->size))
        return true;
    note_loss(redo->session, file, -EIO);
    return false;
}

void redo_resume(struct session *session)
{
    struct redo *redo = session->redo;
    if (!redo || !vault_size(session->vault, VAULT_REDO))
        return;
    struct copy *headers = (struct copy *)redo->pool.headers;
    AUTO_FREE struct copy **copies = must_calloc(redo->pool.pages, sizeof(struct copy *));
    size_t count = 0;

    for (struct copy *copy = headers; copy < headers + redo->pool.pages; copy++) {
        if (copy->file_id && is_usable(redo, copy))
            copies[count++] = copy;
        else
            copy->file_id = 0;
    }
    qsort(copies, count, sizeof(struct copy *), by_sequence);
    for (size_t i = 0; i < count; i++) {
        redo->sequence = copies[i]->sequence;
        keep(redo, copies[i], copies[i]->file);
    }
    for (size_t done = 0; done < count;)
        done += write_batch(redo, copies + done, count - done);
    timer_start(&redo->tick, now_ns());
}
