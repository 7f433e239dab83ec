/* Shares keep requests going to a server that answers a few in each turn, in order of arrival. */
#include "core/loop.h"
#include "core/timer.h"
#include "daemon/fuse/throttle.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

enum {
    SHARES = 64,
    ANSWERS = 200000,
    ANSWERS_IN_TURN = 8,
};

struct share {
    unsigned depth;
    size_t bytes;
    unsigned favour; /* if not 0, it is answered after this many turns instead */
    struct throttle throttle;
    unsigned served, turns_waited;
};

static struct {
    struct share shares[SHARES];
    struct waitq server;
    unsigned turn;
    bool over;
} world;

/* The linker sends calls of loop_now here, so that a stall of the machine stalls no share. */
uint64_t simulated_clock(void) __asm__("__wrap_loop_now");

uint64_t simulated_clock(void)
{
    return SECOND + world.turn * MICROSECOND;
}

static void keep_asking(void *arg)
{
    struct share *share = arg;
    while (!world.over) {
        unsigned asked = world.turn;
        throttle_take_turn(&share->throttle, share->bytes);
        share->turns_waited += world.turn - asked;
        for (unsigned i = 0; i < share->favour; i++)
            coro_sleep(0, "the server");
        if (!world.over && !share->favour)
            waitq_wait(&world.server, "the server");
        throttle_end_turn(&share->throttle, share->bytes);
        share->served += !world.over;
        coro_sleep(0, "the guest");
    }
}

static int simulate(void *unused)
{
    struct coro_group guests = {0};

    for (struct share *share = world.shares; share < world.shares + SHARES; share++) {
        throttle_init(&share->throttle, (struct rate_limits){0});
        for (unsigned i = 0; i < share->depth; i++)
            coro_group_spawn(&guests, keep_asking, share);
    }
    for (unsigned answers = 0; answers < ANSWERS; world.turn++) {
        for (unsigned i = 0; i < ANSWERS_IN_TURN; i++)
            answers += waitq_wake_one(&world.server);
        coro_sleep(0, "the next turn");
    }
    world.over = true;
    waitq_wake_all(&world.server);
    coro_group_wait(&guests, "the guests");
    for (size_t i = 0; i < SHARES; i++)
        throttle_destroy(&world.shares[i].throttle);
    return 0;
}

static int clear(void **state)
{
    world = (typeof(world)){0};
    return 0;
}

static void run(void)
{
    assert_int_equal(loop_run(&(struct loop_options){0}, simulate, NULL), 0);
}

static void assert_near(unsigned value, unsigned expected)
{
    assert_in_range(value, expected * 8 / 10, expected * 12 / 10);
}

static void depth_buys_nothing(void **state)
{
    for (unsigned i = 0; i < SHARES; i++)
        world.shares[i].depth = i % 8 ? 8 : 256;
    run();
    for (unsigned i = 0; i < SHARES; i++)
        assert_near(world.shares[i].served, ANSWERS / SHARES);
}

static void nor_does_the_servers_favour(void **state)
{
    for (unsigned i = 0; i < SHARES; i++)
        world.shares[i] = (struct share){.depth = 8, .favour = i < 3 ? 8 : 0};
    run();
    for (unsigned i = 0; i < SHARES; i++)
        assert_near(world.shares[i].served, world.shares[SHARES - 1].served);
}

static void what_one_leaves_the_others_share(void **state)
{
    world.shares[0].depth = 2;
    world.shares[1].depth = 64;
    world.shares[2].depth = 512;
    run();
    assert_int_equal(world.shares[0].turns_waited, 0);
    assert_near(world.shares[2].served, world.shares[1].served);
    assert_true(world.shares[1].served > ANSWERS * 4 / 10);
}

static void large_requests_count_for_more(void **state)
{
    world.shares[0] = (struct share){.depth = 64, .bytes = 4 * KIB};
    world.shares[1] = (struct share){.depth = 64, .bytes = 3 * FAIR_UNIT_BYTES};
    run();
    assert_near(world.shares[0].served, 4 * world.shares[1].served);
}

static void a_share_alone_never_waits(void **state)
{
    world.shares[0].depth = 512;
    run();
    assert_int_equal(world.shares[0].turns_waited, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(depth_buys_nothing, clear),
        cmocka_unit_test_setup(nor_does_the_servers_favour, clear),
        cmocka_unit_test_setup(what_one_leaves_the_others_share, clear),
        cmocka_unit_test_setup(large_requests_count_for_more, clear),
        cmocka_unit_test_setup(a_share_alone_never_waits, clear),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
