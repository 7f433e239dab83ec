/*
 * A disk behind a vhost-user-blk socket. A disk has no scratch folder, so we write only to one that
 * is blank, and blank it again afterwards.
 */
#include "bench/pump.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/virtio_blk.h>
#include <stdlib.h>
#include <string.h>

/* Partition tables, volume labels and superblocks lie this near to one end of a disk. */
#define LABEL_ZONE ((uint64_t)16 * MIB)

struct frame {
    struct virtio_blk_outhdr header;
    uint8_t status;
};

struct disk {
    struct target target;
    struct pump pump;
    uint64_t written_end;
    bool was_blank;
    unsigned depth;
    struct frame *frames; /* in guest memory */
    struct driver_request requests[TARGET_MAX_LANES];
};

static int command(struct disk *disk, unsigned lane, uint32_t type, size_t size, uint64_t offset)
{
    struct driver *driver = disk->target.driver;
    struct frame *frame = &disk->frames[lane];
    struct iovec segments[3] = {{&frame->header, sizeof(frame->header)}};
    unsigned count = 1;

    if (disk->pump.failure)
        return disk->pump.failure;
    *frame = (struct frame){{.type = type, .sector = offset / TARGET_SECTOR_SIZE}, UINT8_MAX};
    if (size)
        segments[count++] = (struct iovec){target_buffer(&disk->target, lane), size};
    segments[count++] = (struct iovec){&frame->status, sizeof(frame->status)};

    unsigned readable = type == VIRTIO_BLK_T_OUT ? 2 : 1;
    int result = driver_ring_add(&driver->rings[lane / disk->depth % driver->queue_count], segments,
                                 readable, count - readable, &disk->requests[lane]);
    if (result >= 0)
        result = pump_await(&disk->pump, &disk->requests[lane]);
    return result == 0 && frame->status != VIRTIO_BLK_S_OK ? -EIO : result;
}

static ssize_t transfer(struct target *target, unsigned lane, bool write, size_t size,
                        uint64_t offset)
{
    struct disk *disk = container_of(target, struct disk, target);
    if (write)
        disk->written_end = MAX(disk->written_end, offset + size);
    int result = command(disk, lane, write ? VIRTIO_BLK_T_OUT : VIRTIO_BLK_T_IN, size, offset);
    return result < 0 ? result : (ssize_t)size;
}

static bool has_feature(const struct driver *driver, unsigned bit)
{
    return driver->features >> bit & 1;
}

static int flush(struct target *target)
{
    if (!has_feature(target->driver, VIRTIO_BLK_F_FLUSH))
        return 0; /* it writes through */
    return command(container_of(target, struct disk, target), 0, VIRTIO_BLK_T_FLUSH, 0, 0);
}

/* Returns 0 if the range is all zeros, -EEXIST if it is not, or another -errno. */
static int check_blank(struct disk *disk, uint64_t start, uint64_t end)
{
    const uint8_t *data = disk->target.buffers;
    int result = 0;
    for (uint64_t size; start < end && result == 0; start += size) {
        size = MIN(end - start, TARGET_BUFFER_SIZE);
        result = command(disk, 0, VIRTIO_BLK_T_IN, size, start);
        if (result == 0 && (data[0] || memcmp(data, data + 1, size - 1) != 0))
            result = -EEXIST;
    }
    return result;
}

static int blank_again(struct disk *disk)
{
    int result = 0;
    memset(disk->target.buffers, 0, TARGET_BUFFER_SIZE);
    for (uint64_t at = 0; at < disk->written_end && result == 0; at += TARGET_BUFFER_SIZE)
        result =
            command(disk, 0, VIRTIO_BLK_T_OUT, MIN(disk->written_end - at, TARGET_BUFFER_SIZE), at);
    return result ?: flush(&disk->target);
}

static int close_disk(struct target *target, struct error *error)
{
    struct disk *disk = container_of(target, struct disk, target);
    int result = disk->was_blank ? blank_again(disk) : 0;
    if (result < 0)
        error_format(error, "cannot blank the disk again: %s; the next run will need --yes",
                     strerror(-result));
    pump_stop(&disk->pump);
    driver_close(target->driver);
    free(disk);
    return result;
}

static int check_disk(struct disk *disk, const struct target_options *options, struct error *error)
{
    uint64_t sectors;
    if (driver_read_config(disk->target.driver, &sectors, sizeof(sectors)) < 0 ||
        !has_feature(disk->target.driver, VIRTIO_BLK_F_BLK_SIZE))
        return error_set(error, -ENODEV,
                         "%s is not a vhost-user-blk socket; a share's takes --socket-path",
                         options->address);
    if (has_feature(disk->target.driver, VIRTIO_BLK_F_RO))
        return error_set(error, -EROFS, "the disk is read-only; export it with writable=on");

    uint64_t capacity = sectors * TARGET_SECTOR_SIZE, zone = MIN(LABEL_ZONE, capacity);
    if (capacity < options->size)
        return error_set(error, -ENOSPC,
                         "the disk has only %" PRIu64 " bytes; give a smaller --size", capacity);
    if (options->overwrite)
        return 0;

    int result = check_blank(disk, capacity - zone, capacity)
                     ?: check_blank(disk, 0, MAX(options->size, zone));
    if (result == -EEXIST)
        return error_set(error, result,
                         "the disk holds data, which the benchmark would destroy; use a blank "
                         "disk, or give --yes to overwrite this one");
    if (result < 0)
        return error_set(error, result, "cannot read the disk: %s", strerror(-result));
    disk->was_blank = true;
    return 0;
}

int target_open_blk(const struct target_options *options, struct target **out, struct error *error)
{
    static const struct target_ops ops = {transfer, flush, close_disk};
    struct driver_options machine = pump_driver_options(options);
    struct driver *driver;

    machine.device_features = 1 << VIRTIO_BLK_F_RO | 1 << VIRTIO_BLK_F_BLK_SIZE |
                              1 << VIRTIO_BLK_F_FLUSH | 1 << VIRTIO_BLK_F_MQ;
    int result = driver_open(options->address, &machine, &driver, error);
    if (result < 0)
        return result;

    struct disk *disk = must_calloc(1, sizeof(*disk));
    disk->target = (struct target){.ops = &ops, .max_io = TARGET_BUFFER_SIZE, .driver = driver};
    disk->depth = options->depth;
    disk->frames = driver_memory_take(&driver->memory, TARGET_MAX_LANES * sizeof(struct frame));
    assert(disk->frames);
    *out = &disk->target;
    pump_start(&disk->pump, &disk->target, options);
    return check_disk(disk, options, error);
}
