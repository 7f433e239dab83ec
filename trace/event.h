/* One record of a trace, whether it was recorded or imported. docs/traces.md has the format. */
#pragma once

#include "core/util.h"

#define TRACE_NAME_MAX 255
#define TRACE_IO_MAX (16 * MIB) /* of one read or write */
#define TRACE_CLIENTS_MAX 65536
#define TRACE_TIME_MAX ((uint64_t)1 << 62)

/* These numbers are stored. From 3 to 75 they are NFSv4's, and only some have a constant here. */
enum trace_op {
    TRACE_ENTRY = 0,   /* a name that a listing showed */
    TRACE_CLIENT = 1,  /* `name` is its address and `name2` its host name */
    TRACE_DROPPED = 2, /* `count` records are missing here */

    TRACE_FIRST_OP = 3,
    TRACE_ACCESS = 3,
    TRACE_CLOSE = 4,
    TRACE_COMMIT = 5,
    TRACE_CREATE = 6,
    TRACE_GETATTR = 9,
    TRACE_GETFH = 10,
    TRACE_LINK = 11,
    TRACE_LOCK = 12,
    TRACE_LOCKT = 13,
    TRACE_LOCKU = 14,
    TRACE_LOOKUP = 15,
    TRACE_LOOKUPP = 16,
    TRACE_OPEN = 18,
    TRACE_OPENATTR = 19,
    TRACE_PUTFH = 22,
    TRACE_PUTPUBFH = 23,
    TRACE_PUTROOTFH = 24,
    TRACE_READ = 25,
    TRACE_READDIR = 26,
    TRACE_READLINK = 27,
    TRACE_REMOVE = 28,
    TRACE_RENAME = 29,
    TRACE_RESTOREFH = 31,
    TRACE_SAVEFH = 32,
    TRACE_SETATTR = 34,
    TRACE_WRITE = 38,
    TRACE_SEQUENCE = 53,
    TRACE_COPY = 60,
    TRACE_DEALLOCATE = 62,
    TRACE_SEEK = 69,
    TRACE_CLONE = 71,
    TRACE_GETXATTR = 72,
    TRACE_SETXATTR = 73,
    TRACE_LISTXATTRS = 74,
    TRACE_REMOVEXATTR = 75,
    TRACE_LAST_NFS4 = 75,

    TRACE_NULL = 96,
    TRACE_MKDIR,
    TRACE_SYMLINK,
    TRACE_MKNOD,
    TRACE_RMDIR,
    TRACE_READDIRPLUS,
    TRACE_FSSTAT,
    TRACE_FSINFO,
    TRACE_PATHCONF,
    TRACE_FLUSH,
    TRACE_FSYNC,
    TRACE_SYNCFS,
    TRACE_FALLOCATE,
    TRACE_OPENDIR,
    TRACE_CLOSEDIR,
    TRACE_FSYNCDIR,
    TRACE_OPS,
};

/* What an operation does, whatever its protocol calls it. */
enum trace_action {
    ACTION_NONE, /* the protocol's own business */
    ACTION_LOOKUP,
    ACTION_GETATTR,
    ACTION_SETATTR,
    ACTION_READLINK,
    ACTION_STATFS,
    ACTION_MAKE,
    ACTION_LINK,
    ACTION_REMOVE,
    ACTION_RENAME,
    ACTION_OPEN,
    ACTION_CLOSE,
    ACTION_READ,
    ACTION_WRITE,
    ACTION_FLUSH,
    ACTION_FSYNC,
    ACTION_SYNCFS,
    ACTION_FALLOCATE,
    ACTION_SEEK,
    ACTION_COPY,
    ACTION_OPENDIR,
    ACTION_READDIR,
    ACTION_FSYNCDIR,
    ACTION_LOCK,
    ACTION_TEST_LOCK,
    ACTION_GETXATTR,
    ACTION_SETXATTR,
    ACTION_LISTXATTR,
    ACTION_REMOVEXATTR,
};

enum trace_flag {
    TRACE_FOR_READ = 1 << 0, /* an open's access, or a lock's type: neither unlocks */
    TRACE_FOR_WRITE = 1 << 1,
    TRACE_HAS_SIZE = 1 << 2,    /* `file_size` is known */
    TRACE_AT_END = 1 << 3,      /* a read or listing reached the end */
    TRACE_STABLE = 1 << 4,      /* a write */
    TRACE_RIDER = 1 << 5,       /* went in an NFSv4 request for the sake of another operation */
    TRACE_MAY_CREATE = 1 << 6,  /* opens the name, and makes the file if there is none */
    TRACE_MUST_CREATE = 1 << 7, /* fails if the name is taken */
    TRACE_NO_RESULT = 1 << 8,   /* the capture lacks the reply */
    TRACE_NOT_RUN = 1 << 9,     /* an earlier operation of its request failed */
    TRACE_CUT = 1 << 10,        /* the capture lacks part of the arguments */
};

/* Not ended by a NUL. */
struct trace_name {
    const char *text;
    size_t length;
};

enum {
    TRACE_FIELDS = 19
};

/* An id stands for a handle, an open file or a lock owner. 0 is none. */
struct trace_event {
    unsigned op;
    union {
        uint64_t fields[TRACE_FIELDS];
        struct {
            uint64_t start, latency;  /* nanoseconds; `start` is from the start of the trace */
            uint64_t offset;          /* also a new size, or a listing's cookie */
            uint64_t size, count;     /* asked for, and done */
            uint64_t object;          /* id: what it acts on, or the directory of `name` */
            uint64_t file;            /* id */
            uint64_t found;           /* id: what `name` turned out to be */
            uint64_t flags;           /* enum trace_flag */
            uint64_t error;           /* an errno, or above 10000 an NFS status that has none */
            uint64_t file_size, mode; /* afterwards, of `found` if there is one, else `object` */
            uint64_t other;  /* id: a rename's or copy's destination, or the file that is linked */
            uint64_t detail; /* enum fs_set, or the mode or flags of the like system call */
            uint64_t client, uid, gid;
            uint64_t owner;     /* id */
            uint64_t to_offset; /* of a copy */
        };
    };
    struct trace_name name, name2;
};

/* Bits by field number. */
#define TRACE_ID_FIELDS (1U << 5 | 1U << 6 | 1U << 7 | 1U << 12 | 1U << 17)

/* NULL for a number that is not an operation. */
const char *trace_op_name(unsigned op);
enum trace_action trace_op_action(unsigned op);

/* "ok", "ENOENT" or "NFS error 10008". */
struct trace_result_text {
    char text[32];
};
struct trace_result_text trace_result_text(uint64_t error);

/* The bytes that a read or write moved, or, where the result is unknown, was to move. */
uint64_t trace_bytes_moved(const struct trace_event *event);

bool trace_name_is(struct trace_name name, const char *text);
bool trace_name_starts(struct trace_name name, const char *prefix);
