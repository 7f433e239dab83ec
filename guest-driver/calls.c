/* The calls of virtiofs.h that wait. */
#include "guest-driver/virtiofs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static struct virtiofs_request *begin(struct virtiofs *fs, uint32_t opcode, uint64_t node,
                                      const void *arguments, size_t size)
{
    virtiofs_prepare(fs, &fs->call, opcode, node);
    if (size)
        virtiofs_append(&fs->call, arguments, size);
    return &fs->call;
}

static bool append_name(struct virtiofs_request *request, const char *name)
{
    size_t length = strlen(name);
    if (length <= NAME_MAX)
        virtiofs_append(request, name, length + 1);
    return length <= NAME_MAX;
}

static ssize_t transact(struct virtiofs *fs)
{
    bool urgent = fs->call.frame->in.opcode == FUSE_FORGET;
    if (fs->failure)
        return fs->failure;
    int result = virtiofs_submit(
        fs, urgent ? VIRTIOFS_HIGH_PRIORITY_QUEUE : VIRTIOFS_FIRST_REQUEST_QUEUE, &fs->call);
    if (result < 0)
        return result;
    fs->failure = driver_finish(fs->driver, &fs->call.base);
    return fs->failure ? fs->failure : virtiofs_result(&fs->call);
}

static int complete(struct virtiofs *fs, void *results, size_t size)
{
    fs->call.results_size = size;
    int result = (int)transact(fs);
    if (result == 0 && size)
        memcpy(results, fs->call.frame->results, size);
    return result;
}

int virtiofs_call(struct virtiofs *fs, uint32_t opcode, uint64_t node, const void *arguments,
                  size_t arguments_size, void *results, size_t results_size)
{
    if (arguments_size > sizeof(fs->call.frame->arguments) ||
        results_size > sizeof(fs->call.frame->results))
        return -E2BIG;
    begin(fs, opcode, node, arguments, arguments_size);
    return complete(fs, results, results_size);
}

static int complete_with_name(struct virtiofs *fs, const char *name, void *results, size_t size)
{
    return append_name(&fs->call, name) ? complete(fs, results, size) : -ENAMETOOLONG;
}

int virtiofs_lookup(struct virtiofs *fs, uint64_t dir, const char *name, struct fuse_entry_out *out)
{
    begin(fs, FUSE_LOOKUP, dir, NULL, 0);
    int result = complete_with_name(fs, name, out, sizeof(*out));
    return result == 0 && !out->nodeid ? -ENOENT : result; /* an absence that may be cached */
}

int virtiofs_forget(struct virtiofs *fs, uint64_t node, uint64_t count)
{
    struct fuse_forget_in in = {.nlookup = count};
    return virtiofs_call(fs, FUSE_FORGET, node, &in, sizeof(in), NULL, 0);
}

int virtiofs_readlink(struct virtiofs *fs, uint64_t node, char *target, size_t size)
{
    begin(fs, FUSE_READLINK, node, NULL, 0)->data_out =
        (struct iovec){fs->call_data, MIN(size - 1, fs->max_io)};
    ssize_t length = transact(fs);
    if (length < 0)
        return (int)length;
    memcpy(target, fs->call_data, (size_t)length);
    target[length] = '\0';
    return 0;
}

int virtiofs_mkdir(struct virtiofs *fs, uint64_t dir, const char *name, uint32_t mode,
                   struct fuse_entry_out *out)
{
    struct fuse_mkdir_in in = {.mode = mode};
    begin(fs, FUSE_MKDIR, dir, &in, sizeof(in));
    return complete_with_name(fs, name, out, sizeof(*out));
}

int virtiofs_unlink(struct virtiofs *fs, uint64_t dir, const char *name)
{
    begin(fs, FUSE_UNLINK, dir, NULL, 0);
    return complete_with_name(fs, name, NULL, 0);
}

int virtiofs_rmdir(struct virtiofs *fs, uint64_t dir, const char *name)
{
    begin(fs, FUSE_RMDIR, dir, NULL, 0);
    return complete_with_name(fs, name, NULL, 0);
}

int virtiofs_rename(struct virtiofs *fs, uint64_t dir, const char *name, uint64_t new_dir,
                    const char *new_name)
{
    struct fuse_rename_in in = {.newdir = new_dir};
    if (!append_name(begin(fs, FUSE_RENAME, dir, &in, sizeof(in)), name))
        return -ENAMETOOLONG;
    return complete_with_name(fs, new_name, NULL, 0);
}

int virtiofs_create(struct virtiofs *fs, uint64_t dir, const char *name, uint32_t flags,
                    uint32_t mode, struct virtiofs_file *out)
{
    struct fuse_create_in in = {.flags = flags | O_CREAT, .mode = S_IFREG | mode};
    struct {
        struct fuse_entry_out entry;
        struct fuse_open_out open;
    } results = {0};

    begin(fs, FUSE_CREATE, dir, &in, sizeof(in));
    int result = complete_with_name(fs, name, &results, sizeof(results));
    *out = (struct virtiofs_file){results.entry.nodeid, results.open.fh};
    return result;
}

