#include "trace/capture/nfs.h"

#include "core/hash.h"
#include "proto/nfs4.h"
#include "trace/capture/nfs_shapes.h"
#include "trace/capture/shape.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* The two versions agree on these. Up to 31 they are errno values. */
static uint64_t error_of(uint32_t status)
{
    static const int errors[][2] = {
        {NFS4ERR_NAMETOOLONG, ENAMETOOLONG},
        {NFS4ERR_NOTEMPTY, ENOTEMPTY},
        {NFS4ERR_DQUOT, EDQUOT},
        {NFS4ERR_STALE, ESTALE},
        {NFS4ERR_NOTSUPP, EOPNOTSUPP},
        {NFS4ERR_DENIED, EAGAIN},
        {NFS4ERR_NOXATTR, ENODATA},
    };
    for (size_t i = 0; status > NFS4ERR_MLINK && i < ARRAY_LEN(errors); i++) {
        if ((uint32_t)errors[i][0] == status)
            return (uint64_t)errors[i][1];
    }
    return status <= NFS4ERR_MLINK || status > 10000 ? status : EREMOTEIO;
}

static const struct nfs_shape *shape_of(const struct nfs_exchange *exchange, unsigned op)
{
    if (exchange->version == 4 && op != TRACE_NULL)
        return &nfs4_shapes[op];
    const struct nfs_shape *shape = nfs3_shapes;
    while (shape->op != op)
        shape++;
    return shape;
}

static bool read_arguments(struct cursor *cursor, unsigned op, const struct trace_event *common,
                           struct nfs_exchange *exchange)
{
    struct trace_event *event = &exchange->events[exchange->count++];
    struct reading reading = {cursor, event, exchange->server};

    *event = *common;
    event->op = op;
    event->flags = TRACE_NO_RESULT;
    if (shape_read(&reading, shape_of(exchange, op)->arguments))
        return true;
    event->flags |= TRACE_CUT;
    return false;
}

bool nfs_read_call(struct cursor *cursor, uint32_t procedure, const struct trace_event *common,
                   struct nfs_exchange *exchange)
{
    if (procedure >= (exchange->version == 3 ? NFS3_PROCEDURES : NFS4_COMPOUND + 1))
        return false;
    if (exchange->version == 3 || procedure != NFS4_COMPOUND)
        return read_arguments(cursor, nfs3_shapes[procedure].op, common, exchange);

    xdr_skip_opaque(&cursor->in);
    xdr_get_u32(&cursor->in);
    for (uint32_t left = xdr_get_u32(&cursor->in); left; left--) {
        uint32_t op = xdr_get_u32(&cursor->in);
        if (op < TRACE_FIRST_OP || op > TRACE_LAST_NFS4 || exchange->count == NFS_OPS_MAX ||
            !read_arguments(cursor, op, common, exchange))
            return false;
    }
    return !cursor->in.failed;
}

static void fail_from(struct nfs_exchange *exchange, size_t index, uint64_t error)
{
    for (size_t i = index; i < exchange->count; i++) {
        exchange->events[i].flags &= ~(uint64_t)TRACE_NO_RESULT;
        exchange->events[i].flags |= i > index ? TRACE_NOT_RUN : 0;
        exchange->events[i].error = i > index ? 0 : error;
    }
}

void nfs_refuse(struct nfs_exchange *exchange, int error)
{
    fail_from(exchange, 0, (uint64_t)error);
}

/* A listing that is cut short still has a result, and its first entries. */
static bool read_results(struct cursor *cursor, struct nfs_exchange *exchange,
                         struct trace_event *event)
{
    const struct nfs_shape *shape = shape_of(exchange, event->op);
    struct reading reading = {cursor, event, exchange->server, shape->entry};
    bool whole = shape_read(&reading, shape->results);

    if (whole || reading.entries.message)
        event->flags &= ~(uint64_t)TRACE_NO_RESULT;
    if (reading.entries.message) {
        exchange->listing = event;
        exchange->entry_shape = shape->entry;
        exchange->entries = reading.entries;
    }
    return whole;
}

bool nfs_read_reply(struct cursor *cursor, struct nfs_exchange *exchange)
{
    struct xdr_in *in = &cursor->in;
    bool compound = exchange->version == 4 && exchange->count && exchange->events->op != TRACE_NULL;
    uint32_t overall = 0, count = 1;

    if (compound) {
        overall = xdr_get_u32(in);
        xdr_skip_opaque(in);
        count = xdr_get_u32(in);
    }
    for (size_t i = 0; i < exchange->count; i++) {
        struct trace_event *event = &exchange->events[i];
        uint32_t status = overall;
        if (i < count) {
            uint32_t op = compound ? xdr_get_u32(in) : event->op;
            status = event->op == TRACE_NULL ? 0 : xdr_get_u32(in);
            if (!status && op != event->op)
                xdr_fail(in);
        }
        if (in->failed || (!status && (i >= count || !read_results(cursor, exchange, event))))
            return false;
        if (status) {
            fail_from(exchange, i, error_of(status));
            break;
        }
    }
    return true;
}

static bool changes_handle(const struct trace_event *event)
{
    unsigned op = event->op;
    return op == TRACE_LOOKUP || op == TRACE_LOOKUPP || op == TRACE_CREATE ||
           op == TRACE_OPENATTR || op == TRACE_PUTROOTFH || op == TRACE_PUTPUBFH ||
           (op == TRACE_OPEN && event->name.length);
}

static bool leaves_object(const struct trace_event *event)
{
    return changes_handle(event) || event->op == TRACE_PUTFH || event->op == TRACE_RESTOREFH;
}

