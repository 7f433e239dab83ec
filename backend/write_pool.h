/*
 * Bounded memory for copies of writes. A copy takes whole pages, which need not be adjacent, so
 * nothing fragments. The lowest free pages go first: a light load touches little memory.
 */
#pragma once

#include "core/buf.h"
#include "core/fs.h"
#include "core/vault.h"

#define WRITE_POOL_PAGE (4 * KIB)
#define WRITE_POOL_SEGMENTS (FS_IO_MAX / WRITE_POOL_PAGE)

struct write_pool {
    size_t pages, used;
    size_t header_size;
    size_t first_free_word; /* no word of `taken` before this one has a free page */
    char *data, *headers;
    uint32_t *next; /* for each page in use, the one that follows it in its copy */
    uint64_t *taken;
    size_t mapped;
    struct vault *vault;
};

static inline size_t write_pool_pages(size_t bytes)
{
    return (bytes + WRITE_POOL_PAGE - 1) / WRITE_POOL_PAGE;
}

/*
 * Each copy comes with a header for the caller's use. False if there is no address space. It starts
 * empty, but with the headers and data that the vault's area has.
 */
bool write_pool_init(struct write_pool *pool, size_t bytes, size_t header_size, struct vault *vault,
                     enum vault_area area);
void write_pool_destroy(struct write_pool *pool);

/* Room for 1 to FS_IO_MAX bytes. Returns its header, not cleared, or NULL if the pool is full. */
void *write_pool_take(struct write_pool *pool, size_t bytes);
void write_pool_give(struct write_pool *pool, void *header, size_t bytes);

/* Takes the pages that an earlier process had for this header. False if they make no sense. */
bool write_pool_retake(struct write_pool *pool, const void *header, size_t bytes);

void write_pool_copy_in(const struct write_pool *pool, const void *header,
                        const struct fs_buf *from, size_t size);

/* Describes a range of a copy, in `iov`. */
struct fs_buf write_pool_view(const struct write_pool *pool, const void *header, size_t offset,
                              size_t size, struct iovec iov[WRITE_POOL_SEGMENTS]);

/* Returns the memory of an empty pool to the system. */
void write_pool_trim(struct write_pool *pool);
