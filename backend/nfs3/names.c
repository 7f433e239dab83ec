/*
 * Making, removing and renaming.
 *
 * When a reply is lost, nothing in NFSv3 says whether the request was carried out, and the server's
 * cache of replies may be gone. Sent again blindly, a remove could fail falsely, or take a new file
 * of the same name. So the name is looked up before the request, and again after a lost reply. If
 * it has changed, the request is judged by what is there now; only if not is it sent again. For a
 * removal, a lookup within the last second does for the first.
 *
 * A regular file needs none of this: its exclusive create carries a verifier that the server keeps.
 */
#include "backend/nfs3/client.h"

#include <errno.h>
#include <sys/stat.h>

/* A request that changes what one name stands for. */
struct change {
    struct nfs3 *nfs;
    const struct fs_cred *cred;
    const struct fs_handle *dir;
    const char *name;

    bool existed, exists;
    uint64_t meant; /* the hash of the handle that it stood for */
    uint64_t ended; /* when the request did */
    struct fs_entry before, after;
    struct nfs3_reply reply;
};

enum {
    ANSWERED,     /* `reply` is the server's yes */
    NAME_CHANGED, /* there is no reply to trust: see `exists` and `after` */
};

static YIELDS int look(struct change *change, bool *exists, struct fs_entry *entry)
{
    int result = nfs3_op_lookup(&change->nfs->fs, change->cred, change->dir, change->name, entry);
    *exists = !result;
    return result == -ENOENT ? 0 : result;
}

static YIELDS int expect_name(struct change *change, bool exists)
{
    int result = look(change, &change->existed, &change->before);
    change->meant = change->existed ? fs_handle_hash(&change->before.handle) : 0;
    if (result || change->existed == exists)
        return result;
    return exists ? -ENOENT : -EEXIST;
}

static bool name_changed(const struct change *change)
{
    return change->exists != change->existed ||
           (change->exists && fs_handle_hash(&change->after.handle) != change->meant);
}

/* `result` is that of the request, which was sent after `asked`. */
static void note_change(struct change *change, uint32_t procedure, uint64_t asked, int result)
{
    struct recent *recent = &change->nfs->recent;
    const struct nfs3_reply *reply = &change->reply;

    recent_forget_name(recent, change->dir, change->name);
    change->ended = now_ns();
    if (procedure == NFS3_RMDIR || procedure == NFS3_RENAME)
        recent_changed_tree(recent);
    else
        recent_changed_names(recent, change->dir, asked,
                             !result && reply->has_dir_attr ? &reply->dir_attr : NULL);
}

static YIELDS int carry_out(struct change *change, struct nfs3_request *request)
{
    for (bool in_doubt = false;; in_doubt = true) {
        uint64_t asked = now_ns();
        int result = nfs3_call_once(change->nfs, change->cred, request, &change->reply);
        note_change(change, request->procedure, asked, result);
        /* The earlier copy may have been still running when the name was looked at. */
        bool overtaken = in_doubt && (result == -EEXIST || result == -ENOENT || result == -ESTALE);
        if (result != -ECONNRESET && !overtaken)
            return result;

        int looked = look(change, &change->exists, &change->after);
        if (looked)
            return looked;
        if (name_changed(change))
            return NAME_CHANGED;
        if (overtaken)
            return result;
    }
}

static bool same_object(const struct fs_attr *a, const struct fs_attr *b)
{
    return a->fsid == b->fsid && a->fileid == b->fileid;
}

/* --- Making --- */

static YIELDS int entry_of(struct change *change, struct fs_entry *out)
{
    struct nfs3 *nfs = change->nfs;
    if (!change->reply.has_handle)
        return nfs3_op_lookup(&nfs->fs, change->cred, change->dir, change->name, out);
    out->handle = change->reply.entry.handle;
    return nfs3_attr_of(nfs, change->cred, &out->handle, &change->reply, &out->attr);
}

static mknoddata3 special_file(const struct fs_new *what, sattr3 attr)
{
    devicedata3 device = {attr, {what->rdev_major, what->rdev_minor}};
    switch (what->mode & S_IFMT) {
    case S_IFCHR:
        return (mknoddata3){NF3CHR, {.chr_device = device}};
    case S_IFBLK:
        return (mknoddata3){NF3BLK, {.blk_device = device}};
    case S_IFSOCK:
        return (mknoddata3){NF3SOCK, {.sock_attributes = attr}};
    default:
        return (mknoddata3){NF3FIFO, {.pipe_attributes = attr}};
    }
}

