#include "daemon/vhost/device.h"

#include "core/log.h"
#include "core/timer.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define HEADER_SIZE sizeof(struct fuse_out_header)

/* The most requests taken from one ring in one turn, so that replies and other rings get theirs. */
enum {
    BATCH = 64
};

/* One request. It lives on its coroutine's stack. */
struct job {
    struct list link;
    struct ring *ring;
    uint64_t resets; /* the device's count when it was taken */
    uint16_t head;
    size_t bytes;
    bool detached;
    struct iovec in_copy, out_copy; /* once it is */
    struct fs_buf header;           /* where the reply's header goes; empty if there is no room */
    struct iovec header_segments[HEADER_SIZE];
    struct request request;
    struct virtq_chain chain;
};

static void interrupt(struct timer *timer)
{
    struct ring *ring = container_of(timer, struct ring, interrupt);
    timer_stop(timer);
    if (!ring->pacer.unannounced)
        return;
    if (ring->call_fd >= 0)
        eventfd_write(ring->call_fd, 1);
    pacer_note_interrupt(&ring->pacer, loop_now());
}

/* Replies show at once to a guest that is looking. Only the interrupt may wait. */
static void publish(struct loop_task *task)
{
    struct ring *ring = container_of(task, struct ring, publish);
    struct virtq *queue = &ring->queue;
    uint16_t count = queue->next_used - queue->published;
    uint16_t in_progress = queue->next_available - queue->next_used;

    if (!virtq_publish(queue) && !ring->pacer.unannounced)
        return;
    uint64_t delay = pacer_add_replies(&ring->pacer, count, in_progress);
    if (!delay)
        interrupt(&ring->interrupt);
    else if (!timer_running(&ring->interrupt))
        timer_start(&ring->interrupt, loop_now() + delay);
}

static void give_back(struct ring *ring, uint16_t head, uint32_t length)
{
    if (head < ring->queue.size) {
        virtq_give(&ring->queue, head, length);
        loop_defer(&ring->publish);
    }
}

/* Finds the job's buffers, and parts the reply's header from its body. */
static bool map_job(struct job *job)
{
    struct device *device = job->ring->device;
    struct fs_buf *out = &job->chain.out;

    const char *fault = virtq_map(&job->ring->queue, job->head, &job->chain);
    if (fault) {
        if (!device->complained_of_request && log_within_limit(&device->complaints, device->name))
            log_warn("%s: refused a request from the guest: %s; further ones are not logged",
                     device->name, fault);
        device->complained_of_request = true;
        return false;
    }
    size_t header = out->size >= HEADER_SIZE ? HEADER_SIZE : 0;
    job->header = (struct fs_buf){.iov = job->header_segments, .size = header};
    job->header.count = fs_buf_slice(out, 0, header, job->header_segments);
    fs_buf_narrow(out, header, header ? MIN(out->size - header, FUSE_MESSAGE_MAX) : 0);
    return true;
}

static void move_out_of_guest(struct fs_buf *buf, struct iovec *copy)
{
    size_t size = MIN(buf->size, FUSE_MESSAGE_MAX);
    *copy = (struct iovec){must_calloc(1, size), size};
    fs_buf_get(buf, 0, copy->iov_base, size);
    *buf = (struct fs_buf){.iov = copy, .count = size != 0, .size = size};
}

/* Returns false if the job's memory is in use just now. */
static bool detach(struct job *job)
{
    if (job->detached)
        return true;
    if (job->chain.in.pins || job->chain.out.pins)
        return false;
    move_out_of_guest(&job->chain.in, &job->in_copy);
    move_out_of_guest(&job->chain.out, &job->out_copy);
    job->detached = true;
    return true;
}

static void answer(struct job *job, const struct fuse_out_header *reply)
{
    bool fits = job->header.size && reply->len && reply->len - HEADER_SIZE <= job->chain.out.size;
    if (fits && job->detached)
        fs_buf_put(&job->chain.out, 0, job->out_copy.iov_base, reply->len - HEADER_SIZE);
    if (fits)
        fs_buf_put(&job->header, 0, reply, HEADER_SIZE);
    give_back(job->ring, job->head, fits ? reply->len : 0);
}

static void answer_detached(struct job *job, const struct fuse_out_header *reply)
{
    struct ring *ring = job->ring;
    struct device *device = ring->device;

    while (!ring->live && job->resets == device->resets)
        waitq_wait(&device->changed, "the guest to resume");
    if (job->resets == device->resets && map_job(job))
        answer(job, reply);
    else if (job->resets == device->resets)
        give_back(ring, job->head, 0);
    free(job->in_copy.iov_base);
    free(job->out_copy.iov_base);
}

