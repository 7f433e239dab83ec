/* The cache layer's operations, other than those that move data. */
#include "cache/internal.h"
#include "cache/log/log.h"
#include "cache/store/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct fs_file *cached_file_new(struct cache *cache, const struct fs_cred *cred,
                                struct object *object, unsigned access)
{
    struct fs_file *file = must_calloc(1, sizeof(*file));
    *file = (struct fs_file){.cache = cache,
                             .object = object,
                             .cred = *cred,
                             .access = access,
                             .losses_seen = object->losses};
    object->opens++;
    object->writers += (access & FS_WRITE) != 0;
    return file;
}

int cached_file_free(struct fs_file *file)
{
    struct cache *cache = file->cache;
    struct object *object = file->object;

    object->writers -= (file->access & FS_WRITE) != 0;
    if (file->below)
        cached_adopt(file);
    int result = file->below ? BELOW(cache, close, file->below) : 0;
    object->stranded -= file->stranded;
    if (object->news_from == file)
        list_remove(&object->news);
    for (; !object->stranded && object->forgets; object->forgets--)
        BELOW(cache, forget, &object->handle);
    if (!--object->opens && object->losses && cache->log)
        log_forget_loss(cache->log, object);
    cached_put(cache, object);
    free(file->path);
    free(file);
    return result;
}

static bool lost_in_replay(const struct cache *cache, uint64_t fileid)
{
    bool lost = cache->losses.unnamed;
    for (size_t i = 0; i < cache->losses.count && !lost; i++)
        lost = cache->losses.fileids[i] == fileid;
    return lost;
}

/* A file that is opened for a guest that outlived the last process hears what the replay lost. */
static void begin_writing(struct fs_file *file, const struct fs_attr *attr)
{
    cached_file_path(file);
    if (vault_in(file->cache->vault, VAULT_RESUMING) && lost_in_replay(file->cache, attr->fileid)) {
        file->object->loss = -EIO;
        file->losses_seen--;
    }
}

/* Every open goes to the source, which alone decides who may read what the cache holds. */
int cached_file_open(struct cache *cache, const struct fs_cred *cred,
                     const struct fs_handle *handle, unsigned access, struct fs_attr *out,
                     struct fs_file **opened)
{
    struct fs_file *file = cached_file_new(cache, cred, cached_get(cache, handle), access);
    struct look look;

    look_begin(cache, &look);
    int result = BELOW(cache, open, cred, handle, access & ~FS_KEEP, out, &file->below);
    if (result == 0) {
        look_validate(&look, file, out);
        if (access & FS_WRITE)
            begin_writing(file, out);
        *opened = file;
    } else {
        file->below = NULL;
        cached_file_free(file);
    }
    look_end(cache, &look);
    return result;
}

static int cache_open(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      unsigned access, struct fs_attr *out, struct fs_file **file)
{
    return cached_file_open(cache_of(fs), cred, handle, access, out, file);
}

static int cache_create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                        const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                        struct fs_file **created)
{
    struct cache *cache = cache_of(fs);
    struct fs_file *below;
    struct look look;
    uint64_t start = now_ns();

    look_begin(cache, &look);
    int result = NEXT(fs, create, cred, dir, name, mode, access, out, &below);
    if (result == 0) {
        struct fs_file *file = *created =
            cached_file_new(cache, cred, cached_get(cache, &out->handle), access);
        file->below = below;
        if (!(fs->features & FS_HAS_NO_OTHER_CLIENT)) /* a clone stamps by the host's clock */
            clock_stamped(&cache->source_clock, &out->attr, start);
        hint_name(cache, fs_handle_hash(dir), name, out);
        cached_file_path(file);
        look_validate(&look, file, &out->attr);
        file->object->unsynced = true;
    }
    look_end(cache, &look);
    return result;
}

/* If the source does not take its writes, the file stays open below for the log to try again. */
static int cache_close(struct fs *fs, struct fs_file *file)
{
    struct object *object = file->object;

    file->ahead_to = 0;
    coro_group_wait(&file->readahead, "readahead");
    int result = (file->access & FS_WRITE) || object->losses ? cache_flush(fs, file) : 0;
    if (!file->records) {
        int closed = cached_file_free(file);
        return result ?: closed;
    }
    file->stranded = true;
    object->stranded++;
    return result ?: -EIO;
}

