#include <errno.h>
#include <fcntl.h>
#include <linux/module.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

#include "cli/run/init/init.h"
#include "cli/run/protocol.h"

/* QEMU runs with -no-reboot, so this ends it. */
static _Noreturn void end_guest(void)
{
    tcdrain(STDERR_FILENO);
    reboot(RB_AUTOBOOT);
    _exit(1);
}

void die(const char *format, ...)
{
    const char *cause = strerror(errno);
    va_list arguments;

    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, ": %s\n", cause);
    end_guest();
}

/* Returns the strings in a job file as a NULL-terminated array, which is never freed. */
static char **read_strings(const char *path)
{
    struct stat status;
    FILE *file = fopen(path, "re");

    if (!file || fstat(fileno(file), &status) < 0)
        die("cannot open %s", path);
    char **strings = calloc(status.st_size + 1, sizeof(*strings));
    if (!strings)
        die("cannot read %s", path);
    for (size_t i = 0;; i++) {
        size_t capacity = 0;

        if (getdelim(&strings[i], &capacity, '\0', file) < 0) {
            free(strings[i]);
            strings[i] = NULL;
            break;
        }
    }
    fclose(file);
    return strings;
}

static void load_module(const char *path)
{
    int flags = strstr(path, ".ko.") ? MODULE_INIT_COMPRESSED_FILE : 0;
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || syscall(SYS_finit_module, fd, "", flags) < 0)
        die("cannot load %s", path);
    close(fd);
}

static void set_up_network(void)
{
    static const char name[] = "guest";
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);

    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) < 0 || sethostname(name, strlen(name)) < 0)
        die("cannot set up the network");
    close(fd);
}

static struct {
    char **command, **modules, **module_dir, **shares, **terminal;
} job;

int main(void)
{
    if (getpid() != 1) {
        fputs("this program runs only as the init of a guest\n", stderr);
        return 1;
    }
    if (getenv(RUN_PROBE_VARIABLE)) {
        fputs(RUN_PROBE_ANSWER "\n", stderr);
        end_guest();
    }
    job.command = read_strings(JOB_COMMAND);
    job.modules = read_strings(JOB_MODULES);
    job.module_dir = read_strings(JOB_MODULE_DIR);
    job.shares = read_strings(JOB_SHARES);
    job.terminal = read_strings(JOB_TERMINAL);

    mount_kernel_views();
    for (char **module = job.modules; *module; module++)
        load_module(*module);
    for (char **tag = job.shares; *tag; tag++)
        mount_share(*tag);
    mount_host(job.module_dir[0]);
    set_up_network();
    port_open();

    port_send(FRAME_STARTED, "", 0);
    unsigned char status = run_command(job.command, job.terminal[0]);
    for (char **tag = job.shares; *tag; tag++)
        unmount_share(*tag);
    sync();
    port_send(FRAME_EXIT, &status, sizeof(status));
    /* Powering off could drop output that QEMU still holds. The host ends the guest. */
    for (;;)
        pause();
}
