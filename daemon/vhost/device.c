#include "daemon/vhost/device.h"

#include "core/log.h"
#include "core/tally.h"
#include "core/timer.h"
#include "daemon/vhost/job.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

/* The most requests taken from one ring in one turn, so that replies and other rings get theirs. */
enum {
    BATCH = 64
};

static void time_completions(struct ring *ring)
{
    if (!ring->timed_replies)
        return;
    session_costs(ring->device->session)->stages.total[TIMED_COMPLETION] +=
        ring->timed_replies * now_ns() - ring->timed_since;
    ring->timed_replies = ring->timed_since = 0;
}

static void interrupt(struct timer *timer)
{
    struct ring *ring = container_of(timer, struct ring, interrupt);
    timer_stop(timer);
    if (!ring->pacer.unannounced)
        return;
    if (ring->call_fd >= 0) {
        eventfd_write(ring->call_fd, 1);
        session_costs(ring->device->session)->interrupts++;
        tally.system_calls++;
    }
    time_completions(ring);
    pacer_note_interrupt(&ring->pacer, loop_now());
}

/* Replies show at once to a guest that is looking. Only the interrupt may wait. */
static void publish(struct loop_task *task)
{
    struct ring *ring = container_of(task, struct ring, publish);
    struct virtq *queue = &ring->queue;
    uint16_t count = queue->next_used - queue->published;
    uint16_t in_progress = queue->next_available - queue->next_used;

    if (!virtq_publish(queue) && !ring->pacer.unannounced) {
        time_completions(ring);
        return;
    }
    uint64_t delay = pacer_add_replies(&ring->pacer, count, in_progress);
    if (!delay)
        interrupt(&ring->interrupt);
    else if (!timer_running(&ring->interrupt))
        timer_start(&ring->interrupt, loop_now() + delay);
}

static bool poll_ring(struct ring *ring)
{
    struct device *device = ring->device;
    if (!ring_is_served(ring))
        return false;
    if (device->flight.waiting_count && jobs_resume(ring))
        return true;
    if (!ring_may_take(ring))
        return false;

    int waiting = virtq_waiting(&ring->queue);
    if (waiting < 0) {
        if (log_within_limit(&device->complaints, device->name))
            log_warn(
                "%s: the guest corrupted queue %d, which stays stopped until the guest is reset",
                device->name, (int)(ring - device->rings));
        ring->broken = true;
        ring->record->used = true;
    }
    unsigned before = ring->claimed;
    while ((int)ring->claimed < MIN(waiting, BATCH) &&
           device->job_count + device->flight.waiting_count < SESSION_REQUESTS_MAX) {
        ring->claimed++;
        device->job_count++;
        coro_spawn(job_take, ring);
    }
    if (ring->claimed > before + 1)
        virtq_prefetch(&ring->queue, ring->claimed);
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

    session_costs(device->session)->kicks += sound;
    /* A guest whose memory is private to QEMU kicks, but what we see of it never changes. */
    if (sound && running && !ring->record->used && virtq_waiting(&ring->queue) == 0)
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
        if (device->rings[i].record->used)
            return;
    }
    if (!device->complained_of_memory)
        log_error("%s: QEMU does not share the guest's memory; start it with -object "
                  "memory-backend-memfd,id=mem,size=SIZE,share=on -machine memory-backend=mem",
                  device->name);
    device->complained_of_memory = true;
}

static void read_indices(struct device *device)
{
    for (struct ring *ring = device->rings; ring < device->rings + DEVICE_RINGS_MAX; ring++) {
        ring->queue.next_available = ring->record->next_available;
        ring->queue.next_used = ring->record->next_used;
        /* The last replies may not have been published. */
        ring->queue.published = ring->queue.next_used - (ring->record->used != 0);
    }
}

void device_inherit(struct device *device)
{
    flight_inherit(&device->flight);
    read_indices(device);
    jobs_judge(device, false);
}

