#include "trace/capture/mapped.h"

#include "trace/capture/window.h"

#include <string.h>

#define MAGIC_MICROSECONDS 0xa1b2c3d4
#define MAGIC_NANOSECONDS 0xa1b23c4d
#define FILE_HEADER 24
#define RECORD_HEADER 16
#define RECORD_MAX MIB
#define CACHE_LINE 64

/* pcapng: a block has its type and its length, a body, and the length again. */
enum {
    BLOCK_SECTION = 0x0a0d0d0a,
    BLOCK_PACKET = 6,
    BLOCK_LEAST = 12,
    INTERFACE_HEADER = 16,
    PACKET_HEADER = 28,
    OPTION_RESOLUTION = 9,
    OPTION_TIME_OFFSET = 14,
};

struct mapping {
    void (*take)(void *arg, uint64_t time, struct span frame);
    void *arg;
    bool swapped;
    uint32_t snapshot;
    uint64_t tick; /* in nanoseconds */
    struct window window;
};

static uint32_t load(const struct mapping *mapping, const uint8_t *place)
{
    uint32_t word;
    memcpy(&word, place, sizeof(word));
    return mapping->swapped ? __builtin_bswap32(word) : word;
}

static uint16_t load_half(const struct mapping *mapping, const uint8_t *place)
{
    uint16_t half;
    memcpy(&half, place, sizeof(half));
    return mapping->swapped ? __builtin_bswap16(half) : half;
}

/* What is read of a packet lies at its ends, and the next one's start comes from far memory too. */
static const uint8_t *get_record(struct mapping *mapping, size_t at, size_t size)
{
    const uint8_t *record = size <= RECORD_MAX ? window_get(&mapping->window, at, size) : NULL;

    for (int line = -2; record && line < 6; line++)
        __builtin_prefetch(
            (const void *)((uintptr_t)record + size +
                           (ptrdiff_t)line * CACHE_LINE)); /* NOLINT(performance-no-int-to-ptr) */
    return record;
}

/* These return where the first record that they did not take starts. */
static size_t take_records(struct mapping *mapping, size_t at)
{
    for (const uint8_t *record; (record = window_get(&mapping->window, at, RECORD_HEADER));) {
        size_t captured = load(mapping, record + 8), length = load(mapping, record + 12);
        if (captured > MIN(mapping->snapshot, length) ||
            !get_record(mapping, at, RECORD_HEADER + captured))
            break;
        mapping->take(mapping->arg,
                      load(mapping, record) * SECOND + load(mapping, record + 4) * mapping->tick,
                      (struct span){record + RECORD_HEADER, captured, length});
        at += RECORD_HEADER + captured;
    }
    return at;
}

static size_t take_blocks(struct mapping *mapping, size_t at)
{
    for (const uint8_t *block; (block = window_get(&mapping->window, at, PACKET_HEADER));) {
        size_t size = load(mapping, block + 4), captured = load(mapping, block + 20),
               length = load(mapping, block + 24);
        if (load(mapping, block) != BLOCK_PACKET || load(mapping, block + 8) != 0 || size % 4 ||
            captured > MIN(mapping->snapshot, length) || PACKET_HEADER + captured + 4 > size ||
            !get_record(mapping, at, size) || load(mapping, block + size - 4) != size)
            break;
        uint64_t ticks = (uint64_t)load(mapping, block + 12) << 32 | load(mapping, block + 16);
        mapping->take(mapping->arg, ticks * mapping->tick,
                      (struct span){block + PACKET_HEADER, captured, length});
        at += size;
    }
    return at;
}

/* Of the interface whose block, which libpcap has checked, ends at `end`. 0 for an unusual one. */
static uint64_t read_tick(struct mapping *mapping, size_t end)
{
    const uint8_t *bytes = window_get(&mapping->window, 0, end);
    size_t size = bytes && end >= BLOCK_LEAST ? load(mapping, bytes + end - 4) : 0;
    uint64_t tick = MICROSECOND;

    if (size < INTERFACE_HEADER || size > end)
        return 0;
    for (size_t at = end - size + INTERFACE_HEADER; at + 8 < end;) {
        unsigned code = load_half(mapping, bytes + at);
        if (code == OPTION_RESOLUTION)
            tick = bytes[at + 4] == 9 ? 1 : bytes[at + 4] == 6 ? MICROSECOND : 0;
        else if (code == OPTION_TIME_OFFSET)
            return 0;
        else if (!code)
            break;
        at += 4 + roundup(load_half(mapping, bytes + at + 2), 4);
    }
    return tick;
}

static size_t take_frames(struct mapping *mapping, pcap_t *pcap, size_t at)
{
    const uint8_t *start = window_get(&mapping->window, 0, FILE_HEADER);
    uint32_t magic = start ? load(mapping, start) : 0;

    if (magic == BLOCK_SECTION) {
        mapping->tick = read_tick(mapping, at);
        return mapping->tick ? take_blocks(mapping, at) : at;
    }
    mapping->tick = magic == MAGIC_NANOSECONDS ? 1 : magic == MAGIC_MICROSECONDS ? MICROSECOND : 0;
    bool usual =
        at == FILE_HEADER && pcap_major_version(pcap) == 2 && pcap_minor_version(pcap) == 4;
    return mapping->tick && usual ? take_records(mapping, at) : at;
}

void mapped_read(pcap_t *pcap, void (*take)(void *arg, uint64_t time, struct span frame), void *arg)
{
    struct mapping mapping = {take, arg, pcap_is_swapped(pcap), (uint32_t)pcap_snapshot(pcap)};
    FILE *stream = pcap_file(pcap);
    long at = ftell(stream);

    if (at < 0 || (size_t)at > RECORD_MAX || !window_open(&mapping.window, fileno(stream)))
        return;
    fseek(stream, (long)take_frames(&mapping, pcap, (size_t)at), SEEK_SET);
    window_close(&mapping.window);
}
