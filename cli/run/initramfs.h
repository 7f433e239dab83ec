/* The guest's first file system: init, the modules that it needs, and the job. */
#pragma once

#include "cli/run/kernel.h"

struct job {
    struct words command;
    struct words shares;  /* tags */
    const char *terminal; /* its type, or NULL to run the command on pipes */
};

/* Returns the descriptor of an unnamed file. */
int initramfs_make(const struct kernel *kernel, const struct job *job, struct error *error);
