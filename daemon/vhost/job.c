/*
 * A request that crashes the process would do so again in the next. So each crash counts against
 * the requests that were in progress. Those that have seen two are suspects, which run one at a
 * time in the whole process, while their device takes nothing else. After two more it is refused.
 */
#include "daemon/vhost/job.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define HEADER_SIZE sizeof(struct fuse_out_header)

enum {
    STRIKES_OF_A_SUSPECT = 2,
    STRIKES_TO_REFUSE = 4,
};

/* It lives on its coroutine's stack, unless it is being served again. */
struct job {
    struct list link;
    struct ring *ring;
    struct job_record *record;
    uint64_t resets; /* the device's count when it was taken */
    size_t bytes;
    bool on_trial;
    bool detached;
    struct iovec in_copy, out_copy; /* once it is */
    struct fs_buf header;           /* where the reply's header goes; empty if there is no room */
    struct iovec header_segments[HEADER_SIZE];
    struct request request;
    struct virtq_chain chain;
};

static atomic_flag trial_under_way = ATOMIC_FLAG_INIT;

static bool is_wanted(const struct job *job)
{
    return job->resets == job->ring->device->resets;
}

static void give_back(struct job *job, uint32_t length)
{
    struct ring *ring = job->ring;

    if (job->record->head < ring->queue.size) {
        virtq_give(&ring->queue, job->record->head, length);
        loop_defer(&ring->publish);
    }
    flight_give(&ring->device->flight, job->record, ring->queue.next_used);
}

