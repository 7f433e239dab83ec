#include "cli/run/child.h"

#include "cli/run/wait.h"
#include "core/log.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOG_TAIL ((off_t)(64 * KIB))
#define RELEASE_PATIENCE (5 * SECOND)

/* A session of its own keeps the terminal's signals from it: pvnfs ends things in order. */
static _Noreturn void become(char **command, pid_t parent, int output, int report)
{
    sigset_t none;

    setsid();
    signal(SIGTERM, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (getppid() == parent && null >= 0 && dup2(null, STDIN_FILENO) >= 0 &&
        dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0)
        execvp(command[0], command);
    int cause = errno;
    _exit(write(report, &cause, sizeof(cause)) < 0 ? 126 : 127);
}

static void reap(struct child *child)
{
    waitpid(child->pid, &child->status, 0);
    child->pid = 0;
}

static int spawn(struct child *child, char **command)
{
    int ends[2], cause = 0;
    pid_t parent = getpid();

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    AUTO_CLOSE int report = ends[0];
    pid_t pid = fork();
    if (pid == 0)
        become(command, parent, child->log < 0 ? STDERR_FILENO : child->log, ends[1]);
    close_fd(&ends[1]);
    if (pid < 0)
        return -errno;

    child->pid = pid;
    child->ended = pidfd_open(pid, 0);
    if (child->ended < 0 || read(report, &cause, sizeof(cause)) < 0)
        cause = errno;
    if (cause) {
        kill(pid, SIGKILL);
        reap(child);
    }
    return -cause;
}

int child_start(struct child *child, const struct words *command, bool live, struct error *error)
{
    *child = CHILD_NONE;
    if (!live) {
        child->log = memfd_create("log", MFD_CLOEXEC);
        if (child->log < 0 || fcntl(child->log, F_SETFL, O_APPEND) < 0)
            return error_set(error, -errno, "cannot make a log for %s: %m", command->at[0]);
    }
    int result = spawn(child, command->at);
    if (result < 0)
        error_format(error, "cannot run %s: %s", command->at[0], strerror(-result));
    return result;
}

int child_wait(struct child *child, uint64_t deadline)
{
    while (child->pid) {
        struct pollfd ended = {.fd = child->ended, .events = POLLIN};
        int result = wait_for(&ended, 1, deadline);
        if (result < 0)
            return result;
        if (ended.revents)
            reap(child);
    }
    return 0;
}

void child_stop(struct child *child, uint64_t patience)
{
    if (!child->pid)
        return;
    if (patience)
        kill(-child->pid, SIGTERM);
    if (child_wait(child, patience == NEVER ? NEVER : now_ns() + patience) < 0) {
        kill(-child->pid, SIGKILL);
        reap(child);
    }
}

const char *child_fate(const struct child *child, char *text, size_t size)
{
    if (WIFSIGNALED(child->status))
        snprintf(text, size, "was killed by signal %d", WTERMSIG(child->status));
    else
        snprintf(text, size, "exited with status %d", WEXITSTATUS(child->status));
    return text;
}

char *child_log(const struct child *child)
{
    char *text = must_calloc(LOG_TAIL + 1, 1);
    off_t size = child->log < 0 ? 0 : lseek(child->log, 0, SEEK_END);

    if (size > 0 && pread(child->log, text, LOG_TAIL, MAX(size - LOG_TAIL, 0)) < 0)
        text[0] = '\0';
    return text;
}

void child_show_log(const struct child *child)
{
    AUTO_FREE char *text = child_log(child);
    char *rest = text;

    for (char *line; (line = strsep(&rest, "\r\n"));) {
        char escaped[2048];
        if (escape_text(escaped, sizeof(escaped), line)) {
            fprintf(stderr, "%s\n", escaped);
        }
    }
}

void child_release(struct child *child)
{
    child_stop(child, RELEASE_PATIENCE);
    close_fd(&child->ended);
    close_fd(&child->log);
}
