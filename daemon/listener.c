#include "daemon/listener.h"

#include "core/log.h"
#include "core/loop.h"
#include "core/timer.h"
#include "daemon/supervisor/depot.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    BACKLOG = 16
};

struct listener_record {
    uint64_t device, inode;
    char path[112];
};

static bool set_address(struct sockaddr_un *address, const char *path, const char *suffix)
{
    address->sun_family = AF_UNIX;
    int length = snprintf(address->sun_path, sizeof(address->sun_path), "%s%s", path, suffix);
    return *path && (size_t)length < sizeof(address->sun_path);
}

/* A datagram socket cannot connect to a stream listener, but the error tells if there is one. */
static bool is_live(const struct sockaddr_un *address)
{
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 ||
           (errno != ECONNREFUSED && errno != ENOENT);
}

int listener_check(const char *path, const char *option, struct error *error)
{
    struct sockaddr_un address;
    struct stat status;
    AUTO_FREE char *copy = must_strdup(path);
    const char *directory = dirname(copy);

    if (!set_address(&address, path, ""))
        return error_set(error, -ENAMETOOLONG,
                         "a socket's path must have 1 to %zu bytes; give another %s",
                         sizeof(address.sun_path) - 1, option);
    if (access(directory, W_OK | X_OK) < 0)
        return error_set(error, -errno,
                         "cannot make the socket %s: %s: %s; give %s a directory that exists and "
                         "that you can write",
                         path, directory, strerror(errno), option);
    if (lstat(path, &status) < 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return error_set(error, -EEXIST,
                         "%s exists and is not a socket; remove it or give another %s", path,
                         option);
    if (is_live(&address))
        return error_set(
            error, -EADDRINUSE,
            "the socket %s is in use; stop the process that listens on it or give another %s", path,
            option);
    return 0;
}

/* Sets errno on failure. */
static bool listen_at(int fd, const struct sockaddr_un *address, gid_t group)
{
    const char *path = address->sun_path;
    /* The file takes its mode from the socket, so it is never open to others. */
    if (fchmod(fd, S_IRUSR | S_IWUSR) < 0 ||
        bind(fd, (const struct sockaddr *)address, sizeof(*address)) < 0)
        return false;
    if ((group == NO_GROUP || (lchown(path, (uid_t)-1, group) == 0 &&
                               chmod(path, S_IRUSR | S_IWUSR | S_IRGRP | S_IWGRP) == 0)) &&
        listen(fd, BACKLOG) == 0)
        return true;
    int saved = errno;
    unlink(path);
    errno = saved;
    return false;
}

static bool publish(int fd, const char *path, gid_t group)
{
    struct sockaddr_un address;
    char suffix[16];

    /* Whoever waits for the path would be refused between bind and listen, so bind elsewhere. */
    snprintf(suffix, sizeof(suffix), ".%d", getpid());
    if (!set_address(&address, path, suffix))
        return set_address(&address, path, "") && listen_at(fd, &address, group);
    if (!listen_at(fd, &address, group))
        return false;
    bool moved = renameat2(AT_FDCWD, address.sun_path, AT_FDCWD, path, RENAME_NOREPLACE) == 0 ||
                 (errno == EINVAL && rename(address.sun_path, path) == 0);
    int saved = errno;
    if (!moved)
        unlink(address.sun_path);
    errno = saved;
    return moved;
}

int listener_open(struct listener *listener, const char *path, const char *option, gid_t group,
                  struct error *error)
{
    struct stat status;

    *listener = (struct listener){.fd = -1, .path = path};
    int result = listener_check(path, option, error);
    if (result < 0)
        return result;
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(path);

    listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener->fd < 0 || !publish(listener->fd, path, group) || lstat(path, &status) < 0) {
        close_fd(&listener->fd);
        return error_set(error, -errno, "cannot listen on %s: %s; give another %s", path,
                         strerror(errno), option);
    }
    listener->device = status.st_dev;
    listener->inode = status.st_ino;
    return 0;
}

void listener_deposit(const struct listener *listener, uint32_t share)
{
    struct listener_record record = {listener->device, listener->inode};
    snprintf(record.path, sizeof(record.path), "%s", listener->path);
    depot_put(share, SLOT_LISTENER, &record, sizeof(record), &listener->fd, 1);
}

bool listener_take_over(struct listener *listener, const char *path, uint32_t share)
{
    const struct deposit *deposit = depot_take(share, SLOT_LISTENER);
    struct listener_record record = {0};

    *listener = (struct listener){.fd = -1, .path = path};
    if (!deposit || !deposit->head.fd_count)
        return false;
    memcpy(&record, deposit->bytes, MIN(sizeof(record) - 1, deposit->head.size));
    *listener = (struct listener){deposit->head.fds[0], path, record.device, record.inode};
    /* SO_PEERCRED gives clients the process that last called listen. */
    if (path && !strcmp(record.path, path) && listen(listener->fd, BACKLOG) == 0)
        return true;
    close_fd(&listener->fd);
    depot_drop(share, SLOT_LISTENER, SLOT_LISTENER);
    return false;
}

int listener_inherit(struct listener *listener, int fd, struct error *error)
{
    int listens = 0, domain = 0;
    socklen_t size = sizeof(int);

    *listener = (struct listener){.fd = -1, .path = "--fd"};
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) < 0 || !listens ||
        getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size) < 0 || domain != AF_UNIX)
        return error_set(error, -ENOTSOCK, "--fd %d is not a Unix socket that listens", fd);
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    listen(fd, BACKLOG); /* as in listener_take_over */
    listener->fd = fd;
    return 0;
}

int listener_accept(struct listener *listener)
{
    for (;;) {
        int events = loop_wait_fd(listener->fd, POLLIN | POLLRDHUP, NEVER, "a connection");
        if (events > 0 && (events & (POLLHUP | POLLRDHUP)))
            return -1;
        int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0)
            return fd;
        if (errno != EAGAIN && errno != ECONNABORTED) {
            log_warn("cannot accept a connection on %s: %s", listener->path, strerror(errno));
            coro_sleep(SECOND, "a free descriptor");
        }
    }
}

void listener_interrupt(struct listener *listener)
{
    shutdown(listener->fd, SHUT_RDWR);
}

void listener_close(struct listener *listener)
{
    struct stat status;
    if (listener->fd >= 0 && listener->inode && lstat(listener->path, &status) == 0 &&
        status.st_dev == listener->device && status.st_ino == listener->inode)
        unlink(listener->path);
    close_fd(&listener->fd);
}