static void serve(struct job *job)
{
    struct device *device = job->ring->device;
    struct fuse_out_header reply;

    job->detached = false;
    job->resets = device->resets;
    job->bytes = MIN(job->chain.in.size, FUSE_MESSAGE_MAX) + job->chain.out.size;
    job->request.in = &job->chain.in;
    job->request.out = &job->chain.out;
    job->request.queue_size = job->ring->queue.size;

    device->job_bytes += job->bytes;
    list_append(&device->jobs, &job->link);
    session_serve(device->session, &job->request, &reply);
    if (job->detached)
        answer_detached(job, &reply);
    else
        answer(job, &reply);
    list_remove(&job->link);
    device->job_bytes -= job->bytes;
}

static bool may_take(const struct ring *ring)
{
    return ring->live && !ring->broken && !ring->device->stopping &&
           ring->device->job_bytes < SESSION_REQUEST_BYTES_MAX;
}

/* The ring may have stopped, or the guest moved its index, since the poller looked. */
static void take_request(void *arg)
{
    struct ring *ring = arg;
    struct device *device = ring->device;
    struct job job;

    ring->claimed--;
    if (may_take(ring) && virtq_waiting(&ring->queue) > 0) {
        ring->used = true;
        pacer_note_request(&ring->pacer, loop_now());
        job.ring = ring;
        job.head = virtq_take(&ring->queue);
        if (map_job(&job))
            serve(&job);
        else
            give_back(ring, job.head, 0);
    }
    if (!--device->job_count)
        waitq_wake_all(&device->changed);
}

static bool poll_ring(struct ring *ring)
{
    struct device *device = ring->device;
    if (!may_take(ring))
        return false;

    int waiting = virtq_waiting(&ring->queue);
    if (waiting < 0) {
        if (log_within_limit(&device->complaints, device->name))
            log_warn(
                "%s: the guest corrupted queue %d, which stays stopped until the guest is reset",
                device->name, (int)(ring - device->rings));
        ring->broken = ring->used = true;
    }
    unsigned before = ring->claimed;
    while ((int)ring->claimed < MIN(waiting, BATCH) && device->job_count < SESSION_REQUESTS_MAX) {
        ring->claimed++;
        device->job_count++;
        coro_spawn(take_request, ring);
    }
    return ring->claimed != before;
}

static bool poll_rings(struct loop_poller *poller)
{
    struct device *device = container_of(poller, struct device, poller);
    bool found = false;

    list_for_each (struct ring, ring, &device->live_rings, link)
        found |= poll_ring(ring);
    /* At the limit of requests, the ring that comes first gets what room there is. Take turns. */
    if (found)
        list_append(&device->live_rings, list_shift(&device->live_rings));
    return found;
}

static void want_kicks(struct loop_poller *poller, bool wanted)
{
    struct device *device = container_of(poller, struct device, poller);
    list_for_each (struct ring, ring, &device->live_rings, link)
        virtq_want_kicks(&ring->queue, wanted);
}

static void arm(struct loop_poller *poller)
{
    want_kicks(poller, true);
}

static void disarm(struct loop_poller *poller)
{
    want_kicks(poller, false);
}

/* The poll completes for each write to the eventfd, so its counter need never be read. */
static void watch_kicks(struct ring *ring)
{
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_poll_multishot(sqe, ring->kick_fd, POLLIN);
    loop_submit(sqe, &ring->kick);
    ring->watching = true;
}

/* All that a kick has to do is wake the loop. */
static void kicked(struct loop_op *op, int result, unsigned flags)
{
    struct ring *ring = container_of(op, struct ring, kick);
    struct device *device = ring->device;
    bool running = ring->live && !device->stopping;
    bool sound = result > 0 && !(result & (POLLERR | POLLHUP | POLLNVAL));

    /* A guest whose memory is private to QEMU kicks, but what we see of it never changes. */
    if (sound && running && !ring->used && virtq_waiting(&ring->queue) == 0)
        timer_start(&device->memory_doubt, loop_now() + DEVICE_MEMORY_PATIENCE);
    if (flags & IORING_CQE_F_MORE)
        return;
    ring->watching = false;
    if (sound && running)
        watch_kicks(ring);
    else
        waitq_wake_all(&device->changed);
}

