/*
 * core/fs.h over a share's socket, as a guest that caches nothing would use it. A handle is a node
 * id. Every call acts as this process's user, and the daemon keeps each node until we hang up.
 */
#include "bench/pump.h"
#include "bench/replay/internal.h"
#include "guest-driver/virtiofs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define LANES_LEAST 16
#define ENTRY_ROOM 48 /* a typical entry of a listing, without attributes */

typedef const struct fs_cred *cred_t;
typedef const struct fs_handle *handle_t;

struct fs_file {
    uint64_t node, handle;
};

struct socket_fs {
    struct fs fs;
    struct target target;
    struct pump pump;
    struct virtiofs *device;
    struct health *health;
    struct waitq freed;
    uint32_t opens;
    unsigned free_count, free[TARGET_MAX_LANES];
    struct virtiofs_request requests[TARGET_MAX_LANES];
};

/* Parts that are left out are empty. `data` follows the arguments, or, if `fetches`, the results.
 */
struct message {
    uint32_t opcode;
    uint64_t node;
    struct iovec arguments, results;
    const char *name, *name2;
    struct fs_buf *data;
    size_t data_at, data_size;
    bool fetches;
    uint32_t pid;
};

#define PART(value) ((struct iovec){&(value), sizeof(value)})
#define SEND(fs, ...) send_message(fs, &(struct message){__VA_ARGS__})

static struct socket_fs *socket_of(struct fs *fs)
{
    return container_of(fs, struct socket_fs, fs);
}

static uint64_t node_of(handle_t handle)
{
    uint64_t node;
    memcpy(&node, handle->bytes, sizeof(node));
    return node;
}

static ssize_t exchange(struct socket_fs *self, unsigned lane, const struct message *message)
{
    struct virtiofs_request *request = &self->requests[lane];
    struct iovec data = {target_buffer(&self->target, lane), message->data_size};

    virtiofs_prepare(self->device, request, message->opcode, message->node);
    request->frame->in.pid = message->pid;
    if (message->arguments.iov_len)
        virtiofs_append(request, message->arguments.iov_base, message->arguments.iov_len);
    if (message->name)
        virtiofs_append(request, message->name, strlen(message->name) + 1);
    if (message->name2)
        virtiofs_append(request, message->name2, strlen(message->name2) + 1);
    request->results_size = message->results.iov_len;
    *(message->fetches ? &request->data_out : &request->data_in) = data;
    if (data.iov_len && !message->fetches)
        fs_buf_get(message->data, message->data_at, data.iov_base, data.iov_len);

    if (virtiofs_submit(self->device, VIRTIOFS_FIRST_REQUEST_QUEUE, request) < 0 ||
        pump_await(&self->pump, &request->base) < 0) {
        self->health->state = HEALTH_FAILED;
        return -EIO;
    }
    ssize_t result = virtiofs_result(request);
    if (result >= 0 && message->results.iov_len)
        memcpy(message->results.iov_base, request->frame->results, message->results.iov_len);
    if (result > 0 && message->fetches)
        fs_buf_put(message->data, message->data_at, data.iov_base, (size_t)result);
    return result == -ENOSYS ? -EOPNOTSUPP : result;
}

static ssize_t send_message(struct fs *fs, const struct message *message)
{
    struct socket_fs *self = socket_of(fs);

    while (!self->free_count)
        waitq_wait(&self->freed, "room in the queue");
    unsigned lane = self->free[--self->free_count];
    ssize_t result = self->health->state == HEALTH_FAILED ? -EIO : exchange(self, lane, message);
    self->free[self->free_count++] = lane;
    waitq_wake_one(&self->freed);
    return result;
}

static int give_attr(ssize_t result, const struct fuse_attr *attr, struct fs_attr *out)
{
    *out = (struct fs_attr){.fileid = attr->ino,
                            .size = attr->size,
                            .mode = attr->mode,
                            .nlink = attr->nlink,
                            .uid = attr->uid,
                            .gid = attr->gid};
    return (int)result;
}

static int give_entry(ssize_t result, const struct fuse_entry_out *entry, struct fs_entry *out)
{
    out->handle.size = sizeof(entry->nodeid);
    memcpy(out->handle.bytes, &entry->nodeid, sizeof(entry->nodeid));
    return give_attr(result == 0 && !entry->nodeid ? -ENOENT : result, &entry->attr, &out->attr);
}

