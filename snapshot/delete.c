/*
 * Deleting a snapshot. The next older one may read through it, and so takes over what it needs:
 * whole data files where it has nothing of that object, and otherwise copies of the chunks that it
 * lacks. Those copies change nothing that it shows, so a crash leaves both snapshots as they were.
 * One record then drops the delta, and a sweep frees what is left.
 */
#include "core/log.h"
#include "snapshot/live.h"

int refuse_for_clones(struct snapshot_store *store, uint64_t snapshot, struct error *error)
{
    NAMES(names);
    int result = folder_list(&store->home, &names);
    if (result < 0)
        return error_set(error, result, "cannot read .pvnfs: %s", strerror(-result));
    for (size_t i = 0; i < names.count; i++) {
        uint64_t ids[2];
        char source[300];
        if (!hex_parse(names.items[i].text, MARKER_PREFIX, ids, 2) ||
            (snapshot && ids[0] != snapshot))
            continue;
        folder_get_text(&store->home, names.items[i].text, source, sizeof(source));
        return error_set(error, -EBUSY, "the clone %s needs %s; delete or flatten that clone first",
                         source, snapshot ? "this snapshot" : "a snapshot of this one");
    }
    return 0;
}

struct handover {
    struct pool *pool;
    const struct object *from, *to;
    struct data_file *source, *target;
    uint8_t *bytes;
    bool lost;
};

static YIELDS int copy_chunk(struct handover *handover, uint64_t chunk)
{
    const struct facts *from = &handover->from->facts, *to = &handover->to->facts;
    uint64_t offset = chunk * CHUNK_SIZE;
    size_t size = MIN(CHUNK_SIZE, to->attr.size - offset);
    ssize_t got = 0;
    if (!handover->source)
        got = pool_get(handover->pool, from->home, from->key, false, &handover->source);
    got = got ?: plain_read(&handover->source->plain, handover->bytes, size, offset);
    handover->lost = got == -ENOENT || (got >= 0 && (size_t)got < size);
    if (handover->lost || got < 0)
        return handover->lost ? 0 : (int)got;

    int result = 0;
    if (!handover->target)
        result = pool_get(handover->pool, to->home, to->key, true, &handover->target);
    return result ?: plain_write(&handover->target->plain, handover->bytes, size, offset, 0);
}

static YIELDS int copy_chunks(struct handover *handover, struct chunks *copied)
{
    const struct chunks *from = &handover->from->chunks;
    uint64_t end = chunks_in(handover->to->facts.attr.size);
    int result = 0;
    for (uint64_t chunk = chunks_next(from, 0, false); chunk < end && !result && !handover->lost;
         chunk = chunks_next(from, chunk + 1, false)) {
        enum chunk_kind kind = chunks_kind(from, chunk);
        if (chunks_kind(&handover->to->chunks, chunk) != CHUNK_ABSENT)
            continue;
        result = kind == CHUNK_STORED ? copy_chunk(handover, chunk) : 0;
        if (!handover->lost)
            chunks_add(copied, chunk, kind);
    }
    if (result == 0 && handover->target)
        result = CALL(handover->target->plain.fs, fsync, handover->target->plain.file, 0);
    pool_put(handover->pool, handover->source);
    pool_put(handover->pool, handover->target);
    return result;
}

static YIELDS int hand_over(struct edit *edit, struct handover *handover)
{
    const struct facts *from = &handover->from->facts;
    const struct object *to = handover->to;
    bool too_new =
        changed_at(&edit->live->history, &from->attr) > object_ctime_limit(edit->delta, to) ||
        (from->flags & OBJECT_SPOILED);
    if (too_new && !(to->facts.flags & OBJECT_SPOILED))
        edit_flag(edit, to, OBJECT_SPOILED);

    struct chunks copied = {0};
    RECORDS(records);
    int result = copy_chunks(handover, &copied);
    if (result == 0 && copied.count) {
        record_chunks(&records, edit->delta->label.id, from->key, &copied);
        edit_add(edit, &records);
    }
    chunks_clear(&copied);
    /* What was lost must give an error, and not what lies further on. */
    if (result == 0 && handover->lost)
        edit_flag(edit, to, OBJECT_WHOLE);
    return result;
}

static YIELDS int hand_all_over(struct live *live, const struct delta *delta)
{
    struct edit edit = {live, delta->older};
    if (!delta->older)
        return 0;
    AUTO_FREE struct handover *all = must_calloc(delta->objects.count + 1, sizeof(*all));
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, CHUNK_SIZE);
    size_t count = 0;
    table_for_each (link, &delta->objects) {
        const struct object *from = container_of(link, struct object, link);
        const struct object *to = delta_object(delta->older, from->facts.key);
        if (to && S_ISREG(to->facts.attr.mode) && !(to->facts.flags & OBJECT_WHOLE))
            all[count++] = (struct handover){&live->history.data, from, to, .bytes = bytes};
    }
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++)
        result = hand_over(&edit, &all[i]);
    return result;
}

