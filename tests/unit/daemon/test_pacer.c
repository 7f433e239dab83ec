#include "daemon/vhost/pacer.h"
#include "tests/unit/unit.h"

static struct pacer used_to(uint64_t turnaround)
{
    struct pacer pacer = {0};
    for (uint64_t now = SECOND; now < 100 * SECOND; now += SECOND) {
        pacer_add_replies(&pacer, 1, 0);
        pacer_note_interrupt(&pacer, now);
        pacer_note_request(&pacer, now + turnaround);
        pacer_note_request(&pacer, now + SECOND / 2);
    }
    return pacer;
}

static void the_delay_follows_the_guest(void **state)
{
    struct pacer quick = used_to(10 * MICROSECOND), slow = used_to(10 * MILLISECOND);
    assert_in_range(pacer_add_replies(&quick, 1, 7), 19 * MICROSECOND, 20 * MICROSECOND);
    assert_in_range(pacer_add_replies(&quick, 1, 31), 57 * MICROSECOND, 60 * MICROSECOND);
    assert_int_equal(pacer_add_replies(&slow, 1, 7), PACER_DELAY_MAX);
}

static void the_last_reply_never_waits(void **state)
{
    struct pacer pacer = used_to(MILLISECOND);
    assert_int_equal(pacer_add_replies(&pacer, 1, 0), 0);
    pacer_note_interrupt(&pacer, 100 * SECOND);
    assert_true(pacer_add_replies(&pacer, 1, 7));
    assert_int_equal(pacer_add_replies(&pacer, 7, 0), 0);
    pacer_note_interrupt(&pacer, 101 * SECOND);
    assert_true(pacer_add_replies(&pacer, 1, 7));
}

static void requests_that_never_end_rarely_delay_others(void **state)
{
    struct pacer pacer = used_to(MILLISECOND);
    unsigned delays = 0;
    for (unsigned i = 0; i < PACER_MISSES + 10 * (PACER_REST + 1); i++) {
        delays += pacer_add_replies(&pacer, 1, 20) != 0;
        pacer_note_interrupt(&pacer, (100 + i) * SECOND);
    }
    assert_int_equal(delays, PACER_MISSES + 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_delay_follows_the_guest),
        cmocka_unit_test(the_last_reply_never_waits),
        cmocka_unit_test(requests_that_never_end_rarely_delay_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
