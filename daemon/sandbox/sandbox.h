/*
 * The daemon confines itself before it reads a byte from a guest or a NAS: it gives up capabilities
 * (privileges.c), the file tree (paths.c), and system calls and ring operations (calls.c).
 */
#pragma once

#include "daemon/config.h"

struct io_uring;
struct grant;

struct sandbox {
    enum sandbox_mode mode;
    struct grant *grants; /* the paths that stay in reach; none if all do */
    size_t grant_count;
    int (*restrict_ring)(struct io_uring *ring); /* for every loop's options */
};

/* Capabilities and paths. It binds only threads that start later, so none may have started. */
int sandbox_enter(struct sandbox *sandbox, const struct config *config, struct error *error);

/* System calls, for all threads. Every loop has started: no ring can be made afterwards. */
int sandbox_filter_calls(const struct sandbox *sandbox, struct error *error);

/* Says so if a share's paths are out of reach, which would otherwise show as a bare EACCES. */
int sandbox_check_share(const struct sandbox *sandbox, const struct share_options *share,
                        struct error *error);

/* The parts of sandbox_enter. */
int sandbox_drop_privileges(const struct config *config, struct error *error);
int sandbox_restrict_paths(struct sandbox *sandbox, const struct config *config,
                           struct error *error);
int sandbox_restrict_ring(struct io_uring *ring);
