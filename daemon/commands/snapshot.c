/* The snapshot commands that only a share's writer can carry out. The rest need just its source. */
#include "snapshot/snapshot.h"
#include "daemon/commands/command.h"
#include "daemon/fuse/session.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct task {
    struct job job;
    struct command *command;
    struct share *share;
};

static bool is_mounted(struct job *job)
{
    return session_counters(container_of(job, struct task, job)->share->session).mounted;
}

static bool visiting(struct job *job, const char *path)
{
    struct command *command = container_of(job, struct task, job)->command;
    if (job->visited % 1000 == 0)
        command_progress(command, "%" PRIu64 " files", job->visited);
    return !command_cancelled(command);
}

static YIELDS int change(struct command *command, struct share *share)
{
    const char *verb = command_string(command, "verb"), *name = command_string(command, "name");
    struct task task = {{.visiting = visiting, .is_mounted = is_mounted}, command, share};
    struct job *job = &task.job;
    int result;

    if (!verb || !name)
        return -EINVAL;
    job->shared = json_is_true(json_object_get(command->request, "shared"));
    command->outlasts_client = !strcmp(verb, "rollback");
    if (!strcmp(verb, "create"))
        result = snapshot_create(share->fs, name,
                                 json_is_true(json_object_get(command->request, "full")), job);
    else if (!strcmp(verb, "delete"))
        result = snapshot_delete(share->fs, name, job);
    else if (strcmp(verb, "rollback"))
        result = error_set(&job->error, -EINVAL, "the daemon does not know '%.100s'", verb);
    else
        result = snapshot_rollback(share->fs, name, job);
    command->error = job->error;
    json_object_set_new(command->reply, "faults", json_integer((json_int_t)job->findings));
    return result;
}

static YIELDS int describe(struct command *command, struct share *share)
{
    const struct stack_options *stack = &share->options->stack;
    bool drains = json_is_true(json_object_get(command->request, "drain"));
    int result = drains ? fs_hold(share->fs) : 0;
    if (drains && result == 0) {
        fs_release(share->fs);
        result = share->fs->ops->syncfs(share->fs);
    }
    if (result < 0)
        return error_set(&command->error, result, "cannot make pending writes stable: %s",
                         strerror(-result));
    /* The caller has another working directory. */
    const struct source *source = &share->options->source;
    AUTO_FREE char *directory =
        source->kind == SOURCE_LOCAL ? realpath(source->directory, NULL) : NULL;
    AUTO_FREE char *credentials = stack->credentials ? realpath(stack->credentials, NULL) : NULL;
    json_t *fields =
        json_pack("{ss ss* sb sb sb}", "source", directory ?: share->options->source_text,
                  "credentials", credentials, "sign", stack->smb.sign, "seal", stack->smb.seal,
                  "mounted", session_counters(share->session).mounted);
    if (json_object_update_new(command->reply, fields) < 0)
        return error_set(&command->error, -EILSEQ, "the share's source is not in UTF-8");
    return 0;
}

int handle_snapshot(struct command *command)
{
    return command_on_share(command, change);
}

int handle_snapshot_source(struct command *command)
{
    return command_on_share(command, describe);
}
