/*
 * The event loop: one io_uring for each thread that runs one. Every function here acts on the
 * calling thread's loop, except loop_post.
 *
 * One turn: completions and timers, pollers, ready coroutines, deferred tasks, then one system call
 * that submits everything queued. After a turn with no work the loop polls for a while, and then
 * sleeps. That while adapts: it grows when work arrives just after the loop gave up, and shrinks
 * when polling was in vain. The loop does not poll at all while other threads want its core.
 */
#pragma once

#include "core/coro.h"
#include "core/error.h"
#include "core/list.h"

#include <liburing.h>

#define LOOP_DEFAULT_POLL (50 * MICROSECOND)

struct loop;

struct loop_options {
    uint64_t poll_ns; /* the longest to poll before sleeping; 0 never polls */
    /* If set, sees the ring before it is enabled, to register restrictions. Returns -errno. */
    int (*restrict_ring)(struct io_uring *ring);
};

/*
 * Runs `main` in a coroutine on a new loop, and returns its result once it ends. It must end all
 * else that it started. If the loop cannot start, logs why and returns EXIT_FAILURE.
 */
int loop_run(const struct loop_options *options, int (*main)(void *arg), void *arg);

struct loop *loop_self(void);

/* The time at the start of this turn. */
uint64_t loop_now(void);

/* --- io_uring --- */

struct loop_op {
    /* Runs from the loop, outside any coroutine. `flags` are the completion's. */
    void (*done)(struct loop_op *op, int result, unsigned flags);
};

/* Never NULL. Prepare it, then pass it to one of the next three before doing anything else. */
struct io_uring_sqe *loop_sqe(void);

/* `op` lives until its last completion. NULL ignores the result. */
void loop_submit(struct io_uring_sqe *sqe, struct loop_op *op);

/* Returns the completion's result. */
YIELDS int loop_await(struct io_uring_sqe *sqe, const char *why);

/* The same, but cancels the operation at `deadline` and then gives -ETIMEDOUT. */
YIELDS int loop_await_until(struct io_uring_sqe *sqe, uint64_t deadline, const char *why);

/* Asks for `op` to end early. It still completes, with -ECANCELED if the request was in time. */
void loop_cancel(struct loop_op *op);

/* Returns the poll(2) events that came, or -ETIMEDOUT. */
YIELDS int loop_wait_fd(int fd, unsigned events, uint64_t deadline, const char *why);

/* The ring itself, to register buffers or files with. */
struct io_uring *loop_ring(void);

/* --- Tasks: work that gains from being done once for a batch. They run outside any coroutine. ---
 */

struct loop_task {
    void (*run)(struct loop_task *task);
    struct list link;
};

void loop_task_init(struct loop_task *task, void (*run)(struct loop_task *task));

/* Runs the task once at the end of this turn, however often it was deferred. */
void loop_defer(struct loop_task *task);
void loop_undefer(struct loop_task *task);

/* From any thread: runs the task on `loop`, which must outlive it. Post it again only after it ran.
 */
void loop_post(struct loop *loop, struct loop_task *task);

/* --- Pollers: work that shows up in memory, such as a virtqueue's. --- */

struct loop_poller {
    /* Called every turn. Takes what is there, and returns whether there was any. */
    bool (*poll)(struct loop_poller *poller);
    /*
     * Called before the loop sleeps: arranges for new work to cause a completion. The loop then
     * polls once more, so work that came meanwhile is not missed.
     */
    void (*arm)(struct loop_poller *poller);
    /* Called after that, once the loop is awake. May be NULL. */
    void (*disarm)(struct loop_poller *poller);
    struct list link;
};

/* Not from a poller's own callbacks. */
void loop_add_poller(struct loop_poller *poller);
void loop_remove_poller(struct loop_poller *poller);
