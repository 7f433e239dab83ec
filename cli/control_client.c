#include "cli/control_client.h"

#include "core/error.h"
#include "core/log.h"
#include "core/unix_socket.h"
#include "proto/control.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

bool control_parse(int argc, char **argv, struct control_arguments *out)
{
    const char *from_environment = getenv("PVNFS_CONTROL");

    *out = (struct control_arguments){
        .socket = from_environment && *from_environment ? from_environment : CONTROL_DEFAULT_PATH};
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--control"))
            out->socket = ++i < argc ? argv[i] : "";
        else if (!strncmp(argv[i], "--control=", strlen("--control=")))
            out->socket = strchr(argv[i], '=') + 1;
        else if (!strcmp(argv[i], "--json"))
            out->json = true;
        else if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h"))
            out->help = true;
        else
            words_add(&out->rest, argv[i]);
    }
    if (!*out->socket)
        log_error("--control needs the path of a socket");
    return *out->socket;
}

int control_main(int argc, char **argv, int (*run)(struct control_arguments *arguments))
{
    struct control_arguments arguments;
    int status = control_parse(argc, argv, &arguments) ? run(&arguments) : EXIT_USAGE;
    words_free(&arguments.rest);
    return status;
}

bool control_take_switch(struct control_arguments *arguments, const char *name)
{
    struct words others = {0};
    bool found = words_contain(&arguments->rest, name);

    for (size_t i = 0; i < arguments->rest.count; i++) {
        if (strcmp(arguments->rest.at[i], name) != 0)
            words_add(&others, arguments->rest.at[i]);
    }
    words_free(&arguments->rest);
    arguments->rest = others;
    return found;
}

char *control_take_value(struct control_arguments *arguments, const char *name)
{
    struct words others = {0};
    const char *value = NULL;
    size_t length = strlen(name);

    for (size_t i = 0; i < arguments->rest.count; i++) {
        const char *word = arguments->rest.at[i];
        if (!strcmp(word, name))
            value = arguments->rest.at[++i] ?: "";
        else if (!strncmp(word, name, length) && word[length] == '=')
            value = word + length + 1;
        else
            words_add(&others, word);
    }
    char *copy = value ? must_strdup(value) : NULL;
    words_free(&arguments->rest);
    arguments->rest = others;
    return copy;
}

bool control_expect(const struct control_arguments *arguments, size_t least, size_t most,
                    const char *command)
{
    const struct words *rest = &arguments->rest;
    for (size_t i = 0; i < rest->count; i++) {
        if (rest->at[i][0] == '-' || i >= most) {
            log_error("unexpected '%s'; see 'pvnfs %s --help'", rest->at[i], command);
            return false;
        }
    }
    if (rest->count < least)
        log_error("too few arguments; see 'pvnfs %s --help'", command);
    return rest->count >= least;
}

static int connect_to(const char *path, uint64_t patience)
{
    int fd = unix_connect(path, patience == NEVER ? 0 : (time_t)(patience / SECOND));
    if (fd >= 0)
        return fd;
    log_error("cannot reach the daemon at %s: %s; %s", path, strerror(errno),
              errno == EACCES ? "only its owner and root may use that socket"
                              : "is pvnfsd running with --config, or with --control at that path?");
    return -1;
}

/* On a terminal each line of progress replaces the last. */
static json_t *read_reply(FILE *stream)
{
    bool terminal = isatty(STDERR_FILENO), shown = false;
    json_t *message = NULL;

    while ((message = control_decode(unix_read_line(stream)))) {
        const char *progress = json_string_value(json_object_get(message, "progress"));
        if (!progress)
            break;
        fprintf(stderr, terminal ? "\r%s\033[K" : "%s\n", progress);
        shown = true;
        json_decref(message);
        message = NULL;
    }
    if (shown && terminal)
        fputs("\r\033[K", stderr);
    return message;
}

static json_t *exchange(const char *socket, const char *line, uint64_t patience, FILE **rest)
{
    int fd = connect_to(socket, patience);
    FILE *stream = fd < 0 ? NULL : fdopen(fd, "r");
    if (!stream)
        return NULL;

    errno = 0;
    json_t *reply = send(fd, line, strlen(line), MSG_NOSIGNAL) < 0 ? NULL : read_reply(stream);
    if (!reply)
        log_error(errno == EAGAIN
                      ? "the daemon at %s does not answer; it may be stopped"
                      : "the daemon at %s hung up without an answer; is that its control socket?",
                  socket);
    if (rest && json_object_get(reply, "stream"))
        *rest = stream;
    else
        fclose(stream);
    return reply;
}

int control_call(const char *socket, json_t *request, uint64_t patience, json_t **reply)
{
    return control_call_for_stream(socket, request, patience, reply, NULL);
}

int control_call_for_stream(const char *socket, json_t *request, uint64_t patience, json_t **reply,
                            FILE **rest)
{
    AUTO_FREE char *line = request ? control_encode(request) : NULL;

    json_decref(request);
    *reply = NULL;
    if (!line || strlen(line) > CONTROL_REQUEST_MAX) {
        log_error("the arguments must be UTF-8, and at most %d bytes in all", CONTROL_REQUEST_MAX);
        return EXIT_USAGE;
    }
    json_t *answer = exchange(socket, line, patience, rest);
    const char *error = json_string_value(json_object_get(answer, "error"));
    if (answer && !error) {
        *reply = answer;
        return EXIT_SUCCESS;
    }
    if (error)
        log_error("%s", error);
    int status = json_is_true(json_object_get(answer, "wrong_usage")) ? EXIT_USAGE : EXIT_FAILURE;
    json_decref(answer);
    return status;
}
