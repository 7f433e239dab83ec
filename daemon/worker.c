#include "daemon/worker.h"

#include "core/log.h"
#include "core/sync.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct worker {
    struct loop_options options;
    pthread_t thread;
    struct loop *main_loop;
    struct loop *loop; /* set before `started` is posted; NULL if it could not start */

    /* The main loop's. */
    struct loop_task started, ended;
    bool has_started, has_ended;
    unsigned calls;
    struct waitq changed;

    /* The worker's. */
    struct loop_task stop;
    bool stopping;
    struct waitq stopped;
};

/* It belongs to whichever loop has its task. */
struct call {
    struct loop_task task;
    struct worker *worker;
    void (*run)(void *arg);
    void *arg;

    /* The main loop's throughout. */
    void (*discard)(void *arg);
    bool done, abandoned;
};

static void note_started(struct loop_task *task)
{
    struct worker *worker = container_of(task, struct worker, started);
    worker->has_started = true;
    waitq_wake_all(&worker->changed);
}

static void note_ended(struct loop_task *task)
{
    struct worker *worker = container_of(task, struct worker, ended);
    worker->has_ended = true;
    waitq_wake_all(&worker->changed);
}

static void note_stop(struct loop_task *task)
{
    struct worker *worker = container_of(task, struct worker, stop);
    worker->stopping = true;
    waitq_wake_all(&worker->stopped);
}

static int run_until_stopped(void *arg)
{
    struct worker *worker = arg;
    worker->loop = loop_self();
    loop_post(worker->main_loop, &worker->started);
    while (!worker->stopping)
        waitq_wait(&worker->stopped, "the daemon to stop");
    return 0;
}

static void *run_thread(void *arg)
{
    struct worker *worker = arg;
    pthread_setname_np(pthread_self(), "pvnfs-worker");
    loop_run(&worker->options, run_until_stopped, worker);
    loop_post(worker->main_loop, &worker->ended);
    return NULL;
}

static void reap(struct worker *worker)
{
    while (!worker->has_ended)
        waitq_wait(&worker->changed, "a worker to end");
    pthread_join(worker->thread, NULL);
    free(worker);
}

struct worker *worker_start(const struct loop_options *options)
{
    struct worker *worker = must_calloc(1, sizeof(*worker));

    worker->options = *options;
    worker->main_loop = loop_self();
    loop_task_init(&worker->started, note_started);
    loop_task_init(&worker->ended, note_ended);
    loop_task_init(&worker->stop, note_stop);
    int error = pthread_create(&worker->thread, NULL, run_thread, worker);
    if (error) {
        log_error("cannot start a worker thread: %s", strerror(error));
        free(worker);
        return NULL;
    }
    while (!worker->has_started && !worker->has_ended)
        waitq_wait(&worker->changed, "a worker to start");
    if (worker->has_started)
        return worker;
    reap(worker);
    return NULL;
}

void worker_stop(struct worker *worker)
{
    while (worker->calls)
        waitq_wait(&worker->changed, "calls to a worker");
    loop_post(worker->loop, &worker->stop);
    reap(worker);
}

static void end_call(struct loop_task *task)
{
    struct call *call = container_of(task, struct call, task);
    call->done = true;
    call->worker->calls--;
    waitq_wake_all(&call->worker->changed);
    if (call->abandoned) {
        call->discard(call->arg);
        free(call);
    }
}

static void run_call(void *arg)
{
    struct call *call = arg;
    call->run(call->arg);
    loop_task_init(&call->task, end_call);
    loop_post(call->worker->main_loop, &call->task);
}

static void begin_call(struct loop_task *task)
{
    coro_spawn(run_call, container_of(task, struct call, task));
}

bool worker_call_until(struct worker *worker, void (*run)(void *arg), void *arg,
                       void (*discard)(void *arg), uint64_t deadline)
{
    struct call *call = must_calloc(1, sizeof(*call));

    *call = (struct call){.worker = worker, .run = run, .arg = arg, .discard = discard};
    loop_task_init(&call->task, begin_call);
    worker->calls++;
    loop_post(worker->loop, &call->task);
    while (!call->done && waitq_wait_until(&worker->changed, deadline, "a worker"))
        continue;
    if (!call->done) {
        call->abandoned = true;
        return false;
    }
    free(call);
    return true;
}

void worker_call(struct worker *worker, void (*call)(void *arg), void *arg)
{
    worker_call_until(worker, call, arg, NULL, NEVER);
}