static int give_file(ssize_t result, uint64_t node, const struct fuse_open_out *opened,
                     struct fs_file **out)
{
    if (result == 0) {
        *out = must_calloc(1, sizeof(**out));
        **out = (struct fs_file){node, opened->fh};
    }
    return (int)result;
}

static int get_root(struct fs *fs, cred_t cred, struct fs_entry *out)
{
    return give_entry(0, &(struct fuse_entry_out){.nodeid = FUSE_ROOT_ID}, out);
}

static int lookup(struct fs *fs, cred_t cred, handle_t dir, const char *name, struct fs_entry *out)
{
    struct fuse_entry_out entry = {0};
    return give_entry(SEND(fs, FUSE_LOOKUP, node_of(dir), .results = PART(entry), .name = name),
                      &entry, out);
}

static int getattr(struct fs *fs, cred_t cred, handle_t handle, struct fs_file *file,
                   struct fs_attr *out)
{
    struct fuse_getattr_in in = {0};
    struct fuse_attr_out reply = {0};
    return give_attr(SEND(fs, FUSE_GETATTR, node_of(handle), PART(in), PART(reply)), &reply.attr,
                     out);
}

/* A replay sets times only to now. */
static int setattr(struct fs *fs, cred_t cred, handle_t handle, struct fs_file *file,
                   const struct fs_change *change, struct fs_attr *out)
{
    unsigned set = change->set;
    struct fuse_attr_out reply = {0};
    struct fuse_setattr_in in = {
        .valid = (set & FS_SET_MODE ? FATTR_MODE : 0) | (set & FS_SET_UID ? FATTR_UID : 0) |
                 (set & FS_SET_GID ? FATTR_GID : 0) | (set & FS_SET_SIZE ? FATTR_SIZE : 0) |
                 (set & FS_SET_ATIME ? FATTR_ATIME | FATTR_ATIME_NOW : 0) |
                 (set & FS_SET_MTIME ? FATTR_MTIME | FATTR_MTIME_NOW : 0),
        .size = change->size,
        .mode = change->mode,
        .uid = change->uid,
        .gid = change->gid,
    };
    return give_attr(SEND(fs, FUSE_SETATTR, node_of(handle), PART(in), PART(reply)), &reply.attr,
                     out);
}

static int read_link(struct fs *fs, cred_t cred, handle_t handle, char out[FS_TARGET_MAX + 1])
{
    ssize_t length =
        SEND(fs, FUSE_READLINK, node_of(handle), .data = &FS_BUF_FLAT(out, FS_TARGET_MAX),
             .data_size = FS_TARGET_MAX, .fetches = true);
    out[MAX(length, 0)] = '\0';
    return (int)length;
}

static int get_space(struct fs *fs, cred_t cred, handle_t handle, struct fs_space *out)
{
    struct fuse_statfs_out reply = {0};
    int result = (int)SEND(fs, FUSE_STATFS, node_of(handle), .results = PART(reply));
    *out = (struct fs_space){.total_bytes = reply.st.blocks * reply.st.frsize,
                             .available_bytes = reply.st.bavail * reply.st.frsize};
    return result;
}

static int make(struct fs *fs, cred_t cred, handle_t dir, const char *name,
                const struct fs_new *what, struct fs_entry *out)
{
    struct fuse_mkdir_in directory = {.mode = what->mode & ALLPERMS};
    struct fuse_mknod_in node = {.mode = what->mode};
    struct fuse_entry_out entry = {0};
    size_t size = what->target ? strlen(what->target) + 1 : 0;
    struct fs_buf target = FS_BUF_FLAT(what->target, size);
    struct message message = {FUSE_SYMLINK, node_of(dir),    .results = PART(entry),
                              .name = name, .data = &target, .data_size = size};

    if (!S_ISLNK(what->mode)) {
        message.opcode = S_ISDIR(what->mode) ? FUSE_MKDIR : FUSE_MKNOD;
        message.arguments = S_ISDIR(what->mode) ? PART(directory) : PART(node);
    }
    return give_entry(send_message(fs, &message), &entry, out);
}

static uint32_t flags_of(unsigned access)
{
    return access == FS_READ ? O_RDONLY : access == FS_WRITE ? O_WRONLY : O_RDWR;
}

