/* `pvnfs trace import` and `pvnfs trace clients`. */
#include "cli/report.h"
#include "cli/trace.h"
#include "core/log.h"
#include "trace/clients.h"
#include "trace/numbers.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOSS(member, text)                                                                         \
    {                                                                                              \
#member, text, offsetof(struct capture_counts, member)                                     \
    }

static const struct {
    const char *key, *text;
    size_t offset;
} losses[] = {
    LOSS(cut_packets, "packets cut short by the snapshot length"),
    LOSS(damaged_packets, "packets with impossible headers"),
    LOSS(repeated_packets, "repeated packets"),
    LOSS(repeated_calls, "repeated calls"),
    LOSS(lost_bytes, "bytes missing from NFS connections"),
    LOSS(skipped_bytes, "bytes skipped in search of a message's start"),
    LOSS(lost_datagrams, "datagrams with fragments missing"),
    LOSS(unanswered_calls, "calls without a reply, kept without a result"),
    LOSS(stray_replies, "replies without a call"),
    LOSS(cut_messages, "messages read only in part"),
    LOSS(encrypted_calls, "calls encrypted with krb5p"),
    LOSS(other_versions, "calls of other NFS versions"),
    LOSS(crowded_calls, "calls from clients beyond the first 65536"),
};

/* A capture may be mapped into memory. */
static void lost_capture(int number)
{
    static const char text[] = "pvnfs: the capture shrank, or its disk failed, while it was read\n";
    (void)!write(STDERR_FILENO, text, sizeof(text) - 1);
    _exit(EXIT_FAILURE);
}

static FILE *open_capture(const char *path)
{
    static char buffer[256 * KIB];
    FILE *stream = strcmp(path, "-") ? fopen(path, "rbe") : stdin;

    if (!stream) {
        log_error("cannot read %s: %s", path, strerror(errno));
        return NULL;
    }
    signal(SIGBUS, lost_capture);
    setvbuf(stream, buffer, _IOFBF, sizeof(buffer));
    __fsetlocking(stream, FSETLOCKING_BYCALLER);
    return stream;
}

/* Adds what was skipped to the report, and warns of it. Returns the exit status. */
static int report_losses(const char *name, const struct capture *capture, json_t *report)
{
    json_t *skipped = json_object();

    for (size_t i = 0; i < ARRAY_LEN(losses); i++) {
        uint64_t count = *(const uint64_t *)((const char *)&capture->counts + losses[i].offset);
        json_object_set_new(skipped, losses[i].key, json_count(count));
        if (count)
            log_warn("%s: %" PRIu64, losses[i].text, count);
    }
    json_object_set_new(report, "skipped", skipped);
    json_object_set_new(report, "cut_short", json_boolean(capture->cut_short));
    if (capture->cut_short)
        log_warn("%s ends in the middle of packet %" PRIu64, name, capture->counts.packets + 1);
    if (!*capture->damage.text)
        return EXIT_SUCCESS;
    log_error("cannot read %s beyond packet %" PRIu64 ": %s; only the packets before were used",
              name, capture->counts.packets, capture->damage.text);
    return EXIT_FAILURE;
}

struct importing {
    struct capture_sink sink;
    struct trace_writer *writer;
};

static void write_header(struct capture_sink *sink, uint64_t began)
{
    trace_write_header(container_of(sink, struct importing, sink)->writer,
                       &(struct trace_header){TRACE_IMPORTED, began});
}

static void write_event(struct capture_sink *sink, const struct trace_event *event)
{
    trace_write(container_of(sink, struct importing, sink)->writer, event);
}

static void write_clients(struct trace_writer *writer, const struct capture *capture)
{
    for (size_t i = 0; i < capture->client_count; i++) {
        const struct capture_client *client = &capture->clients[i];
        trace_write(writer,
                    &(struct trace_event){.op = TRACE_CLIENT,
                                          .client = i,
                                          .name = {client->address, strlen(client->address)},
                                          .name2 = {client->host_name, strlen(client->host_name)}});
    }
}

