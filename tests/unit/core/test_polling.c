#include "core/polling.h"
#include "tests/unit/unit.h"

#define LIMIT (50 * MICROSECOND)

/* Returns whether polling caught the work. */
static bool pass_gap(struct polling *polling, uint64_t gap)
{
    bool caught = gap < polling_window(polling, SECOND);
    polling_note_gap(polling, gap, !caught);
    return caught;
}

static struct polling busy(void)
{
    struct polling polling = {.limit = LIMIT};
    for (int i = 0; i < 10; i++)
        pass_gap(&polling, LIMIT - 1);
    return polling;
}

static void polling_comes_and_goes_with_quick_work(void **state)
{
    struct polling polling = busy();
    assert_int_equal(polling_window(&polling, SECOND), LIMIT);
    for (int i = 0; i < 10; i++)
        pass_gap(&polling, MILLISECOND);
    assert_int_equal(polling_window(&polling, SECOND), 0);
}

static void it_polls_for_a_quick_guest_but_not_for_a_slow_nas(void **state)
{
    struct polling polling = {.limit = LIMIT};
    for (int i = 0; i < 10; i++) {
        pass_gap(&polling, 300 * MICROSECOND);
        pass_gap(&polling, 20 * MICROSECOND);
    }
    assert_int_equal(polling_window(&polling, SECOND), 0);
    pass_gap(&polling, 300 * MICROSECOND);
    assert_true(pass_gap(&polling, 20 * MICROSECOND));
}

/* Others take the core for `taken` after each `period` of polling. Returns the part in truce. */
static unsigned percent_in_truce(uint64_t period, uint64_t taken)
{
    struct polling polling = busy();
    uint64_t in_truce = 0;

    for (uint64_t now = SECOND; now < 2 * SECOND; now += period) {
        if (!polling_window(&polling, now)) {
            in_truce += period;
            continue;
        }
        polling_note_yield(&polling, now, now + taken);
        now += taken;
    }
    return (unsigned)(100 * in_truce / SECOND);
}

static void clock_ticks_start_no_truce(void **state)
{
    assert_int_equal(percent_in_truce(MILLISECOND, 20 * MICROSECOND), 0);
}

static void a_wanted_core_is_left_alone(void **state)
{
    assert_in_range(percent_in_truce(100 * MICROSECOND, 20 * MICROSECOND), 90, 100);
    assert_in_range(percent_in_truce(10 * MICROSECOND, 3 * MILLISECOND), 90, 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(polling_comes_and_goes_with_quick_work),
        cmocka_unit_test(it_polls_for_a_quick_guest_but_not_for_a_slow_nas),
        cmocka_unit_test(clock_ticks_start_no_truce),
        cmocka_unit_test(a_wanted_core_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
