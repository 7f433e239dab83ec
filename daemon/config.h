/* What the daemon is to do, from its command line and its configuration files. */
#pragma once

#include "daemon/options.h"

#define CONFIG_DEFAULT_PATH "/etc/pvnfs/pvnfs.conf"

struct config {
    struct options options;
    struct share_options *shares[SHARES_MAX]; /* whoever takes one leaves NULL */
    unsigned share_count;
};

/* `words` are the arguments, and end with NULL. Returns 0, EXIT_USAGE or EXIT_FAILURE. */
int config_load(struct config *config, char *const *words, struct error *error);
void config_free(struct config *config);
