/* The numbers and small types of NFSv4.1 (RFC 8881), 4.2 (RFC 7862) and its xattrs (RFC 8276). */
#pragma once

#include "core/fs.h"

#define NFS4_PORT 2049
#define NFS4_PROGRAM 100003
#define NFS4_VERSION 4
#define NFS4_COMPOUND 1
#define NFS4_HANDLE_MAX 128

enum nfs4_op {
    OP_ACCESS = 3,
    OP_CLOSE = 4,
    OP_COMMIT = 5,
    OP_CREATE = 6,
    OP_GETATTR = 9,
    OP_GETFH = 10,
    OP_LINK = 11,
    OP_LOCK = 12,
    OP_LOCKT = 13,
    OP_LOCKU = 14,
    OP_LOOKUP = 15,
    OP_LOOKUPP = 16,
    OP_NVERIFY = 17,
    OP_OPEN = 18,
    OP_OPEN_DOWNGRADE = 21,
    OP_PUTFH = 22,
    OP_PUTROOTFH = 24,
    OP_READ = 25,
    OP_READDIR = 26,
    OP_READLINK = 27,
    OP_REMOVE = 28,
    OP_RENAME = 29,
    OP_RESTOREFH = 31,
    OP_SAVEFH = 32,
    OP_SETATTR = 34,
    OP_VERIFY = 37,
    OP_WRITE = 38,
    OP_EXCHANGE_ID = 42,
    OP_CREATE_SESSION = 43,
    OP_DESTROY_SESSION = 44,
    OP_FREE_STATEID = 45,
    OP_SEQUENCE = 53,
    OP_TEST_STATEID = 55,
    OP_DESTROY_CLIENTID = 57,
    OP_RECLAIM_COMPLETE = 58,
    OP_ALLOCATE = 59,
    OP_COPY = 60,
    OP_DEALLOCATE = 62,
    OP_SEEK = 69,
    OP_CLONE = 71,
    OP_GETXATTR = 72,
    OP_SETXATTR = 73,
    OP_LISTXATTRS = 74,
    OP_REMOVEXATTR = 75,
};

enum nfs4_status {
    NFS4_OK = 0,
    NFS4ERR_PERM = 1,
    NFS4ERR_NOENT = 2,
    NFS4ERR_NXIO = 6,
    NFS4ERR_ACCESS = 13,
    NFS4ERR_EXIST = 17,
    NFS4ERR_XDEV = 18,
    NFS4ERR_NOTDIR = 20,
    NFS4ERR_ISDIR = 21,
    NFS4ERR_INVAL = 22,
    NFS4ERR_FBIG = 27,
    NFS4ERR_NOSPC = 28,
    NFS4ERR_ROFS = 30,
    NFS4ERR_MLINK = 31,
    NFS4ERR_NAMETOOLONG = 63,
    NFS4ERR_NOTEMPTY = 66,
    NFS4ERR_DQUOT = 69,
    NFS4ERR_STALE = 70,
    NFS4ERR_BADHANDLE = 10001,
    NFS4ERR_BAD_COOKIE = 10003,
    NFS4ERR_NOTSUPP = 10004,
    NFS4ERR_BADTYPE = 10007,
    NFS4ERR_DELAY = 10008,
    NFS4ERR_SAME = 10009,
    NFS4ERR_DENIED = 10010,
    NFS4ERR_EXPIRED = 10011,
    NFS4ERR_LOCKED = 10012,
    NFS4ERR_GRACE = 10013,
    NFS4ERR_FHEXPIRED = 10014,
    NFS4ERR_SHARE_DENIED = 10015,
    NFS4ERR_WRONGSEC = 10016,
    NFS4ERR_MOVED = 10019,
    NFS4ERR_MINOR_VERS_MISMATCH = 10021,
    NFS4ERR_STALE_CLIENTID = 10022,
    NFS4ERR_STALE_STATEID = 10023,
    NFS4ERR_BAD_STATEID = 10025,
    NFS4ERR_NOT_SAME = 10027,
    NFS4ERR_LOCK_RANGE = 10028,
    NFS4ERR_SYMLINK = 10029,
    NFS4ERR_ATTRNOTSUPP = 10032,
    NFS4ERR_NO_GRACE = 10033,
    NFS4ERR_OPENMODE = 10038,
    NFS4ERR_BADOWNER = 10039,
    NFS4ERR_BADCHAR = 10040,
    NFS4ERR_BADNAME = 10041,
    NFS4ERR_BAD_RANGE = 10042,
    NFS4ERR_LOCK_NOTSUPP = 10043,
    NFS4ERR_OP_ILLEGAL = 10044,
    NFS4ERR_DEADLOCK = 10045,
    NFS4ERR_FILE_OPEN = 10046,
    NFS4ERR_ADMIN_REVOKED = 10047,
    NFS4ERR_BADSESSION = 10052,
    NFS4ERR_SEQ_MISORDERED = 10063,
    NFS4ERR_REQ_TOO_BIG = 10065,
    NFS4ERR_REP_TOO_BIG = 10066,
    NFS4ERR_REP_TOO_BIG_TO_CACHE = 10067,
    NFS4ERR_RETRY_UNCACHED_REP = 10068,
    NFS4ERR_TOO_MANY_OPS = 10070,
    NFS4ERR_WRONG_TYPE = 10083,
    NFS4ERR_UNION_NOTSUPP = 10090,
    NFS4ERR_OFFLOAD_NO_REQS = 10094,
    NFS4ERR_NOXATTR = 10095,
    NFS4ERR_XATTR2BIG = 10096,
};