static int create(struct fs *fs, cred_t cred, handle_t dir, const char *name, uint32_t mode,
                  unsigned access, struct fs_entry *out, struct fs_file **file)
{
    struct fuse_create_in in = {.flags = flags_of(access) | O_CREAT | O_EXCL,
                                .mode = S_IFREG | mode};
    struct {
        struct fuse_entry_out entry;
        struct fuse_open_out opened;
    } reply = {0};
    int result = give_entry(SEND(fs, FUSE_CREATE, node_of(dir), PART(in), PART(reply), name),
                            &reply.entry, out);
    return give_file(result, reply.entry.nodeid, &reply.opened, file);
}

static int add_link(struct fs *fs, cred_t cred, handle_t handle, handle_t dir, const char *name,
                    struct fs_attr *out)
{
    struct fuse_link_in in = {node_of(handle)};
    struct fuse_entry_out entry = {0};
    return give_attr(SEND(fs, FUSE_LINK, node_of(dir), PART(in), PART(entry), name), &entry.attr,
                     out);
}

static int remove_file(struct fs *fs, cred_t cred, handle_t dir, const char *name)
{
    return (int)SEND(fs, FUSE_UNLINK, node_of(dir), .name = name);
}

static int remove_directory(struct fs *fs, cred_t cred, handle_t dir, const char *name)
{
    return (int)SEND(fs, FUSE_RMDIR, node_of(dir), .name = name);
}

static int move(struct fs *fs, cred_t cred, handle_t from_dir, const char *from_name,
                handle_t to_dir, const char *to_name, unsigned flags)
{
    struct fuse_rename2_in in = {.newdir = node_of(to_dir), .flags = flags};
    return (int)SEND(fs, FUSE_RENAME2, node_of(from_dir), PART(in), .name = from_name,
                     .name2 = to_name);
}

/*
 * The size is not in the reply. ESTALE, once, tells a guest to drop what it has cached. A daemon
 * knows the second try by its process, so each open has one of its own.
 */
static int open_file(struct fs *fs, cred_t cred, handle_t handle, unsigned access,
                     struct fs_attr *out, struct fs_file **file)
{
    struct fuse_open_in in = {.flags = flags_of(access)};
    struct fuse_open_out opened = {0};
    uint32_t pid = ++socket_of(fs)->opens;
    ssize_t result = -ESTALE;

    for (int attempt = 0; attempt < 2 && result == -ESTALE; attempt++) {
        if (attempt)
            getattr(fs, cred, handle, NULL, out);
        result = SEND(fs, FUSE_OPEN, node_of(handle), PART(in), PART(opened), .pid = pid);
    }
    return give_file(result, node_of(handle), &opened, file);
}

static int open_directory(struct fs *fs, cred_t cred, handle_t handle, struct fs_file **dir)
{
    struct fuse_open_in in = {.flags = O_RDONLY | O_DIRECTORY};
    struct fuse_open_out opened = {0};
    return give_file(SEND(fs, FUSE_OPENDIR, node_of(handle), PART(in), PART(opened)),
                     node_of(handle), &opened, dir);
}

static int release(struct fs *fs, uint32_t opcode, struct fs_file *file)
{
    struct fuse_release_in in = {.fh = file->handle};
    int result = (int)SEND(fs, opcode, file->node, PART(in));
    free(file);
    return result;
}

static int close_file(struct fs *fs, struct fs_file *file)
{
    return release(fs, FUSE_RELEASE, file);
}

static void close_directory(struct fs *fs, struct fs_file *dir)
{
    release(fs, FUSE_RELEASEDIR, dir);
}

static ssize_t transfer(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                        bool write, uint32_t flags)
{
    size_t done = 0;
    for (;;) {
        uint32_t size = (uint32_t)MIN(buf->size - done, socket_of(fs)->device->max_io);
        struct fuse_read_in reading = {file->handle, offset + done, size};
        struct fuse_write_in writing = {file->handle, offset + done, size, .flags = flags};
        struct fuse_write_out written;
        ssize_t moved =
            SEND(fs, write ? FUSE_WRITE : FUSE_READ, file->node,
                 write ? PART(writing) : PART(reading), write ? PART(written) : (struct iovec){0},
                 .data = buf, .data_at = done, .data_size = size, .fetches = !write);
        if (moved < 0)
            return done ? (ssize_t)done : moved;
        done += MIN((size_t)moved, size);
        if (done == buf->size || moved < size)
            return (ssize_t)done;
    }
}