static int describe(struct nfs3_request *request, diropargs3 where, const struct fs_new *what)
{
    sattr3 attr = nfs3_change(&(struct fs_change){.set = FS_SET_MODE, .mode = what->mode});
    switch (what->mode & S_IFMT) {
    case S_IFREG:
        *request = (struct nfs3_request){NFS3_CREATE,
                                         .create = {where, {GUARDED, {.g_obj_attributes = attr}}}};
        return 0;
    case S_IFDIR:
        *request = (struct nfs3_request){NFS3_MKDIR, .mkdir = {where, attr}};
        return 0;
    case S_IFLNK:
        *request =
            (struct nfs3_request){NFS3_SYMLINK, .symlink = {where, {attr, (char *)what->target}}};
        return strlen(what->target) > FS_TARGET_MAX ? -ENAMETOOLONG : 0;
    case S_IFCHR:
    case S_IFBLK:
    case S_IFSOCK:
    case S_IFIFO:
        *request = (struct nfs3_request){NFS3_MKNOD, .mknod = {where, special_file(what, attr)}};
        return 0;
    default:
        return -EINVAL;
    }
}

/* Another client may have taken the name while the reply was lost. */
static YIELDS int check_is_ours(struct change *change, const struct fs_new *what)
{
    const struct fs_attr *attr = &change->after.attr;
    if ((attr->mode ^ what->mode) & S_IFMT)
        return -EEXIST;
    if (S_ISCHR(attr->mode) || S_ISBLK(attr->mode))
        return attr->rdev_major == what->rdev_major && attr->rdev_minor == what->rdev_minor
                   ? 0
                   : -EEXIST;
    if (!S_ISLNK(attr->mode))
        return 0;

    char target[FS_TARGET_MAX + 1];
    int length = nfs3_op_readlink(&change->nfs->fs, change->cred, &change->after.handle, target);
    if (length < 0)
        return length;
    return strcmp(target, what->target) ? -EEXIST : 0;
}

static YIELDS int make_checked(struct change *change, const struct fs_new *what,
                               struct fs_entry *out)
{
    struct nfs3_request request;
    int result = describe(&request, nfs3_name(change->dir, change->name), what);
    if (!result)
        result = expect_name(change, false);
    if (!result)
        result = carry_out(change, &request);
    if (result == ANSWERED)
        return entry_of(change, out);
    if (result != NAME_CHANGED)
        return result;
    *out = change->after;
    return check_is_ours(change, what);
}

static YIELDS int make_exclusive(struct change *change, uint32_t mode, struct fs_entry *out)
{
    struct nfs3_request request = {
        NFS3_CREATE,
        .create = {nfs3_name(change->dir, change->name), {.mode = EXCLUSIVE}},
    };
    char *verifier = request.create.how.createhow3_u.verf;
    random_bytes(verifier, NFS3_CREATEVERFSIZE);
    /* Servers keep the two halves as times, and some of their file systems end in 2038. */
    for (size_t i = 0; i < NFS3_CREATEVERFSIZE; i++)
        verifier[i] &= 0x7f;

    uint64_t asked = now_ns();
    int result = nfs3_call(change->nfs, change->cred, &request, &change->reply);
    note_change(change, request.procedure, asked, result);
    if (!result)
        result = entry_of(change, out);
    if (result)
        return result;

    struct fs_change finish = {
        .set = FS_SET_MODE | FS_SET_ATIME | FS_SET_MTIME,
        .mode = mode,
        .atime.tv_nsec = UTIME_NOW,
        .mtime.tv_nsec = UTIME_NOW,
    };
    return nfs3_op_setattr(&change->nfs->fs, change->cred, &out->handle, NULL, &finish, &out->attr);
}

static YIELDS int make(struct change *change, const struct fs_new *what, struct fs_entry *out)
{
    if (S_ISREG(what->mode) && !change->nfs->lacks_exclusive_create) {
        int result = make_exclusive(change, what->mode, out);
        if (change->reply.status != NFS3ERR_NOTSUPP)
            return result;
        change->nfs->lacks_exclusive_create = true;
    }
    return make_checked(change, what, out);
}

