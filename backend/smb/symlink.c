/*
 * Symlinks in the Minshall and French form, as the Linux client's mfsymlinks and macOS have them: a
 * regular file of one size, whose lines are a mark, the target's length, its MD5 and the target.
 */
#include "backend/smb/client.h"

#include <openssl/evp.h>
#include <stdio.h>

#define MARK "XSym\n"
#define DIGITS 4
#define MD5_SIZE 16
#define HEAD_SIZE (SMB_SYMLINK_SIZE - SMB_TARGET_MAX)

static bool make_head(const void *target, size_t length, char head[HEAD_SIZE + 1])
{
    uint8_t digest[MD5_SIZE];
    if (length > SMB_TARGET_MAX || !EVP_Digest(target, length, digest, NULL, EVP_md5(), NULL))
        return false;
    int used = snprintf(head, HEAD_SIZE, MARK "%0*zu\n", DIGITS, length);
    for (size_t i = 0; i < MD5_SIZE; i++)
        used += snprintf(head + used, 3, "%02x", digest[i]);
    head[used] = '\n';
    return true;
}

int smb_symlink_encode(const char *target, uint8_t out[SMB_SYMLINK_SIZE])
{
    size_t length = strlen(target);
    if (length > SMB_TARGET_MAX)
        return -ENAMETOOLONG;
    if (!make_head(target, length, (char *)out))
        return -EOPNOTSUPP;
    memset(out + HEAD_SIZE, ' ', SMB_TARGET_MAX);
    memcpy(out + HEAD_SIZE, target, MIN(length + 1, SMB_TARGET_MAX));
    if (length < SMB_TARGET_MAX)
        out[HEAD_SIZE + length] = '\n';
    return 0;
}

int smb_symlink_decode(const uint8_t bytes[SMB_SYMLINK_SIZE], char target[SMB_TARGET_MAX + 1])
{
    size_t length = 0;
    for (size_t i = 0; i < DIGITS; i++)
        length = 10 * length + (bytes[strlen(MARK) + i] & 0xf);
    char head[HEAD_SIZE + 1];
    const uint8_t *text = bytes + HEAD_SIZE;
    if (!length || !make_head(text, length, head) || memcmp(head, bytes, HEAD_SIZE) != 0 ||
        memchr(text, '\0', length))
        return -EINVAL;
    memcpy(target, text, length);
    target[length] = '\0';
    return (int)length;
}

/* Closes `id`. */
static YIELDS int read_target(struct smb_op *op, const smb2_file_id id, const struct smb_info *info,
                              char *target)
{
    uint8_t bytes[SMB_SYMLINK_SIZE];
    struct smb_step read = smb_step_read(id, bytes, sizeof(bytes), 0);
    int result = smb_leave(op, id, info->size == sizeof(bytes) ? smb_call(op, &read, 1) : -EINVAL);
    if (result)
        return result;
    return read.size == sizeof(bytes) ? smb_symlink_decode(bytes, target) : -EINVAL;
}

/* One that is open stays a regular file, whatever is written into it. */
static bool may_be_symlink(struct smb *smb, const struct smb_info *info)
{
    if (info->attributes & SMB_ATTRIBUTE_DIRECTORY || info->size != SMB_SYMLINK_SIZE)
        return false;
    const struct smb_node *node = smb_node_with_id(smb, info->id);
    return !node || !node->opening;
}

void smb_fs_note_data_dir(struct fs *fs, const struct fs_handle *dir)
{
    struct smb_node *node = smb_node_of(smb_of(fs), dir);
    if (node)
        node->holds_only_data = true;
}

int smb_look(struct smb_op *op, const struct smb_node *dir, const char *path, struct smb_sight *out)
{
    int result = smb_visit(op, path, 0, NULL, &out->info);
    if (result)
        return result;

    int length = -EINVAL;
    if (!dir->holds_only_data && may_be_symlink(op->smb, &out->info)) {
        smb2_file_id id;
        char target[SMB_TARGET_MAX + 1];
        length = smb_visit(op, path, SMB2_FILE_READ_DATA, id, &out->info)
                     ?: read_target(op, id, &out->info, target);
    }
    if (length < 0 && length != -EINVAL && length != -EACCES && length != -EBUSY)
        return length;
    bool is_link = length > 0 && may_be_symlink(op->smb, &out->info);
    out->target_size = is_link ? (uint32_t)length : 0;
    out->type = out->info.attributes & SMB_ATTRIBUTE_DIRECTORY ? S_IFDIR : S_IFREG;
    if (is_link)
        out->type = S_IFLNK;
    return 0;
}

int smb_fs_readlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    char out[FS_TARGET_MAX + 1])
{
    struct smb_node *node = smb_node_of(smb_of(fs), handle);
    if (!node || !S_ISLNK(node->type))
        return node ? -EINVAL : -ESTALE;

    struct smb_op op = smb_op(smb_of(fs), SMB_PATHS);
    while (smb_attempt(&op)) {
        smb2_file_id id;
        struct smb_info info;
        op.result = smb_reach(&op, node, SMB2_FILE_READ_DATA, id, &info)
                        ?: read_target(&op, id, &info, out);
    }
    return op.result == -EINVAL ? -ESTALE : smb_result(&op);
}
