#include "core/histogram.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void empty_gives_zero(void **state)
{
    static const struct histogram empty;
    assert_int_equal(histogram_percentile(&empty, 99), 0);
}

static void small_values_are_exact(void **state)
{
    static struct histogram histogram;
    for (uint64_t value = 1; value <= 100; value++)
        histogram_add(&histogram, value);
    for (unsigned percent = 1; percent <= 100; percent++)
        assert_int_equal(histogram_percentile(&histogram, percent), percent);
    assert_int_equal(histogram.sum, 5050);
}

static void any_value_is_within_one_percent(void **state)
{
    static struct histogram histogram;
    for (uint64_t value = 1; value < UINT64_MAX / 2; value += value / 37 + 1) {
        histogram = (struct histogram){0};
        histogram_add(&histogram, value);
        histogram_add(&histogram, UINT64_MAX);
        assert_in_range(histogram_percentile(&histogram, 50), value - value / 100,
                        value + value / 100);
        assert_true(histogram_percentile(&histogram, 51) >= UINT64_MAX - UINT64_MAX / 100);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(empty_gives_zero),
        cmocka_unit_test(small_values_are_exact),
        cmocka_unit_test(any_value_is_within_one_percent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
