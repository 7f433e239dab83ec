#include "bench/replay/plan.h"
#include "tests/unit/unit.h"
#include "trace/summary.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#define NAME(text) ((struct trace_name){text, sizeof(text) - 1})

static struct error error;

static struct trace_writer *begin_trace(void)
{
    struct trace_writer *writer = trace_writer_open(NULL, false, &error);
    assert_non_null(writer);
    trace_write_header(writer, &(struct trace_header){0});
    return writer;
}

static void records_come_back_as_written(void **state)
{
    static struct trace_event events[5000];
    static char text[TRACE_NAME_MAX];
    struct trace_writer *writer = begin_trace();
    struct trace_event read;

    random_bytes(text, sizeof(text));
    for (size_t i = 0; i < ARRAY_LEN(events); i++) {
        struct trace_event *event = &events[i];
        event->op = unit_random(TRACE_LAST_NFS4 + 1);
        for (size_t field = 0; field < TRACE_FIELDS; field++)
            event->fields[field] = (0 - (uint64_t)unit_random(3)) >> unit_random(64);
        event->start %= TRACE_TIME_MAX;
        event->latency %= TRACE_TIME_MAX;
        event->client %= TRACE_CLIENTS_MAX;
        event->name2 = (struct trace_name){text, unit_random(TRACE_NAME_MAX + 1)};
        trace_write(writer, event);
    }
    struct trace_reader *reader = trace_writer_turn(writer, &error);
    for (size_t i = 0; i < ARRAY_LEN(events); i++) {
        assert_int_equal(trace_read(reader, &read, &error), 1);
        assert_int_equal(read.op, events[i].op);
        assert_memory_equal(read.fields, events[i].fields, sizeof(read.fields));
        assert_int_equal(read.name2.length, events[i].name2.length);
        assert_memory_equal(read.name2.text, text, read.name2.length);
    }
    assert_int_equal(trace_read(reader, &read, &error), 0);
    assert_true(reader->blocks > 5);
    trace_reader_close(reader);
}

static void the_caches_agree_with_a_plain_stack(void **state)
{
    struct lru lru = {5, {0, 3, 3, 10, 40}};
    struct lru_block *block;
    uint64_t stack[64];
    size_t depth = 0;

    lru_start(&lru);
    for (int i = 0; i < 20000; i++) {
        uint64_t key = unit_random(1 + unit_random(ARRAY_LEN(stack)));
        size_t at = 0, expected = 0;
        while (at < depth && stack[at] != key)
            at++;
        while (expected < lru.sizes && (at == depth || at >= lru.capacity[expected]))
            expected++;
        depth += at == depth;
        memmove(stack + 1, stack, at * sizeof(*stack));
        stack[0] = key;
        assert_int_equal(lru_use(&lru, key, &block), expected);
    }
    lru_free(&lru);
}

