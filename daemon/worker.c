#include "daemon/worker.h"

#include "core/log.h"
#include "core/loop.h"
#include "core/sync.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct worker {
    const struct options *options;
    pthread_t thread;
    struct loop *main_loop;

    pthread_mutex_t lock;
    struct loop *loop; /* under the lock: NULL unless it takes tasks */
    bool stop_asked;   /* under the lock */

    /* The worker's. */
    struct share share;
    struct loop_task stop;
    struct waitq stopping;
    int status;

    /* The main loop's. */
    struct loop_task end;
    void (*ended)(void *arg);
    void *ended_arg;
    struct waitq visited;

    /* One visit at a time goes to the worker and comes back; it belongs to whoever has its task. */
    struct loop_task visit_task, return_task;
    void *(*visit)(struct share *share);
    void (*discard)(void *result);
    void *result;
    bool visiting, awaited;
    struct coro_mutex visitor;
};

/* Returns false if the worker's loop is not running. */
static bool post(struct worker *worker, struct loop_task *task)
{
    pthread_mutex_lock(&worker->lock);
    bool running = worker->loop;
    if (running)
        loop_post(worker->loop, task);
    pthread_mutex_unlock(&worker->lock);
    return running;
}

/* Returns whether a stop has been asked for. */
static bool set_loop(struct worker *worker, struct loop *loop)
{
    pthread_mutex_lock(&worker->lock);
    worker->loop = loop;
    bool asked = worker->stop_asked;
    pthread_mutex_unlock(&worker->lock);
    return asked;
}

static void wake_to_stop(struct loop_task *task)
{
    waitq_wake_all(&container_of(task, struct worker, stop)->stopping);
}

static int serve(void *arg)
{
    struct worker *worker = arg;
    struct error error;

    set_loop(worker, loop_self());
    int result = share_open(&worker->share, &worker->options->share, &error);
    if (result < 0)
        log_error("%s", error.text);
    while (result == 0 && !set_loop(worker, loop_self()))
        waitq_wait(&worker->stopping, "a signal");
    if (result == 0)
        result = share_close(&worker->share, worker->options->stop_timeout);
    set_loop(worker, NULL);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void *run(void *arg)
{
    struct worker *worker = arg;
    pthread_setname_np(pthread_self(), "pvnfs-worker");
    worker->status =
        loop_run(&(struct loop_options){.poll_ns = worker->options->poll_ns}, serve, worker);
    loop_post(worker->main_loop, &worker->end);
    return NULL;
}

static void report_end(struct loop_task *task)
{
    struct worker *worker = container_of(task, struct worker, end);
    worker->ended(worker->ended_arg);
}

static void run_visit(struct loop_task *task)
{
    struct worker *worker = container_of(task, struct worker, visit_task);
    worker->result = worker->visit(&worker->share);
    loop_post(worker->main_loop, &worker->return_task);
}

static void end_visit(struct loop_task *task)
{
    struct worker *worker = container_of(task, struct worker, return_task);
    worker->visiting = false;
    if (!worker->awaited)
        worker->discard(worker->result);
    waitq_wake_all(&worker->visited);
}

struct worker *worker_start(const struct options *options, void (*ended)(void *arg), void *arg)
{
    struct worker *worker = must_calloc(1, sizeof(*worker));

    worker->options = options;
    worker->main_loop = loop_self();
    worker->ended = ended;
    worker->ended_arg = arg;
    pthread_mutex_init(&worker->lock, NULL);
    loop_task_init(&worker->stop, wake_to_stop);
    loop_task_init(&worker->end, report_end);
    loop_task_init(&worker->visit_task, run_visit);
    loop_task_init(&worker->return_task, end_visit);

    int error = pthread_create(&worker->thread, NULL, run, worker);
    if (error)
        log_fatal("cannot start a worker thread: %s", strerror(error));
    return worker;
}

void worker_stop(struct worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    bool first = !worker->stop_asked;
    worker->stop_asked = true;
    pthread_mutex_unlock(&worker->lock);
    if (first)
        post(worker, &worker->stop);
}

int worker_free(struct worker *worker)
{
    pthread_join(worker->thread, NULL);
    int status = worker->status;
    pthread_mutex_destroy(&worker->lock);
    free(worker);
    return status;
}

static bool wait_for_visit(struct worker *worker, uint64_t deadline)
{
    while (worker->visiting && waitq_wait_until(&worker->visited, deadline, "a worker"))
        continue;
    return !worker->visiting;
}

void *worker_visit(struct worker *worker, void *(*visit)(struct share *share),
                   void (*discard)(void *result), uint64_t deadline)
{
    void *result = NULL;

    coro_mutex_lock(&worker->visitor, "another visit to the worker");
    if (wait_for_visit(worker, deadline)) {
        worker->visit = visit;
        worker->discard = discard;
        worker->awaited = worker->visiting = post(worker, &worker->visit_task);
        if (worker->awaited && wait_for_visit(worker, deadline))
            result = worker->result;
        worker->awaited = false;
    }
    coro_mutex_unlock(&worker->visitor);
    return result;
}
