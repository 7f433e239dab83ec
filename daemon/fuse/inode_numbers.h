/*
 * Inode numbers for the guest, which sees one file system where the source may have many.
 *
 * On the root's file system a number is the source's own, if its top bit is clear. Any other keeps
 * its low 48 bits under a prefix that has the top bit set and stands for its file system and its
 * high 16 bits. Prefixes are handed out as they are met.
 */
#pragma once

#include "core/hash.h"
#include "core/shelf.h"

struct inode_numbers {
    uint64_t root_fsid;
    struct hash_table prefixes;
    bool warned;
    struct shelf shelf;
};

/* Takes over the prefixes that the vault has. */
void inode_numbers_init(struct inode_numbers *numbers, uint64_t root_fsid, struct vault *vault);
uint64_t inode_number(struct inode_numbers *numbers, uint64_t fsid, uint64_t fileid);
void inode_numbers_destroy(struct inode_numbers *numbers);
