/* What the cache keeps, fetches and trusts. */
#include "tests/unit/cache/scene.h"

/* By a clock that shows whole seconds, and so mostly the same as at the last change. */
static void change_now(time_t lead, int byte)
{
    nas.clock_stopped = true;
    nas.epoch = time(NULL) + lead;
    change_at_source(0, byte);
}

static void change_within_one_tick(time_t lead)
{
    nas.lead = lead - 1;
    change_now(lead, 'a');
    start(through);
    open_and_read('a');
    change_now(lead, 'b');
    struct fs_file *file = rig_open(&rig, 0, FS_READ);
    assert_reads(file, 'b');
    change_now(lead, 'c');
    assert_int_equal(ON(&rig, lock, file, &(struct fs_lock){.type = F_RDLCK}), 0);
    assert_reads(file, 'c');
    ON(&rig, close, file);
    rig_stop(&rig);

    change_now(lead, 'd');
    start(through);
    open_and_read('d');
    rig_stop(&rig);
}

static void a_change_within_one_tick_shows_at_the_next_open_or_lock(void **state)
{
    change_within_one_tick(0);
}

static void so_it_does_when_the_sources_clock_is_an_hour_behind(void **state)
{
    change_within_one_tick(-3600);
}

static void a_ctime_from_the_future_vouches_for_no_other_file(void **state)
{
    nas.lead = 3600;
    change_now(-3600, 'a');
    start(through);
    open_and_read('a');
    change_now(-3600, 'b');
    open_and_read('b');
    rig_stop(&rig);
}

static void the_newest_file_is_cached_at_its_first_read(void **state)
{
    nas.hides_clock = true;
    start(through);
    assert_true(open_and_read('a'));
    assert_false(open_and_read('a'));
    rig_stop(&rig);
}

static void warming_keeps_a_file_that_has_just_changed(void **state)
{
    nas.epoch = time(NULL) + 3600;
    start(through);
    struct fs_file *file = rig_open(&rig, 0, FS_READ | FS_KEEP);
    assert_reads(file, 'a');
    ON(&rig, close, file);
    assert_false(open_and_read('a'));
    rig_stop(&rig);
}

static void a_source_whose_clock_is_ahead_is_cached_once_a_tick_has_passed(void **state)
{
    nas.epoch = time(NULL) + 3600;
    start(through);
    open_and_read('a');
    coro_sleep(30 * MILLISECOND, "the tick to end");
    assert_true(open_and_read('a'));
    assert_false(open_and_read('a'));
    rig_stop(&rig);
}

static void only_sequential_reads_get_readahead(void **state)
{
    start(through);
    struct fs_file *file = rig_open(&rig, 0, FS_READ);
    for (unsigned block = 30; block > 10; block -= 2)
        ON(&rig, read, file, &FS_BUF_FLAT(data, BLOCK), block * BLOCK);
    assert_int_equal(rig.health.cache.miss_bytes, 10 * BLOCK);
    assert_int_equal(nas.reads, 10);
    ON(&rig, close, file);

    file = rig_open(&rig, 1, FS_READ);
    steps_yield = false;
    for (size_t offset = 0; offset < CHUNK; offset += BLOCK) {
        ON(&rig, read, file, &FS_BUF_FLAT(data, BLOCK), offset);
        coro_sleep(0, "the readahead to begin");
    }
    steps_yield = true;
    assert_in_range(nas.reads, 12, 10 + howmany(FILE_SIZE, CHUNK)); /* more than the first chunk */
    ON(&rig, close, file);
    rig_stop(&rig);
}

static void what_readahead_fetches_is_a_miss_once(void **state)
{
    static const size_t sizes[] = {1000, 2 * BLOCK};

    start(through);
    steps_yield = false; /* so the readahead is always ahead */
    for (unsigned i = 0; i < ARRAY_LEN(sizes); i++) {
        struct fs_file *file = rig_open(&rig, i, FS_READ);
        for (unsigned pass = 0; pass < 2; pass++) {
            for (size_t offset = 0; offset < FILE_SIZE; offset += sizes[i]) {
                ON(&rig, read, file, &FS_BUF_FLAT(data, sizes[i]), offset);
                coro_sleep(0, "the readahead to begin");
            }
            assert_int_equal(rig.health.cache.miss_bytes, (i + 1) * FILE_SIZE);
            assert_int_equal(rig.health.cache.hit_bytes, (i + pass) * FILE_SIZE);
        }
        ON(&rig, close, file);
    }
    steps_yield = true;
    rig_stop(&rig);
}

