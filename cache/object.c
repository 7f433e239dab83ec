/*
 * Which stream holds a file's data.
 *
 * A file that the share has not written has the stream of the version that the source last showed.
 * Timestamps tick, though, and a second change within one tick leaves the version as it is. So data
 * read in that tick goes in a doubtful stream, which the next open or lock throws away.
 *
 * The share's own writes change the version too, and no reply tells them from another client's. So
 * a written stream is good until the next open or lock as well, unless the share is exclusive.
 *
 * So is every stream from a server whose ctime may be a copy of mtime, as Samba's is, until some
 * file shows otherwise. There a rewrite that puts the mtime back leaves no trace.
 */
#include "cache/internal.h"
#include "core/timer.h"

#include <stdlib.h>
#include <string.h>

#define OPEN_DELAY_MAX (50 * MILLISECOND)

struct object *cached_find(struct cache *cache, const struct fs_handle *handle)
{
    hash_for_each_match (link, &cache->objects, fs_handle_hash(handle)) {
        struct object *object = container_of(link, struct object, link);
        if (fs_handle_equal(&object->handle, handle))
            return object;
    }
    return NULL;
}

struct object *cached_get(struct cache *cache, const struct fs_handle *handle)
{
    struct object *object = cached_find(cache, handle);
    if (!object) {
        object = must_calloc(1, sizeof(*object));
        object->handle = *handle;
        object->id = ++cache->clock;
        list_init(&object->departure);
        list_init(&object->writes);
        list_init(&object->news);
        hash_insert(&cache->objects, &object->link, fs_handle_hash(handle));
    }
    list_remove(&object->departure);
    object->users++;
    return object;
}

static bool a_look_predates(struct cache *cache, const struct object *object)
{
    const struct look *oldest = list_first(&cache->looks, struct look, link);
    return object->logged_end && oldest && oldest->start < object->last_change;
}

static void object_free(struct cache *cache, struct object *object)
{
    list_remove(&object->departure);
    hash_remove(&cache->objects, &object->link);
    free(object);
}

void cached_put(struct cache *cache, struct object *object)
{
    if (!object->opens) {
        stream_leave(object->stream);
        object->stream = NULL;
        object->written = false;
    }
    if (--object->users)
        return;
    if (a_look_predates(cache, object))
        list_append(&cache->departed, &object->departure);
    else
        object_free(cache, object);
}

void look_begin(struct cache *cache, struct look *look)
{
    look->start = ++cache->clock;
    list_append(&cache->looks, &look->link);
}

void look_end(struct cache *cache, struct look *look)
{
    list_remove(&look->link);
    list_for_each_safe (struct object, object, &cache->departed, departure) {
        if (a_look_predates(cache, object))
            break;
        object_free(cache, object);
    }
}

static uint64_t attr_data_version(const struct fs_attr *attr)
{
    uint64_t parts[] = {attr->size, attr->mtime.tv_sec, attr->mtime.tv_nsec};
    return hash_stable(parts, sizeof(parts), 0);
}

static uint64_t attr_version(const struct fs_attr *attr)
{
    uint64_t parts[] = {attr->change, attr->ctime.tv_sec, attr->ctime.tv_nsec};
    return hash_stable(parts, sizeof(parts), attr_data_version(attr));
}

struct base base_of(const struct fs_attr *attr)
{
    return (struct base){attr->fileid, attr->size, attr_version(attr), attr_data_version(attr),
                         !attr->nlink};
}

static void learn_of_ctime(struct cache *cache, const struct fs_attr *attr)
{
    cache->has_ctime |=
        attr->ctime.tv_sec != attr->mtime.tv_sec || attr->ctime.tv_nsec != attr->mtime.tv_nsec;
}

/* How long a version must have been known here before no change can hide behind it. */
static uint64_t probation_for(const struct cache *cache, const struct fs_attr *attr)
{
    return cache->options.exclusive || clock_proves_old(&cache->source_clock, attr)
               ? 0
               : clock_tick(attr);
}

void cached_discard(struct cache *cache, struct object *object)
{
    if (!object->stream)
        return;
    stream_leave(object->stream);
    object->stream = stream_new(cache->store, &object->name, object, cache->options.exclusive);
    object->doubtful = true;
}

static void follow_version(struct cache *cache, struct object *object, const struct fs_attr *attr,
                           bool current)
{
    bool fixed = object->content.fixed;
    struct stream *old = object->stream;

    object->version = fixed ? 0 : attr_version(attr);
    bool trusted = fixed || (current && (cache->has_ctime || cache->options.exclusive));
    object->stream = trusted ? stream_find(cache->store, &object->name, object->version,
                                           fixed ? 0 : probation_for(cache, attr))
                             : NULL;
    object->doubtful = !object->stream;
    if (!object->stream)
        object->stream = stream_new(cache->store, &object->name, object, cache->options.exclusive);
    stream_leave(old);

    /* Too large a size costs a second read. Too small a one would cut reads short. */
    object->size = current ? attr->size : MAX(object->size, attr->size);
    object->written = object->changing || object->dirty;
    if (current) {
        object->logged_end = MIN(object->logged_end, attr->size);
        object->reach = 0;
    }
    object->last_change = ++cache->clock;
}

static bool is_outdated(const struct cache *cache, const struct object *object,
                        const struct fs_attr *attr, bool current, bool strict)
{
    if (object->content.fixed)
        return false;
    if (attr->size > MAX(object->size, object->reach) || (current && attr->size != object->size))
        return true;
    if (object->written)
        return strict && !cache->options.exclusive;
    return (attr_version(attr) != object->version && (current || strict)) ||
           (strict && object->doubtful);
}

