#include "trace/layer.h"

#include "core/hash.h"
#include "core/layer.h"
#include "core/loop.h"
#include "trace/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef const struct fs_cred *cred_t;
typedef const struct fs_handle *handle_t;
typedef struct fs_file *file_t;

struct tracer {
    struct layer layer;
    struct recorder *recorder;
    struct hash_table files;
    uint64_t opens;
};

/* A recording can begin while a file is open, and calls on it do not say which object it is. */
struct known_file {
    struct hash_link link;
    uint64_t id, object;
    uint32_t uid, gid;
};

/* One call. `began` is 0, and `event` is not set, if nobody was recording. */
struct call {
    struct tracer *tracer;
    uint64_t began;
    struct trace_event event;
};

static struct tracer *tracer_of(struct fs *fs)
{
    return container_of(fs, struct tracer, layer.fs);
}

static uint64_t id_of(handle_t handle)
{
    return hash_stable(handle->bytes, handle->size, 0);
}

static struct trace_name name_of(const char *text)
{
    return (struct trace_name){text, strlen(text)};
}

/* No two addresses give the same hash, so it serves as the key. */
static uint64_t hash_of(file_t file)
{
    return __builtin_bswap64((uintptr_t)file * 0x9e3779b97f4a7c15);
}

static struct known_file *find_file(struct tracer *tracer, file_t file)
{
    struct hash_link *link = hash_find(&tracer->files, hash_of(file), NULL);
    return link ? container_of(link, struct known_file, link) : NULL;
}

static void note_open(struct call *call, file_t file, cred_t cred, handle_t handle)
{
    struct known_file *known = must_calloc(1, sizeof(*known));
    call->event.file = ++call->tracer->opens;
    *known = (struct known_file){
        .id = call->event.file, .object = id_of(handle), .uid = cred->uid, .gid = cred->gid};
    hash_insert(&call->tracer->files, &known->link, hash_of(file));
}

static void note_close(struct tracer *tracer, file_t file)
{
    struct known_file *known = find_file(tracer, file);
    if (known)
        hash_remove(&tracer->files, &known->link);
    free(known);
}

/* Reading the clock costs as much as all the rest, so a call begins at its last known reading. */
static bool begin(struct call *call, struct fs *fs, enum trace_op op)
{
    static const struct trace_event blank;

    call->tracer = tracer_of(fs);
    struct recorder *recorder = call->tracer->recorder;
    call->began = recorder ? MAX(recorder->clock, loop_now()) : 0;
    if (!call->began)
        return false;
    call->event = blank;
    call->event.op = op;
    return true;
}

static bool on_object(struct call *call, struct fs *fs, enum trace_op op, cred_t cred,
                      handle_t handle, const char *name)
{
    if (!begin(call, fs, op))
        return false;
    call->event.uid = cred->uid;
    call->event.gid = cred->gid;
    call->event.object = id_of(handle);
    call->event.name = name_of(name);
    return true;
}

static bool on_file(struct call *call, struct fs *fs, enum trace_op op, file_t file,
                    uint64_t offset, uint64_t size)
{
    if (!begin(call, fs, op))
        return false;
    const struct known_file *known = find_file(call->tracer, file);
    call->event.object = known ? known->object : hash_of(file);
    call->event.offset = offset;
    call->event.size = size;
    if (known) {
        call->event.file = known->id;
        call->event.uid = known->uid;
        call->event.gid = known->gid;
    }
    return true;
}

/* The recorder may have gone, or been replaced, while the call waited. */
static struct recorder *recorder_of(const struct call *call)
{
    struct recorder *recorder = call->tracer->recorder;
    return recorder && call->began >= recorder->began ? recorder : NULL;
}

static int64_t end(struct call *call, int64_t result)
{
    struct recorder *recorder = recorder_of(call);
    if (!recorder)
        return result;
    call->event.start = call->began - recorder->began;
    recorder->clock = now_ns();
    call->event.latency = recorder->clock - call->began;
    if (result < 0)
        call->event.error = (uint64_t)-result;
    else
        call->event.count += (uint64_t)result;
    recorder_add(recorder, &call->event);
    return result;
}

