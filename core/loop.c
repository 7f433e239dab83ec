#include "core/loop.h"

#include "core/log.h"
#include "core/polling.h"
#include "core/tally.h"
#include "core/timer.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    RING_ENTRIES = 512,
    COMPLETION_ENTRIES = 4096
};

#define TRIM_AFTER (2 * SECOND)

struct loop {
    struct io_uring ring;
    struct list pollers, deferred;
    uint64_t now;
    struct polling polling;
    bool untrimmed; /* coroutines have run since the pool was last trimmed */

    pthread_mutex_t inbox_lock;
    struct list inbox;
    int inbox_fd;
    struct loop_op inbox_op;

    int (*main)(void *arg);
    void *arg;
    int result;
    bool ended;
};

static __thread struct loop *self;

struct loop *loop_self(void)
{
    return self;
}

uint64_t loop_now(void)
{
    return self->now;
}

struct io_uring *loop_ring(void)
{
    return &self->ring;
}

static void check_enter(int result)
{
    tally.system_calls++;
    if (result < 0 && result != -EINTR && result != -ETIME && result != -EBUSY && result != -EAGAIN)
        log_fatal("io_uring failed: %s", strerror(-result));
}

struct io_uring_sqe *loop_sqe(void)
{
    struct io_uring_sqe *sqe;
    while (!(sqe = io_uring_get_sqe(&self->ring)))
        check_enter(io_uring_submit(&self->ring));
    return sqe;
}

void loop_submit(struct io_uring_sqe *sqe, struct loop_op *op)
{
    io_uring_sqe_set_data(sqe, op);
}

void loop_cancel(struct loop_op *op)
{
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_cancel(sqe, op, 0);
    loop_submit(sqe, NULL);
}

struct awaited {
    struct loop_op op;
    struct coro *coro;
    int result;
    bool done;
};

static void awaited_done(struct loop_op *op, int result, unsigned flags)
{
    struct awaited *awaited = container_of(op, struct awaited, op);
    awaited->result = result;
    awaited->done = true;
    coro_wake(awaited->coro);
}

int loop_await_until(struct io_uring_sqe *sqe, uint64_t deadline, const char *why)
{
    struct awaited awaited = {.op.done = awaited_done, .coro = coro_self()};
    bool late = false;

    loop_submit(sqe, &awaited.op);
    while (!awaited.done) {
        if (!coro_park_until(late ? NEVER : deadline, why) && !awaited.done) {
            late = true;
            loop_cancel(&awaited.op);
        }
    }
    return late && (awaited.result == -ECANCELED || awaited.result == -EINTR) ? -ETIMEDOUT
                                                                              : awaited.result;
}

int loop_await(struct io_uring_sqe *sqe, const char *why)
{
    return loop_await_until(sqe, NEVER, why);
}

int loop_wait_fd(int fd, unsigned events, uint64_t deadline, const char *why)
{
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_poll_add(sqe, fd, events);
    return loop_await_until(sqe, deadline, why);
}

void loop_task_init(struct loop_task *task, void (*run)(struct loop_task *task))
{
    task->run = run;
    list_init(&task->link);
}

void loop_defer(struct loop_task *task)
{
    if (list_empty(&task->link))
        list_append(&self->deferred, &task->link);
}

void loop_undefer(struct loop_task *task)
{
    list_remove(&task->link);
}

void loop_post(struct loop *loop, struct loop_task *task)
{
    /* Signalled under the lock: once the task can run, the loop may end and close the descriptor.
     */
    pthread_mutex_lock(&loop->inbox_lock);
    if (list_empty(&loop->inbox))
        eventfd_write(loop->inbox_fd, 1);
    list_append(&loop->inbox, &task->link);
    pthread_mutex_unlock(&loop->inbox_lock);
}

static void watch_inbox(struct loop *loop)
{
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_poll_add(sqe, loop->inbox_fd, POLLIN);
    loop_submit(sqe, &loop->inbox_op);
}

static void inbox_ready(struct loop_op *op, int result, unsigned flags)
{
    struct loop *loop = container_of(op, struct loop, inbox_op);
    eventfd_t count;

    pthread_mutex_lock(&loop->inbox_lock);
    eventfd_read(loop->inbox_fd, &count);
    while (!list_empty(&loop->inbox))
        list_append(&loop->deferred, list_shift(&loop->inbox));
    pthread_mutex_unlock(&loop->inbox_lock);
    watch_inbox(loop);
}

void loop_add_poller(struct loop_poller *poller)
{
    list_append(&self->pollers, &poller->link);
}

void loop_remove_poller(struct loop_poller *poller)
{
    list_remove(&poller->link);
}

static bool run_completions(struct loop *loop)
{
    unsigned count = io_uring_cq_ready(&loop->ring);
    for (unsigned i = 0; i < count; i++) {
        struct io_uring_cqe *next;
        if (io_uring_peek_cqe(&loop->ring, &next))
            break;
        struct loop_op *op = io_uring_cqe_get_data(next);
        int result = next->res;
        unsigned flags = next->flags;
        io_uring_cqe_seen(&loop->ring, next);
        if (op)
            op->done(op, result, flags);
    }
    return count;
}

static bool run_pollers(struct loop *loop)
{
    bool found = false;
    list_for_each (struct loop_poller, poller, &loop->pollers, link)
        found |= poller->poll(poller);
    return found;
}

