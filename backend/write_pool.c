#include "backend/write_pool.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>

#define WORD_BITS 64

bool write_pool_init(struct write_pool *pool, size_t bytes, size_t header_size, struct vault *vault,
                     enum vault_area area)
{
    size_t words = (write_pool_pages(MAX(bytes, FS_IO_MAX)) + WORD_BITS - 1) / WORD_BITS;
    size_t pages = words * WORD_BITS;
    if (!pages || pages > UINT32_MAX)
        return false;

    size_t mapped =
        pages * (WRITE_POOL_PAGE + header_size + sizeof(uint32_t)) + words * sizeof(uint64_t);
    char *memory = vault_map(vault, area, mapped);
    if (!memory)
        return false;

    *pool = (struct write_pool){.pages = pages,
                                .header_size = header_size,
                                .data = memory,
                                .mapped = mapped,
                                .vault = vault};
    pool->headers = memory + pages * WRITE_POOL_PAGE;
    pool->next = (uint32_t *)(pool->headers + pages * header_size);
    pool->taken = (uint64_t *)(pool->next + pages);
    memset(pool->taken, 0, words * sizeof(uint64_t));
    return true;
}

void write_pool_destroy(struct write_pool *pool)
{
    munmap(pool->data, pool->mapped);
}

static uint32_t take_page(struct write_pool *pool)
{
    while (pool->taken[pool->first_free_word] == UINT64_MAX)
        pool->first_free_word++;
    uint64_t *word = &pool->taken[pool->first_free_word];
    unsigned bit = (unsigned)__builtin_ctzll(~*word);
    *word |= (uint64_t)1 << bit;
    return (uint32_t)(pool->first_free_word * WORD_BITS + bit);
}

/* A header belongs to the first page of its copy. */
static size_t first_page(const struct write_pool *pool, const void *header)
{
    return (size_t)((const char *)header - pool->headers) / pool->header_size;
}

void *write_pool_take(struct write_pool *pool, size_t bytes)
{
    assert(bytes && bytes <= FS_IO_MAX);
    size_t count = write_pool_pages(bytes);
    if (count > pool->pages - pool->used)
        return NULL;
    pool->used += count;

    uint32_t first = take_page(pool);
    for (uint32_t page = first; --count; page = pool->next[page])
        pool->next[page] = take_page(pool);
    return pool->headers + first * pool->header_size;
}

void write_pool_give(struct write_pool *pool, void *header, size_t bytes)
{
    size_t count = write_pool_pages(bytes);
    pool->used -= count;
    for (size_t page = first_page(pool, header); count--; page = pool->next[page]) {
        pool->taken[page / WORD_BITS] &= ~((uint64_t)1 << page % WORD_BITS);
        pool->first_free_word = MIN(pool->first_free_word, page / WORD_BITS);
    }
}

bool write_pool_retake(struct write_pool *pool, const void *header, size_t bytes)
{
    size_t count = write_pool_pages(bytes), page = first_page(pool, header), done = 0;
    if (!bytes || bytes > FS_IO_MAX)
        return false;
    for (; done < count && page < pool->pages; done++, page = pool->next[page]) {
        uint64_t bit = (uint64_t)1 << page % WORD_BITS;
        if (pool->taken[page / WORD_BITS] & bit)
            break;
        pool->taken[page / WORD_BITS] |= bit;
        pool->used++;
    }
    if (done < count)
        write_pool_give(pool, (void *)header, done * WRITE_POOL_PAGE);
    return done == count;
}

struct fs_buf write_pool_view(const struct write_pool *pool, const void *header, size_t offset,
                              size_t size, struct iovec iov[WRITE_POOL_SEGMENTS])
{
    size_t page = first_page(pool, header);
    for (; offset >= WRITE_POOL_PAGE; offset -= WRITE_POOL_PAGE)
        page = pool->next[page];

    struct fs_buf view = {.iov = iov, .size = size};
    for (const char *end = NULL; size; page = pool->next[page], offset = 0) {
        char *start = pool->data + page * WRITE_POOL_PAGE + offset;
        size_t length = MIN(size, WRITE_POOL_PAGE - offset);
        if (view.count && start == end)
            iov[view.count - 1].iov_len += length;
        else
            iov[view.count++] = (struct iovec){start, length};
        end = start + length;
        size -= length;
    }
    return view;
}

void write_pool_copy_in(const struct write_pool *pool, const void *header,
                        const struct fs_buf *from, size_t size)
{
    struct iovec iov[WRITE_POOL_SEGMENTS];
    struct fs_buf copy = write_pool_view(pool, header, 0, size, iov);
    size_t at = 0;
    for (unsigned i = 0; i < copy.count; at += iov[i++].iov_len)
        fs_buf_get(from, at, iov[i].iov_base, iov[i].iov_len);
}

void write_pool_trim(struct write_pool *pool)
{
    assert(!pool->used);
    vault_discard(pool->vault, pool->data, pool->mapped);
}
