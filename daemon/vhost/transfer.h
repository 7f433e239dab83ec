/* Moves a share's state through the pipe that QEMU gives for it. The rings are stopped. */
#pragma once

#include "daemon/share.h"
#include "daemon/vhost/device.h"

/* Each returns 0, or a negative errno with the reason logged. */
YIELDS int transfer_save(int pipe, struct share *share);
YIELDS int transfer_load(int pipe, struct share *share, struct device *device);
