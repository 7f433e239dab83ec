/* What a store holds, byte for byte. docs/cache.md explains it. Numbers are little-endian. */
#pragma once

#include "core/fs.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the structures are stored as they are");

#define STORE_MAGIC "pvnfs cache\n"
#define STORE_VERSION 1

#define BLOCK ((size_t)4096)
#define CHUNK_BLOCKS 16
#define CHUNK (CHUNK_BLOCKS * BLOCK)
#define BLOCK_ALIGNED __attribute__((aligned(BLOCK)))

#define SEGMENT_BLOCKS_MIN 64
#define SEGMENT_BLOCKS_MAX 1024
#define SEGMENTS_MIN 16
#define SUPERBLOCK_COPY 32 /* the block that holds the second one */

#define FILE_NAME_SIZE 16
#define PRINT_SIZE 11
#define LOG_SHARE_MAX 256
#define LOG_SOURCE_MAX 3072
#define LOG_PATH_MAX 1024

/* Each of the next three fills a block, and starts with the checksum of the rest of it. */

struct superblock {
    uint64_t sum;
    char magic[16];
    uint32_t version;
    uint32_t segment_blocks;
    uint32_t segments;    /* counting the first, which holds only the superblocks */
    uint32_t began_blank; /* the device held only zeros */
    uint64_t salt;        /* of checksums */
    uint8_t secret[32];   /* of digests */
} BLOCK_ALIGNED;

/* As they stood when the block was written. */
struct totals {
    uint64_t written, admitted, logged; /* bytes, since the store was made */
    uint64_t day, written_today;        /* days since 1970, UTC */
    uint64_t next_stream;
};

enum segment_kind {
    SEGMENT_UNUSED,
    SEGMENT_CACHE,
    SEGMENT_LOG,
    SEGMENT_DRAINED, /* was part of a log; the cache may still refer to its data */
};

/* The last block of a segment, and again the first. Data grows up from there, and pages down. */
struct segment_header {
    uint64_t sum;
    uint32_t kind;
    uint32_t uses;
    uint64_t stamp;          /* random for each use */
    uint64_t sequence;       /* among all segments */
    uint64_t number;         /* among those of the cache, or of one log */
    uint64_t previous_pages; /* in the cache segment with the number before */
    struct totals totals;
    char share[LOG_SHARE_MAX], source[LOG_SOURCE_MAX]; /* of a log */
} BLOCK_ALIGNED;

#define PAGE_ROOM (BLOCK - 32 - sizeof(struct totals))

struct page {
    uint64_t sum;
    uint32_t size;        /* of the entries */
    uint32_t data_blocks; /* in use in the segment */
    uint64_t stable;      /* in a log: writes up to this serial had been flushed to the device */
    uint64_t done;        /* in a log: writes up to this serial are stable at the source */
    struct totals totals;
    uint8_t entries[PAGE_ROOM];
} BLOCK_ALIGNED;

_Static_assert(sizeof(struct page) == BLOCK && sizeof(struct segment_header) == BLOCK, "");

enum entry_kind {
    ENTRY_RESET = 1, /* forget every earlier entry of the cache's */
    ENTRY_DATA,
    ENTRY_MAP,
    ENTRY_FILE,
    ENTRY_LOG_FILE,
    ENTRY_LOG_WRITE,
};

struct entry {
    uint16_t kind, size;
};

/* What some blocks hold. Only `count` of the sums are stored. */
struct entry_data {
    struct entry head;
    uint32_t block, stamp; /* the low half of its segment's */
    uint8_t count, has_print, unused[3];
    uint8_t print[PRINT_SIZE]; /* of a whole chunk: a keyed digest of its domain and sums */
    uint32_t sums[CHUNK_BLOCKS];
};

/* Block i of the chunk, if `mask` has bit i, lies at base + i; or nowhere, unless `mapped`. */
struct entry_map {
    struct entry head;
    uint32_t chunk;
    uint64_t stream;
    uint32_t base, stamp;
    uint16_t mask, mapped;
    uint32_t unused;
};

/* The stream that holds a version of a file. Stream 0 withdraws it. */
struct entry_file {
    struct entry head;
    uint32_t unused;
    uint8_t name[FILE_NAME_SIZE];
    uint64_t version, stream;
};

enum log_file_flag {
    LOG_FILE_RENAMES = 1 << 0, /* the share's own changes of names may have moved its ctime */
    LOG_FILE_UNLINKED = 1 << 1,
    LOG_FILE_OUTDATED = 1 << 2,   /* writes that are done have moved its versions */
    LOG_FILE_HOST_CLOCK = 1 << 3, /* its deadline is by the host's clock, and not the source's */
};

/* Precedes the file's writes in each page. The path is stored up to its NUL. */
struct entry_log_file {
    struct entry head;
    uint32_t flags;
    uint64_t id;
    uint64_t fileid, size, version, data_version; /* at the source, before what is not done */
    uint64_t sending; /* writes up to this serial may be on their way there; or 0 */
    int64_t deadline; /* a later ctime, in nanoseconds, is not their doing */
    struct fs_cred cred;
    struct fs_handle handle;
    uint8_t key_size, key[FS_HANDLE_MAX];
    char path[LOG_PATH_MAX];
};

/* Lies within one chunk of its file. The data starts offset % BLOCK bytes into `block`. */
struct entry_log_write {
    struct entry head;
    uint32_t block;
    uint64_t serial, file, offset;
    uint64_t sum; /* of its blocks' sums */
    uint32_t size;
    uint32_t after_barrier;
};
