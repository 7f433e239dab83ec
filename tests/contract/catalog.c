#include "tests/contract/contract.h"

static bool take(struct fs_listing *listing, const struct fs_dirent *dirent)
{
    struct catalog *catalog = container_of(listing, struct catalog, listing);
    if (!catalog->room)
        return false;
    catalog->room--;
    if (catalog->count % 1024 == 0)
        catalog->items =
            must_realloc(catalog->items, (catalog->count + 1024) * sizeof(*catalog->items));
    struct catalog_item *item = &catalog->items[catalog->count++];
    *item = (struct catalog_item){.name = must_strdup(dirent->name), .dirent = *dirent};
    if (dirent->entry)
        item->entry = *dirent->entry;
    return true;
}

void catalog_open(struct catalog *catalog, const struct client *client, const struct fs_handle *dir,
                  bool with_entries)
{
    *catalog =
        (struct catalog){.listing = {.with_entries = with_entries, .emit = take}, .client = client};
    OK(client->fs->ops->opendir(client->fs, &me, dir, &catalog->dir));
}

bool catalog_step(struct catalog *catalog, unsigned room)
{
    struct fs *fs = catalog->client->fs;
    size_t before = catalog->count;
    catalog->room = catalog->listing.wanted = room;
    catalog->listing.cookie = before ? catalog->items[before - 1].dirent.cookie : 0;
    catalog->listing.at_end = false;
    OK(fs->ops->readdir(fs, catalog->dir, &catalog->listing));
    assert_true(catalog->count > before || catalog->listing.at_end);
    for (size_t i = before; i < catalog->count; i++)
        assert_int_not_equal(catalog->items[i].dirent.cookie, 0);
    return !catalog->listing.at_end;
}

void catalog_cut(struct catalog *catalog, size_t count)
{
    struct fs *fs = catalog->client->fs;
    while (catalog->count > count) {
        struct catalog_item *item = &catalog->items[--catalog->count];
        if (item->dirent.entry)
            fs->ops->forget(fs, &item->entry.handle);
        free(item->name);
    }
}

void catalog_close(struct catalog *catalog)
{
    catalog_cut(catalog, 0);
    free(catalog->items);
    catalog->client->fs->ops->closedir(catalog->client->fs, catalog->dir);
}

static int by_name(const void *one, const void *another)
{
    return strcmp(((const struct catalog_item *)one)->name,
                  ((const struct catalog_item *)another)->name);
}

static void assert_lists_once(const struct fs_handle *dir, const char *names, bool with_entries)
{
    struct catalog catalog;
    catalog_open(&catalog, &first, dir, with_entries);
    while (catalog_step(&catalog, with_entries ? 100 : 1))
        continue;
    qsort(catalog.items, catalog.count, sizeof(*catalog.items), by_name);

    char got[4096] = "";
    size_t dots = 0;
    for (size_t i = 0; i < catalog.count; i++) {
        const char *name = catalog.items[i].name;
        size_t used = strlen(got);
        if (!strcmp(name, ".") || !strcmp(name, ".."))
            dots++;
        else
            snprintf(got + used, sizeof(got) - used, "%s%s", used ? " " : "", name);
    }
    catalog_close(&catalog);
    assert_string_equal(got, names);
    assert_int_equal(dots, 2);
}

void assert_lists(const struct fs_handle *dir, const char *names)
{
    assert_lists_once(dir, names, false);
    assert_lists_once(dir, names, true);
}