static void describe(struct trace_event *event, const struct fs_attr *attr)
{
    event->mode = attr->mode;
    event->file_size = attr->size;
    event->flags |= TRACE_HAS_SIZE;
}

static int end_with_attr(struct call *call, int result, const struct fs_attr *attr)
{
    if (call->began && result == 0)
        describe(&call->event, attr);
    return (int)end(call, result);
}

static int end_with_entry(struct call *call, int result, const struct fs_entry *entry)
{
    if (call->began && result == 0)
        call->event.found = id_of(&entry->handle);
    return end_with_attr(call, result, &entry->attr);
}

static int trace_lookup(struct fs *fs, cred_t cred, handle_t dir, const char *name,
                        struct fs_entry *out)
{
    struct call call;
    on_object(&call, fs, TRACE_LOOKUP, cred, dir, name);
    return end_with_entry(&call, NEXT(fs, lookup, cred, dir, name, out), out);
}

static int trace_getattr(struct fs *fs, cred_t cred, handle_t handle, file_t file,
                         struct fs_attr *out)
{
    struct call call;
    on_object(&call, fs, TRACE_GETATTR, cred, handle, "");
    return end_with_attr(&call, NEXT(fs, getattr, cred, handle, file, out), out);
}

static bool trace_recall(struct fs *fs, cred_t cred, handle_t dir, uint64_t *age,
                         struct fs_attr *out)
{
    struct call call;
    on_object(&call, fs, TRACE_GETATTR, cred, dir, "");
    return fs_recall(layer_next(fs), cred, dir, age, out) && end_with_attr(&call, 0, out) == 0;
}

static int trace_setattr(struct fs *fs, cred_t cred, handle_t handle, file_t file,
                         const struct fs_change *change, struct fs_attr *out)
{
    struct call call;
    if (on_object(&call, fs, TRACE_SETATTR, cred, handle, "")) {
        call.event.detail = change->set;
        call.event.offset = change->set & FS_SET_SIZE ? change->size : 0;
    }
    return end_with_attr(&call, NEXT(fs, setattr, cred, handle, file, change, out), out);
}

static int trace_readlink(struct fs *fs, cred_t cred, handle_t handle, char out[FS_TARGET_MAX + 1])
{
    struct call call;
    on_object(&call, fs, TRACE_READLINK, cred, handle, "");
    return (int)end(&call, NEXT(fs, readlink, cred, handle, out));
}

static int trace_statfs(struct fs *fs, cred_t cred, handle_t handle, struct fs_space *out)
{
    struct call call;
    on_object(&call, fs, TRACE_FSSTAT, cred, handle, "");
    return (int)end(&call, NEXT(fs, statfs, cred, handle, out));
}

static int trace_make(struct fs *fs, cred_t cred, handle_t dir, const char *name,
                      const struct fs_new *what, struct fs_entry *out)
{
    struct call call;
    enum trace_op op = S_ISDIR(what->mode)   ? TRACE_MKDIR
                       : S_ISLNK(what->mode) ? TRACE_SYMLINK
                                             : TRACE_MKNOD;
    if (on_object(&call, fs, op, cred, dir, name)) {
        call.event.mode = what->mode;
        call.event.size = op == TRACE_SYMLINK ? strlen(what->target) : 0;
    }
    return end_with_entry(&call, NEXT(fs, make, cred, dir, name, what, out), out);
}

static uint64_t flags_for(unsigned access)
{
    return (access & FS_READ ? TRACE_FOR_READ : 0) | (access & FS_WRITE ? TRACE_FOR_WRITE : 0);
}

static int trace_create(struct fs *fs, cred_t cred, handle_t dir, const char *name, uint32_t mode,
                        unsigned access, struct fs_entry *out, file_t *file)
{
    struct call call;
    if (on_object(&call, fs, TRACE_CREATE, cred, dir, name)) {
        call.event.mode = S_IFREG | mode;
        call.event.flags = flags_for(access) | TRACE_MUST_CREATE;
    }
    int result = NEXT(fs, create, cred, dir, name, mode, access, out, file);
    if (result == 0)
        note_open(&call, *file, cred, &out->handle);
    return end_with_entry(&call, result, out);
}

