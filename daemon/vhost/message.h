/* Moves vhost-user messages, and the descriptors that ride on them, over a socket. */
#pragma once

#include "core/util.h"
#include "proto/vhost_user.h"

#define MESSAGE_SIZE_MAX (sizeof(struct vhost_user_header) + sizeof(union vhost_user_payload))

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

/*
 * The same, but it stays in the socket until message_finish. So if the process dies, the next one
 * deals with it. A message that has no descriptors may show those of a later one.
 */
YIELDS int message_peek(int socket, struct message *message);

/* A pipe that lasts as long as the socket. A reply waits in it while its message is taken out. */
struct outbox {
    int out, in;
};

/* Before a process first peeks: settles a reply that the last process left in the outbox. */
int message_rewind(int socket, const struct outbox *outbox);

/*
 * Takes `message` out of the socket and sends `reply`, unless that is NULL. Wherever the process
 * dies, after the next one's message_rewind both have happened, or neither.
 */
YIELDS int message_finish(int socket, const struct outbox *outbox, const struct message *message,
                          const struct message *reply);

/* Never waits: a peer that leaves messages unread is broken. */
int message_send(int socket, const struct message *message);

void message_close_fds(struct message *message);
