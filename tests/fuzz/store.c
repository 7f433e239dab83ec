/*
 * Recovery of the cache's store, and replay of its log. An input damages a store that a crash left.
 * It may also repair the checksums of what it changes, and so forge any header or journal entry.
 * Nothing may crash or hang; and unless it forged something, reads must match the source.
 */
#include "cache/store/internal.h"
#include "core/log.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/cache/fakes.h"

#include <pthread.h>
#include <semaphore.h>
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

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
const char *__asan_default_options(void);

/* Fresh memory and deep traces of each allocation would take most of the time. */
const char *__asan_default_options(void)
{
    return "quarantine_size_mb=8:malloc_context_size=2";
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
static YIELDS void make_crashed_store(void)
{
    struct cache_options options = {.mode = CACHE_WRITE_BACK, .drain_delay = 1000 * SECOND};
    struct fs_file *files[2];

    nas_init(&nas);
    disk = disk_new();
    CHECK(rig_start(&rig, disk, &nas, options) == 0);
    for (unsigned number = 0; number < FILES; number++) {
        size_t words = number == 1 ? FILE_WORDS : 1500;
        for (size_t i = 0; i < words; i++)
            nas.now[number].words[i] = 1 + i + number % 3 * FILE_WORDS;
        nas.now[number].size = words * sizeof(uint64_t);
        read_whole(number, true);
        store_sync(rig.store);
    }
    for (unsigned i = 0; i < 2; i++)
        files[i] = rig_open(&rig, 1 + i, FS_WRITE);
    for (unsigned i = 0; i < 8; i++) {
        memset(buffer, 'a' + (int)i, CHUNK);
        ON(&rig, write, files[i % 2], &FS_BUF_FLAT(buffer, 1 + i * 1500), i * 9000,
           i % 3 ? FS_WRITE_STABLE : 0);
    }
    nas_at_crash = nas;
    crashed = disk_after_power_cut(disk);
    note_places(rig.store);
    for (unsigned i = 0; i < 2; i++)
        ON(&rig, close, files[i]);
    rig_stop(&rig);
    memcpy(disk->now, crashed->now, DISK_SIZE);
    disk->syncs_at_once = true;
    steps_yield = false;
}

/* Returns whether it forged a checksum. */
static bool damage(struct fuzz_input *input)
{
    uint64_t how = fuzz_number(input, 1), which = fuzz_number(input, 1);
    const struct place *place =
        how % 4 ? &described[which % described_count] : &plain[which % plain_count];
    uint8_t *bytes = disk->now + place->block * BLOCK;
    size_t at = fuzz_number(input, 2) % (how & 4 ? 512 : BLOCK), size = 1 + (how >> 5);

    disk->touched[place->block] = true;
    if (how % 32 == 1)
        memset(bytes, 0, BLOCK);
    else
        fuzz_take(input, bytes + at, MIN(size, BLOCK - at));
    if (!place->has_sum || how % 4 == 1)
        return false;
    *(uint64_t *)bytes = block_sum(place->salt, place->stamp, place->sum_block, bytes);
    return true;
}

/* One input in eight goes on to use the store in every way. */
static YIELDS void recover(bool forged, bool thorough)
{
    struct cache_options options = {.mode = thorough ? CACHE_WRITE_BACK : CACHE_WRITE_THROUGH};
    struct store_check check = {0};

    if (rig_start(&rig, disk, &nas, options) < 0)
        return;
    for (unsigned number = 0; number < FILES; number++)
        read_whole(number, !forged);
    if (thorough) {
        while (store_check_step(rig.store, &check))
            continue;
        struct fs_file *file = rig_open(&rig, 0, FS_WRITE);
        CHECK(ON(&rig, write, file, &FS_BUF_FLAT(buffer, BLOCK), 0, FS_WRITE_STABLE) == BLOCK);
        CHECK(ON(&rig, close, file) == 0 && !memcmp(nas.stable[0].words, buffer, BLOCK));
    }
    rig_stop(&rig);
}

static void restore(void)
{
    for (bool *at = disk->touched; (at = memchr(at, true, disk->touched + BLOCKS - at));) {
        size_t offset = (size_t)(at - disk->touched) * BLOCK;
        memcpy(disk->now + offset, crashed->now + offset, BLOCK);
        *at = false;
    }
    for (unsigned i = 0; i <= FILES; i++) {
        if (nas.now[i].changes != nas_at_crash.now[i].changes)
            nas.now[i] = nas.stable[i] = nas_at_crash.now[i];
    }
}

static struct fuzz_input next_input;
static sem_t given, taken;

static YIELDS int take_inputs(void *unused)
{
    make_crashed_store();
    for (;; sem_post(&taken)) {
        while (sem_wait(&given))
            continue;
        bool forged = false, thorough = next_input.size % 8 == 0;
        restore();
        while (next_input.size)
            forged |= damage(&next_input);
        recover(forged, thorough);
    }
}

static void *run_loop(void *unused)
{
    loop_run(&(struct loop_options){0}, take_inputs, NULL);
    abort();
}

/* One loop serves all inputs, since its ring and stacks cost more than a recovery. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static pthread_t thread;

    if (!thread)
        CHECK(!sem_init(&given, 0, 0) && !sem_init(&taken, 0, 0) &&
              !pthread_create(&thread, NULL, run_loop, NULL));
    next_input = (struct fuzz_input){data, size};
    sem_post(&given);
    while (sem_wait(&taken))
        continue;
    return 0;
}
