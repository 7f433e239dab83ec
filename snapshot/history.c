#include "snapshot/history.h"

#include "core/timer.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#define FAR_AHEAD (24 * 3600 * SECOND) /* no clock is this wrong, so a user has set such a time */

int history_open(struct history *history, struct snapshot_store *store, struct fs *tree)
{
    *history = (struct history){.store = store, .tree = tree, .suspects = tree == store->backend};
    journal_init(&history->journal, &store->home, JOURNAL_PREFIX);
    pool_init(&history->data, &store->home, "data");
    return held_root(&history->root.held, tree);
}

int history_close(struct history *history)
{
    int result = journal_close(&history->journal);
    pool_close(&history->data);
    keyset_clear(&history->pins);
    folder_close(&history->full);
    folder_close(&history->kept);
    folder_close(&history->home);
    folder_close(&history->root);
    return result;
}

uint64_t key_under(const struct folder *root, const struct fs_attr *attr)
{
    if (attr->fsid == root->held.entry.attr.fsid)
        return attr->fileid;
    return attr->fileid + hash_stable("", 0, attr->fsid);
}

uint64_t changed_at(const struct history *history, const struct fs_attr *attr)
{
    if (!(history->tree->features & FS_LACKS_POSIX_TIMES))
        return time_ns(attr->ctime);
    /* SMB's ctime is either a copy of this, or moves when an earlier write is given its time. */
    uint64_t written = time_ns(attr->mtime);
    return written > host_time() + FAR_AHEAD ? 0 : written;
}

bool is_store_name(const char *name)
{
    return name[0] == '.' && !strcasecmp(name, STORE_NAME);
}

bool is_orphan_name(const char *name)
{
    static const char prefix[] = STORE_NAME "-orphan-";
    static const size_t digits = 12;
    uint64_t random;
    if (strncmp(name, prefix, strlen(prefix)))
        return false;
    name += strlen(prefix);
    const char *rest = strspn(name, "0123456789abcdef") == digits
                           ? hex_parse(name + digits, "-", &random, 1)
                           : NULL;
    return rest && !*rest;
}

bool is_nas_dir(const struct fs *fs, const char *name, uint32_t mode, bool at_top)
{
    static const char *const names[] = {".snapshot", ".zfs", "~snapshot", "#snapshot"};
    if (!S_ISDIR(mode) || (fs->features & FS_HAS_NO_OTHER_CLIENT))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (!strcmp(name, names[i]))
            return true;
    }
    return at_top && !strcmp(name, INDEX_NAME);
}

/* Each deletion starts a new journal, and its space is not free while we keep its files open. */
int history_catch_up(struct history *history)
{
    uint64_t salt = history->journal.header.salt;
    int result = journal_catch_up(&history->journal);
    if (salt != history->journal.header.salt)
        pool_close_idle(&history->data);
    return result;
}

int history_refresh(struct history *history)
{
    struct snapshot_store *store = history->store;
    int result = store->claim.held ? 0 : folder_open(&store->home, &store->root, STORE_NAME, false);
    return result < 0 && !is_missing(result) ? result : history_catch_up(history);
}

int history_open_kept(struct history *history, bool make)
{
    return folder_open(&history->home, &history->root, STORE_NAME, make)
               ?: folder_open(&history->kept, &history->home, "kept", make);
}

int history_find_kept(struct history *history, uint64_t key, struct held *out)
{
    if (history->journal.claim && !folder_is_open(&history->kept))
        return -ENOENT;
    struct hex_name name = hex_name("", key);
    int result =
        folder_is_open(&history->kept) ? folder_find(&history->kept, name.text, out) : -ESTALE;
    if (result == -ESTALE && !history->journal.claim)
        result = history_open_kept(history, false) ?: folder_find(&history->kept, name.text, out);
    return result;
}

int history_read_pins(struct history *history, struct keyset *out)
{
    NAMES(names);
    int result = history_open_kept(history, false) ?: folder_list(&history->kept, &names);
    for (size_t i = 0; i < names.count; i++) {
        uint64_t key;
        if (hex_parse(names.items[i].text, "", &key, 1))
            keyset_add(out, key);
    }
    return is_missing(result) ? 0 : result;
}

void catalog_free(struct catalog *catalog)
{
    free(catalog->items);
}

static struct snapshot_info info_of(const struct delta *delta)
{
    struct snapshot_info info = {.id = delta->label.id, .instant = delta->label.instant};
    memcpy(info.name, delta->label.name, sizeof(info.name));
    return info;
}

struct full_name full_name(const struct snapshot_info *info)
{
    struct full_name name;
    snprintf(name.text, sizeof(name.text), "%016" PRIx64 "-%016" PRIx64 "-%016" PRIx64 "-%s",
             info->id, info->instant, info->bytes, info->name);
    return name;
}

static void add_in_order(struct catalog *catalog, const struct snapshot_info *info)
{
    size_t at = catalog->count++;
    for (; at && catalog->items[at - 1].instant > info->instant; at--)
        catalog->items[at] = catalog->items[at - 1];
    catalog->items[at] = *info;
}

static void add_full(struct catalog *catalog, const char *text)
{
    uint64_t numbers[3];
    const char *name = hex_parse(text, "", numbers, ARRAY_LEN(numbers));
    if (!name || *name++ != '-' || !*name || !numbers[0] || strlen(name) > SNAPSHOT_NAME_MAX ||
        fs_check_name(name, strlen(name)) < 0)
        return;
    struct snapshot_info info = {numbers[0], numbers[1], numbers[2], .full = true};
    memcpy(info.name, name, strlen(name));
    add_in_order(catalog, &info);
}

static YIELDS int read_refreshed(struct history *history, struct catalog *out)
{
    NAMES(names);
    int result = folder_open(&history->full, &history->store->home, "full", false);
    result = result ?: folder_list(&history->full, &names);
    if (result < 0 && !is_missing(result))
        return result;

    const struct state *state = &history->journal.state;
    out->items = must_calloc(state->delta_count + names.count + 1, sizeof(*out->items));
    for (const struct delta *delta = state->oldest; delta; delta = delta->newer) {
        if (!(delta->label.flags & DELTA_TEMPORARY))
            out->items[out->count++] = info_of(delta);
    }
    for (size_t i = 0; i < names.count; i++)
        add_full(out, names.items[i].text);
    return 0;
}

int catalog_read(struct history *history, struct catalog *out)
{
    return history_refresh(history) ?: read_refreshed(history, out);
}

int catalog_find(struct history *history, const char *name, uint64_t id, struct snapshot_info *out)
{
    int result = history_refresh(history);
    if (result < 0)
        return result;
    const struct state *state = &history->journal.state;
    const struct delta *delta = name ? state_delta_named(state, name) : state_delta(state, id);
    if (delta) {
        *out = info_of(delta);
        return 0;
    }

    CATALOG(catalog);
    result = read_refreshed(history, &catalog);
    for (size_t i = 0; i < catalog.count; i++) {
        if (name ? !strcmp(catalog.items[i].name, name) : catalog.items[i].id == id) {
            *out = catalog.items[i];
            return 0;
        }
    }
    return result ?: -ENOENT;
}

int catalog_expect(struct history *history, const char *name, struct snapshot_info *out,
                   struct error *error)
{
    int result = catalog_find(history, name, 0, out);
    if (result == -ENOENT)
        return error_set(error, result, SNAPSHOT_UNKNOWN, name);
    if (result < 0)
        return error_set(error, result, "cannot read .pvnfs: %s", strerror(-result));
    return 0;
}
