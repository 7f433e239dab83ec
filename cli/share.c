/* `pvnfs share`: the shares of a running daemon. */
#include "cli/share.h"

#include "cli/commands.h"
#include "cli/report.h"
#include "core/error.h"
#include "core/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "Usage: pvnfs share add NAME SOURCE --socket-path SOCK [SHARE OPTION...]\n"
    "       pvnfs share remove NAME [--force]\n"
    "       pvnfs share list [--json]\n"
    "       pvnfs share show NAME [--tag TAG] [--format qemu|libvirt|launched]\n"
    "       pvnfs share kernel NAME DIR\n"
    "\n"
    "Changes what a running daemon serves; its configuration file stays as it is. 'add' returns\n"
    "once the source has been reached, and takes the share options of 'pvnfsd --help'. 'remove'\n"
    "makes pending writes stable, and deletes no file.\n"
    "\n"
    "'show' prints the QEMU arguments and libvirt XML for a share. 'kernel' copies its vmlinuz\n"
    "and initrd.img to DIR, for a guest whose root it is.\n"
    "\n" CONTROL_USAGE
    "  --force         remove a share that a guest is using, which then hangs\n" JSON_USAGE;

static int call(const struct control_arguments *arguments, json_t *request)
{
    json_t *reply;
    int status = control_call(arguments->socket, request, NEVER, &reply);
    if (reply && arguments->json)
        print_json(reply);
    json_decref(reply);
    return finish_report(status);
}

static void warn_of_standby(const struct control_arguments *arguments)
{
    json_t *share;
    if (share_look_up(arguments, &share) == 0 && json_is_true(json_object_get(share, "standby")))
        log_warn("share %s stands by for a migration, and no guest can mount it: %s",
                 text_of(share, "name"), text_of(share, "last_error"));
    json_decref(share);
}

static int add(struct control_arguments *arguments)
{
    const struct words *rest = &arguments->rest;
    AUTO_FREE char *directory = getcwd(NULL, 0);

    if (rest->count < 3 || rest->at[1][0] == '-' || rest->at[2][0] == '-') {
        log_error("give NAME and SOURCE first; see 'pvnfs share --help'");
        return EXIT_USAGE;
    }
    json_t *words = json_pack("[s]", "--shared-dir");
    bool encoded = true;
    for (size_t i = 2; i < rest->count; i++)
        encoded &= json_array_append_new(words, json_string(rest->at[i])) == 0;

    json_t *request = encoded
                          ? json_pack("{ss ss ss sO}", "command", "share add", "share", rest->at[1],
                                      "directory", directory ?: "/", "arguments", words)
                          : NULL;
    json_decref(words);
    int status = call(arguments, request);
    if (status == 0)
        warn_of_standby(arguments);
    return status;
}

static int remove_share(struct control_arguments *arguments)
{
    bool force = control_take_switch(arguments, "--force");
    if (!control_expect(arguments, 2, 2, "share"))
        return EXIT_USAGE;
    return call(arguments, json_pack("{ss ss sb}", "command", "share remove", "share",
                                     arguments->rest.at[1], "force", force));
}

static int list(struct control_arguments *arguments)
{
    json_t *reply, *share;
    size_t index;

    if (!control_expect(arguments, 1, 1, "share"))
        return EXIT_USAGE;
    if (arguments->json)
        return call(arguments, json_pack("{ss}", "command", "status"));
    int status = control_call(arguments->socket, json_pack("{ss}", "command", "status"),
                              10 * SECOND, &reply);
    json_array_foreach(json_object_get(reply, "shares"), index, share)
    {
        printf("%-16s %-10s %s on %s\n", text_of(share, "name"), text_of(share, "state"),
               text_of(share, "source"),
               *text_of(share, "socket_path") ? text_of(share, "socket_path") : "a host mount");
    }
    json_decref(reply);
    return finish_report(status);
}

int share_look_up(const struct control_arguments *arguments, json_t **share)
{
    const char *name = arguments->rest.at[1];
    json_t *reply;

    int status =
        control_call(arguments->socket, json_pack("{ss ss}", "command", "status", "share", name),
                     10 * SECOND, &reply);
    *share = json_incref(json_array_get(json_object_get(reply, "shares"), 0));
    json_decref(reply);
    if (status || *text_of(*share, "socket_path"))
        return status;
    log_error("share %s has no socket of its own", name);
    json_decref(*share);
    *share = NULL;
    return EXIT_FAILURE;
}

static int run(struct control_arguments *arguments)
{
    const char *verb = arguments->rest.count ? arguments->rest.at[0] : "";

    if (arguments->help)
        return fputs(usage, stdout) < 0;
    if (!strcmp(verb, "add"))
        return add(arguments);
    if (!strcmp(verb, "remove"))
        return remove_share(arguments);
    if (!strcmp(verb, "list"))
        return list(arguments);
    if (!strcmp(verb, "show"))
        return share_show(arguments);
    if (!strcmp(verb, "kernel"))
        return share_kernel(arguments);
    log_error("give add, remove, list, show or kernel; see 'pvnfs share --help'");
    return EXIT_USAGE;
}

int command_share(int argc, char **argv)
{
    return control_main(argc, argv, run);
}