static void cache_forget(struct fs *fs, const struct fs_handle *handle)
{
    struct object *object = cache_of(fs)->log ? cached_find(cache_of(fs), handle) : NULL;
    if (object && object->stranded)
        object->forgets++;
    else
        NEXT(fs, forget, handle);
}

static int cache_getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                         struct fs_file *file, struct fs_attr *out)
{
    struct cache *cache = cache_of(fs);
    struct look look;

    look_begin(cache, &look);
    int result = NEXT(fs, getattr, cred, handle, file ? file->below : NULL, out);
    if (result == 0)
        look_saw(cache, &look, cached_find(cache, handle), out);
    look_end(cache, &look);
    return result;
}

static int cache_lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                        const char *name, struct fs_entry *out)
{
    struct cache *cache = cache_of(fs);
    struct look look;

    look_begin(cache, &look);
    int result = NEXT(fs, lookup, cred, dir, name, out);
    if (result == 0) {
        look_saw(cache, &look, cached_find(cache, &out->handle), &out->attr);
        hint_name(cache, fs_handle_hash(dir), name, out);
    }
    look_end(cache, &look);
    return result;
}

static int cache_root(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out)
{
    int result = NEXT(fs, root, cred, out);
    if (result == 0) {
        clock_saw(&cache_of(fs)->source_clock, &out->attr);
        hint_name(cache_of(fs), 0, "", out);
    }
    return result;
}

static int cache_make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                      const char *name, const struct fs_new *what, struct fs_entry *out)
{
    int result = NEXT(fs, make, cred, dir, name, what, out);
    if (result == 0)
        hint_name(cache_of(fs), fs_handle_hash(dir), name, out);
    return result;
}

static int cache_opendir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                         struct fs_file **out)
{
    struct fs_file *below;
    int result = NEXT(fs, opendir, cred, handle, &below);
    if (result == 0) {
        *out = must_calloc(1, sizeof(**out));
        **out = (struct fs_file){.below = below, .directory = fs_handle_hash(handle)};
    }
    return result;
}

static void cache_closedir(struct fs *fs, struct fs_file *dir)
{
    NEXT(fs, closedir, dir->below);
    free(dir);
}

static int cache_fsyncdir(struct fs *fs, struct fs_file *dir)
{
    return NEXT(fs, fsyncdir, dir->below);
}

struct relay {
    struct fs_listing listing, *above;
    struct cache *cache;
    struct look look;
    uint64_t directory;
};

static bool relay_entry(struct fs_listing *listing, const struct fs_dirent *dirent)
{
    struct relay *relay = container_of(listing, struct relay, listing);
    struct fs_dirent copy = *dirent;
    struct fs_entry entry;

    if (dirent->entry) {
        entry = *dirent->entry;
        copy.entry = &entry;
        look_saw(relay->cache, &relay->look, cached_find(relay->cache, &entry.handle), &entry.attr);
        hint_name(relay->cache, relay->directory, dirent->name, &entry);
    }
    return relay->above->emit(relay->above, &copy);
}

static int cache_readdir(struct fs *fs, struct fs_file *dir, struct fs_listing *listing)
{
    struct relay relay = {*listing, listing, cache_of(fs), .directory = dir->directory};

    relay.listing.emit = relay_entry;
    look_begin(relay.cache, &relay.look);
    int result = NEXT(fs, readdir, dir->below, &relay.listing);
    look_end(relay.cache, &relay.look);
    listing->at_end = relay.listing.at_end;
    return result;
}

/* Programs commit by changing a name, so what they wrote before must reach the source first. */
static YIELDS int rename_begin(struct cache *cache)
{
    cache->renames++;
    return cache_drain(cache, NULL);
}

static int rename_end(struct cache *cache, int result)
{
    cache->renames--;
    cache->last_rename = ++cache->clock;
    return result;
}

static int cache_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      const struct fs_handle *dir, const char *name, struct fs_attr *out)
{
    struct cache *cache = cache_of(fs);
    struct look look;

    look_begin(cache, &look);
    int result = rename_begin(cache) ?: NEXT(fs, link, cred, handle, dir, name, out);
    if (result == 0)
        look_saw(cache, &look, cached_find(cache, handle), out);
    look_end(cache, &look);
    return rename_end(cache, result);
}

