/* The data files of one folder. A few stay open between uses. */
#pragma once

#include "core/hash.h"
#include "snapshot/folder.h"

struct data_file {
    struct hash_link link;
    struct list idle;
    uint64_t home, key;
    unsigned users;
    bool discarded;
    struct coro_mutex opening;
    struct plain plain;
};

struct pool {
    struct folder folder, *parent;
    const char *name;
    bool writable;
    struct hash_table files;
    struct list idle;
    unsigned idle_count;
};

void pool_init(struct pool *pool, struct folder *parent, const char *name);
/* With `make`, a file that is missing is made, and its name is stable. */
YIELDS int pool_get(struct pool *pool, uint64_t home, uint64_t key, bool make,
                    struct data_file **out);
YIELDS void pool_put(struct pool *pool, struct data_file *file);
/* Without opening it. */
YIELDS int pool_attr(struct pool *pool, uint64_t home, uint64_t key, struct fs_attr *out);
YIELDS int pool_remove(struct pool *pool, uint64_t home, uint64_t key);
/* Removes the files that `wanted` turns down. */
YIELDS int pool_sweep(struct pool *pool, bool (*wanted)(void *arg, uint64_t home, uint64_t key),
                      void *arg);
YIELDS void pool_close_idle(struct pool *pool);
/* Closes the folder and the idle files. Those in use close when they are put back. */
YIELDS void pool_close(struct pool *pool);
