/*
 * `pvnfs mount`: mounts with libfuse, and hands the kernel's descriptor to a pvnfsd of its own. The
 * confined daemon cannot unmount, so a keeper process stays beside it to do that and to carry its
 * log. The command itself returns when the keeper says that the mount works.
 */
#include "cli/commands.h"
#include "cli/daemon_program.h"
#include "cli/mount_end.h"
#include "core/log.h"
#include "core/words.h"
#include "stack/source.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>

static const char usage[] =
    "Usage: pvnfs mount SOURCE DIR [--foreground] [DAEMON OPTION...]\n"
    "\n"
    "Mounts SOURCE on the host, through the same stack that serves guests, and returns once it is\n"
    "mounted. End it with 'umount DIR' ('fusermount3 -u DIR' as a plain user). The options are\n"
    "those of 'pvnfsd --help'. From then on the daemon logs to syslog.\n"
    "\n"
    "  --foreground  stay until it is unmounted, and keep logging to stderr\n";

struct mount {
    const char *source;
    char *directory;
    struct words options;
    bool foreground;
    int waiter;    /* a pipe to the command that waits for the mount, or -1 */
    int callers;   /* see mount_end.h; open until this process exits */
    bool detached; /* from the user's terminal */
};

static volatile pid_t daemon_pid;

static void pass_signal(int number)
{
    if (daemon_pid > 0)
        kill(daemon_pid, SIGTERM);
}

/* The daemon would wait for itself on reaching its own mount. */
static int check_paths(struct mount *mount, const char *directory, struct error *error)
{
    struct source source;
    struct stat status;

    if (source_parse(mount->source, &source, error) < 0)
        return EXIT_USAGE;
    mount->directory = realpath(directory, NULL);
    if (!mount->directory || stat(mount->directory, &status) < 0)
        return error_set(error, EXIT_FAILURE,
                         "cannot mount on %s: %s; give a directory that exists", directory,
                         strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return error_set(error, EXIT_FAILURE, "cannot mount on %s: it is not a directory",
                         directory);

    AUTO_FREE char *real = source.kind == SOURCE_LOCAL ? realpath(source.directory, NULL) : NULL;
    if (real && (path_is_within(mount->directory, real) || path_is_within(real, mount->directory)))
        return error_set(
            error, EXIT_FAILURE,
            "cannot mount %s on %s: one lies inside the other; choose another directory", real,
            mount->directory);
    return 0;
}

/* Only for the mount's flags: the daemon is what refuses changes. */
static bool reads_only(const struct mount *mount)
{
    for (size_t i = 0; i < mount->options.count; i++) {
        const char *word = mount->options.at[i];
        if (!strcmp(word, "--readonly") || !strcmp(word, "--readonly=yes") ||
            !strcmp(word, "--snapshot") || !strncmp(word, "--snapshot=", strlen("--snapshot=")))
            return true;
    }
    return false;
}

static void log_for_libfuse(enum fuse_log_level level, const char *format, va_list args)
{
    char text[512];
    vsnprintf(text, sizeof(text), format, args);
    log_error("%.*s", (int)strcspn(text, "\n"), text);
}

/* The session is never run: libfuse serves to mount and unmount, with or without root. */
static struct fuse_session *attach(const struct mount *mount)
{
    static const struct fuse_lowlevel_ops none;
    AUTO_FREE char *name = must_printf("fsname=%.200s", mount->source);
    AUTO_FREE char *options = must_strdup("subtype=pvnfs,default_permissions");

    fuse_set_log_func(log_for_libfuse);
    fuse_opt_add_opt_escaped(&options, name);
    if (geteuid() == 0)
        fuse_opt_add_opt(&options, "allow_other");
    if (reads_only(mount))
        fuse_opt_add_opt(&options, "ro");

    struct fuse_args args = FUSE_ARGS_INIT(3, ((char *[]){"pvnfs", "-o", options, NULL}));
    struct fuse_session *session = fuse_session_new(&args, &none, sizeof(none), NULL);
    fuse_opt_free_args(&args);
    if (session && fuse_session_mount(session, mount->directory) < 0) {
        fuse_session_destroy(session);
        session = NULL;
    }
    if (!session)
        log_error("cannot mount on %s; that needs /dev/fuse, and root or Debian's fuse3 package",
                  mount->directory);
    return session;
}

static int start_daemon(const struct mount *mount, int fuse_fd, int ready_fd, int log_fd)
{
    AUTO_WORDS struct words command = {0};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    pid_t pid;

    words_take(&command, daemon_program());
    words_add_each(&command, "--shared-dir", mount->source);
    words_add_all(&command, &mount->options);
    words_printf(&command, "--fuse-fd=%d", fuse_fd);
    words_printf(&command, "--ready-fd=%d", ready_fd);

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, log_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log_fd, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fuse_fd, fuse_fd);
    posix_spawn_file_actions_adddup2(&actions, ready_fd, ready_fd);
    /* Or a later Ctrl-C, meant for the script that ran us, would end the mount. */
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, mount->foreground ? 0 : POSIX_SPAWN_SETSID);
    int error = posix_spawnp(&pid, command.at[0], &actions, &attributes, command.at, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        log_error("cannot start %s: %s", command.at[0], strerror(error));
    else
        daemon_pid = pid;
    return -error;
}

