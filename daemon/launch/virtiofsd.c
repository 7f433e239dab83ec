#include "daemon/launch/virtiofsd.h"

#include "daemon/options.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

const char virtiofsd_capabilities[] =
    "{\"type\": \"fs\", \"features\": [\"migrate-precopy\", \"separate-options\"]}";

#define NO_ACLS "pvnfsd does not carry POSIX ACLs to the guest"
#define NO_WRITEBACK                                                                               \
    "the guest would trust its own file sizes over the NAS's; see --cache-mode write-back"

/*
 * Each flag is written --name or -o name, with dashes or underscores. One with neither `ours` nor
 * `refusal` asks for what pvnfsd does anyway, or tunes a part that it does not have.
 */
static const struct flag {
    const char *name;
    const char *value; /* NULL for a switch; "" for any value, which follows `ours` */
    const char *ours[2];
    const char *refusal;
} flags[] = {
    {"source", "", {"--shared-dir"}},
    {"socket", "", {"--socket-path"}},
    {"cache", "none", {"--cache=never"}},
    {"cache", "metadata", {"--cache=never", "--attr-timeout=86400"}},
    {"cache", "", {"--cache"}},
    {"timeout", "", {"--attr-timeout"}},
    {"sandbox", "chroot", {"--sandbox=full"}},
    {"sandbox", "namespace", {"--sandbox=full"}},
    {"sandbox", "", {"--sandbox"}},
    {"debug", NULL, {"--log-level=debug"}},
    {"log-level", "trace", {"--log-level=debug"}},
    {"log-level", "err", {"--log-level=error"}},
    {"log-level", "", {"--log-level"}},
    {"flock", NULL, {"--needs-locks=flock"}},
    {"posix-lock", NULL, {"--needs-locks=posix_lock"}},
    {"no-flock", NULL, {"--no-flock"}},
    {"no-posix-lock", NULL, {"--no-posix-lock"}},
    {"no-xattr", NULL, {"--no-xattr"}},
    {"xattr", NULL, {"--no-xattr=no"}},

    {"announce-submounts"}, /* inode numbers are unique across the source's file systems */
    {"no-announce-submounts"},
    {"allow-direct-io"},
    {"allow-mmap"},
    {"killpriv-v2"},
    {"readdirplus"},
    {"no-writeback"},
    {"no-posix-acl"},
    {"no-security-label"},
    {"inode-file-handles", "never"},
    {"inode-file-handles", "prefer"},
    {"inode-file-handles", "", .refusal = "give prefer or never"},
    {"thread-pool-size", ""},
    {"rlimit-nofile", ""},

    {"posix-acl", .refusal = NO_ACLS},
    {"writeback", .refusal = NO_WRITEBACK},
    {"security-label", .refusal = "pvnfsd does not label new files"},
    {"xattrmap", "", .refusal = "pvnfsd does not rename extended attributes"},
    {"modcaps", "", .refusal = "pvnfsd chooses its own capabilities; see --user"},
    {"seccomp", "", .refusal = "see --sandbox"},
    {"translate-uid", "", .refusal = "see --uid-map and --squash"},
    {"translate-gid", "", .refusal = "see --gid-map and --squash"},
    {"no-readdirplus", .refusal = "see --attr-timeout 0"},
    {"no-killpriv-v2", .refusal = "pvnfsd always clears set-ID bits itself"},
    {"no-allow-direct-io", .refusal = "pvnfsd always honours O_DIRECT"},
    {"preserve-noatime", .refusal = "the source decides about access times"},
};

static bool is_named(const struct flag *flag, const char *text)
{
    size_t length = strcspn(text, "=");
    for (size_t i = 0; i < length; i++) {
        if (flag->name[i] != (text[i] == '_' ? '-' : text[i]))
            return false;
    }
    return !flag->name[length];
}

