/* Who a call acts as. */
#include "tests/contract/contract.h"

static const struct fs_cred ann = {.uid = 1001, .gid = 2001};
static const struct fs_cred bob = {.uid = 1002, .gid = 2002};

static void objects_belong_to_their_maker(void **state)
{
    static const uint32_t types[] = {S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO};
    static const struct fs_cred makers[] = {
        {.uid = 1001, .gid = 2001}, {.uid = 0, .gid = 7}, {.uid = 4000000000, .gid = 4000000001}};
    for (size_t i = 0; i < ARRAY_LEN(makers); i++) {
        for (size_t j = 0; j <= ARRAY_LEN(types); j++) {
            const char *name = text_of("%zu-%zu", i, j);
            if (j < ARRAY_LEN(types))
                OK(try_make(&makers[i], TOP, name, types[j] | 0700));
            else
                create_file(name, 0600, &makers[i]);
            struct fs_attr attr = attr_of(find(TOP, name));
            assert_int_equal(attr.uid, makers[i].uid);
            assert_int_equal(attr.gid, makers[i].gid);
        }
    }
}

static int try_list(const struct fs_cred *cred, const struct fs_handle *handle)
{
    struct fs_file *dir;
    int result = FS(opendir, cred, handle, &dir);
    if (result < 0)
        return result;
    struct catalog catalog;
    catalog_open(&catalog, &first, handle, false);
    for (catalog.room = catalog.listing.wanted = 10; !result && !catalog.listing.at_end;) {
        result = FS(readdir, dir, &catalog.listing);
        catalog.listing.cookie = catalog.count ? catalog.items[catalog.count - 1].dirent.cookie : 0;
    }
    catalog_close(&catalog);
    FS(closedir, dir);
    return result;
}

static void a_private_directory_keeps_others_out(void **state)
{
    const struct fs_handle *dir = make_as(&ann, TOP, "d", S_IFDIR | 0700);
    const struct fs_handle *file = make_as(&ann, dir, "f", S_IFREG | 0666);
    struct fs_entry entry;
    struct fs_file *opened;
    OK(try_lookup(&ann, dir, "f"));
    OK(try_list(&ann, dir));

    GIVES(-EACCES, try_lookup(&bob, dir, "f"));
    GIVES(-EACCES, try_list(&bob, dir));
    GIVES(-EACCES, try_make(&bob, dir, "g", S_IFDIR | 0777));
    GIVES(-EACCES, FS(create, &bob, dir, "g", 0644, FS_WRITE, &entry, &opened));
    GIVES(-EACCES, FS(link, &bob, file, dir, "g", &entry.attr));
    GIVES(-EACCES, FS(unlink, &bob, dir, "f"));
    GIVES(-EACCES, FS(rename, &bob, dir, "f", TOP, "g", 0));
    assert_lists(dir, "f");
}

static void open_checks_each_caller(void **state)
{
    const struct fs_handle *file = make_as(&ann, TOP, "f", S_IFREG | 0644);
    open_by(&first, &ann, file, FS_READ | FS_WRITE); /* which must not let others in */
    OK(try_open(&bob, file, FS_READ));
    GIVES(-EACCES, try_open(&bob, file, FS_WRITE));
    GIVES(-EACCES, try_open(&bob, file, FS_READ | FS_WRITE));
    change(file, (struct fs_change){.set = FS_SET_MODE, .mode = 0600});
    GIVES(-EACCES, try_open(&bob, file, FS_READ));
    OK(try_open(&me, file, FS_READ | FS_WRITE));
}

static void supplementary_groups_count(void **state)
{
    const struct fs_handle *dir = make_as(&ann, TOP, "d", S_IFDIR | 0770);
    change(dir, (struct fs_change){.set = FS_SET_MODE, .mode = 02770});
    struct fs_cred member = {.uid = bob.uid, .gid = bob.gid, .group_count = FS_GROUPS_MAX};
    for (uint32_t i = 0; i < FS_GROUPS_MAX; i++)
        member.groups[i] = ann.gid + FS_GROUPS_MAX - 1 - i;

    struct fs_attr attr = attr_of(make_as(&member, dir, "inner", S_IFDIR | 0777));
    assert_int_equal(attr.gid, ann.gid);
    assert_int_equal(attr.mode & ACCESSPERMS, 0777);
    GIVES(-EACCES, try_make(&bob, dir, "other", S_IFDIR | 0755));
}

static void only_the_entitled_change_attributes(void **state)
{
    const struct fs_handle *file = make_as(&ann, TOP, "f", S_IFREG | 0644);
    GIVES_EITHER(-EPERM, -EACCES,
                 try_change(&bob, file, (struct fs_change){.set = FS_SET_MODE, .mode = 0666}));
    GIVES_EITHER(-EPERM, -EACCES, try_change(&bob, file, (struct fs_change){.set = FS_SET_MTIME}));
    GIVES(-EACCES, try_change(&bob, file, (struct fs_change){.set = FS_SET_SIZE, .size = 1}));
    GIVES(-EPERM, try_change(&ann, file, (struct fs_change){.set = FS_SET_UID, .uid = bob.uid}));
    GIVES(-EPERM, try_change(&ann, file, (struct fs_change){.set = FS_SET_GID, .gid = bob.gid}));

    struct fs_attr attr = change(file, (struct fs_change){.set = FS_SET_UID, .uid = bob.uid});
    assert_int_equal(attr.uid, bob.uid);
    assert_int_equal(attr.gid, ann.gid);
    attr = change(file, (struct fs_change){.set = FS_SET_GID, .gid = 77});
    assert_int_equal(attr.uid, bob.uid);
    assert_int_equal(attr.gid, 77);
}

