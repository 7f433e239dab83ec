/* `pvnfs restart`: a running daemon replaces itself with the installed program. */
#include "cli/commands.h"
#include "cli/control_client.h"
#include "cli/report.h"
#include "core/error.h"
#include "core/log.h"

#include <stdio.h>

static const char usage[] =
    "Usage: pvnfs restart [--force] [--json]\n"
    "\n"
    "Has a running daemon execute the pvnfsd that is now installed, which reads the configuration\n"
    "again. Guests keep their mounts, open files and locks, and see a short pause. If the new\n"
    "program or configuration would not do, nothing changes.\n"
    "\n" CONTROL_USAGE
    "  --force         go on even if an open file or a lock may not survive\n" JSON_USAGE;

static int run(struct control_arguments *arguments)
{
    bool force = control_take_switch(arguments, "--force");
    json_t *reply;

    if (arguments->help)
        return fputs(usage, stdout) < 0;
    if (!control_expect(arguments, 0, 0, "restart"))
        return EXIT_USAGE;
    int status =
        control_call(arguments->socket, json_pack("{ss sb}", "command", "restart", "force", force),
                     NEVER, &reply);
    if (reply && arguments->json)
        print_json(reply);
    else if (reply)
        log_info("the daemon now runs pvnfsd %s", text_of(reply, "version"));
    json_decref(reply);
    return finish_report(status);
}

int command_restart(int argc, char **argv)
{
    return control_main(argc, argv, run);
}
