/*
 * Control commands. Each runs in a coroutine on the main loop, and goes to a share's worker for
 * whatever touches the share. To add one, write its handler and list it in table.c.
 */
#pragma once

#include "daemon/daemon.h"

#include <jansson.h>
#include <stdatomic.h>

struct command {
    struct daemon *daemon;
    const json_t *request;
    json_t *reply;        /* an object for the handler to fill */
    struct error error;   /* sent instead, if the handler returns a negative errno */
    bool wrong_usage;     /* that error lies in what the user typed */
    bool outlasts_client; /* only the daemon's end cancels it */
    int descriptor;       /* came with the request, or -1; closed unless the handler leaves -1 */

    /* These serve command_progress and command_cancelled. */
    int socket;
    atomic_bool cancelled;
    uint64_t next_progress;
};

typedef YIELDS int command_handler(struct command *command);

command_handler handle_status, handle_share_add, handle_share_remove;
command_handler handle_cache_status, handle_cache_warm, handle_cache_flush, handle_cache_drop,
    handle_cache_check;
command_handler handle_snapshot, handle_snapshot_source;

/* Takes over the guest of a pvnfsd that libvirt or Proxmox started. */
command_handler handle_share_attach;

command_handler handle_trace_record;
command_handler handle_restart;

/* Runs the command that the request names. */
command_handler command_dispatch;

/* A member of the request. NULL, with the error set, unless it is a string. */
const char *command_string(struct command *command, const char *key);

/* The share that the request's "share" names, unless it is starting or stopping. */
int command_find_share(struct command *command, struct served_share **out);

/*
 * Runs `work` in a coroutine on the worker of the share that the request's "share" names, and
 * returns its result. `work` has the command to itself meanwhile. The share has reached its source,
 * and stays open until `work` returns.
 */
YIELDS int command_on_share(struct command *command,
                            YIELDS int (*work)(struct command *command, struct share *share));

/* From whichever thread has the command. Lines that come too fast are dropped. */
void command_progress(struct command *command, const char *format, ...) PRINTF(2, 3);

/* Whether progress found the client gone, or the daemon is stopping. Long work should look now and
 * then. */
bool command_cancelled(const struct command *command);
