#include "guest-driver/virtiofs.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HEADER_SEGMENTS 4 /* both headers, the arguments and the results */
#define DEFAULT_MAX_PAGES 32

int virtiofs_request_init(struct virtiofs *fs, struct virtiofs_request *request)
{
    request->frame = driver_memory_take(&fs->driver->memory, sizeof(*request->frame));
    return request->frame ? 0 : -ENOMEM;
}

void virtiofs_prepare(struct virtiofs *fs, struct virtiofs_request *request, uint32_t opcode,
                      uint64_t node)
{
    request->frame->in = (struct fuse_in_header){
        .opcode = opcode,
        .unique = fs->next_unique += 2, /* the lowest bit is for interrupts */
        .nodeid = node,
        .uid = fs->uid,
        .gid = fs->gid,
    };
    request->arguments_size = request->results_size = 0;
    request->data_in.iov_len = request->data_out.iov_len = 0;
}

void virtiofs_append(struct virtiofs_request *request, const void *argument, size_t size)
{
    assert(size <= sizeof(request->frame->arguments) - request->arguments_size);
    memcpy(request->frame->arguments + request->arguments_size, argument, size);
    request->arguments_size += size;
}

void virtiofs_prepare_io(struct virtiofs *fs, struct virtiofs_request *request, uint32_t opcode,
                         uint64_t node, uint64_t handle, struct iovec data, uint64_t offset)
{
    uint32_t size = (uint32_t)data.iov_len;
    virtiofs_prepare(fs, request, opcode, node);
    if (opcode == FUSE_WRITE) {
        struct fuse_write_in in = {.fh = handle, .offset = offset, .size = size};
        virtiofs_append(request, &in, sizeof(in));
        request->data_in = data;
        request->results_size = sizeof(struct fuse_write_out);
    } else {
        struct fuse_read_in in = {.fh = handle, .offset = offset, .size = size};
        virtiofs_append(request, &in, sizeof(in));
        request->data_out = data;
    }
}

static bool has_reply(uint32_t opcode)
{
    return opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET;
}

struct segments {
    struct iovec list[DRIVER_MAX_SEGMENTS];
    unsigned count;
};

static void add_segment(struct segments *segments, void *base, size_t size)
{
    if (size)
        segments->list[segments->count++] = (struct iovec){base, size};
}

/* The guest gives each page a descriptor, even where pages are adjacent. */
static void add_pages(struct segments *segments, struct iovec data)
{
    for (size_t done = 0, size; done < data.iov_len; done += size) {
        uint8_t *base = (uint8_t *)data.iov_base + done;
        size = MIN(data.iov_len - done, DRIVER_PAGE_SIZE - (uintptr_t)base % DRIVER_PAGE_SIZE);
        add_segment(segments, base, size);
    }
}

int virtiofs_submit(struct virtiofs *fs, unsigned queue, struct virtiofs_request *request)
{
    struct virtiofs_frame *frame = request->frame;
    struct segments segments;

    if (request->data_in.iov_len + request->data_out.iov_len > VIRTIOFS_MAX_IO)
        return -E2BIG;
    frame->in.len =
        (uint32_t)(sizeof(frame->in) + request->arguments_size + request->data_in.iov_len);
    segments.count = 0;
    add_segment(&segments, &frame->in, sizeof(frame->in));
    add_segment(&segments, frame->arguments, request->arguments_size);
    add_pages(&segments, request->data_in);

    unsigned readable = segments.count;
    if (has_reply(frame->in.opcode)) {
        add_segment(&segments, &frame->out, sizeof(frame->out));
        add_segment(&segments, frame->results, request->results_size);
        add_pages(&segments, request->data_out);
    }
    int head = driver_ring_add(&fs->driver->rings[queue], segments.list, readable,
                               segments.count - readable, &request->base);
    return MIN(head, 0);
}

ssize_t virtiofs_result(const struct virtiofs_request *request)
{
    const struct virtiofs_frame *frame = request->frame;
    size_t fixed = sizeof(frame->out) + request->results_size;

    if (!has_reply(frame->in.opcode))
        return 0;
    if (frame->out.unique != frame->in.unique || frame->out.error > 0)
        return -EPROTO;
    if (frame->out.error)
        return frame->out.error;
    if (frame->out.len < fixed || frame->out.len - fixed > request->data_out.iov_len)
        return -EPROTO;
    if (frame->in.opcode == FUSE_WRITE) {
        struct fuse_write_out out;
        memcpy(&out, frame->results, sizeof(out));
        return out.size;
    }
    return (ssize_t)(frame->out.len - fixed);
}

static int mount_share(struct virtiofs *fs)
{
    struct fuse_init_in in = {
        .major = FUSE_KERNEL_VERSION,
        .minor = FUSE_KERNEL_MINOR_VERSION,
        .max_readahead = 128 * KIB,
        .flags = FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_DO_READDIRPLUS | FUSE_ASYNC_DIO |
                 FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES,
    };
    fs->call_data = driver_memory_take(&fs->driver->memory, VIRTIOFS_MAX_IO);
    if (!fs->call_data || virtiofs_request_init(fs, &fs->call) < 0)
        return -ENOMEM;
    int result = virtiofs_call(fs, FUSE_INIT, 0, &in, sizeof(in), &fs->init, sizeof(fs->init));
    if (result < 0)
        return result;

    size_t pages = fs->init.flags & FUSE_MAX_PAGES ? fs->init.max_pages : DEFAULT_MAX_PAGES;
    pages = MIN(pages, fs->driver->options.queue_size - HEADER_SEGMENTS);
    fs->max_io = MIN(MIN(pages * DRIVER_PAGE_SIZE, fs->init.max_write), VIRTIOFS_MAX_IO);
    return fs->init.major == FUSE_KERNEL_VERSION && fs->max_io ? 0 : -EPROTO;
}

int virtiofs_open(const char *socket_path, const struct driver_options *options,
                  struct virtiofs **out, struct error *error)
{
    struct driver_options all = *options;
    all.queues += VIRTIOFS_FIRST_REQUEST_QUEUE;
    all.memory_size += 2 * VIRTIOFS_MAX_IO;

    struct virtiofs *fs = must_calloc(1, sizeof(*fs));
    fs->uid = geteuid();
    fs->gid = getegid();
    int result = driver_open(socket_path, &all, &fs->driver, error);
    if (result == 0) {
        result = fs->driver->queue_count > VIRTIOFS_FIRST_REQUEST_QUEUE ? mount_share(fs) : -ENODEV;
        if (result < 0)
            error_format(error, "cannot mount through %s: %s; is it a virtio-fs socket?",
                         socket_path, strerror(-result));
    }
    if (result < 0) {
        virtiofs_close(fs);
        return result;
    }
    *out = fs;
    return 0;
}

void virtiofs_close(struct virtiofs *fs)
{
    if (fs->driver)
        driver_close(fs->driver);
    free(fs);
}
