/* Replies written out as XDR words. */
#pragma once

#include "proto/xdr.h"

/* A cursor over the words, which lasts as long as the enclosing block. */
#define WORDS(...)                                                                                 \
    words_in((uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t))

/* Four characters as one word. */
#define TEXT(text) xdr_load_u32((const uint8_t *)(text))

static inline struct xdr_in words_in(uint32_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        words[i] = htobe32(words[i]);
    return xdr_in_over(words, count * sizeof(*words));
}