int nfs3_op_make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                 const char *name, const struct fs_new *what, struct fs_entry *out)
{
    struct change change = {.nfs = nfs3_of(fs), .cred = cred, .dir = dir, .name = name};
    int result = make(&change, what, out);
    if (!result)
        recent_saw_name(&change.nfs->recent, dir, name, change.ended, out);
    return result;
}

int nfs3_op_create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                   const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                   struct fs_file **file)
{
    struct fs_new what = {.mode = S_IFREG | (mode & ALLPERMS), .target = ""};
    int result = nfs3_op_make(fs, cred, dir, name, &what, out);
    if (!result)
        *file = nfs3_file_new(nfs3_of(fs), cred, &out->handle, access);
    return result;
}

int nfs3_op_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 const struct fs_handle *dir, const char *name, struct fs_attr *out)
{
    struct nfs3 *nfs = nfs3_of(fs);
    struct change change = {.nfs = nfs, .cred = cred, .dir = dir, .name = name};
    struct nfs3_request request = {NFS3_LINK, .link = {nfs3_handle(handle), nfs3_name(dir, name)}};
    int outcome = expect_name(&change, false);
    if (!outcome)
        outcome = carry_out(&change, &request);
    if (outcome < 0)
        return outcome;

    /* The size in the reply could be that of a server which has just forgotten writes. */
    int result = nfs3_op_getattr(fs, cred, handle, NULL, out);
    if (!result && outcome == NAME_CHANGED && !same_object(out, &change.after.attr))
        return -EEXIST;
    return result;
}

/* --- Removing and renaming --- */

static YIELDS int expect_victim(struct change *change, bool directory)
{
    struct recent_name known;
    if (recent_find_name(&change->nfs->recent, change->dir, change->name, &known) &&
        known.is_directory == directory) {
        change->existed = true;
        change->meant = known.handle_hash;
        return 0;
    }
    int result = expect_name(change, true);
    if (result || S_ISDIR(change->before.attr.mode) == directory)
        return result;
    return directory ? -ENOTDIR : -EISDIR;
}

static YIELDS int remove_name(struct change *change, uint32_t procedure)
{
    int result = expect_victim(change, procedure == NFS3_RMDIR);
    if (result)
        return result;

    struct nfs3_request request = {procedure, .name = nfs3_name(change->dir, change->name)};
    result = carry_out(change, &request);
    if (result == -EEXIST)
        return -ENOTEMPTY;
    return MIN(result, 0);
}

int nfs3_op_unlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                   const char *name)
{
    struct change change = {.nfs = nfs3_of(fs), .cred = cred, .dir = dir, .name = name};
    return remove_name(&change, NFS3_REMOVE);
}

int nfs3_op_rmdir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                  const char *name)
{
    struct change change = {.nfs = nfs3_of(fs), .cred = cred, .dir = dir, .name = name};
    return remove_name(&change, NFS3_RMDIR);
}

/*
 * The old name is gone. That was our doing if the object has the new name, or has since been
 * replaced there. If it lives on elsewhere, another client got to it first.
 */
static YIELDS int check_arrived(struct change *change, const struct fs_handle *dir,
                                const char *name)
{
    struct fs *fs = &change->nfs->fs;
    struct fs_entry there;
    int result = nfs3_op_lookup(fs, change->cred, dir, name, &there);
    if (result || same_object(&there.attr, &change->before.attr))
        return result;
    result = nfs3_op_getattr(fs, change->cred, &change->before.handle, NULL, &there.attr);
    if (result == -ESTALE || (!result && !there.attr.nlink))
        return 0;
    return result ? result : -ENOENT;
}

int nfs3_op_rename(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                   const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                   unsigned flags)
{
    if (flags)
        return -EINVAL;
    struct change change = {.nfs = nfs3_of(fs), .cred = cred, .dir = from_dir, .name = from_name};
    struct nfs3_request request = {
        NFS3_RENAME,
        .rename = {nfs3_name(from_dir, from_name), nfs3_name(to_dir, to_name)},
    };
    int result = expect_name(&change, true);
    if (!result)
        result = carry_out(&change, &request);
    recent_forget_name(&change.nfs->recent, to_dir, to_name);
    return result == NAME_CHANGED ? check_arrived(&change, to_dir, to_name) : result;
}
