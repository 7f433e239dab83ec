/*
 * Where the directories that callers hold were last seen. When a file moves, snapshots must be told
 * the path to its new place, and a handle does not say that. These are hints: other clients can
 * make them wrong. Nothing here yields.
 */
#pragma once

#include "core/fs.h"
#include "core/hash.h"

struct dirs {
    struct hash_table by_handle, by_key;
};

struct dir_hint {
    struct hash_link by_handle, by_key;
    uint64_t key, parent;
    uint64_t references;
    char *name;
    uint8_t handle_size;
    uint8_t handle[];
};

/* Counts one reference. */
void dirs_note(struct dirs *dirs, const struct fs_handle *handle, uint64_t key, uint64_t parent,
               const char *name);
void dirs_forget(struct dirs *dirs, const struct fs_handle *handle);
void dirs_move(struct dirs *dirs, uint64_t key, uint64_t parent, const char *name);
struct dir_hint *dirs_by_handle(const struct dirs *dirs, const struct fs_handle *handle);
struct dir_hint *dirs_by_key(const struct dirs *dirs, uint64_t key);
void dirs_clear(struct dirs *dirs);
