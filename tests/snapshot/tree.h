/* A plain copy of a small tree, in memory. */
#pragma once

#include "snapshot/folder.h"

#define ITEMS_MAX 40
#define ITEM_PATH_MAX 200
#define FILE_SIZE_MAX (1400 * KIB)
#define XATTR_NAME "user.model"

/* Never changed, and so shared between copies. NULL is empty. */
struct bytes {
    unsigned users;
    size_t size;
    uint8_t at[];
};

struct inode {
    uint64_t number;
    uint32_t mode, uid;
    uint32_t nlink; /* these two are known only in a tree that was read */
    struct timespec mtime;
    uint8_t xattr;      /* 0: none */
    struct bytes *data; /* or a symlink's target */
};

struct item {
    char path[ITEM_PATH_MAX]; /* as in "/a/b" */
    struct inode inode;       /* alike in all the names of one object */
};

struct tree {
    unsigned count;
    struct item items[2 * ITEMS_MAX + 2];
};

#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
#define MUST(call) must((int64_t)(call), #call, __FILE__, __LINE__)
_Noreturn void fail(const char *file, int line, const char *format, ...) PRINTF(3, 4);
int64_t must(int64_t result, const char *call, const char *file, int line);

static inline size_t size_of(const struct bytes *bytes)
{
    return bytes ? bytes->size : 0;
}

/* A copy, cut or padded with zeros. */
struct bytes *bytes_resized(const struct bytes *old, size_t size);
void bytes_put(struct bytes *bytes);

void tree_clear(struct tree *tree);
void tree_copy(struct tree *to, const struct tree *from);
struct item *tree_find(const struct tree *tree, const char *path);
void tree_insert(struct tree *tree, const char *path, const struct inode *inode);
void tree_remove(struct tree *tree, const char *path);
/* Gives every name of the object this inode. */
void tree_update(struct tree *tree, const struct inode *inode);
bool is_within(const char *path, const char *dir);
void tree_move(struct tree *tree, const char *from, const char *to);

YIELDS void tree_read(struct tree *out, const struct held *root);

enum likeness {
    ALIKE_BUT_DATA,
    ALIKE,
    ALIKE_WITH_TIMES,
};

/* Returns the first difference, or NULL. */
const char *tree_difference(const struct tree *wanted, const struct tree *got,
                            enum likeness likeness);
/* Whether each byte of `got` is from one of two trees that differ in data alone. */
bool tree_is_between(const struct tree *before, const struct tree *after, const struct tree *got);

extern long tree_time_step; /* in ns: what is finer, a plain copy on the source cannot keep */
