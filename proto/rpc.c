#include "proto/rpc.h"

#include <errno.h>

#define LAST_FRAGMENT 0x80000000U

enum {
    RPC_VERSION = 2,
    MESSAGE_CALL = 0,
    MESSAGE_REPLY = 1,
    FLAVOR_NONE = 0,
    FLAVOR_SYS = 1,
    VERIFIER_MAX = 400,
    REPLY_ACCEPTED = 0,
    DENIED_FOR_AUTH = 1,
};

enum accept_status {
    ACCEPT_SUCCESS,
    ACCEPT_NO_PROGRAM,
    ACCEPT_NO_VERSION,
    ACCEPT_NO_PROCEDURE,
};

static void put_auth_sys(struct xdr_out *out, const struct fs_cred *cred, const char *machine)
{
    size_t name_size = strnlen(machine, RPC_MACHINE_NAME_MAX);
    uint32_t group_count = MIN(cred->group_count, FS_GROUPS_MAX);

    xdr_put_u32(out, FLAVOR_SYS);
    xdr_put_u32(out, (uint32_t)XDR_PADDED(name_size) + 4 * (5 + group_count));
    xdr_put_u32(out, 0); /* the stamp */
    xdr_put_opaque(out, machine, name_size);
    xdr_put_u32(out, cred->uid);
    xdr_put_u32(out, cred->gid);
    xdr_put_u32(out, group_count);
    for (uint32_t i = 0; i < group_count; i++)
        xdr_put_u32(out, cred->groups[i]);
}

static void put_auth_none(struct xdr_out *out)
{
    xdr_put_u32(out, FLAVOR_NONE);
    xdr_put_u32(out, 0);
}

void rpc_put_call(struct xdr_out *out, const struct rpc_header *header, size_t body_size)
{
    uint8_t *mark = xdr_reserve(out, 4);
    size_t before = xdr_out_size(out);

    xdr_put_u32(out, header->xid);
    xdr_put_u32(out, MESSAGE_CALL);
    xdr_put_u32(out, RPC_VERSION);
    xdr_put_u32(out, header->program);
    xdr_put_u32(out, header->version);
    xdr_put_u32(out, header->procedure);
    if (header->cred)
        put_auth_sys(out, header->cred, header->machine);
    else
        put_auth_none(out);
    put_auth_none(out);
    xdr_store_u32(mark, LAST_FRAGMENT | (uint32_t)(xdr_out_size(out) - before + body_size));
}

static int get_denial(struct xdr_in *in, uint32_t *auth_error)
{
    if (xdr_get_u32(in) != DENIED_FOR_AUTH)
        return -EPROTONOSUPPORT;
    *auth_error = xdr_get_u32(in);
    return -EACCES;
}

static int get_acceptance(struct xdr_in *in)
{
    size_t size;
    xdr_get_u32(in);
    xdr_get_opaque(in, VERIFIER_MAX, &size);
    switch (xdr_get_u32(in)) {
    case ACCEPT_SUCCESS:
        return 0;
    case ACCEPT_NO_PROGRAM:
    case ACCEPT_NO_VERSION:
        return -EPROTONOSUPPORT;
    case ACCEPT_NO_PROCEDURE:
        return -EOPNOTSUPP;
    default:
        return -EREMOTEIO;
    }
}

int rpc_get_reply(struct xdr_in *in, uint32_t *auth_error)
{
    xdr_get_u32(in); /* the xid */
    if (xdr_get_u32(in) != MESSAGE_REPLY)
        return -EBADMSG;
    int result =
        xdr_get_u32(in) == REPLY_ACCEPTED ? get_acceptance(in) : get_denial(in, auth_error);
    return in->failed ? -EBADMSG : result;
}

static void place_data(struct rpc_reader *reader, const uint8_t *bytes, size_t size)
{
    const struct rpc_data *data = &reader->sink->data;
    size = MIN(size, reader->data_size - reader->data_done);
    if (size)
        fs_buf_put(data->buf, data->offset + reader->data_done, bytes, size);
    reader->data_done += size;
}

