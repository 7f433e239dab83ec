/* The TARGET of a snapshot or clone command: a running share, or a SOURCE that nobody serves. */
#pragma once

#include "cli/control_client.h"
#include "stack/snapshots.h"

#define TARGET_USAGE                                                                               \
    CONTROL_USAGE JSON_USAGE "  --dry-run       say what would be discarded, and change nothing\n" \
                             "  --yes           do not ask first\n"                                \
                             "  --credentials FILE, --sign, --seal\n"                              \
                             "                  for an SMB source, as pvnfsd takes them\n"

struct target {
    struct control_arguments arguments;
    struct words values; /* of options */
    bool dry_run, yes;
    const char *share; /* NULL for an idle source */
    bool mounted;
    char *text; /* the source, as any directory on any host would name it */
    struct source source;
    struct stack_options stack;
    struct health health;
    struct fs *fs;
    json_t *described; /* what the daemon said */
    struct job job;
    uint64_t next_progress;
};

/* Parses the options that all these commands share, and runs `run` in a coroutine. */
int target_main(int argc, char **argv, const char *usage, YIELDS int (*run)(struct target *target));

/* Removes an option and its value from the words. NULL if it is not there. */
const char *target_take_value(struct target *target, const char *name);

/* The caller frees it. */
char *absolute_source(const char *text);

/* These return an exit status, with the reason logged. `drain` makes a share's writes stable. */
int target_find(struct target *target, const char *word, bool drain);
int target_source(struct target *target, const char *text);
int target_idle_source(struct target *target, const char *word);
YIELDS int target_open(struct target *target, enum snapshot_use use);
YIELDS void target_close(struct target *target);
/* For the result of a function of snapshot/snapshot.h. */
int target_status(struct target *target, int result);

/* Whether to go ahead. If not, *status says how to exit. */
bool target_confirm(struct target *target, int *status, const char *format, ...) PRINTF(3, 4);
/* For a command that only makes something. Logs the mistake. */
bool target_refuses_dry_run(const struct target *target);

/* Text from a source, made safe to print. It lasts until the end of the expression. */
struct shown {
    char text[4 * PATH_MAX];
};
struct shown shown(const char *text);

/* Prints the object, which it frees, with its schema, if --json was given. */
void target_report(struct target *target, json_t *object);
