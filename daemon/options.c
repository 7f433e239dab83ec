#include "daemon/options.h"

#include "core/log.h"
#include "core/loop.h"
#include "core/parse.h"
#include "daemon/listener.h"
#include "daemon/vhost/relay.h"
#include "proto/control.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define UNSET NEVER
#define DEFAULT_STOP_TIMEOUT (30 * SECOND)
#define WRITE_POOL_MIN (4 * MIB)
#define WRITE_POOL_MAX (1024 * MIB)

/* Each reads `text` into `field`, and returns NULL, or what it would have accepted. */
typedef const char *reader(const char *text, void *field);

/* The place of `text` among `words`, which ends with NULL; or -1. */
static int find_word(const char *text, const char *const *words)
{
    for (int i = 0; words[i]; i++) {
        if (!strcasecmp(text, words[i]))
            return i;
    }
    return -1;
}

static const char *read_flag(const char *text, void *field)
{
    int found = find_word(
        text, (const char *[]){"no", "yes", "false", "true", "off", "on", "0", "1", NULL});
    *(bool *)field = found % 2;
    return found < 0 ? "yes or no" : NULL;
}

static const char *read_text(const char *text, void *field)
{
    *(const char **)field = text;
    return *text ? NULL : "a value that is not empty";
}

static const char *read_tag(const char *text, void *field)
{
    return read_text(text, field) || strlen(text) > TAG_MAX ? "1 to 36 bytes" : NULL;
}

static const char *read_seconds(const char *text, void *field)
{
    return parse_seconds(text, field) ? NULL : "a number of seconds, up to a year";
}

static const char *read_poll(const char *text, void *field)
{
    uint64_t microseconds;
    if (!parse_number(text, 0, 1000000, &microseconds))
        return "0 to 1000000 microseconds";
    *(uint64_t *)field = microseconds * MICROSECOND;
    return NULL;
}

static const char *read_limit(const char *text, void *field)
{
    uint64_t limit;
    if (!parse_number(text, 16, 1U << 30, &limit))
        return "a number from 16 to 1073741824";
    *(uint32_t *)field = (uint32_t)limit;
    return NULL;
}

static const char *read_iops(const char *text, void *field)
{
    return parse_number(text, 0, 100000000, field) ? NULL
                                                   : "a number up to 100000000; 0 is no limit";
}

static const char *read_bandwidth(const char *text, void *field)
{
    uint64_t *rate = field;
    if (strchr(text, 'b'))
        return "bytes a second, such as 50M or 50MB; a small 'b' could mean bits";
    return parse_size(text, rate) && (!*rate || (*rate >= 64 * KIB && *rate <= MIB * MIB))
               ? NULL
               : "bytes a second, from 64K to 1T; 0 is no limit";
}

static const char *read_write_pool(const char *text, void *field)
{
    uint64_t size;
    if (!parse_size(text, &size) || size < WRITE_POOL_MIN || size > WRITE_POOL_MAX)
        return "a size from 4M to 1G";
    *(size_t *)field = size;
    return NULL;
}

static const char *read_group(const char *text, void *field)
{
    const struct group *group = getgrnam(text);
    uint64_t number = group ? group->gr_gid : 0;
    if (!group && !parse_number(text, 0, NO_GROUP - 1, &number))
        return "the name or number of a group";
    *(gid_t *)field = (gid_t)number;
    return NULL;
}

static const char *read_owner(const char *text, void *field)
{
    const struct passwd *user = getpwnam(text);
    uint64_t number = user ? user->pw_uid : 0;
    if (!user && !parse_number(text, 0, UINT32_MAX - 1, &number))
        return "the name or number of a user";
    *(uint32_t *)field = (uint32_t)number;
    return NULL;
}

