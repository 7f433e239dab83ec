#include "snapshot/rights.h"

static bool is_refusal(int result)
{
    return result == -EACCES || result == -EPERM || result == -EOPNOTSUPP || result == -EINVAL;
}

int rights_read(struct facts *facts, struct fs *fs, const struct fs_handle *handle)
{
    struct fs_acl acl = FS_NO_ACL;
    int result = S_ISLNK(facts->attr.mode) ? 0 : fs_get_acl(fs, &keeper, handle, &acl);
    if (result < 0 && result != -EACCES)
        return result;
    /* A list that we may not read may withhold anything. */
    if (result == -EACCES && !(fs->features & FS_LACKS_MODES))
        acl.allowed = S_IRWXU;
    facts->withheld = facts->attr.mode & ACCESSPERMS & ~acl.allowed;
    facts->attr.mode &= ~facts->withheld;
    free(facts->acl.bytes);
    facts->acl = (struct blob){acl.list, acl.size};
    if (!acl.is_extended && !facts->withheld && !(fs->features & FS_LACKS_MODES)) {
        free(acl.list);
        facts->acl = (struct blob){0};
    }
    return 0;
}

/* Returns 1 if it is. */
static YIELDS int is_extended(const struct held *held)
{
    struct fs_acl acl;
    int result = fs_get_acl(held->fs, &keeper, &held->entry.handle, &acl);
    free(acl.list);
    return result ?: acl.is_extended;
}

int rights_shed(const struct held *held)
{
    int result = is_extended(held);
    if (result > 0)
        result = fs_set_acl(held->fs, &keeper, &held->entry.handle, NULL, 0) ?: is_extended(held);
    return result > 0 || is_refusal(result) ? -EPERM : result;
}

int rights_shed_store(const struct folder *home, struct error *error)
{
    int result = rights_shed(&home->held);
    if (result == -EPERM)
        return error_set(error, result,
                         "other users could read what is saved in .pvnfs, since the server does "
                         "not take an ACL for its owner alone; let this user set ACLs there");
    if (result < 0)
        return error_set(error, result, "cannot set the ACL of .pvnfs: %s", strerror(-result));
    return 0;
}

int set_mode(struct held *to, uint32_t mode)
{
    struct fs_change change = {FS_SET_MODE, mode & ALLPERMS};
    struct fs_attr *has = &to->entry.attr;
    if (has->mode == mode || S_ISLNK(mode))
        return 0;
    return CALL(to->fs, setattr, &keeper, &to->entry.handle, NULL, &change, has);
}

static bool are_same(const struct facts *one, const struct facts *another)
{
    return one->attr.mode == another->attr.mode && one->withheld == another->withheld &&
           one->acl.size == another->acl.size &&
           (!one->acl.size || !memcmp(one->acl.bytes, another->acl.bytes, one->acl.size));
}

/* No step admits anybody whom neither the old rights nor the wanted ones do. */
int rights_write(const struct facts *wanted, struct held *to)
{
    const struct fs_handle *handle = &to->entry.handle;
    uint32_t mode = wanted->attr.mode;
    FACTS(present);
    present.attr = to->entry.attr;
    int result = rights_read(&present, to->fs, handle);
    if (result < 0 || are_same(wanted, &present))
        return result;

    /* Where the list is all there is, one for the owner alone could shut us out. */
    if (present.acl.size && !(to->fs->features & FS_LACKS_MODES)) {
        result = set_mode(to, present.attr.mode & ~(S_IRWXG | S_IRWXO)) ?: rights_shed(to);
        if (result == -EPERM)
            mode &= ~(S_IRWXG | S_IRWXO);
        if (result == 0 || result == -EPERM)
            result = CALL(to->fs, getattr, &keeper, handle, NULL, &to->entry.attr);
    }
    result = result ?: set_mode(to, mode);
    if (result < 0 || !wanted->acl.size)
        return result;
    result = fs_set_acl(to->fs, &keeper, handle, wanted->acl.bytes, wanted->acl.size);
    return is_refusal(result) ? 0 : result;
}
