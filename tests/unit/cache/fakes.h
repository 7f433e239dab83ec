/* A device and a source in memory. Both yield at random, and can lose what has not been synced. */
#pragma once

#include "cache/cache.h"

#define DISK_SIZE (6 * MIB)
#define FILES 4
#ifndef FILE_WORDS
#define FILE_WORDS (48 * KIB) /* files are made of 8-byte words */
#endif
#define FILE_SIZE (FILE_WORDS * sizeof(uint64_t))

extern uint64_t random_state;
uint64_t random_below(uint64_t limit);

/* Called before each step that either of them takes. */
extern void (*on_step)(void);
extern bool steps_yield; /* by default */

struct disk {
    struct medium medium;
    uint8_t *now, *stable;
    uint64_t unsynced[DISK_SIZE / BLOCK]; /* the number of the write, or 0 */
    bool touched[DISK_SIZE / BLOCK];
    uint64_t writes, bytes_written;
    bool syncs_at_once; /* so it has no use for `stable` */
    bool refuses_writes;
};

struct disk *disk_new(void);
struct disk *disk_copy(const struct disk *disk);
/* What a power cut would leave: each unsynced sector kept, dropped or garbled. */
struct disk *disk_after_power_cut(const struct disk *disk);
void disk_free(struct disk *disk);

struct contents {
    uint64_t words[FILE_WORDS];
    uint64_t size, changes;
};

/* File i has the one-byte handle i. Any file that is created is number FILES. */
struct nas {
    struct fs fs;
    struct contents now[FILES + 1], stable[FILES + 1];
    time_t epoch;                 /* stamped on the first FILES files */
    time_t lead;                  /* of the clock that stamps the others, and the top directory */
    bool hides_clock;             /* the top directory is from 1970 */
    bool clock_stopped;           /* changes leave the timestamps as they are */
    unsigned conflicts, replaced; /* such copies have been created */
    unsigned reads, getattrs;
    int write_error;
    bool stalls_a_read; /* the next, until `stalled` is woken */
    struct coro *stalled;
    bool lost_the_right; /* to write */
    void (*on_write)(struct nas *nas, unsigned file, const uint64_t *words, uint64_t offset,
                     size_t size);
};

void nas_init(struct nas *nas);
void nas_forget_unsynced(struct nas *nas);

static inline struct fs_handle handle_of(unsigned file)
{
    return (struct fs_handle){1, {(uint8_t)file}};
}

/* The cache over both. */
struct rig {
    struct store *store;
    struct fs *fs;
    struct health health;
    struct error error;
};

extern struct vault *rig_vault;

#define ON(rig, operation, ...) (rig)->fs->ops->operation((rig)->fs, ##__VA_ARGS__)

/* Formats a disk that holds no store. After a failure nothing is open. */
YIELDS int rig_start(struct rig *rig, struct disk *disk, struct nas *nas,
                     struct cache_options options);
YIELDS void rig_stop(struct rig *rig);
/* NULL on failure. */
YIELDS struct fs_file *rig_open(struct rig *rig, unsigned file, unsigned access);
