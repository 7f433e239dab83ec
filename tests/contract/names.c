/* Handles, and the operations on names. */
#include "tests/contract/contract.h"

static void each_type_is_made_with_its_exact_mode(void **state)
{
    static const uint32_t modes[] = {S_IFREG | 0666, S_IFREG,         S_IFREG | 04755,
                                     S_IFDIR | 0777, S_IFDIR | 01777, S_IFIFO | 0662,
                                     S_IFSOCK | 0757};
    for (size_t i = 0; i < ARRAY_LEN(modes); i++) {
        const char *name = text_of("%zu", i);
        struct fs_entry entry;
        if (makeable(modes[i]) != modes[i]) {
            GIVES(-EPERM, try_make(&me, TOP, name, modes[i]));
            continue;
        }
        OK(FS(make, &me, TOP, name, &(struct fs_new){.mode = modes[i]}, &entry));
        assert_same(keep(&first, &entry), find(TOP, name));
        assert_int_equal(entry.attr.mode, shown(modes[i]));
        assert_int_equal(entry.attr.uid, LACKS(MODES) ? 0 : me.uid);
        assert_int_equal(attr_of(&entry.handle).mode, shown(modes[i]));
        assert_int_equal(attr_of(&entry.handle).fileid, entry.attr.fileid);
    }
    create_file("wide", 0777, &me);
    assert_int_equal(attr_of(find(TOP, "wide")).mode, shown(S_IFREG | 0777));
}

static void a_new_file_has_the_present_time(void **state)
{
    struct fs_attr made[] = {attr_of(make_file(TOP, "f", "")),
                             attr_of(make_as(&me, TOP, "g", S_IFREG | 0600))};
    time_t now = attr_of(TOP).mtime.tv_sec;
    for (size_t i = 0; i < ARRAY_LEN(made); i++) {
        assert_in_range(made[i].mtime.tv_sec, now - 300, now + 300);
        assert_in_range(made[i].atime.tv_sec, now - 300, now + 300);
    }
}

static void a_name_that_is_taken_is_refused(void **state)
{
    static const uint32_t types[] = {S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO};
    static const char *const names[] = {"file", "dir", "dangling", "twin"};
    const struct fs_handle *file = make_file(TOP, "file", "kept");
    make_dir(TOP, "dir");
    make_link(TOP, "dangling", "nowhere");
    make_as(&me, TOP, "twin", S_IFREG | 0644);

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        struct fs_entry entry;
        struct fs_file *opened;
        for (size_t j = 0; j < ARRAY_LEN(types); j++)
            GIVES(-EEXIST, try_make(&me, TOP, names[i], makeable(types[j] | 0644)));
        GIVES(-EEXIST, FS(create, &me, TOP, names[i], 0644, FS_WRITE, &entry, &opened));
        GIVES(-EEXIST, FS(link, &me, file, TOP, names[i], &entry.attr));
    }
    assert_holds(file, "kept");
    assert_lists(TOP, "dangling dir file twin");
}

static void a_missing_name_is_enoent(void **state)
{
    GIVES(-ENOENT, try_lookup(&me, TOP, "x"));
    GIVES(-ENOENT, FS(unlink, &me, TOP, "x"));
    GIVES(-ENOENT, FS(rmdir, &me, TOP, "x"));
    GIVES(-ENOENT, move(TOP, "x", TOP, "y"));
    make_file(TOP, "x", "");
    OK(try_lookup(&me, TOP, "x"));
}

