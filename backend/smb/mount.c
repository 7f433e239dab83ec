#include "backend/smb/client.h"

#include <stdio.h>
#include <stdlib.h>

#define NAMES_MAX 1024 /* as many links as NTFS allows */

static struct smb_node *top_of(const struct smb *smb)
{
    return container_of(smb->tree.root, struct smb_node, tree);
}

static void destroy(struct fs *fs)
{
    struct smb *smb = smb_of(fs);
    smb_link_close(&smb->link);
    coro_group_wait(&smb->background, "locks to be regained");
    unstable_free(smb->keeper);
    tree_free(&smb->tree);
    free(smb);
}

static void abandon(struct fs *fs)
{
    smb_link_stop(&smb_of(fs)->link);
}

static int root(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out)
{
    struct tree_node *top = smb_of(fs)->tree.root;
    tree_handle_of_node(top, &out->handle);
    int result = smb_fs_getattr(fs, cred, &out->handle, NULL, &out->attr);
    if (!result)
        tree_hold(top);
    return result;
}

static void forget(struct fs *fs, const struct fs_handle *handle)
{
    struct smb_node *node = smb_node_of(smb_of(fs), handle);
    if (node)
        tree_release(&smb_of(fs)->tree, &node->tree);
}

static const struct fs_ops ops = {
    .destroy = destroy,
    .abandon = abandon,
    .root = root,
    .lookup = smb_fs_lookup,
    .forget = forget,
    .getattr = smb_fs_getattr,
    .setattr = smb_fs_setattr,
    .readlink = smb_fs_readlink,
    .note_data_dir = smb_fs_note_data_dir,
    .statfs = smb_fs_statfs,
    .make = smb_fs_make,
    .create = smb_fs_create,
    .link = smb_fs_link,
    .unlink = smb_fs_unlink,
    .rmdir = smb_fs_rmdir,
    .rename = smb_fs_rename,
    .open = smb_fs_open,
    .close = smb_fs_close,
    .read = smb_fs_read,
    .write = smb_fs_write,
    .flush = smb_fs_flush,
    .fsync = smb_fs_fsync,
    .syncfs = smb_fs_syncfs,
    .fallocate = smb_fs_fallocate,
    .seek = fs_no_seek,
    .copy = smb_fs_copy,
    .opendir = smb_fs_opendir,
    .closedir = smb_fs_closedir,
    .readdir = smb_fs_readdir,
    .fsyncdir = smb_fs_fsyncdir,
    .lock = smb_fs_lock,
    .test_lock = smb_fs_test_lock,
    .getxattr = fs_no_getxattr,
    .setxattr = fs_no_setxattr,
    .listxattr = fs_no_listxattr,
    .removexattr = fs_no_removexattr,
    .content = smb_fs_content,
    .get_acl = smb_fs_get_acl,
    .set_acl = smb_fs_set_acl,
};

static YIELDS void regain_locks(void *smb)
{
    struct smb_op op = smb_op(smb, SMB_PATHS);
    /* If this connection ends too, the next starts another of these. */
    while (smb_attempt(&op))
        smb_openings_resume(&op);
}

static void came_back(struct smb_link *link)
{
    struct smb *smb = container_of(link, struct smb, link);
    coro_group_spawn(&smb->background, regain_locks, smb);
}

static int explain_top(const struct smb_address *address, int result, struct error *error)
{
    const char *cure = "see the server's log";
    if (result == -ENOENT || result == -ENOTDIR)
        cure = "check the path, which must be a directory that exists";
    else if (result == -EACCES)
        cure = "check this user's permissions on the server";
    else if (result == -EREMOTE)
        cure = "it is a DFS link: name the server and share that it leads to";
    else if (result == -EOPNOTSUPP)
        cure = "the server does not give its files ids, which inode numbers need";
    return error_set(error, result, "cannot open %s in the share '%s' on %s: %s; %s", address->path,
                     address->share, address->host, strerror(-result), cure);
}

