/* The files and directories that the guest has open, by FUSE file handle. */
#pragma once

#include "core/fs.h"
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
};

struct file_slot;

/* Zeroed, with `limit` set, is empty. */
struct files {
    struct file_slot *slots;
    uint32_t slot_count, first_free;
    uint32_t count, limit;
    uint32_t serial;
};

/* A zeroed record that the guest cannot reach yet, or NULL at the limit. */
struct open_file *files_reserve(struct files *files);
void files_free(struct files *files, struct open_file *file);

/* NULL unless the handle is open and not being closed. */
struct open_file *files_find(const struct files *files, uint64_t id);

/* The same for the first one at or after *cursor, which starts at 0 and is moved past it. */
struct open_file *files_next(const struct files *files, uint32_t *cursor);

void files_destroy(struct files *files);
