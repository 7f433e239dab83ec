#include "tests/contract/contract.h"

#include <sys/xattr.h>

static char got[FS_XATTR_MAX];

/* Without extended attributes, checks that the source says so. */
static bool has_xattrs(void)
{
    if (first.fs->features & FS_HAS_XATTRS)
        return true;
    assert_false(abilities & CAN_XATTR);
    GIVES(-EOPNOTSUPP, FS(setxattr, &me, TOP, "user.a", "1", 1, 0));
    GIVES(-EOPNOTSUPP, FS(getxattr, &me, TOP, "user.a", got, sizeof(got)));
    GIVES(-EOPNOTSUPP, FS(removexattr, &me, TOP, "user.a"));
    return false;
}

static void values_come_back(void **state)
{
    if (!has_xattrs())
        return;
    const struct fs_handle *objects[] = {make_file(TOP, "f", ""), make_dir(TOP, "d")};
    uint8_t value[2001];
    fill(value, sizeof(value), 0, 1);
    for (size_t i = 0; i < ARRAY_LEN(objects); i++) {
        GIVES(-ENODATA, FS(getxattr, &me, objects[i], "user.a", got, sizeof(got)));
        OK(FS(setxattr, &me, objects[i], "user.a", value, sizeof(value), 0));
        GIVES(sizeof(value), FS(getxattr, &me, objects[i], "user.a", NULL, 0));
        GIVES(-ERANGE, FS(getxattr, &me, objects[i], "user.a", got, sizeof(value) - 1));
        GIVES(sizeof(value), FS(getxattr, &me, objects[i], "user.a", got, sizeof(value)));
        assert_memory_equal(got, value, sizeof(value));
        OK(FS(setxattr, &me, objects[i], "user.a", "", 0, 0));
        GIVES(0, FS(getxattr, &me, objects[i], "user.a", got, sizeof(got)));
        OK(FS(removexattr, &me, objects[i], "user.a"));
        GIVES(-ENODATA, FS(removexattr, &me, objects[i], "user.a"));
    }
}

static void setxattr_obeys_its_flags(void **state)
{
    if (!has_xattrs())
        return;
    GIVES(-ENODATA, FS(setxattr, &me, TOP, "user.a", "1", 1, XATTR_REPLACE));
    OK(FS(setxattr, &me, TOP, "user.a", "2", 1, XATTR_CREATE));
    OK(FS(setxattr, &me, TOP, "user.a", "3", 1, XATTR_REPLACE));
    GIVES(-EEXIST, FS(setxattr, &me, TOP, "user.a", "4", 1, XATTR_CREATE));
    GIVES(1, FS(getxattr, &me, TOP, "user.a", got, sizeof(got)));
    assert_int_equal(got[0], '3');
    GIVES(-EOPNOTSUPP, FS(setxattr, &me, TOP, "unheard.of", "1", 1, 0));
}

static void names_are_listed_in_full(void **state)
{
    if (!has_xattrs())
        return;
    int before = FS(listxattr, &me, TOP, NULL, 0); /* a security module may add its own */
    assert_true(before >= 0);
    OK(FS(setxattr, &me, TOP, "user.a", "1", 1, 0));
    OK(FS(setxattr, &me, TOP, "user.second", "2", 1, 0));
    size_t size = (size_t)before + sizeof("user.a") + sizeof("user.second");
    GIVES(size, FS(listxattr, &me, TOP, NULL, 0));
    GIVES(-ERANGE, FS(listxattr, &me, TOP, got, size - 1));
    GIVES(size, FS(listxattr, &me, TOP, got, size));
    assert_non_null(memmem(got, size, "user.a", sizeof("user.a")));
    assert_non_null(memmem(got, size, "user.second", sizeof("user.second")));
}

SUITE(xattrs, 0, TEST(values_come_back), TEST(setxattr_obeys_its_flags),
      TEST(names_are_listed_in_full));