static const char *read_mode(const char *text, uint32_t type, uint32_t *out)
{
    size_t length = strlen(text);
    unsigned long mode = strtoul(text, NULL, 8);
    *out = type | (uint32_t)mode;
    return length && strspn(text, "01234567") == length && mode <= ALLPERMS
               ? NULL
               : "a mode in octal, such as 0644";
}

static const char *read_file_mode(const char *text, void *field)
{
    return read_mode(text, S_IFREG, field);
}

static const char *read_dir_mode(const char *text, void *field)
{
    return read_mode(text, S_IFDIR, field);
}

static const char *read_cache(const char *text, void *field)
{
    int found = find_word(text, (const char *[]){"auto", "always", "never", NULL});
    *(enum guest_cache *)field = (enum guest_cache)MAX(found, 0);
    return found < 0 ? "auto, always or never for the guest's caching; the host's is cache-mode"
                     : NULL;
}

static const char *read_cache_mode(const char *text, void *field)
{
    /* Three spellings of each. QEMU and libvirt use the second. */
    int found =
        find_word(text, (const char *[]){"write-through", "writethrough", "write_through",
                                         "write-back", "writeback", "write_back", "off", NULL});
    *(enum cache_mode *)field = (enum cache_mode)(MAX(found, 0) / 3);
    return found < 0 ? "write-through, write-back or off" : NULL;
}

static const char *read_cache_io(const char *text, void *field)
{
    int found = find_word(text, (const char *[]){"auto", "direct", "pmem", NULL});
    *(enum medium_io *)field = (enum medium_io)MAX(found, 0);
    return found < 0 ? "auto, direct or pmem" : NULL;
}

static const char *read_cache_size(const char *text, void *field)
{
    uint64_t *size = field;
    bool fits = parse_size(text, size) && *size >= STORE_SIZE_MIN && *size <= STORE_SIZE_MAX;
    return fits ? NULL : "a size from 16M to 8T";
}

static const char *read_size(const char *text, void *field)
{
    uint64_t *size = field;
    return parse_size(text, size) && (!*size || *size >= MIB)
               ? NULL
               : "a size of 1M or more, such as 500M or 2G";
}

/* To the cache, 0 means the default. */
static const char *read_drain_delay(const char *text, void *field)
{
    const char *wanted = read_seconds(text, field);
    *(uint64_t *)field = MAX(*(uint64_t *)field, 1);
    return wanted;
}

static const char *read_log_level(const char *text, void *field)
{
    int found = find_word(text, (const char *[]){"error", "warn", "info", "debug", NULL});
    *(enum log_level *)field = (enum log_level)MAX(found, 0);
    return found < 0 ? "error, warn, info or debug" : NULL;
}

static const char *read_sandbox(const char *text, void *field)
{
    int found = find_word(text, (const char *[]){"full", "strict", "none", NULL});
    *(enum sandbox_mode *)field = (enum sandbox_mode)MAX(found, 0);
    return found < 0 ? "full, strict or none" : NULL;
}

static const char *read_workers(const char *text, void *field)
{
    uint64_t count;
    if (!parse_number(text, 1, WORKERS_MAX, &count))
        return "a number from 1 to 256";
    *(unsigned *)field = (unsigned)count;
    return NULL;
}

static const char *read_descriptor(const char *text, void *field)
{
    uint64_t fd;
    if (!parse_number(text, STDERR_FILENO + 1, INT_MAX, &fd) ||
        fcntl((int)fd, F_SETFD, FD_CLOEXEC) < 0)
        return "an open descriptor above 2";
    *(int *)field = (int)fd;
    return NULL;
}

static const char *read_list(const char *text, void *field)
{
    words_add(field, text);
    return *text ? NULL : "a value that is not empty";
}

static const char *read_user(const char *text, void *field)
{
    const struct passwd *user = getpwnam(text);
    struct run_as *out = field;
    int count = ARRAY_LEN(out->groups);

    if (!user)
        return "the name of a user";
    *out = (struct run_as){.given = true, .uid = user->pw_uid, .gid = user->pw_gid};
    if (getgrouplist(text, out->gid, out->groups, &count) < 0)
        return "a user who is in at most 64 groups";
    out->group_count = (size_t)count;
    return NULL;
}

