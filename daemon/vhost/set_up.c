#include "daemon/vhost/set_up.h"

#include "daemon/supervisor/depot.h"
#include "daemon/vhost/flight.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Ring positions are not among these: they are in the vault. */
static const enum vhost_user_request for_device[] = {
    VHOST_USER_SET_PROTOCOL_FEATURES, VHOST_USER_SET_OWNER,    VHOST_USER_SET_FEATURES,
    VHOST_USER_SET_MEM_TABLE,         VHOST_USER_SET_LOG_BASE,
};
static const enum vhost_user_request for_ring[] = {
    VHOST_USER_SET_VRING_NUM,  VHOST_USER_SET_VRING_ADDR, VHOST_USER_SET_VRING_KICK,
    VHOST_USER_SET_VRING_CALL, VHOST_USER_SET_VRING_ERR,  VHOST_USER_SET_VRING_ENABLE,
};

#define SLOTS (ARRAY_LEN(for_device) + DEVICE_RINGS_MAX * ARRAY_LEN(for_ring))
_Static_assert(SLOT_SET_UP + SLOTS <= SLOT_KEPT, "a share has too few slots");

/* 0 for a message that is not kept. */
static uint32_t slot_of(uint32_t request, unsigned ring)
{
    for (uint32_t i = 0; i < ARRAY_LEN(for_device); i++) {
        if (for_device[i] == request)
            return SLOT_SET_UP + i;
    }
    for (uint32_t i = 0; i < ARRAY_LEN(for_ring); i++) {
        if (for_ring[i] == request)
            return (uint32_t)(SLOT_SET_UP + ARRAY_LEN(for_device) + ring * ARRAY_LEN(for_ring) + i);
    }
    return 0;
}

static void note_stop(uint32_t share, unsigned ring)
{
    uint32_t slot = slot_of(VHOST_USER_SET_VRING_KICK, ring);
    depot_drop(share, slot, slot);
}

void set_up_note(uint32_t share, const struct message *message, unsigned ring)
{
    uint32_t request = message->header.request, slot = slot_of(request, ring);
    char bytes[MESSAGE_SIZE_MAX];

    if (request == VHOST_USER_GET_VRING_BASE)
        note_stop(share, ring);
    for (unsigned i = 0; request == VHOST_USER_RESET_OWNER && i < DEVICE_RINGS_MAX; i++)
        note_stop(share, i);
    if (!slot)
        return;
    memcpy(bytes, &message->header, sizeof(message->header));
    memcpy(bytes + sizeof(message->header), &message->payload, message->header.size);
    depot_put(share, slot, bytes, sizeof(message->header) + message->header.size, message->fds,
              message->fd_count);
}

bool set_up_next(uint32_t share, unsigned *cursor, struct message *out)
{
    const struct deposit *deposit = NULL;

    while (!deposit && *cursor < SLOTS)
        deposit = depot_take(share, SLOT_SET_UP + (*cursor)++);
    if (!deposit)
        return false;

    size_t size = deposit->head.size, head = MIN(size, sizeof(out->header));
    *out = (struct message){.fd_count = deposit->head.fd_count};
    memcpy(&out->header, deposit->bytes, head);
    out->header.size = (uint32_t)MIN(size - head, sizeof(out->payload));
    memcpy(&out->payload, deposit->bytes + head, out->header.size);
    memcpy(out->fds, deposit->head.fds, out->fd_count * sizeof(int));
    return true;
}

int set_up_outbox(uint32_t share, struct outbox *out)
{
    const struct deposit *deposit = depot_take(share, SLOT_OUTBOX);
    int ends[2];

    if (deposit && deposit->head.fd_count == ARRAY_LEN(ends))
        memcpy(ends, deposit->head.fds, sizeof(ends));
    else if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0)
        depot_put(share, SLOT_OUTBOX, NULL, 0, ends, ARRAY_LEN(ends));
    else
        return -errno;
    *out = (struct outbox){ends[0], ends[1]};
    return 0;
}
