/*
 * XDR (RFC 4506) over flat memory. Errors are sticky: once a cursor has run off its end it stays
 * `failed`, writes nothing and reads zeros, so a caller checks once, after the last item.
 */
#pragma once

#include "core/util.h"

#include <endian.h>
#include <string.h>

#define XDR_PADDED(size) (((size_t)(size) + 3) & ~(size_t)3)

struct xdr_out {
    uint8_t *start, *at, *end;
    bool failed;
};

struct xdr_in {
    const uint8_t *at, *end;
    bool failed;
};

static inline struct xdr_out xdr_out_over(void *memory, size_t size)
{
    return (struct xdr_out){memory, memory, (uint8_t *)memory + size, false};
}

static inline size_t xdr_out_size(const struct xdr_out *out)
{
    return (size_t)(out->at - out->start);
}

/* Room for `size` bytes, which the caller fills, or NULL. */
static inline uint8_t *xdr_reserve(struct xdr_out *out, size_t size)
{
    if (size > (size_t)(out->end - out->at)) {
        out->failed = true;
        out->end = out->at;
        return NULL;
    }
    out->at += size;
    return out->at - size;
}

/* Fills a word that was reserved earlier. Does nothing with NULL. */
static inline void xdr_store_u32(uint8_t *place, uint32_t value)
{
    value = htobe32(value);
    if (place)
        memcpy(place, &value, sizeof(value));
}

static inline void xdr_put_u32(struct xdr_out *out, uint32_t value)
{
    xdr_store_u32(xdr_reserve(out, 4), value);
}

static inline void xdr_put_u64(struct xdr_out *out, uint64_t value)
{
    xdr_put_u32(out, (uint32_t)(value >> 32));
    xdr_put_u32(out, (uint32_t)value);
}

/* Fixed: bytes and padding. Opaque and string: the length first. */
void xdr_put_fixed(struct xdr_out *out, const void *bytes, size_t size);
void xdr_put_opaque(struct xdr_out *out, const void *bytes, size_t size);
void xdr_put_string(struct xdr_out *out, const char *text);

static inline struct xdr_in xdr_in_over(const void *memory, size_t size)
{
    return (struct xdr_in){memory, (const uint8_t *)memory + size, false};
}

static inline size_t xdr_left(const struct xdr_in *in)
{
    return (size_t)(in->end - in->at);
}

/* For a decoder that finds a value it cannot accept. */
static inline void xdr_fail(struct xdr_in *in)
{
    in->failed = true;
    in->at = in->end;
}

/* Steps over `size` bytes and their padding. Returns where they lie, or NULL. */
static inline const uint8_t *xdr_take(struct xdr_in *in, size_t size)
{
    if (in->failed || size > xdr_left(in) || XDR_PADDED(size) > xdr_left(in)) {
        xdr_fail(in);
        return NULL;
    }
    in->at += XDR_PADDED(size);
    return in->at - XDR_PADDED(size);
}

static inline uint32_t xdr_load_u32(const uint8_t *place)
{
    uint32_t value;
    memcpy(&value, place, sizeof(value));
    return be32toh(value);
}

static inline uint32_t xdr_get_u32(struct xdr_in *in)
{
    const uint8_t *place = xdr_take(in, 4);
    return place ? xdr_load_u32(place) : 0;
}

static inline uint64_t xdr_get_u64(struct xdr_in *in)
{
    uint64_t high = xdr_get_u32(in);
    return high << 32 | xdr_get_u32(in);
}

static inline bool xdr_get_bool(struct xdr_in *in)
{
    return xdr_get_u32(in) != 0;
}

void xdr_get_fixed(struct xdr_in *in, void *out, size_t size);

/* Of at most `max` bytes, left in place. On failure *size is 0 and the pointer is still valid. */
const uint8_t *xdr_get_opaque(struct xdr_in *in, size_t max, size_t *size);
void xdr_skip_opaque(struct xdr_in *in);

/* Copies a string and ends it with a NUL. Fails on one that holds a NUL or does not fit. */
size_t xdr_get_string(struct xdr_in *in, char *out, size_t room);
