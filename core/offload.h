/* Helper threads for calls that block and that io_uring lacks. */
#pragma once

#include "core/util.h"

#define OFFLOAD_THREADS_MAX 16

/*
 * Runs `call` on a helper thread and returns its result. Threads start on demand and serve every
 * loop, so `call` must leave its thread as it found it.
 */
YIELDS long offload(long (*call)(void *arg), void *arg, const char *why);
