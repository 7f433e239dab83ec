/*
 * The supervisor: the process that was started. It forks the process that serves, keeps its
 * deposits (depot.h), and forks another when that dies. It reads nothing from a guest or a NAS.
 *
 * After a crash the next process has the same program and configuration. For a restart the
 * supervisor executes the installed program in its own place, which reads the configuration anew.
 */
#pragma once

#include "daemon/config.h"

/* The exit status with which a serving process asks for a restart. */
#define EXIT_RESTART 75

#define SUPERVISOR_SERVE (-1)

struct succession {
    bool has_predecessor;
    bool same_shares; /* the last process had added all of this configuration's */
    bool after_fault; /* it died of something that a request can cause */
};

/* Whether a supervisor has executed this program, to take over or to be tried. */
bool supervisor_has_called(void);

/*
 * Returns SUPERVISOR_SERVE in each serving process, and in the supervisor the status to exit with.
 * No thread has started, and SIGTERM, SIGINT and SIGHUP are blocked.
 */
int supervise(char **argv, struct config *config, struct succession *out);
