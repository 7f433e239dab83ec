/* What a pvnfsd that was started on a placeholder does: it gives its guest to the running daemon.
 */
#pragma once

#include "daemon/config.h"

#define NOT_A_PLACEHOLDER (-1)

/*
 * `config` was read from `words`. Returns NOT_A_PLACEHOLDER if this process is to serve it; or
 * else, once the guest has left or could not be handed over, an exit status with the reason logged.
 */
int hand_over(const struct config *config, const struct words *words);
