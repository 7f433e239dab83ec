/* The second-level cache, as a layer of one share. docs/cache.md has its rules. */
#pragma once

#include "cache/store/store.h"
#include "core/health.h"
#include "core/vault.h"

enum cache_mode {
    CACHE_WRITE_THROUGH,
    CACHE_WRITE_BACK,
    CACHE_OFF,
};

struct cache_options {
    struct store *store; /* NULL: no cache */
    const char *share;   /* the name under which its write-back log is kept */
    enum cache_mode mode;
    const char *domain; /* NULL is the common one */
    bool exclusive;     /* nobody else changes a file while this share has it open, or just after */
    uint64_t log_size;  /* 0 takes the default */
    uint64_t drain_delay;  /* before logged writes are sent unasked; 0 takes the default */
    uint64_t landing_time; /* within which a write that was sent takes effect; likewise */
};

struct cache_source {
    const char *server; /* content keys are compared only within one */
    const char *name;   /* the same for every spelling of this source */
    bool readonly;
    struct vault *vault; /* may be NULL */
};

/*
 * Replays the share's write-back log, if it left one, and puts the layer on `*fs` unless the mode
 * is CACHE_OFF. A failure destroys `*fs`, and keeps the log.
 */
YIELDS int cache_layer(struct fs **fs, const struct cache_options *options,
                       const struct cache_source *source, struct health *health,
                       struct error *error);

struct cache_warming {
    uint64_t files, bytes, unreadable;
    /* Called now and then. Returns false to stop. */
    bool (*proceed)(struct cache_warming *warming, const char *path);
};

/* Reads a file or tree, named from the root, through a stack that has a cache layer. */
YIELDS int cache_warm(struct fs *fs, const struct fs_cred *cred, const char *path,
                      struct cache_warming *warming, struct error *error);
