/*
 * pvnfsd. It becomes a supervisor and a serving process. In that, the main thread takes signals and
 * control requests, and workers serve the shares.
 */
#include "core/timer.h"
#include "daemon/config.h"
#include "daemon/control.h"
#include "daemon/launch/hand_over.h"
#include "daemon/launch/virtiofsd.h"
#include "daemon/notify.h"
#include "daemon/restart.h"
#include "daemon/supervisor/depot.h"
#include "daemon/supervisor/roster.h"
#include "daemon/supervisor/supervisor.h"
#include "daemon/vhost/library.h"
#include "proto/control.h"
#include "snapshot/snapshot.h"

#include <errno.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

/* Beyond --stop-timeout: for a try to reach a source, or for taking leave of one. */
#define STOP_MARGIN (10 * SECOND)

/* The kernel takes a moment to close the sockets and the cache of a process that has been killed.
 */
#define RELEASE_TIME (300 * MILLISECOND)
#define RELEASE_PAUSE (2 * MILLISECOND)

static const char usage[] =
    "Usage: pvnfsd --socket-path SOCK --shared-dir SOURCE [OPTION...]\n"
    "       pvnfsd --config FILE [--check-config] [OPTION...]\n"
    "\n"
    "Serves SOURCE to the virtiofs driver of a QEMU guest, and stays in the foreground. A SOURCE "
    "is\n"
    "nfs://HOST[:PORT]/PATH[?version=3|4|4.1|4.2][&mountport=N], HOST:/PATH,\n"
    "smb://[DOMAIN;][USER@]HOST[:PORT]/SHARE[/PATH], //HOST/SHARE or a directory.\n"
    "With neither form, it reads " CONFIG_DEFAULT_PATH ". --version prints the version.\n"
    "It also takes virtiofsd's flags as libvirt and Proxmox pass them, and --print-capabilities.\n";

static struct program {
    struct config config;
    struct daemon daemon;
    struct control control;
    struct succession succession;
    int signal_fd;
    struct loop_op signal_op;
    struct coro_group restarts;
    struct timer last_resort;
} program;

static void exit_now(struct timer *timer)
{
    log_error("a worker thread is stuck; exiting without it, so writes that a guest had not synced "
              "may be lost");
    _exit(EXIT_FAILURE);
}

static void begin_to_stop(void)
{
    if (!timer_running(&program.last_resort))
        timer_start(&program.last_resort,
                    loop_now() + program.config.options.stop_timeout + STOP_MARGIN);
    daemon_ask_to_stop(&program.daemon);
}

static void restart_for_signal(void *unused)
{
    struct error error;
    restart_daemon(&program.daemon, false, -1, &error);
    log_error("SIGHUP: %s", error.text);
}

static void watch_signals(void)
{
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_poll_add(sqe, program.signal_fd, POLLIN);
    loop_submit(sqe, &program.signal_op);
}

/* A terminal that closes sends SIGHUP too, and must not take the guests' storage with it. */
static void signalled(struct loop_op *op, int result, unsigned flags)
{
    struct signalfd_siginfo signal = {.ssi_signo = 0};

    if (read(program.signal_fd, &signal, sizeof(signal)) > 0 && signal.ssi_signo != SIGHUP)
        begin_to_stop();
    if (program.daemon.stopping)
        return;
    if (signal.ssi_signo && depot_exists() && !program.daemon.restarting)
        coro_group_spawn(&program.restarts, restart_for_signal, NULL);
    watch_signals();
}

/* The last of the sandbox goes up before the first socket does. */
static bool open_to_the_world(void)
{
    const char *path = program.config.options.control_path;
    struct listener *listener = &program.control.listener;
    struct error error;

    int result = sandbox_filter_calls(&program.daemon.sandbox, &error);
    if (result == 0 && !listener_take_over(listener, path, DEPOT_DAEMON) && path) {
        result = listener_open(listener, path, "--control", NO_GROUP, &error);
        if (result == 0)
            listener_deposit(listener, DEPOT_DAEMON);
    }
    if (result < 0)
        log_error("%s", error.text);
    return result == 0;
}