static void a_name_is_any_bytes(void **state)
{
    char all[FS_NAME_MAX + 1] = "", longest[FS_NAME_MAX + 1] = "";
    for (size_t byte = 1, at = 0; byte < 256; byte++) {
        if (byte != '/' && !(LACKS(POSIX_NAMES) && (byte == '\\' || byte > 127)))
            all[at++] = (char)byte;
    }
    memset(longest, 'n', FS_NAME_MAX);
    const char *names[] = {
        all, longest, "...", " ", "-\n", "\xff\xfe", "caf\xc3\xa9", "a\\b:c", "\xf0\x9f\x98\x80"};

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (LACKS(POSIX_NAMES) && strpbrk(names[i], "\\\xff")) {
            GIVES(-EINVAL, try_make(&me, TOP, names[i], S_IFREG | 0644));
            continue;
        }
        const struct fs_handle *file = make_file(TOP, names[i], "x");
        assert_same(file, find(TOP, names[i]));
        assert_lists(TOP, names[i]);
        OK(move(TOP, names[i], TOP, "plain"));
        OK(move(TOP, "plain", TOP, names[i]));
        OK(FS(unlink, &me, TOP, names[i]));
    }
}

static void a_symlink_keeps_its_target(void **state)
{
    char longest[1024] = "", got[FS_TARGET_MAX + 1];
    memset(longest, 't', sizeof(longest) - 1);
    const char *targets[] = {"x", "/etc/passwd", "../..//a/", "\xff \n", longest};
    for (size_t i = 0; i < ARRAY_LEN(targets); i++) {
        const struct fs_handle *link = make_link(TOP, text_of("%zu", i), targets[i]);
        memset(got, '?', sizeof(got));
        GIVES(strlen(targets[i]), FS(readlink, &me, link, got));
        assert_string_equal(got, targets[i]);
        assert_true(S_ISLNK(attr_of(link).mode));
        assert_int_equal(attr_of(link).size, strlen(targets[i]));
    }
    GIVES(-EINVAL, FS(readlink, &me, make_file(TOP, "f", ""), got));
}

static void no_operation_follows_a_symlink(void **state)
{
    const struct fs_handle *dir = make_dir(TOP, "dir"), *file = make_file(dir, "file", "kept");
    const struct fs_handle *to_dir = make_link(TOP, "to-dir", "dir");
    const struct fs_handle *to_file = make_link(TOP, "to-file", "dir/file");
    struct fs_attr before = attr_of(file), attr;

    assert_true(try_lookup(&me, to_dir, "file") < 0);
    assert_true(try_make(&me, to_dir, "new", S_IFREG | 0644) < 0);
    assert_true(FS(unlink, &me, to_dir, "file") < 0);
    assert_true(try_open(&me, to_file, FS_READ) < 0);
    assert_true(try_change(&me, to_file, (struct fs_change){.set = FS_SET_SIZE}) < 0);
    try_change(&me, to_file, (struct fs_change){.set = FS_SET_MODE, .mode = 0600});
    try_change(&me, to_file, (struct fs_change){.set = FS_SET_MTIME, .mtime = {5, 0}});
    FS(setxattr, &me, to_file, "user.a", "1", 1, 0);
    GIVES(-ENOTDIR, FS(rmdir, &me, TOP, "to-dir"));
    OK(FS(link, &me, to_file, TOP, "again", &attr));
    assert_true(S_ISLNK(attr.mode));

    assert_int_equal(attr_of(file).change, before.change);
    assert_int_equal(attr_of(file).mode, before.mode);
    assert_int_equal(attr_of(file).mtime.tv_sec, before.mtime.tv_sec);
    assert_holds(file, "kept");
    assert_lists(dir, "file");
}

