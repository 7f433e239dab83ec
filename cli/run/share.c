#include "cli/run/share.h"

#include "cli/daemon_program.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define RETRY_PAUSE (5 * MILLISECOND)

int share_start(struct share *share, const char *source, const char *path,
                const struct words *arguments, bool live, struct error *error)
{
    AUTO_WORDS struct words command = {0};

    share->name = source;
    words_take(&command, daemon_program());
    words_add_each(&command, "--socket-path", path, "--shared-dir", source);
    words_add_all(&command, arguments);
    return child_start(&share->daemon, &command, live, error);
}

static int connect_once(struct share *share, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (strlen(path) >= sizeof(address.sun_path))
        return -ENAMETOOLONG;
    memcpy(address.sun_path, path, strlen(path));
    close_fd(&share->connection);
    share->connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (share->connection < 0 ||
        connect(share->connection, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -errno;
    return 0;
}

static int daemon_ended(const struct share *share, struct error *error)
{
    char fate[64];
    return error_set(error, -ECHILD, "the daemon for %s %s", share->name,
                     child_fate(&share->daemon, fate, sizeof(fate)));
}

int share_connect(struct share *share, const char *path, struct error *error)
{
    int result;

    if (!share->name)
        share->name = path;
    while ((result = connect_once(share, path)) < 0) {
        if (!share->daemon.pid || (result != -ENOENT && result != -ECONNREFUSED))
            return error_set(error, result, "cannot connect to %s: %s; is pvnfsd listening there?",
                             path, strerror(-result));
        result = child_wait(&share->daemon, now_ns() + RETRY_PAUSE);
        if (result == 0)
            return daemon_ended(share, error);
        if (result == -EINTR)
            return result;
    }
    return 0;
}

int share_stop(struct share *share, struct error *error)
{
    close_fd(&share->connection);
    child_stop(&share->daemon, NEVER);
    return share->daemon.status == 0 ? 0 : daemon_ended(share, error);
}

void share_release(struct share *share)
{
    close_fd(&share->connection);
    child_release(&share->daemon);
}
