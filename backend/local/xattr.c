/* Extended attributes. Access control lists (system.*) stay the host's: guests go by modes. */
#include "backend/local/local.h"

#include "proto/acl.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define ACCESS_ACL "system.posix_acl_access"
#define ACL_VALUE_MAX (FS_ACL_MAX / 2 - 8)
#define DEFAULT_ACL "system.posix_acl_default"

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

static int unless_absent(int result)
{
    return result == -ENODATA || result == -EOPNOTSUPP ? 0 : result;
}

/* Returns its size, or 0 if there is none. Anybody may read it. */
static YIELDS int read_acl(const struct place *place, const char *name, void *value, size_t size)
{
    struct fd_path path = fd_path(place->fd);
    if (node_is_quick(place->node))
        return unless_absent((int)or_errno(getxattr(path.text, name, value, size)));
    return unless_absent((int)caller_syscall(place->local, NULL, SYS_getxattr, (long)path.text,
                                             (long)name, (long)value, (long)size));
}

/* The list holds the values of both attributes, as XDR has blobs. */
int local_get_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  struct fs_acl *out)
{
    PLACE(place);
    int access = reach(fs, handle, &place) ?: read_acl(&place, ACCESS_ACL, NULL, 0), inherited = 0;
    if (access >= 0 && S_ISDIR(place.node->identity.type))
        inherited = read_acl(&place, DEFAULT_ACL, NULL, 0);
    if (access < 0 || inherited < 0 || !(access + inherited))
        return MIN(access, inherited);

    AUTO_FREE uint8_t *value = must_realloc(NULL, ACL_VALUE_MAX + FS_ACL_MAX);
    struct xdr_out list = xdr_out_over(value + ACL_VALUE_MAX, FS_ACL_MAX);
    access = read_acl(&place, ACCESS_ACL, value, ACL_VALUE_MAX);
    if (access < 0 || (access && !acl_from_xattr(value, (size_t)access, out)))
        return access < 0 ? access : -EIO;
    xdr_put_opaque(&list, value, (size_t)access);
    inherited = read_acl(&place, DEFAULT_ACL, value, ACL_VALUE_MAX);
    if (inherited < 0)
        return inherited;
    xdr_put_opaque(&list, value, (size_t)inherited);
    out->is_extended |= inherited > 0;
    acl_keep(out, ACL_XATTRS, value + ACL_VALUE_MAX, xdr_out_size(&list));
    return 0;
}

static YIELDS int write_acl(struct fs *fs, const struct fs_cred *cred,
                            const struct fs_handle *handle, const char *name, struct xdr_in *list)
{
    size_t size;
    const uint8_t *value = xdr_get_opaque(list, ACL_VALUE_MAX, &size);
    if (list->failed)
        return -EINVAL;
    if (size)
        return call(fs, cred, handle, SYS_setxattr, (long[4]){(long)name, (long)value, (long)size});
    return unless_absent(call(fs, cred, handle, SYS_removexattr, (long[4]){(long)name}));
}

int local_set_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  const void *list, size_t size)
{
    static const uint32_t neither[2];
    if (list && !acl_open(ACL_XATTRS, &list, &size))
        return -EINVAL;
    struct xdr_in in = list ? xdr_in_over(list, size) : xdr_in_over(neither, sizeof(neither));
    return write_acl(fs, cred, handle, ACCESS_ACL, &in)
               ?: write_acl(fs, cred, handle, DEFAULT_ACL, &in);
}
