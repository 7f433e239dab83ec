#include "proto/nfs4_reply.h"
#include "proto/nfs4_request.h"
#include "tests/unit/proto/words.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/stat.h>

#include <cmocka.h>

#define BITMAP(attrs) 2, (uint32_t)(attrs), (uint32_t)((attrs) >> 32)
#define NO_ATTRS 0, 0

static struct nfs4_attrs attrs_of(struct xdr_in in, bool good)
{
    struct nfs4_attrs attrs;
    nfs4_get_attrs(&in, NULL, &attrs);
    assert_int_equal(in.failed, !good);
    return attrs;
}

static void attributes_are_decoded(void **state)
{
    struct xdr_in in = WORDS(BITMAP(NFS4_STAT_ATTRS), 120, NF4CHR, 1, 2, 0, 3, 0, 4, 0, 0, 0, 5,
                             0174755, 6, 4, TEXT("1000"), 3, TEXT("7@x"), 8, 9, 0, 10, UINT32_MAX,
                             UINT32_MAX, 11, 0, 12, 13, 0, 14, UINT32_MAX);
    in.end -= 4;
    attrs_of(in, false);
    in.end += 4;

    struct nfs4_attrs attrs = attrs_of(in, true);
    struct fs_attr expected = {.fsid = 4,
                               .fileid = 5,
                               .change = 0x100000002,
                               .size = 3,
                               .used = 10,
                               .atime = {-1, 11},
                               .ctime = {12, 13},
                               .mtime = {14, 999999999},
                               .mode = S_IFCHR | 04755,
                               .nlink = 6,
                               .uid = 1000,
                               .gid = 7,
                               .rdev_major = 8,
                               .rdev_minor = 9};
    assert_true(nfs4_attrs_usable(&attrs));
    assert_memory_equal(&attrs.entry.attr, &expected, sizeof(expected));
}

static void odd_attributes_are_refused(void **state)
{
    attrs_of(WORDS(1, 1 << 12, 4, 0), false);    /* an ACL, whose length nothing tells */
    attrs_of(WORDS(3, 0, 0, 1, 4, 0), false);    /* beyond the first 64 */
    attrs_of(WORDS(UINT32_MAX, 0, 0, 0), false); /* an endless bitmap */
    attrs_of(WORDS(BITMAP(ATTR_BIT(SIZE)), 4, 0, 0), false);
    attrs_of(WORDS(BITMAP(ATTR_BIT(FILEHANDLE)), 4, 0), false);

    const uint64_t enough = ATTR_BIT(TYPE) | ATTR_BIT(SIZE) | ATTR_BIT(FILEID);
    struct nfs4_attrs attrs = attrs_of(WORDS(BITMAP(enough), 20, 8, 0, 0, 0, 1), true);
    assert_false(nfs4_attrs_usable(&attrs));
    attrs = attrs_of(WORDS(BITMAP(enough), 20, NF4REG, UINT32_MAX, 0, 0, 1), true);
    assert_true(nfs4_attrs_usable(&attrs));
    assert_int_equal(attrs.entry.attr.size, FS_OFFSET_MAX);
}

static void no_odd_owner_becomes_root(void **state)
{
    const char *owners[] = {"", "@x", "-0", "0x0", "4294967295", "4294967296", "root0"};
    for (size_t i = 0; i < ARRAY_LEN(owners); i++) {
        uint8_t memory[64];
        struct xdr_out out = xdr_out_over(memory, sizeof(memory));
        xdr_put_u32(&out, 2);
        xdr_put_u64(&out, ATTR_BIT(OWNER) >> 32);
        xdr_put_u32(&out, 4 + (uint32_t)XDR_PADDED(strlen(owners[i])));
        xdr_put_string(&out, owners[i]);
        struct nfs4_attrs attrs = attrs_of(xdr_in_over(memory, xdr_out_size(&out)), true);
        assert_true(attrs.present == ATTR_BIT(OWNER));
        assert_int_equal(attrs.entry.attr.uid, NFS4_NOBODY);
    }
}

static void listings_hide_impossible_names(void **state)
{
    struct xdr_in in =
        WORDS(1, 0, 3, 3, TEXT("a/b"), NO_ATTRS, 1, 0, 4, 2, TEXT("..\0"), NO_ATTRS, 1, 0, 5, 3,
              TEXT("a\0b"), NO_ATTRS, 1, 0, 6, 3, TEXT("\xff\n."), NO_ATTRS, 0, true);
    const char *names[] = {"", "", "", "\xff\n."};
    struct nfs4_dirent dirent;
    bool at_end;
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        assert_true(nfs4_get_dirent(&in, NULL, &dirent, &at_end));
        assert_string_equal(dirent.name, names[i]);
        assert_int_equal(dirent.cookie, 3 + i);
    }
    assert_false(nfs4_get_dirent(&in, NULL, &dirent, &at_end));
    assert_true(at_end);

    in = WORDS(1, 0, 2, 1, TEXT("a\0\0"), NO_ATTRS, 0, true); /* a reserved cookie */
    assert_false(nfs4_get_dirent(&in, NULL, &dirent, &at_end));
    assert_true(in.failed && !at_end);
}

