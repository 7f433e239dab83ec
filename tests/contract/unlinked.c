/* Files that lose their last name while they are open. */
#include "tests/contract/contract.h"

static void assert_usable(const struct fs_handle *handle, struct fs_file *file)
{
    struct fs_attr attr;
    write_text(file, 0, "still here");
    OK(FS(fsync, file, 0));
    OK(FS(getattr, &me, handle, file, &attr));
    assert_int_equal(attr.nlink, 0);
    assert_int_equal(attr_of(handle).nlink, 0);
    attr = change(handle, (struct fs_change){.set = FS_SET_SIZE, .size = 5});
    assert_int_equal(attr.nlink, 0);
    assert_reads(file, "still");
    assert_holds(handle, "still");
}

static void an_unlinked_file_lasts_until_its_last_close(void **state)
{
    assert_true(first.fs->features & FS_KEEPS_UNLINKED);
    struct fs_file *file = create_file("f", 0644, &me);
    const struct fs_handle *handle = find(TOP, "f");
    OK(FS(unlink, &me, TOP, "f"));
    GIVES(-ENOENT, try_lookup(&me, TOP, "f"));
    GIVES(-ENOENT, FS(unlink, &me, TOP, "f"));
    assert_lists(TOP, "");

    struct fs_attr attr;
    struct fs_file *again = open_file(handle);
    close_file(file);
    assert_usable(handle, again);
    GIVES(-ENOENT, FS(link, &me, handle, TOP, "back", &attr));
    close_file(again);
    assert_gone(handle);
}

static void a_replaced_file_lasts_too(void **state)
{
    const struct fs_handle *old = make_file(TOP, "f", "old");
    struct fs_file *file = open_file(old);
    make_file(TOP, "g", "new");
    OK(move(TOP, "g", TOP, "f"));
    assert_lists(TOP, "f");
    assert_usable(old, file);
    assert_holds(find(TOP, "f"), "new");
}

static void a_failed_or_idle_rename_leaves_an_open_file_alone(void **state)
{
    const struct fs_handle *handle = make_file(TOP, "f", "text");
    struct fs_attr attr;
    open_file(handle);
    make_dir(TOP, "d");
    GIVES(-ENOENT, move(TOP, "missing", TOP, "f"));
    assert_true(move(TOP, "d", TOP, "f") < 0);
    OK(move(TOP, "f", TOP, "f"));
    OK(FS(link, &me, handle, TOP, "g", &attr));
    OK(move(TOP, "g", TOP, "f"));
    assert_int_equal(attr_of(handle).nlink, 2);
    assert_lists(TOP, "d f g");
}

static void links_are_counted_down_to_none(void **state)
{
    const struct fs_handle *handle = make_file(TOP, "f", "");
    struct fs_file *file = open_file(handle);
    struct fs_entry entry;
    OK(FS(link, &me, handle, TOP, "g", &entry.attr));
    OK(FS(unlink, &me, TOP, "f"));
    OK(FS(lookup, &me, TOP, "g", &entry));
    assert_same(keep(&first, &entry), handle);
    assert_int_equal(entry.attr.nlink, 1);
    OK(FS(unlink, &me, TOP, "g"));
    assert_usable(handle, file);
}

static void its_directories_can_be_removed(void **state)
{
    const struct fs_handle *outer = make_dir(TOP, "outer"), *inner = make_dir(outer, "inner");
    const struct fs_handle *handles[] = {make_file(inner, "a", ""), make_file(inner, "b", "")};
    struct fs_file *files[] = {open_file(handles[0]), open_file(handles[1])};
    OK(FS(unlink, &me, inner, "a"));
    GIVES(-ENOTEMPTY, FS(rmdir, &me, outer, "inner"));
    OK(FS(unlink, &me, inner, "b"));
    OK(FS(rmdir, &me, outer, "inner"));
    make_dir(TOP, "fresh");
    OK(move(TOP, "fresh", TOP, "outer"));
    OK(FS(rmdir, &me, TOP, "outer"));
    assert_lists(TOP, "");
    assert_usable(handles[0], files[0]);
    assert_usable(handles[1], files[1]);
}

struct race {
    const struct fs_handle *dir, *handle;
    struct fs_file *file;
    unsigned round;
};

/* A guest does not wait for its close. Each round starts the three at other moments. */
static void close_open_or_remove(unsigned index, void *arg)
{
    struct race *race = arg;
    for (unsigned delay = race->round >> (2 * index) & 3; delay; delay--)
        WORKER_CHECK(0, try_change(&me, TOP, (struct fs_change){.set = FS_SET_MODE, .mode = 0777}));
    if (index == 0) {
        WORKER_CHECK(0, FS(close, race->file));
    } else if (index == 1) {
        WORKER_CHECK(0, FS(unlink, &me, race->dir, "f"));
        WORKER_CHECK(0, FS(rmdir, &me, TOP, "d"));
    } else {
        struct fs_attr attr;
        struct fs_file *file;
        int result = FS(open, &me, race->handle, FS_READ, &attr, &file);
        if (result == -ESTALE)
            return;
        WORKER_CHECK(0, result);
        for (int i = 0; i < 4; i++)
            WORKER_CHECK(1, FS(read, file, &FS_BUF_FLAT(&(char){0}, 1), 0));
        WORKER_CHECK(0, FS(close, file));
    }
}

static void close_open_and_removal_race(void **state)
{
    for (unsigned round = 0; round < 64; round++) {
        struct fs_attr attr;
        struct race race = {.dir = make_dir(TOP, "d"), .round = round};
        race.handle = make_file(race.dir, "f", "x");
        OK(FS(open, &me, race.handle, FS_READ, &attr, &race.file));
        run_workers(3, close_open_or_remove, &race);
        assert_gone(race.handle);
    }
}

SUITE(unlinked, NEEDS_UNLINKED, TEST(an_unlinked_file_lasts_until_its_last_close),
      TEST(a_replaced_file_lasts_too), TEST(a_failed_or_idle_rename_leaves_an_open_file_alone),
      TEST(links_are_counted_down_to_none), TEST(its_directories_can_be_removed),
      TEST(close_open_and_removal_race));
