#include "snapshot/pool.h"

#include "snapshot/keyset.h"

#define IDLE_MAX 64

void pool_init(struct pool *pool, struct folder *parent, const char *name)
{
    *pool = (struct pool){.parent = parent, .name = name};
    list_init(&pool->idle);
}

static struct data_file *find(struct pool *pool, uint64_t home, uint64_t key)
{
    hash_for_each_match (link, &pool->files, key_hash(home ^ key)) {
        struct data_file *file = container_of(link, struct data_file, link);
        if (file->home == home && file->key == key)
            return file;
    }
    return NULL;
}

static void take(struct pool *pool, struct data_file *file)
{
    if (!list_empty(&file->idle))
        pool->idle_count--;
    list_remove(&file->idle);
    file->users++;
}

static void discard(struct pool *pool, struct data_file *file)
{
    if (!file->discarded)
        hash_remove(&pool->files, &file->link);
    file->discarded = true;
}

static YIELDS void destroy(struct pool *pool, struct data_file *file)
{
    take(pool, file);
    discard(pool, file);
    plain_close(&file->plain);
    free(file);
}

void pool_put(struct pool *pool, struct data_file *file)
{
    if (!file || --file->users)
        return;
    if (file->discarded || !file->plain.file) {
        destroy(pool, file);
        return;
    }
    list_append(&pool->idle, &file->idle);
    struct data_file *oldest = list_first(&pool->idle, struct data_file, idle);
    if (++pool->idle_count > IDLE_MAX && oldest)
        destroy(pool, oldest);
}

static YIELDS int find_folder(struct pool *pool, bool make)
{
    int result = folder_open(&pool->folder, pool->parent, pool->name, make);
    if (result == 0)
        fs_note_data_dir(pool->folder.held.fs, &pool->folder.held.entry.handle);
    return result;
}

static YIELDS int open_folder(struct pool *pool, bool make)
{
    return folder_is_open(&pool->folder) ? 0 : find_folder(pool, make);
}

static YIELDS int open_file(struct pool *pool, struct data_file *file, bool make)
{
    struct hex_name name = hex_pair("", file->home, file->key);
    struct held *dir = &pool->folder.held;
    int result = open_folder(pool, make);
    if (result == 0 && make)
        result = plain_create(&file->plain, dir->fs, &dir->entry.handle, name.text);
    if (make ? result == -EEXIST : result == 0)
        result = plain_open_in(&file->plain, &pool->folder, name.text,
                               FS_READ | (pool->writable ? FS_WRITE : 0));
    if (result == 0 && make)
        result = folder_sync(&pool->folder);
    if (result < 0)
        plain_close(&file->plain);
    /* A reader's folder may since have been removed and made again. */
    if (is_missing(result) && !pool->writable)
        find_folder(pool, false);
    return result;
}

int pool_get(struct pool *pool, uint64_t home, uint64_t key, bool make, struct data_file **out)
{
    struct data_file *file = find(pool, home, key);
    if (!file) {
        file = must_calloc(1, sizeof(*file));
        file->home = home;
        file->key = key;
        list_init(&file->idle);
        hash_insert(&pool->files, &file->link, key_hash(home ^ key));
    }
    take(pool, file);
    coro_mutex_lock(&file->opening, "a data file to open");
    int result = file->plain.file ? 0 : open_file(pool, file, make);
    coro_mutex_unlock(&file->opening);
    if (result < 0)
        pool_put(pool, file);
    else
        *out = file;
    return result;
}

int pool_attr(struct pool *pool, uint64_t home, uint64_t key, struct fs_attr *out)
{
    struct data_file *file = find(pool, home, key);
    if (file && file->plain.file && !file->opening.held) {
        take(pool, file);
        int result = plain_attr(&file->plain, out);
        pool_put(pool, file);
        return result;
    }
    HELD(found);
    int result = open_folder(pool, false);
    result = result ?: folder_find(&pool->folder, hex_pair("", home, key).text, &found);
    *out = found.entry.attr;
    return result;
}

int pool_remove(struct pool *pool, uint64_t home, uint64_t key)
{
    struct data_file *file = find(pool, home, key);
    if (file) {
        take(pool, file);
        discard(pool, file);
        pool_put(pool, file);
    }
    int result = open_folder(pool, false);
    return result ?: folder_remove(&pool->folder, hex_pair("", home, key).text);
}

int pool_sweep(struct pool *pool, bool (*wanted)(void *arg, uint64_t home, uint64_t key), void *arg)
{
    NAMES(names);
    int result = open_folder(pool, false);
    if (result == -ENOENT)
        return 0;
    result = result ?: folder_list(&pool->folder, &names);
    for (size_t i = 0; i < names.count && result == 0; i++) {
        uint64_t ids[2];
        if (hex_parse(names.items[i].text, "", ids, 2) && !wanted(arg, ids[0], ids[1]))
            result = pool_remove(pool, ids[0], ids[1]);
    }
    return result;
}

static void mark_discarded(struct hash_link *link)
{
    container_of(link, struct data_file, link)->discarded = true;
}

void pool_close_idle(struct pool *pool)
{
    for (struct data_file *file; (file = list_first(&pool->idle, struct data_file, idle));)
        destroy(pool, file);
}

void pool_close(struct pool *pool)
{
    hash_clear(&pool->files, mark_discarded);
    pool_close_idle(pool);
    folder_close(&pool->folder);
}
