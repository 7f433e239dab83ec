/* Runs the user's command, and carries its input and output. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/run/init/init.h"
#include "cli/run/protocol.h"

enum {
    STREAMS = 3,
    OPEN_FILES = 1 << 16,
    KILL_PATIENCE_MS = 10000
};

/* The two ends of stdin, stdout and stderr. A terminal has no separate stderr on init's side. */
struct streams {
    int command[STREAMS];
    int init[STREAMS];
};

static void open_pipes(struct streams *streams)
{
    for (int i = 0; i < STREAMS; i++) {
        int ends[2];

        if (pipe2(ends, O_CLOEXEC) < 0)
            die("cannot make a pipe");
        streams->command[i] = ends[i != STDIN_FILENO];
        streams->init[i] = ends[i == STDIN_FILENO];
    }
}

static void open_terminal(struct streams *streams)
{
    int master, slave;

    if (openpty(&master, &slave, NULL, NULL, NULL) < 0)
        die("cannot make a terminal");
    *streams = (struct streams){{slave, dup(slave), dup(slave)}, {master, dup(master), -1}};
}

static pid_t fork_or_die(void)
{
    pid_t pid = fork();

    if (pid < 0)
        die("cannot start a process");
    return pid;
}

static _Noreturn void exec_command(char **command, const char *terminal, const int *streams)
{
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    for (int i = 0; i < STREAMS; i++)
        dup2(streams[i], i);
    close_range(STREAMS, ~0U, 0);
    if (terminal)
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES, OPEN_FILES});
    clearenv();
    setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 1);
    setenv("HOME", "/tmp", 1);
    setenv("TERM", terminal ? terminal : "dumb", 1);
    if (chdir("/mnt") < 0) {
        perror("pvnfs: cannot enter /mnt in the guest");
        _exit(126);
    }
    execvp(command[0], command);
    int status = errno == ENOENT ? 127 : 126;
    fprintf(stderr, "pvnfs: cannot run %s in the guest: %m\n", command[0]);
    _exit(status);
}

/* A process of its own, so that a command which does not read its input still has its output read.
 */
static _Noreturn void feed_input(int fd)
{
    for (struct frame frame;;) {
        port_receive(&frame);
        if (frame.header.type == FRAME_WINDOW)
            ioctl(fd, TIOCSWINSZ, frame.data);
        else if (frame.header.size == 0 || write(fd, frame.data, frame.header.size) < 0)
            _exit(0);
    }
}

/* Passes on what the streams hold, waiting up to `timeout`. Returns false if nothing happened. */
static bool forward_output(struct pollfd *fds, int timeout)
{
    char data[FRAME_DATA_MAX];

    if (poll(fds, STREAMS, timeout) <= 0)
        return false;
    for (int i = STDOUT_FILENO; i <= STDERR_FILENO; i++) {
        if (!fds[i].revents)
            continue;
        ssize_t size = read(fds[i].fd, data, sizeof(data));
        if (size > 0)
            port_send(i == STDOUT_FILENO ? FRAME_STDOUT : FRAME_STDERR, data, size);
        else
            fds[i].fd = -1;
    }
    return true;
}

/* Reaps what has ended, and sets `status` if `command` has. Returns false once no child is left. */
static bool reap(int signals, pid_t command, int *status)
{
    struct signalfd_siginfo ignored;
    int result;
    pid_t pid;

    while (read(signals, &ignored, sizeof(ignored)) > 0)
        continue;
    while ((pid = waitpid(-1, &result, WNOHANG)) > 0)
        if (pid == command)
            *status = WIFEXITED(result) ? WEXITSTATUS(result) : 128 + WTERMSIG(result);
    return pid == 0;
}

static int supervise(int signals, pid_t command, const int *streams)
{
    struct pollfd fds[STREAMS] = {
        {.fd = signals, .events = POLLIN},
        {.fd = streams[STDOUT_FILENO], .events = POLLIN},
        {.fd = streams[STDERR_FILENO], .events = POLLIN},
    };
    int status = -1;

    while (status < 0)
        if (forward_output(fds, -1) && fds[0].revents)
            reap(signals, command, &status);
    kill(-1, SIGKILL);
    /* Not for ever: a process that waits for a lock on the share cannot be killed. */
    while (reap(signals, 0, &status) && forward_output(fds, KILL_PATIENCE_MS))
        continue;
    fds[0].fd = -1;
    while (forward_output(fds, 0))
        continue;
    return status;
}

int run_command(char **command, const char *terminal)
{
    struct streams streams;
    sigset_t child;

    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child, NULL);
    int signals = signalfd(-1, &child, SFD_NONBLOCK);
    if (signals < 0)
        die("cannot watch for signals");
    if (terminal)
        open_terminal(&streams);
    else
        open_pipes(&streams);

    pid_t pid = fork_or_die();
    if (pid == 0)
        exec_command(command, terminal, streams.command);
    for (int i = 0; i < STREAMS; i++)
        close(streams.command[i]);
    if (fork_or_die() == 0)
        feed_input(streams.init[STDIN_FILENO]);
    close(streams.init[STDIN_FILENO]);
    return supervise(signals, pid, streams.init);
}
