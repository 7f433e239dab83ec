#include "daemon/fuse/inode_numbers.h"

#include "core/log.h"

#include <stdlib.h>

#define LOW_BITS 48
#define LOW_MASK ((1ULL << LOW_BITS) - 1)
#define TOP_BIT (1ULL << 63)
#define PREFIXES_MAX (1U << 15)

struct prefix {
    struct hash_link link;
    uint64_t fsid, high;
    uint64_t value;
};

uint64_t inode_number(struct inode_numbers *numbers, uint64_t fsid, uint64_t fileid)
{
    /* The C library hides directory entries whose number is 0. */
    if (fsid == numbers->root_fsid && fileid && !(fileid & TOP_BIT))
        return fileid;

    uint64_t high = fileid >> LOW_BITS;
    uint64_t hash = hash_bytes((uint64_t[]){fsid, high}, 2 * sizeof(uint64_t));
    hash_for_each_match (link, &numbers->prefixes, hash) {
        const struct prefix *prefix = container_of(link, struct prefix, link);
        if (prefix->fsid == fsid && prefix->high == high)
            return prefix->value | (fileid & LOW_MASK);
    }

    if (numbers->prefixes.count == PREFIXES_MAX) {
        if (!numbers->warned)
            log_warn("the source has too many file systems to number their files apart; two files "
                     "may now share an inode number; serve each file system as a share of its own");
        numbers->warned = true;
        return TOP_BIT | (hash ^ fileid);
    }
    struct prefix *prefix = must_calloc(1, sizeof(*prefix));
    *prefix = (struct prefix){
        .fsid = fsid, .high = high, .value = TOP_BIT | numbers->prefixes.count << LOW_BITS};
    hash_insert(&numbers->prefixes, &prefix->link, hash);
    return prefix->value | (fileid & LOW_MASK);
}

static void free_prefix(struct hash_link *link)
{
    free(container_of(link, struct prefix, link));
}

void inode_numbers_destroy(struct inode_numbers *numbers)
{
    hash_clear(&numbers->prefixes, free_prefix);
}
