/* `pvnfs trace`: its arguments, and what its verbs share. */
#include "cli/trace.h"

#include "bench/replay/replay.h"
#include "cli/commands.h"
#include "cli/control_client.h"
#include "cli/report.h"
#include "core/log.h"
#include "core/parse.h"
#include "stack/source.h"
#include "trace/anonymize.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "Usage: pvnfs trace record SHARE -o FILE [--seconds N]\n"
    "       pvnfs trace import PCAP -o FILE\n"
    "       pvnfs trace anonymize FILE -o FILE [--key KEYFILE]\n"
    "       pvnfs trace summary FILE [--cache-size SIZE]...\n"
    "       pvnfs trace clients PCAP\n"
    "       pvnfs trace replay FILE SOURCE [--speed X | --pipeline N] [--client NAME] [--keep]\n"
    "       pvnfs trace replay FILE --socket-path SOCK [the same options]\n"
    "\n"
    "A trace lists operations with their times and results, and never holds file contents.\n"
    "\n"
    "  record     a running share, until Ctrl-C\n"
    "  import     NFSv3 and NFSv4 from a pcap or pcapng capture; - is standard input\n"
    "  anonymize  replace addresses, ids, handles and names\n"
    "  summary    operation mix, sizes, working set, latency, and the hit rates of caches\n"
    "  clients    tell virtual from physical clients, and what a shared cache would save\n"
    "  replay     run the operations in a new scratch folder, and compare the results\n"
    "\n"
    "  -o, --output FILE   the trace to write\n"
    "  --seconds N         stop recording after this long\n"
    "  --key KEYFILE       a secret of 16 to 4096 bytes, which keeps several traces consistent;\n"
    "                      without it a random key is used once\n"
    "  --cache-size SIZE   a cache to simulate, such as 10G; up to 16 of them\n"
    "  --speed X           a multiple of the original speed (default 1)\n"
    "  --pipeline N        as fast as dependencies allow, with 1 to 1024 operations in flight\n"
    "  --socket-path SOCK  replay through a share that no guest is using\n"
    "  --client NAME       replay only the client with this address or host name\n"
    "  --credentials FILE  for an SMB SOURCE, as in 'pvnfsd --help'\n"
    "  --sign, --seal      insist on SMB's signing, or on its encryption\n"
    "  --keep              leave the scratch folder\n"
    "  --partial           use a damaged trace up to the damage\n" CONTROL_USAGE JSON_USAGE;

int trace_fail(const struct error *error)
{
    log_error("%s", error->text);
    return EXIT_FAILURE;
}

struct trace_reader *trace_open_subject(const struct trace_arguments *arguments)
{
    struct error error;
    struct trace_reader *reader = trace_reader_open(arguments->subject, &error);
    if (reader)
        reader->partial = arguments->partial;
    else
        trace_fail(&error);
    return reader;
}

void trace_catch_signals(void (*handler)(int number))
{
    if (signal(SIGHUP, handler) == SIG_IGN)
        signal(SIGHUP, SIG_IGN);
    signal(SIGINT, handler);
    signal(SIGTERM, handler);
    signal(SIGALRM, handler);
}

int trace_print(const struct trace_arguments *arguments, json_t *report,
                void (*print)(const json_t *report), int status)
{
    (arguments->json ? print_json : print)(report);
    json_decref(report);
    return finish_report(status);
}

void trace_print_time(const json_t *times, const char *key)
{
    double time = number_of(times, key);
    if (json_is_object(times))
        printf(" %10.*f", time < 100, time);
    else
        printf(" %10s", "-");
}

static ssize_t read_key(const char *path, uint8_t key[ANONYMIZE_KEY_MAX + 1], struct error *error)
{
    FILE *file = fopen(path, "rbe");
    size_t size = file ? fread(key, 1, ANONYMIZE_KEY_MAX + 1, file) : 0;
    int failure = !file || ferror(file) ? errno : 0;

    if (file)
        fclose(file);
    if (failure)
        return error_set(error, -1, "cannot read the key %s: %s", path, strerror(failure));
    if (size < ANONYMIZE_KEY_MIN || size > ANONYMIZE_KEY_MAX)
        return error_set(error, -1,
                         "the key %s must have %d to %d bytes; 'head -c 32 /dev/urandom' makes one",
                         path, ANONYMIZE_KEY_MIN, ANONYMIZE_KEY_MAX);
    return (ssize_t)size;
}

int run_anonymize(const struct trace_arguments *arguments)
{
    uint8_t key[ANONYMIZE_KEY_MAX + 1];
    struct error error;
    ssize_t key_size = 32;

    random_bytes(key, (size_t)key_size);
    if (arguments->key && (key_size = read_key(arguments->key, key, &error)) < 0)
        return trace_fail(&error);
    struct trace_reader *reader = trace_open_subject(arguments);
    if (!reader)
        return EXIT_FAILURE;

    struct trace_writer *writer = trace_writer_open(arguments->output, false, &error);
    int result = writer ? trace_anonymize(reader, writer, key, (size_t)key_size, &error) : -EIO;
    if (result == 0)
        result = trace_writer_finish(writer, &error);
    else if (writer)
        trace_writer_discard(writer);
    explicit_bzero(key, sizeof(key));
    trace_reader_close(reader);
    return result < 0 ? trace_fail(&error) : report_done(arguments->json);
}

