#include "daemon/config.h"

#include "daemon/config_file.h"
#include "daemon/launch/placeholder.h"
#include "proto/control.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define complain(error, line, format, ...)                                                         \
    error_set(error, -EINVAL, "%s:%d: " format, (line)->file, (line)->number, ##__VA_ARGS__)

static char *directory_of(const char *file)
{
    AUTO_FREE char *copy = must_strdup(file);
    const char *directory = dirname(copy);
    return realpath(directory, NULL) ?: must_strdup(directory);
}

static int is_config_name(const struct dirent *entry)
{
    return fnmatch("*.conf", entry->d_name, FNM_PERIOD) == 0;
}

/* The file, then those in conf.d beside it, in order of name. */
static int read_files(const char *path, struct config_lines *lines, struct error *error)
{
    AUTO_FREE char *parent = directory_of(path);
    AUTO_FREE char *directory = must_printf("%s/conf.d", parent);
    struct dirent **entries = NULL;

    int result = config_file_read(path, lines, error);
    int count = result < 0 ? 0 : scandir(directory, &entries, is_config_name, alphasort);
    if (count < 0 && errno != ENOENT)
        result = error_set(error, -errno, "cannot read %s: %s", directory, strerror(errno));
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *file = must_printf("%s/%s", directory, entries[i]->d_name);
        if (result == 0)
            result = config_file_read(file, lines, error);
        free(entries[i]);
    }
    free(entries);
    return result;
}

static bool is_daemon_section(const struct config_line *line)
{
    return !strcasecmp(line->section, "daemon");
}

/* The NAME of [share NAME], or NULL. */
static const char *share_name(const struct config_line *line)
{
    const char *rest = line->section + strlen("share");
    if (strncasecmp(line->section, "share", strlen("share")) != 0 || !strspn(rest, " \t"))
        return NULL;
    return rest + strspn(rest, " \t");
}

/* Where `line`'s key or share was given before; NULL if it is the first. */
static const struct config_line *earlier_twin(const struct config_lines *lines,
                                              const struct config_line *line)
{
    for (const struct config_line *other = line; other-- > lines->at;) {
        if (!line->key && !other->key && share_name(other) &&
            !strcmp(share_name(other), share_name(line)))
            return other;
        if (line->key && !other->key && !is_daemon_section(line))
            break;
        if (line->key && other->key && is_daemon_section(other) == is_daemon_section(line) &&
            !strcmp(option_of_key(other->key), option_of_key(line->key)))
            return other;
    }
    return NULL;
}

static int set_key(const struct config_lines *lines, const struct config_line *line,
                   struct options *options, struct error *error)
{
    const struct config_line *twin = earlier_twin(lines, line);
    AUTO_FREE char *directory = directory_of(line->file);

    if (twin && !option_repeats(line->key))
        return complain(error, line, "%s was already given at %s:%d", line->key, twin->file,
                        twin->number);
    if (options_set_key(options, is_daemon_section(line) ? SCOPE_DAEMON : SCOPE_SHARE, line->key,
                        line->value, directory, error) < 0)
        return complain(error, line, "%s", error->text);
    return 0;
}

static int check_socket(const struct config *config, const struct share_options *share,
                        struct error *error)
{
    if (!strcmp(share->socket_path, config->options.control_path))
        return error_set(error, -EINVAL, "share %s has the control socket's path", share->name);
    for (unsigned i = 0; i + 1 < config->share_count; i++) {
        if (!strcmp(share->socket_path, config->shares[i]->socket_path))
            return error_set(error, -EINVAL, "shares %s and %s have the same socket-path",
                             config->shares[i]->name, share->name);
        if (placeholder_check_pair(config->shares[i], share, error) < 0)
            return -EINVAL;
    }
    return 0;
}