static void conflicts_stay_within_a_file(void **state)
{
    struct {
        struct xdr_in in;
        struct fs_lock lock;
    } cases[] = {
        {WORDS(OP_LOCKT, NFS4ERR_DENIED, 0, 5, 0, 10, 3), {0, 5, 14, F_RDLCK}},
        {WORDS(OP_LOCKT, NFS4ERR_DENIED, 0, 5, ~0U, ~0U, 2), {0, 5, FS_OFFSET_MAX, F_WRLCK}},
        {WORDS(OP_LOCKT, NFS4ERR_DENIED, ~0U, 5, 0, 9, 4),
         {0, FS_OFFSET_MAX, FS_OFFSET_MAX, F_WRLCK}},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct fs_lock lock;
        nfs4_get_conflict(&cases[i].in, &lock);
        assert_false(cases[i].in.failed);
        assert_true(lock.start == cases[i].lock.start && lock.end == cases[i].lock.end);
        assert_int_equal(lock.type, cases[i].lock.type);
    }
}

#define OPENED OP_OPEN, NFS4_OK, 1, 2, 3, 4, 0, 0, 0, 0, 0, 0, 1, 0

static void an_open_is_taken_whole(void **state)
{
    struct xdr_in cases[] = {
        WORDS(OPENED, 0),
        WORDS(OPENED, 3, 0),
        WORDS(OPENED, 3, 1, false),
        WORDS(OPENED, 1, 1, 5, 6, 7, false, 0, 0, 0, 1, TEXT("x\0\0")),
        WORDS(OPENED, 2, 1, 5, 6, 7, false, 1, 0, 0, 0, 0, 0, 0),
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct nfs4_stateid id;
        nfs4_get_open(&cases[i], &id);
        assert_true(!cases[i].failed && !xdr_left(&cases[i]));
        assert_memory_equal(&id, WORDS(2, 3, 4).at, sizeof(id));
    }
}

static void attribute_names_are_counted_past_the_room(void **state)
{
    char names[12] = "";
    struct nfs4_xattr_list list = {.names = names, .room = sizeof(names)};
    struct xdr_in in =
        WORDS(OP_LISTXATTRS, NFS4_OK, 0, 9, 2, 3, TEXT("abc"), 4, TEXT("defg"), true);
    nfs4_get_listxattrs(&in, &list);
    assert_true(!in.failed && list.at_end && list.cookie == 9);
    assert_int_equal(list.size, 19);
    assert_memory_equal(names, "user.abc\0\0\0", sizeof(names));
}

static void only_success_is_success(void **state)
{
    for (uint32_t status = 1; status < 70000; status++) {
        int result = nfs4_errno(status);
        assert_true(result < 0);
        /* These mean something else inside the back end. */
        assert_true(result != -ETIMEDOUT && result != -ERESTART && result != -ECONNRESET);
    }
    struct xdr_in in = WORDS(OP_WRITE, NFS4_OK, 0, 0);
    nfs4_get_commit(&in);
    assert_true(in.failed);
}

static void stateids_and_the_slot_are_filled_in_later(void **state)
{
    uint8_t memory[256];
    struct nfs4_request request;
    nfs4_request_begin(&request, memory, sizeof(memory), 2);
    nfs4_put_sequence(&request);
    nfs4_put_copy(&request, OP_CLONE, 1, 2, 3);
    nfs4_set_sequence(&request, &(struct nfs4_sessionid){{[15] = 4}},
                      &(struct nfs4_slot_use){5, 6, 7, true});
    nfs4_set_stateid(&request, 0, &(struct nfs4_stateid){{[3] = 8}});
    nfs4_set_stateid(&request, 1, &(struct nfs4_stateid){{[11] = 9}});

    struct xdr_in expected = WORDS(0, 2, 2, OP_SEQUENCE, 0, 0, 0, 4, 6, 5, 7, true, OP_CLONE, 0, 8,
                                   0, 0, 0, 0, 0, 9, 0, 1, 0, 2, 0, 3);
    assert_int_equal(xdr_out_size(&request.xdr), xdr_left(&expected));
    assert_memory_equal(memory, expected.at, xdr_left(&expected));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attributes_are_decoded),
        cmocka_unit_test(odd_attributes_are_refused),
        cmocka_unit_test(no_odd_owner_becomes_root),
        cmocka_unit_test(listings_hide_impossible_names),
        cmocka_unit_test(conflicts_stay_within_a_file),
        cmocka_unit_test(an_open_is_taken_whole),
        cmocka_unit_test(attribute_names_are_counted_past_the_room),
        cmocka_unit_test(only_success_is_success),
        cmocka_unit_test(stateids_and_the_slot_are_filled_in_later),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
