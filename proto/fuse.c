#include "proto/fuse.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

enum text {
    TEXT_NONE,
    TEXT_NAME,
    TEXT_TARGET,
    TEXT_XATTR,
};

#define IN(name) sizeof(struct fuse_##name##_in)
#define OUT(name) sizeof(struct fuse_##name##_out)
#define INIT_OLDEST_SIZE offsetof(struct fuse_init_in, flags2)

static const struct shape {
    const char *name;
    uint16_t arguments; /* their size */
    uint16_t reply;     /* its least size */
    enum text text[2];  /* the strings that follow the arguments */
} shapes[FUSE_OPCODES] = {
    [FUSE_INIT] = {"init", INIT_OLDEST_SIZE, OUT(init)},
    [FUSE_DESTROY] = {"destroy"},
    [FUSE_INTERRUPT] = {"interrupt", IN(interrupt)},
    [FUSE_LOOKUP] = {"lookup", 0, OUT(entry), {TEXT_NAME}},
    [FUSE_FORGET] = {"forget", IN(forget)},
    [FUSE_BATCH_FORGET] = {"batch_forget", IN(batch_forget)},
    [FUSE_GETATTR] = {"getattr", IN(getattr), OUT(attr)},
    [FUSE_SETATTR] = {"setattr", IN(setattr), OUT(attr)},
    [FUSE_READLINK] = {"readlink"},
    [FUSE_STATFS] = {"statfs", 0, OUT(statfs)},
    [FUSE_SYMLINK] = {"symlink", 0, OUT(entry), {TEXT_NAME, TEXT_TARGET}},
    [FUSE_MKNOD] = {"mknod", IN(mknod), OUT(entry), {TEXT_NAME}},
    [FUSE_MKDIR] = {"mkdir", IN(mkdir), OUT(entry), {TEXT_NAME}},
    [FUSE_LINK] = {"link", IN(link), OUT(entry), {TEXT_NAME}},
    [FUSE_UNLINK] = {"unlink", 0, 0, {TEXT_NAME}},
    [FUSE_RMDIR] = {"rmdir", 0, 0, {TEXT_NAME}},
    [FUSE_RENAME] = {"rename", IN(rename), 0, {TEXT_NAME, TEXT_NAME}},
    [FUSE_RENAME2] = {"rename", IN(rename2), 0, {TEXT_NAME, TEXT_NAME}},
    [FUSE_CREATE] = {"create", IN(create), OUT(entry) + OUT(open), {TEXT_NAME}},
    [FUSE_OPEN] = {"open", IN(open), OUT(open)},
    [FUSE_READ] = {"read", IN(read)},
    [FUSE_WRITE] = {"write", IN(write), OUT(write)},
    [FUSE_FLUSH] = {"flush", IN(flush)},
    [FUSE_FSYNC] = {"fsync", IN(fsync)},
    [FUSE_SYNCFS] = {"syncfs", IN(syncfs)},
    [FUSE_RELEASE] = {"release", IN(release)},
    [FUSE_FALLOCATE] = {"fallocate", IN(fallocate)},
    [FUSE_LSEEK] = {"lseek", IN(lseek), OUT(lseek)},
    [FUSE_COPY_FILE_RANGE] = {"copy_file_range", IN(copy_file_range), OUT(write)},
    [FUSE_OPENDIR] = {"opendir", IN(open), OUT(open)},
    [FUSE_READDIR] = {"readdir", IN(read)},
    [FUSE_READDIRPLUS] = {"readdirplus", IN(read)},
    [FUSE_FSYNCDIR] = {"fsyncdir", IN(fsync)},
    [FUSE_RELEASEDIR] = {"releasedir", IN(release)},
    [FUSE_GETLK] = {"getlk", IN(lk), OUT(lk)},
    [FUSE_SETLK] = {"setlk", IN(lk)},
    [FUSE_SETLKW] = {"setlkw", IN(lk)},
    [FUSE_GETXATTR] = {"getxattr", IN(getxattr), 0, {TEXT_XATTR}},
    [FUSE_SETXATTR] = {"setxattr", FUSE_COMPAT_SETXATTR_IN_SIZE, 0, {TEXT_XATTR}},
    [FUSE_LISTXATTR] = {"listxattr", IN(getxattr)},
    [FUSE_REMOVEXATTR] = {"removexattr", 0, 0, {TEXT_XATTR}},
};

static const struct shape *shape_of(uint32_t opcode)
{
    return opcode < FUSE_OPCODES && shapes[opcode].name ? &shapes[opcode] : NULL;
}

const char *fuse_opcode_name(uint32_t opcode)
{
    return shape_of(opcode) ? shapes[opcode].name : "unknown";
}

bool fuse_opcode_has_reply(uint32_t opcode)
{
    return opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET && opcode != FUSE_INTERRUPT;
}

