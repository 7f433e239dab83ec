#include "proto/state_image.h"

#include "core/hash.h"

#include <errno.h>
#include <string.h>

#define MAGIC "PVNFSVLT"
#define WORD sizeof(uint64_t)
#define GROUP 8

VAULT_RECORD(struct state_head, 128);

size_t state_packed_size(size_t size)
{
    return size + howmany(size, GROUP * WORD);
}

uint8_t *state_pack(const void *area, size_t size, uint8_t *out)
{
    const uint64_t *words = area;

    for (size_t at = 0, count = size / WORD; at < count; at += GROUP) {
        uint8_t *mask = out++;
        unsigned bits = 0;
        for (size_t i = 0; i < MIN(GROUP, count - at); i++) {
            memcpy(out, &words[at + i], WORD);
            bits |= (unsigned)(words[at + i] != 0) << i;
            out += words[at + i] ? WORD : 0;
        }
        *mask = (uint8_t)bits;
    }
    return out;
}

static uint64_t checksum(const struct state_head *head, const uint8_t *body)
{
    return hash_stable(body, head->body_size,
                       hash_stable(head, offsetof(struct state_head, checksum), 0));
}

void state_seal(struct state_head *head, const uint8_t *body)
{
    memcpy(head->magic, MAGIC, sizeof(head->magic));
    head->version = VAULT_VERSION;
    head->checksum = checksum(head, body);
}

int state_check_head(const struct state_head *head, const uint64_t *limits, struct error *error)
{
    uint64_t most = 0;

    if (memcmp(head->magic, MAGIC, sizeof(head->magic)) != 0)
        return error_set(error, -EBADMSG, "the state was not saved by pvnfsd");
    if (head->version != VAULT_VERSION)
        return error_set(error, -EBADMSG,
                         "the state has version %u, and this daemon reads version %d; run the "
                         "same release on both hosts",
                         head->version, VAULT_VERSION);
    for (size_t area = 0; area < VAULT_TRAVELLING_AREAS; area++) {
        if (head->sizes[area] % WORD)
            return error_set(error, -EBADMSG, "the state is damaged");
        if (head->sizes[area] > limits[area])
            return error_set(error, -EBADMSG,
                             "the state is larger than this share allows; raise %s",
                             area == VAULT_NODES ? "--max-inodes" : "--max-open-files");
        most += state_packed_size(head->sizes[area]);
    }
    return head->body_size > most ? error_set(error, -EBADMSG, "the state is damaged") : 0;
}

static bool skip_area(const uint8_t *body, size_t body_size, size_t *at, size_t size)
{
    for (size_t left = size / WORD; left; left -= MIN(left, GROUP)) {
        if (*at >= body_size || body[*at] >> MIN(left, GROUP))
            return false;
        *at += 1 + (size_t)__builtin_popcount(body[*at]) * WORD;
    }
    return true;
}

int state_check_body(const struct state_head *head, const uint8_t *body, struct error *error)
{
    bool sound = checksum(head, body) == head->checksum;
    size_t at = 0;

    for (size_t area = 0; sound && area < VAULT_TRAVELLING_AREAS; area++)
        sound = skip_area(body, head->body_size, &at, head->sizes[area]);
    return sound && at == head->body_size ? 0 : error_set(error, -EBADMSG, "the state is damaged");
}

const uint8_t *state_unpack(const uint8_t *packed, void *area, size_t size)
{
    uint64_t *words = area;

    for (size_t at = 0; at < size / WORD; at += GROUP) {
        for (unsigned bits = *packed++; bits; bits &= bits - 1, packed += WORD)
            memcpy(&words[at + (size_t)__builtin_ctz(bits)], packed, WORD);
    }
    return packed;
}
