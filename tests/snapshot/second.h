/* A second daemon, which serves a source to this process through a host mount. */
#pragma once

#include "core/util.h"

#include <sys/types.h>

struct second {
    pid_t pid;
    char directory[32];
};

/* Returns once `directory` shows the source. Both fail the test if the daemon does not do well. */
YIELDS void second_start(struct second *second, const char *pvnfs, const char *source);
YIELDS void second_stop(struct second *second);
