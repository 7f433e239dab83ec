#include "daemon/restart.h"

#include "daemon/commands/command.h"

int handle_restart(struct command *command)
{
    bool force = json_is_true(json_object_get(command->request, "force"));
    return restart_daemon(command->daemon, force, command->socket, &command->error);
}