static void the_wrong_type_is_refused(void **state)
{
    const struct fs_handle *file = make_file(TOP, "file", ""), *dir = make_dir(TOP, "dir");
    struct fs_attr attr;
    make_file(dir, "inner", "");

    GIVES(-ENOTDIR, try_lookup(&me, file, "x"));
    GIVES(-ENOTDIR, try_make(&me, file, "x", S_IFDIR | 0755));
    GIVES(-ENOTDIR, FS(rmdir, &me, TOP, "file"));
    GIVES_EITHER(-EISDIR, -EPERM, FS(unlink, &me, TOP, "dir"));
    GIVES(-ENOTEMPTY, FS(rmdir, &me, TOP, "dir"));
    GIVES_EITHER(-EPERM, -EISDIR, FS(link, &me, dir, TOP, "x", &attr));
    GIVES(-EISDIR, try_open(&me, dir, FS_READ));
    assert_lists(TOP, "dir file");
    if (LACKS(SPECIAL_FILES))
        return;
    assert_true(try_open(&me, make_as(&me, TOP, "fifo", S_IFIFO | 0666), FS_READ) < 0);
    assert_true(try_open(&me, make_as(&me, TOP, "socket", S_IFSOCK | 0666), FS_WRITE) < 0);
    assert_lists(TOP, "dir fifo file socket");
}

static void hard_links_share_one_handle(void **state)
{
    const struct fs_handle *file = make_file(TOP, "a", "text"), *dir = make_dir(TOP, "dir");
    struct fs_attr attr;
    OK(FS(link, &me, file, dir, "b", &attr));
    assert_int_equal(attr.nlink, 2);
    assert_same(file, find(dir, "b"));

    OK(move(TOP, "a", dir, "b")); /* does nothing */
    assert_lists(TOP, "a dir");
    OK(FS(unlink, &me, dir, "b"));
    assert_int_equal(attr_of(file).nlink, 1);
    OK(FS(link, &me, file, dir, "c", &attr));
    OK(FS(unlink, &me, TOP, "a"));
    assert_holds(file, "text");
}

static void a_handle_lasts_while_any_link_does(void **state)
{
    const struct fs_handle *file = make_file(TOP, "oldest", "text");
    struct fs_attr attr;
    for (int i = 0; i < 40; i++)
        OK(FS(link, &me, file, TOP, text_of("%d", i), &attr));
    for (int i = 40; i--;) {
        OK(FS(unlink, &me, TOP, text_of("%d", i)));
        assert_int_equal(attr_of(file).nlink, i + 1);
    }
    assert_holds(file, "text");
}

static void handles_follow_renames(void **state)
{
    const struct fs_handle *a = make_dir(TOP, "a"), *b = make_dir(TOP, "b");
    const struct fs_handle *inner = make_dir(a, "inner"), *file = make_file(inner, "f", "text");

    OK(move(inner, "f", inner, "g"));
    OK(move(a, "inner", b, "moved"));
    OK(move(TOP, "b", a, "b"));
    make_file(make_dir(a, "inner"), "f", "another");
    assert_holds(file, "text");
    assert_same(inner, find(b, "moved"));
    assert_same(file, find(inner, "g"));
    assert_lists(TOP, "a");
}

static void rename_replaces(void **state)
{
    const struct fs_handle *file = make_file(TOP, "new", "new"), *dir = make_dir(TOP, "dir");
    make_file(TOP, "old", "old");
    make_dir(TOP, "empty");
    OK(move(TOP, "new", TOP, "old"));
    OK(move(TOP, "dir", TOP, "empty"));
    OK(move(TOP, "old", TOP, "old"));
    assert_same(file, find(TOP, "old"));
    assert_same(dir, find(TOP, "empty"));
    assert_lists(TOP, "empty old");
}

static void rename_refuses_what_posix_does(void **state)
{
    const struct fs_handle *full = make_dir(TOP, "full"), *inner = make_dir(full, "inner");
    make_dir(TOP, "empty");
    make_file(TOP, "file", "");
    GIVES_EITHER(-ENOTEMPTY, -EEXIST, move(TOP, "empty", TOP, "full"));
    GIVES_EITHER(-EISDIR, -EEXIST, move(TOP, "file", TOP, "empty"));
    GIVES_EITHER(-ENOTDIR, -EEXIST, move(TOP, "empty", TOP, "file"));
    GIVES(-EINVAL, move(TOP, "full", inner, "loop"));
    assert_lists(TOP, "empty file full");
}

