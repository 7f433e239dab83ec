/*
 * What an NFS server's replies have said within the last second, kept to spare a round trip. The
 * tables have a fixed size and forget freely. Zeroed is ready. Nothing here yields.
 */
#pragma once

#include "core/fs.h"

#define RECENT_LIFE SECOND
#define RECENT_NAMES 4096
#define RECENT_DIRECTORIES 64

/*
 * Which object a name meant. Another client may have changed that since, so it serves only to judge
 * a change whose reply was lost.
 */
struct recent_name {
    uint64_t key;        /* 0 if nothing is known */
    uint64_t since : 63; /* when it was asked for, or when a name of this place last changed */
    uint64_t is_directory : 1;
    uint64_t handle_hash, fileid;
};

/* A directory as our last change left it. */
struct recent_directory {
    struct fs_handle handle; /* empty if nothing is known */
    struct fs_attr attr;
    uint64_t asked;   /* when that change began */
    uint64_t changed; /* when the last one ended, of any object that belongs in this place */
};

struct recent {
    uint64_t all_changed;
    struct recent_directory directories[RECENT_DIRECTORIES];
    struct recent_name names[RECENT_NAMES];
};

/* Each `asked` below is now_ns() from before the request was sent. Replies come in any order. */

struct recent_name recent_name_of(const struct fs_handle *dir, const char *name,
                                  const struct fs_entry *entry);
void recent_saw_name(struct recent *recent, const struct fs_handle *dir, const char *name,
                     uint64_t asked, const struct fs_entry *entry);
bool recent_find_name(const struct recent *recent, const struct fs_handle *dir, const char *name,
                      struct recent_name *out);
/* Follows each request that may have changed the name, or has found it missing. */
void recent_forget_name(struct recent *recent, const struct fs_handle *dir, const char *name);

/* Follows each reply that has an object's attributes, which may be newer than those kept here. */
void recent_saw_object(struct recent *recent, const struct fs_handle *handle,
                       const struct fs_attr *attr);

/*
 * One of the next three follows each request that may have changed a directory, whatever its
 * result. `after` is NULL if the reply had none.
 */
void recent_changed_names(struct recent *recent, const struct fs_handle *dir, uint64_t asked,
                          const struct fs_attr *after);
void recent_changed_object(struct recent *recent, const struct fs_handle *handle);
/* After a rename or rmdir, which changes directories that it does not name by handle. */
void recent_changed_tree(struct recent *recent);

/* As fs_recall. */
bool recent_recall(struct recent *recent, const struct fs_handle *dir, uint64_t *age,
                   struct fs_attr *out);
