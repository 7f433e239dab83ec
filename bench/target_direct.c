/* A scratch file on a back end that this process calls itself: the upper bound of any front end. */
#include "bench/scratch.h"
#include "bench/target.h"
#include "stack/stack.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define BUFFERS_SIZE (TARGET_MAX_LANES * TARGET_BUFFER_SIZE) /* address space */

struct direct {
    struct target target;
    struct health health;
    struct fs *fs;
    struct fs_cred cred;
    struct scratch scratch;
    struct fs_entry root, folder, entry;
    struct fs_file *file;
};

static ssize_t transfer(struct target *target, unsigned lane, bool write, size_t size,
                        uint64_t offset)
{
    struct direct *direct = container_of(target, struct direct, target);
    struct fs_buf buf = FS_BUF_FLAT(target_buffer(target, lane), size);
    struct fs *fs = direct->fs;

    ssize_t result = write ? fs->ops->write(fs, direct->file, &buf, offset, 0)
                           : fs->ops->read(fs, direct->file, &buf, offset);
    if (result < 0 && direct->health.state != HEALTH_OK)
        target->broken = true;
    return result;
}

static int sync_file(struct target *target)
{
    struct direct *direct = container_of(target, struct direct, target);
    return direct->fs->ops->fsync(direct->fs, direct->file, 0);
}

static int make_scratch(struct direct *direct)
{
    struct fs *fs = direct->fs;

    scratch_choose_name(&direct->scratch);
    int result = fs->ops->root(fs, &direct->cred, &direct->root);
    if (result == 0)
        result = fs->ops->make(fs, &direct->cred, &direct->root.handle, direct->scratch.name,
                               &(struct fs_new){.mode = S_IFDIR | 0700}, &direct->folder);
    if (result < 0)
        return result;
    direct->scratch.made = true;
    return fs->ops->create(fs, &direct->cred, &direct->folder.handle, TARGET_FILE_NAME, 0600,
                           FS_READ | FS_WRITE, &direct->entry, &direct->file);
}

static int open_existing(struct direct *direct, const char *name, struct error *error)
{
    struct fs *fs = direct->fs;
    struct fs_entry *entry = &direct->entry;

    int result = fs->ops->root(fs, &direct->cred, &direct->root)
                     ?: fs->ops->lookup(fs, &direct->cred, &direct->root.handle, name, entry);
    if (result == 0 && !S_ISREG(entry->attr.mode))
        return error_set(error, -EINVAL, "cannot open %s: it is not a regular file", name);
    if (result == 0)
        result = fs->ops->open(fs, &direct->cred, &entry->handle, FS_READ | FS_WRITE, &entry->attr,
                               &direct->file);
    return result < 0 ? error_set(error, result, "cannot open %s: %s", name, strerror(-result)) : 0;
}

static int remove_scratch(struct direct *direct)
{
    struct fs *fs = direct->fs;
    fs->ops->unlink(fs, &direct->cred, &direct->folder.handle, TARGET_FILE_NAME);
    fs->ops->forget(fs, &direct->folder.handle);
    return fs->ops->rmdir(fs, &direct->cred, &direct->root.handle, direct->scratch.name);
}

static int close_direct(struct target *target, struct error *error)
{
    struct direct *direct = container_of(target, struct direct, target);
    int result = 0;

    if (direct->file)
        direct->fs->ops->close(direct->fs, direct->file);
    if (direct->entry.handle.size)
        direct->fs->ops->forget(direct->fs, &direct->entry.handle);
    if (direct->scratch.made)
        result = scratch_explain_removing(&direct->scratch, remove_scratch(direct), error);
    if (direct->root.handle.size)
        direct->fs->ops->forget(direct->fs, &direct->root.handle);
    if (direct->fs)
        direct->fs->ops->destroy(direct->fs);
    munmap(target->buffers, BUFFERS_SIZE);
    free(direct);
    return result;
}

int target_open_direct(const struct target_options *options, struct target **out,
                       struct error *error)
{
    static const struct target_ops ops = {transfer, sync_file, close_direct};
    struct source source;
    int result = source_parse(options->address, &source, error);
    if (result < 0)
        return result;
    uint8_t *buffers = mmap(NULL, BUFFERS_SIZE, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (buffers == MAP_FAILED)
        return error_set(error, -errno, "cannot map the buffers: %s", strerror(errno));

    struct direct *direct = must_calloc(1, sizeof(*direct));
    direct->target = (struct target){.ops = &ops, .buffers = buffers, .max_io = FS_IO_MAX};
    direct->health.name = options->address;
    fs_cred_of_process(&direct->cred);
    *out = &direct->target;
    struct stack_options stack = {.nas_timeout = options->patience,
                                  .credentials = options->credentials,
                                  .smb = {.sign = options->sign, .seal = options->seal}};
    result = stack_open_backend(&source, &stack, &direct->health, &direct->fs, error);
    if (result == 0 && options->file)
        return open_existing(direct, options->file, error);
    return result ?: scratch_explain_making(&direct->scratch, make_scratch(direct), error);
}
