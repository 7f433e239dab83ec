/* The front end of `pvnfs mount`: requests from the host's own kernel, through /dev/fuse. */
#pragma once

#include "daemon/front_end.h"
#include "daemon/fuse/session.h"

#define HOST_MOUNT_REQUESTS_MAX 512U

/* Takes over `fd`, which is mounted. Calls `ended` when it has been unmounted. */
int host_mount_serve(int fd, struct session *session, void (*ended)(void *arg), void *arg,
                     struct front_end **out, struct error *error);
