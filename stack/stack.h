/* Turns a source and options into a file system, for every front end and command. */
#pragma once

#include "cache/cache.h"
#include "core/error.h"
#include "core/fs.h"
#include "core/health.h"
#include "core/vault.h"
#include "stack/id_map.h"
#include "stack/source.h"

struct stack_options {
    bool readonly;
    uint64_t nas_timeout; /* 0 waits for ever */
    size_t write_pool;    /* 0 takes the default */
    struct id_options ids;
    const char *credentials; /* a file; for an SMB source, $PVNFS_CREDENTIALS is the default */
    struct smb_options smb;
    struct vault *vault; /* for what must outlive the process; may be NULL */
    struct cache_options cache;
    const char *snapshot; /* serve this one instead of the live files */
    bool shared;          /* other clients write to the source too */
};

/* Fails on wrong usage: a malformed source, or NFS that is to be signed or sealed. */
int stack_parse_source(const char *text, const struct stack_options *options, struct source *out,
                       struct error *error);

/* For a process that will lose sight of the file. Opening a source does this if nobody has. */
int stack_read_credentials(const struct source *source, struct stack_options *options,
                           struct error *error);

/*
 * The back end alone, at the best version that the source offers. Gives up within
 * BACKEND_CONNECT_TIME. `health` has its name set, and outlives the file system. Every source
 * is opened here, a clone's origin too, so none that cannot be signed or sealed as asked is
 * reached.
 */
YIELDS int stack_open_backend(const struct source *source, const struct stack_options *options,
                              struct health *health, struct fs **out, struct error *error);

/* The back end under every layer that it and the options call for. */
YIELDS int stack_open(const struct source *source, const struct stack_options *options,
                      struct health *health, struct fs **out, struct error *error);
