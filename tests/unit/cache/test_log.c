/* The write-back log: damage, a full or refusing source, barriers and replay. */
#include "tests/unit/cache/scene.h"

/* Leaves a log with synced writes of 'x' to file 0, 'y' to file 1 and 'z' to file 0. */
static void leave_a_log(void)
{
    start(back);
    struct fs_file *files[] = {rig_open(&rig, 0, FS_WRITE), rig_open(&rig, 1, FS_WRITE)};
    for (unsigned i = 0; i < 3; i++) {
        write_block(files[i % 2], i, 'x' + (int)i);
        assert_int_equal(ON(&rig, fsync, files[i % 2], 0), 0);
    }
    ON(&rig, abandon);
    assert_int_equal(ON(&rig, close, files[0]), -EIO);
    assert_int_equal(ON(&rig, close, files[1]), -EIO);
    rig_stop(&rig);
    assert_int_equal(at_source(0, 0), 'a');
}

static uint8_t *block_full_of(int byte)
{
    memset(data, byte, BLOCK);
    uint8_t *block = memmem(disk->now, DISK_SIZE, data, BLOCK);
    assert_non_null(block);
    return block;
}

static void damaged_logged_data_is_reported_by_file(void **state)
{
    leave_a_log();
    block_full_of('y')[7] ^= 1;
    start(back);
    assert_non_null(strstr(rig.health.last_error.text,
                           "inode number 2 is damaged in the cache: 4096 bytes at offset 4096"));
    assert_int_equal(at_source(0, 0), 'x');
    assert_int_equal(at_source(1, 1), 'a');
    assert_int_equal(at_source(0, 2), 'z');
    rig_stop(&rig);
}

static void a_damaged_page_of_the_log_is_reported(void **state)
{
    leave_a_log();
    block_full_of('x')[(SEGMENT_BLOCKS_MIN - 3) * BLOCK + 100] ^= 1;
    start(back);
    assert_non_null(strstr(rig.health.last_error.text, "1 writes are lost"));
    assert_int_equal(at_source(0, 0), 'a');
    assert_int_equal(at_source(0, 2), 'z');
    rig_stop(&rig);
}

/* Once, and only through the file that it has had open all along. */
static void assert_survivor_hears(unsigned number, int code)
{
    rig_vault->phase = VAULT_RESUMING;
    struct fs_file *file = rig_open(&rig, number, FS_WRITE);
    rig_vault->phase = VAULT_LIVE;
    struct fs_file *later = rig_open(&rig, number, FS_WRITE);
    assert_int_equal(ON(&rig, fsync, file, 0), code);
    assert_int_equal(ON(&rig, close, file), 0);
    assert_int_equal(ON(&rig, close, later), 0);
}

static void a_guest_that_survived_hears_of_damage(void **state)
{
    leave_a_log();
    block_full_of('y')[7] ^= 1;
    start(back);
    assert_survivor_hears(0, 0);
    assert_survivor_hears(1, -EIO);
    rig_stop(&rig);
}

static void it_hears_of_a_damaged_page_for_every_file(void **state)
{
    leave_a_log();
    block_full_of('x')[(SEGMENT_BLOCKS_MIN - 3) * BLOCK + 100] ^= 1;
    start(back);
    assert_survivor_hears(0, -EIO);
    assert_survivor_hears(2, -EIO);
    rig_stop(&rig);
}

static void a_log_survives_the_loss_of_one_header_and_one_superblock(void **state)
{
    leave_a_log();
    block_full_of('x')[(SEGMENT_BLOCKS_MIN - 2) * BLOCK + 9] ^= 1;
    disk->now[40] ^= 1;
    start(through);
    assert_int_equal(rig.health.errors, 0);
    assert_int_equal(at_source(0, 0), 'x');
    rig_stop(&rig);
}

static void a_share_that_is_no_longer_the_writer_keeps_its_log(void **state)
{
    leave_a_log();
    nas.lost_the_right = true;
    assert_int_equal(rig_start(&rig, disk, &nas, back), -EROFS);
    assert_int_equal(at_source(0, 0), 'a');
    nas.lost_the_right = false;
    nas.write_error = -ENOSPC;
    assert_int_equal(rig_start(&rig, disk, &nas, back), -ENOSPC);
    nas.write_error = 0;
    start(back);
    assert_int_equal(at_source(0, 2), 'z');
    rig_stop(&rig);
}

static void make_room(struct timer *timer)
{
    nas.write_error = 0;
}

