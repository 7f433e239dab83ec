#include "tests/contract/contract.h"

enum {
    MANY = 600, /* several replies' worth, with these names */
    MAKERS = 8,
};

static void make_share_of_many(unsigned index, void *unused)
{
    for (unsigned i = index; i < MANY; i += MAKERS) {
        char name[128];
        snprintf(name, sizeof(name), "%u-%0*d", i, (int)(i % 100), 0);
        WORKER_CHECK(0, try_make(&me, TOP, name, makeable(S_IFIFO | 0644)));
    }
}

static bool is_one_of_many(const char *name)
{
    return *name >= '0' && *name <= '9';
}

static void assert_each_once(const struct catalog *catalog)
{
    unsigned seen[MANY] = {0}, dots = 0;
    for (size_t i = 0; i < catalog->count; i++) {
        const char *name = catalog->items[i].name;
        dots += *name == '.';
        if (is_one_of_many(name))
            seen[strtoul(name, NULL, 10) % MANY]++;
    }
    for (size_t i = 0; i < MANY; i++)
        assert_int_equal(seen[i], 1);
    assert_int_equal(dots, 2);
}

static void entries_describe_their_objects(void **state)
{
    make_file(TOP, "file", "text");
    make_dir(TOP, "dir");
    make_link(TOP, "link", "dir");
    for (int with_entries = 0; with_entries < 2; with_entries++) {
        struct catalog catalog;
        unsigned described = 0;
        catalog_open(&catalog, &first, TOP, with_entries);
        while (catalog_step(&catalog, 100))
            continue;
        assert_int_equal(catalog.count, 5);
        for (const struct catalog_item *item = catalog.items; item < catalog.items + 5; item++) {
            described += item->dirent.entry != NULL;
            if (*item->name == '.')
                continue;
            struct fs_attr attr = attr_of(find(TOP, item->name));
            assert_int_equal(item->dirent.fileid, attr.fileid);
            assert_true(!item->dirent.type || item->dirent.type == (attr.mode & S_IFMT));
            if (!with_entries)
                continue;
            assert_same(&item->entry.handle, find(TOP, item->name));
            assert_int_equal(item->entry.attr.mode, attr.mode);
            assert_int_equal(item->entry.attr.size, attr.size);
        }
        assert_int_equal(described, with_entries ? 3 : 0);
        catalog_close(&catalog);
    }
}

static void any_room_gives_each_entry_once(void **state)
{
    static const unsigned rooms[] = {3, 25, 10000};
    run_workers(MAKERS, make_share_of_many, NULL);
    for (size_t i = 0; i < 2 * ARRAY_LEN(rooms); i++) {
        struct catalog catalog;
        catalog_open(&catalog, &first, TOP, i % 2);
        while (catalog_step(&catalog, rooms[i / 2]))
            continue;
        assert_each_once(&catalog);
        assert_false(catalog_step(&catalog, 10));
        assert_int_equal(catalog.count, MANY + 2);
        catalog_close(&catalog);
    }
}

static void any_cookie_resumes(void **state)
{
    static const size_t places[] = {MANY + 1, MANY / 2, 3, 2, 1, 0};
    struct catalog catalog;
    run_workers(MAKERS, make_share_of_many, NULL);
    catalog_open(&catalog, &first, TOP, false);
    for (size_t i = 0; i <= ARRAY_LEN(places); i++) {
        while (catalog_step(&catalog, 200))
            continue;
        assert_each_once(&catalog);
        if (i < ARRAY_LEN(places))
            catalog_cut(&catalog, places[i]);
    }
    catalog_close(&catalog);
}

/* As a guest does, it takes part of each answer and asks again from there. */
static void removing_while_listing_misses_nothing(void **state)
{
    struct catalog catalog;
    run_workers(MAKERS, make_share_of_many, NULL);
    catalog_open(&catalog, &first, TOP, true);
    for (size_t done = 0, more = true; more;) {
        more = catalog_step(&catalog, 40);
        if (more && catalog.count > done + 10)
            catalog_cut(&catalog, catalog.count - 10);
        for (; done < catalog.count; done++) {
            if (is_one_of_many(catalog.items[done].name))
                OK(FS(unlink, &me, TOP, catalog.items[done].name));
        }
    }
    assert_each_once(&catalog);
    catalog_close(&catalog);
    assert_lists(TOP, "");
}

static void adding_while_listing_repeats_nothing(void **state)
{
    struct catalog catalog;
    run_workers(MAKERS, make_share_of_many, NULL);
    catalog_open(&catalog, &first, TOP, false);
    for (unsigned added = 0; catalog_step(&catalog, 30);)
        OK(try_make(&me, TOP, text_of("new-%u", added++), makeable(S_IFIFO | 0644)));
    assert_each_once(&catalog);
    catalog_close(&catalog);
}

static void starting_again_shows_changes(void **state)
{
    struct catalog catalog;
    catalog_open(&catalog, &first, TOP, false);
    for (size_t files = 0; files < 3; files++) {
        while (catalog_step(&catalog, 10))
            continue;
        assert_int_equal(catalog.count, 2 + files);
        make_file(TOP, text_of("%zu", files), "");
        OK(FS(fsyncdir, catalog.dir));
        catalog_cut(&catalog, 0);
    }
    catalog_close(&catalog);
}

SUITE(listing, 0, TEST(entries_describe_their_objects), TEST(any_room_gives_each_entry_once),
      TEST(any_cookie_resumes), TEST(removing_while_listing_misses_nothing),
      TEST(adding_while_listing_repeats_nothing), TEST(starting_again_shows_changes));
