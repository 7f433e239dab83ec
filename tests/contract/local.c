/* What a local directory promises besides: to stay inside itself, and to hold few descriptors. */
#include "tests/contract/contract.h"

#include <dirent.h>

/* Beside the test's directory, so outside it, but on the same file system. */
static const char *outside(const char *name)
{
    return on_server(text_of("../outside-%d%s", getpid(), name));
}

static void a_directory_swapped_for_a_symlink_is_stale(void **state)
{
    const struct fs_handle *dir = make_dir(TOP, "d"), *file = make_file(dir, "f", "text");
    OK(rename(on_server("d"), outside("")));
    OK(symlink(outside(""), on_server("d")));
    int results[] = {try_open(&me, file, FS_READ), try_lookup(&me, dir, "f"),
                     try_make(&me, dir, "g", S_IFREG | 0644), FS(unlink, &me, dir, "f")};
    OK(unlink(on_server("d")));
    OK(rename(outside(""), on_server("d")));
    for (size_t i = 0; i < ARRAY_LEN(results); i++)
        GIVES(-ESTALE, results[i]);
    assert_holds(file, "text");
}

static void a_file_swapped_for_a_fifo_is_not_opened(void **state)
{
    const struct fs_handle *file = make_file(TOP, "f", "");
    OK(unlink(on_server("f")));
    OK(mkfifo(on_server("f"), 0666));
    GIVES(-ESTALE, try_open(&me, file, FS_READ));
}

static void paths_are_not_names(void **state)
{
    make_file(make_dir(TOP, "d"), "f", "");
    static const char *const paths[] = {"..", ".", "", "d/f", "../x"};
    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        GIVES(-EINVAL, try_lookup(&me, TOP, paths[i]));
        GIVES(-EINVAL, try_make(&me, TOP, paths[i], S_IFDIR | 0755));
        GIVES(-EINVAL, FS(unlink, &me, TOP, paths[i]));
        GIVES(-EINVAL, move(TOP, "d", TOP, paths[i]));
    }
    GIVES(-ESTALE, try_getattr(&second.top));
    GIVES(-ESTALE, try_getattr(&(struct fs_handle){0}));
}

static void directories_that_trade_places_are_followed(void **state)
{
    const struct fs_handle *outer = make_dir(TOP, "a"), *inner = make_dir(outer, "b");
    const struct fs_handle *file = make_file(outer, "f", "text");
    OK(rename(on_server("a/b"), on_server("b")));
    OK(rename(on_server("a"), on_server("b/a")));
    GIVES(-ESTALE, try_getattr(file));
    assert_same(inner, find(TOP, "b"));
    assert_same(outer, find(inner, "a"));
    assert_holds(file, "text");
}

static void a_link_removed_on_the_host_leaves_the_others(void **state)
{
    const struct fs_handle *file = make_file(TOP, "f", "text");
    struct fs_attr attr;
    OK(FS(link, &me, file, TOP, "g", &attr));
    OK(unlink(on_server("g")));
    assert_holds(file, "text");
}

static unsigned count_descriptors(void)
{
    unsigned count = 0;
    DIR *dir = opendir("/proc/self/fd");
    assert_non_null(dir);
    while (readdir(dir))
        count++;
    closedir(dir);
    return count;
}

static void handles_hold_no_descriptors(void **state)
{
    unsigned before = count_descriptors();
    for (int i = 0; i < 200; i++)
        assert_holds(make_file(make_dir(TOP, text_of("%d", i)), "f", "x"), "x");
    assert_int_equal(count_descriptors(), before);

    /* Except, up to a limit, for objects whose remaining names are unknown. */
    for (int i = 0; i < 200; i++) {
        OK(link(on_server(text_of("%d/f", i)), on_server(text_of("%d/g", i))));
        OK(FS(unlink, &me, find(TOP, text_of("%d", i)), "f"));
    }
    assert_int_equal(count_descriptors(), before + 128);
}

static void locks_hold_against_the_hosts_programs(void **state)
{
    struct fs_file *file = create_file("f", 0644, &me);
    struct flock range = {.l_type = F_WRLCK, .l_start = 5, .l_len = 1};
    AUTO_CLOSE int fd = open(on_server("f"), O_RDWR);
    OK(FS(lock, file, &(struct fs_lock){.end = 9, .type = F_RDLCK}));
    GIVES(-1, fcntl(fd, F_OFD_SETLK, &range));
    OK(FS(lock, file, &(struct fs_lock){.end = FS_OFFSET_MAX, .type = F_UNLCK}));
    OK(fcntl(fd, F_OFD_SETLK, &range));
    GIVES(-EAGAIN, FS(lock, file, &(struct fs_lock){.end = 9, .type = F_RDLCK}));
}

static void a_file_that_cannot_be_opened_again_can_be_locked(void **state)
{
    struct fs_file *file = create_file("f", 0, &me);
    OK(FS(lock, file, &(struct fs_lock){.owner = 1, .end = 9, .type = F_WRLCK}));
    GIVES_EITHER(-EAGAIN, -ENOLCK,
                 FS(lock, file, &(struct fs_lock){.owner = 2, .end = 9, .type = F_WRLCK}));
    OK(FS(lock, file, &(struct fs_lock){.owner = 1, .end = FS_OFFSET_MAX, .type = F_UNLCK}));
}

static void data_that_is_partly_cached_is_read_whole(void **state)
{
    static uint8_t wanted[FS_IO_MAX], got[FS_IO_MAX];
    struct fs_file *file = create_file("f", 0644, &me);
    fill(wanted, sizeof(wanted), 0, 1);
    GIVES(FS_IO_MAX, FS(write, file, &FS_BUF_FLAT(wanted, FS_IO_MAX), 0, FS_WRITE_STABLE));
    OK(FS(flush, file));

    AUTO_CLOSE int fd = open(on_server("f"), O_RDONLY);
    OK(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
    OK(posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM));
    GIVES(8192, read(fd, got, 8192));
    GIVES(FS_IO_MAX, FS(read, file, &FS_BUF_FLAT(got, FS_IO_MAX), 0));
    assert_true(!memcmp(got, wanted, FS_IO_MAX));
}

SUITE(local, NEEDS_LOCAL, TEST(a_directory_swapped_for_a_symlink_is_stale),
      TEST(a_file_swapped_for_a_fifo_is_not_opened), TEST(paths_are_not_names),
      TEST(directories_that_trade_places_are_followed),
      TEST(a_link_removed_on_the_host_leaves_the_others), TEST(handles_hold_no_descriptors),
      TEST(locks_hold_against_the_hosts_programs),
      TEST(a_file_that_cannot_be_opened_again_can_be_locked),
      TEST(data_that_is_partly_cached_is_read_whole));
