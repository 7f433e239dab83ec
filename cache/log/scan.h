/* Reads what an earlier run left in a log's segments and drafts. None of it is trusted. */
#pragma once

#include "cache/log/internal.h"

struct scanned_file {
    struct hash_link link;
    struct list order;
    struct entry_log_file entry; /* the latest */
    struct fs_file *file;        /* replay's */
    struct fs_attr attr;         /* as replay found it */
};

struct scan {
    struct entry_log_write *writes; /* in order; those that are not done */
    size_t count;
    struct hash_table by_id;
    struct list files;
    uint64_t stable, done;
    bool has_drafts; /* that the device may lack */
};

/* Keeps the writes up to the first that was torn, and reports those that are damaged. */
YIELDS void scan_log(struct log *log, struct scan *scan);
void scan_free(struct scan *scan);
struct scanned_file *scan_file(const struct scan *scan, uint64_t id);

/* All but its file. */
struct record scan_record(struct log *log, const struct entry_log_write *write);
