/* `pvnfs trace record`: copies the daemon's stream to a file. */
#include "cli/control_client.h"
#include "cli/report.h"
#include "cli/trace.h"
#include "core/log.h"
#include "core/unix_socket.h"
#include "proto/control.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>

static volatile sig_atomic_t connection = -1, signals;

/* The daemon answers by sending the rest. A second signal does not wait for that. */
static void end_recording(int number)
{
    int saved = errno;
    shutdown(connection, signals++ ? SHUT_RDWR : SHUT_WR);
    errno = saved;
}

static void print_counts(const json_t *reply)
{
    printf("%.0f operations recorded, %.0f dropped\n", number_of(reply, "total"),
           number_of(reply, "dropped"));
}

/* Returns the daemon's reply, or NULL if the stream broke off. */
static json_t *copy_stream(struct trace_reader *reader, struct trace_writer *writer)
{
    struct error error;
    int result;

    while ((result = trace_read_block(reader, &error)) > 0 && !trace_writer_failed(writer))
        trace_copy_block(writer, reader);
    return result == 0 ? control_decode(unix_read_line(reader->stream)) : NULL;
}

/* The share is free for the next recording once the daemon has hung up. */
static void see_out(FILE *stream)
{
    shutdown(connection, SHUT_WR);
    while (getc(stream) != EOF)
        continue;
}

static int save(const struct trace_arguments *arguments, struct trace_reader *reader)
{
    struct error error;
    struct trace_writer *writer = trace_writer_open(arguments->output, true, &error);
    if (!writer)
        return trace_fail(&error);

    struct itimerval timer = {.it_value = {(time_t)(arguments->duration / SECOND),
                                           arguments->duration % SECOND / MICROSECOND}};
    trace_write_header(writer, &reader->header);
    trace_catch_signals(end_recording);
    setitimer(ITIMER_REAL, &timer, NULL);
    log_info("recording share %s%s", arguments->subject,
             arguments->duration ? "" : "; Ctrl-C ends it");

    json_t *reply = copy_stream(reader, writer);
    if (trace_writer_finish(writer, &error) < 0) {
        json_decref(reply);
        return trace_fail(&error);
    }
    if (!reply) {
        log_error("the recording broke off; %s holds what came until then", arguments->output);
        return EXIT_FAILURE;
    }
    if (json_is_true(json_object_get(reply, "share_stopped")))
        log_warn("the recording ended because the share stopped, restarted or migrated");
    if (number_of(reply, "dropped") > 0)
        log_warn("the recording fell behind; write it to a faster disk");
    return trace_print(arguments, reply, print_counts, EXIT_SUCCESS);
}

int run_record(const struct trace_arguments *arguments)
{
    json_t *first;
    FILE *stream = NULL;
    struct error error = {"the daemon sent no trace"};
    int status = control_call_for_stream(
        arguments->control,
        json_pack("{ss ss}", "command", "trace record", "share", arguments->subject), NEVER, &first,
        &stream);

    json_decref(first);
    if (status)
        return status;
    connection = stream ? fileno(stream) : -1;
    struct trace_reader *reader =
        stream ? trace_reader_adopt(stream, "the daemon's stream", &error) : NULL;
    status = reader ? save(arguments, reader) : trace_fail(&error);
    if (reader && status)
        see_out(reader->stream);
    connection = -1;
    trace_reader_close(reader);
    return status;
}
