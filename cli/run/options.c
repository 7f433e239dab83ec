#include "cli/run/options.h"

#include "core/parse.h"

#include <errno.h>
#include <string.h>

#define CPUS_MAX 64
#define MEMORY_MIN (256 * MIB)

const char run_usage[] =
    "Usage: pvnfs run SOURCE [OPTION...] [-- COMMAND...]\n"
    "       pvnfs run --attach SOCKET [OPTION...] [-- COMMAND...]\n"
    "\n"
    "Boots a throwaway guest with the share at /mnt and the host's programs, runs COMMAND or a\n"
    "shell there as root, and exits as that does.\n"
    "\n"
    "  --attach SOCKET    mount the share of a running daemon; further shares go to /mnt2, ...\n"
    "  --kernel KERNEL    6.12 (the default) or 6.1, fetched from Debian once; or an image's path\n"
    "  --cpus N           1 to 64 (default 2)\n"
    "  --queues N         request queues of each share, 1 to 64 (default: one for each CPU)\n"
    "  --memory SIZE      at least 256M (default 1G)\n"
    "  --timeout SECONDS  fail if the guest has not finished by then\n"
    "  --accel kvm|tcg    by default KVM if a trial boot works, and emulation otherwise\n"
    "  --qemu-arg WORD    add one word to QEMU's command line\n"
    "  --verbose          show the guest's console and the daemons' logs as they are written\n"
    "\n"
    "Other options go to pvnfsd, and must follow SOURCE; see 'pvnfsd --help'.\n";

/* Each setter returns NULL, or what the option takes if `value` is not that. */

static const char *set_attach(struct run_options *options, const char *value)
{
    words_add(&options->sockets, value);
    return NULL;
}

static const char *set_kernel(struct run_options *options, const char *value)
{
    options->kernel = value;
    return NULL;
}

static const char *set_cpus(struct run_options *options, const char *value)
{
    return parse_number(value, 1, CPUS_MAX, &options->cpus) ? NULL : "a number from 1 to 64";
}

static const char *set_queues(struct run_options *options, const char *value)
{
    return parse_number(value, 1, CPUS_MAX, &options->queues) ? NULL : "a number from 1 to 64";
}

static const char *set_memory(struct run_options *options, const char *value)
{
    bool fits = parse_size(value, &options->memory) && options->memory >= MEMORY_MIN;
    return fits ? NULL : "a size of at least 256M";
}

static const char *set_timeout(struct run_options *options, const char *value)
{
    bool fits = parse_seconds(value, &options->timeout) && options->timeout > 0;
    return fits ? NULL : "a number of seconds above 0";
}

static const char *set_accel(struct run_options *options, const char *value)
{
    options->accelerator = value;
    return !strcmp(value, "kvm") || !strcmp(value, "tcg") ? NULL : "kvm or tcg";
}

static const char *set_qemu_arg(struct run_options *options, const char *value)
{
    words_add(&options->qemu_arguments, value);
    return NULL;
}

static const struct setting {
    const char *name;
    const char *(*set)(struct run_options *options, const char *value);
} settings[] = {
    {"--attach", set_attach},     {"--kernel", set_kernel},   {"--cpus", set_cpus},
    {"--memory", set_memory},     {"--timeout", set_timeout}, {"--accel", set_accel},
    {"--qemu-arg", set_qemu_arg}, {"--queues", set_queues},
};

/* getopt would not do: it cannot pass on options that it does not know. */
static const struct setting *find_setting(const char *word)
{
    size_t length = strcspn(word, "=");
    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        if (strlen(settings[i].name) == length && !strncmp(settings[i].name, word, length))
            return &settings[i];
    }
    return NULL;
}

/* Takes the word at `*next`, and its value if it has one. */
static int parse_word(struct run_options *options, char ***next, struct error *error)
{
    const char *word = *(*next)++;
    const struct setting *setting = find_setting(word);

    if (setting) {
        const char *equals = strchr(word, '=');
        if (!equals && !**next)
            return error_set(error, -EINVAL, "%s needs a value", word);
        const char *value = equals ? equals + 1 : *(*next)++;
        const char *wanted = setting->set(options, value);
        if (wanted)
            return error_set(error, -EINVAL, "%s takes %s, not '%s'", setting->name, wanted, value);
    } else if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
        options->help = true;
    } else if (!strcmp(word, "--verbose")) {
        options->verbose = true;
    } else if (word[0] == '-' && !options->source) {
        return error_set(error, -EINVAL, "unknown option '%s': pvnfsd's options follow a SOURCE",
                         word);
    } else if (!options->source) {
        options->source = word;
    } else if (word[0] != '-' && !options->daemon_arguments.count) {
        return error_set(error, -EINVAL, "unexpected '%s': put -- before the command", word);
    } else {
        words_add(&options->daemon_arguments, word);
    }
    return 0;
}

int run_options_parse(struct run_options *options, char **words, struct error *error)
{
    *options =
        (struct run_options){.kernel = "6.12", .cpus = 2, .memory = 1024 * MIB, .timeout = NEVER};
    while (*words && strcmp(*words, "--") != 0) {
        int result = parse_word(options, &words, error);
        if (result < 0 || options->help)
            return result;
    }
    if (*words)
        words_add_array(&options->command, (const char *const *)words + 1);

    size_t shares = options->sockets.count + (options->source != NULL);
    if (shares == 0)
        return error_set(error, -EINVAL, "give a SOURCE or --attach SOCKET");
    if (shares > RUN_SHARES_MAX)
        return error_set(error, -EINVAL, "a guest takes at most %d shares", RUN_SHARES_MAX);
    return 0;
}

void run_options_free(struct run_options *options)
{
    words_free(&options->sockets);
    words_free(&options->daemon_arguments);
    words_free(&options->qemu_arguments);
    words_free(&options->command);
}
