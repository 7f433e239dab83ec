#include "daemon/migration.h"

#include "core/log.h"
#include "daemon/handover.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

/* QEMU is frozen meanwhile, monitor and all. */
#define SETTLING_TIME (5 * SECOND)

/* Each is more than its records take, with their spare copies. */
#define BYTES_PER_NODE 256
#define BYTES_PER_FILE 2048
#define SPARE_FILES 32768

static int pack(struct vault *vault, struct state_head *head, uint8_t **body, struct error *error)
{
    size_t room = sizeof(uint64_t);

    *head = (struct state_head){.source = vault->head->source};
    for (unsigned area = 0; area < VAULT_TRAVELLING_AREAS; area++) {
        head->sizes[area] = vault_size(vault, area);
        room += state_packed_size(head->sizes[area]);
    }
    uint8_t *end = *body = malloc(room);
    for (unsigned area = 0; end && area < VAULT_TRAVELLING_AREAS; area++) {
        size_t size = head->sizes[area];
        void *records = size ? vault_map(vault, area, size) : NULL;
        if (size)
            end = records ? state_pack(records, size, end) : NULL;
        if (records)
            munmap(records, size);
    }
    if (!end)
        return error_set(error, -ENOMEM, "there is not enough memory to pack its state");
    head->body_size = (size_t)(end - *body);
    state_seal(head, *body);
    return 0;
}

int migration_save(struct share *share, struct state_head *head, uint8_t **body,
                   struct error *error)
{
    *body = NULL;
    if (share->resting)
        return error_set(error, -EBUSY, "the daemon is restarting; try again");

    int result = handover_settle(share, now_ns() + SETTLING_TIME, HANDOVER_MIGRATION, error);
    if (result == 0) {
        handover_part(share);
        session_expect_records(share->session);
        share->vault->head->standing = VAULT_LENT;
        result = pack(share->vault, head, body, error);
    }
    handover_call_off(share);
    return result;
}

int migration_check_head(const struct share *share, const struct state_head *head,
                         struct error *error)
{
    const struct session_options *options = &share->options->session;
    uint64_t source = share->vault->head->source, limits[VAULT_TRAVELLING_AREAS];

    for (unsigned area = 0; area < VAULT_TRAVELLING_AREAS; area++)
        limits[area] = ((uint64_t)options->max_open_files + SPARE_FILES) * BYTES_PER_FILE;
    limits[VAULT_NODES] = ((uint64_t)options->max_inodes + 1) * BYTES_PER_NODE;
    int result = state_check_head(head, limits, error);
    if (result < 0)
        return result;
    if (!source || (!share->fs && share->vault->head->standing == VAULT_EMPTY))
        return error_set(error, -EAGAIN, "the share has not reached its source");
    if (head->source && head->source != source)
        return error_set(error, -EINVAL,
                         "the guest has another source mounted, or this one over another version "
                         "of the protocol; give both shares the same source");
    return 0;
}

static void unpack(struct vault *vault, const struct state_head *head, const uint8_t *body)
{
    vault_clear(vault, 0, VAULT_AREAS - 1);
    for (unsigned area = 0; area < VAULT_TRAVELLING_AREAS; area++) {
        size_t size = head->sizes[area];
        if (!size)
            continue;
        void *records = vault_map_record(vault, area, size);
        body = state_unpack(body, records, size);
        munmap(records, size);
    }
}

int migration_load(struct share *share, const struct state_head *head, const uint8_t *body,
                   struct error *error)
{
    if (share->resting)
        return error_set(error, -EBUSY, "the daemon is restarting; try again");
    if (!handover_rest(share, now_ns() + SETTLING_TIME) || share->commands) {
        handover_call_off(share);
        return error_set(error, -EBUSY, "the share is busy; 'pvnfs status' shows with what");
    }
    share_let_go(share, VAULT_LIVE, SETTLING_TIME);
    share_forget_records(share, VAULT_STANDBY);

    struct vault_head before = *share->vault->head;
    unpack(share->vault, head, body);
    /* These two are mapped already, and have one size whatever the state says. */
    share->vault->head->sizes[VAULT_FLIGHT] = before.sizes[VAULT_FLIGHT];
    share->vault->head->sizes[VAULT_SESSION] = before.sizes[VAULT_SESSION];
    session_expect_records(share->session);
    share->vault->head->standing = VAULT_LENT;
    share->arrived = true;
    return 0;
}

void migration_guest_runs(struct share *share)
{
    if (share->vault->head->standing != VAULT_LENT)
        return;
    share->vault->head->standing = VAULT_OURS;
    share_try(share);
}

void migration_guest_left(struct share *share)
{
    handover_end_drain(share);
    if (share->vault->head->standing != VAULT_LENT)
        return;
    share_forget_records(share, VAULT_STANDBY);
    share->arrived = false;
    health_back(&share->health);
    log_info("%s: its guest is elsewhere; standing by for the next", share->health.name);
}

void migration_warm_cache(struct share *share)
{
    const struct cache_options *cache = &share->options->stack.cache;

    if (share->arrived && cache->store && cache->mode != CACHE_OFF) {
        struct store_status status;
        store_status(cache->store, &status);
        session_warm(share->session, status.size / 4); /* other guests are using the rest */
    }
    share->arrived = false;
}
