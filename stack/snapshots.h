/* The snapshot layer on a source, for a share or for a command. */
#pragma once

#include "snapshot/snapshot.h"
#include "stack/stack.h"

enum snapshot_use {
    USE_SERVING,
    USE_READING, /* beside whoever serves it; may still leave a clone's marker */
    USE_MANAGING,
    USE_TAKING_OVER,
};

/* Options for snapshot/snapshot.h that reach a clone's origin as this source was reached. */
struct snapshot_setup {
    struct snapshot_options options;
    const struct stack_options *stack;
    struct health *health;
    char who[160];
};

void snapshot_setup(struct snapshot_setup *out, const struct source *source,
                    const struct stack_options *options, enum snapshot_use use,
                    struct health *health);

YIELDS int stack_open_snapshots(const struct source *source, const struct stack_options *options,
                                enum snapshot_use use, struct health *health, struct fs **out,
                                struct error *error);

/* Reaches the SOURCE that `text` names, and with `make` first makes its last directory. */
YIELDS int stack_open_place(const char *text, bool make, const struct stack_options *options,
                            struct health *health, struct fs **out, struct error *error);

/* For a sandbox: names each local directory that a local clone reads. Blocks. */
void each_local_origin(const char *directory, void (*visit)(void *arg, const char *origin),
                       void *arg);
