/* Open regular files. The server knows nothing of them: they are a handle and credentials. */
#include "backend/nfs3/client.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#define IO_ARGS_MAX (FS_HANDLE_MAX + 32)
#define READS_AT_ONCE 16

struct file {
    struct unstable_file unstable;
    struct nfs3 *nfs;
    struct fs_handle handle;
    struct fs_cred cred;
    unsigned access;
};

static struct file *file_of(const struct fs_file *file)
{
    return (struct file *)file;
}

static struct file *make_file(struct nfs3 *nfs, const struct fs_cred *cred,
                              const struct fs_handle *handle, unsigned access)
{
    struct file *file = must_calloc(1, sizeof(*file));
    *file = (struct file){.nfs = nfs, .handle = *handle, .cred = *cred, .access = access};
    file->unstable.cred = &file->cred;
    return file;
}

struct fs_file *nfs3_file_new(struct nfs3 *nfs, const struct fs_cred *cred,
                              const struct fs_handle *handle, unsigned access)
{
    struct file *file = make_file(nfs, cred, handle, access);
    unstable_open(nfs->keeper, &file->unstable, handle);
    return (struct fs_file *)file;
}

const struct fs_cred *nfs3_file_cred(const struct fs_file *file)
{
    return &file_of(file)->cred;
}

int nfs3_op_open(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 unsigned access, struct fs_attr *out, struct fs_file **file)
{
    /* Servers let a program be read by whoever may run it: a client must read it to run it. */
    uint32_t to_read = access & FS_READ ? ACCESS3_READ | ACCESS3_EXECUTE : 0;
    uint32_t to_write = access & FS_WRITE ? ACCESS3_MODIFY : 0;
    int granted = nfs3_access(nfs3_of(fs), cred, handle, to_read | to_write, out);
    if (granted < 0)
        return granted;
    if (!S_ISREG(out->mode))
        return S_ISDIR(out->mode) ? -EISDIR : S_ISLNK(out->mode) ? -ELOOP : -EINVAL;
    bool denied = (to_read && !(granted & to_read)) || (to_write && !(granted & to_write));
    if (denied && !vault_in(nfs3_of(fs)->vault, VAULT_RESUMING))
        return -EACCES;
    *file = nfs3_file_new(nfs3_of(fs), cred, handle, access);
    return 0;
}

int nfs3_op_close(struct fs *fs, struct fs_file *file)
{
    int result = unstable_close(&file_of(file)->unstable);
    free(file);
    return result;
}

/* --- Reading --- */

struct piece {
    struct rpc_call call;
    uint8_t args[IO_ARGS_MAX];
    uint8_t room[RPC_DATA_HEAD];
};

struct reading {
    struct file *file;
    struct fs_buf *buf;
    uint64_t offset;
    size_t size, done;
    bool eof;
};

static void start_piece(const struct reading *reading, struct piece *piece, size_t at)
{
    struct file *file = reading->file;
    size_t size = MIN(reading->size - at, file->nfs->read_max);
    piece->call = RPC_CALL(NFS3_READ, &file->cred, piece->args, piece->room);
    piece->call.sink.data = (struct rpc_data){reading->buf, at, size};
    piece->call.sink.find_data = nfs3_find_read_data;
    nfs3_put_read(&piece->call.args, &file->handle, reading->offset + at, (uint32_t)size);
    rpc_start(file->nfs->rpc, &piece->call);
}

/* Asks for the next pieces side by side. What follows a short one is left to be asked for again. */
static YIELDS int read_pieces(struct reading *reading)
{
    struct nfs3 *nfs = reading->file->nfs;
    struct piece pieces[READS_AT_ONCE];
    size_t start = reading->done;
    size_t count = MIN((reading->size - start - 1) / nfs->read_max + 1, READS_AT_ONCE);
    for (size_t i = 0; i < count; i++)
        start_piece(reading, &pieces[i], start + i * nfs->read_max);

    int result = 0;
    for (size_t i = 0; i < count; i++) {
        struct nfs3_reply reply;
        int outcome = nfs3_finish(nfs, &pieces[i].call, &reply);
        if (result || reading->eof || reading->done != start + i * nfs->read_max)
            continue;
        result = outcome;
        if (result)
            continue;
        nfs->health->read_bytes += reply.read.count;
        reading->done += reply.read.count;
        reading->eof = reply.read.eof;
        if (!reply.read.count && !reply.read.eof)
            result = -EIO;
    }
    return result;
}

