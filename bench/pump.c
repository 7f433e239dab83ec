#include "bench/pump.h"

#include "core/timer.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>

struct waiter {
    struct coro *coro;
    struct list link;
};

static size_t buffers_size(const struct target_options *options)
{
    return (size_t)options->workers * options->depth * TARGET_BUFFER_SIZE;
}

struct driver_options pump_driver_options(const struct target_options *options)
{
    return (struct driver_options){
        .patience = options->patience,
        .memory_size = buffers_size(options) + TARGET_MAX_LANES * DRIVER_PAGE_SIZE,
        .regions = 1,
        .queues = MIN(options->workers, DRIVER_MAX_QUEUES - 1),
        .queue_size = TARGET_MAX_LANES,
        .indirect = true,
        .event_index = true,
    };
}

static void fail(struct pump *pump, int failure)
{
    pump->failure = pump->failure ?: failure;
    pump->target->broken = true;
    list_for_each (struct waiter, waiter, &pump->waiters, link)
        coro_wake(waiter->coro);
}

static bool poll_rings(struct loop_poller *poller)
{
    struct pump *pump = container_of(poller, struct pump, poller);
    int count = pump->failure ? 0 : driver_reap(pump->target->driver);
    if (count < 0)
        fail(pump, count);
    return count > 0;
}

static void arm(struct loop_poller *poller)
{
    driver_want_interrupts(container_of(poller, struct pump, poller)->target->driver, true);
}

static void disarm(struct loop_poller *poller)
{
    driver_want_interrupts(container_of(poller, struct pump, poller)->target->driver, false);
}

static void kick(struct loop_task *task)
{
    driver_kick(container_of(task, struct pump, kick)->target->driver);
}

static bool watches_socket(const struct pump_watch *watch)
{
    return watch->fd == watch->pump->target->driver->socket;
}

/* Each write to an eventfd completes a multishot poll, so an interrupt needs no read. */
static void start_watch(struct pump_watch *watch)
{
    struct io_uring_sqe *sqe = loop_sqe();
    if (watches_socket(watch))
        io_uring_prep_poll_add(sqe, watch->fd, POLLRDHUP);
    else
        io_uring_prep_poll_multishot(sqe, watch->fd, POLLIN);
    loop_submit(sqe, &watch->op);
    watch->active = true;
    watch->pump->watching++;
}

static void watch_done(struct loop_op *op, int result, unsigned flags)
{
    struct pump_watch *watch = container_of(op, struct pump_watch, op);
    struct pump *pump = watch->pump;

    if (flags & IORING_CQE_F_MORE)
        return;
    watch->active = false;
    pump->watching--;
    if (pump->stopping)
        waitq_wake_all(&pump->idle);
    else if (result < 0 || watches_socket(watch))
        fail(pump, result < 0 ? result : -ECONNRESET);
    else
        start_watch(watch);
}

void pump_start(struct pump *pump, struct target *target, const struct target_options *options)
{
    struct driver *driver = target->driver;

    target->buffers = driver_memory_take(&driver->memory, buffers_size(options));
    assert(target->buffers);
    *pump = (struct pump){.target = target, .poller = {poll_rings, arm, disarm, {0}}};
    list_init(&pump->waiters);
    loop_task_init(&pump->kick, kick);
    loop_add_poller(&pump->poller);
    for (unsigned i = 0; i <= driver->queue_count; i++) {
        int fd = i < driver->queue_count ? driver->rings[i].call_fd : driver->socket;
        pump->watches[i] = (struct pump_watch){.op.done = watch_done, .pump = pump, .fd = fd};
        start_watch(&pump->watches[i]);
    }
}

void pump_stop(struct pump *pump)
{
    pump->stopping = true;
    loop_remove_poller(&pump->poller);
    loop_undefer(&pump->kick);
    for (size_t i = 0; i < ARRAY_LEN(pump->watches); i++) {
        if (pump->watches[i].active)
            loop_cancel(&pump->watches[i].op);
    }
    while (pump->watching)
        waitq_wait(&pump->idle, "the watches to end");
}

static void wake_owner(struct driver_request *request)
{
    coro_wake(request->owner);
}

int pump_await(struct pump *pump, struct driver_request *request)
{
    struct waiter waiter = {.coro = coro_self()};
    uint64_t deadline = now_ns() + pump->target->driver->options.patience;

    request->done = wake_owner;
    request->owner = waiter.coro;
    list_append(&pump->waiters, &waiter.link);
    loop_defer(&pump->kick);
    while (!request->finished && !pump->failure) {
        if (!coro_park_until(deadline, "the device") && !request->finished)
            fail(pump, -ETIMEDOUT);
    }
    list_remove(&waiter.link);
    request->done = NULL;
    return request->finished ? 0 : pump->failure;
}