static void warn_of_waiting_logs(void)
{
    struct store *store = program.daemon.store;
    struct store_log_status log;
    struct error absent;

    for (unsigned i = 0; store && store_log_status(store, i, &log); i++) {
        if (!daemon_find_share(&program.daemon, log.share, &absent))
            log_warn("the cache may hold writes that %s has not received; they wait, in the log "
                     "of %s, for a share that may write to that source",
                     log.source, log.share);
    }
}

/* Once there have been guests, one share's failure must not cost the others theirs. */
static bool add_share(struct share_options *options)
{
    bool has_predecessor = program.succession.has_predecessor;
    uint32_t number = roster_find(options);
    struct error error;

    if (daemon_add_share(&program.daemon, options,
                         program.config.options.config_path || has_predecessor, &error) == 0)
        return true;
    log_error("%s", error.text);
    if (number)
        depot_drop(number, SLOT_SHARE, SLOT_LAST);
    return has_predecessor;
}

static bool add_shares(void)
{
    struct config *config = &program.config;
    struct share_options *options;

    if (!program.succession.same_shares)
        roster_prune(config);
    for (unsigned i = 0; program.daemon.store && i < config->share_count; i++)
        store_expect_share(program.daemon.store, config->shares[i]->name, true);
    for (unsigned i = 0; i < config->share_count && !program.daemon.stopping; i++) {
        options = config->shares[i];
        if (program.succession.same_shares && !roster_find(options))
            continue; /* it has been removed by command */
        config->shares[i] = NULL;
        if (!add_share(options))
            return false;
    }
    while ((options = roster_next_added(&config->options)))
        add_share(options);
    warn_of_waiting_logs();
    depot_say_ready();
    if (config->options.ready_fd >= 0 && write(config->options.ready_fd, "\n", 1) < 0)
        return false;
    close_fd(&config->options.ready_fd);
    notify_service_manager("READY=1");
    return true;
}

