/* Streams, and the records that lead from a file's version to one. */
#include "cache/store/internal.h"

#include <stdlib.h>
#include <string.h>

/* The newer interface allocates for each digest, and reads files when it is first used. */
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>

static void digest_of(const struct store *store, const void *one, size_t one_size,
                      const void *another, size_t another_size, uint8_t *out, size_t out_size)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    uint64_t length = one_size;
    SHA256_CTX context;

    SHA256_Init(&context);
    SHA256_Update(&context, store->secret, sizeof(store->secret));
    SHA256_Update(&context, &length, sizeof(length));
    SHA256_Update(&context, one, one_size);
    SHA256_Update(&context, another, another_size);
    SHA256_Final(digest, &context);
    memcpy(out, digest, out_size);
}

void store_name(const struct store *store, const void *one, size_t one_size, const void *another,
                size_t another_size, uint8_t out[FILE_NAME_SIZE])
{
    digest_of(store, one, one_size, another, another_size, out, FILE_NAME_SIZE);
}

void store_digest(const struct store *store, const uint8_t domain[FILE_NAME_SIZE], const void *data,
                  size_t size, uint8_t *out, size_t out_size)
{
    digest_of(store, domain, FILE_NAME_SIZE, data, size, out, out_size);
}

static struct stream *in_use(struct store *store, uint64_t id)
{
    struct hash_link *link = hash_find(&store->streams, id, NULL);
    return link ? container_of(link, struct stream, link) : NULL;
}

static struct stream *make(struct store *store, const struct stream_name *name, uint64_t id)
{
    struct stream *stream = must_calloc(1, sizeof(*stream));
    *stream = (struct stream){.store = store, .name = *name, .id = id};
    hash_insert(&store->streams, &stream->link, id);
    return stream;
}

static void displace(struct store *store, struct file_record *record, uint64_t version)
{
    struct stream *old = record->too_new ? NULL : in_use(store, record->stream);
    if (old)
        old->on_record = false;
    record->version = version;
    record->too_new = false;
}

static struct file_record *sight(struct store *store, const struct stream_name *name,
                                 uint64_t version)
{
    struct file_record *record = index_file(&store->index, name->file, true);

    if (!record->stream || record->version != version) {
        displace(store, record, version);
        record->too_new = true;
        record->stream = now_ns();
    }
    return record;
}

static uint64_t probation_left(const struct file_record *record, uint64_t probation)
{
    uint64_t known_for = now_ns() - record->stream;
    return record->too_new ? probation - MIN(known_for, probation) : 0;
}

uint64_t stream_probation_left(struct store *store, const struct stream_name *name,
                               uint64_t version, uint64_t probation)
{
    store_lock(store);
    uint64_t left = store->failed ? 0 : probation_left(sight(store, name, version), probation);
    store_unlock(store);
    return left;
}

static struct stream *find(struct store *store, const struct stream_name *name, uint64_t version,
                           uint64_t probation)
{
    struct file_record *record = sight(store, name, version);
    bool known = !record->too_new;

    if (probation_left(record, probation))
        return NULL;
    if (!known) {
        record->too_new = false;
        record->stream = store->totals.next_stream++;
    }
    struct stream *stream = in_use(store, record->stream);
    if (!stream) {
        stream = make(store, name, record->stream);
        stream->version = version;
        stream->on_record = stream->lasting = true;
        stream->has_data = stream->journalled = known;
    }
    stream->users++;
    return stream;
}

struct stream *stream_find(struct store *store, const struct stream_name *name, uint64_t version,
                           uint64_t probation)
{
    store_lock(store);
    struct stream *stream = store->failed ? NULL : find(store, name, version, probation);
    store_unlock(store);
    return stream;
}

struct stream *stream_new(struct store *store, const struct stream_name *name, const void *owner,
                          bool lasting)
{
    store_lock(store);
    struct stream *stream = make(store, name, store->totals.next_stream++);
    stream->owner = owner;
    stream->lasting = lasting;
    stream->users = 1;
    store_unlock(store);
    if (stream->id >> (STREAM_BITS - 1))
        store_fail(store, "it has used up its numbers for file versions");
    return stream;
}

void stream_free_if_unused(struct stream *stream)
{
    if (stream->users || stream->pieces)
        return;
    hash_remove(&stream->store->streams, &stream->link);
    free(stream);
}

void stream_leave(struct stream *stream)
{
    if (!stream)
        return;
    struct store *store = stream->store;
    store_lock(store);
    stream->users--;
    stream_free_if_unused(stream);
    store_unlock(store);
}

static void withdraw(struct store *store, struct stream *stream, uint64_t *ticket)
{
    struct file_record *record = index_file(&store->index, stream->name.file, false);
    if (record && !record->too_new && record->stream == stream->id)
        record->stream = 0;
    if (stream->journalled) {
        store_journal_file(store, stream, 0);
        *ticket = store_journal_ticket(store);
    }
    stream->on_record = stream->journalled = false;
}

bool stream_take(struct stream *stream, const void *owner, bool lasting, uint64_t *ticket)
{
    struct store *store = stream->store;

    store_lock(store);
    if (!stream->owner && !store->failed) {
        withdraw(store, stream, ticket);
        stream->owner = owner;
        stream->lasting &= lasting;
    }
    bool taken = stream->owner == owner;
    store_unlock(store);
    return taken;
}

void stream_record(struct stream *stream, uint64_t version)
{
    struct store *store = stream->store;

    store_lock(store);
    if (stream->lasting && !store->failed) {
        struct file_record *record = index_file(&store->index, stream->name.file, true);
        displace(store, record, version);
        record->stream = stream->id;
        stream->version = version;
        stream->owner = NULL;
        stream->on_record = true;
        stream->noted_in = 0;
        stream->journalled = stream->has_data;
        if (stream->has_data)
            store_journal_file(store, stream, stream->id);
    }
    store_unlock(store);
}
