#include "core/timer.h"
#include "tests/contract/contract.h"

static void setattr_changes_only_what_it_names(void **state)
{
    const struct fs_handle *file = make_file(TOP, "f", "text");
    struct fs_change all = {
        .mode = 0604, .size = 1, .atime = {1000, 1}, .mtime = {2000, 999999999}};

    all.set = FS_SET_ATIME | FS_SET_MTIME;
    struct fs_attr attr = change(file, all);
    if (LACKS(POSIX_TIMES)) {
        all.atime.tv_nsec -= all.atime.tv_nsec % 100;
        all.mtime.tv_nsec -= all.mtime.tv_nsec % 100;
    }
    assert_memory_equal(&attr.atime, &all.atime, sizeof(all.atime));
    assert_memory_equal(&attr.mtime, &all.mtime, sizeof(all.mtime));
    assert_int_equal(attr.mode, shown(S_IFREG | 0644));

    all.set = FS_SET_MODE;
    assert_int_equal(change(file, all).mode, shown(S_IFREG | 0604));
    attr = change(file, (struct fs_change){.set = FS_SET_MTIME, .mtime = {3000, 0}});
    assert_int_equal(attr.atime.tv_sec, 1000);
    assert_int_equal(attr.size, 4);
    assert_int_equal(change(file, (struct fs_change){0}).mtime.tv_sec, 3000);
}

static void a_time_can_be_the_sources_own(void **state)
{
    const struct fs_handle *file = make_file(TOP, "f", "");
    time_t made = attr_of(file).ctime.tv_sec;
    change(file, (struct fs_change){.set = FS_SET_ATIME | FS_SET_MTIME});
    struct fs_attr attr =
        change(file, (struct fs_change){.set = FS_SET_MTIME, .mtime.tv_nsec = UTIME_NOW});
    assert_in_range(attr.mtime.tv_sec, made - 1, made + 300);
    assert_int_equal(attr.atime.tv_sec, 0);
}

static void size_shrinks_and_grows(void **state)
{
    const struct fs_handle *handle = make_file(TOP, "f", "0123456789");
    assert_int_equal(change(handle, (struct fs_change){.set = FS_SET_SIZE, .size = 4}).size, 4);
    assert_holds(handle, "0123");

    struct fs_file *file = open_file(handle);
    struct fs_attr attr;
    char got[16];
    OK(FS(setattr, &me, handle, file, &(struct fs_change){.set = FS_SET_SIZE, .size = 7}, &attr));
    assert_int_equal(attr.size, 7);
    GIVES(7, FS(read, file, &FS_BUF_FLAT(got, sizeof(got)), 0));
    assert_memory_equal(got, "0123\0\0\0", 7);
    assert_true(try_change(&me, TOP, (struct fs_change){.set = FS_SET_SIZE}) < 0);
}

static void several_changes_go_in_one_call(void **state)
{
    struct fs_attr attr = change(make_file(TOP, "f", "text"),
                                 (struct fs_change){.set = FS_SET_SIZE | FS_SET_MODE | FS_SET_MTIME,
                                                    .size = 2,
                                                    .mode = 0400,
                                                    .mtime = {1234, 0}});
    assert_int_equal(attr.size, 2);
    assert_int_equal(attr.mode, shown(S_IFREG | 0400));
    assert_int_equal(attr.mtime.tv_sec, 1234);
}

static void attributes_reflect_writes_not_yet_stable(void **state)
{
    struct fs_file *file = create_file("f", 0644, &me);
    struct fs_entry entry;
    write_text(file, 100, "x");
    OK(FS(lookup, &me, TOP, "f", &entry));
    const struct fs_handle *handle = keep(&first, &entry);
    assert_int_equal(entry.attr.size, 101);
    write_text(file, 200, "x");
    assert_int_equal(attr_of(handle).size, 201);
    write_text(file, 300, "x");
    OK(FS(getattr, &me, handle, file, &entry.attr));
    assert_int_equal(entry.attr.size, 301);
}

static void an_earlier_write_does_not_undo_setattr(void **state)
{
    struct fs_file *file = create_file("f", 0644, &me);
    const struct fs_handle *handle = find(TOP, "f");
    write_text(file, 0, "0123456789");
    change(handle, (struct fs_change){.set = FS_SET_SIZE, .size = 3});
    write_text(file, 0, "a");
    change(handle, (struct fs_change){.set = FS_SET_MTIME, .mtime = {1234, 0}});
    close_file(file);
    assert_int_equal(attr_of(handle).mtime.tv_sec, 1234);
    assert_holds(handle, "a12");
}

/* Returns once the source's clock, however coarse, has moved on. */
static uint64_t settled_change(const struct fs_handle *handle)
{
    uint64_t value = attr_of(handle).change;
    coro_sleep(25 * MILLISECOND, "the next tick");
    assert_int_equal(attr_of(handle).change, value);
    return value;
}

static void change_differs_after_any_change(void **state)
{
    const struct fs_handle *handle = make_file(TOP, "f", "text");
    struct fs_file *file = open_file(handle);

    uint64_t before = settled_change(handle);
    write_text(file, 0, "T");
    OK(FS(flush, file));
    assert_int_not_equal(attr_of(handle).change, before);
    before = settled_change(handle);
    struct fs_change other = {
        .set = LACKS(MODES) ? FS_SET_MTIME : FS_SET_MODE, .mode = 0600, .mtime = {1234, 0}};
    assert_int_not_equal(change(handle, other).change, before);
    before = settled_change(TOP);
    make_dir(TOP, "d");
    assert_int_not_equal(attr_of(TOP).change, before);
}

static void objects_have_distinct_ids(void **state)
{
    struct fs_attr all[] = {attr_of(TOP), attr_of(make_dir(TOP, "d")),
                            attr_of(make_file(TOP, "f", "")), attr_of(make_link(TOP, "l", "f"))};
    for (size_t i = 0; i < ARRAY_LEN(all); i++) {
        for (size_t j = 0; j < i; j++)
            assert_true(all[i].fileid != all[j].fileid || all[i].fsid != all[j].fsid);
    }
}

static void statfs_is_plausible(void **state)
{
    struct fs_space space;
    OK(FS(statfs, &me, make_file(TOP, "f", ""), &space));
    assert_true(space.total_bytes >= MIB);
    assert_in_range(space.free_bytes, 1, space.total_bytes);
    assert_in_range(space.available_bytes, 1, space.free_bytes);
    assert_true(space.free_files <= space.total_files);
    assert_int_equal(space.name_max, FS_NAME_MAX);
}

SUITE(attrs, 0, TEST(setattr_changes_only_what_it_names), TEST(a_time_can_be_the_sources_own),
      TEST(size_shrinks_and_grows), TEST(several_changes_go_in_one_call),
      TEST(attributes_reflect_writes_not_yet_stable), TEST(an_earlier_write_does_not_undo_setattr),
      TEST(change_differs_after_any_change), TEST(objects_have_distinct_ids),
      TEST(statfs_is_plausible));
