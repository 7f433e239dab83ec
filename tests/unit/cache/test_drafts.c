/* What the vault keeps of a write-back log, and what the next process makes of it. */
#include "cache/log/drafts.h"
#include "tests/unit/cache/scene.h"

#define FILE_BLOCKS (FILE_SIZE / BLOCK)
#define MANY_WRITES 500

static struct drafts *drafts;
static struct {
    struct nas nas;
    struct disk *disk;
    struct drafts drafts;
} left;

static int set_up_with_vault(void **state)
{
    set_up(state);
    rig_vault = vault_open(-1);
    drafts = drafts_map(rig_vault);
    return 0;
}

static int tear_down_with_vault(void **state)
{
    drafts_unmap(drafts);
    vault_close(rig_vault);
    return tear_down(state);
}

#undef TEST
#define TEST(function)                                                                             \
    cmocka_unit_test_setup_teardown(function, set_up_with_vault, tear_down_with_vault)

static void note_what_a_crash_leaves(void)
{
    left.nas = nas;
    left.disk = disk_copy(disk);
    left.drafts = *drafts;
}

static void go_back_to_the_crash(struct fs_file *file)
{
    ON(&rig, close, file);
    rig_stop(&rig);
    disk_free(disk);
    nas = left.nas;
    disk = left.disk;
    *drafts = left.drafts;
}

static void crash_after_a_write(void)
{
    start(back);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    write_block(file, 0, 'x');
    note_what_a_crash_leaves();
    go_back_to_the_crash(file);
    assert_int_equal(at_source(0, 0), 'a');
}

/* What the guest's next fsync of each of two files gives. */
static void resume(int first, int second)
{
    rig_vault->phase = VAULT_RESUMING;
    start(back);
    struct fs_file *files[] = {rig_open(&rig, 0, FS_WRITE), rig_open(&rig, 1, FS_WRITE)};
    vault_resumed(rig_vault);
    assert_int_equal(ON(&rig, close, files[0]), first);
    assert_int_equal(ON(&rig, close, files[1]), second);
    rig_stop(&rig);
}

static void an_unsynced_write_outlasts_the_process_once(void **state)
{
    crash_after_a_write();
    resume(0, 0);
    assert_int_equal(at_source(0, 0), 'x');
    change_at_source(0, 'b');
    resume(0, 0);
    assert_int_equal(at_source(0, 0), 'b');
    assert_int_equal(nas.conflicts, 0);
}

static void a_replay_that_is_refused_leaves_it_on_the_device(void **state)
{
    crash_after_a_write();
    nas.lost_the_right = true;
    assert_int_equal(rig_start(&rig, disk, &nas, back), -EROFS);
    nas.lost_the_right = false;
    memset(drafts, 0, sizeof(*drafts));
    resume(0, 0);
    assert_int_equal(at_source(0, 0), 'x');
}

static void damage_to_it_is_not_taken_for_a_torn_write(void **state)
{
    crash_after_a_write();
    memset(data, 'x', BLOCK);
    *(uint8_t *)memmem(disk->now, DISK_SIZE, data, BLOCK) ^= 1;
    resume(-EIO, 0);
    assert_int_equal(at_source(0, 0), 'a');
}

static void drafts_that_make_no_sense_are_reported_for_every_file(void **state)
{
    crash_after_a_write();
    draft(drafts, drafts->open)->size = BLOCK;
    resume(-EIO, -EIO);
    crash_after_a_write();
    drafts->first = drafts->open + 1;
    resume(-EIO, -EIO);
}

static struct fs_file *lose_a_write(void)
{
    start(back);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    write_block(file, 0, 'x');
    nas.write_error = -EFBIG;
    assert_int_equal(fs_hold(rig.fs), 0);
    fs_release(rig.fs);
    nas.write_error = 0;
    return file;
}

static void a_loss_that_nobody_has_heard_of_outlasts_the_process(void **state)
{
    struct fs_file *file = lose_a_write();
    note_what_a_crash_leaves();
    go_back_to_the_crash(file);
    resume(-EIO, 0);
    resume(0, 0);
}

static void crash_before_the_files_are_open_again(void)
{
    rig_vault->phase = VAULT_RESUMING;
    start(back);
    note_what_a_crash_leaves();
    go_back_to_the_crash(rig_open(&rig, 0, FS_READ));
}

