/* RPC records and NFSv4 results: refused, or decoded into what callers rely on. */
#include "proto/nfs4_reply.h"
#include "proto/rpc.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

/* --- Streams: however the bytes arrive, the same replies must come out. --- */

enum {
    DATA_OFFSET = 3,
    DATA_SIZE = 900,
};

struct receiver {
    struct rpc_reader reader;
    struct rpc_sink sink;
    struct iovec iov[2];
    struct fs_buf buf;
    uint64_t digest;
};

static void digest(struct receiver *receiver, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        receiver->digest = (receiver->digest + bytes[i] + 1) * 0x100000001b3;
}

static struct rpc_sink *begin(struct rpc_reader *reader, uint32_t xid)
{
    struct receiver *receiver = container_of(reader, struct receiver, reader);
    receiver->sink.find_data = xid & 1 ? NULL : nfs4_find_read_data;
    return xid & 2 ? NULL : &receiver->sink;
}

/* As the back end reads a reply to READ. The length that it finds must be what was placed. */
static void check_read(const struct receiver *receiver, struct xdr_in *in)
{
    struct nfs4_sequence_reply sequence;
    uint32_t ops;
    bool at_end;
    nfs4_get_compound(in, &ops);
    if (nfs4_get_sequence(in, &sequence) != NFS4_OK)
        return;
    nfs4_get_op(in, OP_PUTFH);
    uint32_t size = nfs4_get_read(in, &at_end);
    assert(in->failed || (size <= DATA_SIZE && size == receiver->reader.data_done));
}

static void end(struct rpc_reader *reader, struct rpc_sink *sink)
{
    struct receiver *receiver = container_of(reader, struct receiver, reader);
    struct xdr_in in = xdr_in_over(sink->memory, sink->size);
    uint8_t data[DATA_SIZE];
    uint32_t auth_error;

    assert(sink->size <= sink->room);
    fs_buf_get(&receiver->buf, DATA_OFFSET, data, reader->data_done);
    digest(receiver, data, reader->data_done);
    digest(receiver, sink->memory, sink->size);
    receiver->digest += sink->damaged;
    if (!sink->damaged && !rpc_get_reply(&in, &auth_error) && sink->find_data)
        check_read(receiver, &in);
}

static uint64_t receive(const uint8_t *bytes, size_t size, size_t piece, bool place)
{
    /* Separate allocations, so that the sanitizer sees each overrun. */
    AUTO_FREE uint8_t *memory = malloc(RPC_DATA_HEAD);
    AUTO_FREE uint8_t *first = malloc(100 + DATA_OFFSET);
    AUTO_FREE uint8_t *second = malloc(DATA_SIZE - 100);
    struct receiver receiver = {
        .reader = {.begin = begin, .end = end},
        .sink = {memory, RPC_DATA_HEAD, {&receiver.buf, DATA_OFFSET, DATA_SIZE}},
        .iov = {{first, 100 + DATA_OFFSET}, {second, DATA_SIZE - 100}},
        .buf = {receiver.iov, 2, .size = DATA_OFFSET + DATA_SIZE},
    };
    for (size_t taken; size; bytes += taken, size -= taken) {
        struct rpc_data next = rpc_reader_next_data(&receiver.reader);
        taken = MIN(piece, size);
        if (place && next.size) {
            taken = MIN(taken, next.size);
            fs_buf_put(next.buf, next.offset, bytes, taken);
            rpc_reader_placed(&receiver.reader, taken);
        } else if (!rpc_reader_feed(&receiver.reader, bytes, taken)) {
            return ~receiver.digest;
        }
    }
    return receiver.digest;
}

static void fuzz_stream(const uint8_t *bytes, size_t size, size_t piece)
{
    assert(receive(bytes, size, SIZE_MAX, false) == receive(bytes, size, piece, true));
}

/* The input follows a good start of a reply to READ, in two fragments. */
static void fuzz_read_data(struct fuzz_input *input, size_t piece)
{
    static const uint32_t start[] = {
        0, 1, 0, 0, 0, 0, NFS4_OK, 0, 3, OP_SEQUENCE, [20] = OP_PUTFH, NFS4_OK, OP_READ, NFS4_OK, 0,
    };
    uint8_t stream[4096];
    uint32_t stated = (uint32_t)fuzz_number(input, 2) % 1024;
    size_t size = fuzz_number(input, 2) % 256 * 4;
    size_t rest = MIN(input->size, 1024);
    struct xdr_out out = xdr_out_over(stream, sizeof(stream));

    xdr_put_u32(&out, (uint32_t)(sizeof(start) + 4 + size));
    for (size_t i = 0; i < ARRAY_LEN(start); i++)
        xdr_put_u32(&out, start[i]);
    xdr_put_u32(&out, stated);
    for (uint32_t i = 0; i < size / 4; i++)
        xdr_put_u32(&out, i * 0x9e3779b9);
    xdr_put_u32(&out, 0x80000000 | (uint32_t)rest);
    xdr_put_fixed(&out, input->data, rest);
    fuzz_stream(stream, xdr_out_size(&out), piece);
}

/* --- Results --- */

static uint32_t id_of(struct nfs4_id_source *source, const char *name, size_t size, bool group)
{
    assert(size && !memchr(name, '@', size));
    return 0;
}