/* Copies the string at the start of `in` to `to`, and moves `in` past it. Returns its length. */
static int take_text(struct fs_buf *in, enum text kind, char *to)
{
    size_t limit = kind == TEXT_TARGET ? FS_TARGET_MAX : FS_NAME_MAX;
    size_t size = MIN(in->size, limit + 1);

    fs_buf_get(in, 0, to, size);
    size_t length = strnlen(to, size);
    if (length > limit)
        return kind == TEXT_XATTR ? -ERANGE : -ENAMETOOLONG;
    if (length == size || !length || (kind == TEXT_NAME && fs_check_name(to, length) < 0))
        return -EINVAL;
    fs_buf_narrow(in, length + 1, in->size - length - 1);
    return (int)length;
}

static int take_texts(struct fs_buf *in, const struct shape *shape, struct fuse_message *out)
{
    if (shape->text[0] == TEXT_NONE)
        return 0;
    int length = take_text(in, shape->text[0], out->strings);
    if (length < 0)
        return length;
    out->name = out->strings;
    if (shape->text[1] == TEXT_NONE)
        return 0;

    char *second = out->strings + length + 1;
    length = take_text(in, shape->text[1], second);
    if (length < 0)
        return length;
    out->second = second;
    return 0;
}

int fuse_decode(struct fs_buf *in, size_t room, struct fuse_message *out)
{
    out->name = out->second = NULL;
    if (in->size < sizeof(out->header)) {
        out->header = (struct fuse_in_header){0};
        return -EBADMSG;
    }
    fs_buf_get(in, 0, &out->header, sizeof(out->header));

    const struct shape *shape = shape_of(out->header.opcode);
    if (!shape)
        return -ENOSYS;
    size_t length = out->header.len, arguments = shape->arguments;
    if (length > in->size || length > FUSE_MESSAGE_MAX ||
        length < sizeof(out->header) + arguments || room < shape->reply)
        return -EINVAL;
    if (out->header.opcode == FUSE_INIT)
        arguments = MIN(length - sizeof(out->header), IN(init));

    memset(&out->arg, 0, sizeof(out->arg));
    fs_buf_get(in, sizeof(out->header), &out->arg, arguments);
    size_t used = sizeof(out->header) + arguments;
    fs_buf_narrow(in, used, length - used);
    return take_texts(in, shape, out);
}

struct fuse_attr fuse_encode_attr(const struct fs_attr *attr, uint64_t inode_number)
{
    return (struct fuse_attr){
        .ino = inode_number,
        .size = MIN(attr->size, FS_OFFSET_MAX),
        .blocks = attr->used / 512 + (attr->used % 512 != 0),
        .atime = (uint64_t)attr->atime.tv_sec,
        .mtime = (uint64_t)attr->mtime.tv_sec,
        .ctime = (uint64_t)attr->ctime.tv_sec,
        .atimensec = (uint32_t)attr->atime.tv_nsec,
        .mtimensec = (uint32_t)attr->mtime.tv_nsec,
        .ctimensec = (uint32_t)attr->ctime.tv_nsec,
        .mode = attr->mode,
        .nlink = attr->nlink,
        .uid = attr->uid,
        .gid = attr->gid,
        .rdev = (attr->rdev_minor & 0xff) | (attr->rdev_major & 0xfff) << 8 |
                (attr->rdev_minor & 0xfff00) << 12,
        /* Programs size their writes by this, and each write is a round trip to the NAS. */
        .blksize = S_ISREG(attr->mode) ? 128 * KIB : 4 * KIB,
    };
}

void fuse_decode_device(uint32_t device, struct fs_new *what)
{
    what->rdev_major = device >> 8 & 0xfff;
    what->rdev_minor = (device & 0xff) | (device >> 12 & 0xfff00);
}

static bool decode_time(uint64_t seconds, uint32_t nanoseconds, bool now, struct timespec *out)
{
    *out = now ? (struct timespec){0, UTIME_NOW} : (struct timespec){(time_t)seconds, nanoseconds};
    return now || nanoseconds < SECOND;
}

int fuse_decode_change(const struct fuse_setattr_in *in, struct fs_change *out)
{
    static const unsigned flags[][2] = {
        {FATTR_MODE, FS_SET_MODE}, {FATTR_UID, FS_SET_UID},     {FATTR_GID, FS_SET_GID},
        {FATTR_SIZE, FS_SET_SIZE}, {FATTR_ATIME, FS_SET_ATIME}, {FATTR_MTIME, FS_SET_MTIME},
    };
    *out = (struct fs_change){
        .mode = in->mode & ALLPERMS, .uid = in->uid, .gid = in->gid, .size = in->size};
    for (size_t i = 0; i < ARRAY_LEN(flags); i++)
        out->set |= in->valid & flags[i][0] ? flags[i][1] : 0;

    if ((out->set & FS_SET_SIZE) && in->size > FS_OFFSET_MAX)
        return -EINVAL;
    if ((out->set & FS_SET_ATIME) &&
        !decode_time(in->atime, in->atimensec, in->valid & FATTR_ATIME_NOW, &out->atime))
        return -EINVAL;
    if ((out->set & FS_SET_MTIME) &&
        !decode_time(in->mtime, in->mtimensec, in->valid & FATTR_MTIME_NOW, &out->mtime))
        return -EINVAL;
    return 0;
}
