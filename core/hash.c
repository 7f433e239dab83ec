#include "core/hash.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#ifdef HAVE_XXH_DISPATCH
/* The library's, with the widest vectors that this processor has. */
uint64_t XXH3_64bits_withSeed_dispatch(const void *bytes, size_t size, uint64_t seed);
#endif

static uint64_t seed;

__attribute__((constructor)) static void choose_seed(void)
{
    random_bytes(&seed, sizeof(seed));
}

uint64_t hash_bytes(const void *bytes, size_t size)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}

uint64_t hash_stable(const void *bytes, size_t size, uint64_t salt)
{
#ifdef HAVE_XXH_DISPATCH
    return XXH3_64bits_withSeed_dispatch(bytes, size, salt);
#else
    return XXH3_64bits_withSeed(bytes, size, salt);
#endif
}

static struct hash_link **bucket(const struct hash_table *table, uint64_t hash)
{
    return &table->buckets[hash & (table->size - 1)];
}

static void push(struct hash_table *table, struct hash_link *link)
{
    link->next = *bucket(table, link->hash);
    *bucket(table, link->hash) = link;
}

static void grow(struct hash_table *table)
{
    struct hash_table old = *table;
    table->size = MAX(16, old.size * 2);
    table->buckets = must_calloc(table->size, sizeof(struct hash_link *));
    for (size_t i = 0; i < old.size; i++) {
        for (struct hash_link *link = old.buckets[i], *next; link; link = next) {
            next = link->next;
            push(table, link);
        }
    }
    free(old.buckets);
}

void hash_insert(struct hash_table *table, struct hash_link *link, uint64_t hash)
{
    if (table->count >= table->size)
        grow(table);
    link->hash = hash;
    push(table, link);
    table->count++;
}

void hash_remove(struct hash_table *table, struct hash_link *link)
{
    struct hash_link **at = bucket(table, link->hash);
    while (*at != link)
        at = &(*at)->next;
    *at = link->next;
    table->count--;
}

struct hash_link *hash_find(const struct hash_table *table, uint64_t hash,
                            const struct hash_link *after)
{
    if (!table->count)
        return NULL;
    struct hash_link *link = after ? after->next : *bucket(table, hash);
    while (link && link->hash != hash)
        link = link->next;
    return link;
}

void hash_clear(struct hash_table *table, void (*release)(struct hash_link *link))
{
    for (size_t i = 0; release && i < table->size; i++) {
        for (struct hash_link *link = table->buckets[i], *next; link; link = next) {
            next = link->next;
            release(link);
        }
    }
    free(table->buckets);
    *table = (struct hash_table){0};
}
