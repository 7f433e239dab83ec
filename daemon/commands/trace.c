/*
 * `pvnfs trace record`. The sandbox keeps the daemon from the user's files, so the trace goes down
 * the control socket: a line with "stream", the bytes of a trace file, and then the reply. The
 * client ends the recording by shutting its side of the socket.
 */
#include "core/timer.h"
#include "daemon/commands/command.h"
#include "trace/layer.h"
#include "trace/recorder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define FLUSH_EVERY (100 * MILLISECOND)
#define LAST_WORDS_TIME (2 * SECOND)

struct recording {
    struct command *command;
    struct share *share;
    struct recorder *recorder;
    uint64_t give_up; /* NEVER, until the daemon or the share stops, or is handed over */
};

static bool must_end(struct recording *recording)
{
    if (recording->give_up == NEVER && (recording->share->closing || recording->share->resting ||
                                        command_cancelled(recording->command)))
        recording->give_up = now_ns() + LAST_WORDS_TIME;
    return recording->give_up != NEVER;
}

static bool client_is_done(const struct recording *recording)
{
    char byte;
    return recv(recording->command->socket, &byte, 1, MSG_DONTWAIT) >= 0 || errno != EAGAIN;
}

static int send_all(struct recording *recording, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        if (must_end(recording) && now_ns() > recording->give_up)
            return -ETIMEDOUT;
        struct io_uring_sqe *sqe = loop_sqe();
        io_uring_prep_send(sqe, recording->command->socket, (const char *)bytes + done, size - done,
                           MSG_NOSIGNAL);
        int sent = loop_await_until(sqe, now_ns() + FLUSH_EVERY, "the reader of a trace");
        if (sent < 0 && sent != -ETIMEDOUT)
            return sent;
        done += (size_t)MAX(sent, 0);
    }
    return 0;
}

/* Only the blocks that are ready now, so that a busy share cannot keep it here. */
static int send_ready(struct recording *recording)
{
    struct recorder *recorder = recording->recorder;
    int result = 0;

    for (uint64_t ready = recorder->sealed; result == 0 && recorder->taken < ready;) {
        struct iovec block = recorder_peek(recorder);
        result = send_all(recording, block.iov_base, block.iov_len);
        recorder_release(recorder);
    }
    return result;
}

static int send_start(struct recording *recording)
{
    static const char line[] = "{\"stream\":\"trace\"}\n";
    uint8_t header[TRACE_HEADER_SIZE];

    trace_header_encode(&(struct trace_header){.began = host_time()}, header);
    return send_all(recording, line, strlen(line)) ?: send_all(recording, header, sizeof(header));
}

static int send_until_done(struct recording *recording)
{
    struct recorder *recorder = recording->recorder;
    int result = 0;

    while (result == 0 && !must_end(recording) && !client_is_done(recording)) {
        if (!recorder_peek(recorder).iov_len &&
            !waitq_wait_until(&recorder->filled, now_ns() + FLUSH_EVERY, "operations to record"))
            recorder_flush(recorder);
        result = send_ready(recording);
    }
    return result;
}

/* The count of what a full queue dropped needs a block too, hence the first round. */
static int send_end(struct recording *recording)
{
    uint8_t end[TRACE_FRAME_SIZE];

    int result = send_ready(recording);
    recorder_flush(recording->recorder);
    trace_frame_seal(end, sizeof(end), recording->recorder->sealed);
    return result ?: send_ready(recording) ?: send_all(recording, end, sizeof(end));
}

static int record(struct command *command, struct share *share)
{
    AUTO_FREE struct recorder *recorder = recorder_new();
    struct recording recording = {command, share, recorder, NEVER};
    const char *name = share->options->name;

    if (share->recording || !trace_layer_record(share->fs, recorder))
        return error_set(&command->error, -EBUSY, "share %s is being recorded already", name);
    recorder_add(recorder, &(struct trace_event){.op = TRACE_CLIENT, .name = {name, strlen(name)}});
    share->recording = true;
    share->recorder_wakes = &recorder->filled;
    int result = send_start(&recording) ?: send_until_done(&recording);
    trace_layer_record(share->fs, NULL);

    result = result ?: send_end(&recording);
    share->recording = false;
    if (result < 0) {
        shutdown(command->socket, SHUT_RDWR); /* a reply would land in the middle of a block */
        return error_set(&command->error, result, "cannot send the trace: %s", strerror(-result));
    }
    json_object_set_new(command->reply, "total", json_integer((json_int_t)recorder->operations));
    json_object_set_new(command->reply, "dropped", json_integer((json_int_t)recorder->dropped));
    json_object_set_new(command->reply, "share_stopped", json_boolean(must_end(&recording)));
    return 0;
}

int handle_trace_record(struct command *command)
{
    return command_on_share(command, record);
}
