#include "daemon/vhost/flight.h"

#include <string.h>
#include <sys/mman.h>

enum step_kind {
    STEP_NONE,
    STEP_TAKE,
    STEP_GIVE,
};

union step {
    struct {
        uint16_t kind, ring, slot, index;
    };
    uint64_t word;
};

VAULT_RECORD(struct flight_records, 188952);

static void apply(struct flight_records *records, union step step)
{
    struct ring_record *ring = &records->rings[step.ring];

    if (step.kind == STEP_TAKE)
        ring->next_available = step.index;
    else
        ring->next_used = step.index;
    records->jobs[step.slot].taken = step.kind == STEP_TAKE;
}

static void note_step(struct flight_records *records, union step step)
{
    vault_order();
    __atomic_store_n(&records->last_step, step.word, __ATOMIC_RELAXED);
    vault_order();
}

static uint16_t slot_of(const struct flight *flight, const struct job_record *job)
{
    return (uint16_t)(job - flight->records->jobs);
}

void flight_open(struct flight *flight, struct vault *vault)
{
    flight->records = vault_map_record(vault, VAULT_FLIGHT, sizeof(*flight->records));
    flight_inherit(flight);
}

void flight_close(struct flight *flight)
{
    munmap(flight->records, sizeof(*flight->records));
}

static bool is_sound(const struct job_record *job)
{
    size_t length = job->reply.len;
    return job->ring < DEVICE_RINGS_MAX &&
           (!job->answered || !length ||
            (length >= sizeof(job->reply) && length <= sizeof(job->reply) + sizeof(job->body)));
}

void flight_inherit(struct flight *flight)
{
    struct flight_records *records = flight->records;
    union step last = {.word = records->last_step};

    *flight = (struct flight){.records = records};
    records->slots = MIN(records->slots, SESSION_REQUESTS_MAX);
    if (last.kind != STEP_NONE && last.ring < DEVICE_RINGS_MAX && last.slot < records->slots)
        apply(records, last);
    note_step(records, (union step){0});
    for (size_t slot = records->slots; slot-- > 0;) {
        struct job_record *job = &records->jobs[slot];
        job->taken = job->taken && is_sound(job);
        flight_leave(flight, job);
    }
}

struct job_record *flight_take(struct flight *flight, unsigned ring, uint16_t head,
                               uint16_t next_available)
{
    struct flight_records *records = flight->records;
    size_t slot = flight->free_count ? flight->free_slots[--flight->free_count] : records->slots++;
    struct job_record *job = &records->jobs[slot];
    union step step = {{STEP_TAKE, (uint16_t)ring, (uint16_t)slot, next_available}};

    memset(job, 0, offsetof(struct job_record, reply));
    job->ring = (uint8_t)ring;
    job->head = head;
    records->rings[ring].used = true;
    note_step(records, step);
    apply(records, step);
    return job;
}

void flight_give(struct flight *flight, struct job_record *job, uint16_t next_used)
{
    union step step = {{STEP_GIVE, job->ring, slot_of(flight, job), next_used}};
    note_step(flight->records, step);
    apply(flight->records, step);
}

void flight_leave(struct flight *flight, struct job_record *job)
{
    if (job->taken) {
        flight->waiting[slot_of(flight, job)] = true;
        flight->waiting_count++;
    } else {
        flight->free_slots[flight->free_count++] = slot_of(flight, job);
    }
}

struct job_record *flight_resume(struct flight *flight, unsigned ring, unsigned *slot)
{
    for (; flight->waiting_count && *slot < flight->records->slots; ++*slot) {
        struct job_record *job = &flight->records->jobs[*slot];
        if (flight->waiting[*slot] && job->ring == ring) {
            flight->waiting[*slot] = false;
            flight->waiting_count--;
            return job;
        }
    }
    return NULL;
}

void flight_set_ring(struct flight *flight, unsigned ring, uint16_t next_available,
                     uint16_t next_used)
{
    note_step(flight->records, (union step){0});
    flight->records->rings[ring].next_available = next_available;
    flight->records->rings[ring].next_used = next_used;
    vault_order();
}

void flight_drop_all(struct flight *flight)
{
    struct flight_records *records = flight->records;

    note_step(records, (union step){0});
    for (size_t slot = 0; slot < records->slots; slot++) {
        records->jobs[slot].taken = false;
        if (flight->waiting[slot])
            flight_leave(flight, &records->jobs[slot]);
        flight->waiting[slot] = false;
    }
    flight->waiting_count = 0;
    vault_order();
    for (size_t i = 0; i < DEVICE_RINGS_MAX; i++)
        records->rings[i].used = false;
}