static void a_full_source_stalls_the_drain_and_then_a_full_log_the_writer(void **state)
{
    struct timer timer = {.fire = make_room};

    start(back);
    struct fs_file *file = rig_open(&rig, 0, FS_READ | FS_WRITE);
    nas.write_error = -ENOSPC;
    timer_start(&timer, now_ns() + 300 * MILLISECOND);
    for (int byte = 'b'; byte <= 'z'; byte++) {
        memset(data, byte, FILE_SIZE);
        assert_int_equal(ON(&rig, write, file, &FS_BUF_FLAT(data, FILE_SIZE), 0, 0), FILE_SIZE);
        assert_true(rig.health.cache.dirty_bytes <= DISK_SIZE / 4);
        assert_reads(file, byte);
    }
    assert_false(timer_running(&timer));
    assert_int_equal(ON(&rig, close, file), 0);
    assert_int_equal(at_source(0, 50), 'z');
    rig_stop(&rig);
}

/* The source is full, so that nothing drains. A sync's page may pass the limit; data may not. */
static void syncs_do_not_carry_a_log_past_its_size(void **state)
{
    struct timer timer = {.fire = make_room};

    start(back);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    nas.write_error = -ENOSPC;
    timer_start(&timer, now_ns() + 300 * MILLISECOND);
    for (int i = 0; i < 600; i++) {
        struct store_status status;
        memset(data, i, 2 * BLOCK);
        assert_int_equal(ON(&rig, write, file, &FS_BUF_FLAT(data, 2 * BLOCK), 0, FS_WRITE_STABLE),
                         2 * BLOCK);
        store_status(rig.store, &status);
        assert_true(status.log_bytes <= DISK_SIZE / 4 + 2 * (uint64_t)status.segment_size);
    }
    assert_false(timer_running(&timer));
    assert_null(strstr(rig.health.last_error.text, "log cannot be written"));
    assert_int_equal(ON(&rig, close, file), 0);
    rig_stop(&rig);
}

static struct nas nas_at_cut;
static struct disk *disk_at_cut;

static void cut_before_block_10(struct nas *now, unsigned file, const uint64_t *words,
                                uint64_t offset, size_t size)
{
    if (offset == 10 * BLOCK) {
        nas_at_cut = *now;
        disk_at_cut = disk_after_power_cut(disk);
    }
}

static void cut_a_run_of_barriers(time_t lead)
{
    nas.lead = lead;
    nas.epoch = time(NULL) + lead;
    start(back);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    for (unsigned i = 0; i < 20; i++) {
        write_block(file, i, 'x');
        assert_int_equal(ON(&rig, fsync, file, 0), 0);
    }
    nas.on_write = cut_before_block_10;
    unsigned getattrs = nas.getattrs;
    ON(&rig, close, file);
    assert_int_equal(nas.getattrs - getattrs, 1);
    rig_stop(&rig);

    disk_free(disk);
    disk = disk_at_cut;
    nas = nas_at_cut;
    nas.on_write = NULL;
}

static unsigned writes_at_source;

static void count_write(struct nas *source, unsigned file, const uint64_t *words, uint64_t offset,
                        size_t size)
{
    writes_at_source++;
}

static unsigned writes_sent_for_20_synced_rewrites(unsigned flags)
{
    start(back);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    for (int i = 1; i <= 20; i++) {
        write_block(file, 0, i);
        assert_int_equal(ON(&rig, fsync, file, flags), 0);
    }
    writes_at_source = 0;
    nas.on_write = count_write;
    ON(&rig, close, file);
    rig_stop(&rig);
    assert_int_equal(at_source(0, 0), 20);
    return writes_at_source;
}

static void only_the_guests_fsync_is_a_barrier(void **state)
{
    assert_int_equal(writes_sent_for_20_synced_rewrites(FS_SYNC_UNASKED), 1);
    assert_int_equal(writes_sent_for_20_synced_rewrites(FS_SYNC_DATA), 20);
}

/* Returns how many conflicts it found. */
static unsigned replay(struct cache_options options)
{
    start(options);
    rig_stop(&rig);
    return nas.conflicts;
}

static void a_run_of_barriers_drains_at_one_call_each_and_replays(void **state)
{
    cut_a_run_of_barriers(0);
    assert_int_equal(replay((struct cache_options){.exclusive = true}), 0);
    assert_int_equal(at_source(0, 19), 'x');
    assert_int_equal(nas.replaced, 0);
}

static void a_change_that_hides_behind_the_drains_own_is_kept(void **state)
{
    cut_a_run_of_barriers(0);
    memset((uint8_t *)nas.now[0].words + 15 * BLOCK, 't', BLOCK);
    nas.now[0].changes++;
    assert_int_equal(replay(back), 0);
    assert_int_equal(at_source(0, 15), 'x');
    assert_int_equal(at_source(FILES, 15), 't');
    assert_int_equal(nas.stable[FILES].changes, nas.now[FILES].changes);
    assert_non_null(strstr(rig.health.last_error.text, ".pvnfs-replaced-1"));
}

static void a_clock_that_is_ahead_makes_no_conflict(void **state)
{
    cut_a_run_of_barriers(3600);
    assert_int_equal(replay(back), 0);
    assert_int_equal(at_source(0, 19), 'x');
}

static void a_clock_that_is_behind_hides_no_conflict(void **state)
{
    cut_a_run_of_barriers(-86400);
    nas.epoch += 3600;
    assert_int_equal(replay(back), 1);
    assert_int_equal(at_source(0, 19), 'a');
}