void device_init(struct device *device, const char *name, struct session *session,
                 struct vault *vault, bool after_fault)
{
    *device = (struct device){
        .name = name,
        .session = session,
        .poller = {poll_rings, arm, disarm},
        .memory_doubt.fire = complain_of_memory,
    };
    list_init(&device->live_rings);
    list_init(&device->jobs);
    flight_open(&device->flight, vault);
    for (struct ring *ring = device->rings; ring < device->rings + DEVICE_RINGS_MAX; ring++) {
        ring->device = device;
        ring->record = &device->flight.records->rings[ring - device->rings];
        ring->queue.memory = &device->memory;
        ring->kick.done = kicked;
        ring->interrupt.fire = interrupt;
        loop_task_init(&ring->publish, publish);
    }
    read_indices(device);
    jobs_judge(device, after_fault);
    loop_add_poller(&device->poller);
}

void device_destroy(struct device *device)
{
    while (device->job_count)
        waitq_wait(&device->changed, "requests to end");
    loop_remove_poller(&device->poller);
    flight_close(&device->flight);
}

bool device_pause(struct device *device, uint64_t deadline)
{
    device->pausing = true;
    session_pause(device->session, true);
    waitq_wake_all(&device->changed);
    while (device->job_count && waitq_wait_until(&device->changed, deadline, "requests to end"))
        continue;
    return !device->job_count;
}

void device_unpause(struct device *device)
{
    device->pausing = false;
    session_pause(device->session, false);
}

void device_stop(struct device *device)
{
    device->stopping = true;
    list_for_each (struct ring, ring, &device->live_rings, link) {
        if (ring->watching)
            loop_cancel(&ring->kick);
    }
    while (!jobs_detach(device))
        coro_sleep(100 * MICROSECOND, "local I/O to guest memory");

    for (struct ring *ring; (ring = list_pop(&device->live_rings, struct ring, link));) {
        loop_undefer(&ring->publish);
        publish(&ring->publish);
        interrupt(&ring->interrupt);
        virtq_want_kicks(&ring->queue, true);
        /* QEMU reads the log for the last time once the rings have stopped. */
        virtq_log_used(&ring->queue, &device->log);
        ring->live = false;
    }
    for (size_t i = 0; i < ARRAY_LEN(device->rings); i++) {
        while (device->rings[i].watching)
            waitq_wait(&device->changed, "a ring to stop");
    }
    device->stopping = false;
}

void device_reset(struct device *device)
{
    session_reset(device->session);
    flight_drop_all(&device->flight);
    device->suspects = 0;
    device->resets++;
    device->complained_of_request = false;
    for (struct ring *ring = device->rings; ring < device->rings + DEVICE_RINGS_MAX; ring++)
        ring->broken = false;
    waitq_wake_all(&device->changed);
}

void device_unplug(struct device *device)
{
    if (timer_running(&device->memory_doubt) && !device->memory.count)
        complain_of_memory(&device->memory_doubt);
    timer_stop(&device->memory_doubt);
    device->complained_of_memory = false;
    device->memory.count = 0;
    device_reset(device);
    for (struct ring *ring = device->rings; ring < device->rings + DEVICE_RINGS_MAX; ring++) {
        ring->record->base = 0;
        ring->record->rebased = true;
    }
}

/*
 * After a reset both indices are 0. Ours may be 0 as well, once in 65,536 requests; but then either
 * nothing is in progress, or the two differ.
 */
static void rebase(struct device *device, struct ring *ring)
{
    struct virtq *queue = &ring->queue;
    struct ring_record *record = ring->record;
    uint16_t used = virtq_used_index(queue);

    if (record->used && (record->base != queue->next_available || used != queue->next_used))
        device_reset(device);
    queue->next_available = record->base;
    queue->next_used = queue->published = used;
    flight_set_ring(&device->flight, (unsigned)(ring - device->rings), record->base, used);
    record->rebased = false;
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
    if (ring->record->rebased)
        rebase(device, ring);
    make_nonblocking(ring->call_fd);
    make_nonblocking(ring->kick_fd);
    eventfd_read(ring->kick_fd, &stale);
    watch_kicks(ring);

    /* An interrupt may have gone to a descriptor that QEMU was just replacing. */
    virtq_publish(&ring->queue);
    if (ring->record->used && ring->call_fd >= 0)
        eventfd_write(ring->call_fd, 1);
    ring->live = true;
    list_append(&device->live_rings, &ring->link);
    waitq_wake_all(&device->changed);
    return true;
}
