/* vhost-user messages, as QEMU's docs/interop/vhost-user.rst lays them out. Host byte order. */
#pragma once

#include <stdint.h>

enum vhost_user_request {
    VHOST_USER_GET_FEATURES = 1,
    VHOST_USER_SET_FEATURES = 2,
    VHOST_USER_SET_OWNER = 3,
    VHOST_USER_RESET_OWNER = 4,
    VHOST_USER_SET_MEM_TABLE = 5,
    VHOST_USER_SET_LOG_BASE = 6,
    VHOST_USER_SET_VRING_NUM = 8,
    VHOST_USER_SET_VRING_ADDR = 9,
    VHOST_USER_SET_VRING_BASE = 10,
    VHOST_USER_GET_VRING_BASE = 11,
    VHOST_USER_SET_VRING_KICK = 12,
    VHOST_USER_SET_VRING_CALL = 13,
    VHOST_USER_SET_VRING_ERR = 14,
    VHOST_USER_GET_PROTOCOL_FEATURES = 15,
    VHOST_USER_SET_PROTOCOL_FEATURES = 16,
    VHOST_USER_GET_QUEUE_NUM = 17,
    VHOST_USER_SET_VRING_ENABLE = 18,
    VHOST_USER_GET_CONFIG = 24,
    VHOST_USER_SET_DEVICE_STATE_FD = 42,
    VHOST_USER_CHECK_DEVICE_STATE = 43,
};

/* In a header's flags. */
#define VHOST_USER_FLAG_VERSION_MASK 0x3U
#define VHOST_USER_FLAG_VERSION 0x1U
#define VHOST_USER_FLAG_REPLY 0x4U
#define VHOST_USER_FLAG_NEED_REPLY 0x8U

/* Among the virtio features. */
#define VHOST_USER_FEATURE_LOG_ALL (1ULL << 26)
#define VHOST_USER_FEATURE_PROTOCOL (1ULL << 30)

#define VHOST_USER_PROTOCOL_MQ (1ULL << 0)
#define VHOST_USER_PROTOCOL_LOG_SHMFD (1ULL << 1)
#define VHOST_USER_PROTOCOL_REPLY_ACK (1ULL << 3)
#define VHOST_USER_PROTOCOL_CONFIG (1ULL << 9)
#define VHOST_USER_PROTOCOL_DEVICE_STATE (1ULL << 19)

#define VHOST_USER_LOG_PAGE 4096

/* In the payload of SET_DEVICE_STATE_FD. */
#define VHOST_USER_STATE_SAVE 0
#define VHOST_USER_STATE_LOAD 1
#define VHOST_USER_STATE_STOPPED 0

/* In the payload of SET_VRING_KICK, SET_VRING_CALL and SET_VRING_ERR. */
#define VHOST_USER_RING_INDEX_MASK 0xffU
#define VHOST_USER_RING_NO_FD 0x100U

#define VHOST_USER_REGIONS_MAX 8
#define VHOST_USER_CONFIG_MAX 256

struct vhost_user_header {
    uint32_t request, flags, size; /* `size` bytes of payload follow at once, with no padding */
};

struct vhost_user_region {
    uint64_t guest_address, size, user_address, file_offset;
};

union vhost_user_payload {
    uint64_t value;
    struct {
        uint32_t index, value;
    } ring;
    struct {
        uint32_t index, flags;
        uint64_t descriptors, used, available, log;
    } addresses;
    struct {
        uint32_t count, padding;
        struct vhost_user_region regions[VHOST_USER_REGIONS_MAX];
    } memory;
    struct {
        uint32_t offset, size, flags;
        uint8_t bytes[VHOST_USER_CONFIG_MAX];
    } config;
    struct {
        uint64_t size, offset;
    } log;
    struct {
        uint32_t direction, phase;
    } state;
};
