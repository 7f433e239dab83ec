/* The parts of SMB 2's messages that libsmb2 passes through as bytes (MS-FSCC). */
#pragma once

#include "core/fs.h"

#include <endian.h>
#include <string.h>

#define SMB_INFO_SIZE 72 /* of FileAllInformation, as far as the file id */
#define SMB_BASIC_INFO_SIZE 40
#define SMB_ATTRIBUTE_READONLY 0x01
#define SMB_ATTRIBUTE_DIRECTORY 0x10
#define SMB_ATTRIBUTE_NORMAL 0x80

static inline uint32_t smb_get32(const uint8_t *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof(value));
    return le32toh(value);
}

static inline uint64_t smb_get64(const uint8_t *at)
{
    return smb_get32(at) | (uint64_t)smb_get32(at + 4) << 32;
}

static inline void smb_put32(uint8_t *at, uint32_t value)
{
    value = htole32(value);
    memcpy(at, &value, sizeof(value));
}

static inline void smb_put64(uint8_t *at, uint64_t value)
{
    smb_put32(at, (uint32_t)value);
    smb_put32(at + 4, (uint32_t)(value >> 32));
}

/* Times are counts of 100 ns since 1601. */
struct smb_info {
    uint64_t id;
    uint64_t born, accessed, written, changed;
    uint64_t size, allocated;
    uint32_t attributes, links;
};

struct timespec smb_time_decode(uint64_t time);
/* The nearest time that SMB can hold. */
uint64_t smb_time_encode(struct timespec time);

void smb_info_decode(const uint8_t bytes[SMB_INFO_SIZE], struct smb_info *out);

/* Zero leaves a field as it is. */
void smb_basic_info_encode(uint8_t out[SMB_BASIC_INFO_SIZE], uint64_t accessed, uint64_t written,
                           uint32_t attributes);

/*
 * Characters that Windows forbids travel as private-use ones, in the scheme of Services for
 * Macintosh, which is the Linux client's default. Takes names joined by slashes, and needs room for
 * three times as many bytes. Returns -EINVAL for a backslash.
 */
int smb_path_encode(const char *path, char *out);

struct smb_dirent {
    uint64_t id, size;
    uint32_t attributes;
    /* Empty if Linux cannot have it: too long, not Unicode, or with a slash or NUL. */
    char name[FS_NAME_MAX + 1];
};

/* Takes one FileIdFullDirectoryInformation, and moves `offset` on. False if it is malformed. */
bool smb_dirent_decode(const uint8_t *bytes, size_t size, size_t *offset, struct smb_dirent *out);