/* Finds the job's buffers, and parts the reply's header from its body. */
static bool map_job(struct job *job)
{
    struct device *device = job->ring->device;
    struct fs_buf *out = &job->chain.out;

    const char *fault = virtq_map(&job->ring->queue, job->record->head, &job->chain);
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

bool jobs_detach(struct device *device)
{
    bool all = true;
    list_for_each (struct job, job, &device->jobs, link)
        all &= detach(job);
    return all;
}

/* `body` is NULL if it is in place already. */
static void answer(struct job *job, const struct fuse_out_header *reply, const void *body)
{
    struct device *device = job->ring->device;
    bool fits = job->header.size && reply->len && reply->len - HEADER_SIZE <= job->chain.out.size;

    if (fits && body)
        fs_buf_put(&job->chain.out, 0, body, reply->len - HEADER_SIZE);
    if (fits)
        fs_buf_put(&job->header, 0, reply, HEADER_SIZE);
    if (fits && device->log.on) {
        dirty_log_buf(&device->log, &device->memory, &job->header, HEADER_SIZE);
        dirty_log_buf(&device->log, &device->memory, &job->chain.out, reply->len - HEADER_SIZE);
    }
    give_back(job, fits ? reply->len : 0);
}

static void record_reply(struct job *job, const struct fuse_out_header *reply)
{
    struct job_record *record = job->record;
    size_t size = reply->len ? reply->len - HEADER_SIZE : 0;

    if (size > MIN(sizeof(record->body), job->out_copy.iov_len))
        return;
    record->reply = *reply;
    memcpy(record->body, job->out_copy.iov_base, size);
    vault_order();
    record->answered = true;
}

static void answer_detached(struct job *job, const struct fuse_out_header *reply)
{
    struct ring *ring = job->ring;
    struct device *device = ring->device;

    record_reply(job, reply);
    while (!ring->live && is_wanted(job) && !device->pausing)
        waitq_wait(&device->changed, "the guest to resume");
    if (!ring->live || !is_wanted(job))
        return;
    if (map_job(job))
        answer(job, reply, job->out_copy.iov_base);
    else
        give_back(job, 0);
}

/* --- Suspects --- */

static bool is_suspect(const struct job_record *record)
{
    return record->strikes >= STRIKES_OF_A_SUSPECT;
}

void jobs_judge(struct device *device, bool after_fault)
{
    struct flight_records *records = device->flight.records;

    device->suspects = 0;
    for (struct job_record *job = records->jobs; job < records->jobs + records->slots; job++) {
        if (after_fault && job->strikes < STRIKES_TO_REFUSE && (job->alone || !is_suspect(job)))
            job->strikes++;
        job->alone = false;
        device->suspects += job->taken && is_suspect(job);
    }
}

/* Returns false, having begun nothing, if the request cannot run now after all. */
static YIELDS bool begin_trial(struct job *job)
{
    while (is_wanted(job) && ring_is_served(job->ring)) {
        if (session_is_ready(job->ring->device->session) &&
            !atomic_flag_test_and_set(&trial_under_way)) {
            job->on_trial = true;
            job->record->alone = true;
            return true;
        }
        coro_sleep(MILLISECOND, "another suspect request");
    }
    return false;
}

static void end_trial(struct job *job)
{
    if (!job->on_trial)
        return;
    job->ring->device->suspects -= is_wanted(job);
    job->record->strikes = 0;
    job->record->alone = false;
    job->on_trial = false;
    atomic_flag_clear(&trial_under_way);
}

/* It has got as far as it can, and the lock's holder may need the others to run. */
static void waits_for_lock(struct request *request)
{
    end_trial(container_of(request, struct job, request));
}

/* Decoding it may be what crashes. */
static void refuse(struct job *job)
{
    struct fuse_in_header header = {0};

    fs_buf_get(&job->chain.in, 0, &header, MIN(sizeof(header), job->chain.in.size));
    log_error("%s: a request (%s, node %#" PRIx64 ") was in progress in %d crashes, and fails with "
              "EIO; please report this",
              job->ring->device->name, fuse_opcode_name(header.opcode), header.nodeid,
              STRIKES_TO_REFUSE);
    uint32_t length = fuse_opcode_has_reply(header.opcode) ? HEADER_SIZE : 0;
    answer(job, &(struct fuse_out_header){length, -EIO, header.unique}, NULL);
}

/* --- Serving --- */

static void serve(struct job *job)
{
    struct device *device = job->ring->device;
    struct fuse_out_header reply;

    job->detached = false;
    job->bytes = MIN(job->chain.in.size, FUSE_MESSAGE_MAX) + job->chain.out.size;
    job->request.in = &job->chain.in;
    job->request.out = &job->chain.out;
    job->request.queue_size = job->ring->queue.size;
    job->request.progress = &job->record->progress;
    job->request.waits_for_lock = waits_for_lock;

    device->job_bytes += job->bytes;
    list_append(&device->jobs, &job->link);
    session_serve(device->session, &job->request, &reply);
    end_trial(job);
    if (!job->request.put_off && job->detached)
        answer_detached(job, &reply);
    else if (!job->request.put_off)
        answer(job, &reply, NULL);
    if (job->request.timed_until && !job->detached) {
        job->ring->timed_replies++;
        job->ring->timed_since += job->request.timed_until;
    }
    if (job->detached) {
        free(job->in_copy.iov_base);
        free(job->out_copy.iov_base);
    }
    list_remove(&job->link);
    device->job_bytes -= job->bytes;
}

static void run(struct job *job)
{
    const struct job_record *record = job->record;

    if (!map_job(job))
        give_back(job, 0);
    else if (record->answered)
        answer(job, &record->reply, record->body);
    else if (record->strikes >= STRIKES_TO_REFUSE)
        refuse(job);
    else
        serve(job);
    end_trial(job);
}

static void count_end(struct device *device)
{
    if (!--device->job_count)
        waitq_wake_all(&device->changed);
}

/* The ring may have stopped, or the guest moved its index, since the poller looked. */
void job_take(void *arg)
{
    struct ring *ring = arg;
    struct device *device = ring->device;
    struct job job;

    ring->claimed--;
    if (ring_may_take(ring) && virtq_waiting(&ring->queue) > 0) {
        uint16_t head = virtq_take(&ring->queue);
        pacer_note_request(&ring->pacer, loop_now());
        job.ring = ring;
        job.resets = device->resets;
        job.on_trial = false;
        job.record = flight_take(&device->flight, (unsigned)(ring - device->rings), head,
                                 ring->queue.next_available);
        run(&job);
        flight_leave(&device->flight, job.record);
    }
    count_end(device);
}

static YIELDS void job_resume(void *arg)
{
    AUTO_FREE struct job *job = arg;
    struct device *device = job->ring->device;

    if (is_suspect(job->record) ? begin_trial(job) : is_wanted(job) && ring_is_served(job->ring))
        run(job);
    flight_leave(&device->flight, job->record);
    count_end(device);
}

bool jobs_resume(struct ring *ring)
{
    struct device *device = ring->device;
    struct job_record *record;
    bool any = false;

    for (unsigned slot = 0;
         (record = flight_resume(&device->flight, (unsigned)(ring - device->rings), &slot));) {
        struct job *job = must_calloc(1, sizeof(*job));
        job->ring = ring;
        job->record = record;
        job->resets = device->resets;
        device->job_count++;
        coro_spawn(job_resume, job);
        any = true;
    }
    return any;
}
