/* Security descriptors. Modes are made up here, so a list is either private or not. */
#include "proto/acl.h"
#include "backend/smb/client.h"

#include <stdlib.h>

#define DESCRIPTOR_ROOM (64 * KIB)

/* Returns its size, or 0 if the server gives none that makes sense. */
static YIELDS int query(struct smb_op *op, const smb2_file_id id, uint8_t *bytes,
                        struct descriptor *out)
{
    struct smb_step step = {.command = SMB2_QUERY_INFO,
                            .query = {.info_type = SMB2_0_INFO_SECURITY,
                                      .additional_information = SMB2_OWNER_SECURITY_INFORMATION |
                                                                SMB2_DACL_SECURITY_INFORMATION,
                                      .output_buffer_length = DESCRIPTOR_ROOM},
                            .out = bytes,
                            .room = DESCRIPTOR_ROOM};
    memcpy(step.query.file_id, id, SMB2_FD_SIZE);
    int result = smb_call(op, &step, 1);
    if (result)
        return result == -EOPNOTSUPP ? 0 : result;
    return descriptor_decode(bytes, step.size, out) ? (int)step.size : 0;
}

int smb_fs_get_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   struct fs_acl *out)
{
    struct smb_node *node = smb_node_of(smb_of(fs), handle);
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, DESCRIPTOR_ROOM);
    struct descriptor found = {0};
    int size = 0;
    if (!node)
        return -ESTALE;
    struct smb_op op = smb_op(smb_of(fs), SMB_PATHS);
    while (smb_attempt(&op)) {
        smb2_file_id id;
        op.result = smb_reach(&op, node, SMB2_READ_CONTROL, id, &(struct smb_info){0});
        if (!op.result) {
            size = query(&op, id, bytes, &found);
            op.result = smb_leave(&op, id, MIN(size, 0));
        }
    }
    out->is_extended = !size || !found.is_private;
    if (!op.result && size)
        acl_keep(out, ACL_DESCRIPTOR, bytes, (size_t)size);
    return smb_result(&op);
}

static YIELDS int set_list(struct smb_op *op, const smb2_file_id id, const void *bytes, size_t size)
{
    struct smb_step step = smb_step_set(id, 0, (void *)bytes, size);
    step.set.info_type = SMB2_0_INFO_SECURITY;
    step.set.additional_information = SMB2_DACL_SECURITY_INFORMATION;
    return smb_call(op, &step, 1);
}

static YIELDS int make_private(struct smb_op *op, const smb2_file_id id, bool is_dir)
{
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, DESCRIPTOR_ROOM);
    struct descriptor present;
    int size = query(op, id, bytes, &present);
    if (size <= 0)
        return size ?: -EOPNOTSUPP;
    return set_list(op, id, bytes, descriptor_encode_private(&present, is_dir, bytes));
}

/* The owner stays. */
int smb_fs_set_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   const void *list, size_t size)
{
    struct smb_node *node = smb_node_of(smb_of(fs), handle);
    if (!node)
        return -ESTALE;
    if (list && (!acl_open(ACL_DESCRIPTOR, &list, &size) || !size || size > DESCRIPTOR_ROOM))
        return -EINVAL;
    struct smb_op op = smb_op(smb_of(fs), SMB_PATHS);
    while (smb_attempt(&op)) {
        smb2_file_id id;
        op.result =
            smb_reach(&op, node, SMB2_READ_CONTROL | SMB2_WRITE_DACL, id, &(struct smb_info){0})
                ?: smb_leave(&op, id,
                             list ? set_list(&op, id, list, size)
                                  : make_private(&op, id, node->tree.is_dir));
    }
    return smb_result(&op);
}