static int cache_unlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                        const char *name)
{
    struct cache *cache = cache_of(fs);
    return rename_end(cache, rename_begin(cache) ?: NEXT(fs, unlink, cred, dir, name));
}

static int cache_rename(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                        const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                        unsigned flags)
{
    struct cache *cache = cache_of(fs);
    int result =
        rename_begin(cache) ?: NEXT(fs, rename, cred, from_dir, from_name, to_dir, to_name, flags);
    if (result == 0)
        hint_rename(cache, from_dir, from_name, to_dir, to_name);
    return rename_end(cache, result);
}

/* Either change moves the file's ctime. */
static YIELDS int change_xattr(struct fs *fs, const struct fs_cred *cred,
                               const struct fs_handle *handle, const char *name, bool removes,
                               const void *value, size_t size, int flags)
{
    struct cache *cache = cache_of(fs);
    struct object *object = cached_get(cache, handle);

    int result = direct_begin(cache, object, false);
    if (result == 0) {
        result = removes ? NEXT(fs, removexattr, cred, handle, name)
                         : NEXT(fs, setxattr, cred, handle, name, value, size, flags);
        object->unsynced = true;
        direct_end(cache, object);
    }
    cached_put(cache, object);
    return result;
}

static int cache_setxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                          const char *name, const void *value, size_t size, int flags)
{
    return change_xattr(fs, cred, handle, name, false, value, size, flags);
}

static int cache_removexattr(struct fs *fs, const struct fs_cred *cred,
                             const struct fs_handle *handle, const char *name)
{
    return change_xattr(fs, cred, handle, name, true, NULL, 0, 0);
}

static int64_t cache_seek(struct fs *fs, struct fs_file *file, uint64_t offset, int whence)
{
    return cache_drain(file->cache, file->object) ?: NEXT(fs, seek, file->below, offset, whence);
}

static YIELDS void validate_again(struct fs_file *file)
{
    struct cache *cache = file->cache;
    struct object *object = file->object;
    struct fs_attr attr;
    struct look look;

    if (cache->options.exclusive || object->content.fixed)
        return;
    look_begin(cache, &look);
    if (BELOW(cache, getattr, &file->cred, &object->handle, file->below, &attr) == 0) {
        look_validate(&look, file, &attr);
    } else {
        stream_leave(object->stream);
        object->stream = NULL;
    }
    look_end(cache, &look);
}

/* A lock is released even if the drain fails, or nothing could ever release it. */
static int cache_lock(struct fs *fs, struct fs_file *file, const struct fs_lock *lock)
{
    uint64_t errors = file->cache->health->errors;

    int drained = cache_drain(file->cache, file->object);
    if (drained < 0 && lock->type != F_UNLCK)
        return drained;
    int result = NEXT(fs, lock, file->below, lock);
    if (result == 0 && lock->type != F_UNLCK) {
        file->errors_seen = file->has_locked ? file->errors_seen : errors;
        file->has_locked = true;
        validate_again(file);
    }
    return result ?: drained;
}

static int cache_test_lock(struct fs *fs, struct fs_file *file, struct fs_lock *lock)
{
    return NEXT(fs, test_lock, file->below, lock);
}

static void cache_content(struct fs *fs, const struct fs_handle *handle, struct fs_file *file,
                          struct fs_content *out)
{
    fs_content(layer_next(fs), handle, file->below, out);
}

/* A logged write is safe, once the layer below has made safe what went around the log. */
static bool cache_defers(struct fs *fs, struct fs_file *file)
{
    const struct object *object = file->object;
    return (object->unsynced || object->direct || file->losses_seen != object->losses) &&
           fs_defers(layer_next(fs), file->below);
}

static int cache_hold(struct fs *fs)
{
    struct cache *cache = cache_of(fs);

    cache->holds++;
    if (cache->log)
        log_await_appends(cache->log);
    int result = cache_drain(cache, NULL) ?: fs_hold(layer_next(fs));
    cache->holds -= result < 0;
    return result;
}

static void cache_release(struct fs *fs)
{
    fs_release(layer_next(fs));
    cache_of(fs)->holds--;
}