static int trace_link(struct fs *fs, cred_t cred, handle_t handle, handle_t dir, const char *name,
                      struct fs_attr *out)
{
    struct call call;
    if (on_object(&call, fs, TRACE_LINK, cred, dir, name))
        call.event.other = id_of(handle);
    return (int)end(&call, NEXT(fs, link, cred, handle, dir, name, out));
}

static int trace_unlink(struct fs *fs, cred_t cred, handle_t dir, const char *name)
{
    struct call call;
    on_object(&call, fs, TRACE_REMOVE, cred, dir, name);
    return (int)end(&call, NEXT(fs, unlink, cred, dir, name));
}

static int trace_rmdir(struct fs *fs, cred_t cred, handle_t dir, const char *name)
{
    struct call call;
    on_object(&call, fs, TRACE_RMDIR, cred, dir, name);
    return (int)end(&call, NEXT(fs, rmdir, cred, dir, name));
}

static int trace_rename(struct fs *fs, cred_t cred, handle_t from_dir, const char *from_name,
                        handle_t to_dir, const char *to_name, unsigned flags)
{
    struct call call;
    if (on_object(&call, fs, TRACE_RENAME, cred, from_dir, from_name)) {
        call.event.other = id_of(to_dir);
        call.event.name2 = name_of(to_name);
        call.event.detail = flags;
    }
    return (int)end(&call, NEXT(fs, rename, cred, from_dir, from_name, to_dir, to_name, flags));
}

static int trace_open(struct fs *fs, cred_t cred, handle_t handle, unsigned access,
                      struct fs_attr *out, file_t *file)
{
    struct call call;
    if (on_object(&call, fs, TRACE_OPEN, cred, handle, ""))
        call.event.flags = flags_for(access);
    int result = NEXT(fs, open, cred, handle, access, out, file);
    if (result == 0)
        note_open(&call, *file, cred, handle);
    return end_with_attr(&call, result, out);
}

static int trace_close(struct fs *fs, file_t file)
{
    struct call call;
    on_file(&call, fs, TRACE_CLOSE, file, 0, 0);
    note_close(call.tracer, file);
    return (int)end(&call, NEXT(fs, close, file));
}

static ssize_t trace_read(struct fs *fs, file_t file, struct fs_buf *buf, uint64_t offset)
{
    struct call call;
    if (!on_file(&call, fs, TRACE_READ, file, offset, buf->size))
        return NEXT(fs, read, file, buf, offset);
    ssize_t result = NEXT(fs, read, file, buf, offset);
    if (result >= 0 && (uint64_t)result < call.event.size)
        call.event.flags = TRACE_AT_END;
    return end(&call, result);
}

static ssize_t trace_write(struct fs *fs, file_t file, struct fs_buf *buf, uint64_t offset,
                           unsigned flags)
{
    struct call call;
    if (on_file(&call, fs, TRACE_WRITE, file, offset, buf->size) && (flags & FS_WRITE_STABLE))
        call.event.flags = TRACE_STABLE;
    return end(&call, NEXT(fs, write, file, buf, offset, flags));
}

static int trace_flush(struct fs *fs, file_t file)
{
    struct call call;
    on_file(&call, fs, TRACE_FLUSH, file, 0, 0);
    return (int)end(&call, NEXT(fs, flush, file));
}

static int trace_fsync(struct fs *fs, file_t file, unsigned flags)
{
    struct call call;
    if (flags & FS_SYNC_UNASKED)
        return NEXT(fs, fsync, file, flags);
    if (on_file(&call, fs, TRACE_FSYNC, file, 0, 0))
        call.event.detail = !!(flags & FS_SYNC_DATA);
    return (int)end(&call, NEXT(fs, fsync, file, flags));
}

static int trace_syncfs(struct fs *fs)
{
    struct call call;
    begin(&call, fs, TRACE_SYNCFS);
    return (int)end(&call, NEXT(fs, syncfs));
}

