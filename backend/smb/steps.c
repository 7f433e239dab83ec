/* Commands, and what their statuses mean. */
#include "backend/smb/client.h"

#define INFO_ROOM 4096 /* the file's path comes too */

struct smb_step smb_step_open(const char *path, uint32_t rights, smb2_file_id id)
{
    return (struct smb_step){
        .command = SMB2_CREATE,
        .create = {.name = path,
                   .desired_access = rights | SMB2_FILE_READ_ATTRIBUTES,
                   .share_access =
                       SMB2_FILE_SHARE_READ | SMB2_FILE_SHARE_WRITE | SMB2_FILE_SHARE_DELETE,
                   .create_disposition = SMB2_FILE_OPEN,
                   .impersonation_level = SMB2_IMPERSONATION_IMPERSONATION},
        .out = id,
        .room = SMB2_FD_SIZE,
    };
}

struct smb_step smb_step_close(const smb2_file_id id)
{
    struct smb_step step = {.command = SMB2_CLOSE};
    memcpy(step.close.file_id, id, SMB2_FD_SIZE);
    return step;
}

struct smb_step smb_step_flush(const smb2_file_id id)
{
    struct smb_step step = {.command = SMB2_FLUSH};
    memcpy(step.flush.file_id, id, SMB2_FD_SIZE);
    return step;
}

struct smb_step smb_step_read(const smb2_file_id id, void *to, size_t size, uint64_t offset)
{
    struct smb_step step = {.command = SMB2_READ,
                            .read = {.buf = to, .length = (uint32_t)size, .offset = offset}};
    memcpy(step.read.file_id, id, SMB2_FD_SIZE);
    return step;
}

struct smb_step smb_step_write(const smb2_file_id id, const void *from, size_t size,
                               uint64_t offset)
{
    struct smb_step step = {.command = SMB2_WRITE,
                            .write = {.buf = from, .length = (uint32_t)size, .offset = offset}};
    memcpy(step.write.file_id, id, SMB2_FD_SIZE);
    return step;
}

struct smb_step smb_step_info(const smb2_file_id id, uint8_t out[SMB_INFO_SIZE])
{
    struct smb_step step = {.command = SMB2_QUERY_INFO,
                            .query = {.info_type = SMB2_0_INFO_FILE,
                                      .file_info_class = SMB2_FILE_ALL_INFORMATION,
                                      .output_buffer_length = INFO_ROOM},
                            .room = SMB_INFO_SIZE};
    step.out = out;
    memcpy(step.query.file_id, id, SMB2_FD_SIZE);
    return step;
}

struct smb_step smb_step_set(const smb2_file_id id, uint8_t class, void *value, size_t size)
{
    const uint16_t after_header_and_request = 64 + 32;
    struct smb_step step = {.command = SMB2_SET_INFO,
                            .set = {.info_type = SMB2_0_INFO_FILE,
                                    .file_info_class = class,
                                    .input_data = value,
                                    .buffer_length = (uint32_t)size,
                                    .buffer_offset = after_header_and_request}};
    memcpy(step.set.file_id, id, SMB2_FD_SIZE);
    return step;
}

struct smb_step smb_step_control(const smb2_file_id id, uint32_t code, void *input, size_t size)
{
    struct smb_step step = {.command = SMB2_IOCTL,
                            .ioctl = {.ctl_code = code,
                                      .flags = SMB2_0_IOCTL_IS_FSCTL,
                                      .input = input,
                                      .input_count = (uint32_t)size}};
    memcpy(step.ioctl.file_id, id, SMB2_FD_SIZE);
    return step;
}

/* The library's own table gives errors that mean something else here, such as ETIMEDOUT. */
int smb_errno(uint32_t status)
{
    static const struct {
        uint32_t status;
        int error;
    } known[] = {
        {SMB2_STATUS_OBJECT_NAME_NOT_FOUND, ENOENT},
        {SMB2_STATUS_OBJECT_PATH_NOT_FOUND, ENOENT},
        {SMB2_STATUS_NO_SUCH_FILE, ENOENT},
        {SMB2_STATUS_DELETE_PENDING, ENOENT},
        {SMB2_STATUS_OBJECT_NAME_COLLISION, EEXIST},
        {SMB2_STATUS_OBJECT_NAME_INVALID, EINVAL},
        {SMB2_STATUS_OBJECT_PATH_SYNTAX_BAD, EINVAL},
        {SMB2_STATUS_INVALID_PARAMETER, EINVAL},
        {SMB2_STATUS_NAME_TOO_LONG, ENAMETOOLONG},
        {SMB2_STATUS_ACCESS_DENIED, EACCES},
        {SMB2_STATUS_NETWORK_ACCESS_DENIED, EACCES},
        {SMB2_STATUS_CANNOT_DELETE, EACCES},
        {SMB2_STATUS_FILE_LOCK_CONFLICT, EACCES},
        {SMB2_STATUS_LOCK_NOT_GRANTED, EAGAIN},
        {SMB2_STATUS_END_OF_FILE, ENODATA},
        {SMB2_STATUS_NO_MORE_FILES, ENODATA},
        {SMB2_STATUS_PRIVILEGE_NOT_HELD, EPERM},
        {SMB2_STATUS_MEDIA_WRITE_PROTECTED, EROFS},
        {SMB2_STATUS_SHARING_VIOLATION, EBUSY},
        {SMB2_STATUS_USER_MAPPED_FILE, EBUSY},
        {SMB2_STATUS_FILE_IS_A_DIRECTORY, EISDIR},
        {SMB2_STATUS_NOT_A_DIRECTORY, ENOTDIR},
        {SMB2_STATUS_DIRECTORY_NOT_EMPTY, ENOTEMPTY},
        {SMB2_STATUS_DISK_FULL, ENOSPC},
        {SMB2_STATUS_QUOTA_EXCEEDED, EDQUOT},
        {SMB2_STATUS_NOT_SAME_DEVICE, EXDEV},
        {SMB2_STATUS_TOO_MANY_LINKS, EMLINK},
        {SMB2_STATUS_TOO_MANY_OPENED_FILES, ENFILE},
        {SMB2_STATUS_FILE_DELETED, ESTALE},
        {SMB2_STATUS_STOPPED_ON_SYMLINK, ELOOP},
        {SMB2_STATUS_PATH_NOT_COVERED, EREMOTE},
        {SMB2_STATUS_NOT_SUPPORTED, EOPNOTSUPP},
        {SMB2_STATUS_NOT_IMPLEMENTED, EOPNOTSUPP},
        {SMB2_STATUS_INVALID_DEVICE_REQUEST, EOPNOTSUPP},
        {SMB2_STATUS_INVALID_INFO_CLASS, EOPNOTSUPP},
    };
    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (known[i].status == status)
            return -known[i].error;
    }
    return -EIO;
}
