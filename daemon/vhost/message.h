/* Moves vhost-user messages, and the descriptors that ride on them, over a socket. */
#pragma once

#include "core/util.h"
#include "proto/vhost_user.h"

struct message {
    struct vhost_user_header header;
    union vhost_user_payload payload;
    int fds[VHOST_USER_REGIONS_MAX];
    unsigned fd_count;
};

/*
 * Waits for ever for a message to begin, and a few seconds for the rest of it. Returns 0,
 * -ECONNRESET if the peer closed between messages, -EBADMSG, or another errno. After success the
 * caller closes the descriptors.
 */
YIELDS int message_receive(int socket, struct message *message);

/* Never waits: a peer that leaves messages unread is broken. */
int message_send(int socket, const struct message *message);

void message_close_fds(struct message *message);
