#include "trace/codec.h"

#include "core/hash.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

#define NUMBER_MAX 10
#define RECORD_MAX (1 + (1 + TRACE_FIELDS) * NUMBER_MAX + 2 * (1 + TRACE_NAME_MAX))
#define NEW_ID 0xff

enum {
    HAS_START = 1 << 0,
    HAS_LATENCY = 1 << 1,
    FIRST_PLAIN_FIELD = 2,
    HAS_NAME = 1 << TRACE_FIELDS,
    HAS_NAME2 = HAS_NAME << 1,
};

static void store(uint8_t *place, uint64_t value, size_t size)
{
    value = htole64(value);
    memcpy(place, &value, size);
}

static uint64_t load(const uint8_t *place, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, place, size);
    return le64toh(value);
}

void trace_header_encode(const struct trace_header *header, uint8_t out[TRACE_HEADER_SIZE])
{
    store(out, load((const uint8_t *)TRACE_MAGIC, 8), 8);
    store(out + 8, TRACE_VERSION, 4);
    store(out + 12, header->kind, 4);
    store(out + 16, header->began, 8);
    store(out + 24, hash_stable(out, 24, 0), 8);
}

static bool is_capture(const uint8_t *bytes)
{
    static const uint32_t magics[] = {0xa1b2c3d4, 0xa1b23c4d, 0x0a0d0d0a};
    uint32_t word = (uint32_t)load(bytes, 4);

    for (size_t i = 0; i < ARRAY_LEN(magics); i++) {
        if (word == magics[i] || word == __builtin_bswap32(magics[i]))
            return true;
    }
    return false;
}

int trace_header_decode(const uint8_t *bytes, size_t size, struct trace_header *out,
                        struct error *error)
{
    if (size >= 4 && is_capture(bytes))
        return error_set(error, -EINVAL,
                         "is a packet capture; 'pvnfs trace import' makes a trace of it");
    if (size < 8 || memcmp(bytes, TRACE_MAGIC, 8) != 0)
        return error_set(error, -EINVAL, size ? "is not a pvnfs trace" : "is empty");
    if (size < TRACE_HEADER_SIZE)
        return error_set(error, -EBADMSG, "is cut short in its header");
    if (load(bytes + 8, 4) != TRACE_VERSION)
        return error_set(error, -EPROTONOSUPPORT,
                         "is a trace of format version %u, and this pvnfs reads only version %d",
                         (unsigned)load(bytes + 8, 4), TRACE_VERSION);
    if (load(bytes + 24, 8) != hash_stable(bytes, 24, 0))
        return error_set(error, -EBADMSG, "is damaged in its header");
    *out = (struct trace_header){(uint32_t)load(bytes + 12, 4), load(bytes + 16, 8)};
    return 0;
}

void trace_frame_seal(uint8_t *bytes, size_t size, uint64_t number)
{
    store(bytes, size - TRACE_FRAME_SIZE, 4);
    store(bytes + 4, hash_stable(bytes + TRACE_FRAME_SIZE, size - TRACE_FRAME_SIZE, number), 8);
}

size_t trace_frame_size(const uint8_t frame[TRACE_FRAME_SIZE])
{
    uint64_t size = load(frame, 4) + TRACE_FRAME_SIZE;
    return size <= TRACE_BLOCK_SIZE ? size : 0;
}

bool trace_frame_intact(const uint8_t *bytes, size_t size, uint64_t number)
{
    return load(bytes + 4, 8) ==
           hash_stable(bytes + TRACE_FRAME_SIZE, size - TRACE_FRAME_SIZE, number);
}

void trace_block_begin(struct trace_block *block, uint8_t *bytes, size_t size)
{
    memset(block, 0, sizeof(*block));
    block->bytes = bytes;
    block->at = TRACE_FRAME_SIZE;
    block->size = size;
}

static uint8_t *put_number(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)value | 0x80;
    *at = (uint8_t)value;
    return at + 1;
}

static uint8_t *put_id(struct trace_block *block, uint8_t *at, uint64_t id)
{
    uint8_t place = id % TRACE_RECENT_IDS;
    if (block->ids[place] == id) {
        *at = place;
        return at + 1;
    }
    block->ids[place] = id;
    *at = NEW_ID;
    store(at + 1, id, 8);
    return at + 9;
}

