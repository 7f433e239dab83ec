/* The same files, seen and changed directly on the server. */
#include "tests/contract/contract.h"

static void put_on_server(const char *name, const char *text)
{
    AUTO_CLOSE int fd = open(on_server(name), O_WRONLY | O_CREAT | O_TRUNC, 0644);
    GIVES(strlen(text), write(fd, text, strlen(text)));
}

static void the_server_holds_plain_files(void **state)
{
    struct fs_attr attr = attr_of(make_file(make_dir(TOP, "d"), "f", "text"));
    struct stat status;
    char got[8];
    AUTO_CLOSE int fd = open(on_server("d/f"), O_RDONLY);
    OK(fstat(fd, &status));
    GIVES(4, read(fd, got, sizeof(got)));
    assert_memory_equal(got, "text", 4);
    assert_int_equal(attr.fileid, status.st_ino);
    assert_int_equal(attr.mode, shown(status.st_mode));
    assert_int_equal(attr.used, status.st_blocks * 512);
    if (LACKS(POSIX_TIMES)) {
        status.st_mtim.tv_nsec -= status.st_mtim.tv_nsec % 100;
        status.st_ctim = attr.ctime;
    }
    assert_memory_equal(&attr.mtime, &status.st_mtim, sizeof(attr.mtime));
    assert_memory_equal(&attr.ctime, &status.st_ctim, sizeof(attr.ctime));
}

static void changes_on_the_server_show_at_once(void **state)
{
    GIVES(-ENOENT, try_lookup(&me, TOP, "f"));
    put_on_server("f", "one");
    const struct fs_handle *file = find(TOP, "f");
    assert_holds(file, "one");
    put_on_server("f", "second");
    OK(chmod(on_server("f"), 0604));
    assert_int_equal(attr_of(file).size, 6);
    assert_int_equal(attr_of(file).mode, shown(S_IFREG | 0604));
    assert_holds(file, "second");
}

/* Many file systems give the new file the old one's inode number. */
static void a_handle_never_reaches_a_replacement(void **state)
{
    for (int round = 0; round < 10; round++) {
        const char *name = text_of("%d", round);
        put_on_server(name, "old");
        const struct fs_handle *old = find(TOP, name);
        OK(unlink(on_server(name)));
        put_on_server(name, "new");
        GIVES(-ESTALE, try_open(&me, old, FS_READ));
        GIVES(-ESTALE, try_change(&me, old, (struct fs_change){.set = FS_SET_SIZE}));
        assert_holds(find_by(&first, TOP, name), "new");
    }
}

static void a_moved_object_is_found_again(void **state)
{
    const struct fs_handle *dir = make_dir(TOP, "d"), *file = make_file(dir, "f", "text");
    OK(rename(on_server("d"), on_server("e")));
    assert_same(dir, find(TOP, "e"));
    assert_holds(file, "text");
}

SUITE(behind, NEEDS_DIRECTORY, TEST(the_server_holds_plain_files),
      TEST(changes_on_the_server_show_at_once), TEST(a_handle_never_reaches_a_replacement),
      TEST(a_moved_object_is_found_again));
