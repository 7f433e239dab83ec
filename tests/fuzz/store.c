/*
 * Recovery of the cache's store, and replay of its log. An input damages a store that a crash left.
 * It may also repair the checksums of what it changes, and so forge any header or journal entry.
 * Nothing may crash or hang; and unless it forged something, reads must match the source.
 */
#include "cache/store/internal.h"
#include "core/log.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/cache/fakes.h"

#include <stdlib.h>

#define BLOCKS (DISK_SIZE / BLOCK)
#define CHECK(condition) ((condition) ? (void)0 : abort())

/* A block that the crashed store had written. */
struct place {
    uint32_t block;
    bool has_sum;
    uint64_t salt, stamp;
    uint32_t sum_block;
};

static struct disk *crashed, *disk;
static struct nas nas_at_crash, nas;
static struct place described[BLOCKS], plain[BLOCKS];
static unsigned described_count, plain_count;
static struct rig rig;
static uint8_t buffer[FILE_SIZE];

void fuzz_log(enum log_level level, const char *format, ...) __asm__("__wrap_log_write");

void fuzz_log(enum log_level level, const char *format, ...)
{
}

static YIELDS void read_whole(unsigned number, bool compare)
{
    struct fs_file *file = rig_open(&rig, number, FS_READ);
    ssize_t count = ON(&rig, read, file, &FS_BUF_FLAT(buffer, FILE_SIZE), 0);

    CHECK(count == (ssize_t)nas.now[number].size);
    CHECK(!compare || !memcmp(buffer, nas.now[number].words, (size_t)count));
    ON(&rig, close, file);
}

static void note_places(const struct store *store)
{
    for (uint32_t block = 0; block < BLOCKS; block++) {
        const uint64_t *words = (const uint64_t *)(crashed->now + block * BLOCK);
        uint64_t stamp = store->segments[block / store->segment_blocks].stamp;
        const struct place kinds[] = {{block, true},
                                      {block, true, store->salt, 0, block},
                                      {block, true, store->salt, stamp, block}};
        bool found = false;

        for (const struct place *kind = kinds; kind < kinds + ARRAY_LEN(kinds) && !found; kind++) {
            if ((found = *words == block_sum(kind->salt, kind->stamp, kind->sum_block, words)))
                described[described_count++] = *kind;
        }
        if (!found && *words)
            plain[plain_count++] = (struct place){block};
    }
}

/* Leaves cached files, two of them alike, and synced writes that the source has not seen. */
static YIELDS int make_crashed_store(void *unused)
{
    struct cache_options options = {.mode = CACHE_WRITE_BACK, .drain_delay = 1000 * SECOND};
    struct fs_file *files[2];

    nas_init(&nas);
    disk = disk_new();
    CHECK(rig_start(&rig, disk, &nas, options) == 0);
    for (unsigned number = 0; number < FILES; number++) {
        for (size_t i = 0; i < FILE_WORDS / 2; i++)
            nas.now[number].words[i] = 1 + i + number % 3 * FILE_WORDS;
        nas.now[number].size = FILE_SIZE / 2;
        read_whole(number, true);
        store_sync(rig.store);
    }
    for (unsigned i = 0; i < 2; i++)
        files[i] = rig_open(&rig, 1 + i, FS_WRITE);
    for (unsigned i = 0; i < 8; i++) {
        memset(buffer, 'a' + (int)i, CHUNK);
        ON(&rig, write, files[i % 2], &FS_BUF_FLAT(buffer, 1 + i * 9000), i * 30000,
           i % 3 ? FS_WRITE_STABLE : 0);
    }
    nas_at_crash = nas;
    crashed = disk_after_power_cut(disk);
    note_places(rig.store);
    for (unsigned i = 0; i < 2; i++)
        ON(&rig, close, files[i]);
    rig_stop(&rig);
    return 0;
}

/* Returns whether it forged a checksum. */
static bool damage(struct fuzz_input *input)
{
    uint64_t how = fuzz_number(input, 1), which = fuzz_number(input, 1);
    const struct place *place =
        how % 4 ? &described[which % described_count] : &plain[which % plain_count];
    uint8_t *bytes = disk->now + place->block * BLOCK;
    size_t at = fuzz_number(input, 2) % (how & 4 ? 512 : BLOCK), size = 1 + (how >> 5);

    if (how % 32 == 1)
        memset(bytes, 0, BLOCK);
    else
        fuzz_take(input, bytes + at, MIN(size, BLOCK - at));
    if (!place->has_sum || how % 4 == 1)
        return false;
    *(uint64_t *)bytes = block_sum(place->salt, place->stamp, place->sum_block, bytes);
    return true;
}

static YIELDS int recover(void *forged)
{
    struct store_check check = {0};

    if (rig_start(&rig, disk, &nas, (struct cache_options){.mode = CACHE_WRITE_BACK}) < 0)
        return 0;
    for (unsigned number = 0; number < FILES; number++)
        read_whole(number, !*(bool *)forged);
    while (store_check_step(rig.store, &check))
        continue;
    struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
    CHECK(ON(&rig, write, file, &FS_BUF_FLAT(buffer, BLOCK), 0, FS_WRITE_STABLE) == BLOCK);
    CHECK(ON(&rig, close, file) == 0 && !memcmp(nas.stable[0].words, buffer, BLOCK));
    rig_stop(&rig);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fuzz_input input = {data, size};
    bool forged = false;

    if (!crashed)
        CHECK(loop_run(&(struct loop_options){0}, make_crashed_store, NULL) == 0);
    memcpy(disk->now, crashed->now, DISK_SIZE);
    nas = nas_at_crash;
    random_state = 1;
    while (input.size)
        forged |= damage(&input);
    CHECK(loop_run(&(struct loop_options){0}, recover, &forged) == 0);
    return 0;
}
