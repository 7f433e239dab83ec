/* Adding and removing shares while the daemon runs. */
#include "daemon/commands/command.h"

#include <errno.h>

/* "arguments" are the share's options as on a command line, with paths relative to "directory". */
static int read_options(struct command *command, struct share_options **out)
{
    const json_t *arguments = json_object_get(command->request, "arguments");
    const char *name = command_string(command, "share"),
               *directory = command_string(command, "directory");
    AUTO_WORDS struct words words = {0};

    if (!name || !directory)
        return -EINVAL;
    words_add(&words, directory);
    for (size_t i = 0; i < json_array_size(arguments); i++)
        words_add(&words, json_string_value(json_array_get(arguments, i)) ?: "");
    return options_from_origin(command->daemon->options, name, words.at, out, &command->error);
}

int handle_share_add(struct command *command)
{
    struct share_options *options;

    if (read_options(command, &options) < 0) {
        command->wrong_usage = true;
        return -EINVAL;
    }
    return daemon_add_share(command->daemon, options, false, &command->error);
}

struct use {
    struct share *share;
    bool by_guest, by_command;
};

static void look_for_users(void *arg)
{
    struct use *use = arg;
    use->by_guest = use->share->front_end->connected;
    use->by_command = use->share->commands;
}

int handle_share_remove(struct command *command)
{
    struct served_share *served;
    int result = command_find_share(command, &served);
    if (result < 0)
        return result;

    const char *name = command_string(command, "share");
    struct use use = {.share = &served->share};
    served->changing = true;
    worker_call(served->worker, look_for_users, &use);
    bool forced = json_is_true(json_object_get(command->request, "force"));
    if (use.by_command || (use.by_guest && !forced)) {
        served->changing = false;
        waitq_wake_all(&command->daemon->changed);
        return error_set(&command->error, -EBUSY, "share %s is in use by %s", name,
                         use.by_command
                             ? "another command; wait for it"
                             : "a guest, which would hang; stop the guest, or give --force");
    }
    result = daemon_remove_share(served);
    return result < 0 ? error_set(&command->error, result,
                                  "share %s is removed, but its source did not confirm the last "
                                  "writes; see the daemon's log",
                                  name)
                      : 0;
}
