#include "daemon/supervisor/supervisor.h"

#include "core/parse.h"
#include "daemon/supervisor/depot.h"
#include "daemon/supervisor/roster.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Each holds the descriptor of an exported depot: to take over, or only to say whether it could. */
#define HANDOVER_VARIABLE "PVNFS_HANDOVER"
#define TRIAL_VARIABLE "PVNFS_TRIAL"
#define TRIAL_PASSED "pvnfsd can take over\n"
#define TRIAL_TIME (20 * SECOND)

/* After so many deaths in a row, each within SHORT_LIFE, it waits before each next try. */
#define HASTY_TRIES 8
#define SHORT_LIFE (5 * SECOND)
#define PAUSE_STEP (20 * MILLISECOND)
#define PAUSE_MAX (2 * SECOND)

struct supervisor {
    struct config *config;
    char *program;
    struct words arguments;
    struct succession succession;
    int signal_fd, channel;
    pid_t child;
    bool child_was_ready, trial_passed;
    bool stopping;
    unsigned hasty;
};

/* The path that we were started by, not the file: an upgrade puts another there. */
static char *find_program(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the vector holds addresses as integers */
    const char *path = (const char *)getauxval(AT_EXECFN);
    if (path && strncmp(path, "/proc/", 6) != 0 && strncmp(path, "/dev/fd/", 8) != 0)
        return must_strdup(path);
    return realpath("/proc/self/exe", NULL) ?: must_strdup("/proc/self/exe");
}

/* Whoever waited on --ready-fd has been told. */
static void keep_arguments(struct words *out, char **argv)
{
    for (; *argv; argv++) {
        if (!strcmp(*argv, "--ready-fd") && argv[1])
            argv++;
        else if (strncmp(*argv, "--ready-fd=", strlen("--ready-fd=")) != 0)
            words_add(out, *argv);
    }
}

bool supervisor_has_called(void)
{
    return getenv(HANDOVER_VARIABLE) || getenv(TRIAL_VARIABLE);
}

static int take_variable(const char *name)
{
    const char *text = getenv(name);
    uint64_t fd;
    bool given = text && parse_number(text, 0, INT32_MAX, &fd);
    unsetenv(name);
    return given ? (int)fd : -1;
}

/* Returns only on failure, with errno set. */
static void execute(const struct supervisor *supervisor, const char *variable)
{
    AUTO_CLOSE int depot = depot_export();
    AUTO_FREE char *number = must_printf("%d", depot);
    const struct config *config = supervisor->config;

    if (depot < 0 || fcntl(depot, F_SETFD, 0) < 0 || setenv(variable, number, 1) < 0)
        return;
    if (config->share_count && config->shares[0]->listen_fd >= 0)
        fcntl(config->shares[0]->listen_fd, F_SETFD, 0);
    execv(supervisor->program, supervisor->arguments.at);
    int cause = errno;
    unsetenv(variable);
    errno = cause;
}

/* --- Trying the installed program --- */

static int pass_trial(int depot, const struct config *config)
{
    struct error error;

    if (depot_import(depot, false, &error) < 0 || roster_check(config, &error) < 0) {
        fprintf(stderr, "%s\n", error.text);
        return EXIT_FAILURE;
    }
    return fputs(TRIAL_PASSED, stderr) < 0;
}

static void read_until_end(int fd, char *text, size_t room)
{
    uint64_t deadline = now_ns() + TRIAL_TIME;
    size_t size = 0;

    for (uint64_t now; size < room - 1 && (now = now_ns()) < deadline;) {
        if (poll(&(struct pollfd){fd, POLLIN}, 1, (int)((deadline - now) / MILLISECOND)) <= 0)
            continue;
        ssize_t got = read(fd, text + size, room - 1 - size);
        if (got <= 0)
            break;
        size += (size_t)got;
    }
    text[size] = '\0';
}

static const char *last_line(char *text)
{
    size_t length = strlen(text);
    if (length && text[length - 1] == '\n')
        text[length - 1] = '\0';
    const char *newline = strrchr(text, '\n');
    return newline ? newline + 1 : *text ? text : "it does not say why";
}

static int try_program(const struct supervisor *supervisor, struct error *error)
{
    char output[4096];
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(error, -errno, "cannot make a pipe: %s", strerror(errno));
    AUTO_CLOSE int from_child = ends[0];
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        execute(supervisor, TRIAL_VARIABLE);
        dprintf(STDERR_FILENO, "%s\n", strerror(errno));
        _exit(EXIT_FAILURE);
    }
    close_fd(&ends[1]);
    if (child < 0)
        return error_set(error, -errno, "cannot start a process: %s", strerror(errno));

    read_until_end(from_child, output, sizeof(output));
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    if (strstr(output, TRIAL_PASSED))
        return 0;
    return error_set(error, -ENOEXEC, "%.100s cannot take over: %.380s", supervisor->program,
                     last_line(output));
}

/* --- One serving process --- */

/* Returns false once no more can come. */
static bool take_messages(struct supervisor *supervisor, bool alive)
{
    struct error error;
    enum depot_news news;

    while ((news = depot_receive(supervisor->channel)) != DEPOT_QUIET && news != DEPOT_CLOSED) {
        supervisor->child_was_ready |= news == DEPOT_READY;
        if (news == DEPOT_TRIAL_WANTED && alive) {
            supervisor->trial_passed = try_program(supervisor, &error) == 0;
            depot_tell_verdict(supervisor->channel, supervisor->trial_passed ? "" : error.text);
        }
    }
    return news != DEPOT_CLOSED;
}

