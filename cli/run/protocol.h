/*
 * What `pvnfs run` and the init program of its guest agree on.
 *
 * The host puts the job in the initramfs, as files of NUL-terminated strings, so that no shell or
 * kernel command line ever parses the user's words. Everything after that travels in frames over
 * one virtio serial port, which keeps the exit status behind the last byte of output.
 */
#pragma once

#include <stdint.h>

#define JOB_DIR "job"
#define JOB_COMMAND JOB_DIR "/command"
#define JOB_MODULES JOB_DIR "/modules" /* files in the initramfs, in loading order */
#define JOB_MODULE_DIR                                                                             \
    JOB_DIR "/module-dir"                /* the host's path of /lib/modules, if there is one       \
                                          */
#define JOB_SHARES JOB_DIR "/shares"     /* tags; each is mounted at /TAG */
#define JOB_TERMINAL JOB_DIR "/terminal" /* TERM, if the command is to have a terminal */

#define RUN_ROOT_TAG "host"
#define RUN_PORT_NAME "pvnfs.run"

/* With this on the kernel's command line, init only prints the answer and ends the guest. */
#define RUN_PROBE_VARIABLE "PVNFS_PROBE"
#define RUN_PROBE_ANSWER "the guest runs"

enum frame_type {
    /* To the guest. */
    FRAME_STDIN,  /* an empty one is the end of input */
    FRAME_WINDOW, /* struct winsize */
    /* To the host. */
    FRAME_STARTED,
    FRAME_STDOUT,
    FRAME_STDERR,
    FRAME_EXIT, /* one byte: the status */
};

struct frame_header {
    uint32_t type;
    uint32_t size;
};

/* Both the most that a pipe takes without blocking and a single buffer of the port. */
#define FRAME_DATA_MAX 4088

struct frame {
    struct frame_header header;
    char data[FRAME_DATA_MAX];
};
