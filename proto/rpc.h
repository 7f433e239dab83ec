/* ONC RPC (RFC 5531) over a byte stream: call headers, reply headers and record marking. */
#pragma once

#include "core/fs.h"
#include "proto/xdr.h"

#define RPC_MACHINE_NAME_MAX 32
#define RPC_CALL_HEADER_MAX (64 + RPC_MACHINE_NAME_MAX + 4 * FS_GROUPS_MAX)
#define RPC_REPLY_HEADER_MAX 432
#define RPC_RECORD_MAX (4 * MIB)
/* How much of a reply that carries file data is gathered before the data is looked for. */
#define RPC_DATA_HEAD 640

enum rpc_auth_error {
    RPC_AUTH_BAD_CREDENTIAL = 1,
    RPC_AUTH_TOO_WEAK = 5,
};

struct rpc_header {
    uint32_t xid, program, version, procedure;
    const struct fs_cred *cred; /* NULL sends AUTH_NONE */
    const char *machine;
};

/* Writes the record mark and header of a call whose arguments take `body_size` bytes. */
void rpc_put_call(struct xdr_out *out, const struct rpc_header *header, size_t body_size);

/*
 * Steps to the results of a reply and returns 0, or gives -EPROTONOSUPPORT (no such program or
 * version), -EOPNOTSUPP (no such procedure), -EACCES (with *auth_error set), -EREMOTEIO (the server
 * failed, or did not understand) or -EBADMSG.
 */
int rpc_get_reply(struct xdr_in *in, uint32_t *auth_error);

/* A range of file data. Being offsets, it stays valid while the buffer's memory moves. */
struct rpc_data {
    struct fs_buf *buf;
    size_t offset, size;
};

/* Where one reply goes. */
struct rpc_sink {
    uint8_t *memory;
    size_t room; /* RPC_REPLY_HEADER_MAX more than the results; with `data`, RPC_DATA_HEAD */

    /*
     * For a reply that ends in file data. `find_data` is given the first results, and steps to the
     * length of the data or returns false if there is none. The decoder later finds that length as
     * the last word of the results, and can trust it.
     */
    struct rpc_data data;
    bool (*find_data)(struct xdr_in *results);

    /* Out. */
    size_t size;
    bool damaged; /* too long for its room, or its data was cut short */
};

/* Cuts a stream into replies. Zeroed, with the two functions set, is the start of a stream. */
struct rpc_reader {
    /* NULL discards the reply. */
    struct rpc_sink *(*begin)(struct rpc_reader *reader, uint32_t xid);
    void (*end)(struct rpc_reader *reader, struct rpc_sink *sink);

    struct rpc_sink *sink; /* the owner may set it to NULL, to discard the rest */
    uint8_t mark[4], xid[4];
    size_t mark_size, fragment_left, record_size;
    bool last_fragment;
    bool searched; /* for this reply's data */
    size_t data_done, data_size;
};

/* Returns false if the stream is not RPC, and so cannot go on. */
bool rpc_reader_feed(struct rpc_reader *reader, const uint8_t *bytes, size_t size);

/*
 * The file data that comes next in the stream, if any. The owner may put some of it there itself,
 * and then calls rpc_reader_placed.
 */
struct rpc_data rpc_reader_next_data(const struct rpc_reader *reader);
void rpc_reader_placed(struct rpc_reader *reader, size_t size);
