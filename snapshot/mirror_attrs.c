/* Comparing and copying all that one object has but its data. */
#include "snapshot/mirror.h"

#include "snapshot/view.h"

bool same_time(struct timespec one, struct timespec another)
{
    return one.tv_sec == another.tv_sec && one.tv_nsec == another.tv_nsec;
}

uint32_t true_mode(struct fs *views, const struct held *held)
{
    const struct node *node = views ? node_of(views, &held->entry.handle) : NULL;
    return held->entry.attr.mode | (node ? node->facts.withheld : 0);
}

static YIELDS int read_facts(struct facts *facts, const struct held *held)
{
    facts->attr = held->entry.attr;
    return facts_read(facts, held->fs, &held->entry.handle);
}

static bool has_xattr(const struct facts *facts, const struct xattr *wanted)
{
    struct xattr found;
    return xattrs_find(&facts->xattrs, wanted->name, &found) && found.size == wanted->size &&
           !memcmp(found.value, wanted->value, found.size);
}

int details_differ(const struct held *one, const struct held *another)
{
    FACTS(a);
    FACTS(b);
    struct xattr xattr;
    int result = read_facts(&a, one) ?: read_facts(&b, another);
    if (result < 0 || a.xattrs.size != b.xattrs.size || a.target.size != b.target.size)
        return result ?: 1;
    for (size_t at = 0; xattrs_next(&a.xattrs, &at, &xattr);) {
        if (!has_xattr(&b, &xattr))
            return 1;
    }
    return a.target.size && memcmp(a.target.bytes, b.target.bytes, a.target.size);
}

static YIELDS int mirror_xattrs(const struct held *from, const struct held *to)
{
    FACTS(wanted);
    FACTS(present);
    struct xattr xattr, other;
    const struct fs_handle *handle = &to->entry.handle;
    int result = read_facts(&wanted, from) ?: read_facts(&present, to);
    for (size_t at = 0; result == 0 && xattrs_next(&present.xattrs, &at, &xattr);) {
        /* Some, such as an SELinux label, every object must have. */
        if (!xattrs_find(&wanted.xattrs, xattr.name, &other))
            result = CALL(to->fs, removexattr, &keeper, handle, xattr.name);
        result = result == -EACCES && !strncmp(xattr.name, "security.", 9) ? 0 : result;
    }
    for (size_t at = 0; result == 0 && xattrs_next(&wanted.xattrs, &at, &xattr);) {
        if (!has_xattr(&present, &xattr))
            result =
                CALL(to->fs, setxattr, &keeper, handle, xattr.name, xattr.value, xattr.size, 0);
    }
    return result;
}

static YIELDS int mirror_rights(struct fs *views, const struct held *from, struct held *to)
{
    struct node *node = views ? node_of(views, &from->entry.handle) : NULL;
    FACTS(rights);
    rights.attr = from->entry.attr;
    int result = node ? node_rights(views_of(views), node, &rights)
                      : rights_read(&rights, from->fs, &from->entry.handle);
    return result ?: rights_write(&rights, to);
}

/* A new owner clears set-ID bits and capabilities, so that goes first. An ACL may bar us: last. */
int mirror_attrs(struct mirror *mirror, const struct held *from, struct held *to)
{
    const struct fs_attr *wanted = &from->entry.attr;
    const struct fs_handle *handle = &to->entry.handle;
    struct fs_attr *has = &to->entry.attr;
    struct fs_change change = {FS_SET_UID | FS_SET_GID,
                               wanted->mode & ALLPERMS,
                               wanted->uid,
                               wanted->gid,
                               .atime = wanted->atime,
                               wanted->mtime};

    int result = CALL(to->fs, getattr, &keeper, handle, NULL, has);
    if (result == 0 && (has->uid != wanted->uid || has->gid != wanted->gid)) {
        result = CALL(to->fs, setattr, &keeper, handle, NULL, &change, has);
        /* Where all callers are one user, that user owns whatever is made. */
        result = result == -EPERM ? CALL(to->fs, getattr, &keeper, handle, NULL, has) : result;
    }
    if (result == 0 && ((from->fs->features | to->fs->features) & FS_HAS_XATTRS)) {
        result = mirror_xattrs(from, to);
        result = result ?: CALL(to->fs, getattr, &keeper, handle, NULL, has);
    }
    change.set = FS_SET_ATIME | FS_SET_MTIME;
    if (result == 0 && !same_time(has->mtime, wanted->mtime))
        result = CALL(to->fs, setattr, &keeper, handle, NULL, &change, has);
    return result ?: mirror ? mirror_rights(mirror->views, from, to) : set_mode(to, wanted->mode);
}