/* A caller that collects our output would wait for as long as we held it. */
static void detach(struct mount *mount)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    setsid();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    openlog("pvnfs", LOG_PID, LOG_DAEMON);
    mount->detached = true;
    if (chdir("/") < 0 || write(mount->waiter, "\n", 1) < 0)
        syslog(LOG_WARNING, "cannot leave the terminal: %m");
    close_fd(&mount->waiter);
}

static void carry(const struct mount *mount, char *text)
{
    if (!mount->detached) {
        fputs(text, stderr);
        return;
    }
    for (const char *line; (line = strsep(&text, "\n"));) {
        if (*line)
            syslog(LOG_NOTICE, "%s: %s", mount->directory, line);
    }
}

/* Until the daemon ends. What it logged before it was ready is shown first. */
static void keep(struct mount *mount, int fuse_fd, int ready_fd, int log_fd)
{
    struct pollfd watched[] = {{.fd = log_fd, .events = POLLIN},
                               {.fd = ready_fd, .events = POLLIN},
                               {.fd = mount->callers, .events = POLLIN}};
    char text[PIPE_BUF + 1];

    for (;;) {
        if (poll(watched, ARRAY_LEN(watched), -1) < 0)
            continue;
        if (!watched[0].revents && !watched[1].revents) {
            watched[2].fd = mount_end_answer(mount->callers, fuse_fd);
            continue;
        }
        ssize_t size = read(watched[0].revents ? log_fd : ready_fd, text, sizeof(text) - 1);
        if (!watched[0].revents) {
            watched[1].fd = -1;
            if (size > 0 && !mount->foreground)
                detach(mount);
        } else if (size > 0) {
            text[size] = '\0';
            carry(mount, text);
        } else {
            return;
        }
    }
}

static int serve(struct mount *mount)
{
    int ready[2], log[2], status = 0;

    if (pipe2(ready, O_CLOEXEC) < 0 || pipe2(log, O_CLOEXEC) < 0)
        log_fatal("cannot make a pipe: %s", strerror(errno));
    mount_end_await(mount->source);
    mount->callers = reads_only(mount) ? -1 : mount_end_listen(mount->source);
    struct fuse_session *session = attach(mount);
    if (!session)
        return EXIT_FAILURE;

    signal(SIGTERM, pass_signal);
    signal(SIGINT, pass_signal);
    signal(SIGHUP, pass_signal);
    int result = start_daemon(mount, fuse_session_fd(session), ready[1], log[1]);
    close_fd(&ready[1]);
    close_fd(&log[1]);
    if (result == 0) {
        keep(mount, fuse_session_fd(session), ready[0], log[0]);
        pid_t pid = daemon_pid;
        daemon_pid = 0;
        waitpid(pid, &status, 0);
    }
    fuse_session_unmount(session);
    fuse_session_destroy(session);
    if (WIFSIGNALED(status)) {
        AUTO_FREE char *last =
            must_printf("pvnfs: the daemon was killed by signal %d\n", WTERMSIG(status));
        carry(mount, last);
    }
    return result == 0 && WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

static int serve_in_background(struct mount *mount)
{
    int mounted[2], status;
    char byte;

    pid_t keeper = pipe2(mounted, O_CLOEXEC) < 0 ? -1 : fork();
    if (keeper < 0)
        log_fatal("cannot start a process: %s", strerror(errno));
    close_fd(&mounted[keeper ? 1 : 0]);
    mount->waiter = mounted[1];
    if (!keeper)
        return serve(mount);
    if (read(mounted[0], &byte, 1) == 1)
        return EXIT_SUCCESS;
    return waitpid(keeper, &status, 0) == keeper && WIFEXITED(status) && WEXITSTATUS(status)
               ? WEXITSTATUS(status)
               : EXIT_FAILURE;
}

int command_mount(int argc, char **argv)
{
    struct mount mount = {.source = argv[1], .waiter = -1};
    struct error error;

    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h"))
            return fputs(usage, stdout) < 0;
    }
    if (argc < 3 || argv[1][0] == '-' || argv[2][0] == '-') {
        log_error("give SOURCE and DIR first; see 'pvnfs mount --help'");
        return EXIT_USAGE;
    }
    for (int i = 3; i < argc; i++) {
        if (!strcmp(argv[i], "--foreground"))
            mount.foreground = true;
        else
            words_add(&mount.options, argv[i]);
    }

    int status = check_paths(&mount, argv[2], &error);
    if (status)
        log_error("%s", error.text);
    else
        status = mount.foreground ? serve(&mount) : serve_in_background(&mount);
    words_free(&mount.options);
    free(mount.directory);
    return status;
}
