/*
 * DPDK's vhost library, which negotiates features, maps guest memory and finds the rings in it.
 *
 * The library reads messages from a socket, on a thread of its own. We give it a private one, and
 * send it one message at a time. Between messages it touches nothing, so the share's thread may use
 * what it has mapped without a lock.
 */
#pragma once

#include "core/error.h"
#include "daemon/vhost/message.h"
#include "proto/virtq.h"

struct library_device {
    int socket;
    int name_fd;
    int id;
    char name[32];
};

/*
 * Once for a process, in this order. The first needs to write a temporary directory and starts no
 * thread; the second starts threads and writes nothing.
 */
int library_prepare(struct error *error);
int library_start(struct error *error);

int library_open(struct library_device *device, struct error *error);

/* Unmaps guest memory. */
YIELDS void library_close(struct library_device *device);

/*
 * Passes a well-formed message on, and waits until it has been dealt with. `reply` receives the
 * answer if the message has one of its own, and is NULL otherwise. Returns 0 or a negative errno.
 */
YIELDS int library_relay(struct library_device *device, const struct message *message,
                         struct message *reply);

/* Both describe what stays valid until the next message. The descriptors stay the library's. */
void library_get_memory(const struct library_device *device, struct guest_memory *out);
void library_get_ring(const struct library_device *device, unsigned index, struct virtq *queue,
                      int *kick_fd, int *call_fd);
