#include "cli/mount_end.h"

#include "cli/target.h"
#include "core/hash.h"
#include "core/log.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    BACKLOG = 16,
    SILENT_MILLISECONDS = 1000,
    PATIENCE_MILLISECONDS = 120 * 1000,
};

/* A name in the abstract namespace. A URL's parameters do not make it another source. */
static struct sockaddr_un address_of(const char *source)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_FREE char *text = absolute_source(source);

    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "pvnfs/mount-%016" PRIx64,
             hash_stable(text, strcspn(text, "?"), geteuid()));
    return address;
}

int mount_end_listen(const char *source)
{
    struct sockaddr_un address = address_of(source);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd >= 0 &&
        (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, BACKLOG) < 0))
        close_fd(&fd);
    return fd;
}

int mount_end_answer(int listener, int fuse_fd)
{
    /* The kernel reports an error on the device from the moment of the unmount. */
    if (poll(&(struct pollfd){fuse_fd}, 1, 0) > 0)
        return -1;
    int caller = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    close_fd(&caller);
    return listener;
}

void mount_end_await(const char *source)
{
    struct sockaddr_un address = address_of(source);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct pollfd hang_up = {fd, POLLIN};
    struct ucred keeper;

    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &keeper, &(socklen_t){sizeof(keeper)}) < 0 ||
        keeper.uid != geteuid() || poll(&hang_up, 1, SILENT_MILLISECONDS) != 0)
        return;
    log_info("waiting for the last mount of this source to finish");
    poll(&hang_up, 1, PATIENCE_MILLISECONDS);
}
