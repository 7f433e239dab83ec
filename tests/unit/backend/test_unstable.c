#include "tests/unit/backend/forgetful.h"

#include "core/loop.h"
#include "core/timer.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include <cmocka.h>

#define POOL (2 * MIB)
#define WRITE_MAX (64 * KIB)
#define PATIENCE (60 * SECOND)

#define await(condition)                                                                           \
    for (uint64_t deadline = now_ns() + PATIENCE; !(condition); coro_sleep(MILLISECOND, "it"))     \
    assert_true(now_ns() < deadline)

static struct forgetful_file one, two;
static struct forgetful_object *const object = &server.objects[0];

static YIELDS ssize_t fill(struct forgetful_file *file, int byte, size_t offset, size_t size)
{
    static uint8_t bytes[4][FS_IO_MAX];
    memset(bytes[byte], byte, size);
    return unstable_write(&file->unstable, &FS_BUF_FLAT(bytes[byte], size), offset, 0);
}

static void open_files(uint64_t delay)
{
    forgetful_start(1, POOL, WRITE_MAX, delay);
    server.latency = 2;
    forgetful_open(&one, 0);
    forgetful_open(&two, 0);
}

static int set_up(void **state)
{
    open_files(3600 * SECOND);
    return 0;
}

static int tear_down(void **state)
{
    if (one.unstable.object)
        unstable_close(&one.unstable);
    unstable_close(&two.unstable);
    forgetful_stop();
    return 0;
}

static void a_large_write_goes_in_parallel_pieces(void **state)
{
    assert_int_equal(fill(&one, 1, 7, MIB), MIB);
    assert_int_equal(server.writes, MIB / WRITE_MAX);
    assert_true(server.most_flying > 1);
    assert_int_equal(server.health.write_bytes, MIB);
}

static void a_write_is_short_where_the_server_refuses(void **state)
{
    object->write_error = -ENOSPC;
    object->error_from = 3 * WRITE_MAX;
    assert_int_equal(fill(&one, 1, 0, MIB), 3 * WRITE_MAX);
    assert_int_equal(fill(&one, 1, 3 * WRITE_MAX, 1), -ENOSPC);
    forgetful_crash(false);
    assert_int_equal(unstable_flush(&one.unstable), 0);
    assert_int_equal(object->disk[3 * WRITE_MAX - 1], 1);
}

static void each_write_is_resent_as_its_own_writer(void **state)
{
    fill(&one, 1, 0, 100);
    fill(&two, 2, 50, 100);
    fill(&one, 3, 60, 10);
    forgetful_crash(false);
    assert_int_equal(unstable_flush(&two.unstable), 0);
    assert_int_equal(one.writes, 4);
    assert_int_equal(two.writes, 2);
    assert_memory_equal(((uint8_t[]){object->disk[49], object->disk[50], object->disk[60]}),
                        "\1\2\3", 3);
}

static void a_cut_connection_resends_nothing(void **state)
{
    uint8_t byte;
    fill(&one, 1, 0, 100);
    server.health.reconnects++;
    assert_int_equal(forgetful_read(0, 0, 1, &byte), 0);
    fill(&one, 1, 0, 100);
    assert_int_equal(forgetful_read(0, 0, 1, &byte), 0);
    assert_int_equal(server.writes, 2);
    assert_int_equal(server.commits, 1);
}

static void a_server_that_never_commits_gets_stable_writes(void **state)
{
    server.crash_on_commit = true;
    fill(&one, 1, 0, 100);
    fill(&one, 2, 50, 100);
    assert_int_equal(unstable_flush(&one.unstable), 0);
    assert_int_equal(object->disk[0], 1);
    assert_int_equal(object->disk[50], 2);
}

static void expect_one_report_each(int error)
{
    assert_int_equal(unstable_flush(&one.unstable), error);
    struct forgetful_file later;
    forgetful_open(&later, 0);
    assert_int_equal(unstable_close(&later.unstable), 0);
    assert_int_equal(unstable_flush(&one.unstable), 0);
    assert_int_equal(unstable_flush(&two.unstable), error);
    assert_int_equal(unstable_flush(&two.unstable), 0);
    assert_int_equal(unstable_syncfs(server.keeper), error);
    assert_int_equal(unstable_syncfs(server.keeper), 0);
    assert_non_null(strstr(server.health.last_error.text, strerror(-error)));
}

static void a_failed_commit_is_reported_once_to_each_open_file(void **state)
{
    fill(&one, 1, 0, 100);
    object->commit_error = -EDQUOT;
    assert_int_equal(forgetful_punch(0, 200, 1), 0);
    expect_one_report_each(-EDQUOT);
}

static void a_failed_resend_is_reported_once_to_each_open_file(void **state)
{
    fill(&one, 1, 0, 100);
    forgetful_crash(false);
    object->write_error = -ENOSPC;
    expect_one_report_each(-ENOSPC);
}

