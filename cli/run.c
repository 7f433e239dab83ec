/*
 * pvnfs run: boots a throwaway guest on a share and runs a command in it.
 *
 * One pvnfsd serves the source and another the host's root, read-only. QEMU boots a stock kernel
 * with an initramfs made here, whose init (run/init/) mounts both and runs the command. What QEMU,
 * the console and the daemons print is held back and shown on failure, so that stdout and stderr
 * are the command's alone.
 */
#include "cli/commands.h"
#include "cli/run/initramfs.h"
#include "cli/run/kvm.h"
#include "cli/run/protocol.h"
#include "cli/run/qemu.h"
#include "cli/run/relay.h"
#include "cli/run/wait.h"
#include "core/log.h"
#include "stack/source.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define QEMU_PATIENCE (10 * SECOND)
#define SOCKET_DIR_MAX 80 /* leaves room for a name within a socket address */

enum {
    ROOT_SHARE,
    FIRST_SHARE
};

struct run {
    struct run_options options;
    struct kernel kernel;
    struct job job;
    struct share shares[FIRST_SHARE + RUN_SHARES_MAX];
    size_t share_count;
    struct child qemu;
    int initramfs;
    int port;
    struct error error;
};

static void describe_job(struct run *run)
{
    struct job *job = &run->job;

    words_add(&job->shares, "mnt");
    for (size_t i = 2; i <= run->share_count - FIRST_SHARE; i++)
        words_printf(&job->shares, "mnt%zu", i);
    words_add_all(&job->command, &run->options.command);
    if (job->command.count)
        return;
    words_add(&job->command, "bash");
    if (isatty(STDIN_FILENO)) {
        const char *type = getenv("TERM");
        job->terminal = type ? type : "dumb";
    }
}

static int start_daemons(struct run *run, const char *directory)
{
    const struct run_options *options = &run->options;
    struct share *root = &run->shares[ROOT_SHARE], *own = &run->shares[FIRST_SHARE];
    AUTO_FREE char *root_path = must_printf("%s/root", directory);
    AUTO_FREE char *own_path = must_printf("%s/share", directory);
    AUTO_WORDS struct words read_only = {0};

    words_add_each(&read_only, "--readonly", "--cache", "always");
    int result = share_start(root, "/", root_path, &read_only, options->verbose, &run->error);
    if (result == 0 && options->source) {
        /* Somebody at a terminal should hear at once that the server has gone away. */
        bool live = options->verbose || isatty(STDERR_FILENO);
        result = share_start(own, options->source, own_path, &options->daemon_arguments, live,
                             &run->error);
        if (result == 0)
            result = share_connect(own, own_path, &run->error);
    }
    return result < 0 ? result : share_connect(root, root_path, &run->error);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
    return remove(path);
}

/* The sockets' names go as soon as they are connected, so that nothing is left to clean up. */
static int connect_shares(struct run *run)
{
    const struct words *sockets = &run->options.sockets;
    const char *base = getenv("TMPDIR");
    if (!base || base[0] != '/' || strlen(base) > SOCKET_DIR_MAX)
        base = "/tmp";

    AUTO_FREE char *directory = must_printf("%s/pvnfs-run.XXXXXX", base);
    if (!mkdtemp(directory))
        return error_set(&run->error, -errno, "cannot make a directory in %s: %m; set TMPDIR",
                         base);
    int result = start_daemons(run, directory);
    nftw(directory, remove_entry, 1, FTW_DEPTH | FTW_PHYS);

    struct share *attached = &run->shares[run->share_count - sockets->count];
    for (size_t i = 0; i < sockets->count && result == 0; i++)
        result = share_connect(&attached[i], sockets->at[i], &run->error);
    return result;
}

static int boot(struct run *run)
{
    const struct run_options *options = &run->options;
    AUTO_WORDS struct words command = {0};
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(&run->error, -errno, "cannot make a socket: %m");
    run->port = ends[0];
    AUTO_CLOSE int guest_end = ends[1];

    qemu_add_machine(&command, options, run->kernel.image, run->initramfs,
                     options->verbose ? "" : "quiet");
    qemu_add_port(&command, guest_end);
    qemu_add_share(&command, RUN_ROOT_TAG, run->shares[ROOT_SHARE].connection, 1);
    for (size_t i = 0; i < run->job.shares.count; i++)
        qemu_add_share(&command, run->job.shares.at[i], run->shares[FIRST_SHARE + i].connection,
                       options->queues ? options->queues : options->cpus);
    words_add_all(&command, &options->qemu_arguments);
    return qemu_start(&run->qemu, &command, options->verbose, &run->error);
}

