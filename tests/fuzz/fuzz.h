/* What every libFuzzer target needs. */
#pragma once

#include "core/util.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The part of an input that has not been used yet. */
struct fuzz_input {
    const uint8_t *data;
    size_t size;
};

/* Past the end of the input, it gives zeros. */
static inline void fuzz_take(struct fuzz_input *input, void *out, size_t size)
{
    size_t taken = MIN(size, input->size);
    memcpy(out, input->data, taken);
    memset((uint8_t *)out + taken, 0, size - taken);
    input->data += taken;
    input->size -= taken;
}

/* A number of 1 to 8 bytes. */
static inline uint64_t fuzz_number(struct fuzz_input *input, size_t size)
{
    uint64_t value = 0;
    fuzz_take(input, &value, size);
    return value;
}
