/*
 * Extended attributes. ENOSYS makes the guest answer ENOTSUP by itself from then on, which spares
 * a request for every `ls -l` and exec. Values lie on the coroutine's stack.
 */
#include "daemon/fuse/internal.h"

#include <sys/xattr.h>

static bool supported(const struct request *request)
{
    return (request->session->fs->features & FS_HAS_XATTRS) && !request->session->options.no_xattrs;
}

static int reply_with_value(struct request *request, const char *value, int length)
{
    if (length < 0)
        return length;
    if (request->message.arg.getxattr.size)
        return reply_with(request, value, (size_t)length);
    struct fuse_getxattr_out out = {.size = (uint32_t)length};
    return reply_with(request, &out, sizeof(out));
}

int serve_getxattr(struct request *request)
{
    char value[FS_XATTR_MAX];
    if (!supported(request))
        return -ENOSYS;
    int length =
        FS(request->session, getxattr, &request->cred, &request->node->handle,
           request->message.name, value, MIN(request->message.arg.getxattr.size, sizeof(value)));
    return reply_with_value(request, value, length);
}

int serve_listxattr(struct request *request)
{
    char names[FS_XATTR_MAX];
    if (!supported(request))
        return -ENOSYS;
    int length = FS(request->session, listxattr, &request->cred, &request->node->handle, names,
                    MIN(request->message.arg.getxattr.size, sizeof(names)));
    return reply_with_value(request, names, length);
}

int serve_setxattr(struct request *request)
{
    const struct fuse_setxattr_in *in = &request->message.arg.setxattr;
    char value[FS_XATTR_MAX];

    if (!supported(request))
        return -ENOSYS;
    if (in->size > sizeof(value))
        return -E2BIG;
    if (in->size > request->in->size || (in->flags & ~(uint32_t)(XATTR_CREATE | XATTR_REPLACE)))
        return -EINVAL;
    fs_buf_get(request->in, 0, value, in->size);
    int flags = (int)in->flags & (begin_effect(request) ? ~XATTR_CREATE : ~0);
    return FS(request->session, setxattr, &request->cred, &request->node->handle,
              request->message.name, value, in->size, flags);
}

int serve_removexattr(struct request *request)
{
    if (!supported(request))
        return -ENOSYS;
    bool again = begin_effect(request);
    int result = FS(request->session, removexattr, &request->cred, &request->node->handle,
                    request->message.name);
    return result == -ENODATA && again ? 0 : result;
}
