/*
 * Which shares the daemon has, from one process to the next. A share is the same one as long as its
 * name, its source and its socket are. One that `pvnfs share add` made also keeps its arguments.
 */
#pragma once

#include "daemon/config.h"

/* The number under which the last process knew this share, or 0. */
uint32_t roster_find(const struct share_options *options);

/* Gives the share a number, and its vault: the old one if there is one. On the main thread. */
uint32_t roster_enter(const struct share_options *options, struct vault **vault, bool *inherited);

/* The options of the next share that was added by command, and is yet to be entered; or NULL. */
struct share_options *roster_next_added(const struct options *daemon);

/* Lets go of the last process's shares that are neither in `config` nor added by command. */
void roster_prune(const struct config *config);

/* Fails if a guest is connected to one of those. */
int roster_check(const struct config *config, struct error *error);
