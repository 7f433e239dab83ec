/* pvnfsd's options. Strings point into the command line. */
#pragma once

#include "daemon/fuse/session.h"
#include "stack/stack.h"

struct share_options {
    const char *name;
    const char *source_text;
    struct source source;
    const char *socket_path;
    gid_t socket_group;
    const char *tag;
    struct stack_options stack;
    struct session_options session;
};

struct options {
    struct share_options share;
    const char *control_path;
    uint64_t poll_ns;
    uint64_t stop_timeout;
};

/* Exits after --help or --version, and with a message on wrong usage. */
void options_parse(int argc, char **argv, struct options *out);
