#include "backend/nfs4/records.h"

#include "backend/nfs4/lock.h"
#include "backend/nfs4/recovery.h"

#include <fcntl.h>
#include <stdlib.h>

/* Owners' numbers stay below the count of files that were ever open at once. */
#define NUMBERS_BEYOND_PLACES 4096

enum flag {
    ANONYMOUS = 1 << 0,
    UNANSWERED = 1 << 1,
    CLOSED = 1 << 2,
    STRAY = 1 << 3,
    LOST = 1 << 4,
    ASKING = 1 << 5,
};

struct client_record {
    struct nfs4_identity identity;
    struct nfs4_sessionid session;
    uint64_t has_session;
};

struct open_record {
    struct fs_handle handle;
    struct fs_cred cred;
    struct nfs4_state state;
    uint32_t number;
    uint64_t serial;
    uint16_t access, held;
    uint32_t flags;
    char name[FS_NAME_MAX + 1];
};

struct holder_record {
    uint64_t owner, serial;
    struct nfs4_state state;
    struct fs_lock unanswered, asked;
    uint32_t anchor; /* its number */
    uint32_t whole_epoch;
    uint32_t generation; /* of the ranges that count */
    uint32_t flags;
};

struct range_record {
    struct lock_range range;
    uint32_t holder; /* its place */
    uint32_t generation;
};

VAULT_RECORD(struct client_record, 176);
VAULT_RECORD(struct open_record, 528);
VAULT_RECORD(struct holder_record, 112);
VAULT_RECORD(struct range_record, 40);

/* --- Writing --- */

void nfs4_record_client(struct nfs4 *nfs)
{
    struct client_record record = {nfs->identity, nfs->session.id, nfs->session.usable};
    shelf_put(&nfs->records.client, &nfs->records.client_place, &record);
}

static void put_open(struct nfs4_file *file, const struct fs_handle *handle, const char *name,
                     uint32_t flags)
{
    const struct nfs4_open *open = &file->open;
    struct open_record record = {
        .handle.size = handle->size,
        .cred = open->cred,
        .state = open->state,
        .number = open->number,
        .serial = open->serial,
        .access = open->access,
        .held = open->held,
        .flags = (open->anonymous ? ANONYMOUS : 0) | (open->unanswered ? UNANSWERED : 0) | flags,
    };
    /* What follows them may be anything, and records leave the host. */
    memcpy(record.handle.bytes, handle->bytes, handle->size);
    if (name)
        memcpy(record.name, name, strnlen(name, FS_NAME_MAX));
    shelf_put(&file->nfs->records.opens, &file->place, &record);
}

void nfs4_record_open(struct nfs4_file *file)
{
    put_open(file, &file->open.handle, file->name, file->closed ? CLOSED : 0);
}

void nfs4_record_opening(struct nfs4_file *file, const struct fs_handle *handle, const char *name)
{
    put_open(file, handle, name, UNANSWERED | CLOSED);
}

void nfs4_record_holder(struct holder *holder)
{
    struct holder_record record = {
        .owner = holder->owner,
        .serial = holder->serial,
        .state = holder->state,
        .unanswered = holder->unanswered,
        .asked = holder->asked,
        .anchor = holder->anchor->open.number,
        .whole_epoch = holder->whole_epoch,
        .generation = holder->generation,
        .flags = (holder->stray ? STRAY : 0) | (list_empty(&holder->lost) ? 0 : LOST) |
                 (holder->asking ? ASKING : 0),
    };
    shelf_put(&holder->anchor->nfs->records.holders, &holder->place, &record);
}

static void drop_ranges(struct holder *holder)
{
    while (holder->range_place_count)
        shelf_drop(&holder->anchor->nfs->records.ranges,
                   &holder->range_places[--holder->range_place_count]);
}

/* The new ranges count from the moment that the holder's record names their generation. */
void nfs4_record_ranges(struct holder *holder)
{
    if (!holder->place)
        return;
    uint32_t *places = must_calloc(holder->ranges.count + 1, sizeof(*places));

    holder->generation++;
    for (uint32_t i = 0; i < holder->ranges.count; i++) {
        struct range_record record = {holder->ranges.at[i], holder->place, holder->generation};
        shelf_put(&holder->anchor->nfs->records.ranges, &places[i], &record);
    }
    nfs4_record_holder(holder);
    drop_ranges(holder);
    free(holder->range_places);
    holder->range_places = places;
    holder->range_place_count = holder->ranges.count;
}

