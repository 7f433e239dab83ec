/*
 * Usage: power_cuts [CUTS [SEED]]
 *
 * Each file has a writer and a reader, which work through the cache until the power fails at a
 * random step, perhaps in the middle of a replay. The next run starts from what that left. Between
 * the cuts come crashes of the process alone, after which no write that had returned may be
 * missing.
 *
 * Every word of a file holds the number of the write that put it there, and its own place. So a
 * read shows whether it is right, and the source can check each write that it receives: all that
 * was synced before that write began must be stable there, and nothing may go back over a barrier.
 */
#include "cache/log/drafts.h"
#include "core/log.h"
#include "core/sync.h"
#include "core/timer.h"
#include "tests/unit/cache/fakes.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WRITES_MAX 16384
#define CUTS_IN_A_WORLD 20
#define STEPS_MAX 4000
#define WORD sizeof(uint64_t)

struct write {
    uint32_t file, first, end; /* words */
    uint32_t after[FILES];     /* the last write to each file that had been synced */
};

struct model {
    struct contents now;    /* as the writes that have returned leave it */
    struct contents synced; /* as it was at the last sync */
    uint32_t last_write, last_synced;
    uint32_t checked; /* writes up to this one need no more checks at the source */
    uint64_t cut_to;  /* by a truncation that is running; else FILE_SIZE */
    unsigned upsets;  /* odd while a reader cannot know what to expect */
};

/* Everything that outlasts a power cut, and what is expected of it. */
struct world {
    struct nas nas;
    struct model models[FILES];
    struct write writes[WRITES_MAX];
    uint32_t write_count;
    struct cache_options options;
    uint8_t drafts[sizeof(struct drafts)]; /* as a crash left them */
    bool lost_power;                       /* since the files were last checked */
};