enum nfs4_attribute {
    ATTR_SUPPORTED = 0,
    ATTR_TYPE = 1,
    ATTR_FH_EXPIRE_TYPE = 2,
    ATTR_CHANGE = 3,
    ATTR_SIZE = 4,
    ATTR_FSID = 8,
    ATTR_LEASE_TIME = 10,
    ATTR_RDATTR_ERROR = 11,
    ATTR_FILEHANDLE = 19,
    ATTR_FILEID = 20,
    ATTR_FILES_FREE = 22,
    ATTR_FILES_TOTAL = 23,
    ATTR_MAXNAME = 29,
    ATTR_MAXREAD = 30,
    ATTR_MAXWRITE = 31,
    ATTR_MODE = 33,
    ATTR_NUMLINKS = 35,
    ATTR_OWNER = 36,
    ATTR_OWNER_GROUP = 37,
    ATTR_RAWDEV = 41,
    ATTR_SPACE_AVAIL = 42,
    ATTR_SPACE_FREE = 43,
    ATTR_SPACE_TOTAL = 44,
    ATTR_SPACE_USED = 45,
    ATTR_TIME_ACCESS = 47,
    ATTR_TIME_ACCESS_SET = 48,
    ATTR_TIME_METADATA = 52,
    ATTR_TIME_MODIFY = 53,
    ATTR_TIME_MODIFY_SET = 54,
    ATTR_MOUNTED_ON_FILEID = 55,
};

/* Sets of attributes. None that this client uses is numbered above 63. */
#define ATTR_BIT(name) ((uint64_t)1 << ATTR_##name)
#define NFS4_STAT_ATTRS                                                                            \
    (ATTR_BIT(TYPE) | ATTR_BIT(CHANGE) | ATTR_BIT(SIZE) | ATTR_BIT(FSID) | ATTR_BIT(FILEID) |      \
     ATTR_BIT(MODE) | ATTR_BIT(NUMLINKS) | ATTR_BIT(OWNER) | ATTR_BIT(OWNER_GROUP) |               \
     ATTR_BIT(RAWDEV) | ATTR_BIT(SPACE_USED) | ATTR_BIT(TIME_ACCESS) | ATTR_BIT(TIME_METADATA) |   \
     ATTR_BIT(TIME_MODIFY))
#define NFS4_SPACE_ATTRS                                                                           \
    (ATTR_BIT(FILES_FREE) | ATTR_BIT(FILES_TOTAL) | ATTR_BIT(MAXNAME) | ATTR_BIT(SPACE_AVAIL) |    \
     ATTR_BIT(SPACE_FREE) | ATTR_BIT(SPACE_TOTAL))
#define NFS4_SERVER_ATTRS                                                                          \
    (ATTR_BIT(SUPPORTED) | ATTR_BIT(FH_EXPIRE_TYPE) | ATTR_BIT(LEASE_TIME) | ATTR_BIT(MAXREAD) |   \
     ATTR_BIT(MAXWRITE))

enum nfs4_type {
    NF4REG = 1,
    NF4DIR,
    NF4BLK,
    NF4CHR,
    NF4LNK,
    NF4SOCK,
    NF4FIFO,
};

enum nfs4_lock_type {
    NFS4_READ_LOCK = 1,
    NFS4_WRITE_LOCK,
    NFS4_READ_LOCK_WAITING,
};

enum nfs4_stability {
    NFS4_UNSTABLE = 0,
    NFS4_FILE_SYNC = 2,
};

enum nfs4_sequence_flag {
    NFS4_ALL_STATE_EXPIRED = 0x8,
    NFS4_SOME_STATE_EXPIRED = 0x10,
    NFS4_STATE_REVOKED = 0x20,
};

#define NFS4_ACCESS_READ 1
#define NFS4_ACCESS_EXTEND 8

/* Always sent with a sequence number of 0, which means the latest. Zeroed, it is "anonymous". */
struct nfs4_stateid {
    uint8_t bytes[12];
};

struct nfs4_sessionid {
    uint8_t bytes[16];
};

struct nfs4_channel {
    uint32_t request_max, reply_max, cached_max;
    uint32_t ops_max, slots;
};

/* The name under which opens or locks are held. */
struct nfs4_owner {
    uint64_t client, number;
};
