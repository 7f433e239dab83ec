#include "core/offload.h"

#include "core/log.h"
#include "core/loop.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

struct job {
    struct loop_task task; /* its link serves the queue first, then the way back */
    long (*call)(void *arg);
    void *arg;
    long result;
    struct loop *loop;
    struct coro *coro;
    bool done;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t work;
    struct list queue;
    unsigned threads, jobs; /* jobs queued or running */
} pool = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .work = PTHREAD_COND_INITIALIZER,
    .queue = {&pool.queue, &pool.queue},
};

static void *serve(void *unused)
{
    for (;;) {
        pthread_mutex_lock(&pool.lock);
        while (list_empty(&pool.queue))
            pthread_cond_wait(&pool.work, &pool.lock);
        struct job *job = container_of(list_shift(&pool.queue), struct job, task.link);
        pthread_mutex_unlock(&pool.lock);

        job->result = job->call(job->arg);

        pthread_mutex_lock(&pool.lock);
        pool.jobs--;
        pthread_mutex_unlock(&pool.lock);
        loop_post(job->loop, &job->task);
    }
    return NULL;
}

static void add_thread(void)
{
    sigset_t all, old;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    int error = pthread_create(&thread, NULL, serve, NULL);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (!error) {
        pthread_detach(thread);
        pool.threads++;
    } else if (!pool.threads) {
        log_fatal("cannot start a helper thread: %s", strerror(error));
    }
}

static void job_done(struct loop_task *task)
{
    struct job *job = container_of(task, struct job, task);
    job->done = true;
    coro_wake(job->coro);
}

long offload(long (*call)(void *arg), void *arg, const char *why)
{
    struct job job = {.call = call, .arg = arg, .loop = loop_self(), .coro = coro_self()};
    loop_task_init(&job.task, job_done);

    pthread_mutex_lock(&pool.lock);
    list_append(&pool.queue, &job.task.link);
    if (++pool.jobs > pool.threads && pool.threads < OFFLOAD_THREADS_MAX)
        add_thread();
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_signal(&pool.work);

    while (!job.done)
        coro_park(why);
    return job.result;
}