static const struct verb {
    const char *name;
    trace_verb *run;
    const char *subject, *options;
} verbs[] = {
    {"record", run_record, "SHARE", "--output --seconds "},
    {"import", run_import, "PCAP", "--output "},
    {"anonymize", run_anonymize, "FILE", "--output --key --partial "},
    {"summary", run_summary, "FILE", "--cache-size --partial "},
    {"clients", run_clients, "PCAP", ""},
    {"replay", run_replay, "FILE",
     "--speed --pipeline --socket-path --client --credentials --sign --seal --keep --partial "},
};

static bool takes(const struct verb *verb, const char *option)
{
    AUTO_FREE char *word = must_printf("%s ", option);
    return !strchr(option, ' ') && !strncmp(option, "--", 2) && strstr(verb->options, word);
}

/* Returns NULL, or what the option takes if `value` is not that. */
static const char *set_option(struct trace_arguments *out, const char *option, const char *value)
{
    struct summary_options *summary = &out->summary;
    uint64_t number;

    if (!strcmp(option, "--seconds"))
        return parse_seconds(value, &out->duration) && out->duration >= MILLISECOND
                   ? NULL
                   : "a number of seconds above 0";
    if (!strcmp(option, "--pipeline"))
        return parse_number(value, 1, REPLAY_PIPELINE_MAX, &out->pipeline)
                   ? NULL
                   : "a number from 1 to 1024";
    if (!strcmp(option, "--speed")) {
        out->speed = parse_seconds(value, &number) ? (double)number / SECOND : 0;
        return out->speed > 0 ? NULL : "a number above 0, such as 0.5 or 10";
    }
    if (!strcmp(option, "--cache-size")) {
        if (summary->cache_count == LRU_SIZES_MAX || !parse_size(value, &number) ||
            number < SUMMARY_BLOCK)
            return "a size of at least 4K, up to 16 times";
        summary->cache_sizes[summary->cache_count++] = number;
        return NULL;
    }
    *(!strcmp(option, "--output")        ? &out->output
      : !strcmp(option, "--key")         ? &out->key
      : !strcmp(option, "--client")      ? &out->client
      : !strcmp(option, "--credentials") ? &out->stack.credentials
                                         : &out->socket_path) = value;
    return *value ? NULL : "a name";
}

/* Takes the option at `*next`, and its value if it has one. */
static int parse_option(const struct verb *verb, char ***next, struct trace_arguments *out,
                        struct error *error)
{
    const char *word = *(*next)++, *equals = strchr(word, '=');
    AUTO_FREE char *option =
        must_printf("%.*s", (int)(!strcmp(word, "-o") ? strlen("--output") : strcspn(word, "=")),
                    !strcmp(word, "-o") ? "--output" : word);
    bool *flag = !strcmp(option, "--keep")      ? &out->keep
                 : !strcmp(option, "--partial") ? &out->partial
                 : !strcmp(option, "--sign")    ? &out->stack.smb.sign
                 : !strcmp(option, "--seal")    ? &out->stack.smb.seal
                                                : NULL;

    if (!takes(verb, option) || (flag && equals))
        return error_set(error, -EINVAL, "'trace %s' has no option '%s'", verb->name, word);
    if (flag) {
        *flag = true;
        return 0;
    }
    if (!equals && !**next)
        return error_set(error, -EINVAL, "%s needs a value", word);
    const char *value = equals ? equals + 1 : *(*next)++, *wanted = set_option(out, option, value);
    return wanted ? error_set(error, -EINVAL, "%s takes %s, not '%s'", option, wanted, value) : 0;
}

static int parse(const struct verb *verb, char **words, struct trace_arguments *out,
                 struct error *error)
{
    bool replays = verb->run == run_replay;
    struct source source;

    while (*words) {
        if (words[0][0] == '-' && words[0][1]) {
            if (parse_option(verb, &words, out, error) < 0)
                return -EINVAL;
        } else if (!out->subject) {
            out->subject = *words++;
        } else if (replays && !out->source) {
            out->source = *words++;
        } else {
            return error_set(error, -EINVAL, "unexpected '%s'", source_fit_to_show(*words));
        }
    }
    if (!out->subject)
        return error_set(error, -EINVAL, "'trace %s' needs a %s", verb->name, verb->subject);
    if (takes(verb, "--output") && (!out->output || !strcmp(out->output, "-")))
        return error_set(error, -EINVAL, "give the file to write with -o");
    if (replays && !out->source == !out->socket_path)
        return error_set(error, -EINVAL, "give either a SOURCE or --socket-path");
    if (out->speed > 0 && out->pipeline)
        return error_set(error, -EINVAL, "give either --speed or --pipeline");
    if (out->socket_path && (out->stack.credentials || out->stack.smb.sign || out->stack.smb.seal))
        return error_set(error, -EINVAL,
                         "--credentials, --sign and --seal need a SOURCE; a daemon takes its own");
    return out->source ? stack_parse_source(out->source, &out->stack, &source, error) : 0;
}

static int run(struct control_arguments *common)
{
    struct trace_arguments arguments = {.control = common->socket, .json = common->json};
    struct error error = {"give record, import, anonymize, summary, clients or replay"};

    if (common->help)
        return fputs(usage, stdout) < 0;
    for (size_t i = 0; common->rest.count && i < ARRAY_LEN(verbs); i++) {
        if (!strcmp(common->rest.at[0], verbs[i].name) &&
            parse(&verbs[i], common->rest.at + 1, &arguments, &error) == 0)
            return verbs[i].run(&arguments);
    }
    log_error("%s; see 'pvnfs trace --help'", error.text);
    return EXIT_USAGE;
}

int command_trace(int argc, char **argv)
{
    return control_main(argc, argv, run);
}
