#include "daemon/fuse/inode_numbers.h"
#include "daemon/fuse/lock_table.h"
#include "daemon/fuse/nodes.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

static long references;

static void count_forget(struct fs *fs, const struct fs_handle *handle)
{
    references--;
}

static struct fs counting = {.ops = &(struct fs_ops){.forget = count_forget}};

static struct fs_entry entry_for(uint32_t object)
{
    struct fs_entry entry = {.handle.size = sizeof(object),
                             .attr = {.fileid = object, .mode = S_IFDIR}};
    memcpy(entry.handle.bytes, &object, sizeof(object));
    references++;
    return entry;
}

static struct node *look_up(struct nodes *nodes, uint32_t object)
{
    struct fs_entry entry = entry_for(object);
    return nodes_remember(nodes, &entry);
}

static void start(struct nodes *nodes, uint32_t limit)
{
    references = 0;
    struct fs_entry root = entry_for(0);
    assert_int_equal(nodes_init(nodes, &counting, &root, limit, NULL), 0);
}

static void nodes_follow_a_model_as_the_table_grows_and_shrinks(void **state)
{
    enum {
        OBJECTS = 30000
    };
    static uint64_t ids[OBJECTS], lookups[OBJECTS];
    struct nodes nodes;

    start(&nodes, OBJECTS);
    for (uint32_t step = 0; step < 40 * OBJECTS; step++) {
        uint32_t object = 1 + unit_random(OBJECTS - 1);
        bool filling = step / (10 * OBJECTS) % 2 == 0;
        if (filling && unit_random(3)) {
            const struct node *node = look_up(&nodes, object);
            assert_int_equal(node->fileid, object);
            assert_int_equal(node->id == ids[object], lookups[object] > 0);
            ids[object] = node->id;
            lookups[object]++;
        } else {
            nodes_forget(&nodes, ids[object], 2);
            lookups[object] -= MIN(lookups[object], 2);
        }
    }
    assert_int_equal(references, nodes.count);
    nodes_destroy(&nodes);
    assert_int_equal(references, 0);
}

static void a_held_node_outlives_forget_and_counts_towards_the_limit(void **state)
{
    struct nodes nodes;

    start(&nodes, 2);
    uint64_t id = look_up(&nodes, 7)->id;
    struct node *held = nodes_hold(&nodes, id);
    nodes_forget(&nodes, id, UINT64_MAX);
    assert_null(look_up(&nodes, 8));
    nodes_release(&nodes, held);
    assert_null(nodes_hold(&nodes, id));
    assert_non_null(look_up(&nodes, 8));
    assert_null(nodes_hold(&nodes, id));
    assert_null(nodes_hold(&nodes, UINT32_MAX));
    nodes_destroy(&nodes);
}

static void a_path_ends_even_if_its_parents_loop(void **state)
{
    struct nodes nodes;

    start(&nodes, 10);
    struct node *a = look_up(&nodes, 1), *b = look_up(&nodes, 2);
    nodes_label(&nodes, a, look_up(&nodes, 0), "a");
    nodes_label(&nodes, b, a, "b");
    AUTO_FREE char *path = nodes_path(&nodes, b);
    assert_string_equal(path, "/a/b");
    nodes_label(&nodes, a, b, "a");
    AUTO_FREE char *looped = nodes_path(&nodes, b);
    assert_memory_equal(looped, ".../", 4);
    nodes_destroy(&nodes);
}

static void inode_numbers_are_distinct_and_steady(void **state)
{
    static const uint64_t fileids[] = {0, 1, 1ULL << 48 | 1, 1ULL << 63 | 1, UINT64_MAX};
    struct inode_numbers numbers = {.root_fsid = 1};
    uint64_t seen[3 * ARRAY_LEN(fileids)];

    for (size_t i = 0; i < ARRAY_LEN(seen); i++) {
        seen[i] = inode_number(&numbers, i % 3, fileids[i / 3]);
        assert_int_not_equal(seen[i], 0);
        for (size_t before = 0; before < i; before++) {
            assert_int_not_equal(seen[before], seen[i]);
            assert_int_equal(seen[before], inode_number(&numbers, before % 3, fileids[before / 3]));
        }
    }
    assert_int_equal(inode_number(&numbers, 1, 1234), 1234);
    inode_numbers_destroy(&numbers);
}

enum {
    OWNERS = 3,
    BYTES = 24,
    NODE = 5
};

static void expect_ranges(const struct lock_table *table, int model[OWNERS][BYTES])
{
    size_t runs = 0, bytes = 0;
    for (int owner = 0; owner < OWNERS; owner++) {
        for (int at = 0; at < BYTES; at++) {
            bytes += model[owner][at] != F_UNLCK;
            runs +=
                model[owner][at] != F_UNLCK && (!at || model[owner][at - 1] != model[owner][at]);
        }
    }
    for (const struct held_lock *held = NULL; (held = lock_table_next(table, NODE, held));) {
        for (uint64_t at = held->range.start; at <= held->range.end; at++, bytes--)
            assert_int_equal(model[held->range.owner][at], held->range.type);
    }
    assert_int_equal(bytes, 0);
    assert_int_equal(table->ranges.count, runs);
}

static void lock_ranges_follow_a_model_of_single_bytes(void **state)
{
    static const int types[] = {F_RDLCK, F_WRLCK, F_UNLCK};
    struct lock_table table = {0};
    int model[OWNERS][BYTES];

    for (int i = 0; i < OWNERS * BYTES; i++)
        model[i / BYTES][i % BYTES] = F_UNLCK;
    for (int step = 0; step < 50000; step++) {
        uint32_t first = unit_random(BYTES), last = first + unit_random(BYTES - first);
        struct fs_lock range = {unit_random(OWNERS), first, last, types[unit_random(3)]};
        bool blocked = false;
        for (uint32_t i = 0; range.type != F_UNLCK && i < OWNERS * BYTES; i++) {
            int type = model[i / BYTES][i % BYTES];
            blocked |= i / BYTES != range.owner && i % BYTES >= first && i % BYTES <= last &&
                       type != F_UNLCK && (type == F_WRLCK || range.type == F_WRLCK);
        }
        assert_int_equal(lock_table_conflict(&table, NODE, &range) != NULL, blocked);
        if (blocked)
            continue;
        lock_table_apply(&table, &(struct held_lock){.node = NODE, .range = range});
        for (uint32_t at = first; at <= last; at++)
            model[range.owner][at] = range.type;
        expect_ranges(&table, model);
    }
    for (uint64_t owner = 0; owner < OWNERS; owner++)
        lock_table_apply(
            &table, &(struct held_lock){.node = NODE, .range = {owner, 0, FS_OFFSET_MAX, F_UNLCK}});
    assert_int_equal(table.ranges.count, 0);
    lock_table_destroy(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nodes_follow_a_model_as_the_table_grows_and_shrinks),
        cmocka_unit_test(a_held_node_outlives_forget_and_counts_towards_the_limit),
        cmocka_unit_test(a_path_ends_even_if_its_parents_loop),
        cmocka_unit_test(inode_numbers_are_distinct_and_steady),
        cmocka_unit_test(lock_ranges_follow_a_model_of_single_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
