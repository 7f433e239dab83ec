/* Plain uses of a file system, made as the identity that keeps the snapshots. */
#pragma once

#include "core/fs.h"
#include "core/sync.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define CALL(fs, operation, ...) (fs)->ops->operation(fs, ##__VA_ARGS__)
#define OP(name) __typeof__(*((struct fs_ops *)0)->name)

extern const struct fs_cred keeper;

static inline bool is_missing(int64_t result)
{
    return result == -ENOENT || result == -ESTALE || result == -ENOTDIR;
}

static inline bool is_full(int64_t result)
{
    return result == -ENOSPC || result == -EDQUOT;
}

/* An entry whose reference, if `fs` is set, is dropped at the end of the block. */
struct held {
    struct fs *fs;
    struct fs_entry entry;
};

#define HELD(name) __attribute__((cleanup(held_drop))) struct held name = {0}
void held_drop(struct held *held);
/* Both replace what `out` held, once they have succeeded. `dir` may be its handle. */
YIELDS int held_lookup(struct held *out, struct fs *fs, const struct fs_handle *dir,
                       const char *name);
YIELDS int held_root(struct held *out, struct fs *fs);

/* A directory of ours. Zeroed is closed, and a closed one holds nothing. */
struct folder {
    struct held held;
    struct fs_file *syncer;
    struct coro_mutex mutex;
};

#define FOLDER(name) __attribute__((cleanup(folder_close))) struct folder name = {0}

static inline bool folder_is_open(const struct folder *folder)
{
    return folder->held.fs;
}

/* Whether a user who is neither root nor its owner may look for `name` there. */
YIELDS bool admits_strangers(const struct held *dir, const char *name);

/* Opens it, or looks again at one that is open. A store that another user made gives -EACCES. */
YIELDS int folder_open(struct folder *folder, struct folder *parent, const char *name, bool make);
YIELDS void folder_close(struct folder *folder);
YIELDS int folder_find(const struct folder *folder, const char *name, struct held *out);
/* Makes the changes to its names stable. */
YIELDS int folder_sync(struct folder *folder);
/* A name that is not there is no error. */
YIELDS int folder_remove(struct folder *folder, const char *name);
YIELDS int folder_rename(struct folder *folder, const char *from, const char *to);
/* Makes or replaces a small file, and makes it stable. */
YIELDS int folder_put(struct folder *folder, const char *name, const void *bytes, size_t size);
YIELDS int folder_get_text(struct folder *folder, const char *name, char *out, size_t room);

/* An open regular file. Zeroed is closed. */
struct plain {
    struct held held; /* holds nothing if the caller holds the handle */
    struct fs *fs;
    struct fs_file *file;
};

#define PLAIN(name) __attribute__((cleanup(plain_leave))) struct plain name = {0}
YIELDS int plain_open(struct plain *out, struct fs *fs, const struct fs_handle *handle,
                      unsigned access);
YIELDS int plain_open_in(struct plain *out, const struct folder *folder, const char *name,
                         unsigned access);
/* -EEXIST if the name is taken. */
YIELDS int plain_create(struct plain *out, struct fs *fs, const struct fs_handle *dir,
                        const char *name);
YIELDS int plain_close(struct plain *plain);
YIELDS void plain_leave(struct plain *plain);
YIELDS ssize_t plain_read(const struct plain *plain, void *bytes, size_t size, uint64_t offset);
/* All of it or an error. `flags`: enum fs_write_flag. */
YIELDS int plain_write(const struct plain *plain, const void *bytes, size_t size, uint64_t offset,
                       unsigned flags);
YIELDS int plain_attr(const struct plain *plain, struct fs_attr *out);
YIELDS int plain_resize(const struct plain *plain, uint64_t size);

/* The entries of a directory, without "." and "..". */
struct names {
    struct name {
        char *text;
        uint64_t fileid, cookie;
        uint32_t type;
    } * items;
    size_t count, room;
};

#define NAMES(name) __attribute__((cleanup(names_free))) struct names name = {0}
void names_add(struct names *names, const char *text, uint64_t fileid, uint32_t type);
void names_free(struct names *names);
void names_sort(struct names *names);
const struct name *names_find(const struct names *sorted, const char *text);
YIELDS int names_read(struct names *out, struct fs *fs, const struct fs_handle *dir);
YIELDS int folder_list(const struct folder *folder, struct names *out);

/* Gives the names cookies that do not depend on their neighbours, and adds "." and "..". */
void names_number(struct names *names, uint64_t self, uint64_t parent);
void names_offer(const struct names *numbered, struct fs_listing *listing);

/* Our files are named by one or two numbers. */
struct hex_name {
    char text[48];
};

struct hex_name hex_name(const char *prefix, uint64_t first);
struct hex_name hex_pair(const char *prefix, uint64_t first, uint64_t second);
/* Reads `count` numbers after the prefix. Returns the rest of the name, or NULL. */
const char *hex_parse(const char *name, const char *prefix, uint64_t *numbers, unsigned count);

uint64_t random_id(void); /* never 0 */
