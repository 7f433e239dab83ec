/* What every layer shares: it is a file system that stands on the next one and owns it. */
#pragma once

#include "core/fs.h"
#include "core/stopwatch.h"

struct layer {
    struct fs fs;
    struct fs *next;
    struct fs_ops ops;
};

/* What a layer lets through unseen. It must have its own function for everything else. */
enum layer_passes {
    LAYER_PASSES_FILE_USE = 1 << 0,     /* read, sync, lock, close, content; holding handles */
    LAYER_PASSES_FILE_CHANGES = 1 << 1, /* write, fallocate, copy */
    LAYER_PASSES_QUESTIONS = 1 << 2,    /* what takes credentials or lists, and changes nothing */
    LAYER_PASSES_CHANGES = 1 << 3,      /* what takes credentials and may change something */
    LAYER_PASSES_ALL = (1 << 4) - 1,
};

/*
 * Makes `layer` a file system like `next`, with the functions that `own` sets. Unless `own` has a
 * destroy, `layer` must be the start of a block from malloc.
 */
struct fs *layer_init(struct layer *layer, struct fs *next, const struct fs_ops *own,
                      unsigned passes);

/* A layer that changes nothing, and charges the time in `next` to `stage`. */
struct fs *timed_layer(struct fs *next, enum timed_stage stage);

/* Calls an operation of the file system below the layer `self`, which is a struct fs. */
#define NEXT(self, operation, ...) layer_next(self)->ops->operation(layer_next(self), ##__VA_ARGS__)

static inline struct fs *layer_next(struct fs *self)
{
    return container_of(self, struct layer, fs)->next;
}
