/* pvnfsd. The main thread takes signals and control requests; workers serve the shares. */
#include "core/timer.h"
#include "daemon/config.h"
#include "daemon/control.h"
#include "daemon/launch/hand_over.h"
#include "daemon/launch/virtiofsd.h"
#include "daemon/notify.h"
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
    int signal_fd;
    struct loop_op signal_op;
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

static void signalled(struct loop_op *op, int result, unsigned flags)
{
    begin_to_stop();
}

static void watch_signals(void)
{
    struct io_uring_sqe *sqe = loop_sqe();
    program.signal_op.done = signalled;
    program.last_resort.fire = exit_now;
    io_uring_prep_poll_add(sqe, program.signal_fd, POLLIN);
    loop_submit(sqe, &program.signal_op);
}

/* The last of the sandbox goes up before the first socket does. */
static bool open_to_the_world(void)
{
    const char *path = program.config.options.control_path;
    struct error error;

    int result = sandbox_filter_calls(&program.daemon.sandbox, &error);
    if (result == 0 && path)
        result = listener_open(&program.control.listener, path, "--control", NO_GROUP, &error);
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
            log_warn("the cache may hold writes that %s has not received; they wait for a share "
                     "named %s with that source",
                     log.source, log.share);
    }
}

static bool add_shares(void)
{
    struct config *config = &program.config;
    struct error error;

    for (unsigned i = 0; i < config->share_count && !program.daemon.stopping; i++) {
        struct share_options *options = config->shares[i];
        config->shares[i] = NULL;
        if (daemon_add_share(&program.daemon, options, config->options.config_path, &error) < 0) {
            log_error("%s", error.text);
            return false;
        }
    }
    warn_of_waiting_logs();
    if (config->options.ready_fd >= 0 && write(config->options.ready_fd, "\n", 1) < 0)
        return false;
    close_fd(&config->options.ready_fd);
    notify_service_manager("READY=1");
    return true;
}

static int run(void *unused)
{
    struct daemon *daemon = &program.daemon;

    watch_signals();
    bool started = daemon_start(daemon) && open_to_the_world();
    control_start(&program.control, daemon);
    started = started && add_shares();
    while (started && !daemon->stopping)
        waitq_wait(&daemon->changed, "a signal");

    begin_to_stop();
    control_cancel_commands(&program.control);
    daemon_close_shares(daemon);
    control_close(&program.control);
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
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGHUP, SIG_IGN); /* a terminal that closes must not take the guests' storage with it */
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

static int check_sockets(const struct config *config, struct error *error)
{
    int result = 0;
    for (unsigned i = 0; result == 0 && i <= config->share_count; i++) {
        bool control = i == config->share_count;
        const char *path = control ? config->options.control_path : config->shares[i]->socket_path;
        if (!path)
            continue;
        make_run_directory(path);
        result = listener_check(path, control ? "--control" : "--socket-path", error);
    }
    return result;
}

static int open_store(void *error)
{
    const struct options *options = &program.config.options;
    int result = store_open(&options->store, &program.daemon.store, error);
    if (result == 0 && options->log_to_discard)
        store_discard_log(program.daemon.store, options->log_to_discard);
    return result;
}

/* On a loop of its own, while the daemon may still open any path. */
static int open_cache(struct error *error)
{
    const struct store_options *options = &program.config.options.store;
    if (!options->directory && !options->path)
        return 0;
    error_format(error, "cannot open the cache without io_uring");
    return loop_run(&(struct loop_options){0}, open_store, error) ? -EIO : 0;
}

/* The sandbox binds only threads that start after it, and the vhost library starts some. */
static int prepare(struct error *error)
{
    struct config *config = &program.config;

    program.daemon.options = &config->options;
    program.control.listener.fd = -1;
    program.signal_fd = catch_signals();
    raise_descriptor_limit();
    snapshot_prepare();

    int result = check_sockets(config, error);
    if (result == 0)
        result = open_cache(error);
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

static int serve(void)
{
    struct error error;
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
    else if ((status = hand_over(&program.config, &words)) == NOT_A_PLACEHOLDER)
        status = serve();
    config_free(&program.config);
    return status;
}