static struct nfs4_id_source ids = {id_of};

static void check_attrs(const struct nfs4_attrs *attrs)
{
    const struct fs_attr *attr = &attrs->entry.attr;
    assert(attrs->entry.handle.size <= NFS4_HANDLE_MAX && attrs->space.name_max <= FS_NAME_MAX);
    assert(!(attr->mode & ~(S_IFMT | ALLPERMS)) && attr->size <= FS_OFFSET_MAX);
    assert(attr->uid != UINT32_MAX && attr->gid != UINT32_MAX);
    assert((uint64_t)MAX(attr->atime.tv_nsec, MAX(attr->mtime.tv_nsec, attr->ctime.tv_nsec)) <
           SECOND);
    assert(!nfs4_attrs_usable(attrs) || (attr->mode & S_IFMT));
}

static void fuzz_listing(struct xdr_in *in)
{
    struct nfs4_dirent dirent;
    bool at_end;
    nfs4_get_readdir(in);
    while (nfs4_get_dirent(in, &ids, &dirent, &at_end)) {
        assert(dirent.cookie > 2);
        assert(!dirent.name[0] || !fs_check_name(dirent.name, strlen(dirent.name)));
        check_attrs(&dirent.attrs);
    }
    assert(!at_end || !in->failed);
}

static void fuzz_xattr_list(struct xdr_in *in)
{
    AUTO_FREE char *names = malloc(40);
    struct nfs4_xattr_list list = {.names = names, .room = 40};
    nfs4_get_listxattrs(in, &list);
    assert(!list.size || list.size > list.room || !names[list.size - 1]);
}

static void fuzz_object(struct xdr_in *in, uint32_t op)
{
    char target[FS_TARGET_MAX + 1];
    struct nfs4_attrs attrs;
    size_t size;

    if (op == OP_GETATTR) {
        nfs4_get_getattr(in, &ids, &attrs);
        check_attrs(&attrs);
    } else if (op == OP_GETFH) {
        nfs4_get_fh(in, &attrs.entry.handle);
        assert(in->failed || attrs.entry.handle.size);
    } else if (op == OP_READLINK) {
        size = nfs4_get_readlink(in, target);
        assert(size == strlen(target));
    } else if (op == OP_GETXATTR) {
        const uint8_t *value = nfs4_get_getxattr(in, &size);
        assert(!size || value + size <= in->end);
    } else if (op == OP_READDIR) {
        fuzz_listing(in);
    } else if (op == OP_LISTXATTRS) {
        fuzz_xattr_list(in);
    } else if (op == OP_ACCESS) {
        nfs4_get_access(in);
    } else if (op == OP_SETATTR) {
        nfs4_get_setattr(in);
    } else if (op == OP_CREATE) {
        nfs4_get_create(in);
    } else if (op == OP_LINK || op == OP_REMOVE) {
        nfs4_get_name_change(in, op);
    }
}

static void fuzz_file(struct xdr_in *in, uint32_t op)
{
    struct nfs4_stateid id;
    struct nfs4_write_reply written;
    struct fs_lock lock;
    bool at_end;

    if (op == OP_OPEN) {
        nfs4_get_open(in, &id);
    } else if (op == OP_LOCK) {
        nfs4_get_lock(in, &id);
    } else if (op == OP_LOCKT) {
        nfs4_get_conflict(in, &lock);
        assert(lock.start <= lock.end && lock.end <= FS_OFFSET_MAX);
    } else if (op == OP_WRITE) {
        nfs4_get_write(in, &written);
    } else if (op == OP_COPY) {
        nfs4_get_copy(in, &written);
    } else if (op == OP_COMMIT) {
        nfs4_get_commit(in);
    } else if (op == OP_SEEK) {
        assert(nfs4_get_seek(in, &at_end) <= FS_OFFSET_MAX);
    }
}

static void fuzz_session(struct xdr_in *in, uint32_t op)
{
    struct nfs4_client_reply client;
    struct nfs4_sequence_reply sequence;
    struct nfs4_channel channel;

    if (op == OP_EXCHANGE_ID) {
        nfs4_get_exchange_id(in, &client);
    } else if (op == OP_CREATE_SESSION) {
        nfs4_get_create_session(in, &sequence.session, &channel);
    } else if (op == OP_SEQUENCE) {
        uint32_t status = nfs4_get_sequence(in, &sequence);
        assert(!nfs4_errno(status) == !status && nfs4_errno(status) != -EINTR);
    } else if (op == OP_TEST_STATEID) {
        nfs4_get_test_stateid(in);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fuzz_input input = {data, size};
    struct xdr_in in = xdr_in_over(data, size), start = in;
    uint32_t op = xdr_get_u32(&start);

    if (op && op <= OP_REMOVEXATTR) {
        fuzz_object(&in, op);
        fuzz_file(&in, op);
        fuzz_session(&in, op);
        assert(in.at <= in.end);
        return 0;
    }
    size_t piece = fuzz_number(&input, 1) + 1;
    if (fuzz_number(&input, 1) & 1)
        fuzz_read_data(&input, piece);
    else
        fuzz_stream(input.data, input.size, piece);
    return 0;
}
