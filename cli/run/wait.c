#include "cli/run/wait.h"

#include "core/log.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

static int signals = -1;
static int caught;
static bool resized;

void wait_catch_signals(void)
{
    static const int watched[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGWINCH};
    sigset_t set;

    signal(SIGPIPE, SIG_DFL);
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_LEN(watched); i++) {
        struct sigaction action;
        /* What nohup or a shell has set to be ignored stays so. */
        if (sigaction(watched[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, watched[i]);
    }
    sigprocmask(SIG_BLOCK, &set, NULL);
    signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals < 0)
        log_fatal("cannot watch for signals: %m");
}

void wait_raise_caught_signal(void)
{
    sigset_t none;

    if (caught)
        raise(caught);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static int read_signals(void)
{
    struct signalfd_siginfo info;

    while (read(signals, &info, sizeof(info)) == sizeof(info)) {
        if (info.ssi_signo != SIGWINCH) {
            caught = (int)info.ssi_signo;
            return -EINTR;
        }
        resized = true;
    }
    return 0;
}

int wait_for(struct pollfd *fds, size_t count, uint64_t deadline)
{
    struct pollfd all[WAIT_FDS_MAX + 1];
    uint64_t now = now_ns();

    assert(count <= WAIT_FDS_MAX);
    memcpy(all, fds, count * sizeof(*fds));
    all[count] = (struct pollfd){.fd = signals, .events = POLLIN};
    if (now >= deadline)
        return -ETIMEDOUT;
    int milliseconds = (int)MIN((deadline - now) / MILLISECOND + 1, INT_MAX);
    if (poll(all, count + 1, milliseconds) < 0 && errno != EINTR)
        log_fatal("cannot wait: %m");
    memcpy(fds, all, count * sizeof(*fds));
    return all[count].revents ? read_signals() : 0;
}

bool wait_saw_resize(void)
{
    bool saw = resized;
    resized = false;
    return saw;
}