enum trait {
    IS_PATH = 1 << 0,   /* a relative one is made absolute */
    IS_SOURCE = 1 << 1, /* likewise, if it is a directory */
    REPEATS = 1 << 2,   /* a file may give it more than once */
    NOT_IN_FILE = 1 << 3,
    NO_DEFAULT = 1 << 4, /* each share needs its own */
};

#define AT(member) offsetof(struct options, member)

/* An option whose field lies in `share` is a share's; any other is the daemon's. */
static const struct option_kind {
    const char *name, *value; /* `value` is NULL for a switch */
    reader *read;
    size_t offset;
    const char *help; /* NULL for those that only pvnfs and launch/ pass */
    unsigned traits;  /* enum trait */
} kinds[] = {
    {"socket-path", "SOCK", read_text, AT(share.socket_path), "the vhost-user socket for QEMU",
     IS_PATH | NO_DEFAULT},
    {"shared-dir", "SOURCE", read_text, AT(share.source_text), "what to serve",
     IS_SOURCE | NO_DEFAULT},
    {"fd", "FD", read_descriptor, AT(share.listen_fd),
     "or a launcher's socket; exits when its guest leaves", NOT_IN_FILE},
    {"directory", "DIR", read_text, AT(share.directory),
     "the path by which libvirt or Proxmox asks for this share", IS_PATH | NO_DEFAULT},
    {"socket-group", "GROUP", read_group, AT(share.socket_group), "lets this group use the socket"},
    {"tag", "TAG", read_tag, AT(share.tag), "offered to a VMM that asks; QEMU uses its own tag="},
    {"readonly", NULL, read_flag, AT(share.stack.readonly), "refuses every change"},
    {"snapshot", "NAME", read_text, AT(share.stack.snapshot), "serves this snapshot, read-only",
     NO_DEFAULT},
    {"shared", NULL, read_flag, AT(share.stack.shared),
     "other clients write here too: allows only full snapshots"},
    {"squash", "WHO", id_read_squash, AT(share.stack.ids.squash),
     "none, root or all act as the anonymous user (none)"},
    {"anon-uid", "UID", id_read_anonymous, AT(share.stack.ids.users), "the anonymous user (65534)"},
    {"anon-gid", "GID", id_read_anonymous, AT(share.stack.ids.groups), "and group (65534)"},
    {"uid-map", "GUEST:SOURCE:COUNT", id_read_range, AT(share.stack.ids.users),
     "maps a range of users; others cannot act; repeatable", REPEATS},
    {"gid-map", "GUEST:SOURCE:COUNT", id_read_range, AT(share.stack.ids.groups),
     "the same for groups", REPEATS},
    {"credentials", "FILE", read_text, AT(share.stack.credentials),
     "SMB: the log-in, in mount.cifs's format (a guest's)", IS_PATH},
    {"sign", NULL, read_flag, AT(share.stack.smb.sign), "SMB: insists on signing"},
    {"seal", NULL, read_flag, AT(share.stack.smb.seal), "SMB: insists on encryption"},
    {"uid", "USER", read_owner, AT(share.stack.smb.uid), "SMB: the owner of everything (0)"},
    {"gid", "GROUP", read_group, AT(share.stack.smb.gid), "SMB: the group of everything (0)"},
    {"file-mode", "MODE", read_file_mode, AT(share.stack.smb.file_mode),
     "SMB: the mode of every file (0755)"},
    {"dir-mode", "MODE", read_dir_mode, AT(share.stack.smb.dir_mode),
     "SMB: the mode of every directory (0755)"},
    {"cache", "MODE", read_cache, AT(share.session.cache),
     "the guest's caching: auto, always or never (auto)"},
    {"cache-mode", "MODE", read_cache_mode, AT(share.stack.cache.mode),
     "the host's: write-through, write-back or off (write-through)"},
    {"cache-exclusive", NULL, read_flag, AT(share.stack.cache.exclusive),
     "nobody else writes its files, so its own writes stay cached"},
    {"cache-domain", "NAME", read_text, AT(share.stack.cache.domain),
     "shares cached data only with shares of this domain"},
    {"cache-log-size", "SIZE", read_size, AT(share.stack.cache.log_size),
     "for write-back (a quarter of the cache, up to 1G)"},
    {"cache-drain-delay", "SECONDS", read_drain_delay, AT(share.stack.cache.drain_delay),
     "how long a logged write waits to be sent (2)"},
    {"attr-timeout", "SECONDS", read_seconds, AT(share.session.attr_timeout),
     "how long the guest trusts names and attributes"},
    {"negative-timeout", "SECONDS", read_seconds, AT(share.session.negative_timeout),
     "how long it trusts that a name is absent"},
    {"local-locks", NULL, read_flag, AT(share.session.local_locks), "keeps locks inside the guest"},
    {"no-xattr", NULL, read_flag, AT(share.session.no_xattrs), "hides extended attributes"},
    {"no-flock", NULL, read_flag, AT(share.session.local_flock), NULL, NOT_IN_FILE},
    {"no-posix-lock", NULL, read_flag, AT(share.session.local_fcntl), NULL, NOT_IN_FILE},
    {"needs-locks", "FLAG", read_text, AT(share.session.needs_locks), NULL, NOT_IN_FILE},
    {"nas-timeout", "SECONDS", read_seconds, AT(share.stack.nas_timeout),
     "gives EIO after so long an outage (0: never)"},
    {"write-pool", "SIZE", read_write_pool, AT(share.stack.write_pool),
     "memory for writes that are not yet stable (16M)"},
    {"max-inodes", "N", read_limit, AT(share.session.max_inodes),
     "that the guest may remember (16777216)"},
    {"max-open-files", "N", read_limit, AT(share.session.max_open_files),
     "that it may have open (65536)"},
    {"max-iops", "N", read_iops, AT(share.session.limits.requests),
     "requests a second; more wait (0: no limit)"},
    {"max-bandwidth", "SIZE", read_bandwidth, AT(share.session.limits.bytes),
     "bytes read and written a second (0: no limit)"},
    {"fuse-fd", "FD", read_descriptor, AT(share.fuse_fd), NULL, NOT_IN_FILE},

    {"config", "FILE", read_text, AT(config_path), "serves the shares in this file", NOT_IN_FILE},
    {"check-config", NULL, read_flag, AT(check_config), "only reads the file, and lists its shares",
     NOT_IN_FILE},
    {"control", "SOCK", read_text, AT(control_path),
     "the socket for pvnfs (with a file: " CONTROL_DEFAULT_PATH ")", IS_PATH},
    {"cache-dir", "DIR", read_text, AT(store.directory), "keeps the host's cache in a file here",
     IS_PATH},
    {"cache-device", "PATH", read_text, AT(store.path), "or on this device, or in this file",
     IS_PATH},
    {"cache-size", "SIZE", read_cache_size, AT(store.size),
     "a change empties it (10G, or the whole device)"},
    {"cache-format", NULL, read_flag, AT(store.format),
     "overwrites a device that holds something else"},
    {"cache-io", "HOW", read_cache_io, AT(store.io), "auto, direct or pmem (auto)"},
    {"cache-write-budget", "SIZE", read_size, AT(store.write_budget),
     "the most to write to it in a day (0: no limit)"},
    {"cache-discard-log", "SHARE", read_text, AT(log_to_discard),
     "loses the writes that it holds for this share", NOT_IN_FILE},
    {"workers", "N", read_workers, AT(workers),
     "threads to spread shares over (with a file: one a core, up to 16)"},
    {"poll-us", "N", read_poll, AT(poll_ns), "the longest to poll before sleeping (50; 0: never)"},
    {"stop-timeout", "SECONDS", read_seconds, AT(stop_timeout),
     "how long SIGTERM waits for the NAS (30)"},
    {"user", "NAME", read_user, AT(run_as), "becomes this user once started"},
    {"allow-path", "DIR", read_list, AT(allowed_paths),
     "a directory for shares that are added later", IS_PATH | REPEATS},
    {"sandbox", "MODE", read_sandbox, AT(sandbox), "full, strict or none (full)"},
    {"log-level", "LEVEL", read_log_level, AT(log_level), "error, warn, info or debug (info)"},
    {"syslog", NULL, read_flag, AT(syslog), "logs there, and only errors to stderr"},
    {"ready-fd", "FD", read_descriptor, AT(ready_fd), NULL, NOT_IN_FILE},
};

