#include "trace/capture/mapped.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC_MICROSECONDS 0xa1b2c3d4
#define MAGIC_NANOSECONDS 0xa1b23c4d
#define FILE_HEADER 24
#define RECORD_HEADER 16
#define WINDOW (4 * MIB)

struct mapping {
    void (*take)(void *arg, uint64_t time, struct span frame);
    void *arg;
    bool swapped;
    uint32_t snapshot;
    uint64_t tick;
};

static uint32_t load(const struct mapping *mapping, const uint8_t *place)
{
    uint32_t word;
    memcpy(&word, place, sizeof(word));
    return mapping->swapped ? __builtin_bswap32(word) : word;
}

/* Returns where the first record that it did not take starts. */
static size_t take_records(const struct mapping *mapping, const uint8_t *bytes, size_t at,
                           size_t size)
{
    while (size - at >= RECORD_HEADER) {
        const uint8_t *record = bytes + at;
        uint32_t captured = load(mapping, record + 8), length = load(mapping, record + 12);
        if (captured > MIN(mapping->snapshot, length) || captured > size - at - RECORD_HEADER)
            break;
        mapping->take(mapping->arg,
                      load(mapping, record) * SECOND + load(mapping, record + 4) * mapping->tick,
                      (struct span){record + RECORD_HEADER, captured, length});
        at += RECORD_HEADER + captured;
    }
    return at;
}

void mapped_read(pcap_t *pcap, void (*take)(void *arg, uint64_t time, struct span frame), void *arg)
{
    struct mapping mapping = {take, arg, pcap_is_swapped(pcap), (uint32_t)pcap_snapshot(pcap)};
    FILE *stream = pcap_file(pcap);
    int fd = fileno(stream);
    size_t page = (size_t)sysconf(_SC_PAGESIZE), position = FILE_HEADER;
    struct stat file;
    uint8_t start[4];

    if (fd < 0 || fstat(fd, &file) < 0 || !S_ISREG(file.st_mode) || ftell(stream) != FILE_HEADER ||
        pcap_major_version(pcap) != 2 || pcap_minor_version(pcap) != 4 ||
        pread(fd, start, sizeof(start), 0) != sizeof(start))
        return;
    uint32_t magic = load(&mapping, start);
    if (magic != MAGIC_MICROSECONDS && magic != MAGIC_NANOSECONDS)
        return;
    mapping.tick = magic == MAGIC_NANOSECONDS ? 1 : MICROSECOND;

    for (size_t before = 0; position > before && position < (size_t)file.st_size;) {
        size_t base = position - position % page, size = MIN(WINDOW, file.st_size - base);
        uint8_t *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, (off_t)base);
        if (bytes == MAP_FAILED)
            break;
        madvise(bytes, size, MADV_SEQUENTIAL);
        before = position;
        position = base + take_records(&mapping, bytes, position - base, size);
        munmap(bytes, size);
    }
    fseek(stream, (long)position, SEEK_SET);
}
