/* A scratch file behind a virtio-fs socket. */
#include "bench/pump.h"
#include "bench/scratch.h"
#include "guest-driver/virtiofs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

struct share {
    struct target target;
    struct virtiofs *fs;
    struct pump pump;
    struct scratch scratch;
    struct fuse_entry_out folder;
    struct virtiofs_file file;
    unsigned depth;
    struct virtiofs_request requests[TARGET_MAX_LANES];
};

static ssize_t transfer(struct target *target, unsigned lane, bool write, size_t size,
                        uint64_t offset)
{
    struct share *share = container_of(target, struct share, target);
    struct virtiofs_request *request = &share->requests[lane];
    unsigned queues = target->driver->queue_count - VIRTIOFS_FIRST_REQUEST_QUEUE;
    unsigned queue = VIRTIOFS_FIRST_REQUEST_QUEUE + lane / share->depth % queues;

    virtiofs_prepare_io(share->fs, request, write ? FUSE_WRITE : FUSE_READ, share->file.node,
                        share->file.handle, (struct iovec){target_buffer(target, lane), size},
                        offset);
    int result = virtiofs_submit(share->fs, queue, request);
    if (result == 0)
        result = pump_await(&share->pump, &request->base);
    return result < 0 ? result : virtiofs_result(request);
}

static int sync_file(struct target *target)
{
    struct share *share = container_of(target, struct share, target);
    return virtiofs_fsync(share->fs, &share->file);
}

static int open_file(struct share *share, uint64_t node)
{
    int result = virtiofs_open_file(share->fs, node, O_RDWR | O_DIRECT, &share->file);
    /* pvnfsd answers so once if the file has changed. */
    if (result == -ESTALE)
        result = virtiofs_open_file(share->fs, node, O_RDWR | O_DIRECT, &share->file);
    return result;
}

static int reopen(struct target *target)
{
    struct share *share = container_of(target, struct share, target);
    struct virtiofs_file old = share->file;

    share->file.node = 0;
    return virtiofs_close_file(share->fs, &old) ?: open_file(share, old.node);
}

static int make_scratch(struct share *share)
{
    scratch_choose_name(&share->scratch);
    int result = virtiofs_mkdir(share->fs, FUSE_ROOT_ID, share->scratch.name, 0700, &share->folder);
    if (result < 0)
        return result;
    share->scratch.made = true;
    return virtiofs_create(share->fs, share->folder.nodeid, TARGET_FILE_NAME,
                           O_RDWR | O_EXCL | O_DIRECT, 0600, &share->file);
}

static int open_existing(struct share *share, const char *name, struct error *error)
{
    struct fuse_entry_out found;
    int result =
        virtiofs_lookup(share->fs, FUSE_ROOT_ID, name, &found) ?: open_file(share, found.nodeid);
    return result < 0 ? error_set(error, result, "cannot open %s: %s", name, strerror(-result)) : 0;
}

/* Only the last step's failure matters: the folder goes only if it is empty. */
static int remove_scratch(struct share *share)
{
    virtiofs_unlink(share->fs, share->folder.nodeid, TARGET_FILE_NAME);
    return virtiofs_rmdir(share->fs, FUSE_ROOT_ID, share->scratch.name);
}

static int close_share(struct target *target, struct error *error)
{
    struct share *share = container_of(target, struct share, target);
    int result = 0;

    pump_stop(&share->pump);
    if (share->file.node)
        virtiofs_close_file(share->fs, &share->file);
    if (share->scratch.made)
        result = scratch_explain_removing(&share->scratch, remove_scratch(share), error);
    virtiofs_close(share->fs);
    free(share);
    return result;
}

int target_open_virtiofs(const struct target_options *options, struct target **out,
                         struct error *error)
{
    static const struct target_ops ops = {transfer, sync_file, close_share, reopen};
    struct driver_options machine = pump_driver_options(options);
    struct virtiofs *fs;
    int result = virtiofs_open(options->address, &machine, &fs, error);
    if (result < 0)
        return result;

    struct share *share = must_calloc(1, sizeof(*share));
    share->target = (struct target){.ops = &ops, .max_io = fs->max_io, .driver = fs->driver};
    share->fs = fs;
    share->depth = options->depth;
    *out = &share->target;
    pump_start(&share->pump, &share->target, options);
    for (unsigned lane = 0; lane < options->workers * options->depth && result == 0; lane++)
        result = virtiofs_request_init(fs, &share->requests[lane]);
    if (result == 0 && options->file)
        return open_existing(share, options->file, error);
    return scratch_explain_making(&share->scratch, result ?: make_scratch(share), error);
}
