#include "daemon/host_mount.h"

#include "core/log.h"
#include "core/loop.h"
#include "core/sync.h"
#include "core/tally.h"
#include "core/timer.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SPARE_LIFETIME (2 * SECOND)

/* One request. It is mapped, so that the large parts cost nothing until they are touched. */
struct job {
    struct list link; /* among the spares */
    struct host_mount *mount;
    size_t size;
    char in[FUSE_MESSAGE_MAX];
    struct fuse_out_header reply;
    char out[FUSE_MESSAGE_MAX];
};

struct host_mount {
    struct front_end front_end;
    int fd;
    struct session *session;
    void (*ended)(void *arg);
    void *ended_arg;

    struct loop_poller poller;
    struct loop_op readable;
    bool watching, stopping;
    unsigned job_count;
    struct waitq changed;
    struct list spares;
    struct timer trim;
};

static void free_spares(struct timer *timer)
{
    struct host_mount *mount = container_of(timer, struct host_mount, trim);
    for (struct job *job; (job = list_pop(&mount->spares, struct job, link));)
        munmap(job, sizeof(*job));
}

/* Leaves it among the spares. */
static struct job *spare_job(struct host_mount *mount)
{
    if (list_empty(&mount->spares)) {
        struct job *job = mmap(NULL, sizeof(*job), PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (job == MAP_FAILED)
            log_fatal("out of memory");
        madvise(job, sizeof(*job), MADV_NOHUGEPAGE);
        job->mount = mount;
        list_append(&mount->spares, &job->link);
    }
    return container_of(mount->spares.next, struct job, link);
}

static void serve(void *arg)
{
    struct job *job = arg;
    struct host_mount *mount = job->mount;
    struct fs_buf in = FS_BUF_FLAT(job->in, job->size),
                  out = FS_BUF_FLAT(job->out, sizeof(job->out));
    struct request request;

    request.in = &in;
    request.out = &out;
    request.progress = NULL;
    request.waits_for_lock = NULL;
    request.queue_size = HOST_MOUNT_REQUESTS_MAX;
    session_serve(mount->session, &request, &job->reply);
    tally.system_calls += job->reply.len != 0;
    /* ENOENT and ENODEV: the kernel no longer waits for it. */
    if (job->reply.len && write(mount->fd, &job->reply, job->reply.len) < 0 && errno != ENOENT &&
        errno != ENODEV)
        log_warn("the kernel refused a reply to %s: %s",
                 fuse_opcode_name(request.message.header.opcode), strerror(errno));
    if (request.timed_until)
        session_costs(mount->session)->stages.total[TIMED_COMPLETION] +=
            now_ns() - request.timed_until;

    list_prepend(&mount->spares, &job->link);
    timer_start(&mount->trim, loop_now() + SPARE_LIFETIME);
    mount->job_count--;
    waitq_wake_all(&mount->changed);
}

static bool may_take(const struct host_mount *mount)
{
    return mount->front_end.connected && !mount->stopping &&
           mount->job_count < HOST_MOUNT_REQUESTS_MAX;
}

static bool take_request(struct loop_poller *poller)
{
    struct host_mount *mount = container_of(poller, struct host_mount, poller);
    if (!may_take(mount))
        return false;

    struct job *job = spare_job(mount);
    tally.system_calls++;
    ssize_t size = read(mount->fd, job->in, sizeof(job->in));
    if (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOENT))
        return false;
    if (size <= 0) {
        if (size < 0 && errno != ENODEV && errno != ECONNABORTED)
            log_error("cannot read the kernel's requests: %s", strerror(errno));
        mount->front_end.connected = false;
        mount->ended(mount->ended_arg);
        return true;
    }
    list_remove(&job->link);
    job->size = (size_t)size;
    mount->job_count++;
    coro_spawn(serve, job);
    return true;
}

static void became_readable(struct loop_op *op, int result, unsigned flags)
{
    struct host_mount *mount = container_of(op, struct host_mount, readable);
    mount->watching = false;
    waitq_wake_all(&mount->changed);
}

static void watch(struct loop_poller *poller)
{
    struct host_mount *mount = container_of(poller, struct host_mount, poller);
    if (mount->watching || !may_take(mount))
        return;
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_poll_add(sqe, mount->fd, POLLIN);
    loop_submit(sqe, &mount->readable);
    mount->watching = true;
}

static void stop(struct front_end *front_end)
{
    struct host_mount *mount = container_of(front_end, struct host_mount, front_end);

    mount->stopping = true;
    if (mount->watching)
        loop_cancel(&mount->readable);
    session_reset(mount->session);
    while (mount->job_count || mount->watching)
        waitq_wait(&mount->changed, "requests to end");

    loop_remove_poller(&mount->poller);
    timer_stop(&mount->trim);
    free_spares(&mount->trim);
    close_fd(&mount->fd);
    free(mount);
}

int host_mount_serve(int fd, struct session *session, void (*ended)(void *arg), void *arg,
                     struct front_end **out, struct error *error)
{
    _Static_assert(offsetof(struct job, out) ==
                       offsetof(struct job, reply) + sizeof(struct fuse_out_header),
                   "a reply is written in one piece");
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return error_set(error, -errno, "cannot use the FUSE descriptor: %s", strerror(errno));

    struct host_mount *mount = must_calloc(1, sizeof(*mount));
    *mount = (struct host_mount){
        .front_end = {.stop = stop, .connected = true},
        .fd = fd,
        .session = session,
        .ended = ended,
        .ended_arg = arg,
        .poller = {take_request, watch},
        .readable.done = became_readable,
        .trim.fire = free_spares,
    };
    list_init(&mount->spares);
    loop_add_poller(&mount->poller);
    *out = &mount->front_end;
    return 0;
}