static void print_import(const json_t *report)
{
    double clients = number_of(report, "clients");
    printf("%.0f operations in %.0f calls from %.0f client%s, out of %.0f packets\n",
           number_of(report, "total"), number_of(report, "calls"), clients, clients == 1 ? "" : "s",
           number_of(report, "packets"));
}

int run_import(const struct trace_arguments *arguments)
{
    struct importing importing = {{.event = write_event, .begin = write_header}};
    struct capture capture;
    struct error error;
    FILE *stream = open_capture(arguments->subject);

    if (!stream)
        return EXIT_FAILURE;
    if (!(importing.writer = trace_writer_open(arguments->output, false, &error))) {
        fclose(stream);
        return trace_fail(&error);
    }
    int result = capture_read(stream, arguments->subject, &importing.sink, &capture, &error);
    if (result == 0) {
        write_clients(importing.writer, &capture);
        result = trace_writer_finish(importing.writer, &error);
    } else {
        trace_writer_discard(importing.writer);
    }
    capture_free(&capture);
    if (result < 0)
        return trace_fail(&error);

    json_t *report = json_pack(
        "{si so so so so}", "schema", 1, "packets", json_count(capture.counts.packets), "calls",
        json_count(capture.counts.calls), "total", json_count(capture.counts.operations), "clients",
        json_count(capture.client_count));
    return trace_print(arguments, report, print_import,
                       report_losses(arguments->subject, &capture, report));
}

static void print_saving(const json_t *saving)
{
    printf("    a shared cache would have removed %.0f of %.0f reads (%s of %s),\n"
           "    %.0f of them because another VM had read the data\n",
           number_of(saving, "removed_reads"), number_of(saving, "reads"),
           size_text(number_of(saving, "removed_bytes")).text,
           size_text(number_of(saving, "read_bytes")).text,
           number_of(saving, "removed_by_sharing"));
}

static void print_clients(const json_t *report)
{
    const json_t *clients = json_object_get(report, "clients"),
                 *hosts = json_object_get(report, "hosts");
    size_t virtual = 0;

    for (size_t i = 0; i < json_array_size(clients); i++) {
        const json_t *client = json_array_get(clients, i),
                     *evidence = json_object_get(client, "evidence");
        const char *name = text_of(client, "host_name");
        printf("client %zu, %s%s%s: %s, %.0f calls\n", i + 1, text_of(client, "address"),
               *name ? ", " : "", name, text_of(client, "verdict"), number_of(client, "calls"));
        for (size_t line = 0; line < json_array_size(evidence); line++)
            printf("    %s\n", json_string_value(json_array_get(evidence, line)));
        virtual += !strcmp(text_of(client, "verdict"), "virtual");
    }
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        const json_t *host = json_array_get(hosts, i), *members = json_object_get(host, "clients");
        printf("\nhost %zu has client%s", i + 1, json_array_size(members) == 1 ? "" : "s");
        for (size_t member = 0; member < json_array_size(members); member++)
            printf("%s %.0f", member ? "," : "",
                   json_number_value(json_array_get(members, member)));
        printf(": %s\n", text_of(host, "evidence"));
        print_saving(host);
    }
    if (virtual) {
        printf("\nwith every virtual client (%zu) on one host\n", virtual);
        print_saving(json_object_get(report, "all_virtual"));
    }
}

int run_clients(const struct trace_arguments *arguments)
{
    struct capture capture;
    struct error error;
    FILE *stream = open_capture(arguments->subject);

    if (!stream)
        return EXIT_FAILURE;
    json_t *report = survey_clients(stream, arguments->subject, &capture, &error);
    capture_free(&capture);
    return report ? trace_print(arguments, report, print_clients,
                                report_losses(arguments->subject, &capture, report))
                  : trace_fail(&error);
}
