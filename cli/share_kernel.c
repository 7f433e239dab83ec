/*
 * `pvnfs share kernel`: copies the kernel and initramfs of a root file system out for QEMU. It
 * reads them as a guest would, so the cache serves them, and a symlink that a guest has made cannot
 * lead to a file of the host's.
 */
#include "cli/report.h"
#include "cli/share.h"
#include "core/error.h"
#include "core/log.h"
#include "guest-driver/virtiofs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_MAX (1024 * MIB)

enum {
    DEPTH_MAX = 64,
    LINKS_MAX = 16,
};

static const char *const names[] = {"vmlinuz", "initrd.img"};

struct walk {
    struct virtiofs *fs;
    uint64_t nodes[DEPTH_MAX]; /* from the root down */
    unsigned depth, links;
    uint32_t mode; /* of the last */
};

/* NOLINTNEXTLINE(misc-no-recursion): once for each symlink, up to LINKS_MAX */
static int follow(struct walk *walk, char *path)
{
    struct fuse_entry_out entry;
    int result = 0;

    if (*path == '/')
        walk->depth = 0;
    for (const char *name; result == 0 && (name = strsep(&path, "/"));) {
        if (!*name || !strcmp(name, ".") || !strcmp(name, "..")) {
            walk->depth -= walk->depth && !strcmp(name, "..");
            walk->mode = S_IFDIR;
        } else if ((result = virtiofs_lookup(walk->fs, walk->nodes[walk->depth], name, &entry)) <
                   0) {
            break;
        } else if (S_ISLNK(entry.attr.mode)) {
            char target[PATH_MAX];
            result = ++walk->links > LINKS_MAX
                         ? -ELOOP
                         : virtiofs_readlink(walk->fs, entry.nodeid, target, sizeof(target));
            result = result ?: follow(walk, target);
        } else if (walk->depth + 1 == DEPTH_MAX) {
            result = -ENAMETOOLONG;
        } else {
            walk->nodes[++walk->depth] = entry.nodeid;
            walk->mode = entry.attr.mode;
        }
    }
    return result;
}

/* Debian keeps its links to the newest kernel in / and Ubuntu in /boot. */
static int open_boot_file(struct virtiofs *fs, const char *name, struct virtiofs_file *out)
{
    int result = -ENOENT;
    for (int in_boot = 0; result == -ENOENT && in_boot < 2; in_boot++) {
        struct walk walk = {fs, {FUSE_ROOT_ID}};
        AUTO_FREE char *path = must_printf("%s/%s", in_boot ? "/boot" : "", name);
        result = follow(&walk, path);
        if (result == 0)
            result = S_ISREG(walk.mode)
                         ? virtiofs_open_file(fs, walk.nodes[walk.depth], O_RDONLY, out)
                         : -ENOEXEC;
    }
    return result;
}

static int copy(struct virtiofs *fs, const char *name, FILE *to, struct error *error)
{
    AUTO_FREE char *block = must_calloc(1, fs->max_io);
    struct virtiofs_file file;
    ssize_t count = open_boot_file(fs, name, &file);

    for (uint64_t offset = 0; count >= 0; offset += (uint64_t)count) {
        count = offset > FILE_MAX ? -EFBIG : virtiofs_read(fs, &file, block, fs->max_io, offset);
        if (count <= 0 || fwrite(block, (size_t)count, 1, to) != 1)
            break;
    }
    if (count < 0)
        return error_set(error, (int)count, "cannot read the share's /%s or /boot/%s: %s", name,
                         name,
                         count == -EFBIG     ? "it is larger than 1 GiB"
                         : count == -ENOEXEC ? "it is not a file"
                                             : strerror((int)-count));
    if (ferror(to) || fflush(to) != 0 || fsync(fileno(to)) < 0)
        return error_set(error, -EIO, "cannot write the copy of %s: %s", name, strerror(errno));
    return 0;
}

/* The old pair stays unless both new files are whole. An initramfs may hold keys: the mode is 0600.
 */
static int copy_both(struct virtiofs *fs, const char *directory, struct error *error)
{
    AUTO_WORDS struct words drafts = {0};
    int result = 0;

    mkdir(directory, ACCESSPERMS & ~(S_IWGRP | S_IWOTH));
    for (size_t i = 0; result == 0 && i < ARRAY_LEN(names); i++) {
        words_printf(&drafts, "%s/.%s.XXXXXX", directory, names[i]);
        int fd = mkostemp(drafts.at[i], O_CLOEXEC);
        FILE *draft = fd < 0 ? NULL : fdopen(fd, "w");
        if (!draft) {
            result = error_set(error, -EIO, "cannot write in %s: %s", directory, strerror(errno));
            break;
        }
        result = copy(fs, names[i], draft, error);
        fclose(draft);
    }
    for (size_t i = 0; i < MIN(drafts.count, ARRAY_LEN(names)); i++) {
        AUTO_FREE char *path = must_printf("%s/%s", directory, names[i]);
        if (result == 0 && rename(drafts.at[i], path) < 0)
            result = error_set(error, -EIO, "cannot replace %s: %s", path, strerror(errno));
        if (result < 0)
            unlink(drafts.at[i]);
    }
    return result;
}

static int fetch(const json_t *share, const char *directory, struct error *error)
{
    struct driver_options options = {.patience = 60 * SECOND,
                                     .memory_size = 4 * MIB,
                                     .regions = 1,
                                     .queues = 1,
                                     .queue_size = 1024,
                                     .indirect = true};
    struct virtiofs *fs;

    if (strcmp(text_of(share, "guest"), "absent") != 0)
        return error_set(error, -EBUSY,
                         "share %s is in use by a guest; copy its kernel before the guest starts",
                         text_of(share, "name"));
    int result = virtiofs_open(text_of(share, "socket_path"), &options, &fs, error);
    if (result < 0)
        return result;
    fs->uid = fs->gid = 0;
    result = copy_both(fs, directory, error);
    virtiofs_close(fs);
    return result;
}

int share_kernel(struct control_arguments *arguments)
{
    struct error error;
    json_t *share;

    if (!control_expect(arguments, 3, 3, "share"))
        return EXIT_USAGE;
    int status = share_look_up(arguments, &share);
    if (status == 0 && fetch(share, arguments->rest.at[2], &error) < 0) {
        log_error("%s", error.text);
        status = EXIT_FAILURE;
    }
    json_decref(share);
    return status ?: report_done(arguments->json);
}
