/*
 * The guest's file tree. The root stays the initramfs, so that mount points can be made in it. The
 * host's root is mounted read-only at /host, and each of its directories that the guest has no
 * version of is bound to the same name in the root.
 */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/run/init/init.h"
#include "cli/run/protocol.h"

#define HOST "/" RUN_ROOT_TAG

/* Relative paths start at the root, which is init's working directory. */
static void mount_at(const char *source, const char *path, const char *type, unsigned long flags)
{
    if (access(path, F_OK) < 0 && mkdir(path, 0755) < 0)
        die("cannot make %s", path);
    if (mount(source, path, type, flags, NULL) < 0)
        die("cannot mount %s", path);
}

static void link_at(const char *target, const char *path)
{
    if (symlink(target, path) < 0)
        die("cannot make %s", path);
}

void mount_kernel_views(void)
{
    mount_at("proc", "/proc", "proc", 0);
    mount_at("sysfs", "/sys", "sysfs", 0);
    mount_at("devtmpfs", "/dev", "devtmpfs", 0);
    mount_at("devpts", "/dev/pts", "devpts", 0);
    mount_at("tmpfs", "/dev/shm", "tmpfs", 0);
    mount_at("tmpfs", "/run", "tmpfs", 0);
    mount_at("tmpfs", "/tmp", "tmpfs", 0);
    link_at("/proc/self/fd", "/dev/fd");
    link_at("/proc/self/fd/0", "/dev/stdin");
    link_at("/proc/self/fd/1", "/dev/stdout");
    link_at("/proc/self/fd/2", "/dev/stderr");
}

/* Gives `directory` ("" for the root) each entry of the host's that it lacks. */
static void adopt_entries(const char *directory, bool bind_directories)
{
    char host_path[PATH_MAX];
    const char *path = host_path + sizeof(HOST) - 1;

    snprintf(host_path, sizeof(host_path), HOST "%s", directory);
    DIR *entries = opendir(host_path);
    if (!entries)
        die("cannot list %s", host_path);
    for (struct dirent *entry; (entry = readdir(entries));) {
        snprintf(host_path, sizeof(host_path), HOST "%s/%s", directory, entry->d_name);
        if (access(path, F_OK) == 0)
            continue;
        if (bind_directories && entry->d_type == DT_DIR)
            mount_at(host_path, path, NULL, MS_BIND);
        else
            link_at(host_path, path);
    }
    closedir(entries);
}

void mount_host(const char *module_dir)
{
    mount_at(RUN_ROOT_TAG, HOST, "virtiofs", MS_RDONLY);
    /* /lib is a directory of links, because /lib/modules must be the guest kernel's. */
    if (mkdir("/lib", 0755) < 0 || chmod("/", 0755) < 0)
        die("cannot make /lib");
    if (module_dir) {
        char path[PATH_MAX];

        snprintf(path, sizeof(path), HOST "%s", module_dir);
        link_at(path, "/lib/modules");
    }
    rmdir("/root"); /* the kernel made an empty one */
    adopt_entries("", true);
    adopt_entries("/lib", false);
    if (access("/var/tmp", F_OK) == 0)
        mount_at("tmpfs", "/var/tmp", "tmpfs", 0);
}

void mount_share(const char *tag)
{
    mount_at(tag, tag, "virtiofs", 0);
}

/* The command may have unmounted the share, or left it busy. Only a lost write is an error. */
void unmount_share(const char *tag)
{
    int fd = open(tag, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd >= 0) {
        if (syncfs(fd) < 0)
            die("cannot write back /%s", tag);
        close(fd);
    }
    umount(tag);
}
