/* Extended attributes. Access control lists (system.*) stay the host's: guests go by modes. */
#include "backend/local/local.h"

#include <string.h>
#include <sys/xattr.h>

static bool has_prefix(const char *name, const char *prefix)
{
    return !strncmp(name, prefix, strlen(prefix));
}

static bool is_shared(const char *name)
{
    return has_prefix(name, "user.") || has_prefix(name, "security.") ||
           has_prefix(name, "trusted.");
}

/* The four system calls take a path and then up to four words. */
static YIELDS int call(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                       long number, const long words[4])
{
    PLACE(place);
    int result = reach(fs, handle, &place);
    if (result < 0)
        return result;
    if (place.node->volume == VOLUME_KERNEL)
        return -EOPNOTSUPP;
    if (number == SYS_setxattr || number == SYS_removexattr)
        node_will_change(place.local, place.node);
    struct fd_path path = fd_path(place.fd);
    return (int)caller_syscall(place.local, cred, number, (long)path.text, words[0], words[1],
                               words[2], words[3]);
}

int local_getxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   const char *name, void *value, size_t size)
{
    if (!is_shared(name))
        return -EOPNOTSUPP;
    /* A guest may ask for this one before every write, and anybody may read it. */
    const struct node *node = node_of_handle(local_of(fs), handle);
    if (node && node->files && node_is_quick(node) && !strcmp(name, "security.capability"))
        return (int)or_errno(fgetxattr(node->files->fd, name, value, size));
    return call(fs, cred, handle, SYS_getxattr, (long[4]){(long)name, (long)value, (long)size});
}

int local_setxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   const char *name, const void *value, size_t size, int flags)
{
    if (!is_shared(name))
        return -EOPNOTSUPP;
    return call(fs, cred, handle, SYS_setxattr,
                (long[4]){(long)name, (long)value, (long)size, flags});
}

int local_listxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    char *names, size_t size)
{
    char all[FS_XATTR_MAX];
    int total = call(fs, cred, handle, SYS_listxattr, (long[4]){(long)all, sizeof(all)});
    if (total < 0)
        return total;

    size_t used = 0;
    for (const char *name = all; name < all + total; name += strlen(name) + 1) {
        if (!is_shared(name))
            continue;
        size_t length = strlen(name) + 1;
        if (size && used + length > size)
            return -ERANGE;
        if (size)
            memcpy(names + used, name, length);
        used += length;
    }
    return (int)used;
}

int local_removexattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      const char *name)
{
    if (!is_shared(name))
        return -EOPNOTSUPP;
    return call(fs, cred, handle, SYS_removexattr, (long[4]){(long)name});
}
