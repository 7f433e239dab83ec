#include "stack/source.h"

#include "core/parse.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define NFS_FORM "nfs://HOST[:PORT]/PATH"

static int parse_port(const char *text, uint16_t *out, struct error *error)
{
    uint64_t port;
    if (!parse_number(text, 1, UINT16_MAX, &port))
        return error_set(error, -EINVAL, "'%s' is not a port; use a number from 1 to 65535", text);
    *out = (uint16_t)port;
    return 0;
}

static int parse_version(const char *text, struct source *out, struct error *error)
{
    static const struct {
        const char *text;
        unsigned versions;
    } known[] = {
        {"3", NFS_VERSION_3},
        {"4", NFS_VERSION_4_2 | NFS_VERSION_4_1},
        {"4.1", NFS_VERSION_4_1},
        {"4.2", NFS_VERSION_4_2},
    };
    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (!strcmp(text, known[i].text)) {
            out->nfs_versions = known[i].versions;
            return 0;
        }
    }
    return error_set(error, -EINVAL, "NFS version '%s' is not supported; use 3, 4, 4.1 or 4.2",
                     text);
}

static int parse_query(char *query, struct source *out, struct error *error)
{
    for (char *value; (value = strsep(&query, "&"));) {
        const char *key = strsep(&value, "=");
        int result;
        if (!*key && !value)
            continue;
        if (!strcmp(key, "version"))
            result = parse_version(value ?: "", out, error);
        else if (!strcmp(key, "nfsport"))
            result = parse_port(value ?: "", &out->nfs.port, error);
        else if (!strcmp(key, "mountport"))
            result = parse_port(value ?: "", &out->nfs.mount_port, error);
        else
            result = error_set(error, -EINVAL,
                               "unknown option '%s'; use version, nfsport or mountport", key);
        if (result < 0)
            return result;
    }
    return 0;
}

/* HOST, [ADDRESS], or either with :PORT. */
static int parse_host(char *text, struct nfs_address *out, struct error *error)
{
    bool bracketed = *text == '[';
    char *host = text + bracketed;
    size_t length = strcspn(host, bracketed ? "]" : ":");
    char *rest = host + length + (bracketed && host[length]);

    if (!bracketed && *rest && strchr(rest + 1, ':'))
        return error_set(error, -EINVAL, "put an IPv6 address in brackets, as in nfs://[::1]/PATH");
    if (!length)
        return error_set(error, -EINVAL, "the host is missing; write " NFS_FORM);
    if (memchr(host, '@', length))
        return error_set(error, -EINVAL, "NFS takes no user name; write " NFS_FORM);
    if (length >= sizeof(out->host) || (bracketed && !host[length]) || (*rest && *rest != ':'))
        return error_set(error, -EINVAL, "'%s' is not a host; write " NFS_FORM, text);

    memcpy(out->host, host, length);
    /* People who are used to host:/path leave its colon in a URL. */
    return *rest && rest[1] ? parse_port(rest + 1, &out->port, error) : 0;
}

static int decode_percents(char *text, struct error *error)
{
    char *to = text;
    for (const char *from = text; *from; to++) {
        if (*from != '%') {
            *to = *from++;
            continue;
        }
        bool hex = isxdigit((unsigned char)from[1]) && isxdigit((unsigned char)from[2]);
        long byte = hex ? strtol((char[]){from[1], from[2], '\0'}, NULL, 16) : 0;
        if (!byte)
            return error_set(error, -EINVAL,
                             "the path has a bad %% escape; write %% itself as %%25");
        *to = (char)byte;
        from += 3;
    }
    *to = '\0';
    return 0;
}

/* Leaves one slash before each name and none at the end, except for the root. */
static int set_path(char *path, struct nfs_address *out, struct error *error)
{
    size_t used = 0;
    for (const char *name; (name = strsep(&path, "/"));) {
        size_t length = strlen(name);
        if (!length || !strcmp(name, "."))
            continue;
        if (!strcmp(name, ".."))
            return error_set(error, -EINVAL, "the path holds '..'; write it out in full");
        if (length > FS_NAME_MAX || used + 1 + length >= sizeof(out->path))
            return error_set(error, -EINVAL,
                             "the path is too long; the limit is %zu bytes, and %d for a name",
                             sizeof(out->path) - 1, FS_NAME_MAX);
        out->path[used++] = '/';
        memcpy(out->path + used, name, length);
        used += length;
    }
    out->path[0] = '/';
    return 0;
}

static int parse_url(char *rest, struct source *out, struct error *error)
{
    char *path = strsep(&rest, "?");
    char *host = strsep(&path, "/");

    int result = parse_host(host, &out->nfs, error);
    if (result == 0 && !path)
        result = error_set(error, -EINVAL, "the export's path is missing; write " NFS_FORM);
    if (result == 0)
        result = decode_percents(path, error);
    if (result == 0)
        result = set_path(path, &out->nfs, error);
    return result < 0 ? result : parse_query(rest, out, error);
}

static int parse_any(char *text, struct source *out, struct error *error)
{
    char *slash = strchr(text, '/');
    bool remote = slash && slash > text && slash[-1] == ':';

    if (!strncmp(text, "//", 2) || !strncasecmp(text, "smb://", 6))
        return error_set(error, -EINVAL,
                         "SMB is not supported; use an NFS export or a local directory");
    if (!remote) {
        if (!*text || strlen(text) >= sizeof(out->directory))
            return error_set(error, -EINVAL, "give a local directory or " NFS_FORM);
        out->kind = SOURCE_LOCAL;
        memcpy(out->directory, text, strlen(text));
        return 0;
    }

    out->kind = SOURCE_NFS;
    out->nfs_versions = NFS_VERSION_4_2 | NFS_VERSION_4_1 | NFS_VERSION_3;
    slash[-1] = '\0';
    bool nfs = !strcasecmp(text, "nfs");
    if (slash[1] == '/' && nfs)
        return parse_url(slash + 2, out, error);
    if (slash[1] == '/')
        return error_set(error, -EINVAL, "unknown scheme '%s'; write " NFS_FORM, text);
    /* host:/path, as mount(8) takes it: no escapes and no options. */
    if (strchr(slash, '?'))
        return error_set(error, -EINVAL, "options need a URL; write " NFS_FORM "?OPTIONS");
    int result = parse_host(text, &out->nfs, error);
    return result < 0 ? result : set_path(slash, &out->nfs, error);
}

int source_parse(const char *text, struct source *out, struct error *error)
{
    AUTO_FREE char *copy = must_strdup(text);
    memset(out, 0, sizeof(*out));
    int result = parse_any(copy, out, error);
    return result < 0 ? error_set(error, result, "bad source '%.200s': %s", text, error->text) : 0;
}