static double figure(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static void a_sample_stands_for_a_large_working_set(void **state)
{
    struct trace_writer *writer = begin_trace();
    struct summary_options options = {1, {64 * MIB}};
    double hits[2], sets[2];

    for (int i = 0; i < 30000; i++)
        trace_write(writer, &(struct trace_event){.op = TRACE_READ,
                                                  .object = 1,
                                                  .offset = 32 * KIB * unit_random(8192),
                                                  .count = 32 * KIB});
    struct trace_reader *reader = trace_writer_turn(writer, &error);
    for (int sampled = 0; sampled < 2; sampled++) {
        options.blocks_max = sampled ? 10000 : 0;
        trace_rewind(reader, &error);
        json_t *summary = trace_summarize(reader, &options, &error);
        assert_int_equal(figure(summary, "sample"), sampled ? 16 : 1);
        assert_int_equal(figure(summary, "total"), 30000);
        hits[sampled] = figure(json_array_get(json_object_get(summary, "caches"), 0), "hit_rate");
        sets[sampled] = figure(summary, "working_set_bytes");
        json_decref(summary);
    }
    assert_float_equal(hits[0], 0.24, 0.01);
    assert_float_equal(hits[1], hits[0], 0.02);
    assert_float_equal(sets[1] / sets[0], 1, 0.05);
    trace_reader_close(reader);
}

static void make_plan(struct plan *plan, const struct trace_event *events, size_t count)
{
    struct trace_writer *writer = begin_trace();
    for (size_t i = 0; i < count; i++)
        trace_write(writer, &events[i]);
    struct trace_reader *reader = trace_writer_turn(writer, &error);
    assert_int_equal(plan_load(plan, reader, NULL, &error), 0);
    trace_reader_close(reader);
}

static void note_ready(void *arg, uint32_t step)
{
    *(uint32_t *)arg |= 1U << step;
}

static void steps_wait_only_for_what_they_need(void **state)
{
    const uint64_t opening = TRACE_MUST_CREATE | TRACE_FOR_READ | TRACE_FOR_WRITE;
    const struct trace_event events[] = {
        {TRACE_CREATE, .object = 1, .found = 2, .file = 9, .flags = opening, .name = NAME("a")},
        {TRACE_WRITE, .object = 2, .file = 9, .size = 100, .count = 100},
        {TRACE_WRITE, .object = 2, .file = 9, .offset = 100, .size = 100, .count = 100},
        {TRACE_WRITE, .object = 2, .file = 9, .offset = 50, .size = 10, .count = 10},
        {TRACE_READ, .object = 2, .file = 9, .size = 100, .count = 100},
        {TRACE_CLOSE, .object = 2, .file = 9},
        {TRACE_LOOKUP, .object = 1, .error = ENOENT, .name = NAME("b")},
        {TRACE_REMOVE, .object = 1, .name = NAME("a")},
    };
    const uint32_t waves[] = {1 << 1 | 1 << 7, 1 << 2 | 1 << 3, 1 << 4, 1 << 5, 1 << 6, 1 << 8, 0};
    struct plan plan;
    uint32_t ready = 0;

    make_plan(&plan, events, ARRAY_LEN(events));
    for (uint32_t step = 1; step < plan.steps.count; step++)
        ready |= (uint32_t)!plan.steps.at[step].waits_for << step;
    for (size_t i = 0; i < ARRAY_LEN(waves); i++) {
        assert_int_equal(ready, waves[i]);
        ready = 0;
        for (uint32_t step = 1; step < plan.steps.count; step++) {
            if (waves[i] >> step & 1)
                order_finish(&plan, step, note_ready, &ready);
        }
    }
    plan_free(&plan);
}

static void names_that_lead_elsewhere_are_left_out(void **state)
{
    const struct trace_event events[] = {
        {TRACE_ENTRY, .object = 1, .found = 2, .mode = S_IFDIR, .name = NAME("..")},
        {TRACE_REMOVE, .object = 1, .name = NAME("../precious")},
        {TRACE_RMDIR, .object = 1, .name = NAME("..")},
        {TRACE_REMOVE, .object = 1, .name = NAME("..\0a")},
        {TRACE_RENAME, .object = 1, .other = 1, .name = NAME("a"), .name2 = NAME("/etc/a")},
        {TRACE_OPEN, .object = 1, .flags = TRACE_MAY_CREATE, .name = NAME("../a")},
        {TRACE_OPEN, .object = 1, .flags = TRACE_MUST_CREATE, .name = NAME("../a")},
        {TRACE_SETXATTR, .object = 1, .name = NAME("security.capability")},
        {TRACE_LOOKUP, .object = 1, .found = 2, .name = NAME("..")},
    };
    struct plan plan;

    make_plan(&plan, events, ARRAY_LEN(events));
    assert_int_equal(plan.omitted[OMITTED_UNSAFE], 7);
    assert_int_equal(plan.placements.count, 0);
    assert_int_equal(plan.steps.count, 2);
    assert_int_equal(plan.steps.at[1].action, ACTION_GETATTR);
    plan_free(&plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_come_back_as_written),
        cmocka_unit_test(the_caches_agree_with_a_plain_stack),
        cmocka_unit_test(a_sample_stands_for_a_large_working_set),
        cmocka_unit_test(steps_wait_only_for_what_they_need),
        cmocka_unit_test(names_that_lead_elsewhere_are_left_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