static ssize_t read_file(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset)
{
    return transfer(fs, file, buf, offset, false, 0);
}

static ssize_t write_file(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                          unsigned flags)
{
    return transfer(fs, file, buf, offset, true, flags & FS_WRITE_STABLE ? O_DSYNC : 0);
}

static int flush(struct fs *fs, struct fs_file *file)
{
    struct fuse_flush_in in = {.fh = file->handle};
    return (int)SEND(fs, FUSE_FLUSH, file->node, PART(in));
}

static int sync_file(struct fs *fs, struct fs_file *file, unsigned flags)
{
    struct fuse_fsync_in in = {file->handle, flags & FS_SYNC_DATA ? FUSE_FSYNC_FDATASYNC : 0};
    return (int)SEND(fs, FUSE_FSYNC, file->node, PART(in));
}

static int sync_directory(struct fs *fs, struct fs_file *dir)
{
    struct fuse_fsync_in in = {dir->handle};
    return (int)SEND(fs, FUSE_FSYNCDIR, dir->node, PART(in));
}

static int sync_all(struct fs *fs)
{
    struct fuse_syncfs_in in = {0};
    return (int)SEND(fs, FUSE_SYNCFS, FUSE_ROOT_ID, PART(in));
}

static int allocate(struct fs *fs, struct fs_file *file, int mode, uint64_t offset, uint64_t length)
{
    struct fuse_fallocate_in in = {file->handle, offset, length, (uint32_t)mode};
    return (int)SEND(fs, FUSE_FALLOCATE, file->node, PART(in));
}

static int64_t seek(struct fs *fs, struct fs_file *file, uint64_t offset, int whence)
{
    struct fuse_lseek_in in = {file->handle, offset, (uint32_t)whence};
    struct fuse_lseek_out out = {0};
    return SEND(fs, FUSE_LSEEK, file->node, PART(in), PART(out))
               ?: (int64_t)MIN(out.offset, FS_OFFSET_MAX);
}

static int64_t copy(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                    uint64_t to_offset, uint64_t length)
{
    struct fuse_copy_file_range_in in = {from->handle, from_offset, to->node,
                                         to->handle,   to_offset,   length};
    struct fuse_write_out out = {0};
    return SEND(fs, FUSE_COPY_FILE_RANGE, from->node, PART(in), PART(out)) ?: out.size;
}

static int list(struct fs *fs, struct fs_file *dir, struct fs_listing *listing)
{
    size_t before = listing->with_entries ? sizeof(struct fuse_entry_out) : 0;
    uint32_t room = MIN(MAX(listing->wanted * (before + ENTRY_ROOM), 4 * KIB), 64 * KIB);
    AUTO_FREE uint8_t *page = must_realloc(NULL, room);
    struct fuse_read_in in = {dir->handle, listing->cookie, room};
    ssize_t size = SEND(fs, before ? FUSE_READDIRPLUS : FUSE_READDIR, dir->node, PART(in),
                        .data = &FS_BUF_FLAT(page, room), .data_size = room, .fetches = true);

    listing->at_end = size == 0;
    for (size_t at = before; size > 0 && at + FUSE_NAME_OFFSET <= (size_t)size;) {
        const struct fuse_dirent *record = (const void *)(page + at);
        char name[FS_NAME_MAX + 1] = "";
        if (record->namelen > FS_NAME_MAX || at + FUSE_DIRENT_SIZE(record) > (size_t)size)
            return -EPROTO;
        memcpy(name, record->name, record->namelen);
        if (!listing->emit(listing, &(struct fs_dirent){name, record->off, record->ino}))
            break;
        at += FUSE_DIRENT_SIZE(record) + before;
    }
    return (int)MIN(size, 0);
}

static struct fuse_lk_in encode_lock(const struct fs_file *file, const struct fs_lock *lock)
{
    return (struct fuse_lk_in){
        file->handle, lock->owner, {lock->start, lock->end, (uint32_t)lock->type}};
}

static int set_lock(struct fs *fs, struct fs_file *file, const struct fs_lock *lock)
{
    struct fuse_lk_in in = encode_lock(file, lock);
    return (int)SEND(fs, FUSE_SETLK, file->node, PART(in));
}

