/*
 * A vault as the bytes that travel with a migrating guest: a head, and then each area in turn.
 *
 * Records are mostly zeros. So an area goes in groups of eight 64-bit words: a byte whose bits say
 * which of them are not zero, and then those.
 */
#pragma once

#include "core/error.h"
#include "core/vault.h"

struct state_head {
    char magic[8];
    uint32_t version;
    uint32_t unused;
    uint64_t source; /* as in struct vault_head */
    uint64_t sizes[VAULT_TRAVELLING_AREAS];
    uint64_t body_size;
    uint64_t checksum; /* of all before it, and the body */
};

/* The most that `size` bytes of an area can become. */
size_t state_packed_size(size_t size);
/* `size` is a multiple of 8. Returns the end of what it wrote. */
uint8_t *state_pack(const void *area, size_t size, uint8_t *out);

/* Fills in the rest of a head whose source, sizes and body_size are set. */
void state_seal(struct state_head *head, const uint8_t *body);

/* `limits` has the most that each area may take. Both return 0 or -EBADMSG. */
int state_check_head(const struct state_head *head, const uint64_t *limits, struct error *error);
int state_check_body(const struct state_head *head, const uint8_t *body, struct error *error);

/* From a body that has been checked, into zeroed memory. Returns where the next area starts. */
const uint8_t *state_unpack(const uint8_t *packed, void *area, size_t size);
