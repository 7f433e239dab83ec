/*
 * Workers write, read, flush and reopen while the server crashes and forgets. Each step claims a
 * range, so what it must find there is known exactly.
 */
#include "tests/unit/backend/forgetful.h"

#include "core/loop.h"
#include "core/timer.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define SEEDS 24
#define WORKERS 8
#define STEPS 500
#define SPAN (96 * KIB)
#define RANGE_MAX (20 * KIB)

struct worker {
    struct forgetful_file files[FORGETFUL_OBJECTS];
    unsigned object;
    size_t offset, size; /* the claim; size 0 is none */
    uint8_t data[RANGE_MAX], rival_data[RANGE_MAX], seen[RANGE_MAX];
};

static struct {
    uint8_t expected[FORGETFUL_OBJECTS][SPAN];
    struct worker workers[WORKERS];
    struct coro_group working;
    unsigned failures;
    uint64_t seed;
} model;

/* cmocka's own assertions jump, which a worker's stack cannot do. */
static void expect(bool holds, const char *what)
{
    if (!holds && !model.failures++)
        print_error("seed %llu: %s\n", (unsigned long long)model.seed, what);
}

static uint8_t *expected(const struct worker *worker)
{
    return model.expected[worker->object] + worker->offset;
}

static bool claim(struct worker *worker)
{
    unsigned object = (unsigned)forgetful_random(FORGETFUL_OBJECTS);
    size_t size = 1 + forgetful_random(forgetful_random(2) ? RANGE_MAX : 5000);
    size_t offset = forgetful_random(SPAN - size);
    for (const struct worker *other = model.workers; other < model.workers + WORKERS; other++) {
        if (other->size && other->object == object && other->offset < offset + size &&
            offset < other->offset + other->size)
            return false;
    }
    worker->object = object;
    worker->offset = offset;
    worker->size = size;
    return true;
}

static YIELDS void write_from(struct worker *worker, uint8_t *data, unsigned flags)
{
    size_t start = forgetful_random(256), stride = 1 + forgetful_random(255);
    for (size_t i = 0; i < worker->size; i++)
        data[i] = (uint8_t)(start + i * stride + i / 251);
    ssize_t written = unstable_write(&worker->files[worker->object].unstable,
                                     &FS_BUF_FLAT(data, worker->size), worker->offset, flags);
    expect(written == (ssize_t)worker->size, "a write failed");
}

static YIELDS void read_back(struct worker *worker)
{
    expect(!forgetful_read(worker->object, worker->offset, worker->size, worker->seen),
           "a read failed");
}

static void expect_on_disk(const struct worker *worker)
{
    const uint8_t *disk = server.objects[worker->object].disk + worker->offset;
    expect(!memcmp(disk, expected(worker), worker->size), "data said to be stable is not");
}

static YIELDS void rival(void *arg)
{
    struct worker *worker = arg;
    if (forgetful_random(2)) {
        write_from(worker, worker->rival_data, 0);
        return;
    }
    memset(worker->rival_data, 0, worker->size);
    expect(!forgetful_punch(worker->object, worker->offset, worker->size), "a hold failed");
}

/* Either change may win, but as a whole, and the winner must stay the winner. */
static YIELDS void race(struct worker *worker)
{
    struct coro_group group = {0};
    coro_group_spawn(&group, rival, worker);
    forgetful_travel();
    write_from(worker, worker->data, 0);
    coro_group_wait(&group, "the rival");
    read_back(worker);
    expect(!memcmp(worker->seen, worker->data, worker->size) ||
               !memcmp(worker->seen, worker->rival_data, worker->size),
           "two changes were mixed");
    memcpy(expected(worker), worker->seen, worker->size);
}

static YIELDS void step(struct worker *worker)
{
    struct forgetful_file *file = &worker->files[worker->object];
    size_t choice = forgetful_random(100);
    if (choice < 55) {
        unsigned flags = choice < 3 ? FS_WRITE_STABLE : 0;
        write_from(worker, worker->data, flags);
        memcpy(expected(worker), worker->data, worker->size);
        if (flags)
            expect_on_disk(worker);
    } else if (choice < 90) {
        read_back(worker);
        expect(!memcmp(worker->seen, expected(worker), worker->size), "a read saw old data");
    } else if (choice < 95) {
        race(worker);
    } else {
        int result = choice < 97   ? unstable_flush(&file->unstable)
                     : choice < 98 ? unstable_syncfs(server.keeper)
                                   : unstable_close(&file->unstable);
        expect(!result, "a flush failed");
        expect_on_disk(worker);
        if (!file->unstable.object)
            forgetful_open(file, worker->object);
    }
}

static YIELDS void work(void *arg)
{
    struct worker *worker = arg;
    for (unsigned i = 0; i < FORGETFUL_OBJECTS; i++)
        forgetful_open(&worker->files[i], i);
    for (unsigned i = 0; i < STEPS; i++) {
        while (!claim(worker))
            coro_sleep(0, "a free range");
        step(worker);
        worker->size = 0;
    }
    for (unsigned i = 0; i < FORGETFUL_OBJECTS; i++)
        expect(!unstable_close(&worker->files[i].unstable), "a close failed");
}

static void nothing_acknowledged_is_ever_missing(void **state)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        memset(&model, 0, sizeof(model));
        model.seed = seed;
        forgetful_start(seed, MIB, seed % 2 ? MIB : 6000, 3600 * SECOND);
        server.latency = 1 + seed % 4;
        server.short_writes = seed % 3 == 0;
        for (unsigned i = 0; i < WORKERS; i++)
            coro_group_spawn(&model.working, work, &model.workers[i]);

        while (model.working.running) {
            coro_sleep(0, "the next fault");
            size_t fault = forgetful_random(seed % 5 ? 100 : 40);
            if (fault < 2)
                forgetful_crash(fault);
            else if (fault == 2)
                server.health.reconnects++;
        }

        forgetful_crash(false);
        forgetful_stop();
        assert_int_equal(model.failures, 0);
        assert_in_range(server.crashes, 5, UINT_MAX);
        for (unsigned i = 0; i < FORGETFUL_OBJECTS; i++)
            assert_memory_equal(server.objects[i].disk, model.expected[i], SPAN);
    }
}

static int run_all(void *arg)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(nothing_acknowledged_is_ever_missing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void)
{
    return loop_run(&(struct loop_options){0}, run_all, NULL);
}
