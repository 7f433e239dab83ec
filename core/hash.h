/* An intrusive hash table. It stores hashes only, so the caller compares keys. Zeroed is empty. */
#pragma once

#include "core/util.h"

struct hash_link {
    struct hash_link *next;
    uint64_t hash;
};

struct hash_table {
    struct hash_link **buckets;
    size_t size, count;
};

/* Seeded at random for each process: never store the result. */
uint64_t hash_bytes(const void *bytes, size_t size);

/* The same in every process. Detects damage, but anybody can make two inputs collide. */
uint64_t hash_stable(const void *bytes, size_t size, uint64_t salt);

void hash_insert(struct hash_table *table, struct hash_link *link, uint64_t hash);
void hash_remove(struct hash_table *table, struct hash_link *link);

/* The first link with this hash that follows `after`, or the very first if `after` is NULL. */
struct hash_link *hash_find(const struct hash_table *table, uint64_t hash,
                            const struct hash_link *after);

/* Empties the table and frees its buckets. `release`, if not NULL, is called for each link. */
void hash_clear(struct hash_table *table, void (*release)(struct hash_link *link));

#define hash_for_each_match(link, table, hash)                                                     \
    for (struct hash_link *link = hash_find(table, hash, NULL); link;                              \
         link = hash_find(table, hash, link))
