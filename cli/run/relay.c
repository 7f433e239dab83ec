/*
 * Each direction holds one frame at a time, and takes the next only when that has been delivered.
 * So a slow reader slows the writer, neither direction can stall the other, and nothing here blocks
 * outside wait_for(). The guest is not trusted: its frames are checked.
 */
#include "cli/run/relay.h"

#include "cli/run/protocol.h"
#include "cli/run/wait.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

enum {
    POLL_PORT,
    POLL_STDIN,
    POLL_OUTPUT,
    POLL_SHARES
};

struct state {
    const struct relay *relay;
    struct frame incoming;
    size_t received;  /* bytes of `incoming` that have arrived */
    size_t delivered; /* bytes of its data that have been written out */
    struct frame outgoing;
    size_t unsent; /* bytes at the end of `outgoing` */
    bool started;
    bool input_ended;
    bool raw;
    struct termios cooked;
    int status; /* -1 until the command has ended */
};

static size_t frame_size(const struct frame *frame)
{
    return sizeof(frame->header) + frame->header.size;
}

static size_t bytes_awaited(const struct state *state)
{
    size_t header = sizeof(state->incoming.header);
    return (state->received < header ? header : frame_size(&state->incoming)) - state->received;
}

/* Where the incoming frame is to be written, or -1 if it is not yet whole. */
static int output_fd(const struct state *state)
{
    if (bytes_awaited(state))
        return -1;
    return state->incoming.header.type == FRAME_STDOUT ? STDOUT_FILENO : STDERR_FILENO;
}

static void queue(struct state *state, enum frame_type type, size_t size)
{
    state->outgoing.header = (struct frame_header){.type = type, .size = size};
    state->unsent = frame_size(&state->outgoing);
}

static void queue_window_size(struct state *state)
{
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, state->outgoing.data) == 0)
        queue(state, FRAME_WINDOW, sizeof(struct winsize));
}

/* Only once the guest is up, so that Ctrl-C ends a boot. */
static void hand_over_terminal(struct state *state)
{
    if (state->raw || tcgetattr(STDIN_FILENO, &state->cooked) < 0)
        return;
    struct termios raw = state->cooked;
    cfmakeraw(&raw);
    state->raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
    queue_window_size(state);
}

/* Unreadable input counts as its end. */
static void read_input(struct state *state)
{
    ssize_t size = read(STDIN_FILENO, state->outgoing.data, sizeof(state->outgoing.data));

    if (size < 0 && errno == EAGAIN)
        return;
    state->input_ended = size <= 0;
    queue(state, FRAME_STDIN, MAX(size, 0));
}

/* A failure here means that QEMU has ended, which receive() reports. */
static void send_some(struct state *state)
{
    const char *end = (const char *)&state->outgoing + frame_size(&state->outgoing);
    ssize_t size =
        send(state->relay->port, end - state->unsent, state->unsent, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (size > 0)
        state->unsent -= size;
}

static bool well_formed(const struct frame_header *header)
{
    switch (header->type) {
    case FRAME_STARTED:
        return header->size == 0;
    case FRAME_EXIT:
        return header->size == 1;
    case FRAME_STDOUT:
    case FRAME_STDERR:
        return header->size <= FRAME_DATA_MAX;
    default:
        return false;
    }
}

static int receive(struct state *state, struct error *error)
{
    struct frame *frame = &state->incoming;
    ssize_t size = read(state->relay->port, (char *)frame + state->received, bytes_awaited(state));

    if (size <= 0)
        return error_set(error, -ESHUTDOWN, "the guest ended before %s",
                         state->started ? "its command did" : "it had booted");
    state->received += size;
    if (state->received >= sizeof(frame->header) && !well_formed(&frame->header))
        return error_set(error, -EPROTO, "the guest sent a damaged message");
    if (bytes_awaited(state))
        return 0;

    if (frame->header.type == FRAME_EXIT) {
        state->status = (unsigned char)frame->data[0];
    } else if (frame->header.type == FRAME_STARTED) {
        state->started = true;
        state->received = 0;
        if (state->relay->terminal)
            hand_over_terminal(state);
    }
    return 0;
}

static int write_output(struct state *state, struct error *error)
{
    _Static_assert(FRAME_DATA_MAX <= PIPE_BUF, "a pipe that polls writable must take a frame");
    const struct frame *frame = &state->incoming;
    ssize_t size = write(output_fd(state), frame->data + state->delivered,
                         frame->header.size - state->delivered);

    /* EPIPE comes with SIGPIPE, which ends the next wait. */
    if (size < 0 && errno != EAGAIN && errno != EPIPE)
        return error_set(error, -EIO, "cannot write the command's output: %m");
    state->delivered += MAX(size, 0);
    if (state->delivered == frame->header.size)
        state->received = state->delivered = 0;
    return 0;
}

static void choose_events(const struct state *state, struct pollfd *fds)
{
    const struct relay *relay = state->relay;
    bool wants_input = state->started && !state->input_ended && !state->unsent;
    short events = (short)((bytes_awaited(state) ? POLLIN : 0) | (state->unsent ? POLLOUT : 0));

    fds[POLL_PORT] = (struct pollfd){.fd = events ? relay->port : -1, .events = events};
    fds[POLL_STDIN] = (struct pollfd){.fd = wants_input ? STDIN_FILENO : -1, .events = POLLIN};
    fds[POLL_OUTPUT] = (struct pollfd){.fd = output_fd(state), .events = POLLOUT};
    for (size_t i = 0; i < relay->share_count; i++)
        fds[POLL_SHARES + i] =
            (struct pollfd){.fd = relay->shares[i].connection, .events = POLLRDHUP};
}

static int step(struct state *state, struct error *error)
{
    const struct relay *relay = state->relay;
    struct pollfd fds[WAIT_FDS_MAX];

    if (state->raw && !state->unsent && wait_saw_resize())
        queue_window_size(state);
    choose_events(state, fds);
    int result = wait_for(fds, POLL_SHARES + relay->share_count, relay->deadline);
    if (result < 0)
        return result;

    if (fds[POLL_STDIN].revents)
        read_input(state);
    if (fds[POLL_PORT].revents & POLLOUT)
        send_some(state);
    if (fds[POLL_OUTPUT].revents)
        return write_output(state, error);
    if ((fds[POLL_PORT].revents & ~POLLOUT) && bytes_awaited(state))
        return receive(state, error);
    for (size_t i = 0; i < relay->share_count; i++) {
        if (fds[POLL_SHARES + i].revents)
            return error_set(error, -ECONNRESET, "the daemon for %s hung up on the guest%s",
                             relay->shares[i].name,
                             state->started || relay->shares[i].daemon.pid
                                 ? ""
                                 : "; is another guest using that socket?");
    }
    return 0;
}

int relay_run(const struct relay *relay, struct error *error)
{
    struct state state = {.relay = relay, .status = -1, .started = relay->arrives};
    int result = 0;

    while (result == 0 && state.status < 0)
        result = step(&state, error);
    if (state.raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &state.cooked);
    return result < 0 ? result : state.status;
}
