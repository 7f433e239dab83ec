#include "cli/daemon_program.h"

#include "core/util.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char *daemon_program(void)
{
    const char *chosen = getenv("PVNFS_DAEMON");
    if (chosen && *chosen)
        return must_strdup(chosen);

    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    if (self) {
        char *beside = must_printf("%.*s/pvnfsd", (int)(strrchr(self, '/') - self), self);
        if (access(beside, X_OK) == 0)
            return beside;
        free(beside);
    }
    return must_strdup("pvnfsd");
}