/* Finds the kernel, makes the initramfs and chooses the accelerator. */
static int prepare(struct run *run)
{
    int result = kernel_find(&run->kernel, run->options.kernel, &run->error);
    if (result < 0)
        return result;
    describe_job(run);
    run->initramfs = initramfs_make(&run->kernel, &run->job, &run->error);
    if (run->initramfs < 0 || run->options.accelerator)
        return MIN(run->initramfs, 0);
    return kvm_choose_accelerator(&run->options, &run->kernel, run->initramfs, &run->error);
}

/* Returns the command's status or an error. */
static int run_guest(struct run *run)
{
    uint64_t timeout = run->options.timeout;

    /* The shares come first, so that a wrong source does not wait for a download. */
    int result = connect_shares(run);
    if (result == 0)
        result = prepare(run);
    if (result == 0)
        result = boot(run);
    if (result < 0)
        return result;

    const struct relay relay = {
        .port = run->port,
        .arrives = words_contain(&run->options.qemu_arguments, "-incoming"),
        .terminal = run->job.terminal != NULL,
        .deadline = timeout == NEVER ? NEVER : now_ns() + timeout,
        .shares = run->shares,
        .share_count = run->share_count,
    };
    result = relay_run(&relay, &run->error);
    if (result == -ETIMEDOUT)
        error_format(&run->error, "the guest did not finish within %g seconds; raise --timeout",
                     (double)timeout / SECOND);
    return result;
}

/* A daemon that refuses to start says why in one line, and its status tells usage from failure. */
static int report_failure(const struct run *run, int failure)
{
    for (size_t i = run->share_count; i-- > 0;) {
        const struct child *daemon = &run->shares[i].daemon;
        bool refused = failure == -ECHILD && WIFEXITED(daemon->status) && daemon->status;
        if (refused && run->port < 0) {
            AUTO_FREE char *log = child_log(daemon);
            child_show_log(daemon);
            if (strstr(log, "unknown argument"))
                log_error("if that is the command, put -- before it");
            return WEXITSTATUS(daemon->status) == EXIT_USAGE ? EXIT_USAGE : EXIT_FAILURE;
        }
    }
    for (size_t i = 0; i < run->share_count && run->port >= 0; i++)
        child_show_log(&run->shares[i].daemon);
    child_show_log(&run->qemu);
    log_error("%s", run->error.text);
    return EXIT_FAILURE;
}

/* Ends QEMU before the daemons, which then have no guest left to wait for. */
static int finish(struct run *run, int result)
{
    child_stop(&run->qemu, result < 0 ? 0 : QEMU_PATIENCE);
    for (size_t i = run->share_count; i-- > 0;) {
        struct error error;
        int stopped = share_stop(&run->shares[i], &error);
        if (stopped < 0 && result >= 0) {
            run->error = error;
            result = stopped;
        }
    }
    if (result == -EINTR)
        return EXIT_FAILURE;
    return result < 0 ? report_failure(run, result) : result;
}

static void release(struct run *run)
{
    child_release(&run->qemu);
    for (size_t i = 0; i < run->share_count; i++)
        share_release(&run->shares[i]);
    close_fd(&run->port);
    close_fd(&run->initramfs);
    words_free(&run->job.command);
    words_free(&run->job.shares);
    kernel_free(&run->kernel);
}

/* A closed stdin or stdout would otherwise be taken by one of the descriptors opened here. */
static void fill_standard_descriptors(void)
{
    int fd;

    do {
        fd = open("/dev/null", O_RDWR);
    } while (fd >= 0 && fd <= STDERR_FILENO);
    close_fd(&fd);
}

/* The daemon would say so too, but only once a kernel has been found or fetched. */
static int check_source(const char *text, struct error *error)
{
    struct source source;
    return text ? source_parse(text, &source, error) : 0;
}

int command_run(int argc, char **argv)
{
    struct run run = {.qemu = CHILD_NONE, .initramfs = -1, .port = -1};
    int status = EXIT_SUCCESS;

    if (run_options_parse(&run.options, argv + 1, &run.error) < 0 ||
        check_source(run.options.source, &run.error) < 0) {
        log_error("%s; see 'pvnfs run --help'", run.error.text);
        status = EXIT_USAGE;
    } else if (run.options.help) {
        fputs(run_usage, stdout);
    } else {
        run.share_count = FIRST_SHARE + (run.options.source != NULL) + run.options.sockets.count;
        for (size_t i = 0; i < run.share_count; i++)
            run.shares[i] = SHARE_NONE;
        fill_standard_descriptors();
        wait_catch_signals();
        status = finish(&run, run_guest(&run));
        release(&run);
        wait_raise_caught_signal();
    }
    run_options_free(&run.options);
    return status;
}
