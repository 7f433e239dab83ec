/* Listening Unix sockets that have a path. */
#pragma once

#include "core/error.h"

#include <sys/types.h>

#define NO_GROUP ((gid_t)-1)

struct listener {
    int fd; /* -1 when closed */
    const char *path;
    dev_t device;
    ino_t inode;
};

/* Whether listener_open could work, without disturbing whoever listens there. `option` names it. */
int listener_check(const char *path, const char *option, struct error *error);

/*
 * Only the owner, and `group` unless it is NO_GROUP, may connect. The path appears when the socket
 * already listens, and replaces one that a dead process left.
 */
int listener_open(struct listener *listener, const char *path, const char *option, gid_t group,
                  struct error *error);

/* Has the supervisor keep it for the next process, which takes it over if the path is the same. */
void listener_deposit(const struct listener *listener, uint32_t share);
bool listener_take_over(struct listener *listener, const char *path, uint32_t share);

/* Takes over a socket that a launcher has made. It has no path here. */
int listener_inherit(struct listener *listener, int fd, struct error *error);

/* Returns a connection that does not block, or -1 once listener_interrupt has been called. */
YIELDS int listener_accept(struct listener *listener);
void listener_interrupt(struct listener *listener);

/* Removes the path too, if it is still ours. */
void listener_close(struct listener *listener);
