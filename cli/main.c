#include "cli/commands.h"
#include "core/error.h"
#include "core/log.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"check", command_check, "tell whether a source will work, without writing to it"},
    {"run", command_run, "boot a throwaway guest on a share and run a command in it"},
    {"mount", command_mount, "mount a source on the host"},
    {"share", command_share, "add, remove and list a daemon's shares; set guests up on them"},
    {"status", command_status, "show each share's state and waiting requests"},
    {"top", command_top, "watch what each share is doing"},
    {"metrics", command_metrics, "give the counters to Prometheus"},
    {"stats", command_stats, "show each share's counters"},
    {"cache", command_cache, "inspect, warm, flush, drop and check the host's cache"},
    {"snapshot", command_snapshot, "make, list, compare, restore and delete snapshots"},
    {"clone", command_clone, "make writable shares from a snapshot"},
    {"takeover", command_takeover, "take the right to write from a dead host"},
    {"restart", command_restart,
     "replace a running daemon with the installed one, under its guests"},
    {"bench", command_bench, "measure a share, a virtual disk or a source at native speed"},
    {"trace", command_trace, "record, import, analyse and replay workloads"},
    {NULL, NULL, NULL},
};

static void usage(FILE *out)
{
    fputs("Usage: pvnfs COMMAND [ARGUMENTS]\n\nCommands:\n", out);
    for (const struct command *command = commands; command->name; command++)
        fprintf(out, "  %-8s %s\n", command->name, command->summary);
    fputs("\n'pvnfs COMMAND --help' describes one. 'pvnfs --version' prints the version.\n", out);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        usage(stderr);
        return EXIT_USAGE;
    }
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) {
        usage(stdout);
        return EXIT_SUCCESS;
    }
    if (!strcmp(argv[1], "--version")) {
        puts("pvnfs " PVNFS_VERSION);
        return EXIT_SUCCESS;
    }

    signal(SIGPIPE, SIG_IGN);
    for (const struct command *command = commands; command->name; command++) {
        if (!strcmp(argv[1], command->name))
            return command->run(argc - 1, argv + 1);
    }
    log_error("unknown command '%s'; 'pvnfs --help' lists them", argv[1]);
    return EXIT_USAGE;
}
