#include "snapshot/journal.h"

#include "core/log.h"

#include <stdio.h>

#define FIRST_READ (4 * KIB)
#define GROWTH_ALLOWED (4 * MIB)
#define LOAD_ATTEMPTS 8
#define REMOVED_PREFIX "removed-"

void journal_init(struct journal *journal, struct folder *home, const char *prefix)
{
    *journal = (struct journal){.home = home, .prefix = prefix};
}

static struct hex_name file_name(const struct journal *journal, uint64_t generation)
{
    return hex_name(journal->prefix, generation);
}

static YIELDS int read_rest(const struct plain *file, uint64_t offset, struct blob *out)
{
    for (size_t step = FIRST_READ, room = 0;; step = MIN(step * 16, FS_IO_MAX)) {
        if (out->size + step > room) {
            room = 2 * out->size + step;
            uint8_t *larger = out->size < JOURNAL_SIZE_MAX ? realloc(out->bytes, room) : NULL;
            if (!larger)
                return -EFBIG;
            out->bytes = larger;
        }
        ssize_t got = plain_read(file, out->bytes + out->size, step, offset + out->size);
        if (got < 0)
            return (int)got;
        out->size += (size_t)got;
        if ((size_t)got < step)
            return 0;
    }
}

/* Generation 0 is a file that is still being written. */
static YIELDS int find_latest(struct journal *journal, uint64_t *latest, struct names *all)
{
    int result = folder_list(journal->home, all);
    *latest = 0;
    for (size_t i = 0; i < all->count; i++) {
        uint64_t generation;
        if (hex_parse(all->items[i].text, journal->prefix, &generation, 1))
            *latest = MAX(*latest, generation);
    }
    return is_missing(result) ? 0 : result;
}

/* On SMB a removed file keeps its name for as long as some reader has it open. */
static YIELDS int remove_file(struct journal *journal, const char *name)
{
    struct hex_name last = hex_name(REMOVED_PREFIX, random_id());
    bool renamed = folder_rename(journal->home, name, last.text) == 0;
    return folder_remove(journal->home, renamed ? last.text : name);
}

static YIELDS int remove_older(struct journal *journal, const struct names *all)
{
    int result = 0;
    for (size_t i = 0; i < all->count && result == 0; i++) {
        uint64_t generation;
        const char *name = all->items[i].text;
        if (hex_parse(name, REMOVED_PREFIX, &generation, 1))
            result = folder_remove(journal->home, name);
        else if (hex_parse(name, journal->prefix, &generation, 1) &&
                 (!generation || generation != journal->generation))
            result = remove_file(journal, name);
    }
    return result;
}

/* Reads into a journal that nobody else can see yet. */
static YIELDS int read_file(struct journal *fresh, bool to_write)
{
    struct blob all = {0};
    int result = plain_open_in(&fresh->file, fresh->home, file_name(fresh, fresh->generation).text,
                               FS_READ | (to_write ? FS_WRITE : 0));
    result = result ?: read_rest(&fresh->file, 0, &all);
    result = result ?: header_decode(all.bytes, all.size, &fresh->header);
    fresh->end = JOURNAL_HEADER_SIZE;
    result = result
                 ?: frames_apply(&fresh->state, all.bytes + fresh->end, all.size - fresh->end,
                                 fresh->header.salt, &fresh->end);
    if (result == 0 && fresh->end < fresh->header.first_end)
        result = -EUCLEAN;
    if (result == 0 && to_write && fresh->end < all.size)
        result = plain_resize(&fresh->file, fresh->end);
    /* The last writer may have died before its frame was stable, and we are about to rely on it. */
    if (result == 0 && to_write)
        result = CALL(fresh->file.fs, fsync, fresh->file.file, 0);
    free(all.bytes);
    return result;
}

static void plan_rewrite(struct journal *journal)
{
    journal->rewrite_at = journal->end + MAX(journal->header.first_end, GROWTH_ALLOWED);
}

static YIELDS int load_once(struct journal *journal, bool to_write)
{
    NAMES(all);
    struct journal fresh;
    journal_init(&fresh, journal->home, journal->prefix);
    int result = find_latest(journal, &fresh.generation, &all);
    if (result == 0 && fresh.generation)
        result = read_file(&fresh, to_write);
    if (result == 0 && to_write)
        result = remove_older(&fresh, &all);

    if (result == 0) {
        struct plain old = journal->file;
        fresh.state.serial += journal->state.serial + 1;
        state_clear(&journal->state);
        journal->state = fresh.state;
        journal->stable = fresh.state.serial;
        journal->file = fresh.file;
        journal->generation = fresh.generation;
        journal->header = fresh.header;
        journal->end = fresh.end;
        journal->seal_written = fresh.state.sealed;
        plan_rewrite(journal);
        fresh.state = (struct state){0};
        fresh.file = old;
    }
    state_clear(&fresh.state);
    plain_close(&fresh.file);
    return result;
}

