#include "proto/smb.h"

#include <errno.h>

#define TICKS_A_SECOND 10000000
#define SECONDS_BEFORE_1970 11644473600
#define DIRENT_FIXED_SIZE 80

enum {
    MAPPED_BASE = 0xf000, /* control characters keep their distance from it */
    MAPPED_MARKS = 0xf020,
    MAPPED_LAST_SPACE = 0xf028,
    MAPPED_LAST_PERIOD = 0xf029,
};

/* From MAPPED_MARKS on. The Linux client does not map the backslash, whose place is held by NUL. */
static const char marks[] = {'"', '*', ':', '<', '>', '?', '\0', '|'};

struct timespec smb_time_decode(uint64_t time)
{
    if (!time) /* the server does not keep it */
        return (struct timespec){0};
    return (struct timespec){(time_t)(time / TICKS_A_SECOND) - SECONDS_BEFORE_1970,
                             (long)(time % TICKS_A_SECOND) * 100};
}

uint64_t smb_time_encode(struct timespec time)
{
    const int64_t last = INT64_MAX / TICKS_A_SECOND - SECONDS_BEFORE_1970 - 1;
    int64_t seconds = MAX(MIN(time.tv_sec, last), 1 - SECONDS_BEFORE_1970);
    return (uint64_t)(seconds + SECONDS_BEFORE_1970) * TICKS_A_SECOND +
           (uint64_t)time.tv_nsec / 100;
}

void smb_info_decode(const uint8_t bytes[SMB_INFO_SIZE], struct smb_info *out)
{
    *out = (struct smb_info){
        .born = smb_get64(bytes),
        .accessed = smb_get64(bytes + 8),
        .written = smb_get64(bytes + 16),
        .changed = smb_get64(bytes + 24),
        .attributes = smb_get32(bytes + 32),
        .allocated = MIN(smb_get64(bytes + 40), FS_OFFSET_MAX),
        .size = MIN(smb_get64(bytes + 48), FS_OFFSET_MAX),
        .links = smb_get32(bytes + 56),
        .id = smb_get64(bytes + 64),
    };
}

void smb_basic_info_encode(uint8_t out[SMB_BASIC_INFO_SIZE], uint64_t accessed, uint64_t written,
                           uint32_t attributes)
{
    memset(out, 0, SMB_BASIC_INFO_SIZE);
    smb_put64(out + 8, accessed);
    smb_put64(out + 16, written);
    smb_put32(out + 32, attributes);
}

static size_t put_utf8(char *out, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (size_t i = more; i; i--, code >>= 6)
        out[i] = (char)(0x80 | (code & 0x3f));
    out[0] = (char)(leads[more] | code);
    return more + 1;
}

/* 0 for a byte that travels as it is. */
static uint32_t map_out(uint8_t byte, bool last)
{
    const char *mark = memchr(marks, byte, sizeof(marks));
    if (mark)
        return MAPPED_MARKS + (uint32_t)(mark - marks);
    if (byte < ' ')
        return MAPPED_BASE + byte;
    if (last && (byte == ' ' || byte == '.'))
        return byte == ' ' ? MAPPED_LAST_SPACE : MAPPED_LAST_PERIOD;
    return 0;
}

static uint32_t map_in(uint32_t code, bool last)
{
    if (code > MAPPED_BASE && code < MAPPED_MARKS)
        return code - MAPPED_BASE;
    if (code >= MAPPED_MARKS && code < MAPPED_LAST_SPACE && marks[code - MAPPED_MARKS])
        return (uint8_t)marks[code - MAPPED_MARKS];
    if (last && (code == MAPPED_LAST_SPACE || code == MAPPED_LAST_PERIOD))
        return code == MAPPED_LAST_SPACE ? ' ' : '.';
    return code;
}

int smb_path_encode(const char *path, char *out)
{
    for (; *path; path++) {
        if (*path == '\\')
            return -EINVAL;
        uint32_t code = map_out((uint8_t)*path, !path[1] || path[1] == '/');
        if (code)
            out += put_utf8(out, code);
        else
            *out++ = *path;
    }
    *out = '\0';
    return 0;
}

static uint32_t unit_at(const uint8_t *units, size_t index)
{
    return units[2 * index] | (uint32_t)units[2 * index + 1] << 8;
}

static bool decode_name(const uint8_t *units, size_t count, char out[FS_NAME_MAX + 1])
{
    size_t used = 0;
    for (size_t i = 0; i < count;) {
        uint32_t code = unit_at(units, i++);
        if (code >> 10 == 0xd800 >> 10 && i < count && unit_at(units, i) >> 10 == 0xdc00 >> 10)
            code = 0x10000 + ((code & 0x3ff) << 10 | (unit_at(units, i++) & 0x3ff));
        else if (code >> 11 == 0xd800 >> 11 || !code || code == '/')
            return false;

        char bytes[4];
        size_t size = put_utf8(bytes, map_in(code, i == count));
        if (used + size > FS_NAME_MAX)
            return false;
        memcpy(out + used, bytes, size);
        used += size;
    }
    out[used] = '\0';
    return true;
}

bool smb_dirent_decode(const uint8_t *bytes, size_t size, size_t *offset, struct smb_dirent *out)
{
    const uint8_t *at = bytes + *offset;
    size_t left = size - *offset;
    if (left < DIRENT_FIXED_SIZE)
        return false;
    size_t length = smb_get32(at) ?: left, name_size = smb_get32(at + 60);
    if (length > left || length < DIRENT_FIXED_SIZE + name_size || name_size % 2)
        return false;

    out->size = smb_get64(at + 40);
    out->attributes = smb_get32(at + 56);
    out->id = smb_get64(at + 72);
    if (!decode_name(at + DIRENT_FIXED_SIZE, name_size / 2, out->name))
        out->name[0] = '\0';
    *offset += length;
    return true;
}
