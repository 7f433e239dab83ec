/* One owner's locks on one object: see lock.c. */
#pragma once

#include "backend/lock_ranges.h"
#include "backend/nfs4/state.h"

struct holder {
    uint64_t owner;
    uint64_t serial; /* its name at the server */
    struct nfs4_state state;
    uint32_t whole_epoch;      /* in which the server had all the ranges */
    struct fs_lock unanswered; /* may have been granted; F_UNLCK if there is no such request */
    bool stray;
    struct lock_ranges ranges;

    struct nfs4_file *anchor;
    unsigned users;
    struct coro_mutex changing;
    struct hash_link by_owner;
    struct list by_anchor, lost;

    /* For records.c. */
    struct fs_lock asked; /* the change under way, if `asking` */
    bool asking;
    bool inherited, claimed; /* from the last process, and by its owner since */
    uint32_t place, generation;
    uint32_t *range_places, range_place_count;
};

/* NULL if the owner has one on that object already. */
struct holder *nfs4_holder_again(struct nfs4_file *anchor, uint64_t owner, uint64_t serial);