static void cache_abandon(struct fs *fs)
{
    if (cache_of(fs)->log)
        log_abandon(cache_of(fs)->log);
    NEXT(fs, abandon);
}

static YIELDS void stop_writing_back(struct cache *cache)
{
    if (cache->log && log_close(cache->log))
        fs_note_log(cache->layer.next, false);
    cache->log = NULL;
    hints_free(cache->hints);
    cache->hints = NULL;
}

static YIELDS struct fs *remove_layer(struct cache *cache)
{
    struct fs *next = cache->layer.next;
    vault_remove_hook(&cache->hook);
    stop_writing_back(cache);
    pieces_disown(cache->store, &cache->health->cache.deduplicated_bytes);
    hash_clear(&cache->objects, NULL);
    free(cache->losses.fileids);
    free(cache);
    return next;
}

static void cache_destroy(struct fs *fs)
{
    struct fs *next = remove_layer(cache_of(fs));
    next->ops->destroy(next);
}

static void resumed(struct vault_hook *hook)
{
    struct cache *cache = container_of(hook, struct cache, hook);

    cache->resuming = false;
    log_forget_inherited_losses(cache->log);
}

static const struct fs_ops ops = {
    .destroy = cache_destroy,
    .abandon = cache_abandon,
    .root = cache_root,
    .lookup = cache_lookup,
    .forget = cache_forget,
    .getattr = cache_getattr,
    .setattr = cache_setattr,
    .make = cache_make,
    .create = cache_create,
    .link = cache_link,
    .unlink = cache_unlink,
    .rename = cache_rename,
    .open = cache_open,
    .close = cache_close,
    .read = cache_read,
    .write = cache_write,
    .flush = cache_flush,
    .fsync = cache_fsync,
    .syncfs = cache_syncfs,
    .fallocate = cache_fallocate,
    .seek = cache_seek,
    .copy = cache_copy,
    .opendir = cache_opendir,
    .closedir = cache_closedir,
    .readdir = cache_readdir,
    .fsyncdir = cache_fsyncdir,
    .lock = cache_lock,
    .test_lock = cache_test_lock,
    .setxattr = cache_setxattr,
    .removexattr = cache_removexattr,
    .content = cache_content,
    .defers = cache_defers,
    .hold = cache_hold,
    .release = cache_release,
};

int cache_layer(struct fs **fs, const struct cache_options *options,
                const struct cache_source *source, struct health *health, struct error *error)
{
    struct cache *cache = must_calloc(1, sizeof(*cache));
    const char *domain = options->domain ?: "";
    bool writes_back = options->mode == CACHE_WRITE_BACK && !source->readonly;

    layer_init(&cache->layer, *fs, &ops, LAYER_PASSES_QUESTIONS | LAYER_PASSES_CHANGES);
    cache->store = options->store;
    cache->health = health;
    cache->options = *options;
    cache->vault = source->vault;
    cache->resuming =
        writes_back && vault_lasts(cache->vault) && vault_in(cache->vault, VAULT_RESUMING);
    cache->hook.resumed = resumed;
    if (cache->resuming)
        vault_add_hook(cache->vault, &cache->hook);
    cache->has_ctime = !((*fs)->features & FS_LACKS_POSIX_TIMES);
    list_init(&cache->looks);
    list_init(&cache->departed);
    store_name(cache->store, domain, strlen(domain), "", 0, cache->domain);
    store_name(cache->store, domain, strlen(domain), source->server, strlen(source->server),
               cache->origin);

    int result =
        writes_back && store_is_unreadable(cache->store)
            ? error_set(error, -EIO,
                        "the cache cannot be read, and may hold writes that the source has "
                        "not received; repair it, or go on without them with "
                        "--cache-mode write-through")
            : log_open(cache, source, error);
    if (result < 0) {
        cache_destroy(&cache->layer.fs);
        return result;
    }
    cache->layer.fs.features |= writes_back ? FS_DEFERS_WRITES : 0;
    if (writes_back) {
        cache->hints = hints_new();
        fs_note_log(cache->layer.next, true);
    } else {
        stop_writing_back(cache);
    }
    *fs = options->mode == CACHE_OFF ? remove_layer(cache) : &cache->layer.fs;
    return 0;
}
