/*
 * The FUSE decoder and every handler behind it. An input is a series of requests, which overlap
 * while the file system is slow, and of guest resets. Whatever they hold, the file system's rules
 * are kept, replies fit their room, and everything ends and is given back when the guest goes.
 *
 * The clock is ours, so an input always runs the same way and never sleeps.
 */
#include "core/coro.h"
#include "core/log.h"
#include "core/sync.h"
#include "core/timer.h"
#include "daemon/fuse/session.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/strict_fs.h"

#include <assert.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    REQUESTS_MAX = 64,
    TURNS_MAX = 100000,
    IDS_KEPT = 8
};

/* The first byte of each step. The lowest bits choose what the file system fails with. */
enum step {
    STEP_ERROR = 0x07,
    STEP_FAILING = 0x08,
    STEP_SLOW = 0x10,
    STEP_OVERLAP = 0x20, /* the next step does not wait for this one */
    STEP_RAW = 0x40,     /* the input gives every byte, with no help to find live ids */
    STEP_RESET = 0xff,
};

struct ids {
    uint64_t kept[IDS_KEPT];
    unsigned count;
};

struct run {
    struct fuzz_input input;
    struct strict_mood mood;
    struct session *session;
    struct coro_group requests;
    struct ids nodes, files;
    bool ended;
};

struct job {
    struct run *run;
    struct iovec in[2], out[2];
    size_t in_size, out_size;
};

static uint64_t clock_now;

/* The linker sends calls of now_ns and loop_now here. */
uint64_t fuzz_clock(void) __asm__("__wrap_now_ns");
uint64_t fuzz_loop_clock(void) __asm__("__wrap_loop_now") __attribute__((alias("__wrap_now_ns")));

uint64_t fuzz_clock(void)
{
    return clock_now;
}

/* And those of log_write, whose lines are made but not shown. */
void fuzz_log(enum log_level level, const char *format, ...) __asm__("__wrap_log_write");

void fuzz_log(enum log_level level, const char *format, ...)
{
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
}

static void keep(struct ids *ids, const struct fs_buf *reply, size_t offset)
{
    fs_buf_get(reply, offset, &ids->kept[ids->count++ % IDS_KEPT], sizeof(uint64_t));
}

static void learn_ids(struct run *run, uint32_t opcode, const struct fs_buf *reply)
{
    if (opcode == FUSE_LOOKUP || opcode == FUSE_MKDIR || opcode == FUSE_CREATE)
        keep(&run->nodes, reply, 0);
    if (opcode == FUSE_OPEN || opcode == FUSE_OPENDIR || opcode == FUSE_CREATE)
        keep(&run->files, reply, opcode == FUSE_CREATE ? sizeof(struct fuse_entry_out) : 0);
}

static void serve(void *arg)
{
    AUTO_FREE struct job *job = arg;
    struct iovec in_segments[2] = {job->in[0], job->in[1]};
    struct iovec out_segments[2] = {job->out[0], job->out[1]};
    struct fs_buf in = {.iov = in_segments, .count = 2, .size = job->in_size};
    struct fs_buf out = {.iov = out_segments, .count = 2, .size = job->out_size};
    struct request request = {.in = &in, .out = &out, .queue_size = 16};
    struct fuse_out_header reply;

    session_serve(job->run->session, &request, &reply);
    assert(reply.error <= 0 && reply.error > -512);
    assert(!reply.len || reply.len - sizeof(reply) <= (reply.error ? 0 : job->out_size));
    if (reply.len && !reply.error)
        learn_ids(job->run, request.message.header.opcode,
                  &(struct fs_buf){.iov = job->out, .count = 2, .size = job->out_size});
    for (size_t i = 0; i < 2; i++) {
        free(job->in[i].iov_base);
        free(job->out[i].iov_base);
    }
}

/* Two allocations, so that ASan sees code that takes a buffer for flat. */
static void allocate(struct iovec segments[2], size_t size)
{
    for (size_t i = 0; i < 2; i++) {
        size_t part = i ? size - size / 3 : size / 3;
        segments[i] = (struct iovec){malloc(part), part};
    }
}

static void start(struct run *run, const void *message, size_t size, size_t room)
{
    struct job *job = must_calloc(1, sizeof(*job));
    *job = (struct job){.run = run, .in_size = size, .out_size = room};
    allocate(job->in, size);
    allocate(job->out, room);
    fs_buf_put(&(struct fs_buf){.iov = job->in, .count = 2, .size = size}, 0, message, size);
    coro_group_spawn(&run->requests, serve, job);
}