static void add_logged_writes(const struct object *object, struct fs_attr *attr)
{
    attr->size = MAX(attr->size, object->logged_end);
    if (!object->dirty)
        return;
    attr->mtime = attr->ctime = object->logged_time;
    attr->change += object->last_serial * 0x9e3779b97f4a7c15;
    attr->used = attr->used ?: BLOCK; /* tar takes a file without blocks for one hole */
}

static void observe(struct cache *cache, const struct look *look, struct object *object,
                    struct fs_attr *attr, bool strict)
{
    bool current =
        !object->changing && !object->direct && !object->dirty && object->last_change < look->start;

    if (current && !(cache->log && object->unsynced && !object->base_seen)) {
        object->base = base_of(attr);
        object->base_seen = look->start;
    }
    if (object->stream ? is_outdated(cache, object, attr, current, strict)
                       : strict && object->content.size)
        follow_version(cache, object, attr, current);
    if (!current)
        add_logged_writes(object, attr);
}

void look_saw(struct cache *cache, const struct look *look, struct object *object,
              struct fs_attr *attr)
{
    clock_saw(&cache->source_clock, attr);
    if (object)
        observe(cache, look, object, attr, false);
}

/* What an exclusive share has on record is not good enough for one that is not. */
static void name_content(const struct cache *cache, const struct fs_content *content,
                         struct stream_name *out)
{
    uint8_t prefix[FILE_NAME_SIZE + 1];

    memcpy(prefix, cache->origin, FILE_NAME_SIZE);
    prefix[FILE_NAME_SIZE] = content->fixed ? 2 : cache->options.exclusive;
    store_name(cache->store, prefix, sizeof(prefix), content->bytes, content->size, out->file);
    memcpy(out->domain, cache->domain, FILE_NAME_SIZE);
}

/* Returns whether the name has changed. */
static bool learn_content(struct fs_file *file)
{
    struct cache *cache = file->cache;
    struct object *object = file->object;
    struct fs_content content, *known = &object->content;

    fs_content(cache->layer.next, &object->handle, file->below, &content);
    if (content.size == known->size && content.fixed == known->fixed &&
        !memcmp(content.bytes, known->bytes, content.size))
        return false;
    *known = content;
    name_content(cache, &content, &object->name);
    return true;
}

/*
 * The newest file that the share has seen looks old, and yet nothing proves it. Waiting out one
 * short tick does, for it and for all older files, and costs less than fetching it twice.
 */
static YIELDS void await_trust(struct fs_file *file, const struct fs_attr *attr)
{
    struct cache *cache = file->cache;
    const struct object *object = file->object;
    uint64_t probation = probation_for(cache, attr);
    struct fs_content content;
    struct stream_name name;

    if (!probation || !attr->size || !(file->access & FS_READ) || !cache->has_ctime ||
        object->stream)
        return;
    if (!(file->access & FS_KEEP) &&
        (probation > OPEN_DELAY_MAX || !clock_guesses_old(&cache->source_clock, attr)))
        return;
    fs_content(cache->layer.next, &object->handle, file->below, &content);
    if (!content.size || content.fixed)
        return;
    name_content(cache, &content, &name);
    uint64_t left = stream_probation_left(cache->store, &name, attr_version(attr), probation);
    if (left)
        coro_sleep(left, "the source's clock to tick");
}

void look_validate(const struct look *look, struct fs_file *file, struct fs_attr *attr)
{
    struct object *object = file->object;

    clock_saw(&file->cache->source_clock, attr);
    learn_of_ctime(file->cache, attr);
    await_trust(file, attr);
    if (learn_content(file)) {
        stream_leave(object->stream);
        object->stream = NULL;
    }
    observe(file->cache, look, object, attr, true);
}

void cached_rekey(struct fs_file *file)
{
    struct object *object = file->object;
    if (!learn_content(file))
        return;
    cached_discard(file->cache, object);
    if (!object->content.size) {
        stream_leave(object->stream);
        object->stream = NULL;
    }
}

void cached_change_begin(struct cache *cache, struct object *object, uint64_t reach)
{
    object->changing++;
    object->reach = MAX(object->reach, reach);
    if (object->stream && !object->written) {
        if (object->content.fixed ||
            !stream_take(object->stream, object, cache->options.exclusive, &object->ticket))
            cached_discard(cache, object);
        object->written = true;
    }
    uint64_t ticket = object->ticket;
    if (ticket)
        store_await(cache->store, ticket);
    if (object->ticket == ticket)
        object->ticket = 0;
}

void cached_change_end(struct cache *cache, struct object *object)
{
    object->changing--;
    object->last_change = ++cache->clock;
}

void cached_adopt(struct fs_file *file)
{
    struct cache *cache = file->cache;
    struct object *object = file->object;
    struct fs_attr attr;

    if (!cache->options.exclusive || !object->written || object->writers || object->content.fixed)
        return;
    uint64_t start = ++cache->clock;
    if (BELOW(cache, getattr, &file->cred, &object->handle, file->below, &attr) < 0 ||
        !object->stream || !object->written || object->changing || object->direct ||
        object->dirty || object->last_change > start || attr.size != object->size)
        return;
    object->version = attr_version(&attr);
    object->written = object->doubtful = false;
    object->last_change = ++cache->clock;
    stream_record(object->stream, object->version);
}
