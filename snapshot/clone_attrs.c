/* Changes to a clone's attributes. No server sees these, so the rules of POSIX are kept here. */
#include "snapshot/clone.h"

#include <sys/xattr.h>

#define CAPABILITIES "security.capability"

static uint32_t without_set_ids(uint32_t mode)
{
    return S_ISDIR(mode) ? mode : mode & ~(S_ISUID | (mode & S_IXGRP ? S_ISGID : 0));
}

static void remove_xattr(struct facts *facts, const char *name)
{
    struct blob rest = {0};
    struct xattr xattr;
    for (size_t at = 0; xattrs_next(&facts->xattrs, &at, &xattr);) {
        if (strcmp(xattr.name, name))
            xattrs_append(&rest, xattr.name, xattr.value, xattr.size);
    }
    free(facts->xattrs.bytes);
    facts->xattrs = rest;
}

int clear_privileges(struct clone *clone, const struct fs_cred *cred, uint64_t key)
{
    const struct facts *now = &clone_object(clone, key)->facts;
    struct xattr xattr;
    if ((!cred->uid || now->attr.mode == without_set_ids(now->attr.mode)) &&
        !xattrs_find(&now->xattrs, CAPABILITIES, &xattr))
        return 0;

    CHANGE(change, clone);
    FACTS(facts);
    int result = change_load(&change, key, &facts);
    if (result < 0)
        return result;
    facts.attr.mode = cred->uid ? without_set_ids(facts.attr.mode) : facts.attr.mode;
    remove_xattr(&facts, CAPABILITIES);
    change_store(&change, &facts);
    return change_commit(&change);
}

static int check_change(const struct fs_cred *cred, const struct fs_attr *attr,
                        const struct fs_change *wanted, bool open_to_write)
{
    unsigned set = wanted->set;
    bool owns = cred->uid == attr->uid;
    if ((set & FS_SET_SIZE) && !S_ISREG(attr->mode))
        return S_ISDIR(attr->mode) ? -EISDIR : -EINVAL;
    if ((set & FS_SET_SIZE) && wanted->size > FS_OFFSET_MAX)
        return -EFBIG;
    if ((set & FS_SET_MODE) && S_ISLNK(attr->mode))
        return -EOPNOTSUPP;
    if (!cred->uid)
        return 0;

    bool sets_times = ((set & FS_SET_ATIME) && wanted->atime.tv_nsec != UTIME_NOW) ||
                      ((set & FS_SET_MTIME) && wanted->mtime.tv_nsec != UTIME_NOW);
    if (!owns && (sets_times || (set & (FS_SET_MODE | FS_SET_UID | FS_SET_GID))))
        return -EPERM;
    if (((set & FS_SET_UID) && wanted->uid != attr->uid) ||
        ((set & FS_SET_GID) && wanted->gid != attr->gid && !cred_in_group(cred, wanted->gid)))
        return -EPERM;
    bool needs_write = (set & FS_SET_SIZE) || (!owns && (set & (FS_SET_ATIME | FS_SET_MTIME)));
    return needs_write && !open_to_write ? check_access(cred, attr, W_OK) : 0;
}

static void alter(struct facts *facts, const struct fs_cred *cred, const struct fs_change *wanted,
                  struct timespec now)
{
    struct fs_attr *attr = &facts->attr;
    if (wanted->set & (FS_SET_UID | FS_SET_GID)) {
        attr->mode = without_set_ids(attr->mode);
        if (!S_ISDIR(attr->mode))
            remove_xattr(facts, CAPABILITIES);
    }
    if (wanted->set & FS_SET_UID)
        attr->uid = wanted->uid;
    if (wanted->set & FS_SET_GID)
        attr->gid = wanted->gid;
    if (wanted->set & FS_SET_MODE) {
        attr->mode = (attr->mode & S_IFMT) | (wanted->mode & ALLPERMS);
        if (cred->uid && !cred_in_group(cred, attr->gid))
            attr->mode &= ~S_ISGID;
    }
    if (wanted->set & FS_SET_ATIME)
        attr->atime = wanted->atime.tv_nsec == UTIME_NOW ? now : wanted->atime;
    if (wanted->set & FS_SET_MTIME)
        attr->mtime = wanted->mtime.tv_nsec == UTIME_NOW ? now : wanted->mtime;
}