static int open_node(struct virtiofs *fs, uint32_t opcode, uint64_t node, uint32_t flags,
                     struct virtiofs_file *out)
{
    struct fuse_open_in in = {.flags = flags};
    struct fuse_open_out opened = {0};
    int result = virtiofs_call(fs, opcode, node, &in, sizeof(in), &opened, sizeof(opened));
    *out = (struct virtiofs_file){node, opened.fh};
    return result;
}

int virtiofs_open_file(struct virtiofs *fs, uint64_t node, uint32_t flags,
                       struct virtiofs_file *out)
{
    /* A device answers ESTALE once to make a guest drop what it has cached. We cache nothing. */
    int result = open_node(fs, FUSE_OPEN, node, flags, out);
    return result == -ESTALE ? open_node(fs, FUSE_OPEN, node, flags, out) : result;
}

static ssize_t transfer(struct virtiofs *fs, uint32_t opcode, const struct virtiofs_file *file,
                        size_t size, uint64_t offset)
{
    virtiofs_prepare_io(fs, &fs->call, opcode, file->node, file->handle,
                        (struct iovec){fs->call_data, size}, offset);
    return transact(fs);
}

static ssize_t fetch(struct virtiofs *fs, uint32_t opcode, const struct virtiofs_file *file,
                     void *data, size_t size, uint64_t offset)
{
    ssize_t result = size > fs->max_io ? -E2BIG : transfer(fs, opcode, file, size, offset);
    if (result > 0)
        memcpy(data, fs->call_data, (size_t)result);
    return result;
}

ssize_t virtiofs_read(struct virtiofs *fs, const struct virtiofs_file *file, void *data,
                      size_t size, uint64_t offset)
{
    return fetch(fs, FUSE_READ, file, data, size, offset);
}

ssize_t virtiofs_write(struct virtiofs *fs, const struct virtiofs_file *file, const void *data,
                       size_t size, uint64_t offset)
{
    if (size > fs->max_io)
        return -E2BIG;
    memcpy(fs->call_data, data, size);
    return transfer(fs, FUSE_WRITE, file, size, offset);
}

int virtiofs_fsync(struct virtiofs *fs, const struct virtiofs_file *file)
{
    struct fuse_fsync_in in = {.fh = file->handle};
    return virtiofs_call(fs, FUSE_FSYNC, file->node, &in, sizeof(in), NULL, 0);
}

static int release(struct virtiofs *fs, uint32_t opcode, const struct virtiofs_file *file)
{
    struct fuse_release_in in = {.fh = file->handle};
    return virtiofs_call(fs, opcode, file->node, &in, sizeof(in), NULL, 0);
}

int virtiofs_close_file(struct virtiofs *fs, const struct virtiofs_file *file)
{
    struct fuse_flush_in in = {.fh = file->handle};
    int flushed = virtiofs_call(fs, FUSE_FLUSH, file->node, &in, sizeof(in), NULL, 0);
    int released = release(fs, FUSE_RELEASE, file);
    return flushed < 0 && flushed != -ENOSYS ? flushed : released;
}

struct listing {
    struct virtiofs *fs;
    struct virtiofs_file dir;
    int (*visit)(void *arg, const char *name, const struct fuse_entry_out *entry);
    void *arg;
    uint64_t offset;
};

static int visit_entry(struct listing *listing, const struct fuse_direntplus *record)
{
    struct fuse_entry_out entry = record->entry_out;
    char name[NAME_MAX + 1] = "";

    memcpy(name, record->dirent.name, record->dirent.namelen);
    listing->offset = record->dirent.off;
    if (!strcmp(name, ".") || !strcmp(name, ".."))
        return 0;
    int result = entry.nodeid ? 0 : virtiofs_lookup(listing->fs, listing->dir.node, name, &entry);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    return listing->visit(listing->arg, name, &entry);
}

static int visit_page(struct listing *listing, const uint8_t *page, size_t size)
{
    int result = 0;
    for (size_t at = 0; at < size && result == 0;) {
        const struct fuse_direntplus *record = (const void *)(page + at);
        if (size - at < FUSE_NAME_OFFSET_DIRENTPLUS || record->dirent.namelen > NAME_MAX ||
            size - at < FUSE_DIRENTPLUS_SIZE(record))
            return -EPROTO;
        result = visit_entry(listing, record);
        at += FUSE_DIRENTPLUS_SIZE(record);
    }
    return result;
}

int virtiofs_list(struct virtiofs *fs, uint64_t dir,
                  int (*visit)(void *arg, const char *name, const struct fuse_entry_out *entry),
                  void *arg)
{
    struct listing listing = {.fs = fs, .visit = visit, .arg = arg};
    int result = open_node(fs, FUSE_OPENDIR, dir, O_RDONLY | O_DIRECTORY, &listing.dir);
    if (result < 0)
        return result;

    AUTO_FREE uint8_t *page = must_calloc(1, DRIVER_PAGE_SIZE); /* as much as Linux asks for */
    ssize_t size;
    do {
        size = fetch(fs, FUSE_READDIRPLUS, &listing.dir, page, DRIVER_PAGE_SIZE, listing.offset);
        result = size < 0 ? (int)size : visit_page(&listing, page, (size_t)size);
    } while (size > 0 && result == 0);

    int released = release(fs, FUSE_RELEASEDIR, &listing.dir);
    return result ? result : released;
}
