/* The verbs of `pvnfs share` that prepare a guest. Each returns the exit status. */
#pragma once

#include "cli/control_client.h"

int share_show(struct control_arguments *arguments);
int share_kernel(struct control_arguments *arguments);

/* Gives the status of the share that follows the verb, which must have a socket. Free it. */
int share_look_up(const struct control_arguments *arguments, json_t **share);
