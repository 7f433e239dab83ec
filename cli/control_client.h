/* For commands that talk to a running daemon. */
#pragma once

#include "core/words.h"

#include <jansson.h>

/* What a command's usage text says of the options that control_parse takes. */
#define CONTROL_USAGE                                                                              \
    "  --control SOCK  the daemon's control socket ($PVNFS_CONTROL, or /run/pvnfs/control.sock)\n"
#define JSON_USAGE "  --json          print the result as JSON\n"

struct control_arguments {
    const char *socket;
    bool json, help;
    struct words rest; /* every other word, in order */
};

/* Reads argv[1] onwards. Returns false, with the reason logged, on wrong usage. */
bool control_parse(int argc, char **argv, struct control_arguments *out);

/* A whole command: gives `run` the parsed arguments, and returns its exit status. */
int control_main(int argc, char **argv, int (*run)(struct control_arguments *arguments));

/* Removes a switch such as "--force" from `rest`, and says whether it was there. */
bool control_take_switch(struct control_arguments *arguments, const char *name);

/* The same for "--name VALUE". NULL if absent, and empty if its value is. The caller frees it. */
char *control_take_value(struct control_arguments *arguments, const char *name);

/* Returns false, with the reason logged, unless `rest` is from `least` to `most` plain words. */
bool control_expect(const struct control_arguments *arguments, size_t least, size_t most,
                    const char *command);

/*
 * Sends `request`, which it frees, shows progress on stderr, and waits `patience` (or NEVER) for
 * each line. Returns 0 and the reply, or an exit status with the reason logged. A NULL request is
 * one that could not be built, because a word was not UTF-8.
 */
int control_call(const char *socket, json_t *request, uint64_t patience, json_t **reply);

/* The same, but after a reply that has "stream", the connection is the caller's, in `rest`. */
int control_call_for_stream(const char *socket, json_t *request, uint64_t patience, json_t **reply,
                            FILE **rest);
