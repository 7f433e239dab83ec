/* Process 1 of the guest that `pvnfs run` boots. It is linked statically and embedded in pvnfs. */
#pragma once

/* Prints the message and errno on the console, which the host then shows, and ends the guest. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Mounts the kernel's own file systems. */
void mount_kernel_views(void);

/* Fills the initramfs's root with the host's directories. `module_dir` may be NULL. */
void mount_host(const char *module_dir);

void mount_share(const char *tag);
void unmount_share(const char *tag);

/* Finds the port to the host. */
void port_open(void);
void port_send(unsigned type, const void *data, unsigned size);

struct frame;
void port_receive(struct frame *frame);

/*
 * Runs the command with its input and output on the port, on a terminal of type `terminal` unless
 * that is NULL. Returns its status as a shell would, once every other process has been killed.
 */
int run_command(char **command, const char *terminal);