static YIELDS int release_pin(struct live *live, uint64_t key)
{
    struct history *history = &live->history;
    struct edit edit = {live, saving_to(live)};
    struct hex_name name = hex_name("", key);
    GUARD(guard);
    SUBJECT(file);
    guard_take(&guard, &live->guards, key, GUARD_PIN);
    if (!keyset_has(&history->pins, key) || state_needs(&history->journal.state, key))
        return 0;

    /* If it has other names, its ctime is about to change under newer snapshots. */
    int result = 0;
    if (edit.delta)
        result = subject_named(&edit, &file, &history->kept.held.entry.handle, name.text);
    if (result == 0 && file.held.entry.attr.nlink)
        result = subject_begin(&edit, &file) ?: edit_commit(&edit);
    result = result ?: folder_remove(&history->kept, name.text);
    if (result == 0 || result == -ENOENT)
        keyset_remove(&history->pins, key);
    return result == -ENOENT ? 0 : result;
}

static bool holds_chunks(void *arg, uint64_t home, uint64_t key)
{
    const struct state *state = arg;
    for (const struct delta *delta = state->oldest; delta; delta = delta->newer) {
        const struct object *object = delta_object(delta, key);
        if (object && object->facts.home == home)
            return true;
    }
    return false;
}

int sweep(struct live *live)
{
    struct history *history = &live->history;
    size_t count;
    AUTO_FREE uint64_t *pins = keyset_keys(&history->pins, &count);
    /* Nothing goes on the word of a record that a crash could take back. */
    int result = journal_exists(&history->journal)
                     ? journal_commit(&history->journal, history->journal.state.serial)
                     : 0;
    result = result ?: pool_sweep(&history->data, holds_chunks, &history->journal.state);
    for (size_t i = 0; i < count && result == 0; i++)
        result = claim_check(&live->store.claim, false) ?: release_pin(live, pins[i]);
    return result;
}

static YIELDS int set_closing(struct journal *journal, const struct delta *delta, bool closing)
{
    RECORDS(records);
    struct label label = delta->label;
    label.flags = closing ? label.flags | DELTA_CLOSING : label.flags & ~DELTA_CLOSING;
    record_delta(&records, &label);
    if (closing)
        return journal_transact(journal, &records);
    journal_add(journal, &records);
    return journal_commit(journal, journal->state.serial);
}

/* The guest waits only while what it saved during the first pass is handed over. */
static YIELDS int merge_and_drop(struct live *live, struct delta *delta)
{
    struct journal *journal = &live->history.journal;
    RECORDS(records);
    int result = hand_all_over(live, delta);
    if (result < 0)
        return result;
    record_drop(&records, delta->label.id);
    gate_close(live);
    result = delta->newer ? 0 : hand_all_over(live, delta);
    result = result ?: journal_transact(journal, &records);
    if (result == 0)
        state_prune_places(&journal->state);
    gate_open(live);
    return result;
}

/* Whoever makes a clone leaves a marker, then looks for the flag. We do the reverse. */
static YIELDS int try_drop(struct live *live, uint64_t id, struct error *error)
{
    struct journal *journal = &live->history.journal;
    int result = set_closing(journal, state_delta(&journal->state, id), true);
    int refusal = result < 0 ? 0 : refuse_for_clones(&live->store, id, error);
    result = result ?: refusal ?: merge_and_drop(live, state_delta(&journal->state, id));
    struct delta *left = state_delta(&journal->state, id);
    if (left && (left->label.flags & DELTA_CLOSING))
        set_closing(journal, left, false);
    if (result < 0 && !refusal)
        error_format(error, "cannot delete the snapshot: %s%s", strerror(-result),
                     is_full(result) ? "; deleting the oldest needs no room" : "");
    return result;
}

int drop_delta(struct live *live, uint64_t id, struct error *error)
{
    struct journal *journal = &live->history.journal;
    int result = try_drop(live, id, error);
    if (is_full(result) && folder_remove(&live->store.home, RESERVE_NAME) == 0)
        result = try_drop(live, id, error);
    if (result == 0 && (result = sweep(live)) < 0)
        error_format(error, "the snapshot is deleted, but its space is not all free: %s",
                     strerror(-result));
    if (result == 0 && journal->state.newest)
        journal_rewrite(journal);

    HELD(reserve);
    if (journal->state.newest &&
        folder_find(&live->store.home, RESERVE_NAME, &reserve) == -ENOENT && lay_reserve(live) < 0)
        folder_remove(&live->store.home, RESERVE_NAME);
    return result;
}

static YIELDS int delete_snapshot(struct fs *top, const struct snapshot_info *snapshot,
                                  struct job *job)
{
    struct live *live = live_within(top);
    uint64_t rollback;
    int result = find_rollback(live, &rollback);
    if (result < 0)
        return explain(job, result, "cannot read .pvnfs");
    /* It may hold the only copy of files that the rollback had yet to put back. */
    if (rollback == snapshot->id)
        return error_set(&job->error, -EBUSY, HALF_RESTORED);
    return snapshot->full ? delete_full(live, snapshot, &job->error)
                          : drop_delta(live, snapshot->id, &job->error);
}

int snapshot_delete(struct fs *top, const char *name, struct job *job)
{
    return manage_named(top, name, job, delete_snapshot);
}
