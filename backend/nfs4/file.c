/* Operations on open regular files. */
#include "backend/nfs4/lock.h"
#include "backend/nfs4/ops.h"
#include "backend/nfs4/records.h"

#include <fcntl.h>
#include <unistd.h>

#define READERS_MAX 16
#define COPY_MAX (64 * MIB) /* the server answers only when it is done */

static void begin_on(struct compound *c, struct nfs4_file *file)
{
    compound_begin(c, file->nfs, &file->open.cred, &file->open.handle);
}

/* --- Opening and closing --- */

static void release(struct nfs4_file *file)
{
    file->closed = true;
    nfs4_record_open(file);
    nfs4_close_if_unused(file);
    nfs4_file_drop(file);
}

int nfs4_finish_open(struct nfs4_file *file, int result, struct fs_file **out)
{
    if (result) {
        release(file);
        return result;
    }
    nfs4_record_open(file);
    unstable_open(file->nfs->keeper, &file->unstable, &file->open.handle);
    *out = (struct fs_file *)file;
    return 0;
}

int nfs4_open_file(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                   unsigned access, struct fs_attr *out, struct fs_file **opened)
{
    struct nfs4_file *file = nfs4_claim_open(nfs4_of(fs), cred, handle, access);
    if (file)
        return nfs4_finish_open(file, nfs4_getattr(fs, cred, handle, NULL, out), opened);

    file = nfs4_file_new(nfs4_of(fs), cred, access);
    struct nfs4_owner owner = nfs4_file_owner(file);
    file->open.handle = *handle;
    nfs4_record_opening(file, handle, NULL);

    struct compound c;
    begin_on(&c, file);
    nfs4_put_open(&c.request, &owner, file->open.access, NFS4_CLAIM_HANDLE);
    compound_mark_change(&c);
    nfs4_put_getattr(&c.request, NFS4_STAT_ATTRS);
    int result = nfs4_take_open(file, &c, nfs4_change(&c, NULL), file->open.access);
    return nfs4_finish_open(file, result ?: nfs4_take_attr(&c, handle, out), opened);
}

int nfs4_close(struct fs *fs, struct fs_file *opaque)
{
    struct nfs4_file *file = nfs4_file_of(opaque);
    int result = unstable_close(&file->unstable);
    if (!vault_in(file->nfs->options.vault, VAULT_PARTING))
        release(file);
    return result;
}

/* --- Reading --- */

struct reading {
    struct nfs4_file *file;
    struct fs_buf *buf;
    uint64_t offset;
    size_t claimed; /* by a reader */
    size_t end;     /* lowered by the end of the file, or by an error */
    int error;
};

/* Returns how much came, which is less than `size` if the server so chose. */
static ssize_t read_once(struct reading *reading, size_t at, size_t size, bool *at_end)
{
    struct compound c;
    begin_on(&c, reading->file);
    nfs4_put_read(&c.request, reading->offset + at, (uint32_t)size);
    c.call.sink.data = (struct rpc_data){reading->buf, at, size};
    c.call.sink.find_data = nfs4_find_read_data;
    int result = nfs4_ask(&c, reading->file);
    if (result)
        return result;
    uint32_t count = nfs4_get_read(&c.in, at_end);
    if (!count && !*at_end)
        xdr_fail(&c.in);
    c.nfs->options.health->read_bytes += count;
    return compound_decoded(&c) ?: (ssize_t)count;
}

static void read_piece(struct reading *reading, size_t at, size_t end)
{
    while (at < MIN(end, reading->end)) {
        bool at_end = false;
        ssize_t count = read_once(reading, at, end - at, &at_end);
        at += (size_t)MAX(count, 0);
        if ((count < 0 || at_end) && at <= reading->end) {
            reading->error = at < reading->end ? (int)MIN(count, 0) : 0;
            reading->end = at;
        }
    }
}

static void read_pieces(void *arg)
{
    struct reading *reading = arg;
    while (reading->claimed < reading->end) {
        size_t at = reading->claimed;
        reading->claimed = MIN(reading->end, at + reading->file->nfs->read_max);
        read_piece(reading, at, reading->claimed);
    }
}