static void pass_on_signals(struct supervisor *supervisor)
{
    struct signalfd_siginfo signal;

    while (read(supervisor->signal_fd, &signal, sizeof(signal)) == sizeof(signal)) {
        if (signal.ssi_signo == SIGCHLD)
            continue;
        supervisor->stopping |= signal.ssi_signo != SIGHUP;
        kill(supervisor->child, (int)signal.ssi_signo);
    }
}

/* Returns its wait status. */
static int watch_child(struct supervisor *supervisor)
{
    struct pollfd watched[] = {{supervisor->signal_fd, POLLIN}, {supervisor->channel, POLLIN}};
    int status = 0;

    if (supervisor->stopping)
        kill(supervisor->child, SIGTERM);
    while (waitpid(supervisor->child, &status, WNOHANG) == 0) {
        poll(watched, ARRAY_LEN(watched), -1);
        pass_on_signals(supervisor);
        if (!take_messages(supervisor, true))
            watched[1].fd = -1;
    }
    take_messages(supervisor, false);
    close_fd(&supervisor->channel);
    return status;
}

/* Returns as fork does. */
static pid_t start_child(struct supervisor *supervisor)
{
    pid_t parent = getpid();
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    supervisor->child_was_ready = supervisor->trial_passed = false;
    supervisor->child = fork();
    if (supervisor->child == 0) {
        prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
        if (getppid() != parent)
            _exit(EXIT_FAILURE);
        close_fd(&ends[0]);
        depot_connect(ends[1]);
        return 0;
    }
    close_fd(&ends[1]);
    if (supervisor->child < 0)
        close_fd(&ends[0]);
    supervisor->channel = ends[0];
    close_fd(&supervisor->config->options.ready_fd);
    return supervisor->child;
}

/* --- One after another --- */

static void restart(struct supervisor *supervisor)
{
    /* It stays pending, and so the new program hears of it. */
    if (supervisor->stopping)
        raise(SIGTERM);
    depot_survive_exec(true);
    execute(supervisor, HANDOVER_VARIABLE);
    log_error("cannot execute %s (%s); going on with the old program", supervisor->program,
              strerror(errno));
    depot_survive_exec(false);
}

/* So that whoever started us sees what happened. */
static int end_as(int status)
{
    sigset_t one;

    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(WTERMSIG(status), SIG_DFL);
    sigemptyset(&one);
    sigaddset(&one, WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    raise(WTERMSIG(status));
    return EXIT_FAILURE;
}

static void pace(struct supervisor *supervisor, bool hasty)
{
    supervisor->hasty = hasty ? supervisor->hasty + 1 : 0;
    if (supervisor->hasty <= HASTY_TRIES)
        return;
    unsigned doublings = MIN(supervisor->hasty - HASTY_TRIES, 8);
    poll(NULL, 0, (int)(MIN(PAUSE_STEP << doublings, PAUSE_MAX) / MILLISECOND));
}

/* Returns whether another process is to follow the one that has ended. */
static bool prepare_successor(struct supervisor *supervisor, int status, uint64_t life)
{
    struct succession *next = &supervisor->succession;
    bool restarting =
        WIFEXITED(status) && WEXITSTATUS(status) == EXIT_RESTART && supervisor->trial_passed;
    bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    /* The first that cannot start has no guest to lose. A later one may do better next time. */
    bool failed_to_start = !supervisor->child_was_ready && next->has_predecessor;

    if (!restarting && (supervisor->stopping ||
                        !(failed_to_start || (supervisor->child_was_ready && WIFSIGNALED(status)))))
        return false;
    next->has_predecessor = true;
    next->same_shares |= supervisor->child_was_ready;
    next->after_fault = WIFSIGNALED(status) && !killed;
    if (restarting)
        restart(supervisor);
    else if (WIFSIGNALED(status))
        log_error("the serving process died (%s); another takes over", strsignal(WTERMSIG(status)));
    pace(supervisor, !restarting && !killed && life < SHORT_LIFE);
    return true;
}

static int run_children(struct supervisor *supervisor)
{
    for (;;) {
        uint64_t born = now_ns();
        pid_t child = start_child(supervisor);
        if (child == 0)
            return SUPERVISOR_SERVE;
        if (child < 0)
            log_error("cannot start a serving process: %s", strerror(errno));
        int status = child < 0 ? W_EXITCODE(EXIT_FAILURE, 0) : watch_child(supervisor);
        if (!prepare_successor(supervisor, status, now_ns() - born))
            return end_as(status);
    }
}

static int watch_signals(void)
{
    sigset_t signals;

    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

int supervise(char **argv, struct config *config, struct succession *out)
{
    int trial = take_variable(TRIAL_VARIABLE), handover = take_variable(HANDOVER_VARIABLE);
    struct error error;

    if (trial >= 0)
        return pass_trial(trial, config);
    if (handover >= 0 && depot_import(handover, true, &error) < 0) {
        log_error("cannot take over: %s", error.text);
        return EXIT_FAILURE;
    }

    struct supervisor supervisor = {
        .config = config,
        .program = find_program(),
        .succession.has_predecessor = handover >= 0,
        .signal_fd = watch_signals(),
    };
    keep_arguments(&supervisor.arguments, argv);
    int status = run_children(&supervisor);

    *out = supervisor.succession;
    close_fd(&supervisor.signal_fd);
    words_free(&supervisor.arguments);
    free(supervisor.program);
    return status;
}
