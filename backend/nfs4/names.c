/*
 * Operations on names.
 *
 * Within a session each takes effect once. When the session is lost with one in flight, nobody
 * knows whether it did, so each leaves a way to find out:
 *
 * - A new object is stamped with this host's time as its access time. If a second try finds the
 *   name taken, the stamp tells whether that was by the first.
 * - Before a removal or renaming, we know which object the name means, and try again only while it
 *   still does. For a removal, a lookup within the last second will do.
 */
#include "backend/nfs4/ops.h"
#include "backend/nfs4/records.h"

#include <sys/stat.h>

/* --- Looking up --- */

/* A symlink in place of a directory has a status of its own. */
static int in_directory(int result)
{
    return result == -ELOOP ? -ENOTDIR : result;
}

static void put_entry(struct compound *c)
{
    nfs4_put_op(&c->request, OP_GETFH);
    nfs4_put_getattr(&c->request, NFS4_STAT_ATTRS);
}

static bool decode_entry(struct compound *c, struct fs_entry *out)
{
    nfs4_get_fh(&c->in, &out->handle);
    return nfs4_decode_attr(c, &out->attr);
}

static int look_up(struct nfs4 *nfs, const struct fs_cred *cred, const struct fs_handle *dir,
                   const char *name, struct fs_entry *out)
{
    struct compound c;
    compound_begin(&c, nfs, cred, dir);
    nfs4_put_named(&c.request, OP_LOOKUP, name);
    put_entry(&c);
    int result = nfs4_ask(&c, NULL);
    if (result)
        return in_directory(result);
    nfs4_get_op(&c.in, OP_LOOKUP);
    decode_entry(&c, out);
    return compound_decoded(&c);
}

int nfs4_lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name, struct fs_entry *out)
{
    uint64_t asked = now_ns();
    int result = look_up(nfs4_of(fs), cred, dir, name, out);
    if (result)
        recent_forget_name(&nfs4_of(fs)->recent, dir, name);
    else
        recent_saw_name(&nfs4_of(fs)->recent, dir, name, asked, out);
    return result;
}

/* Takes the GETATTR of `dir` that ends a change, if the reply is decoded up to there. */
static void note_change(struct compound *c, bool decoded, const struct fs_handle *dir,
                        uint64_t asked)
{
    struct fs_attr attr;
    recent_changed_names(&c->nfs->recent, dir, asked,
                         decoded && nfs4_decode_attr(c, &attr) ? &attr : NULL);
}

/* --- Making --- */

struct making {
    const struct fs_handle *dir;
    const char *name;
    const struct fs_new *what;
    struct fs_change attrs;
    uint64_t asked;
};

static struct making plan_making(const struct nfs4 *nfs, const struct fs_handle *dir,
                                 const char *name, const struct fs_new *what)
{
    struct making making = {dir, name, what, {.set = FS_SET_MODE, .mode = what->mode}, now_ns()};
    /* Servers do not set a symlink's times when they make it. */
    if (nfs->sets_atime && !S_ISLNK(what->mode)) {
        making.attrs.set |= FS_SET_ATIME;
        clock_gettime(CLOCK_REALTIME, &making.attrs.atime);
    }
    return making;
}

static bool bears_stamp(const struct fs_attr *attr, struct timespec stamp)
{
    /* The server may keep fewer digits. */
    long unit = 1;
    while (unit < (long)SECOND && attr->atime.tv_nsec % (10 * unit) == 0)
        unit *= 10;
    return attr->atime.tv_sec == stamp.tv_sec && attr->atime.tv_nsec / unit == stamp.tv_nsec / unit;
}

static bool made_by_us(struct compound *c, const struct making *making,
                       const struct fs_entry *found)
{
    char target[FS_TARGET_MAX + 1];
    if ((found->attr.mode ^ making->what->mode) & S_IFMT)
        return false;
    if (S_ISLNK(found->attr.mode))
        return nfs4_readlink(&c->nfs->fs, c->call.cred, &found->handle, target) >= 0 &&
               !strcmp(target, making->what->target);
    if (making->attrs.set & FS_SET_ATIME)
        return bears_stamp(&found->attr, making->attrs.atime);
    return found->attr.uid == c->call.cred->uid && (S_ISDIR(found->attr.mode) || !found->attr.size);
}

/* The operation that makes the object has just been added. */
static void put_aftermath(struct compound *c, const struct fs_handle *dir)
{
    compound_mark_change(c);
    put_entry(c);
    nfs4_put_fh(&c->request, dir);
    nfs4_put_getattr(&c->request, NFS4_STAT_ATTRS);
}