ssize_t nfs4_read(struct fs *fs, struct fs_file *opaque, struct fs_buf *buf, uint64_t offset)
{
    struct nfs4_file *file = nfs4_file_of(opaque);
    if (!(file->open.access & FS_READ))
        return -EBADF;
    struct reading reading = {
        .file = file,
        .buf = buf,
        .offset = offset,
        .end = MIN(buf->size, FS_OFFSET_MAX - MIN(offset, FS_OFFSET_MAX)),
    };
    struct coro_group others = {0};
    for (size_t i = 1; i < READERS_MAX && i * file->nfs->read_max < reading.end; i++)
        coro_group_spawn(&others, read_pieces, &reading);
    read_pieces(&reading);
    coro_group_wait(&others, "the rest of a read");
    return reading.error ?: (ssize_t)reading.end;
}

/* --- Writing --- */

static ssize_t send_write(struct unstable_file *unstable, struct fs_buf *data, uint64_t offset,
                          bool stable, struct unstable_reply *out)
{
    struct nfs4_file *file = container_of(unstable, struct nfs4_file, unstable);
    struct compound c;
    begin_on(&c, file);
    nfs4_put_write(&c.request, offset, (uint32_t)data->size, stable);
    compound_mark_change(&c);
    c.call.payload = (struct rpc_data){data, 0, data->size};
    /*
     * So that a server which has revoked only the lock refuses. An unlock waits for writes, and for
     * nothing else, before it frees the stateid.
     */
    c.fenced = true;
    int result = nfs4_run_on(&c, file, NULL);
    if (result)
        return result;
    struct nfs4_write_reply reply;
    nfs4_get_write(&c.in, &reply);
    *out = (struct unstable_reply){.verifier = reply.verifier, .stable = reply.stable};
    return compound_decoded(&c) ?: (ssize_t)reply.size;
}

static int send_commit(struct unstable_file *unstable, uint64_t *verifier)
{
    struct compound c;
    begin_on(&c, container_of(unstable, struct nfs4_file, unstable));
    nfs4_put_commit(&c.request);
    c.cache = true; /* a server reports a failure to write only once */
    int result = compound_run(&c);
    if (result)
        return result;
    *verifier = nfs4_get_commit(&c.in);
    return compound_decoded(&c);
}

static struct unstable_file *revive(struct fs *fs, const struct unstable_writer *writer)
{
    struct nfs4 *nfs = nfs4_of(fs);
    struct nfs4_file *file = writer->tag < nfs->file_count ? nfs->files[writer->tag] : NULL;
    bool fits = file && !file->closed && !file->unstable.object &&
                fs_handle_equal(&file->open.handle, &writer->handle);
    return fits ? &file->unstable : NULL;
}

const struct unstable_ops nfs4_unstable_ops = {send_write, send_commit, revive};

ssize_t nfs4_write(struct fs *fs, struct fs_file *opaque, struct fs_buf *buf, uint64_t offset,
                   unsigned flags)
{
    struct nfs4_file *file = nfs4_file_of(opaque);
    if (!(file->open.access & FS_WRITE))
        return -EBADF;
    return unstable_write(&file->unstable, buf, offset, flags);
}

int nfs4_flush(struct fs *fs, struct fs_file *file)
{
    return unstable_flush(&nfs4_file_of(file)->unstable);
}

int nfs4_fsync(struct fs *fs, struct fs_file *file, unsigned flags)
{
    return nfs4_flush(fs, file) ?: nfs4_lost_a_lock(nfs4_file_of(file)) ? -EIO : 0;
}

int nfs4_syncfs(struct fs *fs)
{
    return unstable_syncfs(nfs4_of(fs)->keeper);
}

/* --- NFSv4.2. The keeper cannot repeat these changes, so each comes with its own COMMIT. --- */

static int check_change(const struct nfs4_file *file, uint64_t offset, uint64_t length)
{
    if (file->nfs->minor < 2)
        return -EOPNOTSUPP;
    if (!(file->open.access & FS_WRITE))
        return -EBADF;
    return offset > FS_OFFSET_MAX || length > FS_OFFSET_MAX - offset ? -EFBIG : 0;
}

int nfs4_fallocate(struct fs *fs, struct fs_file *opaque, int mode, uint64_t offset,
                   uint64_t length)
{
    struct nfs4_file *file = nfs4_file_of(opaque);
    struct unstable_object *held;
    if (mode && mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE))
        return -EOPNOTSUPP;
    int result = check_change(file, offset, length)
                     ?: unstable_hold(file->nfs->keeper, &file->open.handle, &held);
    if (result)
        return result;

    struct compound c;
    begin_on(&c, file);
    nfs4_put_space(&c.request, mode ? OP_DEALLOCATE : OP_ALLOCATE, offset, length);
    nfs4_put_commit(&c.request);
    c.cache = true;
    result = nfs4_change(&c, file);
    unstable_release(held);
    return result;
}

