/* pvnfsd. The main thread takes signals and control requests; a worker serves the share. */
#include "core/log.h"
#include "core/loop.h"
#include "core/timer.h"
#include "daemon/control.h"
#include "daemon/vhost/library.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* Beyond --stop-timeout: for reaching the source first, and for taking leave of it afterwards. */
#define STOP_MARGIN (10 * SECOND)

struct daemon {
    struct options options;
    struct worker *worker;
    int signal_fd;
    struct loop_op signal_op;
    struct timer last_resort;
    struct waitq changed;
    bool ended;
};

static void exit_now(struct timer *timer)
{
    log_error("the worker thread is stuck; exiting without it, so writes that the guest had not "
              "synced may be lost");
    _exit(EXIT_FAILURE);
}

static void signalled(struct loop_op *op, int result, unsigned flags)
{
    struct daemon *daemon = container_of(op, struct daemon, signal_op);
    if (daemon->ended)
        return;
    worker_stop(daemon->worker);
    timer_start(&daemon->last_resort, loop_now() + daemon->options.stop_timeout + STOP_MARGIN);
}

static void worker_ended(void *arg)
{
    struct daemon *daemon = arg;
    daemon->ended = true;
    waitq_wake_all(&daemon->changed);
}

static int run(void *arg)
{
    struct daemon *daemon = arg;
    struct control control;
    struct error error;

    if (control_open(&control, &daemon->options, &error) < 0) {
        log_error("%s", error.text);
        return EXIT_FAILURE;
    }
    daemon->worker = control.worker = worker_start(&daemon->options, worker_ended, daemon);

    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_poll_add(sqe, daemon->signal_fd, POLLIN);
    loop_submit(sqe, &daemon->signal_op);
    while (!daemon->ended)
        waitq_wait(&daemon->changed, "the worker to end");

    timer_stop(&daemon->last_resort);
    control_close(&control);
    return worker_free(daemon->worker);
}

/* Before any thread starts, so that all inherit the mask. */
static int catch_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* A local source holds a descriptor for each file that the guest has open. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static int prepare(const struct options *options, struct error *error)
{
    int result = listener_check(options->share.socket_path, "--socket-path", error);
    if (result == 0)
        result = library_prepare(error);
    if (result == 0)
        result = library_start(error);
    return result;
}

int main(int argc, char **argv)
{
    static struct daemon daemon = {.signal_op.done = signalled, .last_resort.fire = exit_now};
    struct error error;

    options_parse(argc, argv, &daemon.options);
    daemon.signal_fd = catch_signals();
    raise_descriptor_limit();
    if (prepare(&daemon.options, &error) < 0) {
        log_error("%s", error.text);
        return EXIT_FAILURE;
    }
    return loop_run(&(struct loop_options){0}, run, &daemon);
}