/* `result` is that of the compound, which is decoded up to its GETFH. */
static int finish_making(struct compound *c, int result, const struct making *making,
                         struct fs_entry *out)
{
    bool taken = result == -EEXIST && c->doubtful, decoded = !result && decode_entry(c, out);
    if (decoded)
        nfs4_get_op(&c->in, OP_PUTFH);
    note_change(c, decoded, making->dir, making->asked);
    recent_forget_name(&c->nfs->recent, making->dir, making->name);
    uint64_t ended = now_ns();
    if (result && !taken)
        return in_directory(result);
    if (!decoded)
        result = look_up(c->nfs, c->call.cred, making->dir, making->name, out);
    if (taken && (result == -ENOENT || (!result && !made_by_us(c, making, out))))
        return -EEXIST;
    if (!result)
        recent_saw_name(&c->nfs->recent, making->dir, making->name, ended, out);
    return result;
}

int nfs4_create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                struct fs_file **opened)
{
    struct nfs4 *nfs = nfs4_of(fs);
    struct fs_new what = {.mode = S_IFREG | (mode & ALLPERMS)};
    struct making making = plan_making(nfs, dir, name, &what);
    struct nfs4_file *file = nfs4_file_new(nfs, cred, access);
    struct nfs4_owner owner = nfs4_file_owner(file);

    struct compound c;
    compound_begin(&c, nfs, cred, dir);
    nfs4_put_open_new(&c.request, &owner, file->open.access, name, &making.attrs);
    put_aftermath(&c, dir);
    nfs4_record_opening(file, dir, name);
    int result = nfs4_take_open(file, &c, nfs4_public(compound_run(&c)), file->open.access);
    /* Something other than a regular file has the name. */
    if (c.status == NFS4ERR_ISDIR || c.status == NFS4ERR_WRONG_TYPE)
        result = -EEXIST;

    /* If only the first try opened it, it is opened again when it is used. */
    result = finish_making(&c, result, &making, out);
    if (result)
        nfs4_note_failed_create(file, dir, name);
    else
        file->open.handle = out->handle;
    return nfs4_finish_open(file, result, opened);
}

static int make_regular(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                        const char *name, uint32_t mode, struct fs_entry *out)
{
    struct fs_file *file;
    int result = nfs4_create(fs, cred, dir, name, mode, FS_WRITE, out, &file);
    return result ?: nfs4_close(fs, file);
}

int nfs4_make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
              const char *name, const struct fs_new *what, struct fs_entry *out)
{
    uint32_t mode = what->mode;
    if (S_ISREG(mode))
        return make_regular(fs, cred, dir, name, mode, out);
    if (!S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISCHR(mode) && !S_ISBLK(mode) && !S_ISFIFO(mode) &&
        !S_ISSOCK(mode))
        return -EINVAL;
    if (S_ISLNK(mode) && strlen(what->target) > FS_TARGET_MAX)
        return -ENAMETOOLONG;

    struct making making = plan_making(nfs4_of(fs), dir, name, what);
    uint8_t args[FS_TARGET_MAX + NFS4_OVERHEAD];
    struct compound c;
    compound_begin(&c, nfs4_of(fs), cred, dir);
    compound_use_args(&c, args, sizeof(args));
    nfs4_put_create(&c.request, name, what, &making.attrs);
    put_aftermath(&c, dir);
    int result = nfs4_public(compound_run(&c));
    if (!result)
        nfs4_get_create(&c.in);
    return finish_making(&c, result, &making, out);
}

int nfs4_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
              const struct fs_handle *dir, const char *name, struct fs_attr *out)
{
    struct compound c;
    compound_begin(&c, nfs4_of(fs), cred, handle);
    nfs4_put_op(&c.request, OP_SAVEFH);
    nfs4_put_fh(&c.request, dir);
    nfs4_put_named(&c.request, OP_LINK, name);
    compound_mark_change(&c);
    nfs4_put_op(&c.request, OP_RESTOREFH);
    nfs4_put_getattr(&c.request, NFS4_STAT_ATTRS);
    int result = nfs4_change(&c, NULL);
    recent_forget_name(&c.nfs->recent, dir, name);
    recent_changed_object(&c.nfs->recent, dir);

    struct fs_entry found;
    if (result == -EEXIST && c.doubtful && !look_up(c.nfs, cred, dir, name, &found) &&
        fs_handle_equal(&found.handle, handle)) {
        *out = found.attr;
        return 0;
    }
    if (result)
        return result == -EISDIR ? -EPERM : in_directory(result);
    nfs4_get_op(&c.in, OP_SAVEFH);
    nfs4_get_op(&c.in, OP_PUTFH);
    nfs4_get_name_change(&c.in, OP_LINK);
    nfs4_get_op(&c.in, OP_RESTOREFH);
    return nfs4_take_attr(&c, handle, out);
}