int64_t nfs4_seek(struct fs *fs, struct fs_file *opaque, uint64_t offset, int whence)
{
    struct nfs4_file *file = nfs4_file_of(opaque);
    if (file->nfs->minor < 2)
        return -EOPNOTSUPP;
    if (whence != SEEK_DATA && whence != SEEK_HOLE)
        return -EINVAL;
    if (offset >= FS_OFFSET_MAX)
        return -ENXIO;

    struct compound c;
    begin_on(&c, file);
    nfs4_put_seek(&c.request, offset, whence == SEEK_HOLE);
    int result = nfs4_ask(&c, file);
    if (result)
        return result;
    bool at_end;
    uint64_t found = nfs4_get_seek(&c.in, &at_end);
    return compound_decoded(&c) ?: at_end && whence == SEEK_DATA ? -ENXIO : (int64_t)found;
}

struct copying {
    struct nfs4_file *from, *to;
    uint64_t from_offset, to_offset, length;
};

static int64_t send_copy(const struct copying *copying, enum nfs4_op op, bool *lacking)
{
    struct nfs4_file *to = copying->to;
    if (*lacking)
        return -EOPNOTSUPP;
    struct compound c;
    compound_begin(&c, to->nfs, &to->open.cred, &copying->from->open.handle);
    nfs4_put_op(&c.request, OP_SAVEFH);
    nfs4_put_fh(&c.request, &to->open.handle);
    nfs4_put_copy(&c.request, op, copying->from_offset, copying->to_offset, copying->length);
    nfs4_put_commit(&c.request);
    c.cache = true;
    int result = nfs4_public(nfs4_run_on(&c, copying->from, to));
    /* CLONE is refused file system by file system, but is tried only where COPY is missing. */
    *lacking = c.status == NFS4ERR_NOTSUPP;
    if (result == -EXDEV || result == -EINVAL || result == -EACCES)
        return -EOPNOTSUPP;
    if (result || op == OP_CLONE)
        return result ?: (int64_t)copying->length;

    struct nfs4_write_reply reply;
    nfs4_get_op(&c.in, OP_SAVEFH);
    nfs4_get_op(&c.in, OP_PUTFH);
    nfs4_get_copy(&c.in, &reply);
    if (reply.size > copying->length)
        xdr_fail(&c.in);
    /* Its verifier changes when the server fails to write, as well as when it restarts. */
    if (nfs4_get_commit(&c.in) != reply.verifier && !reply.stable && !c.in.failed)
        return -EOPNOTSUPP;
    return compound_decoded(&c) ?: (int64_t)reply.size;
}

/* With both files held. A range that passes the end of the source is an error to the server. */
static int64_t copy_held(struct copying *copying)
{
    struct nfs4 *nfs = copying->to->nfs;
    const struct nfs4_open *from = &copying->from->open;
    struct fs_attr attr;
    int64_t result = nfs4_getattr(&nfs->fs, &from->cred, &from->handle, NULL, &attr);
    if (result || copying->from_offset >= attr.size)
        return result;
    copying->length = MIN(copying->length, attr.size - copying->from_offset);
    result = send_copy(copying, OP_COPY, &nfs->lacks_copy);
    return nfs->lacks_copy ? send_copy(copying, OP_CLONE, &nfs->lacks_clone) : result;
}

int64_t nfs4_copy(struct fs *fs, struct fs_file *from, uint64_t from_offset, struct fs_file *to,
                  uint64_t to_offset, uint64_t length)
{
    struct nfs4 *nfs = nfs4_of(fs);
    struct copying copying = {nfs4_file_of(from), nfs4_file_of(to), from_offset, to_offset,
                              MIN(length, COPY_MAX)};
    if (nfs->lacks_copy && nfs->lacks_clone)
        return -EOPNOTSUPP;
    if (!(copying.from->open.access & FS_READ))
        return -EBADF;
    int64_t result = check_change(copying.to, to_offset, copying.length);
    if (result || !length)
        return result;

    struct unstable_object *source, *target;
    result = unstable_hold(nfs->keeper, &copying.from->open.handle, &source);
    if (result)
        return result;
    result = unstable_hold(nfs->keeper, &copying.to->open.handle, &target);
    if (!result) {
        result = copy_held(&copying);
        unstable_release(target);
    }
    unstable_release(source);
    return result;
}
