/* An assertion must not jump out of a coroutine, so each test judges what its loop returned. */
#include "core/loop.h"
#include "core/offload.h"
#include "core/sync.h"
#include "core/timer.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    MANY = 200
};

static int run(int (*main)(void *arg))
{
    return loop_run(&(struct loop_options){.poll_ns = LOOP_DEFAULT_POLL}, main, NULL);
}

static uint64_t fired[MANY];
static int fired_count;

static void record(struct timer *timer)
{
    fired[fired_count++] = timer->deadline;
}

static int start_move_and_stop_timers(void *arg)
{
    struct timer timers[MANY] = {0};
    for (int i = 0; i < 2 * MANY; i++) {
        timers[i % MANY].fire = record;
        timer_start(&timers[i % MANY], loop_now() + unit_random(1000) * MICROSECOND);
    }
    for (int i = 0; i < MANY; i += 2)
        timer_stop(&timers[i]);
    coro_sleep(2 * MILLISECOND, "the timers");
    return fired_count;
}

static void timers_fire_once_and_in_order(void **state)
{
    assert_int_equal(run(start_move_and_stop_timers), MANY / 2);
    for (int i = 1; i < fired_count; i++)
        assert_true(fired[i - 1] <= fired[i]);
}

static struct coro_mutex mutex;
static int turns_in_order;

static void take_turn(void *arg)
{
    coro_mutex_lock(&mutex, "a turn");
    int before = turns_in_order;
    coro_sleep(0, "the others to try");
    turns_in_order = before + (before == *(int *)arg);
    coro_mutex_unlock(&mutex);
}

static int queue_at_mutex(void *arg)
{
    struct coro_group group = {0};
    int places[MANY];
    for (int i = 0; i < MANY; i++) {
        places[i] = i;
        coro_group_spawn(&group, take_turn, &places[i]);
    }
    coro_group_wait(&group, "all turns");
    return turns_in_order;
}

static void a_mutex_is_handed_over_in_order(void **state)
{
    assert_int_equal(run(queue_at_mutex), MANY);
}

static int wait_in_vain_then_not(void *arg)
{
    AUTO_CLOSE int fd = eventfd(0, 0);
    struct waitq queue = {0};

    if (waitq_wait_until(&queue, now_ns() + MILLISECOND, "nobody") || waitq_wake_one(&queue) ||
        loop_wait_fd(fd, POLLIN, now_ns() + MILLISECOND, "nothing") != -ETIMEDOUT)
        return -1;
    eventfd_write(fd, 1);
    return loop_wait_fd(fd, POLLIN, NEVER, "the event");
}

static void waits_end_at_their_deadline(void **state)
{
    assert_int_equal(run(wait_in_vain_then_not), POLLIN);
}

static long thread_id(void *arg)
{
    return gettid();
}

static void count_if_elsewhere(void *arg)
{
    bool elsewhere = offload(thread_id, NULL, "a helper") != gettid();
    *(int *)arg += elsewhere;
}

static int offload_many(void *arg)
{
    struct coro_group group = {0};
    int count = 0;
    for (int i = 0; i < MANY; i++)
        coro_group_spawn(&group, count_if_elsewhere, &count);
    coro_group_wait(&group, "all calls");
    return count;
}

static void offloaded_calls_run_on_other_threads(void **state)
{
    assert_int_equal(run(offload_many), MANY);
}

static void wait_for_the_others(void *arg)
{
    coro_sleep(0, "the rest of the crowd");
    ++*(int *)arg;
}

/* With a guard page each, they would pass the kernel's limit on mappings. */
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define CROWD 100 /* their state for each is large */
#else
#define CROWD 34000
#endif

static int spawn_a_crowd(void *arg)
{
    struct coro_group group = {0};
    int count = 0;
    for (int i = 0; i < CROWD; i++)
        coro_group_spawn(&group, wait_for_the_others, &count);
    coro_group_wait(&group, "the crowd");
    return count;
}

static void the_requests_of_many_shares_fit_at_once(void **state)
{
    assert_int_equal(run(spawn_a_crowd), CROWD);
}

static void note_stack(void *arg)
{
    *(void **)arg = __builtin_frame_address(0);
}

static int count_stacks(void *arg)
{
    struct coro_group group = {0};
    void *frames[32];
    int count = 1;
    for (size_t i = 0; i < ARRAY_LEN(frames); i++)
        coro_group_spawn(&group, note_stack, &frames[i]);
    coro_group_wait(&group, "the batch");
    for (size_t i = 1; i < ARRAY_LEN(frames); i++)
        count += frames[i] != frames[i - 1];
    return count;
}

static void those_that_never_wait_share_a_stack(void **state)
{
    assert_int_equal(run(count_stacks), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers_fire_once_and_in_order),
        cmocka_unit_test(a_mutex_is_handed_over_in_order),
        cmocka_unit_test(waits_end_at_their_deadline),
        cmocka_unit_test(offloaded_calls_run_on_other_threads),
        cmocka_unit_test(the_requests_of_many_shares_fit_at_once),
        cmocka_unit_test(those_that_never_wait_share_a_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
