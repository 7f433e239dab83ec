#include "backend/unstable_send.h"

#include "core/sync.h"

#include <errno.h>

#define SENDERS_MAX 16

static void note_reply(struct unstable_send *send, const struct unstable_reply *reply)
{
    send->torn |= send->answered && reply->verifier != send->verifier;
    send->answered = true;
    send->verifier = reply->verifier;
    send->stable &= reply->stable;
}

static YIELDS void send_piece(struct unstable_send *send, size_t at, size_t end)
{
    struct iovec iov[WRITE_POOL_SEGMENTS];
    while (at < end) {
        struct fs_buf data = write_pool_view(send->pool, send->copy, at, end - at, iov);
        struct unstable_reply reply = {0};
        ssize_t taken = send->options->ops->write(send->file, &data, send->offset + at,
                                                  send->want_stable, &reply);
        if (taken <= 0 || (size_t)taken > end - at) {
            if (at < send->done) {
                send->done = at;
                send->error = taken < 0 ? (int)taken : -EIO;
            }
            return;
        }
        note_reply(send, &reply);
        send->options->health->write_bytes += (size_t)taken;
        at += (size_t)taken;
    }
}

static YIELDS void send_pieces(void *arg)
{
    struct unstable_send *send = arg;
    while (send->claimed < send->done) {
        size_t at = send->claimed;
        send->claimed = MIN(send->size, at + send->options->write_max);
        send_piece(send, at, send->claimed);
    }
}

void unstable_send(struct unstable_send *send)
{
    send->done = send->size;
    send->stable = true;

    struct coro_group others = {0};
    size_t pieces = (send->size - 1) / send->options->write_max + 1;
    for (size_t i = 1; i < MIN(pieces, SENDERS_MAX); i++)
        coro_group_spawn(&others, send_pieces, send);
    send_pieces(send);
    coro_group_wait(&others, "the rest of a write");
}