void nfs4_drop_holder_record(struct holder *holder)
{
    drop_ranges(holder);
    shelf_drop(&holder->anchor->nfs->records.holders, &holder->place);
}

/* --- Reading --- */

static bool inherit_client(struct nfs4 *nfs)
{
    struct client_record record;
    uint32_t place = 0;

    if (!shelf_next(&nfs->records.client, &place, &record) ||
        record.identity.cred.group_count > FS_GROUPS_MAX ||
        !memchr(record.identity.name, 0, sizeof(record.identity.name)))
        return false;
    nfs->records.client_place = place;
    nfs->identity = record.identity;
    /* The record is not written for each one that is given out. */
    nfs->identity.serial = (nfs->identity.serial | UINT32_MAX) + 1;
    nfs->session.id = record.session;
    nfs->session.usable = record.has_session != 0;
    return true;
}

static void inherit_open(struct nfs4 *nfs, uint32_t place, const struct open_record *record)
{
    struct nfs4_open open = {
        .handle = record->handle,
        .cred = record->cred,
        .state = record->state,
        .serial = record->serial,
        .number = record->number,
        .access = record->access & (FS_READ | FS_WRITE),
        .held = record->held & (FS_READ | FS_WRITE),
        .anonymous = record->flags & ANONYMOUS,
        .unanswered = record->flags & UNANSWERED,
    };
    struct nfs4_file *file = nfs4_file_again(nfs, &open);

    file->place = place;
    file->closed = record->flags & CLOSED;
    if (file->closed && open.unanswered && record->name[0])
        file->name = must_strdup(record->name);
    hash_insert(&nfs->records.unclaimed, &file->unclaimed, fs_handle_hash(&open.handle));
}

static void inherit_opens(struct nfs4 *nfs)
{
    struct shelf *shelf = &nfs->records.opens;
    size_t numbers = (size_t)shelf->count + NUMBERS_BEYOND_PLACES;
    AUTO_FREE uint32_t *places = must_calloc(numbers, sizeof(*places));
    struct open_record record;

    for (uint32_t place = 0; shelf_next(shelf, &place, &record);) {
        if (record.number < numbers && !places[record.number] &&
            record.handle.size <= FS_HANDLE_MAX && record.cred.group_count <= FS_GROUPS_MAX &&
            !record.name[FS_NAME_MAX])
            places[record.number] = place;
        else
            shelf_reject(shelf, place);
    }
    for (size_t number = 0; number < numbers; number++) {
        uint32_t place = places[number] - 1;
        if (places[number] && shelf_next(shelf, &place, &record))
            inherit_open(nfs, place, &record);
    }
}

static bool is_sound(uint64_t start, uint64_t end, int type)
{
    return start <= end && end <= FS_OFFSET_MAX &&
           (type == F_RDLCK || type == F_WRLCK || type == F_UNLCK);
}

static struct holder *inherit_holder(struct nfs4 *nfs, const struct holder_record *record)
{
    const struct fs_lock *asked = &record->asked, *unanswered = &record->unanswered;
    struct nfs4_file *anchor = record->anchor < nfs->file_count ? nfs->files[record->anchor] : NULL;

    if (!anchor || !is_sound(asked->start, asked->end, asked->type) ||
        !is_sound(unanswered->start, unanswered->end, unanswered->type))
        return NULL;
    struct holder *holder = nfs4_holder_again(anchor, record->owner, record->serial);
    if (!holder)
        return NULL;
    holder->state = record->state;
    holder->whole_epoch = record->whole_epoch;
    holder->generation = record->generation;
    holder->asked = *asked;
    holder->asking = record->flags & ASKING;
    holder->unanswered = holder->asking && !holder->state.epoch ? *asked : *unanswered;
    holder->stray = record->flags & STRAY;
    if (record->flags & LOST)
        list_append(&nfs->lost_holders, &holder->lost);
    return holder;
}

static bool inherit_range(struct holder *holder, uint32_t place, const struct range_record *record)
{
    const struct lock_range *range = &record->range;

    if (!holder || record->generation != holder->generation ||
        holder->range_place_count == LOCK_RANGES_MAX ||
        !is_sound(range->start, range->end, range->type))
        return false;
    lock_ranges_apply(&holder->ranges, &(struct fs_lock){0, range->start, range->end, range->type},
                      range->via);
    holder->range_places =
        must_realloc(holder->range_places, (holder->range_place_count + 1) * sizeof(place));
    holder->range_places[holder->range_place_count++] = place;
    return true;
}

