#include "daemon/commands/command.h"

#include "proto/control.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define PROGRESS_INTERVAL (200 * MILLISECOND)

const char *command_string(struct command *command, const char *key)
{
    const char *value = json_string_value(json_object_get(command->request, key));
    if (!value)
        error_format(&command->error,
                     "a request is one line of JSON, and this one needs a string \"%s\"", key);
    return value;
}

struct visit {
    struct command *command;
    struct share *share;
    int (*work)(struct command *command, struct share *share);
    int result;
};

static void visit_share(void *arg)
{
    struct visit *visit = arg;
    struct share *share = visit->share;

    share->commands++;
    visit->result = share_summon(share, &visit->command->error);
    share->commands--;
    waitq_wake_all(&share->changed);
    if (visit->result < 0)
        return;
    if (share->resting) {
        visit->result = error_set(&visit->command->error, -EAGAIN,
                                  "share %s is being handed over; try again", share->options->name);
        return;
    }
    if (!share->fs || share->trying || share->closing) {
        visit->result = error_set(
            &visit->command->error, -EAGAIN, "share %s %s", share->options->name,
            share->closing ? "is stopping" : "has not reached its source; 'pvnfs status' says why");
        return;
    }
    share->commands++;
    visit->result = visit->work(visit->command, share);
    share->commands--;
    waitq_wake_all(&share->changed);
}

int command_find_share(struct command *command, struct served_share **out)
{
    const char *name = command_string(command, "share");

    *out = name ? daemon_find_share(command->daemon, name, &command->error) : NULL;
    if (!*out)
        return -ENOENT;
    if ((*out)->changing)
        return error_set(&command->error, -EAGAIN, "share %s is starting or stopping; try again",
                         name);
    return 0;
}

int command_on_share(struct command *command,
                     int (*work)(struct command *command, struct share *share))
{
    struct served_share *served;
    int result = command_find_share(command, &served);
    if (result < 0)
        return result;

    struct visit visit = {command, &served->share, work, 0};
    worker_call(served->worker, visit_share, &visit);
    return visit.result;
}

/* A line this short goes into a Unix socket whole or not at all. */
void command_progress(struct command *command, const char *format, ...)
{
    struct error text;
    va_list args;

    if (now_ns() < command->next_progress)
        return;
    command->next_progress = now_ns() + PROGRESS_INTERVAL;
    va_start(args, format);
    vsnprintf(text.text, sizeof(text.text), format, args);
    va_end(args);

    json_t *message = json_pack("{so}", "progress", control_text(text.text));
    AUTO_FREE char *line = control_encode(message);
    json_decref(message);
    if (send(command->socket, line, strlen(line), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
        errno == EPIPE && !command->outlasts_client)
        command->cancelled = true;
}

bool command_cancelled(const struct command *command)
{
    return command->cancelled;
}