/* Nothing is gathered after this, so the decoder cannot find data that was not placed. */
static void search_for_data(struct rpc_reader *reader)
{
    struct rpc_sink *sink = reader->sink;
    struct xdr_in in = xdr_in_over(sink->memory, sink->size);
    uint32_t auth_error;

    reader->searched = true;
    if (rpc_get_reply(&in, &auth_error) < 0 || !sink->find_data(&in))
        return;
    size_t size = xdr_get_u32(&in);
    if (in.failed || size > sink->data.size) {
        sink->damaged = true;
        return;
    }
    reader->data_size = size;
    sink->size -= xdr_left(&in);
    place_data(reader, in.at, xdr_left(&in));
}

/* Returns how many of the bytes fitted below `limit`. */
static size_t gather(uint8_t *memory, size_t *used, size_t limit, const uint8_t *bytes, size_t size)
{
    size = MIN(size, limit - *used);
    memcpy(memory + *used, bytes, size);
    *used += size;
    return size;
}

static void fill_sink(struct rpc_reader *reader, const uint8_t *bytes, size_t size)
{
    struct rpc_sink *sink = reader->sink;
    if (!sink->find_data) {
        sink->damaged |= gather(sink->memory, &sink->size, sink->room, bytes, size) < size;
        return;
    }
    size_t taken = 0;
    if (!reader->searched) {
        size_t limit = MIN(sink->room, RPC_DATA_HEAD);
        taken = gather(sink->memory, &sink->size, limit, bytes, size);
        if (sink->size == limit)
            search_for_data(reader);
    }
    place_data(reader, bytes + taken, size - taken);
}

static void begin_reply(struct rpc_reader *reader)
{
    reader->searched = false;
    reader->data_done = reader->data_size = 0;
    reader->sink = reader->begin(reader, xdr_load_u32(reader->xid));
    if (!reader->sink)
        return;
    reader->sink->size = 0;
    reader->sink->damaged = false;
    fill_sink(reader, reader->xid, sizeof(reader->xid));
}

static void end_reply(struct rpc_reader *reader)
{
    struct rpc_sink *sink = reader->sink;
    reader->record_size = 0;
    if (!sink)
        return;
    if (sink->find_data && !reader->searched)
        search_for_data(reader);
    sink->damaged |= reader->data_done < reader->data_size;
    reader->sink = NULL;
    reader->end(reader, sink);
}

static void advance(struct rpc_reader *reader, size_t size)
{
    reader->fragment_left -= size;
    if (reader->fragment_left)
        return;
    reader->mark_size = 0;
    if (reader->last_fragment)
        end_reply(reader);
}

static bool begin_fragment(struct rpc_reader *reader)
{
    uint32_t mark = xdr_load_u32(reader->mark);
    reader->last_fragment = mark & LAST_FRAGMENT;
    reader->fragment_left = mark & ~LAST_FRAGMENT;
    if (reader->fragment_left > RPC_RECORD_MAX - reader->record_size)
        return false;
    advance(reader, 0);
    return true;
}

static size_t take_body(struct rpc_reader *reader, const uint8_t *bytes, size_t size)
{
    size = MIN(size, reader->fragment_left);
    if (reader->record_size < sizeof(reader->xid)) {
        size = gather(reader->xid, &reader->record_size, sizeof(reader->xid), bytes, size);
        if (reader->record_size == sizeof(reader->xid))
            begin_reply(reader);
    } else {
        reader->record_size += size;
        if (reader->sink)
            fill_sink(reader, bytes, size);
    }
    advance(reader, size);
    return size;
}

bool rpc_reader_feed(struct rpc_reader *reader, const uint8_t *bytes, size_t size)
{
    for (size_t taken; size; bytes += taken, size -= taken) {
        if (reader->mark_size == sizeof(reader->mark)) {
            taken = take_body(reader, bytes, size);
            continue;
        }
        taken = gather(reader->mark, &reader->mark_size, sizeof(reader->mark), bytes, size);
        if (reader->mark_size == sizeof(reader->mark) && !begin_fragment(reader))
            return false;
    }
    return true;
}

struct rpc_data rpc_reader_next_data(const struct rpc_reader *reader)
{
    if (!reader->sink)
        return (struct rpc_data){0};
    return (struct rpc_data){
        .buf = reader->sink->data.buf,
        .offset = reader->sink->data.offset + reader->data_done,
        .size = MIN(reader->data_size - reader->data_done, reader->fragment_left),
    };
}

void rpc_reader_placed(struct rpc_reader *reader, size_t size)
{
    if (!size)
        return;
    reader->data_done += size;
    reader->record_size += size;
    advance(reader, size);
}