static bool is_for_share(const struct option_kind *kind)
{
    return kind->offset - AT(share) < sizeof(struct share_options);
}

void options_print_help(void)
{
    for (int for_share = 1; for_share >= 0; for_share--) {
        printf("\nOptions of %s:\n", for_share ? "a share" : "the daemon");
        for (const struct option_kind *kind = kinds; kind < kinds + ARRAY_LEN(kinds); kind++) {
            if (!kind->help || is_for_share(kind) != for_share)
                continue;
            int width = printf("  --%s %s", kind->name, kind->value ?: "");
            printf("%*s%s\n", MAX(30 - width, 1), "", kind->help);
        }
    }
}

/* Names must be whole: an abbreviation that works today could clash with a later option. */
static const struct option_kind *find_kind(const char *name, size_t length)
{
    for (const struct option_kind *kind = kinds; kind < kinds + ARRAY_LEN(kinds); kind++) {
        if (length == strlen(kind->name) && !strncmp(name, kind->name, length))
            return kind;
    }
    return NULL;
}

static bool is_relative_path(const struct option_kind *kind, const char *value)
{
    struct source source;
    struct error error;
    if (!*value || *value == '/')
        return false;
    return (kind->traits & IS_PATH) ||
           ((kind->traits & IS_SOURCE) && source_parse(value, &source, &error) == 0 &&
            source.kind == SOURCE_LOCAL);
}

