#include "core/fs.h"

#include "core/hash.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool fs_handle_equal(const struct fs_handle *a, const struct fs_handle *b)
{
    return a->size == b->size && !memcmp(a->bytes, b->bytes, a->size);
}

uint64_t fs_handle_hash(const struct fs_handle *handle)
{
    return hash_bytes(handle->bytes, handle->size);
}

void fs_content(struct fs *fs, const struct fs_handle *handle, struct fs_file *file,
                struct fs_content *out)
{
    out->fixed = false;
    out->size = out->device_size = 0;
    if (fs->ops->content) {
        fs->ops->content(fs, handle, file, out);
    } else if (fs->features & FS_LASTING_HANDLES) {
        out->size = handle->size;
        memcpy(out->bytes, handle->bytes, handle->size);
    }
}

bool fs_recall(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
               uint64_t *age, struct fs_attr *out)
{
    return fs->ops->recall && fs->ops->recall(fs, cred, dir, age, out);
}

int fs_hold(struct fs *fs)
{
    return fs->ops->hold ? fs->ops->hold(fs) : 0;
}

void fs_release(struct fs *fs)
{
    if (fs->ops->release)
        fs->ops->release(fs);
}

int fs_check_writer(struct fs *fs)
{
    return fs->ops->check_writer ? fs->ops->check_writer(fs) : 0;
}

bool fs_defers(struct fs *fs, struct fs_file *file)
{
    return (fs->features & FS_DEFERS_WRITES) && (!fs->ops->defers || fs->ops->defers(fs, file));
}

bool fs_handle_lasts(struct fs *fs, const struct fs_handle *handle)
{
    return (fs->features & FS_LASTING_HANDLES) && (!fs->ops->lasts || fs->ops->lasts(fs, handle));
}

int fs_get_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
               struct fs_acl *out)
{
    *out = FS_NO_ACL;
    return fs->ops->get_acl ? fs->ops->get_acl(fs, cred, handle, out) : 0;
}

int fs_set_acl(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
               const void *list, size_t size)
{
    return fs->ops->set_acl ? fs->ops->set_acl(fs, cred, handle, list, size) : -EOPNOTSUPP;
}

void fs_note_log(struct fs *fs, bool is_in_use)
{
    if (fs->ops->note_log)
        fs->ops->note_log(fs, is_in_use);
}

void fs_note_data_dir(struct fs *fs, const struct fs_handle *dir)
{
    if (fs->ops->note_data_dir)
        fs->ops->note_data_dir(fs, dir);
}

bool fs_cred_equal(const struct fs_cred *a, const struct fs_cred *b)
{
    return a->uid == b->uid && a->gid == b->gid && a->group_count == b->group_count &&
           !memcmp(a->groups, b->groups, a->group_count * sizeof(*a->groups));
}

int fs_check_name(const char *name, size_t length)
{
    if (length > FS_NAME_MAX)
        return -ENAMETOOLONG;
    bool dots = length <= 2 && !memcmp(name, "..", length);
    return dots || memchr(name, '/', length) || memchr(name, '\0', length) ? -EINVAL : 0;
}

void fs_cred_of_process(struct fs_cred *out)
{
    *out = (struct fs_cred){.uid = geteuid(), .gid = getegid()};
    int count = getgroups(0, NULL);
    if (count <= 0)
        return;
    gid_t *groups = must_calloc((size_t)count, sizeof(*groups));
    count = getgroups(count, groups);
    for (int i = 0; i < MIN(count, FS_GROUPS_MAX); i++)
        out->groups[out->group_count++] = groups[i];
    free(groups);
}

void fs_no_forget(struct fs *fs, const struct fs_handle *handle)
{
}

int fs_no_fsyncdir(struct fs *fs, struct fs_file *dir)
{
    return 0;
}

int fs_no_fallocate(struct fs *fs, struct fs_file *file, int mode, uint64_t offset, uint64_t length)
{
    return -EOPNOTSUPP;
}

int64_t fs_no_seek(struct fs *fs, struct fs_file *file, uint64_t offset, int whence)
{
    return -EOPNOTSUPP;
}

int64_t fs_no_copy(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                   uint64_t to_offset, uint64_t length)
{
    return -EOPNOTSUPP;
}

int fs_no_lock(struct fs *fs, struct fs_file *file, const struct fs_lock *lock)
{
    return -EOPNOTSUPP;
}

int fs_no_test_lock(struct fs *fs, struct fs_file *file, struct fs_lock *lock)
{
    return -EOPNOTSUPP;
}

int fs_no_getxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   const char *name, void *value, size_t size)
{
    return -EOPNOTSUPP;
}

int fs_no_setxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   const char *name, const void *value, size_t size, int flags)
{
    return -EOPNOTSUPP;
}

int fs_no_listxattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    char *names, size_t size)
{
    return -EOPNOTSUPP;
}

int fs_no_removexattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                      const char *name)
{
    return -EOPNOTSUPP;
}