static YIELDS int find_top(struct smb *smb, uint64_t deadline, struct error *error)
{
    const struct smb_address *address = &smb->link.target.address;
    struct smb_sight seen = {.type = S_IFDIR};
    struct smb_path path;
    struct smb_op op = smb_op(smb, 0);
    op.deadline = deadline;
    while (smb_attempt(&op))
        op.result = smb_path_encode(address->path + 1, path.text)
                        ?: smb_visit(&op, path.text, 0, NULL, &seen.info);
    if (!op.result && !(seen.info.attributes & SMB_ATTRIBUTE_DIRECTORY))
        op.result = -ENOTDIR;
    if (!op.result && (!seen.info.id || seen.info.id == UINT64_MAX))
        op.result = -EOPNOTSUPP;
    if (op.result)
        return explain_top(address, op.result, error);
    smb_node_enter(smb, NULL, NULL, &seen);
    return 0;
}

static void name_protocol(struct smb *smb)
{
    unsigned dialect = smb->link.dialect;
    snprintf(smb->protocol, sizeof(smb->protocol), dialect & 0xf ? "SMB %x.%x.%x" : "SMB %x.%x",
             dialect >> 8, dialect >> 4 & 0xf, dialect & 0xf);
    smb->fs.protocol = smb->protocol;
}

static int start_keeper(struct smb *smb, const struct backend_options *options, struct error *error)
{
    smb->keeper = unstable_new(&(struct unstable_options){.ops = &smb_unstable_ops,
                                                          .health = options->health,
                                                          .pool_size = options->write_pool,
                                                          .write_max = smb->link.write_max});
    return smb->keeper ? 0 : error_set(error, -ENOMEM, "no memory for the write pool");
}

int smb_open(const struct smb_address *address, const struct smb_options *smb_options,
             const struct backend_options *options, struct fs **out, struct error *error)
{
    struct smb *smb = must_calloc(1, sizeof(*smb));
    smb->fs =
        (struct fs){.ops = &ops,
                    .features = FS_HAS_LOCKS | FS_DEFERS_WRITES | FS_LACKS_MODES |
                                FS_LACKS_SPECIAL_FILES | FS_LACKS_POSIX_NAMES |
                                FS_LACKS_POSIX_TIMES | FS_LACKS_HANDLES | FS_REMOVED_NAMES_LINGER};
    smb->health = options->health;
    smb->timeout = options->timeout;
    smb->readonly = options->readonly;
    smb->vault = options->vault;
    smb->tree = (struct tree){.free_node = smb_node_free, .names_max = NAMES_MAX};
    smb->link.target = (struct smb_target){.address = *address, .options = *smb_options};
    smb->link.came_back = came_back;
    list_init(&smb->openings);

    int result = smb_link_open(&smb->link, options->health, options->deadline, error)
                     ?: find_top(smb, options->deadline, error)
                     ?: start_keeper(smb, options, error);
    if (result) {
        destroy(&smb->fs);
        return result;
    }
    name_protocol(smb);
    *out = &smb->fs;
    return 0;
}

static YIELDS int ask_right(struct smb *smb, uint32_t right, unsigned access, unsigned *rights)
{
    struct smb_op op = smb_op(smb, SMB_PATHS);
    while (smb_attempt(&op))
        op.result = smb_reach(&op, top_of(smb), right, NULL, &(struct smb_info){0});
    *rights |= op.result ? 0 : access;
    return op.result == -EACCES || op.result == -EROFS ? 0 : smb_result(&op);
}

int smb_find_facts(struct fs *fs, struct smb_facts *out)
{
    struct smb *smb = smb_of(fs);
    *out = (struct smb_facts){.guest = smb->link.session.wire.is_guest,
                              .signs = smb->link.session.protection >= SMB_SIGNED,
                              .seals = smb->link.session.protection == SMB_SEALED};
    return ask_right(smb, SMB2_FILE_LIST_DIRECTORY, FS_READ, &out->rights)
               ?: ask_right(smb, SMB2_FILE_ADD_FILE, FS_WRITE, &out->rights);
}
