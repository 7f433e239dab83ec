#include "trace/summary.h"

#include "core/hash.h"
#include "trace/numbers.h"

#include <stdlib.h>

#define BLOCKS_MAX 2000000
#define SAMPLE_STEP 16
#define SIZE_CLASSES 25 /* powers of two up to TRACE_IO_MAX */
#define RECENT_ENDS 65536
#define RECENT_TURNS 64 /* of one stream; with more, random I/O would often land on an old end */

enum {
    READS,
    WRITES
};

struct transfers {
    uint64_t count, bytes, sequential;
    uint64_t by_size[SIZE_CLASSES];
    uint64_t blocks; /* different ones, in the sample */
};

struct client {
    json_t *address, *host_name;
    uint64_t operations, bytes[2];
};

struct summary {
    uint64_t first, last, total, dropped, without_result;
    uint64_t counts[TRACE_OPS], failures[TRACE_OPS];
    struct histogram *latency[TRACE_OPS];
    struct transfers transfers[2];
    ARRAY_OF(struct client) clients;
    struct map files;

    /* A stream is one client's reads, or writes, of one file. Both tables are by hash. */
    uint64_t turns[RECENT_ENDS]; /* how many transfers each stream has made */
    struct end {
        uint64_t key, turn;
    } ends[RECENT_ENDS];

    uint64_t sample; /* one block in this many is tracked */
    struct lru lru;
    uint64_t read_bytes, hit_bytes[LRU_SIZES_MAX + 1], repeated_bytes; /* in the sample */
};

static struct client *client_of(struct summary *summary, uint64_t number)
{
    while (summary->clients.count <= number)
        array_add(&summary->clients);
    return &summary->clients.at[number];
}

/* The sample is by a fixed hash, so that the same trace always gives the same figures. */
static void use_blocks(struct summary *summary, const struct trace_event *event, uint64_t bytes,
                       int kind)
{
    for (uint64_t at = event->offset, size; bytes; at += size, bytes -= size) {
        uint64_t number = at / SUMMARY_BLOCK;
        uint64_t key = hash_stable(&number, sizeof(number), event->object);
        size = MIN(bytes, SUMMARY_BLOCK - at % SUMMARY_BLOCK);
        if (key % summary->sample)
            continue;

        struct lru_block *block;
        size_t level = lru_use(&summary->lru, key, &block);
        if (kind == READS) {
            summary->read_bytes += size;
            summary->hit_bytes[level] += size;
            summary->repeated_bytes += block->marks ? size : 0;
        }
        summary->transfers[kind].blocks += !(block->marks >> kind & 1);
        block->marks |= 1 << kind;
    }
}

static bool goes_on(struct summary *summary, const struct trace_event *event, uint64_t bytes,
                    int kind)
{
    uint64_t parts[] = {event->client, event->object, kind};
    uint64_t stream = hash_stable(parts, sizeof(parts), 0);
    uint64_t start = hash_stable(&stream, sizeof(stream), event->offset);
    uint64_t end = hash_stable(&stream, sizeof(stream), event->offset + bytes);
    uint64_t turn = summary->turns[stream % RECENT_ENDS]++;
    struct end *last = &summary->ends[start % RECENT_ENDS];

    bool follows = last->key == start && turn - last->turn <= RECENT_TURNS;
    if (follows)
        last->key = 0;
    summary->ends[end % RECENT_ENDS] = (struct end){end, turn};
    return follows || !event->offset;
}

static void note_transfer(struct summary *summary, const struct trace_event *event, int kind)
{
    struct transfers *transfers = &summary->transfers[kind];
    uint64_t bytes = trace_bytes_moved(event);
    if (!bytes)
        return;

    transfers->sequential += goes_on(summary, event, bytes, kind);
    transfers->count++;
    transfers->bytes += bytes;
    transfers->by_size[bytes <= 512 ? 9 : 64 - __builtin_clzll(bytes - 1)]++;
    client_of(summary, event->client)->bytes[kind] += bytes;
    *map_at(&summary->files, event->object) = 1;
    use_blocks(summary, event, bytes, kind);
}

static void note(struct summary *summary, const struct trace_event *event)
{
    struct client *client = client_of(summary, event->client);
    enum trace_action action = trace_op_action(event->op);

    if (event->op == TRACE_DROPPED)
        summary->dropped += event->count;
    if (event->op == TRACE_CLIENT && !client->address) {
        client->address = json_name(event->name);
        client->host_name = json_name(event->name2);
    }
    if (event->op < TRACE_FIRST_OP)
        return;

    summary->first = summary->total++ ? MIN(summary->first, event->start) : event->start;
    summary->last = MAX(summary->last, event->start + event->latency);
    summary->counts[event->op]++;
    summary->failures[event->op] += event->error != 0;
    summary->without_result += (event->flags & TRACE_NO_RESULT) != 0;
    client->operations++;
    if (!(event->flags & (TRACE_NO_RESULT | TRACE_NOT_RUN | TRACE_RIDER)))
        histogram_note(&summary->latency[event->op], event->latency);
    if (action == ACTION_READ || action == ACTION_WRITE)
        note_transfer(summary, event, action == ACTION_READ ? READS : WRITES);
}

