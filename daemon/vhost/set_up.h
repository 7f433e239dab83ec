/*
 * The messages with which QEMU has set up a device, kept by the supervisor. QEMU sends them once,
 * so the next process takes them from there. Only the latest of each kind counts.
 */
#pragma once

#include "daemon/vhost/message.h"

/* Notes a message that has been dealt with. `ring` counts only if it is about one. */
void set_up_note(uint32_t share, const struct message *message, unsigned ring);

/* The last process's messages in an order that works, from *cursor, which starts at 0. */
bool set_up_next(uint32_t share, unsigned *cursor, struct message *out);

/* The connection's outbox: the last process's, or a new one. The caller closes it. */
int set_up_outbox(uint32_t share, struct outbox *out);