struct message {
    struct fuse_in_header header;
    uint64_t words[(UINT8_MAX + 1) / sizeof(uint64_t)];
};

/* A sound header, and any argument that is a small number may stand for a live id. */
static size_t compose(struct run *run, struct message *message)
{
    struct fuzz_input *input = &run->input;
    uint32_t opcode = fuzz_number(input, 1) % FUSE_OPCODES;
    uint32_t who = (uint32_t)fuzz_number(input, 1);
    size_t size = fuzz_number(input, 1);

    message->header = (struct fuse_in_header){
        .len = (uint32_t)(sizeof(message->header) + size),
        .opcode = opcode,
        .unique = who,
        .nodeid = run->nodes.kept[who % IDS_KEPT],
        .uid = who / IDS_KEPT % 2,
        .pid = who / IDS_KEPT / 2,
    };
    fuzz_take(input, message->words, size);
    bool names_node = opcode == FUSE_LINK || opcode == FUSE_RENAME || opcode == FUSE_RENAME2;
    bool names_file_later = opcode == FUSE_GETATTR || opcode == FUSE_SETATTR;
    uint64_t *id = &message->words[names_file_later];
    if (*id < IDS_KEPT)
        *id = (names_node ? &run->nodes : &run->files)->kept[*id];
    if (opcode == FUSE_COPY_FILE_RANGE)
        message->words[3] = run->files.kept[message->words[3] % IDS_KEPT];
    return message->header.len;
}

static void take_step(struct run *run)
{
    static const int errors[] = {EIO, ENOENT, EACCES, EPERM, ESTALE, EAGAIN, EEXIST, EOPNOTSUPP};
    uint8_t step = (uint8_t)fuzz_number(&run->input, 1);
    struct message message = {0};
    size_t size;

    if (step == STEP_RESET) {
        session_reset(run->session);
        return;
    }
    run->mood = (struct strict_mood){step & STEP_SLOW,
                                     step & STEP_FAILING ? -errors[step & STEP_ERROR] : 0};
    size_t room = fuzz_number(&run->input, 1) * 3;
    if (step & STEP_RAW) {
        size = fuzz_number(&run->input, 1);
        fuzz_take(&run->input, &message, size);
    } else {
        size = compose(run, &message);
    }
    start(run, &message, size, room);
    coro_sleep(step & STEP_OVERLAP ? 0 : 5 * MILLISECOND, "the request");
}

static void mount_share(struct run *run)
{
    struct {
        struct fuse_in_header header;
        struct fuse_init_in init;
    } message = {{sizeof(message), FUSE_INIT}, {FUSE_KERNEL_VERSION, FUSE_OUR_MINOR}};

    start(run, &message, sizeof(message), sizeof(struct fuse_init_out));
    coro_group_wait(&run->requests, "the mount");
    run->nodes = (struct ids){{FUSE_ROOT_ID}, 1};
}

static void look_at(const struct request_report *request, void *arg)
{
    assert(strlen(request->path) && request->waiting_for);
}

static void play(void *arg)
{
    struct run *run = arg;
    uint8_t settings = (uint8_t)fuzz_number(&run->input, 1);
    struct session_options options = {
        .name = "fuzz",
        .cache = settings % 3,
        .attr_timeout = settings & 0x10 ? 0 : SECOND,
        .negative_timeout = settings & 0x20 ? 0 : SECOND,
        .max_inodes = settings & 0x40 ? 3 : 100,
        .max_open_files = settings & 0x80 ? 2 : 100,
    };
    struct fs *fs = strict_fs_new(&run->mood);
    struct error error;

    run->session = session_new(&options);
    if (session_attach(run->session, fs, &error) < 0)
        abort();
    mount_share(run);
    for (unsigned i = 0; i < REQUESTS_MAX && run->input.size; i++)
        take_step(run);
    session_report(run->session, look_at, NULL);

    /* As the daemon stops. Only the reset can end a wait for a lock. */
    session_reset(run->session);
    coro_group_wait(&run->requests, "the requests to end");
    session_free(run->session);
    fs->ops->destroy(fs);
    run->ended = true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct run run = {.input = {data, size}};

    if (!clock_now)
        coro_thread_start();
    log_level = LOG_LEVEL_DEBUG;
    clock_now = SECOND;
    coro_spawn(play, &run);
    for (unsigned turns = 0; coro_run_ready() || !run.ended; turns++) {
        assert(turns < TURNS_MAX && (run.ended || coro_any_ready() || timers_next() != NEVER));
        if (!run.ended && !coro_any_ready())
            timers_run(clock_now = MAX(clock_now, timers_next()));
    }
    return 0;
}
