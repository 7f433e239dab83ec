/* QEMU's command line. */
#pragma once

#include "cli/run/child.h"
#include "cli/run/options.h"

/* Adds a machine that boots, with its console on QEMU's output. It is to inherit `initramfs`. */
void qemu_add_machine(struct words *command, const struct run_options *options, const char *image,
                      int initramfs, const char *kernel_arguments);

/* These add a device whose other end is the connected socket `fd`, which QEMU is to inherit. */
void qemu_add_share(struct words *command, const char *tag, int fd, uint64_t queues);
void qemu_add_port(struct words *command, int fd);

int qemu_start(struct child *qemu, const struct words *command, bool live, struct error *error);
