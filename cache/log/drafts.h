/*
 * The log's pages before they reach the device, and what else the next process needs to keep this
 * one's word. They lie in the share's vault. A write whose data is on the device and whose entry is
 * in a draft therefore outlasts the process, though not the host, with no copy of its data.
 */
#pragma once

#include "cache/store/segment.h"
#include "core/vault.h"

#define DRAFTS 4
#define LOSSES_NAMED 64

struct drafts {
    struct page pages[DRAFTS];     /* a ring; of each only `size`, `done` and the entries count */
    uint64_t first, open;          /* by number: the oldest, and the one that takes entries */
    uint64_t promised;             /* the last serial that any draft has had */
    uint64_t done;                 /* as the last page said, whose segment may be gone */
    uint64_t loss_count;           /* past LOSSES_NAMED, any file may have lost writes */
    uint64_t losses[LOSSES_NAMED]; /* the fileids of open files that have */
};

VAULT_RECORD(struct drafts, (DRAFTS + 1) * BLOCK);

/* With what the last process left. Without a vault they are this process's own. */
struct drafts *drafts_map(struct vault *vault);
void drafts_unmap(struct drafts *drafts);

static inline struct page *draft(struct drafts *drafts, uint64_t number)
{
    return &drafts->pages[number % DRAFTS];
}

/* Opens the next. False if the ring is full. */
bool drafts_turn(struct drafts *drafts);
/* The next process is to know of no page and no write. */
void drafts_forget(struct drafts *drafts);

void drafts_add_loss(struct drafts *drafts, uint64_t fileid);
void drafts_remove_loss(struct drafts *drafts, uint64_t fileid);
