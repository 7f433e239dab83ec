/*
 * Cached data. A stream holds blocks of one version of one file. While nobody writes, it is on
 * record under the file's name and version, for any share and for later runs. A writer takes it off
 * the record and owns it; others then find it foreign. A stream that is not on record dies with its
 * last user.
 *
 * Data enters as pieces: buffers of the store's, each for part of one chunk. Readers see a piece
 * from the moment that it is claimed, and wait for it rather than fetch the same blocks.
 */
#pragma once

#include "cache/store/store.h"

struct stream;

struct stream_name {
    uint8_t file[FILE_NAME_SIZE];
    uint8_t domain[FILE_NAME_SIZE]; /* only streams of one domain share data */
};

/* A keyed digest of two strings of bytes. */
void store_name(const struct store *store, const void *one, size_t one_size, const void *another,
                size_t another_size, uint8_t out[FILE_NAME_SIZE]);

/*
 * The stream of this version, made if need be. A new version is trusted only once it has been known
 * for `probation`; until then this gives NULL.
 */
struct stream *stream_find(struct store *store, const struct stream_name *name, uint64_t version,
                           uint64_t probation);
/* Starts that probation if need be. */
uint64_t stream_probation_left(struct store *store, const struct stream_name *name,
                               uint64_t version, uint64_t probation);
/* An empty one. Only a `lasting` stream can be put on record later. */
struct stream *stream_new(struct store *store, const struct stream_name *name, const void *owner,
                          bool lasting);
/* Harmless on NULL. */
void stream_leave(struct stream *stream);

/* False if it is foreign. Before changing the file, pass `ticket` to store_await. */
bool stream_take(struct stream *stream, const void *owner, bool lasting, uint64_t *ticket);
YIELDS void store_await(struct store *store, uint64_t ticket);
/* The owner gives it back, as this version. */
void stream_record(struct stream *stream, uint64_t version);

/* Bytes of one chunk of a file, and where they lie in a request's buffer. */
struct span {
    uint32_t chunk, offset, size;
    size_t at;
};

static inline unsigned mask_of_blocks(size_t first, size_t end)
{
    return first < end ? (1U << end) - (1U << first) : 0;
}

/* The blocks that the span touches. */
static inline unsigned span_mask(const struct span *span)
{
    return mask_of_blocks(span->offset / BLOCK, howmany(span->offset + span->size, BLOCK));
}

enum stream_result {
    STREAM_HIT,
    STREAM_MISS,
    STREAM_FOREIGN,
};

struct stream_reader {
    const void *owner;
    uint64_t deadline; /* for others' fills; 0 does not wait */
    bool uncounted;    /* one of several reads of a block, which do not make it hot */
};

YIELDS enum stream_result stream_read(struct stream *stream, const struct stream_reader *reader,
                                      const struct span *span, struct fs_buf *buf);

struct piece {
    uint8_t *data; /* a chunk's worth, of which blocks `first` to `end` count */
    unsigned first, end;
    bool whole;  /* they are all that the chunk has, so they may be a duplicate */
    bool wanted; /* admit it even in place of hot data */
    _Atomic uint64_t *_Atomic duplicates; /* if set, counts its bytes should they be a duplicate */

    /* The rest is the store's. */
    struct stream *stream;
    uint32_t chunk;
    unsigned mask; /* the blocks that no write has overtaken */
    unsigned users;
    bool filling, queued, unread;
    struct list chain, link, waiters;
};

/*
 * Gives a piece for those blocks of `mask` that are neither there nor on their way; or, if `all`
 * and some are missing, for all that are not on their way. Sets `*out` to NULL if none is missing.
 * False if the stream is foreign or the store is busy.
 */
bool stream_claim(struct stream *stream, const void *owner, uint32_t chunk, unsigned mask, bool all,
                  struct piece **out);
/* The claimant still has to put it. */
void piece_filled(struct store *store, struct piece *piece, bool success);
void piece_put(struct store *store, struct piece *piece);

/* Call before such a counter goes. Pieces outlive the share that brought them. */
void pieces_disown(struct store *store, const _Atomic uint64_t *duplicates);

/* A piece for a write's data, or NULL if the store is busy. */
struct piece *piece_borrow(struct store *store);

/* The owner has changed the blocks of `mask`. `piece`, unless NULL, holds some, and is used up. */
void stream_overwrite(struct stream *stream, uint32_t chunk, unsigned mask, struct piece *piece);

/* The same, for blocks that a log has written at `base` + i. Those of `valid` are complete. */
void stream_overwrite_logged(struct stream *stream, uint32_t chunk, unsigned mask, unsigned valid,
                             uint32_t base, const uint32_t sums[CHUNK_BLOCKS]);

/* Whether the store works and is within its budget. */
bool store_accepts(struct store *store);
/* Whether its reads and writes never yield. */
bool store_is_immediate(const struct store *store);