static bool is_time(struct timespec time)
{
    return time.tv_nsec == UTIME_NOW || (uint64_t)time.tv_nsec < SECOND;
}

static YIELDS int change_facts(struct clone *clone, const struct fs_cred *cred, uint64_t key,
                               const struct fs_change *wanted)
{
    CHANGE(change, clone);
    FACTS(facts);
    int result = change_load(&change, key, &facts);
    if (result < 0)
        return result;
    alter(&facts, cred, wanted, change.now);
    change_store(&change, &facts);
    return change_commit(&change);
}

static bool has_data(const struct clone *clone, uint64_t key)
{
    const struct object *object = clone_object(clone, key);
    return object && (object->facts.flags & OBJECT_HAS_DATA);
}

int clone_setattr(struct fs *fs, const struct fs_cred *caller, const struct fs_handle *handle,
                  struct fs_file *file, const struct fs_change *wanted, struct fs_attr *out)
{
    struct clone *clone = clone_of(fs);
    const struct fs_cred *cred = clone_caller(clone, caller);
    uint64_t key = clone_key(handle);
    if (((wanted->set & FS_SET_ATIME) && !is_time(wanted->atime)) ||
        ((wanted->set & FS_SET_MTIME) && !is_time(wanted->mtime)))
        return -EINVAL;
    int result = CALL(fs, getattr, cred, handle, file, out);
    result =
        result ?: check_change(cred, out, wanted, file && (clone_file_access(file) & FS_WRITE));
    if (result < 0)
        return result;

    struct fs_change of_data = *wanted, of_facts = *wanted;
    of_data.set &= FS_SET_SIZE | FS_SET_ATIME | FS_SET_MTIME;
    if ((wanted->set & FS_SET_SIZE) || (of_data.set && has_data(clone, key))) {
        result = change_data_file(clone, key, &of_data);
        of_facts.set &= ~of_data.set;
    }
    if (result == 0 && (wanted->set & FS_SET_SIZE))
        result = clear_privileges(clone, caller, key);
    if (result == 0 && of_facts.set)
        result = change_facts(clone, cred, key, &of_facts);
    return result ?: clone_attr(clone, key, out);
}

static int check_xattr(const struct fs_cred *cred, const struct fs_attr *attr, const char *name)
{
    if (!strncmp(name, "user.", strlen("user."))) {
        bool guarded = S_ISDIR(attr->mode) && (attr->mode & S_ISVTX) && cred->uid != attr->uid;
        if ((!S_ISREG(attr->mode) && !S_ISDIR(attr->mode)) || (guarded && cred->uid))
            return -EPERM;
        return check_access(cred, attr, W_OK);
    }
    if (!strncmp(name, "trusted.", strlen("trusted.")) ||
        !strncmp(name, "security.", strlen("security.")))
        return cred->uid ? -EPERM : 0;
    return -EOPNOTSUPP;
}

/* A NULL value removes it. */
static YIELDS int change_xattr(struct clone *clone, const struct fs_cred *cred, uint64_t key,
                               const char *name, const void *value, size_t size, int flags)
{
    if (!(clone->fs.features & FS_HAS_XATTRS))
        return -EOPNOTSUPP;
    if (strlen(name) > FS_NAME_MAX || size > FS_XATTR_MAX)
        return size > FS_XATTR_MAX ? -E2BIG : -ERANGE;
    CHANGE(change, clone);
    FACTS(facts);
    struct xattr old;
    int result = change_load(&change, key, &facts);
    result = result ?: check_xattr(clone_caller(clone, cred), &facts.attr, name);
    if (result < 0)
        return result;
    bool exists = xattrs_find(&facts.xattrs, name, &old);
    if (flags & (exists ? XATTR_CREATE : XATTR_REPLACE))
        return exists ? -EEXIST : -ENODATA;

    remove_xattr(&facts, name);
    if (value && xattrs_append(&facts.xattrs, name, value, size) < 0)
        return -ENOSPC;
    change_store(&change, &facts);
    return change_commit(&change);
}

int clone_setxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   const char *name, const void *value, size_t size, int flags)
{
    return change_xattr(clone_of(fs), cred, clone_key(handle), name, value ?: "", size, flags);
}

int clone_removexattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      const char *name)
{
    return change_xattr(clone_of(fs), cred, clone_key(handle), name, NULL, 0, XATTR_REPLACE);
}