static uint8_t *put_name(uint8_t *at, struct trace_name name)
{
    if (!name.length)
        return at;
    *at = (uint8_t)MIN(name.length, TRACE_NAME_MAX);
    return mempcpy(at + 1, name.text, *at);
}

bool trace_block_put(struct trace_block *block, const struct trace_event *event)
{
    if (block->size - block->at < RECORD_MAX)
        return false;

    uint64_t *last = block->last[event->op], step = event->start - block->start;
    uint32_t changed = 0;
#pragma GCC unroll 32
    for (unsigned i = FIRST_PLAIN_FIELD; i < TRACE_FIELDS; i++)
        changed |= (uint32_t)(event->fields[i] != last[i]) << i;
    uint32_t mask = changed | (step ? HAS_START : 0) |
                    (event->latency != block->latency ? HAS_LATENCY : 0) |
                    (event->name.length ? HAS_NAME : 0) | (event->name2.length ? HAS_NAME2 : 0);

    uint8_t *at = block->bytes + block->at;
    *at++ = (uint8_t)event->op;
    at = put_number(at, mask);
    if (mask & HAS_START)
        at = put_number(at, step << 1 ^ (0 - (step >> 63)));
    if (mask & HAS_LATENCY)
        at = put_number(at, event->latency);
    for (; changed; changed &= changed - 1) {
        unsigned i = (unsigned)__builtin_ctz(changed);
        last[i] = event->fields[i];
        at = TRACE_ID_FIELDS >> i & 1 ? put_id(block, at, last[i]) : put_number(at, last[i]);
    }
    at = put_name(put_name(at, event->name), event->name2);
    block->at = (size_t)(at - block->bytes);
    block->start = event->start;
    block->latency = event->latency;
    return true;
}

static const uint8_t *take(struct trace_block *block, size_t size)
{
    if (size > block->size - block->at)
        return NULL;
    block->at += size;
    return block->bytes + block->at - size;
}

static bool get_number(struct trace_block *block, uint64_t *out)
{
    *out = 0;
    for (unsigned shift = 0; shift < 64 && block->at < block->size; shift += 7) {
        uint8_t byte = block->bytes[block->at++];
        *out |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool get_id(struct trace_block *block, uint64_t *out)
{
    const uint8_t *at = take(block, 1);
    if (at && *at < TRACE_RECENT_IDS) {
        *out = block->ids[*at];
        return true;
    }
    if (!at || *at != NEW_ID || !(at = take(block, 8)))
        return false;
    *out = load(at, 8);
    block->ids[*out % TRACE_RECENT_IDS] = *out;
    return true;
}

static bool get_name(struct trace_block *block, bool present, struct trace_name *out)
{
    *out = (struct trace_name){"", 0};
    if (!present)
        return true;
    const uint8_t *length = take(block, 1), *text = length ? take(block, *length) : NULL;
    if (text)
        *out = (struct trace_name){(const char *)text, *length};
    return text;
}

int trace_block_get(struct trace_block *block, struct trace_event *event)
{
    uint64_t mask, step = 0;

    if (block->at == block->size)
        return 0;
    event->op = block->bytes[block->at++];
    if ((event->op >= TRACE_FIRST_OP && !trace_op_name(event->op)) || !get_number(block, &mask) ||
        mask / HAS_NAME2 > 1 || ((mask & HAS_START) && !get_number(block, &step)) ||
        ((mask & HAS_LATENCY) && !get_number(block, &block->latency)))
        return -EBADMSG;

    uint64_t *last = block->last[event->op];
    for (unsigned i = FIRST_PLAIN_FIELD; i < TRACE_FIELDS; i++) {
        if ((mask >> i & 1) &&
            !(TRACE_ID_FIELDS >> i & 1 ? get_id(block, &last[i]) : get_number(block, &last[i])))
            return -EBADMSG;
    }
    memcpy(event->fields, last, sizeof(event->fields));
    event->start = block->start += step >> 1 ^ (0 - (step & 1));
    event->latency = block->latency;
    bool whole = get_name(block, mask & HAS_NAME, &event->name) &&
                 get_name(block, mask & HAS_NAME2, &event->name2);
    return whole && event->start <= TRACE_TIME_MAX && event->latency <= TRACE_TIME_MAX &&
                   event->client < TRACE_CLIENTS_MAX
               ? 1
               : -EBADMSG;
}
