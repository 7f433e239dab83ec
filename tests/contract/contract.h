/*
 * The promises of core/fs.h, checked on any source.
 *
 * cmocka runs inside one coroutine, and a failed assertion jumps up that coroutine's stack. So code
 * in any other coroutine must not assert: it uses WORKER_CHECK.
 */
#pragma once

#include "stack/stack.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* It needs the above first. */
#include <cmocka.h>

/* What a source may lack. A run states which of them it must have. */
enum ability {
    CAN_LOCK = 1 << 0,
    CAN_XATTR = 1 << 1,
    CAN_ALLOCATE = 1 << 2,
    CAN_SEE_HOLES = 1 << 3,
    CAN_COPY = 1 << 4,
    CAN_EXCHANGE = 1 << 5,
};

/* What a run must offer for a suite to be part of it. */
enum need {
    NEEDS_ROOT = 1 << 0,      /* and a source that does not squash it */
    NEEDS_DIRECTORY = 1 << 1, /* the source's files, on the server's side */
    NEEDS_UNLINKED = 1 << 2,  /* the whole stack, or a back end with FS_KEEPS_UNLINKED */
    NEEDS_LOCAL = 1 << 3,
    NEEDS_ORPHANS = 1 << 4, /* the whole stack, on a back end without FS_KEEPS_UNLINKED */
    NEEDS_MODES = 1 << 5,   /* no FS_LACKS_MODES */
};

struct suite {
    const struct CMUnitTest *tests;
    size_t count;
    unsigned needs;
};

#define TEST(function) cmocka_unit_test_setup_teardown(function, enter_test, leave_test)
#define SUITE(name, needs, ...)                                                                    \
    static const struct CMUnitTest name##_tests[] = {__VA_ARGS__};                                 \
    const struct suite name##_suite = {name##_tests, ARRAY_LEN(name##_tests), needs}

extern const struct suite names_suite, attrs_suite, data_suite, listing_suite, locks_suite,
    xattrs_suite, concurrency_suite, credentials_suite, behind_suite, unlinked_suite, local_suite,
    orphans_suite;

struct client {
    struct fs *fs;
    struct fs_handle top; /* the running test's own empty directory, mode 0777 */
};

extern struct client first, second; /* two clients of the source */
extern struct source source;
extern struct fs_cred me;
extern unsigned abilities;
extern const char *server_directory;

#define LACKS(what) (first.fs->features & FS_LACKS_##what)
#define TOP (&first.top)
#define FS(operation, ...) first.fs->ops->operation(first.fs, ##__VA_ARGS__)
#define SECOND_FS(operation, ...) second.fs->ops->operation(second.fs, ##__VA_ARGS__)

void check_result(int64_t got, int64_t wanted, const char *call, const char *file, int line);
#define GIVES(wanted, call)                                                                        \
    check_result((int64_t)(call), (int64_t)(wanted), #call, __FILE__, __LINE__)
#define OK(call) GIVES(0, call)
/* For a failure that POSIX lets a system report in either of two ways. */
#define GIVES_EITHER(one, another, call)                                                           \
    do {                                                                                           \
        int64_t either = (call);                                                                   \
        check_result(either, either == (another) ? either : (one), #call, __FILE__, __LINE__);     \
    } while (0)

int enter_test(void **state);
int leave_test(void **state);
void consider_snapshot(bool test_begins);

/* These assert success. The handles and files that they return are released when the test ends. */
const struct fs_handle *keep(const struct client *client, const struct fs_entry *entry);
struct fs_file *keep_open(const struct client *client, struct fs_file *file);
const struct fs_handle *find_by(const struct client *client, const struct fs_handle *dir,
                                const char *name);
const struct fs_handle *find(const struct fs_handle *dir, const char *name);
const struct fs_handle *make_as(const struct fs_cred *cred, const struct fs_handle *dir,
                                const char *name, uint32_t mode);
const struct fs_handle *make_dir(const struct fs_handle *dir, const char *name);
const struct fs_handle *make_link(const struct fs_handle *dir, const char *name,
                                  const char *target);
const struct fs_handle *make_file(const struct fs_handle *dir, const char *name, const char *text);
struct fs_file *open_by(const struct client *client, const struct fs_cred *cred,
                        const struct fs_handle *handle, unsigned access);
struct fs_file *open_file(const struct fs_handle *handle); /* to read and write */
struct fs_file *open_second(const char *name);             /* the same, in the second's top */
struct fs_file *create_file(const char *name, uint32_t mode, const struct fs_cred *cred);
void close_file(struct fs_file *file);

/* `mode`, or what a source without modes shows for that type. */
uint32_t shown(uint32_t mode);
/* `mode`, but a regular file on a source that cannot make that type. */
uint32_t makeable(uint32_t mode);

struct fs_attr attr_of(const struct fs_handle *handle);
struct fs_attr change(const struct fs_handle *handle, struct fs_change wanted);
void write_text(struct fs_file *file, uint64_t offset, const char *text);
void assert_reads(struct fs_file *file, const char *text); /* the whole file */
void assert_holds(const struct fs_handle *handle, const char *text);
void assert_gone(const struct fs_handle *handle);
void assert_same(const struct fs_handle *one, const struct fs_handle *another);
/* `names` are sorted and joined by spaces, without "." and "..". */
void assert_lists(const struct fs_handle *dir, const char *names);

/* These return the result, and keep nothing. */
int try_lookup(const struct fs_cred *cred, const struct fs_handle *dir, const char *name);
int try_make(const struct fs_cred *cred, const struct fs_handle *dir, const char *name,
             uint32_t mode);
int try_open(const struct fs_cred *cred, const struct fs_handle *handle, unsigned access);
int try_getattr(const struct fs_handle *handle);
int try_change(const struct fs_cred *cred, const struct fs_handle *handle, struct fs_change wanted);
int move(const struct fs_handle *from_dir, const char *from, const struct fs_handle *to_dir,
         const char *to);

/* Bytes that depend on the seed and on their offset. */
void fill(uint8_t *bytes, size_t size, uint64_t offset, unsigned seed);

/* Short-lived text: each lasts for the next seven calls, and not across a yield in a worker. */
const char *text_of(const char *format, ...) PRINTF(1, 2);
const char *on_server(const char *name); /* the path of a name in the test's directory */

/* Runs `count` workers at once, and asserts that no WORKER_CHECK failed. */
void run_workers(unsigned count, void (*work)(unsigned index, void *arg), void *arg);
bool worker_check(int64_t got, int64_t wanted, const char *call, int line);
#define WORKER_CHECK(wanted, call)                                                                 \
    do {                                                                                           \
        if (!worker_check((int64_t)(call), (int64_t)(wanted), #call, __LINE__))                    \
            return;                                                                                \
    } while (0)

/* All that has been read of a directory. */
struct catalog {
    struct fs_listing listing;
    const struct client *client;
    struct fs_file *dir;
    unsigned room;
    size_t count;
    struct catalog_item {
        char *name;
        struct fs_dirent dirent;
        struct fs_entry entry; /* if dirent.entry is not NULL */
    } * items;
};

void catalog_open(struct catalog *catalog, const struct client *client, const struct fs_handle *dir,
                  bool with_entries);
/* One readdir with room for so many. Returns false at the end. */
bool catalog_step(struct catalog *catalog, unsigned room);
void catalog_cut(struct catalog *catalog, size_t count); /* goes back to just after that many */
void catalog_close(struct catalog *catalog);
