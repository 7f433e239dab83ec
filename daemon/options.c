#include "daemon/options.h"

#include "core/log.h"
#include "core/loop.h"
#include "core/parse.h"
#include "daemon/listener.h"
#include "daemon/vhost/relay.h"

#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UNSET NEVER
#define DEFAULT_STOP_TIMEOUT (30 * SECOND)
#define WRITE_POOL_MIN (4 * MIB)
#define WRITE_POOL_MAX (1024 * MIB)

/* Each reads `text` into `field`, and returns NULL, or what it would have accepted. */
typedef const char *reader(const char *text, void *field);

static const char *read_flag(const char *text, void *field)
{
    *(bool *)field = true;
    return NULL;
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

/* The place of `text` among `words`, which ends with NULL; or -1. */
static int find_word(const char *text, const char *const *words)
{
    for (int i = 0; words[i]; i++) {
        if (!strcmp(text, words[i]))
            return i;
    }
    return -1;
}

static const char *read_cache(const char *text, void *field)
{
    int found = find_word(text, (const char *[]){"auto", "always", "never", NULL});
    *(enum guest_cache *)field = (enum guest_cache)MAX(found, 0);
    return found < 0 ? "auto, always or never" : NULL;
}

static const char *read_log_level(const char *text, void *field)
{
    int found = find_word(text, (const char *[]){"error", "warn", "info", "debug", NULL});
    if (found >= 0)
        log_level = (enum log_level)found;
    return found < 0 ? "error, warn, info or debug" : NULL;
}

static const char *show_version(const char *text, void *field)
{
    puts("pvnfsd " PVNFS_VERSION);
    exit(EXIT_SUCCESS);
}

static reader show_help;

#define AT(member) offsetof(struct options, member)

static const struct flag {
    const char *name, *value; /* `value` is NULL if it takes none */
    reader *read;
    size_t offset;
    const char *help;
} flags[] = {
    {"socket-path", "SOCK", read_text, AT(share.socket_path), "the vhost-user socket for QEMU"},
    {"shared-dir", "SOURCE", read_text, AT(share.source_text), "what to serve"},
    {"socket-group", "GROUP", read_group, AT(share.socket_group), "lets this group use the socket"},
    {"tag", "TAG", read_tag, AT(share.tag), "offered to a VMM that asks; QEMU uses its own tag="},
    {"readonly", NULL, read_flag, AT(share.stack.readonly), "refuses every change"},
    {"squash", "WHO", id_read_squash, AT(share.stack.ids.squash),
     "none, root or all act as the anonymous user (none)"},
    {"anon-uid", "UID", id_read_anonymous, AT(share.stack.ids.users), "the anonymous user (65534)"},
    {"anon-gid", "GID", id_read_anonymous, AT(share.stack.ids.groups), "and group (65534)"},
    {"uid-map", "GUEST:SOURCE:COUNT", id_read_range, AT(share.stack.ids.users),
     "maps a range of users; others cannot act; repeatable"},
    {"gid-map", "GUEST:SOURCE:COUNT", id_read_range, AT(share.stack.ids.groups),
     "the same for groups"},
    {"control", "SOCK", read_text, AT(control_path), "the socket for 'pvnfs status' (none)"},
    {"cache", "MODE", read_cache, AT(share.session.cache),
     "the guest's caching: auto, always or never (auto)"},
    {"attr-timeout", "SECONDS", read_seconds, AT(share.session.attr_timeout),
     "how long the guest trusts names and attributes"},
    {"negative-timeout", "SECONDS", read_seconds, AT(share.session.negative_timeout),
     "how long it trusts that a name is absent"},
    {"local-locks", NULL, read_flag, AT(share.session.local_locks), "keeps locks inside the guest"},
    {"nas-timeout", "SECONDS", read_seconds, AT(share.stack.nas_timeout),
     "gives EIO after so long an outage (0: never)"},
    {"stop-timeout", "SECONDS", read_seconds, AT(stop_timeout),
     "how long SIGTERM waits for the NAS (30)"},
    {"write-pool", "SIZE", read_write_pool, AT(share.stack.write_pool),
     "memory for writes that are not yet stable (16M)"},
    {"max-inodes", "N", read_limit, AT(share.session.max_inodes),
     "that the guest may remember (16777216)"},
    {"max-open-files", "N", read_limit, AT(share.session.max_open_files),
     "that it may have open (65536)"},
    {"poll-us", "N", read_poll, AT(poll_ns), "the longest to poll before sleeping (50; 0: never)"},
    {"log-level", "LEVEL", read_log_level, 0, "error, warn, info or debug (info)"},
    {"help", NULL, show_help, 0, "prints this"},
    {"version", NULL, show_version, 0, "prints the version"},
};

static const char *show_help(const char *text, void *field)
{
    puts(
        "Usage: pvnfsd --socket-path SOCK --shared-dir SOURCE [OPTIONS]\n\n"
        "Serves SOURCE to the virtiofs driver of a QEMU guest. A SOURCE is\n"
        "nfs://HOST[:PORT]/PATH[?version=3|4|4.1|4.2][&mountport=N], HOST:/PATH or a directory.\n");
    for (const struct flag *flag = flags; flag < flags + ARRAY_LEN(flags); flag++) {
        int width = printf("  --%s %s", flag->name, flag->value ?: "");
        printf("%*s%s\n", MAX(30 - width, 1), "", flag->help);
    }
    exit(EXIT_SUCCESS);
}

#define usage_error(...) (log_error(__VA_ARGS__), exit(EXIT_USAGE))

/* Names must be whole: an abbreviation that works today could clash with a later option. */
static const struct flag *find_flag(const char *word)
{
    size_t length = strcspn(word, "=");
    for (const struct flag *flag = flags; flag < flags + ARRAY_LEN(flags); flag++) {
        if (length == 2 + strlen(flag->name) && !strncmp(word, "--", 2) &&
            !strncmp(word + 2, flag->name, length - 2))
            return flag;
    }
    usage_error("unknown %s '%s'; 'pvnfsd --help' lists the options",
                *word == '-' ? "option" : "argument", word);
}

static void read_flags(char **words, struct options *out)
{
    while (*words) {
        const char *word = strcmp(*words, "-h") ? *words : "--help";
        const struct flag *flag = find_flag(word);
        const char *equals = strchr(word, '='), *value = equals ? equals + 1 : NULL;

        words++;
        if (!flag->value && value)
            usage_error("--%s takes no value", flag->name);
        if (flag->value && !value && !(value = *words++))
            usage_error("--%s needs a value, %s", flag->name, flag->value);
        const char *wanted = flag->read(value, (char *)out + flag->offset);
        if (wanted)
            usage_error("--%s cannot be '%s'; give %s", flag->name, value, wanted);
    }
}

static void set_cache_times(struct session_options *session)
{
    static const uint64_t day = 24 * (3600 * SECOND);
    if (session->attr_timeout == UNSET)
        session->attr_timeout = session->cache == GUEST_CACHE_ALWAYS ? day
                                : session->cache == GUEST_CACHE_AUTO ? SECOND
                                                                     : 0;
    if (session->negative_timeout == UNSET)
        session->negative_timeout =
            session->cache == GUEST_CACHE_ALWAYS ? session->attr_timeout : 0;
}

void options_parse(int argc, char **argv, struct options *out)
{
    struct share_options *share = &out->share;
    struct error error;

    *out = (struct options){.poll_ns = LOOP_DEFAULT_POLL, .stop_timeout = DEFAULT_STOP_TIMEOUT};
    share->name = "default";
    share->socket_group = NO_GROUP;
    share->session = (struct session_options){
        .attr_timeout = UNSET,
        .negative_timeout = UNSET,
        .max_inodes = SESSION_DEFAULT_MAX_INODES,
        .max_open_files = SESSION_DEFAULT_MAX_OPEN_FILES,
    };
    read_flags(argv + (argc > 0), out);

    if (!share->source_text || !share->socket_path)
        usage_error(
            "give both --socket-path SOCK and --shared-dir SOURCE; 'pvnfsd --help' says more");
    if (source_parse(share->source_text, &share->source, &error) < 0)
        usage_error("%s", error.text);
    share->session.name = share->source_text;
    set_cache_times(&share->session);
}
