#pragma once

/* Which pvnfsd to start: $PVNFS_DAEMON, the one beside this program, or PATH's. The caller frees
 * it. */
char *daemon_program(void);