static bool run_deferred(struct loop *loop)
{
    bool found = !list_empty(&loop->deferred);
    for (struct loop_task *task; (task = list_pop(&loop->deferred, struct loop_task, link));)
        task->run(task);
    return found;
}

static bool run_turn(struct loop *loop)
{
    loop->now = now_ns();
    bool worked = run_completions(loop);
    worked |= timers_run(loop->now);
    worked |= run_pollers(loop);
    if (coro_run_ready())
        worked = loop->untrimmed = true;
    worked |= run_deferred(loop);
    return worked;
}

/* Enters the kernel only if it has something to take or to give. */
static void exchange(struct loop *loop)
{
    unsigned flags = IO_URING_READ_ONCE(*loop->ring.sq.kflags);
    if (io_uring_sq_ready(&loop->ring) || (flags & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW)))
        check_enter(io_uring_submit_and_get_events(&loop->ring));
}

static void block(struct loop *loop)
{
    uint64_t deadline = timers_next();
    uint64_t wait = deadline > loop->now ? deadline - loop->now : 0;
    bool trimming = loop->untrimmed && wait > TRIM_AFTER;
    if (trimming)
        wait = TRIM_AFTER;

    struct io_uring_cqe *first;
    struct __kernel_timespec timeout = {(long long)(wait / SECOND), (long long)(wait % SECOND)};
    check_enter(io_uring_submit_and_wait_timeout(&loop->ring, &first, 1, &timeout, NULL));
    if (trimming && now_ns() - loop->now >= TRIM_AFTER) {
        coro_trim_pool();
        loop->untrimmed = false;
    }
}

static void sleep_until_work(struct loop *loop)
{
    list_for_each (struct loop_poller, poller, &loop->pollers, link)
        poller->arm(poller);
    if (!run_pollers(loop) && !coro_any_ready() && list_empty(&loop->deferred))
        block(loop);
    list_for_each (struct loop_poller, poller, &loop->pollers, link) {
        if (poller->disarm)
            poller->disarm(poller);
    }
}

static bool keeps_polling(struct loop *loop, bool worked, uint64_t last_work)
{
    uint64_t window = polling_window(&loop->polling, loop->now);
    if (!window || loop->now >= last_work + window)
        return false;
    if (!worked) {
        uint64_t before = now_ns();
        sched_yield();
        tally.system_calls++;
        polling_note_yield(&loop->polling, before, now_ns());
    }
    return true;
}

static void run_until_ended(struct loop *loop)
{
    uint64_t last_work = 0;
    bool idled = false, slept = false;

    while (!loop->ended) {
        bool worked = run_turn(loop);
        if (worked && loop->polling.limit) {
            if (idled || slept)
                polling_note_gap(&loop->polling, loop->now - last_work, slept);
            last_work = now_ns();
            slept = false;
        }
        idled = !worked;
        if (loop->ended || coro_any_ready() || keeps_polling(loop, worked, last_work)) {
            exchange(loop);
        } else {
            sleep_until_work(loop);
            slept = true;
        }
    }
}

static int open_ring(struct loop *loop, const struct loop_options *options)
{
    /* Completions that wait until we ask are cheapest, but need Linux 6.1. */
    static const unsigned tunings[] = {
        IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG |
            IORING_SETUP_SUBMIT_ALL,
        0,
    };
    int result = -EINVAL;
    for (size_t i = 0; i < ARRAY_LEN(tunings) && result == -EINVAL; i++) {
        struct io_uring_params params = {
            .flags = tunings[i] | IORING_SETUP_CQSIZE | IORING_SETUP_R_DISABLED,
            .cq_entries = COMPLETION_ENTRIES,
        };
        result = io_uring_queue_init_params(RING_ENTRIES, &loop->ring, &params);
    }
    if (result < 0)
        return result;

    result = options->restrict_ring ? options->restrict_ring(&loop->ring) : 0;
    /* liburing 2.3 declares io_uring_enable_rings but does not export it. */
    if (result >= 0)
        result =
            io_uring_register((unsigned)loop->ring.ring_fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0);
    if (result < 0)
        io_uring_queue_exit(&loop->ring);
    return result;
}

static void run_main(void *arg)
{
    struct loop *loop = arg;
    loop->result = loop->main(loop->arg);
    loop->ended = true;
}

int loop_run(const struct loop_options *options, int (*main)(void *arg), void *arg)
{
    struct loop loop = {
        .polling.limit = options->poll_ns,
        .inbox_lock = PTHREAD_MUTEX_INITIALIZER,
        .inbox_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .inbox_op.done = inbox_ready,
        .main = main,
        .arg = arg,
    };
    int result = loop.inbox_fd < 0 ? -errno : open_ring(&loop, options);
    if (result < 0) {
        log_error("cannot use io_uring: %s; it needs Linux 5.15 or later, and must not be turned "
                  "off by the kernel.io_uring_disabled sysctl or a container's seccomp profile",
                  strerror(-result));
        close_fd(&loop.inbox_fd);
        return EXIT_FAILURE;
    }

    self = &loop;
    list_init(&loop.pollers);
    list_init(&loop.deferred);
    list_init(&loop.inbox);
    coro_thread_start();
    watch_inbox(&loop);
    coro_spawn(run_main, &loop);

    run_until_ended(&loop);

    coro_thread_end();
    timers_thread_end();
    io_uring_queue_exit(&loop.ring);
    close_fd(&loop.inbox_fd);
    self = NULL;
    return loop.result;
}