static void what_a_replay_loses_outlasts_a_second_crash(void **state)
{
    crash_after_a_write();
    change_at_source(0, 'b');
    crash_before_the_files_are_open_again();
    resume(-EIO, 0);
    resume(0, 0);

    change_at_source(0, 'a');
    crash_after_a_write();
    draft(drafts, drafts->open)->size = BLOCK;
    crash_before_the_files_are_open_again();
    resume(-EIO, -EIO);
}

static void a_loss_that_the_guest_has_taken_over_is_forgotten(void **state)
{
    drafts_add_loss(drafts, 1);
    rig_vault->phase = VAULT_RESUMING;
    start(back);
    vault_resumed(rig_vault);
    note_what_a_crash_leaves();
    go_back_to_the_crash(rig_open(&rig, 0, FS_READ));
    resume(0, 0);
}

static int fail_to_sync(struct fs *fs, struct fs_file *file, unsigned flags)
{
    return -EIO;
}

static void a_loss_around_the_log_outlasts_the_process(void **state)
{
    const struct fs_ops *usual = nas.fs.ops;
    struct fs_ops failing = *usual;

    start(back);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    assert_int_equal(fs_hold(rig.fs), 0);
    write_block(file, 0, 'x');
    fs_release(rig.fs);
    failing.fsync = fail_to_sync;
    nas.fs.ops = &failing;
    write_block(file, 1, 'y');
    nas.fs.ops = usual;
    note_what_a_crash_leaves();
    go_back_to_the_crash(file);
    resume(-EIO, 0);
}

static void a_loss_ends_with_the_last_close(void **state)
{
    struct fs_file *file = lose_a_write();
    assert_int_equal(ON(&rig, close, file), -EFBIG);
    file = rig_open(&rig, 0, FS_WRITE);
    note_what_a_crash_leaves();
    go_back_to_the_crash(file);
    resume(0, 0);
}

static void too_many_losses_to_name_count_for_every_file(void **state)
{
    for (uint64_t fileid = 100; fileid < 100 + LOSSES_NAMED; fileid++)
        drafts_add_loss(drafts, fileid);
    left.drafts = *drafts;
    resume(0, 0);
    *drafts = left.drafts;
    drafts_add_loss(drafts, 99);
    drafts_remove_loss(drafts, 100);
    resume(-EIO, -EIO);
}

static void what_a_broken_log_has_drained_is_not_replayed(void **state)
{
    start(back);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    write_block(file, 0, 'x');
    disk->refuses_writes = true;
    write_block(file, 0, 'y');
    note_what_a_crash_leaves();
    go_back_to_the_crash(file);
    resume(0, 0);
    assert_int_equal(at_source(0, 0), 'y');
    assert_int_equal(nas.conflicts, 0);
}

static void only_what_goes_around_the_log_is_deferred(void **state)
{
    nas.fs.features |= FS_DEFERS_WRITES;
    start(back);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    write_block(file, 0, 'x');
    assert_false(fs_defers(rig.fs, file));
    assert_int_equal(fs_hold(rig.fs), 0);
    write_block(file, 0, 'y');
    fs_release(rig.fs);
    assert_true(fs_defers(rig.fs, file));
    write_block(file, 1, 'z');
    assert_false(fs_defers(rig.fs, file));
    assert_int_equal(*(uint8_t *)nas.stable[0].words, 'y');
    ON(&rig, close, file);
    rig_stop(&rig);
}

static void read_a_block(void *file)
{
    static uint8_t block[BLOCK];
    assert_int_equal(ON(&rig, read, file, &FS_BUF_FLAT(block, BLOCK), 0), BLOCK);
}

static void write_a_chunk(struct fs_file *file, int byte)
{
    memset(data, byte, CHUNK);
    assert_int_equal(ON(&rig, write, file, &FS_BUF_FLAT(data, CHUNK), CHUNK, 0), CHUNK);
}

static uint64_t log_segments(void)
{
    struct store_log_status status;
    assert_true(store_log_status(rig.store, 0, &status));
    return status.bytes / BLOCK / store_segment_blocks(rig.store);
}