/* `name` is the option as the user spelled it. */
static int set(struct options *options, const struct option_kind *kind, const char *name,
               const char *value, const char *directory, struct error *error)
{
    struct words *strings = &options->share.strings;
    if (directory && is_relative_path(kind, value))
        words_printf(strings, "%s/%s", directory, value);
    else
        words_add(strings, value);

    const char *wanted =
        kind->read(strings->at[strings->count - 1], (char *)options + kind->offset);
    return wanted ? error_set(error, -EINVAL, "%s cannot be '%.200s'; give %s", name, value, wanted)
                  : 0;
}

const char *option_of_key(const char *key)
{
    return strcmp(key, "source") ? key : "shared-dir";
}

int options_set_key(struct options *options, enum option_scope scope, const char *key,
                    const char *value, const char *directory, struct error *error)
{
    const char *name = option_of_key(key);
    const struct option_kind *kind = find_kind(name, strlen(name));
    if (!kind)
        return error_set(error, -EINVAL,
                         "unknown key '%.100s'; the keys are the options in 'pvnfsd --help'", key);
    if (kind->traits & NOT_IN_FILE)
        return error_set(error, -EINVAL, "--%s is only for the command line", key);
    if (scope == SCOPE_SHARE && !is_for_share(kind))
        return error_set(error, -EINVAL, "%s belongs under [daemon]", key);
    if (scope == SCOPE_DAEMON && (kind->traits & NO_DEFAULT))
        return error_set(error, -EINVAL, "%s belongs under a [share NAME]", key);
    return set(options, kind, key, value, directory, error);
}