static void whoever_may_write_may_truncate_and_touch(void **state)
{
    const struct fs_handle *file = make_as(&ann, TOP, "f", S_IFREG | 0666);
    struct fs_change now = {.size = 3, .atime.tv_nsec = UTIME_NOW, .mtime.tv_nsec = UTIME_NOW};
    now.set = FS_SET_ATIME | FS_SET_MTIME;
    OK(try_change(&bob, file, now));
    now.set = FS_SET_SIZE | FS_SET_MTIME;
    OK(try_change(&bob, file, now));
    assert_int_equal(attr_of(file).size, 3);
}

static void the_creator_of_a_read_only_file_can_write_it(void **state)
{
    struct fs_file *file = create_file("f", 0444, &ann);
    const struct fs_handle *handle = find(TOP, "f");
    struct fs_attr attr;
    write_text(file, 0, "0123456789");
    OK(FS(setattr, &ann, handle, file, &(struct fs_change){.set = FS_SET_SIZE, .size = 4}, &attr));
    OK(FS(fsync, file, 0));
    close_file(file);
    assert_holds(handle, "0123");
    GIVES(-EACCES, try_open(&bob, handle, FS_WRITE));
}

static void a_sticky_directory_protects_names(void **state)
{
    const struct fs_handle *dir = make_as(&me, TOP, "d", S_IFDIR | 01777);
    const struct fs_handle *file = make_as(&ann, dir, "f", S_IFREG | 0666);
    make_as(&bob, dir, "g", S_IFREG | 0666);
    open_file(file);
    GIVES_EITHER(-EPERM, -EACCES, FS(unlink, &bob, dir, "f"));
    GIVES_EITHER(-EPERM, -EACCES, FS(rename, &bob, dir, "g", dir, "f", 0));
    assert_lists(dir, "f g");
    assert_int_equal(attr_of(file).nlink, 1);
}

static void a_write_by_a_user_clears_set_id_bits(void **state)
{
    const struct fs_handle *handle = make_as(&ann, TOP, "f", S_IFREG | 0777);
    change(handle, (struct fs_change){.set = FS_SET_MODE, .mode = 06777});
    struct fs_file *file = open_by(&first, &bob, handle, FS_WRITE);
    write_text(file, 0, "x");
    close_file(file);
    assert_int_equal(attr_of(handle).mode, S_IFREG | 0777);
}

static void devices_are_made_by_root_and_never_opened(void **state)
{
    struct fs_new device = {.mode = S_IFCHR | 0666, .rdev_major = 1, .rdev_minor = 3};
    struct fs_entry entry;
    GIVES(-EPERM, FS(make, &ann, TOP, "null", &device, &entry));
    OK(FS(make, &me, TOP, "null", &device, &entry));
    assert_true(try_open(&me, keep(&first, &entry), FS_READ) < 0);

    device = (struct fs_new){.mode = S_IFBLK | 0600, .rdev_major = 4000, .rdev_minor = 70000};
    OK(FS(make, &me, TOP, "block", &device, &entry));
    struct fs_attr attr = attr_of(keep(&first, &entry));
    assert_int_equal(attr.mode, device.mode);
    assert_int_equal(attr.rdev_major, device.rdev_major);
    assert_int_equal(attr.rdev_minor, device.rdev_minor);
}

static void make_as_oneself(unsigned index, void *unused)
{
    struct fs_cred cred = {.uid = index % 3 ? 3000 + index : 0, .gid = index % 3 ? index : 0};
    for (int round = 0; round < 5; round++) {
        char name[32];
        struct fs_entry entry;
        snprintf(name, sizeof(name), "%u-%d", index, round);
        WORKER_CHECK(0, FS(make, &cred, TOP, name, &(struct fs_new){.mode = S_IFIFO}, &entry));
        FS(forget, &entry.handle);
        WORKER_CHECK(cred.uid, entry.attr.uid);
        WORKER_CHECK(cred.gid, entry.attr.gid);
    }
}

static void callers_at_once_keep_their_identities(void **state)
{
    run_workers(30, make_as_oneself, NULL);
}

SUITE(credentials, NEEDS_ROOT | NEEDS_MODES, TEST(objects_belong_to_their_maker),
      TEST(a_private_directory_keeps_others_out), TEST(open_checks_each_caller),
      TEST(supplementary_groups_count), TEST(only_the_entitled_change_attributes),
      TEST(whoever_may_write_may_truncate_and_touch),
      TEST(the_creator_of_a_read_only_file_can_write_it), TEST(a_sticky_directory_protects_names),
      TEST(a_write_by_a_user_clears_set_id_bits), TEST(devices_are_made_by_root_and_never_opened),
      TEST(callers_at_once_keep_their_identities));