static YIELDS int read_all(struct reading *reading)
{
    struct nfs3_patience patience = {0};
    int result = 0;
    while (!result && !reading->eof && reading->done < reading->size) {
        result = read_pieces(reading);
        if (result == -EAGAIN)
            result = nfs3_pause(reading->file->nfs, &patience);
    }
    return result;
}

ssize_t nfs3_op_read(struct fs *fs, struct fs_file *opened, struct fs_buf *buf, uint64_t offset)
{
    struct file *file = file_of(opened);
    if (!(file->access & FS_READ))
        return -EBADF;
    size_t size = MIN(buf->size, FS_OFFSET_MAX - MIN(offset, FS_OFFSET_MAX));

    for (;;) {
        struct reading reading = {.file = file, .buf = buf, .offset = offset, .size = size};
        uint64_t mark;
        int result = unstable_settle(file->nfs->keeper, &mark);
        if (!result)
            result = read_all(&reading);
        if (result)
            return nfs3_for_caller(result);
        if (!unstable_outdated(file->nfs->keeper, mark))
            return (ssize_t)reading.done;
    }
}

/* --- Writing --- */

static YIELDS ssize_t send_write(struct unstable_file *unstable, struct fs_buf *data,
                                 uint64_t offset, bool stable, struct unstable_reply *out)
{
    struct file *file = container_of(unstable, struct file, unstable);
    uint8_t args[IO_ARGS_MAX], room[NFS3_SMALL_REPLY];
    struct rpc_call call = RPC_CALL(NFS3_WRITE, &file->cred, args, room);
    call.payload = (struct rpc_data){data, 0, data->size};
    nfs3_put_write(&call.args, &file->handle, offset, (uint32_t)data->size, stable);

    struct nfs3_reply reply;
    int result = nfs3_exchange(file->nfs, &call, &reply);
    if (result)
        return result;
    *out = (struct unstable_reply){reply.write.verifier, reply.write.stable};
    return reply.write.count;
}

static YIELDS int send_commit(struct unstable_file *unstable, uint64_t *verifier)
{
    struct file *file = container_of(unstable, struct file, unstable);
    uint8_t args[IO_ARGS_MAX], room[NFS3_SMALL_REPLY];
    struct rpc_call call = RPC_CALL(NFS3_COMMIT, &file->cred, args, room);
    struct nfs3_request request = {NFS3_COMMIT, .commit = {.file = nfs3_handle(&file->handle)}};
    nfs3_put_request(&call.args, &request);

    struct nfs3_reply reply;
    int result = nfs3_exchange(file->nfs, &call, &reply);
    if (!result)
        *verifier = reply.write.verifier;
    return result;
}

static struct unstable_file *revive(struct fs *fs, const struct unstable_writer *writer)
{
    return &make_file(nfs3_of(fs), &writer->cred, &writer->handle, FS_WRITE)->unstable;
}

static void dismiss(struct unstable_file *unstable)
{
    free(container_of(unstable, struct file, unstable));
}

const struct unstable_ops nfs3_unstable_ops = {send_write, send_commit, revive, dismiss};

ssize_t nfs3_op_write(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                      unsigned flags)
{
    if (!(file_of(file)->access & FS_WRITE))
        return -EBADF;
    return unstable_write(&file_of(file)->unstable, buf, offset, flags);
}

int nfs3_op_flush(struct fs *fs, struct fs_file *file)
{
    return unstable_flush(&file_of(file)->unstable);
}

int nfs3_op_fsync(struct fs *fs, struct fs_file *file, unsigned flags)
{
    return nfs3_op_flush(fs, file);
}

int nfs3_op_syncfs(struct fs *fs)
{
    return unstable_syncfs(nfs3_of(fs)->keeper);
}