/* A slow read keeps the segment with all the pages until the next has data, and no page. */
static void what_is_done_is_known_without_any_page(void **state)
{
    struct coro_group reader = {0};

    start(back);
    struct fs_file *file = rig_open(&rig, 0, FS_READ | FS_WRITE);
    assert_int_equal(ON(&rig, write, file, &FS_BUF_FLAT(data, 1), 0, 0), 1);
    nas.stalls_a_read = true;
    coro_group_spawn(&reader, read_a_block, file);
    while (!nas.stalled)
        coro_sleep(0, "the read");
    for (unsigned i = 1; i < store_segment_blocks(rig.store) / CHUNK_BLOCKS; i++)
        write_a_chunk(file, 'x');
    assert_int_equal(ON(&rig, flush, file), 0);
    write_a_chunk(file, 'y');
    assert_int_equal(log_segments(), 2);
    coro_wake(nas.stalled);
    coro_group_wait(&reader, "the read");
    while (log_segments() > 1)
        coro_sleep(0, "the trim");

    note_what_a_crash_leaves();
    go_back_to_the_crash(file);
    resume(0, 0);
    assert_int_equal(at_source(0, CHUNK_BLOCKS), 'y');
}

static unsigned writes_returned;
static struct coro *writer, *syncer;

static int byte_of_write(unsigned number)
{
    return 1 + (int)(number / FILE_BLOCKS);
}

static void write_many(void *file)
{
    static uint8_t block[BLOCK];

    writer = coro_self();
    for (writes_returned = 0; writes_returned < MANY_WRITES; writes_returned++) {
        memset(block, byte_of_write(writes_returned), BLOCK);
        uint64_t offset = writes_returned % FILE_BLOCKS * BLOCK;
        assert_int_equal(ON(&rig, write, file, &FS_BUF_FLAT(block, BLOCK), offset, 0), BLOCK);
    }
    writer = NULL;
}

static void stall_the_syncer(void)
{
    if (coro_self() != syncer)
        return;
    on_step = NULL;
    coro_park("the test");
}

static void sync_slowly(void *file)
{
    syncer = coro_self();
    on_step = stall_the_syncer;
    assert_int_equal(ON(&rig, fsync, file, 0), 0);
}

static void a_write_waits_for_room_among_the_drafts(void **state)
{
    struct cache_options options = back;
    struct coro_group lanes = {0};

    options.log_size = DISK_SIZE / 2;
    start(options);
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    write_block(file, 0, 'x');
    coro_group_spawn(&lanes, sync_slowly, file);
    coro_group_spawn(&lanes, write_many, file);
    do
        coro_sleep(0, "the writer");
    while (writer && strcmp(coro_waiting_for(writer) ?: "", "the write-back log") != 0);
    unsigned returned = writes_returned;
    assert_in_range(returned, FILE_BLOCKS, MANY_WRITES - 1);
    note_what_a_crash_leaves();
    coro_wake(syncer);
    coro_group_wait(&lanes, "the lanes");

    go_back_to_the_crash(file);
    resume(0, 0);
    for (unsigned number = returned - FILE_BLOCKS; number < returned; number++)
        assert_int_equal(at_source(0, number % FILE_BLOCKS), byte_of_write(number));
}

static int run(void *unused)
{
    const struct CMUnitTest tests[] = {
        TEST(an_unsynced_write_outlasts_the_process_once),
        TEST(a_replay_that_is_refused_leaves_it_on_the_device),
        TEST(damage_to_it_is_not_taken_for_a_torn_write),
        TEST(drafts_that_make_no_sense_are_reported_for_every_file),
        TEST(a_loss_that_nobody_has_heard_of_outlasts_the_process),
        TEST(what_a_replay_loses_outlasts_a_second_crash),
        TEST(a_loss_that_the_guest_has_taken_over_is_forgotten),
        TEST(a_loss_around_the_log_outlasts_the_process),
        TEST(a_loss_ends_with_the_last_close),
        TEST(too_many_losses_to_name_count_for_every_file),
        TEST(what_a_broken_log_has_drained_is_not_replayed),
        TEST(only_what_goes_around_the_log_is_deferred),
        TEST(what_is_done_is_known_without_any_page),
        TEST(a_write_waits_for_room_among_the_drafts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void)
{
    return loop_run(&(struct loop_options){0}, run, NULL);
}