static void rename_flags_are_honoured_or_refused(void **state)
{
    const struct fs_handle *a = make_file(TOP, "a", "A"), *b = make_dir(TOP, "b");
    const struct fs_handle *c = make_file(TOP, "c", "C"), *inner = make_file(b, "inner", "I");
    GIVES_EITHER(-EEXIST, -EINVAL, FS(rename, &me, TOP, "a", TOP, "c", RENAME_NOREPLACE));
    assert_same(c, find(TOP, "c"));

    int result = FS(rename, &me, TOP, "a", TOP, "b", RENAME_EXCHANGE);
    GIVES_EITHER(0, abilities & CAN_EXCHANGE ? 0 : -EINVAL, result);
    assert_holds(a, "A");
    assert_holds(inner, "I");
    assert_same(a, find(TOP, result ? "a" : "b"));
    assert_same(b, find(TOP, result ? "b" : "a"));
}

static void a_removed_object_is_stale(void **state)
{
    const struct fs_handle *file = make_file(TOP, "f", "old"), *dir = make_dir(TOP, "d");
    const struct fs_handle *replaced = make_file(TOP, "r", "old");
    OK(FS(unlink, &me, TOP, "f"));
    assert_false(fs_handle_equal(file, make_file(TOP, "f", "new")));
    OK(FS(rmdir, &me, TOP, "d"));
    const struct fs_handle *new_dir = make_dir(TOP, "d");
    make_file(TOP, "s", "new");
    OK(move(TOP, "s", TOP, "r"));

    assert_gone(file);
    assert_gone(replaced);
    GIVES(-ESTALE, try_open(&me, file, FS_READ));
    GIVES(-ESTALE, try_change(&me, file, (struct fs_change){.set = FS_SET_SIZE}));
    GIVES_EITHER(-ESTALE, -ENOENT, try_make(&me, dir, "x", S_IFDIR | 0755));
    assert_holds(find(TOP, "f"), "new");
    assert_lists(new_dir, "");
}

static void each_reference_counts(void **state)
{
    struct fs_entry dir, file, again;
    OK(FS(make, &me, TOP, "d", &(struct fs_new){.mode = S_IFDIR | 0755}, &dir));
    OK(FS(make, &me, &dir.handle, "f", &(struct fs_new){.mode = S_IFREG | 0644}, &file));
    OK(FS(lookup, &me, &dir.handle, "f", &again));
    FS(forget, &file.handle);
    FS(forget, &dir.handle);
    assert_int_equal(attr_of(keep(&first, &again)).fileid, file.attr.fileid);
    assert_same(&again.handle, find(find(TOP, "d"), "f"));
}

static void depth_has_no_limit(void **state)
{
    char name[FS_NAME_MAX + 1] = "";
    memset(name, 'd', FS_NAME_MAX);
    const struct fs_handle *dir = TOP;
    for (int depth = 0; depth < (LACKS(POSIX_NAMES) ? 15 : 40); depth++)
        dir = make_dir(dir, name);
    if (LACKS(POSIX_NAMES))
        GIVES(-ENAMETOOLONG, try_make(&me, dir, name, S_IFDIR | 0755));
    assert_holds(make_file(dir, "f", "deep"), "deep");
}

SUITE(names, 0, TEST(each_type_is_made_with_its_exact_mode), TEST(a_new_file_has_the_present_time),
      TEST(a_name_that_is_taken_is_refused), TEST(a_missing_name_is_enoent),
      TEST(a_name_is_any_bytes), TEST(a_symlink_keeps_its_target),
      TEST(no_operation_follows_a_symlink), TEST(the_wrong_type_is_refused),
      TEST(hard_links_share_one_handle), TEST(a_handle_lasts_while_any_link_does),
      TEST(handles_follow_renames), TEST(rename_replaces), TEST(rename_refuses_what_posix_does),
      TEST(rename_flags_are_honoured_or_refused), TEST(a_removed_object_is_stale),
      TEST(each_reference_counts), TEST(depth_has_no_limit));
