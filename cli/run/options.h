/* The command line of `pvnfs run`. */
#pragma once

#include "core/error.h"
#include "core/words.h"

#define RUN_SHARES_MAX 16

struct run_options {
    const char *source;      /* NULL if there are only attached sockets */
    const char *kernel;      /* a series or a path */
    const char *accelerator; /* NULL to find out */
    uint64_t cpus;
    uint64_t queues;
    uint64_t memory;  /* bytes */
    uint64_t timeout; /* NEVER for none */
    bool verbose;
    bool help;
    struct words sockets;
    struct words daemon_arguments;
    struct words qemu_arguments;
    struct words command;
};

extern const char run_usage[];

/* `words` ends with NULL. Free the options whatever this returns. */
int run_options_parse(struct run_options *options, char **words, struct error *error);
void run_options_free(struct run_options *options);
