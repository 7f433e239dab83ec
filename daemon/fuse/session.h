/*
 * Serves FUSE requests from a file system, for any front end. One session lasts as long as its
 * share, through any number of mounts. Everything here runs on the share's thread.
 */
#pragma once

#include "core/error.h"
#include "core/fs.h"
#include "core/histogram.h"
#include "core/stopwatch.h"
#include "core/vault.h"
#include "daemon/fuse/throttle.h"
#include "proto/fuse.h"

#define SESSION_DEFAULT_MAX_INODES (16U << 20)
#define SESSION_DEFAULT_MAX_OPEN_FILES 65536U

/* What a front end may have in progress at once. It leaves further requests where they are. */
#define SESSION_REQUESTS_MAX 1024U
#define SESSION_REQUEST_BYTES_MAX (64 * MIB)

/* How much the guest may cache. */
enum guest_cache {
    GUEST_CACHE_AUTO,
    GUEST_CACHE_ALWAYS,
    GUEST_CACHE_NEVER,
};

struct session_options {
    const char *name; /* for log lines */
    enum guest_cache cache;
    uint64_t attr_timeout;     /* for attributes and names */
    uint64_t negative_timeout; /* for names that were not found */
    uint32_t max_inodes, max_open_files;
    bool local_locks;              /* leave locks to the guest's kernel */
    bool local_flock, local_fcntl; /* or only one kind */
    const char *needs_locks; /* a launcher's flag that asks for locks at the source, or NULL */
    bool no_xattrs;
    struct rate_limits limits;
};

struct session;

enum stage {
    STAGE_UNTOUCHED,
    STAGE_BEGUN, /* the source may have done it */
    STAGE_DONE,
};

/*
 * How far a request has come. It starts zeroed. A front end that serves a request again, after the
 * process has died or the guest has moved, passes it as it was left: it then takes effect once.
 */
struct progress {
    uint64_t value;  /* an open's file handle; an append's offset; what an exchange moves; the
                        error of a flush or fsync */
    uint32_t stage;  /* enum stage */
    uint32_t chance; /* of an open: whether it is the guest's first or second; 0 until known */
};

struct request {
    /* Set by the front end. The session narrows the buffers as it goes. */
    struct fs_buf *in;
    struct fs_buf *out;        /* the room after the reply's header */
    unsigned queue_size;       /* how many requests the guest can have outstanding on this path */
    struct progress *progress; /* may be NULL */
    void (*waits_for_lock)(struct request *request); /* likewise; does not yield */

    bool put_off; /* out: there is no reply yet, and it is to be served again after the pause */
    uint64_t timed_until; /* out: 0, or the front end adds the time from then as its completion */

    /* The session's. */
    struct session *session;
    struct list link;
    struct coro *coro;
    uint64_t started;
    bool interrupted;
    struct node *node;      /* held while the request runs */
    struct open_file *file; /* likewise */
    struct fs_cred cred;
    struct fuse_message message;
};

/* The front end adds its part. */
struct session_costs {
    struct stage_times stages;
    uint64_t kicks, interrupts;
};

struct session_counters {
    struct session_costs costs;
    uint64_t requests, errors;
    uint64_t read_bytes, write_bytes;
    uint64_t latency_p50,
        latency_p99; /* from taking a request to its reply, waits for locks aside */
    const struct histogram *latency;
    uint32_t inodes, open_files, locks;
    bool mounted;
};

/* A request in progress. The strings last until the callback returns. */
struct request_report {
    const char *operation, *path, *waiting_for;
    uint64_t inode, age;
    bool for_lock; /* a wait that may be long with nothing wrong */
};

/* Until it has a file system, a mount waits. `vault` may be NULL. */
struct session *session_new(const struct session_options *options, struct vault *vault);

/* A mount that finds no file system calls `summon` first, and fails if that does. */
void session_on_demand(struct session *session, YIELDS int (*summon)(void *arg), void *arg);

/* The vault holds a session: until the next session_attach goes on from it, requests wait. */
void session_expect_records(struct session *session);

/* `fs` outlives its use here. After a failure, it may be called again. */
YIELDS int session_attach(struct session *session, struct fs *fs, struct error *error);

/*
 * Serves one request, in a coroutine of its own. Fills the reply's header, whose `len` is 0 if
 * there is no reply.
 */
YIELDS void session_serve(struct session *session, struct request *request,
                          struct fuse_out_header *reply);

/* Whether the share's locks are all that a launcher's flags ask for. */
int session_check_terms(const struct session_options *terms, const struct fs *fs,
                        struct error *error);

/* Takes what `terms` says of caching, locks and extended attributes, for the next guest. */
void session_set_terms(struct session *session, const struct session_options *terms);

/* Reads up to `budget` bytes of the guest's files through a cache layer, in the background. */
void session_warm(struct session *session, uint64_t budget);

/* False while requests would wait for session_attach. */
bool session_is_ready(const struct session *session);

/* During a pause, requests that wait for a lock or for a file system are put off. */
void session_pause(struct session *session, bool pausing);

/*
 * Returns 0, or -EBUSY, naming a file or lock that would not survive session_part. With
 * `same_vault` the next process gets the vault itself, and else a copy of its records.
 */
YIELDS int session_check_parting(struct session *session, bool same_vault, struct error *error);

/* Gives up the file system, and leaves all on record. The vault is parting, and no request runs. */
YIELDS void session_part(struct session *session);

/*
 * Ends the mount, gives up the file system, and forgets the records. No request runs. Returns 0, or
 * the error with which some write was lost.
 */
YIELDS int session_detach(struct session *session);

/* The guest is gone. Its files are closed and its locks released as soon as its requests end. */
void session_reset(struct session *session);

/* The share is about to stop: refuses mounts, and remembers lost writes for session_free. */
void session_begin_closing(struct session *session);

/* Detaches the session, returning as that does, and frees it. The front end has stopped. */
YIELDS int session_free(struct session *session);

struct session_counters session_counters(const struct session *session);
struct session_costs *session_costs(struct session *session);

/* Reports the requests in progress, oldest first. */
void session_report(struct session *session,
                    void (*report)(const struct request_report *request, void *arg), void *arg);