static void a_removed_file_does_not_wedge_the_pool(void **state)
{
    fill(&one, 1, 0, POOL / 2 - 4 * KIB);
    object->commit_error = object->write_error = -ESTALE;
    struct forgetful_file other;
    forgetful_open(&other, 1);
    for (int i = 0; i < 4; i++)
        assert_int_equal(fill(&other, 2, 0, MIB), MIB);
    assert_int_equal(unstable_close(&other.unstable), 0);
    assert_int_equal(unstable_close(&one.unstable), -ESTALE);
}

static void writes_outlast_a_timeout(void **state)
{
    uint8_t byte;
    fill(&one, 1, 0, 100);
    forgetful_crash(false);
    object->commit_error = object->write_error = -ETIMEDOUT;
    assert_int_equal(fill(&one, 2, 200, 1), -EIO);
    assert_int_equal(unstable_flush(&one.unstable), -EIO);
    assert_int_equal(forgetful_read(0, 0, 1, &byte), -EIO);
    assert_int_equal(forgetful_punch(0, 0, 1), -EIO);
    object->commit_error = 0;
    assert_int_equal(unstable_flush(&one.unstable), -EIO);
    object->write_error = 0;
    assert_int_equal(unstable_flush(&one.unstable), 0);
    assert_int_equal(object->disk[0], 1);
}

static void closing_in_an_outage_loses_only_that_files_writes(void **state)
{
    fill(&one, 1, 0, 100);
    fill(&two, 2, 100, 100);
    forgetful_crash(false);
    object->commit_error = -ETIMEDOUT;
    assert_int_equal(unstable_close(&one.unstable), -EIO);
    object->commit_error = 0;
    assert_int_equal(unstable_flush(&two.unstable), -EIO);
    assert_int_equal(object->disk[100], 2);
    assert_int_equal(one.writes, 1);
}

static void a_full_pool_times_out_with_the_server(void **state)
{
    object->commit_error = -ETIMEDOUT;
    assert_int_equal(fill(&one, 1, 0, MIB), MIB);
    assert_int_equal(fill(&one, 1, MIB, MIB), MIB);
    assert_int_equal(fill(&one, 1, 0, 1), -EIO);
    object->commit_error = 0;
    assert_int_equal(fill(&one, 1, 0, 1), 1);
}

static void half_a_pool_is_committed_without_holding_up_the_writer(void **state)
{
    server.commits_stall = true;
    fill(&one, 1, 0, POOL / 2 - 4 * KIB);
    coro_sleep(MILLISECOND, "a commit that must not come");
    assert_int_equal(server.commits, 0);
    fill(&one, 1, 0, 1);
    await(server.commits == 1);
    assert_int_equal(fill(&one, 2, 0, 1), 1);
    server.commits_stall = false;
    waitq_wake_all(&server.stalled);
}

static YIELDS void write_large(void *arg)
{
    fill(&one, 2, 0, MIB);
}

static YIELDS void write_small(void *arg)
{
    fill(&one, 3, 0, 1);
}

static void a_small_write_does_not_overtake_a_large_one(void **state)
{
    server.commits_stall = true;
    fill(&one, 1, 0, MIB);
    fill(&one, 1, 0, MIB / 2);
    unsigned writes = server.writes;

    struct coro_group group = {0};
    coro_group_spawn(&group, write_large, NULL);
    coro_group_spawn(&group, write_small, NULL);
    coro_sleep(MILLISECOND, "writes that must not start");
    assert_int_equal(server.writes, writes);
    server.commits_stall = false;
    waitq_wake_all(&server.stalled);
    coro_group_wait(&group, "the writers");
    assert_int_equal(object->memory[0], 3);
    assert_int_equal(object->memory[1], 2);
}

static bool is_resident(void *page)
{
    unsigned char resident;
    assert_int_equal(mincore(page, 1, &resident), 0);
    return resident & 1;
}

static void an_idle_keeper_commits_and_gives_memory_back(void **state)
{
    open_files(5 * MILLISECOND);
    server.latency = 0;
    fill(&one, 1, 0, 100);
    assert_true(is_resident(server.last_data));
    await(object->disk[0] == 1);
    await(!is_resident(server.last_data));
    assert_int_equal(fill(&one, 2, 0, 100), 100);
    await(object->disk[0] == 2);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static int run_all(void *arg)
{
    const struct CMUnitTest tests[] = {
        TEST(a_large_write_goes_in_parallel_pieces),
        TEST(a_write_is_short_where_the_server_refuses),
        TEST(each_write_is_resent_as_its_own_writer),
        TEST(a_cut_connection_resends_nothing),
        TEST(a_server_that_never_commits_gets_stable_writes),
        TEST(a_failed_commit_is_reported_once_to_each_open_file),
        TEST(a_failed_resend_is_reported_once_to_each_open_file),
        TEST(a_removed_file_does_not_wedge_the_pool),
        TEST(writes_outlast_a_timeout),
        TEST(closing_in_an_outage_loses_only_that_files_writes),
        TEST(a_full_pool_times_out_with_the_server),
        TEST(half_a_pool_is_committed_without_holding_up_the_writer),
        TEST(a_small_write_does_not_overtake_a_large_one),
        cmocka_unit_test_teardown(an_idle_keeper_commits_and_gives_memory_back, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void)
{
    return loop_run(&(struct loop_options){0}, run_all, NULL);
}