static int run(void *unused)
{
    struct daemon *daemon = &program.daemon;

    program.signal_op.done = signalled;
    program.last_resort.fire = exit_now;
    /* One that is told to stop still takes over first, to make the guests' writes stable. */
    if (!program.succession.has_predecessor)
        watch_signals();
    daemon->starting = true;
    bool started = daemon_start(daemon) && open_to_the_world();
    control_start(&program.control, daemon);
    started = started && add_shares();
    daemon->starting = false;
    waitq_wake_all(&daemon->changed);
    if (program.succession.has_predecessor)
        watch_signals();
    if (started)
        restart_finish(daemon);
    while (started && !daemon->stopping)
        waitq_wait(&daemon->changed, "a signal");

    begin_to_stop();
    control_cancel_commands(&program.control);
    daemon_close_shares(daemon);
    control_close(&program.control);
    coro_group_wait(&program.restarts, "a restart to be refused");
    daemon_stop_workers(daemon);
    store_close(daemon->store);
    timer_stop(&program.last_resort);
    return started && !daemon->lost_writes ? EXIT_SUCCESS : EXIT_FAILURE;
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

/* /run is empty after every boot. A failure here shows when the socket is checked. */
static void make_run_directory(const char *socket_path)
{
    char standard[] = CONTROL_DEFAULT_PATH;
    const char *directory = dirname(standard);
    size_t length = strlen(directory);
    if (!strncmp(socket_path, directory, length) && socket_path[length] == '/')
        mkdir(directory, ACCESSPERMS & ~(S_IWGRP | S_IWOTH));
}

static int check_sockets(struct error *error)
{
    const struct config *config = &program.config;
    int result = 0;
    for (unsigned i = 0; result == 0 && i <= config->share_count; i++) {
        bool control = i == config->share_count;
        const char *path = control ? config->options.control_path : config->shares[i]->socket_path;
        if (!path)
            continue;
        make_run_directory(path);
        if (!program.succession.has_predecessor)
            result = listener_check(path, control ? "--control" : "--socket-path", error);
    }
    return result;
}

static int open_store(void *error)
{
    const struct options *options = &program.config.options;
    int result = store_open(&options->store, &program.daemon.store, error);
    if (result == 0 && options->log_to_discard && !program.succession.has_predecessor &&
        store_discard_log(program.daemon.store, options->log_to_discard) == -ENOENT)
        log_warn("--cache-discard-log: the cache has no log of a share named %s",
                 options->log_to_discard);
    return result;
}

/* On a loop of its own, while the daemon may still open any path. */
static int open_cache(struct error *error)
{
    const struct store_options *options = &program.config.options.store;
    if (!options->directory && !options->path)
        return 0;
    error_format(error, "cannot open the cache without io_uring");
    int result = loop_run(&(struct loop_options){0}, open_store, error);
    return result > 0 ? -EIO : result;
}

static int once_released(int (*attempt)(struct error *error), struct error *error)
{
    uint64_t deadline = now_ns() + (program.succession.has_predecessor ? 10 : 1) * RELEASE_TIME;
    int result;

    while (((result = attempt(error)) == -EBUSY || result == -EADDRINUSE) && now_ns() < deadline)
        usleep(RELEASE_PAUSE / MICROSECOND);
    return result;
}

/* The sandbox binds only threads that start after it, and the vhost library starts some. */
static int prepare(struct error *error)
{
    struct config *config = &program.config;

    program.daemon.options = &config->options;
    program.control.listener.fd = -1;
    program.daemon.after_fault = program.succession.after_fault;
    snapshot_prepare();

    int result = once_released(check_sockets, error);
    if (result == 0)
        result = once_released(open_cache, error);
    if (result == 0)
        result = library_prepare(error);
    if (result == 0)
        result = sandbox_enter(&program.daemon.sandbox, config, error);
    if (result == 0)
        result = library_start(error);
    return result;
}

static int list_shares(const struct config *config)
{
    for (unsigned i = 0; i < config->share_count; i++) {
        const struct share_options *share = config->shares[i];
        char source[PATH_MAX], socket[PATH_MAX];
        escape_text(source, sizeof(source), share->source_text);
        escape_text(socket, sizeof(socket), share->socket_path);
        printf("%s: %s on %s%s\n", share->name, source, socket,
               share->stack.readonly ? ", read-only" : "");
    }
    return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int serve(char **argv)
{
    const struct share_options *first = program.config.shares[0];
    struct error error;

    program.signal_fd = catch_signals();
    raise_descriptor_limit();
    /* A host mount's requests are the kernel's to keep, and it gives them up with its reader. */
    int status = first && first->fuse_fd >= 0
                     ? SUPERVISOR_SERVE
                     : supervise(argv, &program.config, &program.succession);
    if (status != SUPERVISOR_SERVE)
        return status;
    if (prepare(&error) < 0) {
        log_error("%s", error.text);
        return EXIT_FAILURE;
    }
    return loop_run(&(struct loop_options){0, program.daemon.sandbox.restrict_ring}, run, NULL);
}

int main(int argc, char **argv)
{
    struct error error;

    if (argc == 2 && (!strcmp(argv[1], "--version") || !strcmp(argv[1], "-V"))) {
        puts("pvnfsd " PVNFS_VERSION);
        return EXIT_SUCCESS;
    }
    if (argc >= 2 && (!strcmp(argv[argc - 1], "--help") || !strcmp(argv[1], "--help") ||
                      !strcmp(argv[1], "-h"))) {
        fputs(usage, stdout);
        options_print_help();
        return EXIT_SUCCESS;
    }

    if (argc == 2 && !strcmp(argv[1], "--print-capabilities")) {
        puts(virtiofsd_capabilities);
        return EXIT_SUCCESS;
    }

    AUTO_WORDS struct words words = {0};
    if (virtiofsd_translate(argv + (argc > 0), &words, &error) < 0) {
        log_error("%s", error.text);
        return EXIT_USAGE;
    }
    int status = config_load(&program.config, words.at ?: (char *[]){NULL}, &error);
    log_level = program.config.options.log_level;
    if (program.config.options.syslog)
        log_to_syslog();
    if (!status && !program.config.share_count)
        log_warn("%s has no [share NAME] section; add one, or use 'pvnfs share add'",
                 program.config.options.config_path);
    if (status)
        log_error("%s", error.text);
    else if (program.config.options.check_config)
        status = list_shares(&program.config);
    else if (supervisor_has_called() ||
             (status = hand_over(&program.config, &words)) == NOT_A_PLACEHOLDER)
        status = serve(argv);
    config_free(&program.config);
    return status;
}