static int add_share(struct config *config, const struct config_lines *lines,
                     const struct config_line *heading, struct error *error)
{
    const struct config_line *twin = earlier_twin(lines, heading);
    struct options draft;
    int result = 0;

    if (twin)
        return complain(error, heading, "share %s was already given at %s:%d", share_name(heading),
                        twin->file, twin->number);
    if (config->share_count == SHARES_MAX)
        return complain(error, heading, "one daemon serves at most %d shares", SHARES_MAX);

    options_begin_share(&config->options, &draft);
    for (const struct config_line *line = heading + 1;
         result == 0 && line < lines->at + lines->count && line->key; line++)
        result = set_key(lines, line, &draft, error);
    if (result == 0) {
        struct share_options **slot = &config->shares[config->share_count];
        result = options_finish_share(&draft, share_name(heading), slot, error);
        if (result == 0) {
            config->share_count++;
            result = check_socket(config, *slot, error);
        }
        if (result < 0)
            result = complain(error, heading, "%s", error->text);
    }
    options_free(&draft);
    return result;
}

/* [daemon] comes first wherever it stands, since it holds the defaults; the command line wins. */
static int load_files(struct config *config, char *const *words, struct error *error)
{
    struct options *options = &config->options;
    struct config_lines lines = {0};

    options->control_path = CONTROL_DEFAULT_PATH;
    int result = read_files(options->config_path, &lines, error);
    for (const struct config_line *line = lines.at; result == 0 && line < lines.at + lines.count;
         line++) {
        if (!is_daemon_section(line) && !share_name(line))
            result = complain(error, line, "unknown section [%s]; use [daemon] or [share NAME]",
                              line->section);
        else if (is_daemon_section(line) && line->key)
            result = set_key(&lines, line, options, error);
    }
    if (result == 0)
        result = options_set_words(options, SCOPE_DAEMON, words, NULL, error);
    if (result == 0 && options_check_cache(options, error) < 0)
        result = error_set(error, -EINVAL, "%s: [daemon]: %s", options->config_path, error->text);
    for (const struct config_line *line = lines.at; result == 0 && line < lines.at + lines.count;
         line++) {
        if (share_name(line) && !line->key)
            result = add_share(config, &lines, line, error);
    }
    config_lines_free(&lines);
    return result < 0 ? EXIT_FAILURE : 0;
}

int config_load(struct config *config, char *const *words, struct error *error)
{
    struct options *options = &config->options;
    const struct share_options *share = &options->share;

    options_init(options);
    if (options_set_words(options, SCOPE_ALL, words, NULL, error) < 0)
        return EXIT_USAGE;

    bool one_share = share->source_text || share->socket_path;
    if (!one_share && !options->config_path &&
        (options->check_config || access(CONFIG_DEFAULT_PATH, F_OK) == 0))
        options->config_path = CONFIG_DEFAULT_PATH;
    if (options->config_path || options->check_config) {
        if (options_set_words(options, SCOPE_DAEMON, words, NULL, error) < 0)
            return EXIT_USAGE;
        return load_files(config, words, error);
    }

    if (!share->source_text || (!share->socket_path && share->fuse_fd < 0 && share->listen_fd < 0))
        return error_set(error, EXIT_USAGE,
                         "give --socket-path SOCK and --shared-dir SOURCE, or --config FILE; "
                         "'pvnfsd --help' says more");
    if (share->socket_path && share->listen_fd >= 0)
        return error_set(error, EXIT_USAGE, "give --socket-path or --fd, not both");
    if (share->socket_path && share->fuse_fd >= 0)
        return error_set(error, EXIT_USAGE, "a host mount has no socket; leave out --socket-path");
    if (options_finish_share(options, "default", &config->shares[0], error) < 0)
        return EXIT_USAGE;
    /* The daemon's own options point into these strings too, and it may outlive the share. */
    options->share.strings = config->shares[0]->strings;
    config->shares[0]->strings = (struct words){0};
    config->shares[0]->session.name = config->shares[0]->source_text;
    config->share_count = 1;
    return 0;
}

void config_free(struct config *config)
{
    for (unsigned i = 0; i < config->share_count; i++)
        share_options_free(config->shares[i]);
    options_free(&config->options);
}
