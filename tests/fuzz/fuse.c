/*
 * The FUSE decoder and every handler behind it. An input is a series of requests, which overlap
 * while the file system is slow, and of guest resets. Whatever they hold, the file system's rules
 * are kept, replies fit their room, and everything ends and is given back when the guest goes.
 *
 * The clock is ours, so an input always runs the same way and never sleeps.
 */
#include "core/coro.h"
#include "core/log.h"
#include "core/loop.h"
#include "core/sync.h"
#include "core/timer.h"
#include "daemon/fuse/session.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/strict_fs.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    REQUESTS_MAX = 64,
    TURNS_MAX = 100000,
    IDS_KEPT = 8,
    ARGUMENT_WORDS = 12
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

/* The session defers one task, which shares out turns. */
static struct loop_task *deferred;

void fuzz_defer(struct loop_task *task) __asm__("__wrap_loop_defer");

void fuzz_defer(struct loop_task *task)
{
    assert(!deferred || deferred == task);
    deferred = task;
}

static bool run_turn(void)
{
    bool ran = coro_run_ready();
    struct loop_task *task = deferred;
    deferred = NULL;
    if (task)
        task->run(task);
    return ran;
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

static bool starts_with_file(uint32_t opcode)
{
    static const uint8_t opcodes[] = {
        FUSE_READ,      FUSE_WRITE,   FUSE_FLUSH,           FUSE_FSYNC,    FUSE_RELEASE,
        FUSE_FALLOCATE, FUSE_LSEEK,   FUSE_COPY_FILE_RANGE, FUSE_GETLK,    FUSE_SETLK,
        FUSE_SETLKW,    FUSE_READDIR, FUSE_READDIRPLUS,     FUSE_FSYNCDIR, FUSE_RELEASEDIR,
    };
    return memchr(opcodes, (int)opcode, sizeof(opcodes));
}

/* One byte gives a value that is likely to mean something. A small one is also a name. */
static uint64_t take_word(struct fuzz_input *input)
{
    static const uint64_t edges[] = {
        FS_OFFSET_MAX,       FS_OFFSET_MAX - 1, UINT64_MAX, 1ULL << 32,
        O_APPEND | O_WRONLY, O_DIRECT | O_RDWR, S_IFCHR,    'a' | 'b' << 16, /* two names */
    };
    uint64_t code = fuzz_number(input, 1);
    if (code < 0xe0)
        return code;
    return code - 0xe0 < ARRAY_LEN(edges) ? edges[code - 0xe0] : fuzz_number(input, 8);
}

static struct fuse_in_header header_for(uint32_t opcode, uint64_t node)
{
    return (struct fuse_in_header){.len = sizeof(struct message), .opcode = opcode, .nodeid = node};
}

/* A request of a sound length that names ids which the session has given out. */
static void compose(struct run *run, struct message *message)
{
    struct fuzz_input *input = &run->input;
    uint32_t opcode = fuzz_number(input, 1) % FUSE_OPCODES;
    uint32_t who = (uint32_t)fuzz_number(input, 1);
    uint64_t *words = message->words;

    message->header = header_for(opcode, run->nodes.kept[who % IDS_KEPT]);
    message->header.unique = who;
    message->header.uid = who / IDS_KEPT % 2;
    message->header.pid = who / IDS_KEPT / 2;
    for (size_t i = 0, count = fuzz_number(input, 1) % ARGUMENT_WORDS; i < count; i++)
        words[i] = take_word(input);

    if (opcode == FUSE_LINK || opcode == FUSE_RENAME || opcode == FUSE_RENAME2)
        words[0] = run->nodes.kept[words[0] % IDS_KEPT];
    else if (opcode == FUSE_GETATTR || opcode == FUSE_SETATTR)
        words[1] = run->files.kept[words[1] % IDS_KEPT];
    else if (starts_with_file(opcode))
        words[0] = run->files.kept[words[0] % IDS_KEPT];
    if (opcode == FUSE_COPY_FILE_RANGE)
        words[3] = run->files.kept[words[3] % IDS_KEPT];
}

static void take_step(struct run *run)
{
    static const int errors[] = {EIO, ENOENT, EACCES, EPERM, ESTALE, EAGAIN, EEXIST, EOPNOTSUPP};
    uint8_t step = (uint8_t)fuzz_number(&run->input, 1);
    struct message message = {0};
    size_t size = sizeof(message);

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
        compose(run, &message);
    }
    start(run, &message, size, room);
    coro_sleep(step & STEP_OVERLAP ? 0 : 5 * MILLISECOND, "the request");
}

static void call(struct run *run, uint32_t opcode, uint64_t node, uint64_t argument)
{
    struct message message = {header_for(opcode, node), {argument}};
    start(run, &message, sizeof(message), sizeof(message));
    coro_group_wait(&run->requests, "the request");
}

/* With files open from the start, a short input reaches every handler. */
static void mount_share(struct run *run)
{
    run->nodes = (struct ids){{FUSE_ROOT_ID}, 1};
    call(run, FUSE_INIT, 0, FUSE_KERNEL_VERSION | (uint64_t)FUSE_OUR_MINOR << 32);
    for (uint64_t object = 1; object <= 2; object++) {
        call(run, FUSE_LOOKUP, FUSE_ROOT_ID, object);
        call(run, FUSE_OPEN, run->nodes.kept[object], O_RDWR);
    }
    call(run, FUSE_OPENDIR, FUSE_ROOT_ID, O_RDONLY);
    assert(run->files.count >= 2);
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

    run->session = session_new(&options, NULL);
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
    for (unsigned turns = 0; run_turn() || !run.ended; turns++) {
        assert(turns < TURNS_MAX && (run.ended || coro_any_ready() || timers_next() != NEVER));
        if (!run.ended && !coro_any_ready())
            timers_run(clock_now = MAX(clock_now, timers_next()));
    }
    return 0;
}