static void read_a_block(void *file)
{
    uint8_t block[BLOCK];
    assert_int_equal(ON(&rig, read, file, &FS_BUF_FLAT(block, BLOCK), 5 * BLOCK), BLOCK);
    assert_int_equal(block[0], 'a');
}

static void a_fetch_that_stalls_holds_up_nobody_else(void **state)
{
    struct coro_group reader = {0};

    start(through);
    struct fs_file *files[] = {rig_open(&rig, 0, FS_READ), rig_open(&rig, 0, FS_READ)};
    nas.stalls_a_read = true;
    coro_group_spawn(&reader, read_a_block, files[0]);
    while (!nas.stalled)
        coro_sleep(0, "the fetch to begin");
    read_a_block(files[1]);
    coro_wake(nas.stalled);
    coro_group_wait(&reader, "the first read");
    ON(&rig, close, files[0]);
    ON(&rig, close, files[1]);
    rig_stop(&rig);
}

/* The version does not move, so only the mark on the device can tell that the file was written. */
static void a_file_is_marked_before_its_first_write(void **state)
{
    nas.clock_stopped = true;
    start((struct cache_options){.exclusive = true});
    open_and_read('a');
    store_sync(rig.store);
    assert_false(open_and_read('a'));
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    memset(data, 'b', FILE_SIZE);
    ON(&rig, write, file, &FS_BUF_FLAT(data, FILE_SIZE), 0, 0);
    struct disk *after = disk_after_power_cut(disk);
    ON(&rig, close, file);
    rig_stop(&rig);

    disk_free(disk);
    disk = after;
    start((struct cache_options){.exclusive = true});
    open_and_read('b');
    rig_stop(&rig);
}

static void read_new_data(unsigned access)
{
    for (int round = 0; round < 200; round++) {
        for (size_t i = 0; i < FILE_WORDS; i++)
            nas.now[0].words[i] = random_below(UINT64_MAX);
        nas.now[0].changes++;
        struct fs_file *file = rig_open(&rig, 0, access);
        ON(&rig, read, file, &FS_BUF_FLAT(data, FILE_SIZE), 0);
        store_sync(rig.store);
        ON(&rig, close, file);
    }
}

static void an_endless_scan_stops_wearing_the_device(void **state)
{
    start(through);
    read_new_data(FS_READ);
    assert_true(disk->bytes_written < 8 * DISK_SIZE); /* a stalled test starts another lap */
    change_at_source(0, 'b');
    open_and_read('b');
    open_and_read('b');
    store_sync(rig.store);
    assert_false(open_and_read('b'));
    rig_stop(&rig);
}

static void the_wear_figures_match_the_device(void **state)
{
    struct store_status status;

    start(through);
    uint64_t formatted = disk->bytes_written;
    read_new_data(FS_READ | FS_KEEP);
    rig_stop(&rig);
    start(through);
    store_status(rig.store, &status);
    assert_int_equal(status.totals.admitted, 200 * FILE_SIZE);
    assert_int_equal(status.totals.written, disk->bytes_written - formatted);
    assert_true((double)status.totals.written <= 1.2 * (double)status.totals.admitted);
    assert_true(status.mean_uses > 10 && status.most_uses <= 1.2 * status.mean_uses);
    rig_stop(&rig);
}

static int run(void *unused)
{
    const struct CMUnitTest tests[] = {
        TEST(a_change_within_one_tick_shows_at_the_next_open_or_lock),
        TEST(so_it_does_when_the_sources_clock_is_an_hour_behind),
        TEST(a_ctime_from_the_future_vouches_for_no_other_file),
        TEST(the_newest_file_is_cached_at_its_first_read),
        TEST(warming_keeps_a_file_that_has_just_changed),
        TEST(a_source_whose_clock_is_ahead_is_cached_once_a_tick_has_passed),
        TEST(only_sequential_reads_get_readahead),
        TEST(what_readahead_fetches_is_a_miss_once),
        TEST(a_fetch_that_stalls_holds_up_nobody_else),
        TEST(a_file_is_marked_before_its_first_write),
        TEST(an_endless_scan_stops_wearing_the_device),
        TEST(the_wear_figures_match_the_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void)
{
    return loop_run(&(struct loop_options){0}, run, NULL);
}
