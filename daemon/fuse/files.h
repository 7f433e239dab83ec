/* The files and directories that the guest has open, by FUSE file handle. */
#pragma once

#include "core/fs.h"
#include "core/shelf.h"
#include "core/sync.h"

struct node;

struct open_file {
    uint64_t id;
    struct node *node; /* held */
    struct fs_file *file;
    struct fs_cred cred;
    unsigned access; /* enum fs_access */
    bool directory;
    bool direct; /* the guest bypasses its page cache */
    bool closing;
    unsigned users; /* requests at work on it */
    struct waitq unused;
    uint64_t end_cookie;       /* of a directory: where its listing was found to end, or 0 */
    uint64_t size_known_until; /* for appends: see append_offset in io.c */
    uint64_t size_known_epoch;
    uint64_t opened_size, opened_change;
    bool appended;
    bool drops_pages; /* the guest was told to, and has not yet shown that it did */
    int broken;       /* it did not come whole from the last process: the answer to each request */
    int lost_write;   /* for its next flush or fsync: see redo.c */
    uint32_t place;   /* of its record */
};

struct file_record {
    uint64_t id, node;
    struct fs_cred cred;
    uint16_t access;
    uint8_t directory, direct;
    int32_t broken, lost_write;
};

struct file_slot;

/* Zeroed, with `limit` set, is empty. */
struct files {
    struct file_slot *slots;
    uint32_t slot_count, first_free;
    uint32_t count, limit;
    uint32_t serial;
    struct shelf shelf;
};

/* A zeroed record that the guest cannot reach yet, or NULL at the limit. */
struct open_file *files_reserve(struct files *files);
/* The same with an id that an earlier process gave, or NULL if that cannot be. It is for an empty
 * table, and files_mend follows the last. */
struct open_file *files_reserve_again(struct files *files, uint64_t id);
void files_mend(struct files *files);
void files_free(struct files *files, struct open_file *file);

/* NULL unless the handle is open and not being closed. */
struct open_file *files_find(const struct files *files, uint64_t id);

/* The same for the first one at or after *cursor, which starts at 0 and is moved past it. */
struct open_file *files_next(const struct files *files, uint32_t *cursor);

void files_destroy(struct files *files);
