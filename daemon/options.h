/* pvnfsd's options. One table serves the command line, configuration files and `pvnfs share add`.
 */
#pragma once

#include "core/log.h"
#include "core/words.h"
#include "daemon/fuse/session.h"
#include "stack/stack.h"

#define SHARE_NAME_MAX 40
#define SHARES_MAX 256
#define WORKERS_MAX 256

struct share_options {
    const char *name;
    const char *source_text;
    struct source source;
    const char *socket_path; /* or else: */
    int listen_fd;           /* a launcher's socket, or: */
    int fuse_fd;             /* a mounted /dev/fuse */
    const char *directory;   /* what libvirt and Proxmox call the share */
    gid_t socket_group;
    const char *tag;
    struct stack_options stack;
    struct session_options session;
    struct words origin; /* from `pvnfs share add`: its working directory, then its arguments */
    struct words
        strings; /* what the pointers above lead to, unless they are the daemon's defaults */
};

struct run_as {
    bool given;
    uid_t uid;
    gid_t gid;
    gid_t groups[64];
    size_t group_count;
};

enum sandbox_mode {
    SANDBOX_FULL,
    SANDBOX_STRICT, /* a forbidden system call kills the daemon instead of failing */
    SANDBOX_NONE,
};

struct options {
    struct share_options
        share; /* the share being read; with a file, the defaults for every share */

    const char *config_path;
    bool check_config;
    const char *control_path;
    unsigned workers; /* 0: the default */
    uint64_t poll_ns;
    uint64_t stop_timeout;
    struct store_options store;
    const char *log_to_discard;
    struct run_as run_as;
    struct words allowed_paths;
    enum sandbox_mode sandbox;
    enum log_level log_level;
    bool syslog;
    int ready_fd;
};

/* Whose options may be given. */
enum option_scope {
    SCOPE_ALL,
    SCOPE_DAEMON,
    SCOPE_SHARE,
};

void options_init(struct options *options);
void options_free(struct options *options);
void options_print_help(void);

/*
 * Set options from command-line words, which end with NULL, or from one line of a file. Relative
 * paths are taken from `directory` unless it is NULL. Both return 0 or -EINVAL.
 */
int options_set_words(struct options *options, enum option_scope scope, char *const *words,
                      const char *directory, struct error *error);
int options_set_key(struct options *options, enum option_scope scope, const char *key,
                    const char *value, const char *directory, struct error *error);
const char *option_of_key(const char *key);
bool option_repeats(const char *key);
bool option_exists(const char *key);
bool option_takes_value(const char *key);

/* Refuses two caches, and an option that needs a cache where there is none. */
int options_check_cache(const struct options *options, struct error *error);

/* Gives `draft`, which is new, the session options of `share` as `words` change them. */
int options_for_guest(const struct share_options *share, const struct words *words,
                      struct options *draft, struct error *error);

/* Starts `draft` from the daemon's defaults. Set options on it, finish it, then free it. */
void options_begin_share(const struct options *daemon, struct options *draft);
int options_finish_share(struct options *draft, const char *name, struct share_options **out,
                         struct error *error);
/* All three, for a share that is added by command. `origin` ends with NULL. */
int options_from_origin(const struct options *daemon, const char *name, char *const *origin,
                        struct share_options **out, struct error *error);
void share_options_free(struct share_options *options);
