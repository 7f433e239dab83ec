#include "cache/log/drafts.h"

#include <sys/mman.h>

static bool make_sense(struct drafts *drafts)
{
    bool sound = drafts->open <= INT64_MAX && drafts->first <= drafts->open &&
                 drafts->open - drafts->first < DRAFTS;

    for (uint64_t number = drafts->first; sound && number <= drafts->open; number++)
        sound = draft(drafts, number)->size <= PAGE_ROOM;
    return sound;
}

static void blank(struct page *page)
{
    page->size = 0;
    page->done = 0;
    vault_order();
}

struct drafts *drafts_map(struct vault *vault)
{
    struct drafts *drafts = vault_map_record(vault, VAULT_DRAFTS, sizeof(*drafts));

    /* The promise stands, so the replay reports their writes as lost. */
    if (!make_sense(drafts)) {
        blank(draft(drafts, 0));
        drafts->first = drafts->open = 0;
    }
    return drafts;
}

void drafts_unmap(struct drafts *drafts)
{
    munmap(drafts, sizeof(*drafts));
}

bool drafts_turn(struct drafts *drafts)
{
    if (drafts->open - drafts->first == DRAFTS - 1)
        return false;
    blank(draft(drafts, drafts->open + 1));
    drafts->open++;
    vault_order();
    return true;
}

void drafts_forget(struct drafts *drafts)
{
    drafts->promised = 0;
    vault_order();
    blank(draft(drafts, drafts->open));
    drafts->first = drafts->open;
    vault_order();
    drafts->done = 0;
    vault_order();
}

static uint64_t *find_loss(struct drafts *drafts, uint64_t fileid)
{
    for (uint64_t i = 0; i < MIN(drafts->loss_count, LOSSES_NAMED); i++) {
        if (drafts->losses[i] == fileid)
            return &drafts->losses[i];
    }
    return NULL;
}

void drafts_add_loss(struct drafts *drafts, uint64_t fileid)
{
    if (drafts->loss_count > LOSSES_NAMED || find_loss(drafts, fileid))
        return;
    if (drafts->loss_count < LOSSES_NAMED)
        drafts->losses[drafts->loss_count] = fileid;
    vault_order();
    drafts->loss_count++;
    vault_order();
}

void drafts_remove_loss(struct drafts *drafts, uint64_t fileid)
{
    uint64_t *loss = drafts->loss_count <= LOSSES_NAMED ? find_loss(drafts, fileid) : NULL;

    if (!loss)
        return;
    *loss = drafts->losses[drafts->loss_count - 1];
    vault_order();
    drafts->loss_count--;
}