static int trace_fallocate(struct fs *fs, file_t file, int mode, uint64_t offset, uint64_t length)
{
    struct call call;
    if (on_file(&call, fs, TRACE_FALLOCATE, file, offset, length))
        call.event.detail = (unsigned)mode;
    return (int)end(&call, NEXT(fs, fallocate, file, mode, offset, length));
}

static int64_t trace_seek(struct fs *fs, file_t file, uint64_t offset, int whence)
{
    struct call call;
    if (on_file(&call, fs, TRACE_SEEK, file, offset, 0))
        call.event.detail = (unsigned)whence;
    return end(&call, NEXT(fs, seek, file, offset, whence));
}

static int64_t trace_copy(struct fs *fs, file_t from, uint64_t from_offset, file_t to,
                          uint64_t to_offset, uint64_t length)
{
    struct call call;
    if (on_file(&call, fs, TRACE_COPY, from, from_offset, length)) {
        const struct known_file *known = find_file(call.tracer, to);
        call.event.other = known ? known->object : hash_of(to);
        call.event.to_offset = to_offset;
    }
    return end(&call, NEXT(fs, copy, from, from_offset, to, to_offset, length));
}

static int trace_opendir(struct fs *fs, cred_t cred, handle_t handle, file_t *dir)
{
    struct call call;
    on_object(&call, fs, TRACE_OPENDIR, cred, handle, "");
    int result = NEXT(fs, opendir, cred, handle, dir);
    if (result == 0)
        note_open(&call, *dir, cred, handle);
    return (int)end(&call, result);
}

static void trace_closedir(struct fs *fs, file_t dir)
{
    struct call call;
    on_file(&call, fs, TRACE_CLOSEDIR, dir, 0, 0);
    note_close(call.tracer, dir);
    NEXT(fs, closedir, dir);
    end(&call, 0);
}

struct watched_listing {
    struct fs_listing listing, *callers;
    struct call *call;
};

static bool emit_entry(struct fs_listing *listing, const struct fs_dirent *dirent)
{
    struct watched_listing *watched = container_of(listing, struct watched_listing, listing);
    struct call *call = watched->call;
    struct trace_event entry = {.op = TRACE_ENTRY,
                                .object = call->event.object,
                                .mode = dirent->type,
                                .name = name_of(dirent->name)};
    if (dirent->entry) {
        entry.found = id_of(&dirent->entry->handle);
        describe(&entry, &dirent->entry->attr);
    }
    if (!watched->callers->emit(watched->callers, dirent))
        return false;

    struct recorder *recorder = recorder_of(call);
    call->event.count++;
    if (recorder) {
        entry.start = call->began - recorder->began;
        recorder_add(recorder, &entry);
    }
    return true;
}

static int trace_readdir(struct fs *fs, file_t dir, struct fs_listing *listing)
{
    struct call call;
    enum trace_op op = listing->with_entries ? TRACE_READDIRPLUS : TRACE_READDIR;
    if (!on_file(&call, fs, op, dir, listing->cookie, 0))
        return NEXT(fs, readdir, dir, listing);

    struct watched_listing watched = {*listing, listing, &call};
    watched.listing.emit = emit_entry;
    int result = NEXT(fs, readdir, dir, &watched.listing);
    listing->at_end = watched.listing.at_end;
    call.event.flags = listing->at_end ? TRACE_AT_END : 0;
    return (int)end(&call, result);
}

static int trace_fsyncdir(struct fs *fs, file_t dir)
{
    struct call call;
    on_file(&call, fs, TRACE_FSYNCDIR, dir, 0, 0);
    return (int)end(&call, NEXT(fs, fsyncdir, dir));
}

static void on_lock(struct call *call, struct fs *fs, enum trace_op op, file_t file,
                    const struct fs_lock *lock)
{
    if (!on_file(call, fs, op, file, lock->start, lock->end - lock->start + 1))
        return;
    call->event.owner = lock->owner;
    if (lock->type != F_UNLCK)
        call->event.flags = lock->type == F_RDLCK ? TRACE_FOR_READ : TRACE_FOR_WRITE;
}

