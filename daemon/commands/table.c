#include "daemon/commands/command.h"

#include <errno.h>
#include <string.h>

static const struct {
    const char *name;
    command_handler *handle;
} handlers[] = {
    {"trace record", handle_trace_record}, {"status", handle_status},
    {"cache status", handle_cache_status}, {"cache warm", handle_cache_warm},
    {"cache flush", handle_cache_flush},   {"cache drop", handle_cache_drop},
    {"cache check", handle_cache_check},   {"share add", handle_share_add},
    {"share remove", handle_share_remove}, {"share attach", handle_share_attach},
    {"snapshot", handle_snapshot},         {"snapshot source", handle_snapshot_source},
    {"restart", handle_restart},
};

int command_dispatch(struct command *command)
{
    const char *name = command_string(command, "command");
    if (!name)
        return -EINVAL;
    for (size_t i = 0; i < ARRAY_LEN(handlers); i++) {
        if (!strcmp(name, handlers[i].name))
            return handlers[i].handle(command);
    }
    return error_set(&command->error, -ENOSYS,
                     "the daemon does not know the command '%.100s'; it may be older than pvnfs",
                     name);
}
