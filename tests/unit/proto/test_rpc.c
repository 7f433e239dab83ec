#include "proto/rpc.h"
#include "tests/unit/proto/words.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define LAST 0x80000000U
#define XID 77
#define ACCEPTED XID, 1, 0, 0, 0

static void cursors_stay_failed(void **state)
{
    uint8_t memory[12];
    struct xdr_out out = xdr_out_over(memory, sizeof(memory));
    xdr_put_string(&out, "abcde");
    assert_memory_equal(memory, "\0\0\0\5abcde\0\0\0", 12);
    assert_false(out.failed);
    xdr_put_u32(&out, 1);
    assert_true(out.failed);

    char text[8];
    struct xdr_in bad[] = {WORDS(UINT32_MAX, 1), WORDS(5, TEXT("abcd")), WORDS(3, TEXT("a\0c"), 1),
                           WORDS(8, TEXT("abcd"), TEXT("efgh"), 1)};
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        assert_int_equal(xdr_get_string(&bad[i], text, sizeof(text)), 0);
        assert_int_equal(xdr_get_u32(&bad[i]), 0);
        assert_true(bad[i].failed);
    }
}

static void a_call_carries_the_credentials(void **state)
{
    uint8_t memory[RPC_CALL_HEADER_MAX];
    struct fs_cred cred = {.uid = 5, .gid = 6, .group_count = 1, .groups = {7}};
    struct rpc_header header = {XID, 100003, 4, 1, &cred, "host"};
    struct xdr_out out = xdr_out_over(memory, sizeof(memory));
    rpc_put_call(&out, &header, 100);
    struct xdr_in expected =
        WORDS(LAST | 168, XID, 0, 2, 100003, 4, 1, 1, 28, 0, 4, TEXT("host"), 5, 6, 1, 7, 0, 0);
    assert_int_equal(xdr_out_size(&out), xdr_left(&expected));
    assert_memory_equal(memory, expected.at, xdr_left(&expected));

    cred.group_count = FS_GROUPS_MAX;
    header.machine = "a name that is much longer than a call has room for";
    out = xdr_out_over(memory, sizeof(memory));
    rpc_put_call(&out, &header, 0);
    assert_false(out.failed);
}

static void refusals_are_told_apart(void **state)
{
    struct {
        struct xdr_in in;
        int result;
    } cases[] = {
        {WORDS(ACCEPTED, 0), 0},
        {WORDS(ACCEPTED, 2, 3, 3), -EPROTONOSUPPORT},
        {WORDS(ACCEPTED, 3), -EOPNOTSUPP},
        {WORDS(ACCEPTED, 4), -EREMOTEIO},
        {WORDS(ACCEPTED), -EBADMSG},
        {WORDS(XID, 0, 0, 0, 0, 0), -EBADMSG},
        {WORDS(XID, 1, 1, 1, RPC_AUTH_TOO_WEAK), -EACCES},
    };
    uint32_t auth_error = 0;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_int_equal(rpc_get_reply(&cases[i].in, &auth_error), cases[i].result);
    assert_int_equal(auth_error, RPC_AUTH_TOO_WEAK);
}

static struct rpc_sink sink;
static unsigned replies;
static char data[10];

static struct rpc_sink *begin(struct rpc_reader *reader, uint32_t xid)
{
    return xid == XID ? &sink : NULL;
}

static void end(struct rpc_reader *reader, struct rpc_sink *ended)
{
    replies++;
}

static bool data_comes_first(struct xdr_in *results)
{
    return true;
}

static bool receive(struct xdr_in stream, size_t piece, bool with_data)
{
    static uint8_t memory[32];
    struct fs_buf buf = FS_BUF_FLAT(data, sizeof(data));
    struct rpc_reader reader = {.begin = begin, .end = end};
    sink = (struct rpc_sink){
        memory, sizeof(memory), {&buf, 1, 8}, .find_data = with_data ? data_comes_first : NULL};
    replies = 0;
    memset(data, '-', sizeof(data));

    bool good = true;
    for (; good && xdr_left(&stream); stream.at += MIN(piece, xdr_left(&stream)))
        good = rpc_reader_feed(&reader, stream.at, MIN(piece, xdr_left(&stream)));
    sink.data.buf = NULL;
    return good;
}

static void fragments_are_joined_and_strangers_skipped(void **state)
{
    struct xdr_in stream =
        WORDS(LAST | 8, XID + 1, 1, 20, ACCEPTED, 0, 12, 0, 7, TEXT("abcd"), LAST | 4, TEXT("efg"));
    for (size_t piece = 1; piece <= xdr_left(&stream); piece++) {
        assert_true(receive(stream, piece, true));
        assert_int_equal(replies, 1);
        assert_false(sink.damaged);
        assert_int_equal(sink.size, 28);
        assert_memory_equal(data, "-abcdefg--", sizeof(data));
    }
}

static void lengths_are_not_believed(void **state)
{
    receive(WORDS(LAST | 40, ACCEPTED, 0, 9, TEXT("abcd"), TEXT("efgh"), TEXT("ijkl")), 99, true);
    assert_true(sink.damaged);
    assert_memory_equal(data, "----------", sizeof(data));

    receive(WORDS(LAST | 32, ACCEPTED, 0, 8, TEXT("abcd")), 99, true);
    assert_true(sink.damaged);
    receive(WORDS(LAST | 36, ACCEPTED, 0, 1, 2, 3), 99, false);
    assert_true(sink.damaged);
    assert_false(receive(WORDS(TEXT("HTTP")), 99, false));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cursors_stay_failed),
        cmocka_unit_test(a_call_carries_the_credentials),
        cmocka_unit_test(refusals_are_told_apart),
        cmocka_unit_test(fragments_are_joined_and_strangers_skipped),
        cmocka_unit_test(lengths_are_not_believed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