static void inherit_locks(struct nfs4 *nfs)
{
    uint32_t count = nfs->records.holders.count;
    AUTO_FREE struct holder **holders = must_calloc((size_t)count + 1, sizeof(struct holder *));
    struct holder_record record;
    struct range_record range;

    for (uint32_t place = 0; shelf_next(&nfs->records.holders, &place, &record);) {
        holders[place] = inherit_holder(nfs, &record);
        if (holders[place])
            holders[place]->place = place;
        else
            shelf_reject(&nfs->records.holders, place);
    }
    for (uint32_t place = 0; shelf_next(&nfs->records.ranges, &place, &range);) {
        if (range.holder > count || !inherit_range(holders[range.holder], place, &range))
            shelf_reject(&nfs->records.ranges, place);
    }
    /* The server may have granted a first lock that its owner never heard of. */
    for (uint32_t place = 1; place <= count; place++) {
        if (holders[place] && !holders[place]->ranges.count) {
            holders[place]->stray = nfs->has_chores = true;
            list_remove(&holders[place]->lost);
        }
    }
}

struct nfs4_file *nfs4_claim_open(struct nfs4 *nfs, const struct fs_cred *cred,
                                  const struct fs_handle *handle, unsigned access)
{
    if (!nfs->records.unclaimed.count)
        return NULL;
    uint64_t hash = fs_handle_hash(handle);
    hash_for_each_match (link, &nfs->records.unclaimed, hash) {
        struct nfs4_file *file = container_of(link, struct nfs4_file, unclaimed);
        const struct nfs4_open *open = &file->open;
        if (!file->closed && open->access == (access & (FS_READ | FS_WRITE)) &&
            fs_handle_equal(&open->handle, handle) && fs_cred_equal(&open->cred, cred)) {
            hash_remove(&nfs->records.unclaimed, link);
            return file;
        }
    }
    return NULL;
}

static void give_back(struct hash_link *link)
{
    struct nfs4_file *file = container_of(link, struct nfs4_file, unclaimed);
    file->closed = true;
    nfs4_record_open(file);
    nfs4_file_drop(file);
}

static YIELDS void resumed(struct vault_hook *hook)
{
    struct nfs4 *nfs = container_of(hook, struct nfs4, records.hook);

    hash_clear(&nfs->records.unclaimed, give_back);
    for (uint32_t i = 0; i < nfs->file_count; i++) {
        struct nfs4_file *file = nfs->files[i];
        if (!file || list_empty(&file->holders))
            continue;
        file->references++;
        nfs4_settle_inherited_locks(file);
        nfs4_file_drop(file);
    }
}

static void open_shelves(struct nfs4 *nfs)
{
    struct vault *vault = nfs->options.vault;
    shelf_open(&nfs->records.client, vault, VAULT_NFS4_CLIENT, sizeof(struct client_record));
    shelf_open(&nfs->records.opens, vault, VAULT_NFS4_OPENS, sizeof(struct open_record));
    shelf_open(&nfs->records.holders, vault, VAULT_NFS4_HOLDERS, sizeof(struct holder_record));
    shelf_open(&nfs->records.ranges, vault, VAULT_NFS4_RANGES, sizeof(struct range_record));
}

void nfs4_open_records(struct nfs4 *nfs)
{
    struct vault *vault = nfs->options.vault;

    open_shelves(nfs);
    if (!vault_in(vault, VAULT_RESUMING) || !inherit_client(nfs)) {
        nfs4_close_records(nfs);
        vault_clear(vault, VAULT_NFS4_CLIENT, VAULT_NFS4_RANGES);
        open_shelves(nfs);
        return;
    }
    inherit_opens(nfs);
    inherit_locks(nfs);
    nfs->records.hook.resumed = resumed;
    vault_add_hook(vault, &nfs->records.hook);
}

void nfs4_close_records(struct nfs4 *nfs)
{
    vault_remove_hook(&nfs->records.hook);
    hash_clear(&nfs->records.unclaimed, NULL);
    shelf_close(&nfs->records.client);
    shelf_close(&nfs->records.opens);
    shelf_close(&nfs->records.holders);
    shelf_close(&nfs->records.ranges);
}