static int trace_lock(struct fs *fs, file_t file, const struct fs_lock *lock)
{
    struct call call;
    on_lock(&call, fs, lock->type == F_UNLCK ? TRACE_LOCKU : TRACE_LOCK, file, lock);
    return (int)end(&call, NEXT(fs, lock, file, lock));
}

/* As in NFS, a lock that stands in the way is the result EAGAIN. */
static int trace_test_lock(struct fs *fs, file_t file, struct fs_lock *lock)
{
    struct call call;
    on_lock(&call, fs, TRACE_LOCKT, file, lock);
    int result = NEXT(fs, test_lock, file, lock);
    end(&call, result == 0 && lock->type != F_UNLCK ? -EAGAIN : result);
    return result;
}

static int trace_getxattr(struct fs *fs, cred_t cred, handle_t handle, const char *name,
                          void *value, size_t size)
{
    struct call call;
    if (on_object(&call, fs, TRACE_GETXATTR, cred, handle, name))
        call.event.size = size;
    return (int)end(&call, NEXT(fs, getxattr, cred, handle, name, value, size));
}

static int trace_setxattr(struct fs *fs, cred_t cred, handle_t handle, const char *name,
                          const void *value, size_t size, int flags)
{
    struct call call;
    if (on_object(&call, fs, TRACE_SETXATTR, cred, handle, name)) {
        call.event.size = size;
        call.event.detail = (unsigned)flags;
    }
    return (int)end(&call, NEXT(fs, setxattr, cred, handle, name, value, size, flags));
}

static int trace_listxattr(struct fs *fs, cred_t cred, handle_t handle, char *names, size_t size)
{
    struct call call;
    if (on_object(&call, fs, TRACE_LISTXATTRS, cred, handle, ""))
        call.event.size = size;
    return (int)end(&call, NEXT(fs, listxattr, cred, handle, names, size));
}

static int trace_removexattr(struct fs *fs, cred_t cred, handle_t handle, const char *name)
{
    struct call call;
    on_object(&call, fs, TRACE_REMOVEXATTR, cred, handle, name);
    return (int)end(&call, NEXT(fs, removexattr, cred, handle, name));
}

static void free_file(struct hash_link *link)
{
    free(container_of(link, struct known_file, link));
}

static void destroy(struct fs *fs)
{
    NEXT(fs, destroy);
    hash_clear(&tracer_of(fs)->files, free_file);
    free(tracer_of(fs));
}

struct fs *trace_layer(struct fs *next)
{
    static const struct fs_ops ops = {
        .destroy = destroy,
        .lookup = trace_lookup,
        .getattr = trace_getattr,
        .recall = trace_recall,
        .setattr = trace_setattr,
        .readlink = trace_readlink,
        .statfs = trace_statfs,
        .make = trace_make,
        .create = trace_create,
        .link = trace_link,
        .unlink = trace_unlink,
        .rmdir = trace_rmdir,
        .rename = trace_rename,
        .open = trace_open,
        .close = trace_close,
        .read = trace_read,
        .write = trace_write,
        .flush = trace_flush,
        .fsync = trace_fsync,
        .syncfs = trace_syncfs,
        .fallocate = trace_fallocate,
        .seek = trace_seek,
        .copy = trace_copy,
        .opendir = trace_opendir,
        .closedir = trace_closedir,
        .readdir = trace_readdir,
        .fsyncdir = trace_fsyncdir,
        .lock = trace_lock,
        .test_lock = trace_test_lock,
        .getxattr = trace_getxattr,
        .setxattr = trace_setxattr,
        .listxattr = trace_listxattr,
        .removexattr = trace_removexattr,
    };
    struct tracer *tracer = must_calloc(1, sizeof(*tracer));
    return layer_init(&tracer->layer, next, &ops, LAYER_PASSES_ALL);
}

bool trace_layer_record(struct fs *top, struct recorder *recorder)
{
    while (top->ops->read != trace_read)
        top = layer_next(top);
    if (recorder && tracer_of(top)->recorder)
        return false;
    tracer_of(top)->recorder = recorder;
    return true;
}