static json_t *describe_transfers(const struct summary *summary, int kind)
{
    const struct transfers *transfers = &summary->transfers[kind];
    json_t *sizes = json_array();

    for (unsigned i = 0; i < SIZE_CLASSES; i++) {
        if (transfers->by_size[i])
            json_array_append_new(sizes, json_pack("{so so}", "up_to", json_count(1ULL << i),
                                                   "count", json_count(transfers->by_size[i])));
    }
    return json_pack("{so so so so so}", "count", json_count(transfers->count), "bytes",
                     json_count(transfers->bytes), "sequential_share",
                     json_share(transfers->sequential, transfers->count), "working_set_bytes",
                     json_count(transfers->blocks * summary->sample * SUMMARY_BLOCK), "sizes",
                     sizes);
}

/* Sizes that nobody asked for end with the first that holds everything. */
static json_t *describe_caches(const struct summary *summary, const uint64_t *sizes, bool asked)
{
    json_t *caches = json_array();
    uint64_t hits = 0;

    for (size_t i = 0; i < summary->lru.sizes; i++) {
        hits += summary->hit_bytes[i];
        json_array_append_new(caches, json_pack("{so so}", "size", json_count(sizes[i]), "hit_rate",
                                                json_share(hits, summary->read_bytes)));
        if (!asked && i >= 2 && summary->lru.capacity[i] >= summary->lru.numbers.count)
            break;
    }
    return caches;
}

static json_t *describe_clients(const struct summary *summary)
{
    json_t *clients = json_array();
    for (size_t i = 0; i < summary->clients.count; i++) {
        const struct client *client = &summary->clients.at[i];
        if (client->operations)
            json_array_append_new(
                clients, json_pack("{sO? sO? so so so}", "address", client->address, "host_name",
                                   client->host_name, "total", json_count(client->operations),
                                   "read_bytes", json_count(client->bytes[READS]), "write_bytes",
                                   json_count(client->bytes[WRITES])));
    }
    return clients;
}

static json_t *describe(const struct summary *summary, uint32_t kind, json_t *caches)
{
    const struct transfers *reads = &summary->transfers[READS],
                           *writes = &summary->transfers[WRITES];
    json_t *counts = json_object(), *failures = json_object(), *latency = json_object();

    for (unsigned op = TRACE_FIRST_OP; op < TRACE_OPS; op++) {
        if (summary->counts[op] || op == TRACE_READ || op == TRACE_WRITE)
            json_object_set_new(counts, trace_op_name(op), json_count(summary->counts[op]));
        if (summary->failures[op])
            json_object_set_new(failures, trace_op_name(op), json_count(summary->failures[op]));
        if (summary->latency[op])
            json_object_set_new(latency, trace_op_name(op),
                                json_microseconds(summary->latency[op]));
    }
    /* clang-format off */
    return json_pack("{si ss sb so so so so so so so so so so so so so so so so so}",
        "schema", 1,
        "origin", kind & TRACE_IMPORTED ? "imported" : "recorded",
        "anonymous", (kind & TRACE_ANONYMOUS) != 0,
        "seconds", json_share(summary->last - summary->first, SECOND),
        "total", json_count(summary->total),
        "dropped", json_count(summary->dropped),
        "without_result", json_count(summary->without_result),
        "operations", counts,
        "errors", failures,
        "latency_us", latency,
        "reads", describe_transfers(summary, READS),
        "writes", describe_transfers(summary, WRITES),
        "read_share", json_share(reads->count, reads->count + writes->count),
        "read_share_of_bytes", json_share(reads->bytes, reads->bytes + writes->bytes),
        "files", json_count(summary->files.count),
        "working_set_bytes", json_count(summary->lru.numbers.count * summary->sample * SUMMARY_BLOCK),
        "sample", json_count(summary->sample),
        "caches", caches,
        "best_hit_rate", json_share(summary->repeated_bytes, summary->read_bytes),
        "clients", describe_clients(summary));
    /* clang-format on */
}

static void summary_free(struct summary *summary)
{
    for (size_t i = 0; i < summary->clients.count; i++) {
        json_decref(summary->clients.at[i].address);
        json_decref(summary->clients.at[i].host_name);
    }
    for (unsigned op = 0; op < TRACE_OPS; op++)
        free(summary->latency[op]);
    free(summary->clients.at);
    map_free(&summary->files);
    lru_free(&summary->lru);
    free(summary);
}

static int by_size(const void *a, const void *b)
{
    const uint64_t *first = a, *second = b;
    return (*first > *second) - (*first < *second);
}

json_t *trace_summarize(struct trace_reader *reader, const struct summary_options *options,
                        struct error *error)
{
    struct summary_options chosen = *options;
    struct trace_event event;
    json_t *report = NULL;
    int result = 0;

    for (uint64_t size = 16 * MIB; !options->cache_count && size <= 4 * MIB * MIB; size *= 4)
        chosen.cache_sizes[chosen.cache_count++] = size;
    qsort(chosen.cache_sizes, chosen.cache_count, sizeof(uint64_t), by_size);

    for (uint64_t sample = 1; !report && result >= 0; sample *= SAMPLE_STEP) {
        struct summary *summary = must_calloc(1, sizeof(*summary));
        summary->sample = sample;
        summary->lru.sizes = chosen.cache_count;
        for (size_t i = 0; i < chosen.cache_count; i++)
            summary->lru.capacity[i] = chosen.cache_sizes[i] / SUMMARY_BLOCK / sample;
        lru_start(&summary->lru);

        while ((result = trace_read(reader, &event, error)) > 0 &&
               summary->lru.numbers.count <= (options->blocks_max ?: BLOCKS_MAX))
            note(summary, &event);
        if (result == 0)
            report = describe(summary, reader->header.kind,
                              describe_caches(summary, chosen.cache_sizes, options->cache_count));
        else if (result > 0)
            result = trace_rewind(reader, error);
        summary_free(summary);
    }
    return report;
}
