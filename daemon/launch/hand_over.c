#include "daemon/launch/hand_over.h"

#include "core/unix_socket.h"
#include "daemon/launch/placeholder.h"
#include "daemon/listener.h"
#include "proto/control.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    ANSWER_SECONDS = 30,
    LOOK_MILLISECONDS = 1000,
};

struct launch {
    const struct share_options *share;
    const struct words *words;
    char *directory;
    char *control;
    char expected[SHARE_NAME_MAX + 1]; /* the share that the file or the mark names, if any */
    bool in_file;
    struct error file_fault; /* why the file could not be read, if so */
    struct error error;
};

static const char *from_environment(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Learns what can be known without the daemon. */
static void read_files(struct launch *launch, const char *control)
{
    const char *path = from_environment("PVNFS_CONFIG") ?: CONFIG_DEFAULT_PATH;
    struct config service = {0};
    struct error error;

    placeholder_read_mark(launch->directory, launch->expected);
    if (access(path, R_OK) == 0 &&
        config_load(&service, (char *[]){"--config", (char *)path, NULL}, &error) != 0)
        launch->file_fault = error;
    for (unsigned i = 0; i < service.share_count; i++) {
        if (!placeholder_is(service.shares[i], launch->directory))
            continue;
        snprintf(launch->expected, sizeof(launch->expected), "%s", service.shares[i]->name);
        launch->in_file = true;
    }
    control = control ?: from_environment("PVNFS_CONTROL");
    launch->control = must_strdup(control ?: service.options.control_path ?: CONTROL_DEFAULT_PATH);
    config_free(&service);
}

static bool send_request(const struct launch *launch, int daemon, int guest)
{
    json_t *words = json_array();
    for (size_t i = 0; i < launch->words->count; i++)
        json_array_append_new(words, control_text(launch->words->at[i]));
    json_t *request = json_pack("{ss so so}", "command", "share attach", "directory",
                                json_string(launch->directory) ?: control_text(launch->directory),
                                "arguments", words);
    AUTO_FREE char *line = control_encode(request);
    json_decref(request);

    _Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof(guest))] = {0};
    struct iovec text = {line, strlen(line)};
    struct msghdr message = {.msg_iov = &text, .msg_iovlen = 1};
    if (guest >= 0) {
        message.msg_control = room;
        message.msg_controllen = sizeof(room);
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){CMSG_LEN(sizeof(guest)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &guest, sizeof(guest));
    }
    return sendmsg(daemon, &message, MSG_NOSIGNAL) == (ssize_t)text.iov_len;
}

/*
 * Without a `guest` this only asks. Returns 0 and fills `expected`; -ENOENT if the daemon has no
 * share for the directory; -ECONNREFUSED if there is no daemon to ask; or another error.
 */
static int offer(struct launch *launch, int guest)
{
    int daemon = unix_connect(launch->control, ANSWER_SECONDS);
    FILE *stream = daemon < 0 ? NULL : fdopen(daemon, "r");
    if (!stream)
        return error_set(&launch->error, errno == EAGAIN ? -EIO : -ECONNREFUSED,
                         "cannot reach the daemon at %s: %s", launch->control, strerror(errno));

    json_t *reply =
        send_request(launch, daemon, guest) ? control_decode(unix_read_line(stream)) : NULL;
    fclose(stream);
    const char *refusal = json_string_value(json_object_get(reply, "error"));
    const char *share = json_string_value(json_object_get(reply, "share"));
    int result = 0;
    if (!reply)
        result =
            error_set(&launch->error, -EIO, "the daemon at %s does not answer", launch->control);
    else if (refusal)
        result = error_set(&launch->error,
                           json_is_true(json_object_get(reply, "wrong_usage")) ? -EINVAL : -EIO,
                           "%s", refusal);
    else if (!share)
        result = error_set(&launch->error, -ENOENT, "the daemon at %s has no share for it",
                           launch->control);
    else
        snprintf(launch->expected, sizeof(launch->expected), "%s", share);
    json_decref(reply);
    return result;
}

static int accept_guest(struct launch *launch)
{
    const struct share_options *share = launch->share;
    struct listener listener;

    int result = share->listen_fd >= 0
                     ? listener_inherit(&listener, share->listen_fd, &launch->error)
                     : listener_open(&listener, share->socket_path, "--socket-path",
                                     share->socket_group, &launch->error);
    if (result < 0)
        return result;
    while (poll(&(struct pollfd){listener.fd, POLLIN}, 1, -1) < 0 && errno == EINTR)
        continue;
    result = accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (result < 0)
        result = error_set(&launch->error, -EIO, "no guest came: %s", strerror(errno));
    listener_close(&listener);
    return result;
}

static bool watches_anything(int epoll)
{
    AUTO_FREE char *path = must_printf("/proc/self/fdinfo/%d", epoll);
    char text[1024] = "";
    FILE *file = fopen(path, "re");

    if (!file)
        return true;
    text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
    fclose(file);
    return strstr(text, "tfd:");
}

/*
 * libvirt takes an early exit for a failure. But a copy of the connection kept here would hide the
 * daemon's end from QEMU, which would freeze. epoll watches a socket without keeping it open, and
 * drops it silently at the daemon's last close.
 */
static void wait_for_guest_to_leave(int *guest)
{
    AUTO_CLOSE int epoll = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event = {.events = EPOLLRDHUP};

    epoll_ctl(epoll, EPOLL_CTL_ADD, *guest, &event);
    close_fd(guest);
    while (watches_anything(epoll) && epoll_wait(epoll, &event, 1, LOOK_MILLISECONDS) <= 0)
        continue;
}

static int explain_absence(struct launch *launch, int result)
{
    if (*launch->expected)
        log_error("%s stands for share %s, and is not served in its place: %s; %s",
                  launch->directory, launch->expected, launch->error.text,
                  result == -ECONNREFUSED ? "start pvnfsd"
                  : launch->in_file
                      ? "restart pvnfsd"
                      : "add the share, or free the directory with 'setfattr -x " PLACEHOLDER_MARK
                        "'");
    else if (result == -ECONNREFUSED && *launch->file_fault.text)
        log_error("cannot tell whether %s stands for a share: %s", launch->directory,
                  launch->file_fault.text);
    else
        return NOT_A_PLACEHOLDER;
    return EXIT_FAILURE;
}

static int run(struct launch *launch)
{
    /* Only a launcher's start is worth a question to the daemon when nothing else suggests one. */
    if (!*launch->expected && launch->share->listen_fd < 0)
        return NOT_A_PLACEHOLDER;
    int result = offer(launch, -1);
    if (result == -ENOENT || result == -ECONNREFUSED)
        return explain_absence(launch, result);

    AUTO_CLOSE int guest = result < 0 ? result : accept_guest(launch);
    result = guest < 0 ? guest : offer(launch, guest);
    if (result < 0) {
        log_error("%s: %s", launch->directory, launch->error.text);
        return result == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
    }
    log_info("handed the guest to share %s of the daemon at %s", launch->expected, launch->control);
    wait_for_guest_to_leave(&guest);
    return EXIT_SUCCESS;
}

int hand_over(const struct config *config, const struct words *words)
{
    const struct share_options *share = config->shares[0];
    if (config->options.config_path || share->source.kind != SOURCE_LOCAL || share->fuse_fd >= 0)
        return NOT_A_PLACEHOLDER;

    struct launch launch = {share, words, realpath(share->source.directory, NULL)};
    if (!launch.directory)
        return NOT_A_PLACEHOLDER;
    read_files(&launch, config->options.control_path);
    int status = run(&launch);
    free(launch.directory);
    free(launch.control);
    return status;
}