/* --- Removing and renaming --- */

static int identify_now(struct nfs4 *nfs, const struct fs_cred *cred, const struct fs_handle *dir,
                        const char *name, struct recent_name *out)
{
    struct fs_entry entry;
    int result = look_up(nfs, cred, dir, name, &entry);
    if (!result)
        *out = recent_name_of(dir, name, &entry);
    return result;
}

/*
 * Runs a compound that takes `name` away from the object `before`. Gives -ECONNRESET if the name no
 * longer means that object after a try whose outcome is unknown.
 */
static int take_name_away(struct compound *c, const struct fs_handle *dir, const char *name,
                          const struct recent_name *before)
{
    c->once = true;
    for (;;) {
        c->doubtful = false;
        int result = nfs4_public(compound_run(c));
        if (result != -ECONNRESET)
            return result;
        struct recent_name now;
        result = identify_now(c->nfs, c->call.cred, dir, name, &now);
        if (result == -ENOENT || (!result && now.handle_hash != before->handle_hash))
            return -ECONNRESET;
        if (result)
            return result;
    }
}

static void note_unlink(struct compound *c, int result, const struct fs_handle *dir, uint64_t asked)
{
    if (!result) {
        nfs4_get_op(&c->in, OP_LOOKUP);
        nfs4_get_op(&c->in, OP_NVERIFY);
        nfs4_get_op(&c->in, OP_PUTFH);
        nfs4_get_name_change(&c->in, OP_REMOVE);
    }
    note_change(c, !result, dir, asked);
}

static int remove_name(struct nfs4 *nfs, const struct fs_cred *cred, const struct fs_handle *dir,
                       const char *name, bool directory)
{
    struct recent_name before;
    int result = recent_find_name(&nfs->recent, dir, name, &before)
                     ? 0
                     : identify_now(nfs, cred, dir, name, &before);
    if (result)
        return result;

    /* REMOVE takes either kind. */
    struct compound c;
    compound_begin(&c, nfs, cred, dir);
    nfs4_put_named(&c.request, OP_LOOKUP, name);
    nfs4_put_verify_directory(&c.request, directory);
    nfs4_put_fh(&c.request, dir);
    nfs4_put_named(&c.request, OP_REMOVE, name);
    compound_mark_change(&c);
    if (!directory)
        nfs4_put_getattr(&c.request, NFS4_STAT_ATTRS);
    uint64_t asked = now_ns();
    result = take_name_away(&c, dir, name, &before);
    recent_forget_name(&nfs->recent, dir, name);
    if (directory)
        recent_changed_tree(&nfs->recent);
    else
        note_unlink(&c, result, dir, asked);
    if (result == -ECONNRESET)
        return 0;
    if (c.status == NFS4ERR_SAME || c.status == NFS4ERR_NOT_SAME)
        return directory ? -ENOTDIR : -EISDIR;
    return result == -EEXIST ? -ENOTEMPTY : result;
}

int nfs4_unlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name)
{
    return remove_name(nfs4_of(fs), cred, dir, name, false);
}

int nfs4_rmdir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
               const char *name)
{
    return remove_name(nfs4_of(fs), cred, dir, name, true);
}

int nfs4_rename(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                unsigned flags)
{
    struct nfs4 *nfs = nfs4_of(fs);
    struct recent_name before, target;
    int result = flags ? -EINVAL : identify_now(nfs, cred, from_dir, from_name, &before);
    if (result)
        return result;

    struct compound c;
    compound_begin(&c, nfs, cred, from_dir);
    nfs4_put_op(&c.request, OP_SAVEFH);
    nfs4_put_fh(&c.request, to_dir);
    nfs4_put_rename(&c.request, from_name, to_name);
    compound_mark_change(&c);
    result = take_name_away(&c, from_dir, from_name, &before);
    recent_forget_name(&nfs->recent, from_dir, from_name);
    recent_forget_name(&nfs->recent, to_dir, to_name);
    recent_changed_tree(&nfs->recent);
    if (result != -ECONNRESET)
        return in_directory(result);

    /* If it is not at the new name either, somebody else may have taken it first. */
    result = identify_now(nfs, cred, to_dir, to_name, &target);
    return result ?: target.fileid == before.fileid ? 0 : -ENOENT;
}
