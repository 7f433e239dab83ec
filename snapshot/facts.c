#include "snapshot/facts.h"

static YIELDS int read_xattrs(struct blob *out, struct fs *fs, const struct fs_handle *handle)
{
    AUTO_FREE char *names = must_realloc(NULL, 2 * FS_XATTR_MAX + 1);
    char *value = names + FS_XATTR_MAX + 1;
    int length = CALL(fs, listxattr, &keeper, handle, names, FS_XATTR_MAX);
    if (length < 0)
        return length == -EOPNOTSUPP ? 0 : length;
    names[length] = '\0';
    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        int size = CALL(fs, getxattr, &keeper, handle, name, value, FS_XATTR_MAX);
        int result = size < 0 ? size : xattrs_append(out, name, value, (size_t)size);
        if (result < 0 && result != -ENODATA)
            return result;
    }
    return 0;
}

int facts_read(struct facts *facts, struct fs *fs, const struct fs_handle *handle)
{
    facts_free(facts);
    if (S_ISLNK(facts->attr.mode)) {
        AUTO_FREE char *target = must_realloc(NULL, FS_TARGET_MAX + 1);
        int length = CALL(fs, readlink, &keeper, handle, target);
        if (length < 0)
            return length;
        facts->target = blob_copy(target, (size_t)length);
    }
    return fs->features & FS_HAS_XATTRS ? read_xattrs(&facts->xattrs, fs, handle) : 0;
}

bool cred_in_group(const struct fs_cred *cred, uint32_t gid)
{
    for (uint32_t i = 0; i < cred->group_count; i++) {
        if (cred->groups[i] == gid)
            return true;
    }
    return cred->gid == gid;
}

int check_access(const struct fs_cred *cred, const struct fs_attr *attr, unsigned wanted)
{
    unsigned shift = cred->uid == attr->uid ? 6 : cred_in_group(cred, attr->gid) ? 3 : 0;
    return !cred->uid || (attr->mode >> shift & wanted) == wanted ? 0 : -EACCES;
}

int facts_readlink(const struct facts *facts, char out[FS_TARGET_MAX + 1])
{
    if (!S_ISLNK(facts->attr.mode))
        return -EINVAL;
    if (facts->target.size)
        memcpy(out, facts->target.bytes, facts->target.size);
    out[facts->target.size] = '\0';
    return (int)facts->target.size;
}

static bool may_know_of(const struct fs_cred *cred, const char *name)
{
    return !cred->uid || strncmp(name, "trusted.", strlen("trusted."));
}

int facts_getxattr(const struct facts *facts, const struct fs_cred *cred, const char *name,
                   void *value, size_t size)
{
    struct xattr xattr;
    if (!strncmp(name, "user.", strlen("user.")) && check_access(cred, &facts->attr, R_OK) < 0)
        return -EACCES;
    if (!may_know_of(cred, name) || !xattrs_find(&facts->xattrs, name, &xattr))
        return -ENODATA;
    if (size && xattr.size > size)
        return -ERANGE;
    if (size)
        memcpy(value, xattr.value, xattr.size);
    return (int)xattr.size;
}

int facts_listxattr(const struct facts *facts, const struct fs_cred *cred, char *names, size_t size)
{
    struct xattr xattr;
    size_t used = 0;
    for (size_t at = 0; xattrs_next(&facts->xattrs, &at, &xattr);) {
        size_t length = may_know_of(cred, xattr.name) ? strlen(xattr.name) + 1 : 0;
        if (size && length > size - used)
            return -ERANGE;
        if (size)
            memcpy(names + used, xattr.name, length);
        used += length;
    }
    return (int)used;
}

int check_regular(uint32_t mode)
{
    return S_ISREG(mode) ? 0 : S_ISDIR(mode) ? -EISDIR : S_ISLNK(mode) ? -ELOOP : -EINVAL;
}

int64_t seek_within(struct fs *fs, struct fs_file *file, uint64_t size, uint64_t offset, int whence)
{
    int64_t found = offset < size ? CALL(fs, seek, file, offset, whence) : -ENXIO;
    if (found == -ENXIO)
        return whence == SEEK_DATA ? (int64_t)FS_OFFSET_MAX : (int64_t)offset;
    if (found < 0)
        return found;
    if (whence == SEEK_DATA && (uint64_t)found >= size)
        return (int64_t)FS_OFFSET_MAX;
    return (int64_t)MIN(MAX((uint64_t)found, offset), size);
}

int64_t seek_layers(int64_t (*ask)(void *arg, int layer, uint64_t offset, int whence), void *arg,
                    uint64_t size, uint64_t offset, int whence)
{
    if (offset >= size)
        return -ENXIO;
    for (;;) {
        int64_t first = ask(arg, 0, offset, whence);
        if (first < 0)
            return first;
        int64_t second = ask(arg, 1, whence == SEEK_DATA ? offset : (uint64_t)first, whence);
        if (second < 0)
            return second;
        if (whence == SEEK_DATA)
            return (uint64_t)MIN(first, second) < size ? MIN(first, second) : -ENXIO;
        if (second == first || (uint64_t)second >= size)
            return (int64_t)MIN((uint64_t)second, size);
        offset = (uint64_t)second;
    }
}
