#include "tests/snapshot/second.h"

#include "core/timer.h"
#include "tests/snapshot/tree.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void second_start(struct second *second, const char *pvnfs, const char *source)
{
    struct stat before, now;
    *second = (struct second){.directory = "/tmp/pvnfs-model-XXXXXX"};
    if (!mkdtemp(second->directory) || stat(second->directory, &before) < 0 ||
        (second->pid = fork()) < 0)
        FAIL("cannot start a second daemon: %s", strerror(errno));
    if (!second->pid) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        execl(pvnfs, pvnfs, "mount", source, second->directory, "--foreground", "--cache", "never",
              "--log-level", "error", NULL);
        _exit(EXIT_FAILURE);
    }
    while (stat(second->directory, &now) < 0 || now.st_dev == before.st_dev) {
        if (waitpid(second->pid, NULL, WNOHANG))
            FAIL("a second daemon does not serve %s", source);
        coro_sleep(2 * MILLISECOND, "a second daemon");
    }
}

void second_stop(struct second *second)
{
    int status = -1;
    kill(second->pid, SIGTERM);
    while (!waitpid(second->pid, &status, WNOHANG))
        coro_sleep(2 * MILLISECOND, "a second daemon to end");
    if (status || rmdir(second->directory) < 0)
        FAIL("the second daemon did not end well, with status %d", status);
}
