/*
 * `pvnfs metrics`. It is a process of its own, so that the daemon that holds the guests' data
 * parses no HTTP, and so that a daemon that is down can be reported.
 */
#include "cli/commands.h"
#include "cli/control_client.h"
#include "cli/metrics_text.h"
#include "cli/report.h"
#include "cli/survey.h"
#include "core/error.h"
#include "core/log.h"
#include "core/parse.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum {
    CONNECTIONS_MAX = 32,
    IDLE_SECONDS = 10,
};

static const char usage[] = "Usage: pvnfs metrics [--listen [ADDRESS:]PORT] [OPTION...]\n"
                            "\n"
                            "Prints the daemon's counters for Prometheus.\n"
                            "\n"
                            "  --listen [ADDRESS:]PORT  stay, and serve them at /metrics; ADDRESS "
                            "is 127.0.0.1 by default\n" CONTROL_USAGE;

static int write_metrics(FILE *out, const char *control)
{
    json_t *reply;
    int status = survey(control, NULL, &reply);
    metrics_write(out, reply);
    json_decref(reply);
    return status;
}

static enum MHD_Result answer(void *control, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *body,
                              size_t *body_size, /* NOLINT(readability-non-const-parameter) */
                              void **state)
{
    unsigned code = strcmp(url, "/metrics") != 0 ? MHD_HTTP_NOT_FOUND
                    : strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0
                        ? MHD_HTTP_METHOD_NOT_ALLOWED
                        : MHD_HTTP_OK;
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return MHD_NO;
    if (code == MHD_HTTP_OK)
        write_metrics(out, control);
    else
        fputs("pvnfs answers GET /metrics\n", out);
    struct MHD_Response *response =
        fclose(out) == 0 ? MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_COPY)
                         : NULL;
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

/* Returns NULL unless `text` is [ADDRESS:]PORT, with an IPv6 address in brackets. */
static struct addrinfo *parse_address(const char *text)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                             .ai_socktype = SOCK_STREAM};
    const char *colon = strrchr(text, ':'), *port = colon ? colon + 1 : text;
    int length = colon ? (int)(colon - text) : 0;
    bool bracketed = length > 2 && *text == '[' && colon[-1] == ']';
    AUTO_FREE char *host = must_printf("%.*s", length - 2 * bracketed, text + bracketed);
    struct addrinfo *found;
    uint64_t number;

    if (!parse_number(port, 0, UINT16_MAX, &number) || (!bracketed && strchr(host, ':')))
        return NULL;
    bool loopback = !*host || !strcmp(host, "localhost");
    return getaddrinfo(loopback ? "127.0.0.1" : host, port, &hints, &found) == 0 ? found : NULL;
}

static int listen_on(struct addrinfo *address, const char *text)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), yes = 1;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    bool six = address->ai_family == AF_INET6;

    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    if (fd < 0 || bind(fd, address->ai_addr, address->ai_addrlen) < 0 ||
        listen(fd, CONNECTIONS_MAX) < 0 ||
        getsockname(fd, address->ai_addr, &address->ai_addrlen) < 0) {
        log_error("cannot listen on %s: %s", text, strerror(errno));
        close_fd(&fd);
    } else if (getnameinfo(address->ai_addr, address->ai_addrlen, host, sizeof(host), port,
                           sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV) == 0) {
        log_info("serving http://%s%s%s:%s/metrics", six ? "[" : "", host, six ? "]" : "", port);
    }
    return fd;
}

static int serve(const char *control, const char *text)
{
    struct addrinfo *address = parse_address(text);
    sigset_t signals;
    int caught;

    if (!address) {
        log_error(
            "--listen takes a port, or an IP address and a port such as 0.0.0.0:9649 or [::]:9649");
        return EXIT_USAGE;
    }
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int fd = listen_on(address, text);
    freeaddrinfo(address);
    if (fd < 0)
        return EXIT_FAILURE;

    struct MHD_Daemon *server =
        MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD, 0, NULL, NULL, answer, (void *)control,
                         MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
                         MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
    if (!server) {
        log_error("cannot start the HTTP server: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    sigwait(&signals, &caught);
    MHD_stop_daemon(server);
    return EXIT_SUCCESS;
}

static int run(struct control_arguments *arguments)
{
    AUTO_FREE char *address = control_take_value(arguments, "--listen");

    if (arguments->help)
        return fputs(usage, stdout) < 0;
    if (arguments->json) {
        log_error("the metrics are in Prometheus's format; 'pvnfs stats' has JSON");
        return EXIT_USAGE;
    }
    if (!control_expect(arguments, 0, 0, "metrics"))
        return EXIT_USAGE;
    return address ? serve(arguments->socket, address)
                   : finish_report(write_metrics(stdout, arguments->socket));
}

int command_metrics(int argc, char **argv)
{
    return control_main(argc, argv, run);
}
