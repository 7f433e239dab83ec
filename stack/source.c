#include "stack/source.h"

#include "core/parse.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define NFS_FORM "nfs://HOST[:PORT]/PATH"
#define SMB_FORM "smb://[DOMAIN;][USER@]HOST[:PORT]/SHARE[/PATH]"

/* What NFS and SMB sources have in common. */
#define HOST_SIZE sizeof(((struct nfs_address *)0)->host)
#define PATH_SIZE sizeof(((struct nfs_address *)0)->path)
_Static_assert(sizeof(((struct smb_address *)0)->host) == HOST_SIZE, "");
_Static_assert(sizeof(((struct smb_address *)0)->path) == PATH_SIZE, "");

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
static int parse_host(char *text, const char *form, char out[HOST_SIZE], uint16_t *port,
                      struct error *error)
{
    bool bracketed = *text == '[';
    char *host = text + bracketed;
    size_t length = strcspn(host, bracketed ? "]" : ":");
    char *rest = host + length + (bracketed && host[length]);

    if (!bracketed && *rest && strchr(rest + 1, ':'))
        return error_set(error, -EINVAL, "put an IPv6 address in brackets, as in %.3s://[::1]/PATH",
                         form);
    if (!length)
        return error_set(error, -EINVAL, "the host is missing; write %s", form);
    if (memchr(host, '@', length))
        return error_set(error, -EINVAL, "NFS takes no user name; write " NFS_FORM);
    if (length >= HOST_SIZE || (bracketed && !host[length]) || (*rest && *rest != ':'))
        return error_set(error, -EINVAL, "'%s' is not a host; write %s", text, form);

    memcpy(out, host, length);
    /* People who are used to host:/path leave its colon in a URL. */
    return *rest && rest[1] ? parse_port(rest + 1, port, error) : 0;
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
static int set_path(char *path, char out[PATH_SIZE], struct error *error)
{
    size_t used = 0;
    for (const char *name; (name = strsep(&path, "/"));) {
        size_t length = strlen(name);
        if (!length || !strcmp(name, "."))
            continue;
        if (!strcmp(name, ".."))
            return error_set(error, -EINVAL, "the path holds '..'; write it out in full");
        if (length > FS_NAME_MAX || used + 1 + length >= PATH_SIZE)
            return error_set(error, -EINVAL,
                             "the path is too long; the limit is %zu bytes, and %d for a name",
                             PATH_SIZE - 1, FS_NAME_MAX);
        out[used++] = '/';
        memcpy(out + used, name, length + 1);
        used += length;
    }
    out[0] = '/';
    return 0;
}

static int parse_url(char *rest, struct source *out, struct error *error)
{
    char *path = strsep(&rest, "?");
    char *host = strsep(&path, "/");

    int result = parse_host(host, NFS_FORM, out->nfs.host, &out->nfs.port, error);
    if (result == 0 && !path)
        result = error_set(error, -EINVAL, "the export's path is missing; write " NFS_FORM);
    if (result == 0)
        result = decode_percents(path, error);
    if (result == 0)
        result = set_path(path, out->nfs.path, error);
    return result < 0 ? result : parse_query(rest, out, error);
}

/* The length of what marks `text` as an SMB share, or 0. */
static size_t smb_prefix(const char *text)
{
    static const char *const prefixes[] = {"smb://", "cifs://", "//", "\\\\"};
    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
        if (!strncasecmp(text, prefixes[i], strlen(prefixes[i])))
            return strlen(prefixes[i]);
    }
    return 0;
}

static int set_name(char *name, bool escaped, char *out, size_t room, struct error *error)
{
    int result = escaped ? decode_percents(name, error) : 0;
    if (result == 0 && !memccpy(out, name, '\0', room))
        return error_set(error, -EINVAL, "a name is longer than %zu bytes", room - 1);
    return result;
}

