/*
 * "share attach": takes over the guest of a pvnfsd that was launched on a share's "directory" with
 * "arguments". The reply's "share" is that share's name, or null. A request that comes without the
 * guest's connection is only checked.
 */
#include "core/timer.h"
#include "daemon/commands/command.h"
#include "daemon/launch/placeholder.h"

#include <errno.h>
#include <string.h>

/* A QEMU that has just exited may be followed by the next before the share has noticed. */
#define PATIENCE (2 * SECOND)
#define RETRY (20 * MILLISECOND)

/* Options that concern only the launched process. */
static const char *const for_launcher[] = {"fd",         "socket-path", "socket-group",
                                           "shared-dir", "control",     "sandbox",
                                           "log-level",  "syslog",      NULL};

/* Options that can differ from one guest of a share to the next. */
static const char *const for_guest[] = {
    "cache",    "attr-timeout",  "negative-timeout", "local-locks", "needs-locks",
    "no-flock", "no-posix-lock", "no-xattr",         "readonly",    NULL};

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names;
}

static int choose_words(struct command *command, const struct share_options *share,
                        struct words *out)
{
    const json_t *arguments = json_object_get(command->request, "arguments");

    for (size_t i = 0; i < json_array_size(arguments); i++) {
        const char *word = json_string_value(json_array_get(arguments, i)) ?: "";
        const char *bare = word + strspn(word, "-");
        AUTO_FREE char *name = must_printf("%.*s", (int)strcspn(bare, "="), bare);
        bool wanted = is_among(name, for_guest);

        if (!wanted && !is_among(name, for_launcher))
            return error_set(&command->error, -EINVAL,
                             "cannot honour --%.100s for one guest; set it in the configuration of "
                             "share %s",
                             name, share->name);
        if (wanted)
            words_add(out, word);
        if (!option_takes_value(name) || strchr(word, '='))
            continue;
        const char *value = json_string_value(json_array_get(arguments, ++i));
        if (wanted)
            words_add(out, value ?: "");
    }
    return 0;
}

/* Leaves in `draft` the share's options as this guest is to have them. */
static int read_terms(struct command *command, const struct share_options *share,
                      struct options *draft)
{
    AUTO_WORDS struct words words = {0};

    int result = choose_words(command, share, &words);
    if (result == 0)
        result = options_for_guest(share, &words, draft, &command->error);
    if (result == 0 && draft->share.stack.readonly && !share->stack.readonly)
        result = error_set(&command->error, -EINVAL,
                           "cannot honour --readonly: share %s is writable; give it readonly = yes",
                           share->name);
    command->wrong_usage = result < 0;
    return result;
}

struct offer {
    struct command *command;
    struct share *share;
    const struct session_options *terms;
    int result;
};

static void offer_on_worker(void *arg)
{
    struct offer *offer = arg;
    struct command *command = offer->command;
    struct share *share = offer->share;

    if (share->fs && session_check_terms(offer->terms, share->fs, &command->error) < 0) {
        command->wrong_usage = true;
        offer->result = -EINVAL;
    } else if (command->descriptor < 0) {
        offer->result = 0;
    } else if (share->front_end && share->front_end->adopt &&
               share->front_end->adopt(share->front_end, command->descriptor, offer->terms)) {
        command->descriptor = -1;
        offer->result = 0;
    }
}

static struct served_share *find_share(struct daemon *daemon, const char *directory)
{
    list_for_each (struct served_share, served, &daemon->shares, link) {
        if (placeholder_is(served->options, directory))
            return served;
    }
    return NULL;
}

static int try_to_attach(struct command *command, const char *directory)
{
    struct served_share *served = find_share(command->daemon, directory);
    struct options draft;

    json_object_set_new(command->reply, "share",
                        served ? json_string(served->options->name) : json_null());
    if (!served)
        return 0;
    struct offer offer = {command, &served->share, &draft.share.session, -EBUSY};
    error_format(&command->error,
                 served->changing
                     ? "share %s is starting or stopping; try again"
                     : "share %s is in use by a guest; give each guest a share of its own",
                 served->options->name);
    options_init(&draft);
    int result = read_terms(command, served->options, &draft);
    if (result == 0 && !served->changing)
        worker_call(served->worker, offer_on_worker, &offer);
    options_free(&draft);
    return result ?: offer.result;
}

int handle_share_attach(struct command *command)
{
    const char *directory = command_string(command, "directory");
    uint64_t deadline = now_ns() + PATIENCE;
    int result = -EINVAL;

    while (directory && (result = try_to_attach(command, directory)) == -EBUSY &&
           now_ns() < deadline)
        coro_sleep(RETRY, "the last guest to leave");
    return result;
}
