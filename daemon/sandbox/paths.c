/*
 * Which files the daemon can reach, enforced by Landlock.
 *
 * Landlock can only be tightened, yet `pvnfs share add` may name any path. So a daemon with a
 * configuration file keeps all but the system's directories writable, unless allow-path says where
 * its later shares will be. Any other daemon keeps only the paths that it was started with.
 */
#include "daemon/sandbox/sandbox.h"
#include "stack/snapshots.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/landlock.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Debian 12's header ends at version 2. */
#define RIGHT(name) LANDLOCK_ACCESS_FS_##name
#define RIGHT_TRUNCATE (1ULL << 14)          /* version 3 */
#define SCOPE_SIGNALS_AND_ABSTRACT_SOCKETS 3 /* version 6 */
struct ruleset_attributes {
    uint64_t handled_files, handled_network, scoped;
};

#define ALL_RIGHTS (2 * RIGHT_TRUNCATE - 1)
#define READ (RIGHT(READ_FILE) | RIGHT(READ_DIR))
#define READ_WRITE (ALL_RIGHTS & ~RIGHT(EXECUTE))
#define MAKE_SOCKETS (RIGHT(MAKE_SOCK) | RIGHT(REMOVE_FILE))
#define RIGHTS_OF_A_FILE (RIGHT(READ_FILE) | RIGHT(WRITE_FILE) | RIGHT_TRUNCATE)

struct grant {
    char *path; /* with no symlink in it */
    uint64_t rights;
};

/* What name look-ups, the C library and DPDK read. */
static const char *const system_files[] = {
    "/etc/gai.conf",
    "/etc/group",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/resolv.conf",
    "/etc/services",
    "/lib",
    "/usr/lib",
    "/proc",
    "/sys/devices/system",
    "/sys/kernel/mm",
};

/* Read-only even where the rest of the tree is writable. */
static const char *const system_directories[] = {
    "bin", "boot", "dev", "etc", "lib", "lib32", "lib64", "libx32", "proc", "sbin", "sys", "usr",
};

/* A path that does not exist needs no rights. */
static void grant(struct sandbox *sandbox, const char *path, uint64_t rights)
{
    char *real = realpath(path, NULL);
    if (!real)
        return;
    sandbox->grants =
        must_realloc(sandbox->grants, (sandbox->grant_count + 1) * sizeof(struct grant));
    sandbox->grants[sandbox->grant_count++] = (struct grant){real, rights};
}

static void grant_parent(struct sandbox *sandbox, const char *path, uint64_t rights)
{
    AUTO_FREE char *copy = must_strdup(path);
    grant(sandbox, dirname(copy), rights);
}

static int is_for_users(const struct dirent *entry)
{
    for (size_t i = 0; i < ARRAY_LEN(system_directories); i++) {
        if (!strcmp(entry->d_name, system_directories[i]))
            return false;
    }
    return entry->d_name[0] != '.' && (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN);
}

static void grant_all_but_the_system(struct sandbox *sandbox)
{
    struct dirent **entries = NULL;
    int count = scandir("/", &entries, is_for_users, NULL);

    grant(sandbox, "/", READ);
    grant(sandbox, "/dev/shm", READ_WRITE);
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *path = must_printf("/%s", entries[i]->d_name);
        grant(sandbox, path, READ_WRITE);
        free(entries[i]);
    }
    free(entries);
}

static uint64_t rights_to_source(const struct share_options *share)
{
    return share->stack.readonly ? READ : READ_WRITE;
}

static void grant_origin(void *sandbox, const char *origin)
{
    grant(sandbox, origin, READ);
}

static void choose_grants(struct sandbox *sandbox, const struct config *config)
{
    const struct options *options = &config->options;

    for (size_t i = 0; i < ARRAY_LEN(system_files); i++)
        grant(sandbox, system_files[i], READ);
    /* A rule holds one inode, and over a daemon's life files such as resolv.conf are replaced. */
    if (options->config_path) {
        grant(sandbox, "/etc", READ);
        grant(sandbox, "/run", READ);
    }
    if (options->config_path && !options->allowed_paths.count)
        grant_all_but_the_system(sandbox);
    for (size_t i = 0; i < options->allowed_paths.count; i++)
        grant(sandbox, options->allowed_paths.at[i], READ_WRITE);
    if (options->control_path)
        grant_parent(sandbox, options->control_path, MAKE_SOCKETS);

    for (unsigned i = 0; i < config->share_count; i++) {
        const struct share_options *share = config->shares[i];
        if (share->socket_path)
            grant_parent(sandbox, share->socket_path, MAKE_SOCKETS);
        if (share->directory)
            grant_parent(sandbox, share->directory, RIGHT(MAKE_DIR));
        if (share->source.kind == SOURCE_LOCAL) {
            grant(sandbox, share->source.directory, rights_to_source(share));
            each_local_origin(share->source.directory, grant_origin, sandbox);
        }
    }
}

static bool add_rule(int ruleset, const struct grant *grant, uint64_t handled)
{
    AUTO_CLOSE int fd = open(grant->path, O_PATH | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    struct landlock_path_beneath_attr rule = {
        .allowed_access =
            grant->rights & handled & (S_ISDIR(status.st_mode) ? ALL_RIGHTS : RIGHTS_OF_A_FILE),
        .parent_fd = fd,
    };
    return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
}

int sandbox_restrict_paths(struct sandbox *sandbox, const struct config *config,
                           struct error *error)
{
    /* Version 1 forbids every rename between directories. */
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (version < 2) {
        log_info("this kernel lacks Landlock (Linux 5.19 or later), so the sandbox does not limit "
                 "paths");
        return 0;
    }

    struct ruleset_attributes attributes = {
        .handled_files = version >= 3 ? ALL_RIGHTS : ALL_RIGHTS & ~RIGHT_TRUNCATE,
        .scoped = version >= 6 ? SCOPE_SIGNALS_AND_ABSTRACT_SOCKETS : 0,
    };
    AUTO_CLOSE int ruleset =
        (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof(attributes), 0);
    bool ready = ruleset >= 0;

    choose_grants(sandbox, config);
    for (size_t i = 0; ready && i < sandbox->grant_count; i++)
        ready = add_rule(ruleset, &sandbox->grants[i], attributes.handled_files);
    if (!ready || syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        return error_set(error, -errno,
                         "cannot confine itself with Landlock: %s; --sandbox none runs without",
                         strerror(errno));
    return 0;
}

static int check_path(const struct sandbox *sandbox, const char *path, uint64_t rights,
                      struct error *error)
{
    AUTO_FREE char *real = sandbox->grant_count ? realpath(path, NULL) : NULL;
    if (!real)
        return 0;

    for (const struct grant *grant = sandbox->grants;
         grant < sandbox->grants + sandbox->grant_count; grant++) {
        if (path_is_within(real, grant->path) && !(rights & ~grant->rights))
            return 0;
    }
    return error_set(
        error, -EACCES,
        "%s lies outside the daemon's sandbox; start the daemon with --allow-path for it", real);
}

int sandbox_check_share(const struct sandbox *sandbox, const struct share_options *share,
                        struct error *error)
{
    int result = 0;
    if (share->socket_path) {
        AUTO_FREE char *copy = must_strdup(share->socket_path);
        result = check_path(sandbox, dirname(copy), MAKE_SOCKETS, error);
    }
    if (result == 0 && share->source.kind == SOURCE_LOCAL)
        result = check_path(sandbox, share->source.directory, rights_to_source(share), error);
    return result;
}
