/* FUSE requests over virtio-fs, laid out in descriptors as the Linux guest lays them out. */
#pragma once

#include "guest-driver/driver.h"

#include <linux/fuse.h>

#define VIRTIOFS_HIGH_PRIORITY_QUEUE 0
#define VIRTIOFS_FIRST_REQUEST_QUEUE 1
#define VIRTIOFS_MAX_IO MIB

/* The parts of a request that are not file data. It lies in guest memory. */
struct virtiofs_frame {
    struct fuse_in_header in;
    _Alignas(8) uint8_t arguments[640]; /* a structure and two names */
    struct fuse_out_header out;
    _Alignas(8) uint8_t results[256];
};

struct virtiofs_request {
    struct driver_request base;
    struct virtiofs_frame *frame;
    size_t arguments_size, results_size;
    struct iovec data_in, data_out; /* in guest memory; they follow the arguments and results */
};

struct virtiofs {
    struct driver *driver;
    uint32_t uid, gid; /* of the caller; at first this process's */
    uint64_t next_unique;
    struct fuse_init_out init;
    size_t max_io; /* of one read or write */

    /* For the calls that wait. */
    struct virtiofs_request call;
    uint8_t *call_data;
    int failure; /* once the device has failed to answer, `call` is no longer ours to use */
};

/* Connects and mounts. options->queues counts request queues. Returns 0 or -errno. */
int virtiofs_open(const char *socket_path, const struct driver_options *options,
                  struct virtiofs **out, struct error *error);
void virtiofs_close(struct virtiofs *fs);

/* --- Many requests at once. Reap them with driver_wait or driver_reap. --- */

/* Gives the request a frame, for good. Returns 0 or -ENOMEM. */
int virtiofs_request_init(struct virtiofs *fs, struct virtiofs_request *request);

/* Starts the request afresh. Then append arguments, and set the other sizes. */
void virtiofs_prepare(struct virtiofs *fs, struct virtiofs_request *request, uint32_t opcode,
                      uint64_t node);
void virtiofs_append(struct virtiofs_request *request, const void *argument, size_t size);

/* A READ, WRITE, READDIR or READDIRPLUS with `data` in guest memory. */
void virtiofs_prepare_io(struct virtiofs *fs, struct virtiofs_request *request, uint32_t opcode,
                         uint64_t node, uint64_t handle, struct iovec data, uint64_t offset);

/* Adds it to a ring, without a kick. Returns 0, or fails as driver_ring_add. */
int virtiofs_submit(struct virtiofs *fs, unsigned queue, struct virtiofs_request *request);

/*
 * Of a finished request: the bytes of data moved, the device's error, or -EPROTO for a reply that
 * does not fit the request.
 */
ssize_t virtiofs_result(const struct virtiofs_request *request);

/* --- One call at a time, on any memory. Each waits, and returns 0, a count or -errno. --- */

struct virtiofs_file {
    uint64_t node, handle;
};

/* Any request whose results have a fixed size. */
int virtiofs_call(struct virtiofs *fs, uint32_t opcode, uint64_t node, const void *arguments,
                  size_t arguments_size, void *results, size_t results_size);

int virtiofs_lookup(struct virtiofs *fs, uint64_t dir, const char *name,
                    struct fuse_entry_out *out);
int virtiofs_forget(struct virtiofs *fs, uint64_t node, uint64_t count);
/* Ends `target` with a NUL. */
int virtiofs_readlink(struct virtiofs *fs, uint64_t node, char *target, size_t size);
int virtiofs_mkdir(struct virtiofs *fs, uint64_t dir, const char *name, uint32_t mode,
                   struct fuse_entry_out *out);
int virtiofs_unlink(struct virtiofs *fs, uint64_t dir, const char *name);
int virtiofs_rmdir(struct virtiofs *fs, uint64_t dir, const char *name);
int virtiofs_rename(struct virtiofs *fs, uint64_t dir, const char *name, uint64_t new_dir,
                    const char *new_name);

/* `flags` are open(2)'s. */
int virtiofs_create(struct virtiofs *fs, uint64_t dir, const char *name, uint32_t flags,
                    uint32_t mode, struct virtiofs_file *out);
int virtiofs_open_file(struct virtiofs *fs, uint64_t node, uint32_t flags,
                       struct virtiofs_file *out);
/* Of at most fs->max_io bytes. */
ssize_t virtiofs_read(struct virtiofs *fs, const struct virtiofs_file *file, void *data,
                      size_t size, uint64_t offset);
ssize_t virtiofs_write(struct virtiofs *fs, const struct virtiofs_file *file, const void *data,
                       size_t size, uint64_t offset);
int virtiofs_fsync(struct virtiofs *fs, const struct virtiofs_file *file);
/* Flushes and releases, as the last close(2) does. */
int virtiofs_close_file(struct virtiofs *fs, const struct virtiofs_file *file);

/*
 * Calls `visit` with each entry but "." and "..", until it returns other than 0. It may make calls
 * of its own. The entry's node holds one reference, as after a lookup.
 */
int virtiofs_list(struct virtiofs *fs, uint64_t dir,
                  int (*visit)(void *arg, const char *name, const struct fuse_entry_out *entry),
                  void *arg);
