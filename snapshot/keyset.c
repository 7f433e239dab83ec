#include "snapshot/keyset.h"

#include <stdlib.h>

struct member {
    struct hash_link link;
    uint64_t key;
    uint32_t count, additions;
};

static struct member *find(const struct keyset *set, uint64_t key)
{
    struct hash_link *link = hash_find(&set->table, key_hash(key), NULL);
    return link ? container_of(link, struct member, link) : NULL;
}

bool keyset_has(const struct keyset *set, uint64_t key)
{
    return find(set, key);
}

void keyset_count_up(struct keyset *set, uint64_t key)
{
    struct member *member = find(set, key);
    if (!member) {
        member = must_calloc(1, sizeof(*member));
        member->key = key;
        hash_insert(&set->table, &member->link, key_hash(key));
    }
    member->count++;
    member->additions++;
}

uint32_t keyset_count(const struct keyset *set, uint64_t key)
{
    const struct member *member = find(set, key);
    return member ? member->count : 0;
}

uint32_t keyset_additions(const struct keyset *set, uint64_t key)
{
    const struct member *member = find(set, key);
    return member ? member->additions : 0;
}

void keyset_add(struct keyset *set, uint64_t key)
{
    if (!find(set, key))
        keyset_count_up(set, key);
}

void keyset_remove(struct keyset *set, uint64_t key)
{
    struct member *member = find(set, key);
    if (member && !--member->count) {
        hash_remove(&set->table, &member->link);
        free(member);
    }
}

static void free_member(struct hash_link *link)
{
    free(container_of(link, struct member, link));
}

void keyset_clear(struct keyset *set)
{
    hash_clear(&set->table, free_member);
}

uint64_t *keyset_keys(const struct keyset *set, size_t *count)
{
    uint64_t *keys = must_calloc(set->table.count + 1, sizeof(*keys));
    *count = 0;
    table_for_each (link, &set->table)
        keys[(*count)++] = container_of(link, struct member, link)->key;
    return keys;
}
