#include "cli/bench_compare.h"

#include "cli/daemon_program.h"
#include "core/log.h"
#include "core/util.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PYTHON "/usr/bin/python3"

/* The package lies beside its helpers, in a build directory or where they are installed. */
static char *find_helpers(const char *self)
{
    static const char *const places[] = {"bench", "../libexec/pvnfs"};

    for (size_t i = 0; i < ARRAY_LEN(places); i++) {
        char *folder = must_printf("%.*s/%s", (int)(strrchr(self, '/') - self), self, places[i]);
        AUTO_FREE char *start = must_printf("%s/compare/__main__.py", folder);
        if (access(start, R_OK) == 0)
            return folder;
        free(folder);
    }
    return NULL;
}

int bench_compare(char **arguments)
{
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    AUTO_FREE char *helpers = self ? find_helpers(self) : NULL;
    if (!helpers) {
        log_error("cannot find libexec/pvnfs/compare near this program; install pvnfs again");
        return EXIT_FAILURE;
    }

    AUTO_FREE char *daemon = daemon_program();
    char *start[] = {PYTHON, "-BPsm", "compare"};
    size_t count = 0;
    while (arguments[count])
        count++;
    AUTO_FREE char **command = must_calloc(ARRAY_LEN(start) + count + 1, sizeof(*command));
    memcpy(command, start, sizeof(start));
    memcpy(command + ARRAY_LEN(start), arguments, count * sizeof(*command));
    setenv("PYTHONPATH", helpers, true);
    setenv("PVNFS_PROGRAM", self, true);
    setenv("PVNFS_DAEMON", daemon, true);
    execv(PYTHON, command);
    log_error("cannot run " PYTHON ": %m; install python3");
    return EXIT_FAILURE;
}
