#include "core/buf.h"
#include "core/log.h"
#include "core/parse.h"
#include "tests/unit/unit.h"

#include <string.h>

static void sizes_take_units_and_refuse_overflow(void **state)
{
    static const struct {
        const char *text;
        uint64_t value;
    } good[] = {{"0", 0},      {"8K", 8192},         {"8kb", 8192},       {"10GiB", 10ULL << 30},
                {"512B", 512}, {"1.5G", 3ULL << 29}, {"0.25 MB", 1 << 18}};
    static const char *const bad[] = {"",
                                      "K",
                                      "-1",
                                      "1.5",
                                      "1.000G",
                                      "1.G",
                                      "1 ",
                                      "8KK",
                                      "1iB",
                                      "16777216T",
                                      "18446744073709551616"};
    uint64_t value;

    for (size_t i = 0; i < ARRAY_LEN(good); i++) {
        assert_true(parse_size(good[i].text, &value));
        assert_int_equal(value, good[i].value);
    }
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_false(parse_size(bad[i], &value));
}

static void seconds_take_a_fraction(void **state)
{
    uint64_t value;
    assert_true(parse_seconds("1.25", &value));
    assert_int_equal(value, 1250 * MILLISECOND);
    assert_false(parse_seconds("1s", &value));
    assert_false(parse_seconds("99999999999", &value));
}

static void escaping_leaves_only_printable_utf8(void **state)
{
    char out[64];
    escape_text(out, sizeof(out), "a\n\033\x7f caf\xc3\xa9 \xff \xc2\x9b \xed\xa0\x80 \xc3");
    assert_string_equal(out, "a\\x0a\\x1b\\x7f caf\xc3\xa9 \\xff \\xc2\\x9b \\xed\\xa0\\x80 \\xc3");
    assert_int_equal(escape_text(out, 3, "a\xc3\xa9"), 1);
}

static void every_range_of_a_scatter_list_narrows(void **state)
{
    char text[] = "ab.cde..f", got[6];
    for (size_t offset = 0; offset <= 6; offset++) {
        for (size_t size = 0; offset + size <= 6; size++) {
            struct iovec segments[] = {{text, 2}, {text + 3, 3}, {text + 8, 1}};
            struct fs_buf buf = {.iov = segments, .count = 3, .size = 6};
            size_t sum = 0;

            fs_buf_narrow(&buf, offset, size);
            for (unsigned i = 0; i < buf.count; i++)
                sum += buf.iov[i].iov_len;
            assert_int_equal(sum, size);
            fs_buf_get(&buf, 0, got, size);
            assert_memory_equal(got, &"abcdef"[offset], size);
        }
    }
}

static void min_and_max_evaluate_once(void **state)
{
    unsigned clock = 4;
    assert_int_equal(MIN(clock++, 5), 4);
    assert_int_equal(MAX(1, MIN(9, clock++)), 5);
    assert_int_equal(clock, 6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_take_units_and_refuse_overflow),
        cmocka_unit_test(seconds_take_a_fraction),
        cmocka_unit_test(escaping_leaves_only_printable_utf8),
        cmocka_unit_test(every_range_of_a_scatter_list_narrows),
        cmocka_unit_test(min_and_max_evaluate_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
