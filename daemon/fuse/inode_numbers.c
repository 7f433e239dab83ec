#include "daemon/fuse/inode_numbers.h"

#include "core/log.h"

#include <stdlib.h>

#define LOW_BITS 48
#define LOW_MASK ((1ULL << LOW_BITS) - 1)
#define TOP_BIT (1ULL << 63)
#define PREFIXES_MAX (1U << 15)

struct prefix_key {
    uint64_t fsid, high;
};

struct prefix {
    struct hash_link link;
    struct prefix_key key;
    uint64_t value;
};

VAULT_RECORD(struct prefix_key, 16);

static uint64_t add_prefix(struct inode_numbers *numbers, const struct prefix_key *key)
{
    struct prefix *prefix = must_calloc(1, sizeof(*prefix));
    *prefix = (struct prefix){.key = *key, .value = TOP_BIT | numbers->prefixes.count << LOW_BITS};
    hash_insert(&numbers->prefixes, &prefix->link, hash_bytes(key, sizeof(*key)));
    return prefix->value;
}

/* No record is ever dropped, so they stand in the order of their values. */
void inode_numbers_init(struct inode_numbers *numbers, uint64_t root_fsid, struct vault *vault)
{
    struct prefix_key key;

    *numbers = (struct inode_numbers){.root_fsid = root_fsid};
    shelf_open(&numbers->shelf, vault, VAULT_PREFIXES, sizeof(key));
    for (uint32_t place = 0;
         numbers->prefixes.count < PREFIXES_MAX && shelf_next(&numbers->shelf, &place, &key);)
        add_prefix(numbers, &key);
}

uint64_t inode_number(struct inode_numbers *numbers, uint64_t fsid, uint64_t fileid)
{
    /* The C library hides directory entries whose number is 0. */
    if (fsid == numbers->root_fsid && fileid && !(fileid & TOP_BIT))
        return fileid;

    struct prefix_key key = {fsid, fileid >> LOW_BITS};
    uint64_t hash = hash_bytes(&key, sizeof(key));
    hash_for_each_match (link, &numbers->prefixes, hash) {
        const struct prefix *prefix = container_of(link, struct prefix, link);
        if (prefix->key.fsid == fsid && prefix->key.high == key.high)
            return prefix->value | (fileid & LOW_MASK);
    }

    if (numbers->prefixes.count == PREFIXES_MAX) {
        if (!numbers->warned)
            log_warn("the source has too many file systems to number their files apart; two files "
                     "may now share an inode number; serve each file system as a share of its own");
        numbers->warned = true;
        return TOP_BIT | (hash ^ fileid);
    }
    shelf_put(&numbers->shelf, &(uint32_t){0}, &key);
    return add_prefix(numbers, &key) | (fileid & LOW_MASK);
}

static void free_prefix(struct hash_link *link)
{
    free(container_of(link, struct prefix, link));
}

void inode_numbers_destroy(struct inode_numbers *numbers)
{
    hash_clear(&numbers->prefixes, free_prefix);
    shelf_close(&numbers->shelf);
}
