/*
 * Saving an object's old facts and data.
 *
 * To notice changes by other clients, a saved file is "settled" once we have finished changing it:
 * its ctime is recorded, and a later one is somebody else's. It is unsettled before our next
 * change.
 */
#include "snapshot/live.h"

#define BATCH_CHUNKS (FS_IO_MAX / CHUNK_SIZE)
#define PENDING_MAX (256 * KIB)

static struct journal *journal_of(struct live *live)
{
    return &live->history.journal;
}

void edit_add(struct edit *edit, struct records *records)
{
    journal_add(journal_of(edit->live), records);
    edit->stamp = journal_of(edit->live)->state.serial;
}

static void edit_facts(struct edit *edit, const struct facts *facts)
{
    RECORDS(records);
    record_object(&records, edit->delta->label.id, facts);
    edit_add(edit, &records);
}

void edit_flag(struct edit *edit, const struct object *object, uint32_t flags)
{
    struct facts facts = object->facts;
    facts.flags |= flags;
    edit_facts(edit, &facts);
}

int edit_commit(struct edit *edit)
{
    return journal_commit(journal_of(edit->live), edit->stamp);
}

/* Nothing waits for this record: without it, a new object is merely saved in vain. */
static void record_birth(struct edit *edit, uint64_t key)
{
    RECORDS(records);
    record_born(&records, edit->delta->label.id, key);
    journal_add(journal_of(edit->live), &records);
}

void note_birth(struct live *live, const struct fs_attr *attr)
{
    struct edit edit = {live, saving_to(live)};
    uint64_t key = live_key(&live->history, attr);
    if (!edit.delta || delta_ignores(edit.delta, key))
        return;
    /* The last object with this key was removed behind our back. */
    const struct object *lost = delta_object(edit.delta, key);
    if (lost)
        edit_flag(&edit, lost, OBJECT_WHOLE);
    else
        record_birth(&edit, key);
    if (journal_of(live)->pending.size > PENDING_MAX)
        edit.stamp = journal_of(live)->state.serial;
    edit_commit(&edit);
}

static YIELDS int live_attr(struct live *live, const struct fs_handle *handle, struct fs_attr *out)
{
    return hide_pin(live, TREE(live, getattr, &keeper, handle, NULL, out), out);
}

static YIELDS int save_first(struct edit *edit, const struct fs_handle *handle, uint64_t key,
                             const struct fs_attr *attr)
{
    struct history *history = &edit->live->history;
    FACTS(facts);
    /* It was open, and had no name, when the snapshot was made. */
    if (S_ISREG(attr->mode) && !attr->nlink && !keyset_has(&history->pins, key)) {
        record_birth(edit, key);
        return 0;
    }
    facts = (struct facts){key, .attr = *attr, .home = edit->delta->label.id};
    if (!S_ISDIR(attr->mode) && (!S_ISREG(attr->mode) || !attr->size))
        facts.flags = OBJECT_WHOLE;
    int result =
        facts_read(&facts, history->tree, handle) ?: rights_read(&facts, history->tree, handle);
    if (result == 0 && !delta_ignores(edit->delta, key))
        edit_facts(edit, &facts);
    return result;
}

/* Whether the delta has all that it needs of the object's facts. If so, we must wait for that. */
static bool has_facts(struct edit *edit, uint64_t key)
{
    const struct object *object = delta_object(edit->delta, key);
    if (!object)
        return keyset_has(&edit->delta->born, key);
    bool has = !object->facts.settled || (object->facts.flags & OBJECT_WHOLE);
    if (has)
        edit->stamp = MAX(edit->stamp, object->stamp);
    return has;
}

/* The caller has GUARD_FACTS. */
static YIELDS int save_guarded(struct edit *edit, const struct fs_handle *handle, uint64_t key,
                               const struct fs_attr *attr)
{
    struct fs_attr fresh;
    if (has_facts(edit, key))
        return 0;
    int result = attr ? 0 : live_attr(edit->live, handle, &fresh);
    if (result < 0)
        return result;
    attr = attr ?: &fresh;

    const struct object *object = delta_object(edit->delta, key);
    if (!object)
        return save_first(edit, handle, key, attr);
    struct facts facts = object->facts;
    if (changed_at(&edit->live->history, attr) > facts.settled)
        facts.flags |= OBJECT_SPOILED;
    facts.settled = 0;
    edit_facts(edit, &facts);
    return 0;
}

int save_facts(struct edit *edit, const struct fs_handle *handle, uint64_t key,
               const struct fs_attr *attr)
{
    GUARD(guard);
    if (has_facts(edit, key))
        return 0;
    guard_take(&guard, &edit->live->guards, key, GUARD_FACTS);
    return save_guarded(edit, handle, key, attr);
}