/* With a NULL `value`, the first of that name. */
static const struct flag *find_flag(const char *text, const char *value)
{
    for (const struct flag *flag = flags; flag < flags + ARRAY_LEN(flags); flag++) {
        if (is_named(flag, text) &&
            (!value || !flag->value || !*flag->value || !strcmp(flag->value, value)))
            return flag;
    }
    return NULL;
}

/* `text` is NAME or NAME=VALUE, and the user wrote `prefix` before it. */
static int translate(const char *prefix, const char *text, const char *value, struct words *out,
                     struct error *error)
{
    const struct flag *flag = find_flag(text, value);
    int length = (int)MIN(strcspn(text, "="), 100);

    if (!flag || flag->refusal)
        return error_set(error, -EINVAL, "cannot honour %s%.*s: %s", prefix, length, text,
                         flag ? flag->refusal : "pvnfsd does not know it");
    if (!flag->value != !value)
        return error_set(error, -EINVAL, "%s%.*s %s value", prefix, length, text,
                         value ? "takes no" : "needs a");
    for (size_t i = 0; i < ARRAY_LEN(flag->ours) && flag->ours[i]; i++)
        words_add(out, flag->ours[i]);
    if (flag->ours[0] && value && !*flag->value)
        words_add(out, value);
    return 0;
}

/* Commas part the items, and a doubled one stands for itself. */
static int translate_list(const char *list, struct words *out, struct error *error)
{
    AUTO_FREE char *item = must_calloc(strlen(list) + 1, 1);
    int result = 0;

    while (result == 0 && *list) {
        size_t length = 0;
        for (; *list && (*list != ',' || list[1] == ','); list += *list == ',' ? 2 : 1)
            item[length++] = *list;
        item[length] = '\0';
        list += *list == ',';
        const char *equals = strchr(item, '=');
        result = translate("-o ", item, equals ? equals + 1 : NULL, out, error);
    }
    return result;
}

/* virtiofsd's ranges begin and end with the character that parts their numbers. */
static void add_id_range(const char *text, struct words *out)
{
    size_t length = strlen(text);
    if (length < 2 || !ispunct((unsigned char)*text) || text[length - 1] != *text) {
        words_add(out, text);
        return;
    }
    words_printf(out, "%.*s", (int)length - 2, text + 1);
    for (char *at = out->at[out->count - 1]; *at; at++)
        *at = (char)(*at == *text ? ':' : *at);
}

/* Takes the word at `*next`, and its value if it has one. */
static int translate_long(char *const **next, struct words *out, struct error *error)
{
    const char *word = *(*next)++, *equals = strchr(word, '=');
    const struct flag *flag = find_flag(word + 2, NULL);
    AUTO_FREE char *name = must_printf("%.*s", (int)strcspn(word, "="), word);
    bool has_value = flag ? flag->value != NULL : option_takes_value(name + 2);
    const char *value = equals ? equals + 1 : has_value && **next ? *(*next)++ : NULL;

    if (flag && (has_value || !option_exists(name + 2)))
        return translate("--", word + 2, value, out, error);
    words_add(out, has_value ? name : word);
    if (value && (!strcmp(name, "--uid-map") || !strcmp(name, "--gid-map")))
        add_id_range(value, out);
    else if (value && has_value)
        words_add(out, value);
    return 0;
}

int virtiofsd_translate(char *const *arguments, struct words *out, struct error *error)
{
    int result = 0;
    while (result == 0 && *arguments) {
        if (!strncmp(*arguments, "--", 2)) {
            result = translate_long(&arguments, out, error);
            continue;
        }
        const char *word = *arguments++;
        if (!strcmp(word, "-o") && !*arguments)
            result = error_set(error, -EINVAL, "-o needs a list of options");
        else if (!strncmp(word, "-o", 2))
            result = translate_list(word[2] ? word + 2 : *arguments++, out, error);
        else if (strcmp(word, "-f") != 0) /* foreground */
            words_add(out, strcmp(word, "-d") ? word : "--log-level=debug");
    }
    if (words_contain(out, "--no-flock") && words_contain(out, "--no-posix-lock"))
        words_add(out, "--local-locks");
    return result;
}