/* [DOMAIN;][USER@], which it takes off the front of `*authority`. Neither has escapes. */
static int parse_login(char **authority, struct smb_address *out, struct error *error)
{
    int result = 0;
    if (strchr(*authority, ';'))
        result = set_name(strsep(authority, ";"), false, out->domain, sizeof(out->domain), error);
    char *user = *authority, *at = strrchr(user, '@');
    if (result < 0 || !at)
        return result;
    *at = '\0';
    *authority = at + 1;
    return set_name(user, false, out->user, sizeof(out->user), error);
}

/* Only a URL has escapes. The other forms are mount.cifs's, and take either kind of slash. */
static int parse_smb(char *path, bool escaped, struct smb_address *out, struct error *error)
{
    if (escaped && strchr(path, '?'))
        return error_set(error, -EINVAL, "an SMB source takes no options; see 'pvnfsd --help'");
    for (char *at = path; !escaped && (at = strchr(at, '\\'));)
        *at = '/';
    char *host = strsep(&path, "/"), *share = strsep(&path, "/");
    if (strchr(host, '\\'))
        return error_set(error, -EINVAL, "it has a backslash; write " SMB_FORM);
    int result =
        parse_login(&host, out, error) ?: parse_host(host, SMB_FORM, out->host, &out->port, error);
    if (result == 0 && (!share || !*share))
        return error_set(error, -EINVAL, "the share is missing; write " SMB_FORM);
    return result ?: set_name(share, escaped, out->share, sizeof(out->share), error)
                  ?: (path && escaped ? decode_percents(path, error) : 0)
                  ?: set_path(path, out->path, error);
}

/* As USER:PASSWORD@, as smbclient's USER%PASSWORD@, or as an option. */
static bool holds_password(const char *text)
{
    size_t prefix = smb_prefix(text);
    if (!prefix)
        return false;
    const char *rest = text + prefix, *at = strrchr(rest, '@');
    if (strcasestr(rest, "password=") || strcasestr(rest, "pass="))
        return true;
    const char *mark = rest + strcspn(rest, ":%/");
    if (!at || mark > at || *mark == '/')
        return false;
    if (*mark == '%')
        return true;
    /* Otherwise the colon may be the host's, and the @ the path's. */
    const char *host = memrchr(rest, '@', (size_t)(mark - rest));
    size_t length = strcspn(mark + 1, "/");
    bool is_port = length && strspn(mark + 1, "0123456789") == length;
    bool is_address = (host ? host[1] : *rest) == '[';
    return !is_port && !is_address;
}

const char *source_fit_to_show(const char *text)
{
    return holds_password(text) ? "smb://..." : text;
}

static int parse_any(char *text, struct source *out, struct error *error)
{
    char *slash = strchr(text, '/');
    bool remote = slash && slash > text && slash[-1] == ':';

    size_t prefix = smb_prefix(text);
    if (prefix) {
        out->kind = SOURCE_SMB;
        return parse_smb(text + prefix, prefix > 2, &out->smb, error);
    }
    if (!remote) {
        if (!*text || strlen(text) >= sizeof(out->directory))
            return error_set(error, -EINVAL,
                             "give a local directory, " NFS_FORM " or smb://HOST/SHARE");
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
        return error_set(error, -EINVAL,
                         "unknown scheme '%s'; write " NFS_FORM " or smb://HOST/SHARE", text);
    /* host:/path, as mount(8) takes it: no escapes and no options. */
    if (strchr(slash, '?'))
        return error_set(error, -EINVAL, "options need a URL; write " NFS_FORM "?OPTIONS");
    int result = parse_host(text, NFS_FORM, out->nfs.host, &out->nfs.port, error);
    return result < 0 ? result : set_path(slash, out->nfs.path, error);
}

int source_parse(const char *text, struct source *out, struct error *error)
{
    AUTO_FREE char *copy = must_strdup(text);
    memset(out, 0, sizeof(*out));
    if (holds_password(text))
        return error_set(error, -EINVAL,
                         "bad source: it seems to hold a password, which other users of this host "
                         "could see; put that in a file, and give --credentials FILE");
    int result = parse_any(copy, out, error);
    return result < 0 ? error_set(error, result, "bad source '%.200s': %s", text, error->text) : 0;
}