bool option_repeats(const char *key)
{
    const struct option_kind *kind = find_kind(key, strlen(key));
    return kind && (kind->traits & REPEATS);
}

bool option_exists(const char *key)
{
    return find_kind(key, strlen(key));
}

bool option_takes_value(const char *key)
{
    const struct option_kind *kind = find_kind(key, strlen(key));
    return kind && kind->value;
}

int options_set_words(struct options *options, enum option_scope scope, char *const *words,
                      const char *directory, struct error *error)
{
    bool given[ARRAY_LEN(kinds)] = {false};

    while (*words) {
        const char *word = *words++, *equals = strchr(word, '=');
        const struct option_kind *kind =
            strncmp(word, "--", 2) ? NULL : find_kind(word + 2, strcspn(word, "=") - 2);
        if (!kind)
            return error_set(error, -EINVAL, "unknown %s '%.*s'; 'pvnfsd --help' lists the options",
                             *word == '-' ? "option" : "argument",
                             (int)MIN(strcspn(word, "="), 100), source_fit_to_show(word));
        if (scope == SCOPE_SHARE && (!is_for_share(kind) || (kind->traits & NOT_IN_FILE)))
            return error_set(error, -EINVAL, "--%s is an option of the daemon, not of a share",
                             kind->name);
        if (scope == SCOPE_DAEMON && is_for_share(kind))
            return error_set(error, -EINVAL,
                             "--%s is an option of a share; put it in the configuration file",
                             kind->name);
        if ((kind->traits & NO_DEFAULT) && given[kind - kinds])
            return error_set(error, -EINVAL,
                             "this share already has its --%s; 'pvnfsd --config FILE' serves "
                             "several shares",
                             kind->name);
        given[kind - kinds] = true;

        const char *value = equals ? equals + 1 : kind->value ? *words++ : "yes";
        if (!value)
            return error_set(error, -EINVAL, "--%s needs a value, %s", kind->name, kind->value);
        if (set(options, kind, kind->name, value, directory, error) < 0)
            return error_set(error, -EINVAL, "--%s", error->text);
    }
    return 0;
}

void options_init(struct options *options)
{
    *options = (struct options){
        .poll_ns = LOOP_DEFAULT_POLL,
        .stop_timeout = DEFAULT_STOP_TIMEOUT,
        .log_level = LOG_LEVEL_INFO,
        .ready_fd = -1,
        .share.socket_group = NO_GROUP,
        .share.listen_fd = -1,
        .share.fuse_fd = -1,
        .share.session =
            {
                .attr_timeout = UNSET,
                .negative_timeout = UNSET,
                .max_inodes = SESSION_DEFAULT_MAX_INODES,
                .max_open_files = SESSION_DEFAULT_MAX_OPEN_FILES,
            },
    };
}

void options_free(struct options *options)
{
    words_free(&options->allowed_paths);
    words_free(&options->share.strings);
}

void options_begin_share(const struct options *daemon, struct options *draft)
{
    options_init(draft);
    draft->store = daemon->store;
    if (daemon->config_path)
        draft->share = daemon->share;
    draft->share.strings = (struct words){0};
    draft->control_path = daemon->control_path;
}

static void set_cache_times(struct session_options *session)
{
    static const uint64_t times[] = {[GUEST_CACHE_AUTO] = SECOND,
                                     [GUEST_CACHE_ALWAYS] = 24 * (3600 * SECOND),
                                     [GUEST_CACHE_NEVER] = 0};
    if (session->attr_timeout == UNSET)
        session->attr_timeout = times[session->cache];
    if (session->negative_timeout == UNSET)
        session->negative_timeout =
            session->cache == GUEST_CACHE_ALWAYS ? session->attr_timeout : 0;
}

int options_for_guest(const struct share_options *share, const struct words *words,
                      struct options *draft, struct error *error)
{
    struct session_options *session = &draft->share.session;

