#include "daemon/vhost/transfer.h"

#include "daemon/handover.h"
#include "daemon/migration.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SILENCE_MAX (60 * SECOND)
#define LOOK_EVERY (200 * MILLISECOND)

static void prepare_pipe(int pipe)
{
    fcntl(pipe, F_SETFL, fcntl(pipe, F_GETFL) | O_NONBLOCK);
    fcntl(pipe, F_SETPIPE_SZ, (int)MIB);
}

/* Moves all of `size`, with POLLIN or POLLOUT. */
static YIELDS int move(int pipe, unsigned direction, void *bytes, size_t size,
                       const struct share *share, struct error *error)
{
    uint64_t heard = now_ns();

    for (size_t done = 0; done < size;) {
        char *at = (char *)bytes + done;
        ssize_t moved =
            direction == POLLIN ? read(pipe, at, size - done) : write(pipe, at, size - done);
        if (moved == 0)
            return error_set(error, -EBADMSG, "the state is cut short");
        if (moved < 0 && errno != EAGAIN)
            return error_set(error, -errno, "QEMU broke off: %s", strerror(errno));
        if (moved > 0) {
            done += (size_t)moved;
            heard = now_ns();
        } else if (share->closing || now_ns() - heard > SILENCE_MAX) {
            return error_set(error, -ETIMEDOUT, "QEMU has stopped moving the state");
        } else {
            loop_wait_fd(pipe, direction, now_ns() + LOOK_EVERY, "QEMU to move the state");
        }
    }
    return 0;
}

int transfer_save(int pipe, struct share *share)
{
    AUTO_FREE uint8_t *body = NULL;
    struct state_head head;
    struct error error;

    prepare_pipe(pipe);
    int result = migration_save(share, &head, &body, &error)
                     ?: move(pipe, POLLOUT, &head, sizeof(head), share, &error)
                     ?: move(pipe, POLLOUT, body, head.body_size, share, &error);
    if (result < 0)
        log_error("%s: its guest cannot migrate: %s", share->health.name, error.text);
    return result;
}

static YIELDS int receive(int pipe, const struct share *share, struct state_head *head,
                          uint8_t **body, struct error *error)
{
    int result = move(pipe, POLLIN, head, sizeof(*head), share, error)
                     ?: migration_check_head(share, head, error);
    if (result < 0)
        return result;
    *body = malloc(head->body_size + 1);
    if (!*body)
        return error_set(error, -ENOMEM, "there is not enough memory for the state");
    return move(pipe, POLLIN, *body, head->body_size, share, error)
               ?: state_check_body(head, *body, error);
}

int transfer_load(int pipe, struct share *share, struct device *device)
{
    AUTO_FREE uint8_t *body = NULL;
    struct state_head head;
    struct error error;

    prepare_pipe(pipe);
    int result = receive(pipe, share, &head, &body, &error);
    if (result == 0) {
        device_reset(device); /* QEMU may be loading a snapshot over a guest that has run */
        result = migration_load(share, &head, body, &error);
    }
    if (result < 0) {
        log_error("%s: cannot take over a migrating guest: %s", share->health.name, error.text);
        return result;
    }
    device_inherit(device);
    handover_call_off(share);
    return 0;
}