static void a_change_after_such_a_run_is_a_conflict(void **state)
{
    cut_a_run_of_barriers(0);
    nas.epoch += 3600;
    assert_int_equal(replay(back), 1);
    assert_int_equal(at_source(0, 19), 'a');
    assert_int_equal(at_source(FILES, 19), 'x');
}

static void a_hold_leaves_nothing_in_the_log(void **state)
{
    start(back);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    write_block(file, 0, 'b');
    assert_int_equal(at_source(0, 0), 'a');
    assert_int_equal(fs_hold(rig.fs), 0);
    write_block(file, 1, 'c');
    assert_int_equal(at_source(0, 0), 'b');
    assert_int_equal(at_source(0, 1), 'c');
    fs_release(rig.fs);
    write_block(file, 2, 'd');
    assert_int_equal(at_source(0, 2), 'a');
    ON(&rig, close, file);
    rig_stop(&rig);
}

static void write_a_block(void *file)
{
    write_block(file, 0, 'b');
}

/* The first write to a cached file waits for its mark, before it comes to the log. */
static void a_hold_catches_a_write_that_has_begun(void **state)
{
    struct coro_group writer = {0};

    start(back);
    open_and_read('a');
    store_sync(rig.store);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    coro_group_spawn(&writer, write_a_block, file);
    coro_sleep(0, "the write to begin");
    assert_int_equal(fs_hold(rig.fs), 0);
    coro_group_wait(&writer, "the write");
    assert_int_equal(at_source(0, 0), 'b');
    fs_release(rig.fs);
    ON(&rig, close, file);
    rig_stop(&rig);
}

static void a_source_that_refuses_the_drain_ends_acknowledgements(void **state)
{
    start(back);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    write_block(file, 0, 'b');
    nas.write_error = -EROFS;
    assert_int_equal(ON(&rig, flush, file), -EROFS);
    assert_int_equal(ON(&rig, write, file, &FS_BUF_FLAT(data, BLOCK), BLOCK, 0), -EROFS);
    assert_int_equal(ON(&rig, fsync, file, 0), -EROFS);

    nas.write_error = 0;
    assert_int_equal(ON(&rig, fsync, file, 0), 0);
    assert_int_equal(at_source(0, 0), 'b');
    write_block(file, 1, 'c');
    assert_int_equal(rig.health.cache.dirty_bytes, BLOCK);
    assert_int_equal(ON(&rig, close, file), 0);
    rig_stop(&rig);
}

static void fail_the_device(struct nas *now, unsigned file, const uint64_t *words, uint64_t offset,
                            size_t size)
{
    disk->refuses_writes = true;
    now->epoch = time(NULL);
}

static void a_log_that_a_failed_device_kept_does_not_undo_later_writes(void **state)
{
    struct cache_options options = back;

    options.landing_time = 1;
    nas.lead = 0;
    start(options);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    write_block(file, 0, 'x');
    write_block(file, 1, 'x');
    nas.on_write = fail_the_device;
    assert_int_equal(ON(&rig, flush, file), 0);
    write_block(file, 0, 'y');
    assert_int_equal(ON(&rig, close, file), 0);
    rig_stop(&rig);

    nas.on_write = NULL;
    disk->refuses_writes = false;
    start(options);
    rig_stop(&rig);
    assert_int_equal(at_source(0, 0), 'y');
}

/* Of some twelve times the device's size. */
static int run(void *unused)
{
    const struct CMUnitTest tests[] = {
        TEST(damaged_logged_data_is_reported_by_file),
        TEST(a_damaged_page_of_the_log_is_reported),
        TEST(a_guest_that_survived_hears_of_damage),
        TEST(it_hears_of_a_damaged_page_for_every_file),
        TEST(a_log_survives_the_loss_of_one_header_and_one_superblock),
        TEST(a_share_that_is_no_longer_the_writer_keeps_its_log),
        TEST(a_full_source_stalls_the_drain_and_then_a_full_log_the_writer),
        TEST(syncs_do_not_carry_a_log_past_its_size),
        TEST(only_the_guests_fsync_is_a_barrier),
        TEST(a_run_of_barriers_drains_at_one_call_each_and_replays),
        TEST(a_change_that_hides_behind_the_drains_own_is_kept),
        TEST(a_clock_that_is_ahead_makes_no_conflict),
        TEST(a_clock_that_is_behind_hides_no_conflict),
        TEST(a_change_after_such_a_run_is_a_conflict),
        TEST(a_hold_leaves_nothing_in_the_log),
        TEST(a_hold_catches_a_write_that_has_begun),
        TEST(a_source_that_refuses_the_drain_ends_acknowledgements),
        TEST(a_log_that_a_failed_device_kept_does_not_undo_later_writes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void)
{
    return loop_run(&(struct loop_options){0}, run, NULL);
}