static void complain_of_memory(struct timer *timer)
{
    struct device *device = container_of(timer, struct device, memory_doubt);
    for (size_t i = 0; i < ARRAY_LEN(device->rings); i++) {
        if (device->rings[i].used)
            return;
    }
    if (!device->complained_of_memory)
        log_error("%s: QEMU does not share the guest's memory; start it with -object "
                  "memory-backend-memfd,id=mem,size=SIZE,share=on -machine memory-backend=mem",
                  device->name);
    device->complained_of_memory = true;
}

void device_init(struct device *device, const char *name, struct session *session)
{
    *device = (struct device){
        .name = name,
        .session = session,
        .poller = {poll_rings, arm, disarm},
        .memory_doubt.fire = complain_of_memory,
    };
    list_init(&device->live_rings);
    list_init(&device->jobs);
    for (struct ring *ring = device->rings; ring < device->rings + DEVICE_RINGS_MAX; ring++) {
        ring->device = device;
        ring->queue.memory = &device->memory;
        ring->kick.done = kicked;
        ring->interrupt.fire = interrupt;
        loop_task_init(&ring->publish, publish);
    }
    loop_add_poller(&device->poller);
}

void device_destroy(struct device *device)
{
    while (device->job_count)
        waitq_wait(&device->changed, "requests to end");
    loop_remove_poller(&device->poller);
}

static bool detach_all(struct device *device)
{
    bool all = true;
    list_for_each (struct job, job, &device->jobs, link)
        all &= detach(job);
    return all;
}

void device_stop(struct device *device)
{
    device->stopping = true;
    list_for_each (struct ring, ring, &device->live_rings, link) {
        if (ring->watching)
            loop_cancel(&ring->kick);
    }
    while (!detach_all(device))
        coro_sleep(100 * MICROSECOND, "local I/O to guest memory");

    for (struct ring *ring; (ring = list_pop(&device->live_rings, struct ring, link));) {
        loop_undefer(&ring->publish);
        publish(&ring->publish);
        interrupt(&ring->interrupt);
        virtq_want_kicks(&ring->queue, true);
        ring->live = false;
    }
    for (size_t i = 0; i < ARRAY_LEN(device->rings); i++) {
        while (device->rings[i].watching)
            waitq_wait(&device->changed, "a ring to stop");
    }
    device->stopping = false;
}

static void reset(struct device *device)
{
    device->resets++;
    device->complained_of_request = false;
    for (struct ring *ring = device->rings; ring < device->rings + DEVICE_RINGS_MAX; ring++)
        ring->used = ring->broken = false;
    waitq_wake_all(&device->changed);
    session_reset(device->session);
}

void device_unplug(struct device *device)
{
    if (timer_running(&device->memory_doubt) && !device->memory.count)
        complain_of_memory(&device->memory_doubt);
    timer_stop(&device->memory_doubt);
    device->complained_of_memory = false;
    device->memory.count = 0;
    reset(device);
    for (struct ring *ring = device->rings; ring < device->rings + DEVICE_RINGS_MAX; ring++) {
        ring->base = 0;
        ring->rebased = true;
    }
}

/*
 * After a reset both indices are 0. Ours may be 0 as well, once in 65,536 requests; but then either
 * nothing is in progress, or the two differ.
 */
static void rebase(struct device *device, struct ring *ring)
{
    struct virtq *queue = &ring->queue;
    uint16_t used = virtq_used_index(queue);

    if (ring->used && (ring->base != queue->next_available || used != queue->next_used))
        reset(device);
    queue->next_available = ring->base;
    queue->next_used = queue->published = used;
    ring->rebased = false;
    ring->broken = false; /* if it broke before its first request, no index shows a reset */
}

static void make_nonblocking(int fd)
{
    if (fd >= 0)
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

bool device_start_ring(struct device *device, struct ring *ring)
{
    eventfd_t stale;

    if (!virtq_valid(&ring->queue))
        return false;
    if (ring->rebased)
        rebase(device, ring);
    make_nonblocking(ring->call_fd);
    make_nonblocking(ring->kick_fd);
    eventfd_read(ring->kick_fd, &stale);
    watch_kicks(ring);

    /* An interrupt may have gone to a descriptor that QEMU was just replacing. */
    if (ring->used && ring->call_fd >= 0)
        eventfd_write(ring->call_fd, 1);
    ring->live = true;
    list_append(&device->live_rings, &ring->link);
    waitq_wake_all(&device->changed);
    return true;
}