static int test_lock(struct fs *fs, struct fs_file *file, struct fs_lock *lock)
{
    struct fuse_lk_in in = encode_lock(file, lock);
    struct fuse_lk_out out = {0};
    int result = (int)SEND(fs, FUSE_GETLK, file->node, PART(in), PART(out));
    *lock = (struct fs_lock){0, out.lk.start, out.lk.end, (int)out.lk.type};
    return result;
}

/* Without a name, it lists them. */
static int get_attribute(struct fs *fs, cred_t cred, handle_t handle, const char *name, void *value,
                         size_t size)
{
    struct fuse_getxattr_in in = {(uint32_t)size};
    struct fuse_getxattr_out out = {0};
    ssize_t result = SEND(fs, name ? FUSE_GETXATTR : FUSE_LISTXATTR, node_of(handle), PART(in),
                          size ? (struct iovec){0} : PART(out), name,
                          .data = &FS_BUF_FLAT(value, size), .data_size = size, .fetches = true);
    return result ? (int)result : (int)MIN(out.size, FS_XATTR_MAX);
}

static int list_attributes(struct fs *fs, cred_t cred, handle_t handle, char *names, size_t size)
{
    return get_attribute(fs, cred, handle, NULL, names, size);
}

static int set_attribute(struct fs *fs, cred_t cred, handle_t handle, const char *name,
                         const void *value, size_t size, int flags)
{
    struct fuse_setxattr_in in = {(uint32_t)size, (uint32_t)flags};
    return (int)SEND(fs, FUSE_SETXATTR, node_of(handle), {&in, FUSE_COMPAT_SETXATTR_IN_SIZE},
                     .name = name, .data = &FS_BUF_FLAT(value, size), .data_size = size);
}

static int remove_attribute(struct fs *fs, cred_t cred, handle_t handle, const char *name)
{
    return (int)SEND(fs, FUSE_REMOVEXATTR, node_of(handle), .name = name);
}

static void abandon(struct fs *fs)
{
    socket_of(fs)->health->state = HEALTH_FAILED;
}

static void destroy(struct fs *fs)
{
    struct socket_fs *self = socket_of(fs);
    pump_stop(&self->pump);
    virtiofs_close(self->device);
    free(self);
}

static const struct fs_ops ops = {
    .destroy = destroy,
    .abandon = abandon,
    .root = get_root,
    .lookup = lookup,
    .forget = fs_no_forget,
    .getattr = getattr,
    .setattr = setattr,
    .readlink = read_link,
    .statfs = get_space,
    .make = make,
    .create = create,
    .link = add_link,
    .unlink = remove_file,
    .rmdir = remove_directory,
    .rename = move,
    .open = open_file,
    .close = close_file,
    .read = read_file,
    .write = write_file,
    .flush = flush,
    .fsync = sync_file,
    .syncfs = sync_all,
    .fallocate = allocate,
    .seek = seek,
    .copy = copy,
    .opendir = open_directory,
    .closedir = close_directory,
    .readdir = list,
    .fsyncdir = sync_directory,
    .lock = set_lock,
    .test_lock = test_lock,
    .getxattr = get_attribute,
    .setxattr = set_attribute,
    .listxattr = list_attributes,
    .removexattr = remove_attribute,
};

int socket_fs_open(const char *path, unsigned lanes, struct health *health, struct fs **out,
                   struct error *error)
{
    struct target_options options = {
        .patience = REPLAY_PATIENCE, .workers = 1, .depth = MAX(lanes, LANES_LEAST)};
    struct driver_options machine = pump_driver_options(&options);
    struct virtiofs *device;
    int result = virtiofs_open(path, &machine, &device, error);
    if (result < 0)
        return result;

    struct socket_fs *self = must_calloc(1, sizeof(*self));
    self->fs = (struct fs){.ops = &ops, .protocol = "virtio-fs"};
    self->target.driver = device->driver;
    self->device = device;
    self->health = health;
    pump_start(&self->pump, &self->target, &options);
    for (unsigned lane = 0; lane < options.depth; lane++) {
        if (virtiofs_request_init(device, &self->requests[lane]) == 0)
            self->free[self->free_count++] = lane;
    }
    *out = &self->fs;
    return 0;
}
