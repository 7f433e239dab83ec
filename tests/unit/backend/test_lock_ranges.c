/* Random requests, against a model that keeps each byte apart. */
#include "backend/lock_ranges.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define BYTES 24 /* the last stands for all the rest of the file */

struct byte {
    int type;
    uint64_t via;
};

static void compare(const struct lock_ranges *ranges, const struct byte *model)
{
    uint32_t count = 0;
    for (uint64_t start = 0, end; start < BYTES; start = end) {
        struct byte first = model[start];
        for (end = start;
             end < BYTES && model[end].type == first.type && model[end].via == first.via;)
            end++;
        if (first.type == F_UNLCK)
            continue;
        assert_true(count < ranges->count);
        const struct lock_range *range = &ranges->at[count++];
        assert_true(range->start == start && range->type == first.type && range->via == first.via);
        assert_true(range->end == (end == BYTES ? FS_OFFSET_MAX : end - 1));
    }
    assert_int_equal(count, ranges->count);
}

static void ranges_follow_the_model(void **state)
{
    static const int types[] = {F_RDLCK, F_WRLCK, F_UNLCK};
    unsigned short seed[3] = {1, 2, 3};
    struct lock_ranges ranges = {0};
    struct byte model[BYTES];
    for (size_t i = 0; i < BYTES; i++)
        model[i] = (struct byte){F_UNLCK, 0};

    for (int round = 0; round < 20000; round++) {
        uint64_t a = nrand48(seed) % BYTES, b = nrand48(seed) % BYTES;
        struct fs_lock lock = {0, MIN(a, b), MAX(a, b), types[nrand48(seed) % 3]};
        uint64_t via = lock.type == F_UNLCK ? 0 : nrand48(seed) % 2;
        bool weakens = false;
        for (uint64_t i = lock.start; i <= lock.end; i++) {
            weakens |=
                model[i].type != F_UNLCK && model[i].type != lock.type && lock.type != F_WRLCK;
            model[i] = (struct byte){lock.type, via};
        }
        lock.end = lock.end == BYTES - 1 ? FS_OFFSET_MAX : lock.end;

        assert_int_equal(lock_ranges_weakened_by(&ranges, &lock), weakens);
        uint32_t count = lock_ranges_count_after(&ranges, &lock, via);
        lock_ranges_apply(&ranges, &lock, via);
        assert_int_equal(ranges.count, count);
        compare(&ranges, model);
    }
    lock_ranges_clear(&ranges);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(ranges_follow_the_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
