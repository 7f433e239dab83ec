/*
 * The vhost-user conversation with one QEMU.
 *
 * Each message is checked here, and passed on to the library unless the answer is ours to give:
 * ring positions, the number of queues, the device's configuration, and migration. The rings are
 * stopped while a message is dealt with, since almost any of them can unmap memory or close a
 * descriptor.
 */
#pragma once

#include "daemon/vhost/device.h"

#define TAG_MAX 36

struct share;

/*
 * Returns when the peer has closed `socket` or broken the protocol, with the device reset. An
 * `inherited` conversation goes on from where the last process left it.
 */
YIELDS void relay_run(int socket, struct device *device, struct share *share, bool inherited);
