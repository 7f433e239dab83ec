#include "cli/run/kvm.h"

#include "cli/run/protocol.h"
#include "cli/run/qemu.h"
#include "core/log.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Where KVM needs longer than this, emulation is no slower. */
#define PROBE_PATIENCE (5 * SECOND)

/* Returns 1 if the guest reached init, 0 if not, or an error. */
static int probe(const struct kernel *kernel, int initramfs, struct error *error)
{
    const struct run_options small = {.accelerator = "kvm", .cpus = 2, .memory = 256 * MIB};
    AUTO_WORDS struct words command = {0};
    AUTO_CHILD struct child qemu = CHILD_NONE;

    qemu_add_machine(&command, &small, kernel->image, initramfs, "quiet " RUN_PROBE_VARIABLE "=1");
    int result = qemu_start(&qemu, &command, false, error);
    if (result == 0)
        result = child_wait(&qemu, now_ns() + PROBE_PATIENCE);
    child_stop(&qemu, 0);
    if (result < 0)
        return result == -ETIMEDOUT ? 0 : result;
    AUTO_FREE char *console = child_log(&qemu);
    return strstr(console, RUN_PROBE_ANSWER) != NULL;
}

static void read_line(const char *path, char *line, int size)
{
    FILE *file = fopen(path, "re");

    if (!file || !fgets(line, size, file))
        line[0] = '\0';
    line[strcspn(line, "\n")] = '\0';
    if (file)
        fclose(file);
}

/* The verdict is a line in the cache: the host's boot id and the accelerator. */
int kvm_choose_accelerator(struct run_options *options, const struct kernel *kernel, int initramfs,
                           struct error *error)
{
    static const char *const names[] = {"tcg", "kvm"};
    char boot[64], verdict[80];

    options->accelerator = names[0];
    if (access("/dev/kvm", R_OK | W_OK) < 0)
        return 0;
    /* A verdict for each image, so that a broken one cannot spoil the others'. */
    AUTO_FREE char *name = must_printf("accelerator-%s", basename(kernel->image));
    AUTO_FREE char *path = cache_path(name, error);
    if (!path)
        return -ENOENT;

    read_line("/proc/sys/kernel/random/boot_id", boot, sizeof(boot));
    read_line(path, verdict, sizeof(verdict));
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        AUTO_FREE char *known = must_printf("%s %s", boot, names[i]);
        if (!strcmp(verdict, known)) {
            options->accelerator = names[i];
            return 0;
        }
    }

    int works = probe(kernel, initramfs, error);
    if (works < 0)
        return works;
    options->accelerator = names[works];
    if (!works && isatty(STDERR_FILENO))
        log_info("KVM did not boot a guest here, so guests are emulated");
    FILE *file = fopen(path, "we");
    if (file) {
        fprintf(file, "%s %s\n", boot, options->accelerator);
        fclose(file);
    }
    return 0;
}