/* Settles the file, unless another change overlaps ours or our look at its ctime. */
void end_change(struct live *live, const struct fs_handle *handle, uint64_t key, bool gone)
{
    struct edit edit = {live, saving_to(live)};
    const struct object *object = edit.delta ? delta_object(edit.delta, key) : NULL;
    bool settles = !gone && object && live->history.suspects && S_ISREG(object->facts.attr.mode) &&
                   !(object->facts.flags & OBJECT_WHOLE);
    uint64_t begun = keyset_additions(&live->changing, key);
    struct fs_attr attr;

    settles = settles && keyset_count(&live->changing, key) == 1 &&
              live_attr(live, handle, &attr) == 0 &&
              begun == keyset_additions(&live->changing, key);
    keyset_remove(&live->changing, key);
    if (!settles || object->facts.settled)
        return;
    struct facts facts = object->facts;
    facts.settled = changed_at(&live->history, &attr);
    edit_facts(&edit, &facts);
}

int subject_of(struct edit *edit, struct subject *subject, const struct fs_handle *handle)
{
    struct fs_entry *entry = &subject->held.entry;
    entry->handle = *handle;
    int result = live_attr(edit->live, handle, &entry->attr);
    subject->key = live_key(&edit->live->history, &entry->attr);
    return result;
}

int subject_named(struct edit *edit, struct subject *subject, const struct fs_handle *dir,
                  const char *name)
{
    struct history *history = &edit->live->history;
    struct fs_attr *attr = &subject->held.entry.attr;
    int result = hide_pin(edit->live, held_lookup(&subject->held, history->tree, dir, name), attr);
    subject->key = live_key(history, attr);
    return result;
}

int subject_begin(struct edit *edit, struct subject *subject)
{
    subject->live = edit->live;
    keyset_count_up(&edit->live->changing, subject->key);
    return save_facts(edit, &subject->held.entry.handle, subject->key, &subject->held.entry.attr);
}

void subject_end(struct subject *subject)
{
    if (subject->live)
        end_change(subject->live, &subject->held.entry.handle, subject->key, subject->gone);
    subject->live = NULL;
    held_drop(&subject->held);
}

/* Saving chunks of one file. */
struct saving {
    struct edit *edit;
    struct object *object;
    struct fs_file *from;
};

static bool is_saved(const struct saving *saving, uint64_t chunk)
{
    return chunks_kind(&saving->object->chunks, chunk) != CHUNK_ABSENT;
}

static void note_chunks(struct saving *saving, struct chunks *chunks)
{
    RECORDS(records);
    struct object *object = saving->object;
    record_chunks(&records, saving->edit->delta->label.id, object->facts.key, chunks);
    edit_add(saving->edit, &records);
    chunks_clear(chunks);
    if (object->chunks.held >= chunks_in(object->facts.attr.size))
        edit_flag(saving->edit, object, OBJECT_WHOLE);
}

/* Writes those that are not all zeros. Nothing is noted until all of them are stable. */
static YIELDS int store_chunks(struct saving *saving, const uint8_t *bytes, size_t size,
                               uint64_t first)
{
    struct pool *pool = &saving->edit->live->history.data;
    const struct facts *facts = &saving->object->facts;
    struct data_file *data = NULL;
    struct chunks chunks = {0};
    int result = 0;

    for (size_t at = 0, start = 0; at < size && result == 0; at += CHUNK_SIZE) {
        size_t end = MIN(at + CHUNK_SIZE, size);
        bool zero = all_zero(bytes + at, end - at);
        chunks_add(&chunks, first + at / CHUNK_SIZE, zero ? CHUNK_ZERO : CHUNK_STORED);
        size_t run = (zero ? at : end) - start;
        if (run && (zero || end == size)) {
            result = data ? 0 : pool_get(pool, facts->home, facts->key, true, &data);
            result = result
                         ?: plain_write(&data->plain, bytes + start, run,
                                        first * CHUNK_SIZE + start, FS_WRITE_STABLE);
        }
        start = zero ? end : start;
    }
    pool_put(pool, data);
    if (result == 0)
        note_chunks(saving, &chunks);
    chunks_clear(&chunks);
    return result;
}

