#include "cli/run/qemu.h"

#include "cli/run/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

/* A panic reboots at once, which ends QEMU. A busy host can make the timer check fail. */
#define ALWAYS "console=ttyS0 panic=-1 oops=panic no_timer_check"

/* Work that is slow when emulated and of no use to a throwaway guest. */
#define EMULATED                                                                                   \
    "mitigations=off init_on_alloc=0 tsc=reliable cryptomgr.notests "                              \
    "initcall_blacklist=jent_mod_init,bpf_tcp_ca_kfunc_init,bpf_dummy_struct_ops_init"

static void pass_on(int fd)
{
    fcntl(fd, F_SETFD, 0);
}

void qemu_add_machine(struct words *command, const struct run_options *options, const char *image,
                      int initramfs, const char *kernel_arguments)
{
    bool kvm = !strcmp(options->accelerator, "kvm");
    uint64_t megabytes = options->memory / MIB;

    words_add_each(command, "qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot",
                   "-display", "none", "-accel");
    /* With a thread for each CPU, one can run code that another has patched, and panic the guest.
     */
    words_add(command, kvm ? "kvm" : "tcg,thread=single");
    /* QEMU 7.2's emulation of cmpxchg16b can panic a guest. */
    words_add_each(command, "-cpu", kvm ? "host" : "qemu64,-cx16", "-smp");
    words_printf(command, "%" PRIu64, options->cpus);
    words_add_each(command, "-machine", "q35,sata=off,smbus=off,vmport=off,memory-backend=memory",
                   "-object");
    words_printf(command, "memory-backend-memfd,id=memory,share=on,size=%" PRIu64 "M", megabytes);
    words_add(command, "-m");
    words_printf(command, "%" PRIu64 "M", megabytes);
    words_add_each(command, "-chardev", "file,id=console,path=/dev/stdout,append=on", "-serial",
                   "chardev:console", "-kernel", image, "-initrd");
    pass_on(initramfs);
    words_printf(command, "/dev/fd/%d", initramfs);
    words_add(command, "-append");
    words_printf(command, ALWAYS " %s %s", kvm ? "" : EMULATED, kernel_arguments);
}

static void add_socket(struct words *command, const char *id, int fd)
{
    pass_on(fd);
    words_add(command, "-chardev");
    words_printf(command, "socket,id=%s,fd=%d", id, fd);
}

/* QEMU's default of 128 entries is too short a queue for a request of 1 MiB. */
void qemu_add_share(struct words *command, const char *tag, int fd, uint64_t queues)
{
    add_socket(command, tag, fd);
    words_add(command, "-device");
    words_printf(command,
                 "vhost-user-fs-pci,chardev=%s,tag=%s,queue-size=1024,num-request-queues=%" PRIu64,
                 tag, tag, queues);
}

void qemu_add_port(struct words *command, int fd)
{
    add_socket(command, "port", fd);
    words_add_each(command, "-device", "virtio-serial-pci,max_ports=2", "-device");
    words_add(command, "virtserialport,chardev=port,name=" RUN_PORT_NAME);
}

int qemu_start(struct child *qemu, const struct words *command, bool live, struct error *error)
{
    int result = child_start(qemu, command, live, error);
    if (result == -ENOENT)
        error_format(error, "%s; install qemu-system-x86", error->text);
    return result;
}
