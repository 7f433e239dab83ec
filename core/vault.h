/*
 * A share's vault: what it must not forget, in memory that outlives the serving process. A crash,
 * a restart and a migration all go on from it. docs/migration.md has the format.
 *
 * It is one sparse memory file, with an area for each kind of record. Records hold no pointer.
 * The process may die between any two stores, so each change becomes true with a single last one.
 * Whoever reads records back checks them: they may come from another host, or from a process that
 * went astray.
 *
 * Everything here runs on the share's thread. Where a vault may be NULL, nothing is kept.
 */
#pragma once

#include "core/kept.h"
#include "core/list.h"

/* Of every record's layout and meaning. VAULT_RECORD catches most changes that must raise it. */
#define VAULT_VERSION 1
#define VAULT_RECORD(type, size)                                                                   \
    _Static_assert(sizeof(type) == (size), "a changed record needs a new VAULT_VERSION")

enum vault_area {
    VAULT_FLIGHT,
    VAULT_SESSION,
    VAULT_NODES,
    VAULT_PREFIXES,
    VAULT_FILES,
    VAULT_LOCKS,
    VAULT_ORPHANS,
    VAULT_NFS4_CLIENT,
    VAULT_NFS4_OPENS,
    VAULT_NFS4_HOLDERS,
    VAULT_NFS4_RANGES,
    /* These never leave the host: writes are made stable first. */
    VAULT_WRITERS,
    VAULT_WRITE_POOL,
    VAULT_REDO,
    VAULT_DRAFTS,
    VAULT_AREAS,
    VAULT_TRAVELLING_AREAS = VAULT_WRITERS,
};

/* What a process that finds the records is to do with them. */
enum vault_standing {
    VAULT_EMPTY,   /* nothing: the source had not been reached */
    VAULT_OURS,    /* go on from them */
    VAULT_LENT,    /* another daemon has a copy; go on only if the guest runs here */
    VAULT_STANDBY, /* nothing, and leave the source alone until a guest needs it */
};

enum vault_phase {
    VAULT_LIVE,
    VAULT_RESUMING, /* files that are opened and locks that are taken were so before */
    VAULT_PARTING,  /* what is closed or unlocked stays at the source, and on record */
};

struct vault_head {
    uint32_t version;
    uint32_t standing; /* enum vault_standing */
    uint64_t source;   /* tells the source from others; 0 until it has been reached */
    uint32_t nfs_version;
    uint32_t write_pool;
    uint64_t sizes[VAULT_AREAS]; /* how much of each is in use */
};

struct vault {
    int fd; /* -1 if no file could be made: it is then private memory, and keeps nothing */
    struct vault_head *head;
    enum vault_phase phase;
    struct list hooks;
    struct kept kept;
};

/* Takes over `fd`, which is -1 for a new vault. */
struct vault *vault_open(int fd);
void vault_close(struct vault *vault);

static inline bool vault_lasts(const struct vault *vault)
{
    return vault && vault->fd >= 0;
}

static inline bool vault_in(const struct vault *vault, enum vault_phase phase)
{
    return (vault ? vault->phase : VAULT_LIVE) == phase;
}

/* No store before this is put off until after it. */
static inline void vault_order(void)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

/* The start of an area, or without a vault zeroed memory. NULL if there is no address space. */
void *vault_map(struct vault *vault, enum vault_area area, size_t size);
/* The same, for an area that is in use up to `size`. It aborts instead of failing. */
void *vault_map_record(struct vault *vault, enum vault_area area, size_t size);
/* Zeroes whole pages of what vault_map gave, and returns their memory to the system. */
void vault_discard(const struct vault *vault, void *pages, size_t size);

size_t vault_size(const struct vault *vault, enum vault_area area);
void vault_grow(struct vault *vault, enum vault_area area, size_t size);
/* Empties the areas from `first` to `last`. */
void vault_clear(struct vault *vault, enum vault_area first, enum vault_area last);

/* For a layer that must let go of what nobody has claimed, once the files are open again. */
struct vault_hook {
    YIELDS void (*resumed)(struct vault_hook *hook);
    struct list link;
};

/* A hook that has been added is removed before it is freed. Removing a zeroed one is harmless. */
void vault_add_hook(struct vault *vault, struct vault_hook *hook);
void vault_remove_hook(struct vault_hook *hook);
/* Ends VAULT_RESUMING, and calls each hook once, the newest first. */
YIELDS void vault_resumed(struct vault *vault);
