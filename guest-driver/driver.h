/*
 * A virtual machine as a vhost-user device sees one: QEMU's messages, and the guest's memory and
 * rings. It knows no kind of device. One thread uses it at a time.
 */
#pragma once

#include "core/error.h"
#include "guest-driver/ring.h"

#include <sys/types.h>

#define DRIVER_MAX_QUEUES 64
#define DRIVER_MIN_QUEUE_SIZE 8
#define DRIVER_MAX_QUEUE_SIZE 32768

struct driver_options {
    uint64_t patience;        /* how long the device may stay silent before -ETIMEDOUT */
    uint64_t device_features; /* of this kind of device: taken where it offers them */
    size_t memory_size;       /* for buffers; the rings get theirs on top */
    unsigned regions;         /* how many pieces the device is told that the memory has */
    unsigned queues;          /* at most: the device may have fewer */
    unsigned queue_size;      /* a power of two */
    bool indirect, event_index;
};

struct driver {
    struct driver_memory memory;
    uint64_t features; /* as negotiated */
    int socket;
    unsigned queue_count;
    pid_t peer;

    struct driver_options options;
    uint64_t protocol_features;
    struct driver_ring rings[DRIVER_MAX_QUEUES];
};

/* Connects, negotiates, and starts every ring. Returns 0 or -errno. */
int driver_open(const char *socket_path, const struct driver_options *options, struct driver **out,
                struct error *error);

/* Hangs up without a word, as a killed QEMU does. */
void driver_close(struct driver *driver);

struct driver_ring *driver_queue(struct driver *driver, unsigned index);

/* These return 0 or -errno. A pause is stop and start; a reboot is stop, reset and start. */
int driver_stop(struct driver *driver);
void driver_reset(struct driver *driver);
int driver_start(struct driver *driver);

/*
 * Describes the memory afresh while the rings run, as memory hot-plug does. `regions` divides the
 * number in the options; unless it differs from last time, a device need not map anything again.
 */
int driver_send_memory(struct driver *driver, unsigned regions);

/* Reads the start of the device's configuration space. -EOPNOTSUPP if it shows none. */
int driver_read_config(struct driver *driver, void *out, size_t size);

/* Kicks every ring that needs it. */
void driver_kick(struct driver *driver);

/* Reaps every ring. Returns how many requests finished, or -EPROTO. */
int driver_reap(struct driver *driver);

void driver_want_interrupts(struct driver *driver, bool wanted);

/*
 * Kicks, and sleeps until an interrupt shows that requests have finished. Returns how many,
 * -ETIMEDOUT after `timeout`, or -ECONNRESET if the device hung up.
 */
int driver_wait(struct driver *driver, uint64_t timeout);

/* Waits for one request, as long as the options allow. Returns 0 or -errno. */
int driver_finish(struct driver *driver, const struct driver_request *request);
