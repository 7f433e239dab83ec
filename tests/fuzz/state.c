/* A migrating guest's state. The input is sealed first, or nothing would pass the checksum. */
#include "proto/state_image.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>
#include <stdlib.h>

static void pack_and_unpack(const void *area, size_t size)
{
    AUTO_FREE uint8_t *packed = must_calloc(1, state_packed_size(size) + sizeof(uint64_t));
    AUTO_FREE void *again = must_calloc(1, size + 1);

    const uint8_t *end = state_pack(area, size, packed);
    assert(end <= packed + state_packed_size(size));
    assert(state_unpack(packed, again, size) == end && !memcmp(area, again, size));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fuzz_input input = {data, size};
    uint64_t limits[VAULT_TRAVELLING_AREAS];
    struct state_head head = {0};
    struct error error;

    for (size_t area = 0; area < VAULT_TRAVELLING_AREAS; area++) {
        head.sizes[area] = fuzz_number(&input, 1) * 4;
        limits[area] = 1000;
    }
    head.body_size = input.size;
    state_seal(&head, input.data);
    if (state_check_head(&head, limits, &error) < 0 ||
        state_check_body(&head, input.data, &error) < 0)
        return 0;

    const uint8_t *at = input.data;
    for (size_t area = 0; area < VAULT_TRAVELLING_AREAS; area++) {
        AUTO_FREE void *records = must_calloc(1, head.sizes[area] ?: 1);
        at = state_unpack(at, records, head.sizes[area]);
        pack_and_unpack(records, head.sizes[area]);
    }
    assert(at == input.data + input.size);
    return 0;
}
