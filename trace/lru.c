/*
 * A larger cache holds all that a smaller one does. So each level is a list of only those blocks
 * that no smaller cache holds, and a block that falls off one level goes to the front of the next.
 * The first blocks of the array are the heads of those lists.
 */
#include "trace/lru.h"

#include <stdlib.h>

void lru_start(struct lru *lru)
{
    for (uint32_t i = 0; i < LRU_SIZES_MAX; i++)
        *array_add(&lru->blocks) = (struct lru_block){.older = i, .newer = i};
}

static void take_out(struct lru *lru, uint32_t number)
{
    struct lru_block *all = lru->blocks.at, *block = &all[number];
    all[block->older].newer = block->newer;
    all[block->newer].older = block->older;
    lru->used[block->level]--;
}

static void put_first(struct lru *lru, uint32_t number, uint32_t level)
{
    struct lru_block *all = lru->blocks.at, *block = &all[number];
    block->level = (uint8_t)level;
    if (level == lru->sizes)
        return;
    block->newer = level;
    block->older = all[level].older;
    all[block->older].newer = number;
    all[level].older = number;
    lru->used[level]++;
}

size_t lru_use(struct lru *lru, uint64_t key, struct lru_block **block)
{
    uint64_t *number = map_at(&lru->numbers, key);
    if (!*number) {
        *number = lru->blocks.count;
        array_add(&lru->blocks)->level = (uint8_t)lru->sizes;
    }
    *block = &lru->blocks.at[*number];

    size_t found = (*block)->level;
    if (found < lru->sizes)
        take_out(lru, (uint32_t)*number);
    put_first(lru, (uint32_t)*number, 0);
    for (uint32_t level = 0; level < lru->sizes; level++) {
        if (lru->used[level] <= lru->capacity[level] - (level ? lru->capacity[level - 1] : 0))
            break;
        uint32_t oldest = lru->blocks.at[level].newer;
        take_out(lru, oldest);
        put_first(lru, oldest, level + 1);
    }
    return found;
}

void lru_free(struct lru *lru)
{
    map_free(&lru->numbers);
    free(lru->blocks.at);
}
