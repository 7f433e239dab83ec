/* Finding objects, and their attributes. */
#include "backend/nfs3/client.h"

#include <errno.h>

/* For a request that changes nothing, and whose reply shows a file's size or times. */
static YIELDS int ask(struct nfs3 *nfs, const struct fs_cred *cred, struct nfs3_request *request,
                      struct nfs3_reply *reply)
{
    uint64_t mark;
    int result;
    do {
        result = unstable_settle(nfs->keeper, &mark);
        if (!result)
            result = nfs3_call(nfs, cred, request, reply);
    } while (!result && unstable_outdated(nfs->keeper, mark));
    return result;
}

int nfs3_op_getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    struct fs_file *file, struct fs_attr *out)
{
    struct nfs3_request request = {NFS3_GETATTR, .object = nfs3_handle(handle)};
    struct nfs3_reply reply;
    int result = ask(nfs3_of(fs), cred, &request, &reply);
    if (result)
        return result;
    *out = reply.entry.attr;
    recent_saw_object(&nfs3_of(fs)->recent, handle, out);
    return 0;
}

bool nfs3_op_recall(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                    uint64_t *age, struct fs_attr *out)
{
    return recent_recall(&nfs3_of(fs)->recent, dir, age, out);
}

int nfs3_attr_of(struct nfs3 *nfs, const struct fs_cred *cred, const struct fs_handle *handle,
                 const struct nfs3_reply *reply, struct fs_attr *out)
{
    if (!reply->has_attr)
        return nfs3_op_getattr(&nfs->fs, cred, handle, NULL, out);
    *out = reply->entry.attr;
    return 0;
}

int nfs3_op_root(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out)
{
    out->handle = nfs3_of(fs)->root;
    return nfs3_op_getattr(fs, cred, &out->handle, NULL, &out->attr);
}

int nfs3_op_lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                   const char *name, struct fs_entry *out)
{
    struct nfs3 *nfs = nfs3_of(fs);
    struct nfs3_request request = {NFS3_LOOKUP, .name = nfs3_name(dir, name)};
    struct nfs3_reply reply;
    uint64_t asked = now_ns();
    int result = ask(nfs, cred, &request, &reply);
    if (!result) {
        out->handle = reply.entry.handle;
        result = nfs3_attr_of(nfs, cred, &out->handle, &reply, &out->attr);
        result = result == -ESTALE ? -ENOENT : result; /* it went between the two requests */
    }
    if (result)
        recent_forget_name(&nfs->recent, dir, name);
    else
        recent_saw_name(&nfs->recent, dir, name, asked, out);
    return result;
}

int nfs3_access(struct nfs3 *nfs, const struct fs_cred *cred, const struct fs_handle *handle,
                uint32_t wanted, struct fs_attr *out)
{
    struct nfs3_request request = {NFS3_ACCESS, .access = {nfs3_handle(handle), wanted}};
    struct nfs3_reply reply;
    int result = ask(nfs, cred, &request, &reply);
    if (!result)
        result = nfs3_attr_of(nfs, cred, handle, &reply, out);
    return result ? result : (int)(reply.access & wanted);
}

int nfs3_rights(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir)
{
    struct fs_attr attr;
    int granted = nfs3_access(nfs3_of(fs), cred, dir, ACCESS3_READ | ACCESS3_EXTEND, &attr);
    if (granted < 0)
        return granted;
    return (granted & ACCESS3_READ ? FS_READ : 0) | (granted & ACCESS3_EXTEND ? FS_WRITE : 0);
}

int nfs3_op_setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    struct fs_file *file, const struct fs_change *change, struct fs_attr *out)
{
    struct nfs3 *nfs = nfs3_of(fs);
    if (change->set & FS_SET_SIZE) {
        if (change->size > FS_OFFSET_MAX)
            return -EFBIG;
        if (file && !(change->set & (FS_SET_UID | FS_SET_GID)))
            cred = nfs3_file_cred(file);
    }

    struct unstable_object *held;
    int result = unstable_hold(nfs->keeper, handle, &held);
    if (result)
        return result;
    struct nfs3_request request = {
        NFS3_SETATTR,
        .setattr = {.object = nfs3_handle(handle), .new_attributes = nfs3_change(change)},
    };
    struct nfs3_reply reply;
    result = nfs3_call(nfs, cred, &request, &reply);
    recent_changed_object(&nfs->recent, handle);
    unstable_release(held);
    return result ? result : nfs3_attr_of(nfs, cred, handle, &reply, out);
}

int nfs3_op_readlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                     char out[FS_TARGET_MAX + 1])
{
    uint8_t room[NFS3_SMALL_REPLY + FS_TARGET_MAX];
    struct nfs3_request request = {NFS3_READLINK, .object = nfs3_handle(handle)};
    struct nfs3_reply reply;
    int result = nfs3_call_into(nfs3_of(fs), cred, &request, &reply, room, sizeof(room));
    if (result)
        return result;
    memcpy(out, reply.target.text, reply.target.length);
    out[reply.target.length] = 0;
    return (int)reply.target.length;
}

int nfs3_op_statfs(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_space *out)
{
    struct nfs3 *nfs = nfs3_of(fs);
    struct nfs3_request request = {NFS3_FSSTAT, .object = nfs3_handle(handle)};
    struct nfs3_reply reply;
    int result = nfs3_call(nfs, cred, &request, &reply);
    if (result)
        return result;
    *out = reply.space;
    out->name_max = nfs->name_max;
    return 0;
}