/* The next operation of this kind that got a result for the same object. */
static const struct trace_event *follower(const struct nfs_exchange *exchange, size_t index,
                                          unsigned op)
{
    for (size_t i = index + 1; i < exchange->count && !leaves_object(&exchange->events[i]); i++) {
        const struct trace_event *event = &exchange->events[i];
        if (event->op == op && !event->error && !(event->flags & (TRACE_NO_RESULT | TRACE_NOT_RUN)))
            return event;
    }
    return NULL;
}

/* Without a GETFH the client never learns the handle either, and its path stands in for it. */
static uint64_t handle_after(const struct nfs_exchange *exchange, size_t index)
{
    const struct trace_event *event = &exchange->events[index];
    const struct trace_event *told = follower(exchange, index, TRACE_GETFH);
    return told ? told->object
                : hash_stable(event->name.text, event->name.length,
                              event->object + exchange->server +
                                  (event->name.length ? 0 : event->op));
}

/* NFSv4's operations act on a current and a saved handle, which earlier ones have set. */
static void resolve_handles(struct nfs_exchange *exchange)
{
    uint64_t current = 0, saved = 0;

    for (size_t i = 0; i < exchange->count; i++) {
        struct trace_event *event = &exchange->events[i];
        unsigned op = event->op;

        if (op == TRACE_PUTFH)
            current = event->object;
        else if (op == TRACE_RESTOREFH)
            current = saved;
        else if (op == TRACE_SAVEFH)
            saved = current;
        else if (op == TRACE_PUTROOTFH || op == TRACE_PUTPUBFH)
            current = 0;
        bool from_saved = op == TRACE_RENAME || op == TRACE_COPY || op == TRACE_CLONE;
        event->object = from_saved ? saved : current;
        event->other = from_saved ? current : op == TRACE_LINK ? saved : 0;
        event->found = 0;
        if (changes_handle(event)) {
            current = handle_after(exchange, i);
            event->found = event->name.length && !event->error ? current : 0;
        }
    }
}

static int importance(const struct trace_event *event)
{
    enum trace_action action = trace_op_action(event->op);
    if (action == ACTION_NONE)
        return event->op == TRACE_SEQUENCE ? 0 : event->op == TRACE_PUTFH ? 1 : 2;
    return event->op == TRACE_GETATTR ? 3 : action == ACTION_GETATTR ? 4 : 5;
}

/* Whether a GETATTR after it describes its `found`, or else its `object`. */
static bool ends_on_own_object(const struct trace_event *event)
{
    return !event->other && event->op != TRACE_REMOVE && event->op != TRACE_LOOKUPP;
}

/* A request is sent for its most important operations, which take over the attributes. */
static void find_riders(struct nfs_exchange *exchange)
{
    int highest = 0;

    for (size_t i = 0; i < exchange->count; i++)
        highest = MAX(highest, importance(&exchange->events[i]));
    for (size_t i = 0; i < exchange->count; i++) {
        struct trace_event *event = &exchange->events[i];
        const struct trace_event *attributes = follower(exchange, i, TRACE_GETATTR);
        if (importance(event) < highest) {
            event->flags |= TRACE_RIDER;
        } else if (attributes && ends_on_own_object(event)) {
            event->flags |= attributes->flags & TRACE_HAS_SIZE;
            event->file_size = attributes->file_size;
            event->mode = attributes->mode & S_IFMT ? attributes->mode : event->mode;
        }
    }
}

/* Says in the terms of core/fs.h what NFS says in its own. */
static void translate(struct trace_event *event, char name[TRACE_NAME_MAX])
{
    static const char space[] = "user.";

    if (event->op == TRACE_DEALLOCATE) {
        event->detail = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    } else if (event->op == TRACE_SEEK) {
        event->detail = event->detail ? SEEK_HOLE : SEEK_DATA;
        if (event->detail == SEEK_DATA && (event->flags & TRACE_AT_END))
            event->error = ENXIO;
    } else if (event->op == TRACE_CLONE && !event->error) {
        event->count = event->size;
    } else if (event->op >= TRACE_GETXATTR && event->op <= TRACE_REMOVEXATTR &&
               event->name.length) {
        size_t length = MIN(event->name.length, TRACE_NAME_MAX - strlen(space));
        memcpy(mempcpy(name, space, strlen(space)), event->name.text, length);
        event->name = (struct trace_name){name, strlen(space) + length};
        if (event->op == TRACE_GETXATTR)
            event->size = FS_XATTR_MAX;
    }
}

static void report_entries(struct nfs_exchange *exchange, struct capture_sink *sink)
{
    const struct trace_event *listing = exchange->listing;

    while (xdr_get_bool(&exchange->entries.in)) {
        struct trace_event entry = {.op = TRACE_ENTRY,
                                    .start = listing->start,
                                    .latency = listing->latency,
                                    .client = listing->client,
                                    .object = listing->object};
        if (!shape_read(&(struct reading){&exchange->entries, &entry, exchange->server},
                        exchange->entry_shape))
            return;
        sink->event(sink, &entry);
    }
}

void nfs_report(struct nfs_exchange *exchange, struct capture_sink *sink)
{
    char name[TRACE_NAME_MAX];

    if (exchange->version == 4) {
        resolve_handles(exchange);
        find_riders(exchange);
    }
    if (exchange->listing)
        report_entries(exchange, sink);
    for (size_t i = 0; i < exchange->count; i++) {
        struct trace_event event = exchange->events[i];
        translate(&event, name);
        sink->event(sink, &event);
    }
}