/* A reader can lose a race with a rewrite, or see a frame half written and the next one whole. */
static YIELDS int load(struct journal *journal, bool to_write)
{
    int result = -ESTALE;
    for (unsigned i = 0; i < LOAD_ATTEMPTS && (is_missing(result) || (result == -EUCLEAN && i < 2));
         i++)
        result = load_once(journal, to_write);
    return result;
}

int journal_load(struct journal *journal, struct claim *claim, struct error *error)
{
    coro_mutex_lock(&journal->busy, "the snapshot journal");
    int result = load(journal, claim);
    if (result == 0)
        journal->claim = claim;
    coro_mutex_unlock(&journal->busy);

    if (result == -EPROTONOSUPPORT)
        return error_set(error, result, ".pvnfs/%s* is not in format version %d; use a newer pvnfs",
                         journal->prefix, FORMAT_VERSION);
    if (result == -EUCLEAN)
        return error_set(error, result,
                         ".pvnfs/%s* is damaged; restore .pvnfs from a backup, or move it away to "
                         "give up what it holds",
                         journal->prefix);
    if (result < 0)
        return error_set(error, result, "cannot read .pvnfs/%s*: %s", journal->prefix,
                         strerror(-result));
    return 0;
}

static YIELDS int follow(struct journal *journal)
{
    if (!journal_exists(journal) || journal->state.sealed)
        return load(journal, false);
    struct blob tail = {0};
    int result = read_rest(&journal->file, journal->end, &tail);
    result = result
                 ?: frames_apply(&journal->state, tail.bytes, tail.size, journal->header.salt,
                                 &journal->end);
    free(tail.bytes);
    if (result == 0 && !journal->state.sealed)
        return 0;
    journal->state.sealed = true;
    return load(journal, false);
}

int journal_catch_up(struct journal *journal)
{
    if (journal->claim)
        return claim_check(journal->claim, false) < 0 ? -EIO : 0;

    uint64_t first_useful = journal->looks + 1;
    int result = 0;
    coro_mutex_lock(&journal->busy, "the snapshot journal");
    if (journal->good_look < first_useful && !journal->claim) {
        uint64_t look = ++journal->looks;
        result = follow(journal);
        if (result == 0)
            journal->good_look = look;
    }
    coro_mutex_unlock(&journal->busy);
    return result < 0 ? -EIO : 0;
}

static void apply(struct journal *journal, const struct records *records)
{
    if (records->size &&
        !records_apply(&journal->state, records->bytes + FRAME_HEADER_SIZE, records->size))
        log_fatal("a journal record of our own makes no sense");
}

void journal_add(struct journal *journal, struct records *records)
{
    apply(journal, records);
    records_append(&journal->pending, records, 0);
    records->size = 0;
}

static YIELDS int append(struct journal *journal, struct records *frame)
{
    size_t size = FRAME_HEADER_SIZE + frame->size;
    if (journal->end + size > JOURNAL_SIZE_MAX)
        return -ENOSPC;
    frame_close(frame, journal->header.salt, journal->end);
    int result = claim_check(journal->claim, false);
    result =
        result ?: plain_write(&journal->file, frame->bytes, size, journal->end, FS_WRITE_STABLE);
    if (result == 0) {
        journal->end += size;
        journal->appended = true;
        frame->size = 0;
    }
    return result;
}

static YIELDS int write_first_frame(struct journal *journal, struct records *all,
                                    struct journal_header *header, struct plain *out)
{
    uint8_t bytes[JOURNAL_HEADER_SIZE];
    size_t size = FRAME_HEADER_SIZE + all->size;
    struct folder *home = journal->home;
    if (sizeof(bytes) + size > JOURNAL_SIZE_MAX)
        return -ENOSPC;
    *header = (struct journal_header){random_id(), sizeof(bytes) + size};
    header_encode(bytes, header);
    frame_close(all, header->salt, sizeof(bytes));

    int result = claim_check(journal->claim, false);
    result = result ?: folder_remove(home, file_name(journal, 0).text);
    result = result
                 ?: plain_create(out, home->held.fs, &home->held.entry.handle,
                                 file_name(journal, 0).text);
    result = result ?: plain_write(out, bytes, sizeof(bytes), 0, 0);
    result = result ?: plain_write(out, all->bytes, size, sizeof(bytes), 0);
    return result ?: CALL(out->fs, fsync, out->file, 0);
}