/* Saves a run of chunks from `first` on, unless somebody else just has. */
static YIELDS int save_batch(struct saving *saving, uint64_t first, uint64_t last)
{
    struct live *live = saving->edit->live;
    struct object *object = saving->object;
    GUARD(guard);
    guard_range(&guard, &live->guards, object->facts.key, first, last);
    uint64_t end = MIN(last + 1, chunks_next(&object->chunks, first, false));
    if (end == first)
        return 0;

    size_t size = MIN(end * CHUNK_SIZE, object->facts.attr.size) - first * CHUNK_SIZE;
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, size);
    ssize_t got = TREE(live, read, saving->from, &FS_BUF_FLAT(bytes, size), first * CHUNK_SIZE);
    if (got < 0)
        return (int)got;
    if ((size_t)got == size)
        return store_chunks(saving, bytes, size, first);
    /* It was cut short behind our back. The snapshot must look no further for what is missing. */
    edit_flag(saving->edit, object, OBJECT_WHOLE);
    return 0;
}

/* Notes the hole that starts at `first`, if there is one, without reading it. */
static YIELDS void save_hole(struct saving *saving, uint64_t first, uint64_t last)
{
    struct live *live = saving->edit->live;
    struct object *object = saving->object;
    GUARD(guard);
    guard_range(&guard, &live->guards, object->facts.key, first, last);
    int64_t data = seek_within(live->history.tree, saving->from, object->facts.attr.size,
                               first * CHUNK_SIZE, SEEK_DATA);
    struct chunks chunks = {0};
    uint64_t end = data < 0 ? first : MIN((uint64_t)data / CHUNK_SIZE, last + 1);
    for (uint64_t chunk = first; chunk < end; chunk++)
        chunks_add(&chunks, chunk, CHUNK_ZERO);
    if (chunks.count)
        note_chunks(saving, &chunks);
}

/* Finds the first chunk of the range that is yet to be saved. */
static bool next_unsaved(struct saving *saving, uint64_t *chunk, uint64_t end)
{
    while (*chunk < end && is_saved(saving, *chunk))
        ++*chunk;
    saving->edit->stamp = MAX(saving->edit->stamp, saving->object->stamp);
    return *chunk < end && !(saving->object->facts.flags & OBJECT_WHOLE);
}

static YIELDS int save_chunks(struct saving *saving, uint64_t chunk, uint64_t end)
{
    static const uint64_t hole_max = (uint64_t)1 << 20; /* so that no one step takes long */
    int result = 0;
    while (result == 0 && next_unsaved(saving, &chunk, end)) {
        if (end - chunk > BATCH_CHUNKS)
            save_hole(saving, chunk, MIN(end, chunk + hole_max) - 1);
        if (!is_saved(saving, chunk))
            result = save_batch(saving, chunk, MIN(end, chunk + BATCH_CHUNKS) - 1);
    }
    return result;
}

/* Narrows a range of bytes to the chunks that are yet to be saved. False if there are none. */
static bool plan(struct saving *saving, uint64_t key, uint64_t *start, uint64_t *end)
{
    saving->object = delta_object(saving->edit->delta, key);
    if (!saving->object || !S_ISREG(saving->object->facts.attr.mode))
        return false;
    /* What lies past the old end is no snapshot's, so an append saves nothing. */
    *end = MIN(*end, saving->object->facts.attr.size);
    if (*start >= *end)
        return false;
    *start /= CHUNK_SIZE;
    *end = chunks_in(*end);
    return next_unsaved(saving, start, *end);
}

int save_data(struct edit *edit, struct subject *subject, uint64_t start, uint64_t end)
{
    struct saving saving = {edit};
    if (!plan(&saving, subject->key, &start, &end))
        return 0;
    PLAIN(reader);
    int result =
        plain_open(&reader, edit->live->history.tree, &subject->held.entry.handle, FS_READ);
    saving.from = reader.file;
    return result ?: save_chunks(&saving, start, end);
}

static YIELDS int open_reader(struct live *live, struct live_file *file, struct fs_file **out)
{
    int result = 0;
    coro_mutex_lock(&file->opening, "a file to open");
    if (!(file->access & FS_READ) && !file->reader.file)
        result = plain_open(&file->reader, live->history.tree, &file->handle, FS_READ);
    coro_mutex_unlock(&file->opening);
    *out = file->reader.file ?: file->file;
    return result;
}

int save_for_write(struct live *live, struct live_file *file, uint64_t start, uint64_t end)
{
    struct edit edit = {live, saving_to(live)};
    struct saving saving = {&edit};
    if (!edit.delta)
        return 0;
    if (!file->changing && !delta_ignores(edit.delta, file->key)) {
        file->changing = true;
        keyset_count_up(&live->changing, file->key);
    }
    int result = save_facts(&edit, &file->handle, file->key, NULL);
    if (result == 0 && plan(&saving, file->key, &start, &end))
        result = open_reader(live, file, &saving.from) ?: save_chunks(&saving, start, end);
    return result ?: edit_commit(&edit);
}
