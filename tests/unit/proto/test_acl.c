/* Lists that the test servers cannot make. */
#include "proto/acl.h"
#include "proto/smb.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    ALLOW,
    DENY,
    AUDIT
};
enum {
    R = 1,
    W = 2,
    X = 0x20,
    INHERIT_ONLY = 0xb
};

struct ace {
    uint32_t type, flags, mask;
    const char *who;
};

#define ACL(...) nfs4_acl((const struct ace[]){__VA_ARGS__, {0}})

static struct fs_acl nfs4_acl(const struct ace *aces)
{
    uint8_t bytes[512];
    struct xdr_out out = xdr_out_over(bytes, sizeof(bytes));
    uint32_t count = 0;
    xdr_put_u32(&out, 0);
    for (; aces[count].who; count++) {
        xdr_put_u32(&out, aces[count].type);
        xdr_put_u32(&out, aces[count].flags);
        xdr_put_u32(&out, aces[count].mask);
        xdr_put_string(&out, aces[count].who);
    }
    xdr_store_u32(bytes, count);
    struct xdr_in in = xdr_in_over(bytes, xdr_out_size(&out));
    struct fs_acl acl;
    nfs4_acl_get(&in, &acl);
    assert_false(in.failed);
    free(acl.list);
    return acl;
}

static void nfs4_entries_count_in_order(void **state)
{
    assert_int_equal(ACL({0}).allowed, 0777);
    assert_int_equal(ACL({ALLOW, 0, R | W, "GROUP@"}, {ALLOW, 0, R, "EVERYONE@"}).allowed, 0764);
    assert_int_equal(ACL({DENY, 0, R, "GROUP@"}, {ALLOW, 0, R | X, "EVERYONE@"}).allowed, 0715);
    assert_int_equal(ACL({DENY, 0, R, "bob"}, {ALLOW, 0, R | X, "EVERYONE@"}).allowed, 0711);
    assert_int_equal(ACL({ALLOW, 0, R, "EVERYONE@"}, {DENY, 0, R, "bob"}).allowed, 0744);
    assert_int_equal(ACL({DENY, 0, R, "OWNER@"}, {ALLOW, 0, R, "EVERYONE@"}).allowed, 0744);
    assert_int_equal(ACL({ALLOW, 0, R, "bob"}, {ALLOW, INHERIT_ONLY, R, "GROUP@"}).allowed, 0700);
}

static void nfs4_names_and_inheritance_extend_a_list(void **state)
{
    assert_false(ACL({ALLOW, 0, R, "EVERYONE@"}, {AUDIT, 0, R, "bob"}).is_extended);
    assert_false(ACL({ALLOW, INHERIT_ONLY, R, "OWNER@"}).is_extended);
    assert_true(ACL({ALLOW, 0, R, "bob"}).is_extended);
    assert_true(ACL({ALLOW, INHERIT_ONLY, R, "EVERYONE@"}).is_extended);
}

static void a_descriptor_is_private_to_its_owner_only(void **state)
{
    struct descriptor alice = {{1, 1, 0, 0, 0, 0, 0, 22, 7}, 12}, found;
    uint8_t bytes[PRIVATE_DESCRIPTOR_MAX + SID_MAX];
    size_t owner = descriptor_encode_private(&alice, true, bytes), size = owner + alice.owner_size;
    assert_int_equal(smb_get32(bytes) >> 16, 0x9004); /* protected */
    memcpy(bytes + owner, alice.owner, alice.owner_size);
    smb_put32(bytes + 4, (uint32_t)owner);
    assert_true(descriptor_decode(bytes, size, &found) && found.is_private);
    for (size_t cut = 0; cut < size; cut++)
        assert_false(descriptor_decode(bytes, cut, &found));

    bytes[owner + 8]++;
    assert_true(descriptor_decode(bytes, size, &found) && !found.is_private);
    bytes[owner + 8]--;
    smb_put32(bytes + 16, 0); /* no list admits everybody */
    assert_true(descriptor_decode(bytes, size, &found) && !found.is_private);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nfs4_entries_count_in_order),
        cmocka_unit_test(nfs4_names_and_inheritance_extend_a_list),
        cmocka_unit_test(a_descriptor_is_private_to_its_owner_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