static struct world *world, *next_world;
static struct disk *disk, *next_disk;
static struct rig rig;
static uint64_t seed, steps_left;
static unsigned cut;
static bool disk_dies, crashes; /* in place of the power */
static struct drafts *drafts;
static struct {
    uint64_t writes, syncs, hit_bytes, cut_replays, dirty_cuts, dead_disks, crashes, drafty_crashes;
} totals;

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0                                                                         \
                 : log_fatal("seed %ju, cut %u, line %d: %s (%s)", (uintmax_t)seed, cut, __LINE__, \
                             #condition, rig.health.last_error.text))

static uint64_t word_for(uint64_t write, size_t place)
{
    return write << 32 | place;
}

static void count_step(void)
{
    if (!steps_left || --steps_left)
        return;
    disk->refuses_writes = disk_dies;
    next_disk = crashes ? disk_copy(disk) : disk_after_power_cut(disk);
    next_world = must_calloc(1, sizeof(*next_world));
    *next_world = *world;
    if (crashes) {
        memcpy(next_world->drafts, drafts, sizeof(*drafts));
        totals.crashes++;
        totals.drafty_crashes += drafts->first < drafts->open || draft(drafts, drafts->open)->size;
        return;
    }
    memset(next_world->drafts, 0, sizeof(*drafts));
    next_world->lost_power = true;
    if (random_below(2))
        nas_forget_unsynced(&next_world->nas);
    totals.dirty_cuts += !disk_dies && rig.health.cache.dirty_bytes;
}

static void check_stable_up_to(unsigned file, uint32_t last)
{
    struct model *model = &world->models[file];

    for (; model->checked < last; model->checked++) {
        uint32_t number = model->checked + 1;
        const struct write *write = &world->writes[number];
        for (size_t i = write->first; write->file == file && i < write->end; i++)
            CHECK(world->nas.stable[file].words[i] >> 32 >= number);
    }
}

static void check_order(struct nas *nas, unsigned file, const uint64_t *words, uint64_t offset,
                        size_t size)
{
    CHECK(!(offset % WORD) && !(size % WORD));
    if (file == FILES)
        return; /* a copy of what a replay replaces */
    for (size_t i = 0, place = offset / WORD; i < size / WORD; i++, place++) {
        uint32_t number = words[i] >> 32, there = nas->now[file].words[place] >> 32;
        CHECK(number && number <= world->write_count && words[i] == word_for(number, place));
        const struct write *write = &world->writes[number];
        CHECK(write->file == file && place >= write->first && place < write->end);
        CHECK(world->writes[there].after[file] < number);
        for (unsigned other = 0; other < FILES; other++)
            check_stable_up_to(other, write->after[other]);
    }
}

/* Mostly whole blocks, as a guest sends them; sometimes anything. */
static struct write random_range(unsigned file)
{
    uint32_t unit = random_below(4) ? BLOCK / WORD : 1;
    uint32_t first = (uint32_t)random_below(FILE_WORDS / unit) * unit;
    uint32_t most = random_below(8) ? 4 * BLOCK / WORD : FILE_WORDS / 2;
    uint32_t count = (1 + (uint32_t)random_below(most / unit)) * unit;
    return (struct write){file, first, MIN(first + count, FILE_WORDS)};
}

static uint32_t new_write(unsigned file, uint64_t *words)
{
    uint32_t number = ++world->write_count;
    struct write *write = &world->writes[number];

    *write = random_range(file);
    for (unsigned other = 0; other < FILES; other++)
        write->after[other] = world->models[other].last_synced;
    for (size_t i = write->first; i < write->end; i++)
        words[i] = word_for(number, i);
    return number;
}

static void apply(struct contents *contents, uint32_t number)
{
    const struct write *write = &world->writes[number];
    for (size_t i = write->first; i < write->end; i++)
        contents->words[i] = word_for(number, i);
    contents->size = MAX(contents->size, write->end * WORD);
}

static void note_synced(struct model *model)
{
    model->synced = model->now;
    model->last_synced = model->last_write;
    totals.syncs++;
}

static YIELDS void write_some(struct fs_file *file, unsigned number, uint64_t *words)
{
    struct model *model = &world->models[number];
    uint32_t serial = new_write(number, words);
    const struct write *write = &world->writes[serial];
    size_t size = (write->end - write->first) * WORD;
    unsigned flags = random_below(30) ? 0 : FS_WRITE_STABLE;

    CHECK(ON(&rig, write, file, &FS_BUF_FLAT(words + write->first, size), write->first * WORD,
             flags) == (ssize_t)size);
    apply(&model->now, serial);
    model->last_write = serial;
    totals.writes++;
    if (flags)
        note_synced(model);
}

/* Each word is at least as new as it was when the read began; with `alone`, exactly that. */
static YIELDS void read_some(struct fs_file *file, struct write range, uint64_t *words, bool alone)
{
    struct model *model = &world->models[range.file];
    size_t count = range.end - range.first;
    AUTO_FREE uint64_t *before = must_calloc(count, WORD);
    uint64_t size = model->now.size, offset = range.first * WORD;
    unsigned upsets = model->upsets;

    memcpy(before, model->now.words + range.first, count * WORD);
    ssize_t got = ON(&rig, read, file, &FS_BUF_FLAT(words, count * WORD), offset);
    ssize_t expected = (ssize_t)MIN(count * WORD, size - MIN(offset, size));
    CHECK(got >= 0);
    if (upsets % 2 || upsets != model->upsets)
        return;
    CHECK(alone ? got == expected : got >= expected);
    for (size_t i = 0; i < (size_t)got / WORD; i++)
        CHECK(words[i] == before[i] ||
              (!alone && words[i] > before[i] && (uint32_t)words[i] == range.first + i));
}

static YIELDS void truncate_some(struct fs_file *file, unsigned number)
{
    struct model *model = &world->models[number];
    struct fs_change change = {.set = FS_SET_SIZE, .size = random_range(number).end * WORD};
    struct fs_handle handle = handle_of(number);
    struct fs_attr attr;

    CHECK(ON(&rig, fsync, file, 0) == 0);
    note_synced(model);
    model->upsets++;
    model->cut_to = change.size;
    CHECK(ON(&rig, flush, file) == 0);
    check_stable_up_to(number, model->last_write);
    CHECK(ON(&rig, setattr, &(struct fs_cred){0}, &handle, file, &change, &attr) == 0);
    memset((uint8_t *)model->now.words + change.size, 0, FILE_SIZE - change.size);
    model->now.size = change.size;
    note_synced(model);
    model->cut_to = FILE_SIZE;
    model->upsets++;
}

static YIELDS void close_and_compare(struct fs_file *file, unsigned number)
{
    struct model *model = &world->models[number];
    const struct contents *stable = &world->nas.stable[number];

    CHECK(ON(&rig, close, file) == 0);
    note_synced(model);
    CHECK(stable->size == model->now.size && !memcmp(stable->words, model->now.words, FILE_SIZE));
}

/* Another client may write in between, unless the share is exclusive. */
static YIELDS struct fs_file *reopen(struct fs_file *file, unsigned number, uint64_t *words)
{
    struct model *model = &world->models[number];
    struct contents *at_source = &world->nas.now[number];

    close_and_compare(file, number);
    bool behind = !world->options.exclusive && random_below(2);
    if (behind) {
        model->upsets++;
        model->last_write = new_write(number, words);
        apply(at_source, model->last_write);
        at_source->changes++;
        model->now = world->nas.stable[number] = *at_source;
        note_synced(model);
    }
    CHECK((file = rig_open(&rig, number, FS_READ | FS_WRITE)));
    model->upsets += behind;
    return file;
}

static YIELDS void check_size(struct fs_file *file, unsigned number)
{
    struct fs_handle handle = handle_of(number);
    struct fs_attr attr;

    CHECK(ON(&rig, getattr, &(struct fs_cred){0}, &handle, file, &attr) == 0);
    CHECK(attr.size == world->models[number].now.size);
}

static bool running(void)
{
    return (steps_left || (disk_dies && random_below(100))) &&
           world->write_count < WRITES_MAX - FILES;
}

static YIELDS void run_writer(void *arg)
{
    unsigned number = (unsigned)(uintptr_t)arg;
    AUTO_FREE uint64_t *words = must_calloc(FILE_WORDS, WORD);
    struct fs_file *file = rig_open(&rig, number, FS_READ | FS_WRITE);
    uint64_t sync_odds = 2 + random_below(3) * 20;
    bool only_reads = !random_below(4);

    while (running()) {
        uint64_t choice = only_reads ? 50 + random_below(35) : random_below(100);
        if (choice < 50)
            write_some(file, number, words);
        else if (choice < 80)
            read_some(file, random_range(number), words, true);
        else if (choice < 84)
            check_size(file, number);
        else if (choice < 85)
            store_sync(rig.store);
        else if (choice < 87)
            file = reopen(file, number, words);
        else if (choice < 88)
            truncate_some(file, number);
        else if (choice < 89)
            CHECK(ON(&rig, lock, file, &(struct fs_lock){.type = F_WRLCK}) == 0);
        else if (choice < 90 && !random_below(4))
            CHECK(ON(&rig, unlink, &(struct fs_cred){0}, &(struct fs_handle){0}, "other") == 0);
        if (!only_reads && !random_below(sync_odds)) {
            CHECK(ON(&rig, fsync, file, 0) == 0);
            note_synced(&world->models[number]);
        }
        coro_sleep(0, "its turn");
    }
    close_and_compare(file, number);
}

static YIELDS void run_reader(void *arg)
{
    unsigned number = (unsigned)(uintptr_t)arg;
    AUTO_FREE uint64_t *words = must_calloc(FILE_WORDS, WORD);

    while (running()) {
        struct fs_file *file = rig_open(&rig, number, FS_READ);
        uint32_t stride = (uint32_t)(1 + random_below(8)) * BLOCK / WORD;
        for (uint32_t at = 0; at < FILE_WORDS && running(); at += stride) {
            read_some(file, (struct write){number, at, MIN(at + stride, FILE_WORDS)}, words, false);
            for (uint64_t turns = random_below(40); turns; turns--)
                coro_sleep(0, "its turn");
        }
        CHECK(ON(&rig, close, file) == 0);
    }
}

/* The source has all that was promised, or something written since; and the cache agrees with it.
 */
static void check_survivor(unsigned number)
{
    struct model *model = &world->models[number];
    const struct contents *found = &world->nas.now[number];
    const struct contents *promised = world->lost_power ? &model->synced : &model->now;
    uint32_t last = world->lost_power ? model->last_synced : model->last_write;

    CHECK(found->size >= MIN(promised->size, model->cut_to));
    for (size_t i = 0; i < FILE_WORDS; i++)
        CHECK(found->words[i] == promised->words[i] || found->words[i] >> 32 > last ||
              (!found->words[i] && i * WORD >= model->cut_to));
    model->now = world->nas.stable[number] = *found;
    model->checked = model->last_write = world->write_count;
    model->cut_to = FILE_SIZE;
    model->upsets = 0;
    note_synced(model);
}

static YIELDS void run_until_the_cut(void)
{
    AUTO_FREE uint64_t *words = must_calloc(FILE_WORDS, WORD);
    struct coro_group lanes = {0};

    world->options.mode = random_below(5) ? CACHE_WRITE_BACK : CACHE_WRITE_THROUGH;
    world->options.drain_delay = random_below(2) ? 1 : 1000 * SECOND;
    world->options.landing_time = MILLISECOND; /* a change moves a ctime by only 1 ns */
    world->nas.replaced = 0;
    memcpy(drafts, world->drafts, sizeof(*drafts));
    CHECK(rig_start(&rig, disk, &world->nas, world->options) == 0);
    CHECK(!world->nas.conflicts && (disk_dies || rig.health.errors == world->nas.replaced));
    CHECK(!world->options.exclusive || !world->nas.replaced);
    totals.cut_replays += !steps_left;
    for (unsigned i = 0; i < FILES; i++)
        check_survivor(i);
    world->lost_power = false;
    for (uintptr_t i = 0; i < FILES; i++) {
        struct fs_file *file = rig_open(&rig, (unsigned)i, FS_READ);
        read_some(file, (struct write){(uint32_t)i, 0, FILE_WORDS}, words, true);
        CHECK(ON(&rig, close, file) == 0);
        coro_group_spawn(&lanes, run_writer, (void *)i);
        if (random_below(2))
            coro_group_spawn(&lanes, run_reader, (void *)i);
    }
    coro_group_wait(&lanes, "the lanes");
    totals.hit_bytes += rig.health.cache.hit_bytes;
    rig_stop(&rig);
}

static YIELDS void make_world(void)
{
    world = must_calloc(1, sizeof(*world));
    nas_init(&world->nas);
    world->nas.on_write = check_order;
    world->options.exclusive = random_below(2);
    for (unsigned i = 0; i < FILES; i++)
        world->models[i].cut_to = FILE_SIZE;
    disk = disk_new();
    CHECK(store_format(&disk->medium, true) == 0);
}

static int run(void *arg)
{
    unsigned cuts = *(unsigned *)arg;

    on_step = count_step;
    rig_vault = vault_open(-1);
    drafts = drafts_map(rig_vault);
    while (cut < cuts) {
        make_world();
        for (unsigned left = CUTS_IN_A_WORLD + 1; left-- && disk; cut += !disk_dies && !crashes) {
            disk_dies = !left; /* the last run only checks, and then loses its device */
            crashes = !disk_dies && !random_below(3);
            totals.dead_disks += disk_dies;
            steps_left = 1 + random_below(random_below(4) && !disk_dies ? STEPS_MAX : 400) +
                         (disk_dies ? 2000 : 0);
            next_world = NULL;
            next_disk = NULL;
            run_until_the_cut();
            steps_left = 0;
            free(world);
            disk_free(disk);
            world = next_world;
            disk = next_disk;
        }
        free(world);
        if (disk)
            disk_free(disk);
    }
    drafts_unmap(drafts);
    vault_close(rig_vault);
    printf("%ju crashes (%ju with pages in the vault), ", (uintmax_t)totals.crashes,
           (uintmax_t)totals.drafty_crashes);
    printf("%u power cuts (%ju with writes in the log, %ju during recovery), %ju dead devices, "
           "%ju writes, %ju syncs, %ju MiB of hits\n",
           cut, (uintmax_t)totals.dirty_cuts, (uintmax_t)totals.cut_replays,
           (uintmax_t)totals.dead_disks, (uintmax_t)totals.writes, (uintmax_t)totals.syncs,
           (uintmax_t)(totals.hit_bytes / MIB));
    return totals.dirty_cuts && totals.drafty_crashes && totals.hit_bytes ? EXIT_SUCCESS
                                                                          : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    unsigned cuts = argc > 1 ? (unsigned)strtoul(argv[1], NULL, 10) : 60;

    random_state = seed = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
    log_level = LOG_LEVEL_ERROR;
    return loop_run(&(struct loop_options){0}, run, &cuts);
}
