/* A program that `pvnfs run` starts. It ends with pvnfs, even if that is killed. */
#pragma once

#include "core/error.h"
#include "core/words.h"

#include <sys/types.h>

struct child {
    pid_t pid;  /* 0 unless it is running */
    int ended;  /* a descriptor that becomes readable when it ends */
    int log;    /* its collected output, or -1 if that goes to stderr */
    int status; /* as from waitpid(), once pid is 0 again */
};

#define CHILD_NONE ((struct child){.ended = -1, .log = -1})

/* Descriptors without FD_CLOEXEC pass to it. Unless `live`, its output is kept for later. */
int child_start(struct child *child, const struct words *command, bool live, struct error *error);

/* Returns 0 once it has ended, or fails as wait_for() does. */
int child_wait(struct child *child, uint64_t deadline);

/* Sends SIGTERM, then SIGKILL after `patience` or a signal. With no patience, only SIGKILL. */
void child_stop(struct child *child, uint64_t patience);

/* Says how a child that has ended did so, as in "was killed by signal 9". */
const char *child_fate(const struct child *child, char *text, size_t size);

/* The last 64 KiB of the collected output, to be freed. */
char *child_log(const struct child *child);

/* Copies that to stderr. */
void child_show_log(const struct child *child);

void child_release(struct child *child);
#define AUTO_CHILD __attribute__((cleanup(child_release)))
