#include "proto/xdr.h"

void xdr_put_fixed(struct xdr_out *out, const void *bytes, size_t size)
{
    uint8_t *place = xdr_reserve(out, XDR_PADDED(size));
    if (!place || !size)
        return;
    memset(place + XDR_PADDED(size) - 4, 0, 4);
    memcpy(place, bytes, size);
}

void xdr_put_opaque(struct xdr_out *out, const void *bytes, size_t size)
{
    xdr_put_u32(out, (uint32_t)size);
    xdr_put_fixed(out, bytes, size);
}

void xdr_put_string(struct xdr_out *out, const char *text)
{
    xdr_put_opaque(out, text, strlen(text));
}

void xdr_get_fixed(struct xdr_in *in, void *out, size_t size)
{
    const uint8_t *place = xdr_take(in, size);
    if (place)
        memcpy(out, place, size);
    else
        memset(out, 0, size);
}

const uint8_t *xdr_get_opaque(struct xdr_in *in, size_t max, size_t *size)
{
    size_t length = xdr_get_u32(in);
    if (length > max)
        xdr_fail(in);
    const uint8_t *place = xdr_take(in, length);
    *size = place ? length : 0;
    return place ? place : (const uint8_t *)"";
}

void xdr_skip_opaque(struct xdr_in *in)
{
    xdr_take(in, xdr_get_u32(in));
}

size_t xdr_get_string(struct xdr_in *in, char *out, size_t room)
{
    size_t size;
    const uint8_t *bytes = xdr_get_opaque(in, room - 1, &size);
    if (memchr(bytes, 0, size)) {
        xdr_fail(in);
        size = 0;
    }
    memcpy(out, bytes, size);
    out[size] = '\0';
    return size;
}
