#include "daemon/launch/placeholder.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

bool placeholder_is(const struct share_options *share, const char *path)
{
    struct stat ours, other;
    return share->directory && path &&
           (!strcmp(share->directory, path) ||
            (stat(share->directory, &ours) == 0 && stat(path, &other) == 0 &&
             ours.st_dev == other.st_dev && ours.st_ino == other.st_ino));
}

int placeholder_check_pair(const struct share_options *first, const struct share_options *second,
                           struct error *error)
{
    if (!placeholder_is(first, second->directory))
        return 0;
    return error_set(error, -EEXIST, "shares %s and %s have the same directory", first->name,
                     second->name);
}

void placeholder_prepare(const struct share_options *share)
{
    const char *path = share->directory;

    if (!path ||
        (share->source.kind == SOURCE_LOCAL && placeholder_is(share, share->source.directory)))
        return;
    if (mkdir(path, ACCESSPERMS & ~(S_IWGRP | S_IWOTH)) < 0 && errno != EEXIST)
        log_warn(
            "%s: cannot make its directory %s: %s; make it, or libvirt will not start the guest",
            share->name, path, strerror(errno));
    else if (setxattr(path, PLACEHOLDER_MARK, share->name, strlen(share->name), 0) < 0)
        log_info(
            "%s: cannot mark %s as a placeholder (%s), so only the configuration file and this "
            "daemon say that it is one",
            share->name, path, strerror(errno));
}

bool placeholder_read_mark(const char *path, char share[SHARE_NAME_MAX + 1])
{
    ssize_t length = getxattr(path, PLACEHOLDER_MARK, share, SHARE_NAME_MAX);
    share[MAX(length, 0)] = '\0';
    return length > 0;
}