    *session = share->session;
    session->attr_timeout = session->negative_timeout = UNSET;
    int result = words->count ? options_set_words(draft, SCOPE_ALL, words->at, NULL, error) : 0;
    if (session->cache == share->session.cache && session->attr_timeout == UNSET)
        session->attr_timeout = share->session.attr_timeout;
    if (session->cache == share->session.cache && session->negative_timeout == UNSET)
        session->negative_timeout = share->session.negative_timeout;
    set_cache_times(session);
    return result;
}

/* A share that launchers ask for by its directory gets a socket beside the control socket. */
static void choose_socket(struct options *draft, const char *name)
{
    struct share_options *share = &draft->share;
    if (share->socket_path || share->listen_fd >= 0 || !share->directory || !draft->control_path)
        return;
    AUTO_FREE char *control = must_strdup(draft->control_path);
    words_printf(&share->strings, "%s/%s.sock", dirname(control), name);
    share->socket_path = share->strings.at[share->strings.count - 1];
}

static bool is_share_name(const char *name)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < length; i++) {
        if (!isalnum((unsigned char)name[i]) && (!i || !strchr("._-", name[i])))
            return false;
    }
    return length && length <= SHARE_NAME_MAX;
}

int options_check_cache(const struct options *options, struct error *error)
{
    const struct store_options *store = &options->store;

    if (store->directory && store->path)
        return error_set(error, -EINVAL, "give cache-dir or cache-device, not both");
    if (store->directory || store->path)
        return 0;
    const char *idle = options->share.stack.cache.mode == CACHE_WRITE_BACK ? "cache-mode write-back"
                       : store->size                                       ? "cache-size"
                       : store->write_budget                               ? "cache-write-budget"
                       : store->format                                     ? "cache-format"
                       : options->log_to_discard                           ? "cache-discard-log"
                                                                           : NULL;
    return idle ? error_set(error, -EINVAL, "%s needs a cache; give the daemon a cache-dir", idle)
                : 0;
}

int options_finish_share(struct options *draft, const char *name, struct share_options **out,
                         struct error *error)
{
    struct share_options *share = &draft->share;

    if (!is_share_name(name))
        return error_set(error, -EINVAL,
                         "'%.100s' cannot name a share; use up to %d letters, digits, dots, dashes "
                         "and underscores, starting with a letter or digit",
                         name, SHARE_NAME_MAX);
    choose_socket(draft, name);
    if (!share->source_text || (!share->socket_path && share->fuse_fd < 0 && share->listen_fd < 0))
        return error_set(error, -EINVAL, "share %s needs a %s", name,
                         share->source_text ? "socket-path" : "source");
    share->stack.readonly |= share->stack.snapshot != NULL;
    int result = stack_parse_source(share->source_text, &share->stack, &share->source, error)
                     ?: stack_read_credentials(&share->source, &share->stack, error);
    result = result ?: options_check_cache(draft, error);
    if (result < 0)
        return result;

    words_add(&share->strings, name);
    share->name = share->session.name = share->strings.at[share->strings.count - 1];
    share->stack.cache.share = share->name;
    set_cache_times(&share->session);
    *out = must_calloc(1, sizeof(**out));
    **out = *share;
    share->strings = (struct words){0};
    return 0;
}

int options_from_origin(const struct options *daemon, const char *name, char *const *origin,
                        struct share_options **out, struct error *error)
{
    struct options draft;

    options_begin_share(daemon, &draft);
    int result = options_set_words(&draft, SCOPE_SHARE, origin + 1, origin[0], error)
                     ?: options_finish_share(&draft, name, out, error);
    if (result == 0)
        words_add_array(&(*out)->origin, (const char *const *)origin);
    options_free(&draft);
    return result;
}

void share_options_free(struct share_options *options)
{
    if (!options)
        return;
    words_free(&options->origin);
    words_free(&options->strings);
    free(options);
}
