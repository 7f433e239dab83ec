/* The one way that `pvnfs run` waits, so that a signal or a deadline can end any wait cleanly. */
#pragma once

#include "core/util.h"

#include <poll.h>

#define WAIT_FDS_MAX 32

/* From here on, signals that would end the program only make wait_for() fail. */
void wait_catch_signals(void);

/* Ends the program with the signal that was caught, if one was. */
void wait_raise_caught_signal(void);

/* Like poll(), but returns 0, -ETIMEDOUT or -EINTR. It may return 0 with nothing ready. */
int wait_for(struct pollfd *fds, size_t count, uint64_t deadline);

/* Whether the terminal's size has changed since the last call. */
bool wait_saw_resize(void);