static YIELDS int seal(struct journal *journal)
{
    if (!journal_exists(journal))
        return 0;
    RECORDS(records);
    record_seal(&records);
    int result = journal->sending.size ? append(journal, &journal->sending) : 0;
    if (result < 0 || journal->seal_written)
        return result;
    /* A seal that failed may still have arrived, so nothing else may ever take its place. */
    journal->state.sealed = true;
    result = append(journal, &records);
    journal->seal_written = result == 0;
    return result;
}

static YIELDS int rewrite(struct journal *journal)
{
    RECORDS(all);
    PLAIN(file);
    struct journal_header header;
    size_t covered = journal->pending.size;
    uint64_t serial = journal->state.serial, old = journal->generation;
    record_state(&all, &journal->state);

    int result = write_first_frame(journal, &all, &header, &file) ?: seal(journal);
    /* Even a rename that fails may have happened: its number is never used again. */
    result = result
                 ?: folder_rename(journal->home, file_name(journal, 0).text,
                                  file_name(journal, ++journal->generation).text);
    if (result < 0) {
        plain_close(&file);
        if (result != -EROFS)
            folder_remove(journal->home, file_name(journal, 0).text);
        return result;
    }

    struct records rest = {0};
    records_append(&rest, &journal->pending, covered);
    records_free(&journal->pending);
    journal->pending = rest;
    journal->stable = serial;
    journal->state.sealed = journal->seal_written = false;
    journal->header = header;
    journal->end = header.first_end;
    journal->appended = false;
    plan_rewrite(journal);

    struct plain replaced = journal->file;
    journal->file = file;
    file = replaced;
    plain_close(&file);
    if (old)
        remove_file(journal, file_name(journal, old).text);
    return 0;
}

static YIELDS int flush(struct journal *journal)
{
    if (journal->state.sealed)
        return rewrite(journal);
    int result = journal->sending.size ? append(journal, &journal->sending) : 0;
    if (result < 0)
        return result;

    uint64_t serial = journal->state.serial;
    struct records spare = journal->sending;
    journal->sending = journal->pending;
    journal->pending = spare;
    result = journal->sending.size ? append(journal, &journal->sending) : 0;
    if (result == 0)
        journal->stable = serial;
    return result;
}

static YIELDS void rewrite_if_due(struct journal *journal)
{
    if (journal->end >= journal->rewrite_at && !journal->state.sealed) {
        plan_rewrite(journal);
        rewrite(journal);
    }
}

int journal_commit(struct journal *journal, uint64_t stamp)
{
    if (stamp <= journal->stable)
        return 0;
    coro_mutex_lock(&journal->busy, "the snapshot journal");
    int result = stamp <= journal->stable ? 0 : flush(journal);
    if (result == 0)
        rewrite_if_due(journal);
    coro_mutex_unlock(&journal->busy);
    return result;
}

int journal_transact(struct journal *journal, struct records *records)
{
    coro_mutex_lock(&journal->busy, "the snapshot journal");
    rewrite_if_due(journal);
    int result = flush(journal) ?: claim_check(journal->claim, false);
    if (result == 0) {
        records_append(&journal->sending, records, 0);
        result = append(journal, &journal->sending);
        if (is_full(result))
            journal->sending.size = 0;
        else
            apply(journal, records);
        if (result == 0 && !journal->pending.size)
            journal->stable = journal->state.serial;
    }
    coro_mutex_unlock(&journal->busy);
    records->size = 0;
    return result;
}

int journal_rewrite(struct journal *journal)
{
    coro_mutex_lock(&journal->busy, "the snapshot journal");
    int result = rewrite(journal);
    coro_mutex_unlock(&journal->busy);
    return result;
}

static YIELDS void forget_all(struct journal *journal)
{
    state_clear(&journal->state);
    records_free(&journal->pending);
    records_free(&journal->sending);
    journal->stable = journal->state.serial;
    journal->generation = 0;
    plain_close(&journal->file);
}

int journal_remove(struct journal *journal)
{
    NAMES(all);
    coro_mutex_lock(&journal->busy, "the snapshot journal");
    struct hex_name last = file_name(journal, journal->generation);
    int result = folder_list(journal->home, &all) ?: remove_older(journal, &all) ?: seal(journal);
    if (result == 0) {
        forget_all(journal);
        result = remove_file(journal, last.text);
    }
    coro_mutex_unlock(&journal->busy);
    return result;
}

int journal_close(struct journal *journal)
{
    int result = 0;
    if (journal->claim && journal_exists(journal)) {
        RECORDS(none);
        result = flush(journal);
        /* So that damage to the last frame that matters is not taken for a crash. */
        if (result == 0 && journal->appended)
            append(journal, &none);
    }
    forget_all(journal);
    journal->claim = NULL;
    return result;
}
