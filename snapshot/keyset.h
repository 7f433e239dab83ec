/* A set of keys, each with a count. Zeroed is empty. */
#pragma once

#include "core/hash.h"

struct keyset {
    struct hash_table table;
};

/* Different keys give different hashes, so a table of keys need compare nothing else. */
static inline uint64_t key_hash(uint64_t key)
{
    key *= 0x9e3779b97f4a7c15;
    return key ^ key >> 32;
}

/* Declares `link`. The body may not change the table. */
#define table_for_each(link, table)                                                                \
    for (size_t link##_at = 0; link##_at < (table)->size; link##_at++)                             \
        for (struct hash_link *link = (table)->buckets[link##_at]; link; link = link->next)

bool keyset_has(const struct keyset *set, uint64_t key);
void keyset_add(struct keyset *set, uint64_t key);      /* a key that is there stays as it is */
void keyset_count_up(struct keyset *set, uint64_t key); /* it then needs one more removal */
uint32_t keyset_count(const struct keyset *set, uint64_t key);
uint32_t keyset_additions(const struct keyset *set, uint64_t key); /* since it was last absent */
void keyset_remove(struct keyset *set, uint64_t key);
void keyset_clear(struct keyset *set);

/* The caller frees the array. */
uint64_t *keyset_keys(const struct keyset *set, size_t *count);
