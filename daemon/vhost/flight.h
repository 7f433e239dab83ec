/*
 * Where each ring stands, and which requests have been taken from it and not given back: the
 * device's part of the vault. The requests themselves stay in guest memory until they are answered.
 *
 * Taking and giving each change an index and a request's record. So the step is first written down
 * in one word, and the next process makes the last step again.
 */
#pragma once

#include "daemon/fuse/session.h"

#define DEVICE_REQUEST_QUEUES_MAX 64
#define DEVICE_RINGS_MAX (1 + DEVICE_REQUEST_QUEUES_MAX) /* the first is for FORGET */

struct ring_record {
    uint16_t next_available, next_used;
    uint16_t base;
    uint8_t rebased; /* `base` awaits the next start */
    uint8_t used;    /* a request has been taken since the last reset */
};

struct job_record {
    uint8_t taken;
    uint8_t ring;
    uint16_t head;
    uint8_t strikes; /* crashes that it may have caused */
    uint8_t alone;   /* no other suspect is running */
    uint8_t answered;
    uint8_t unused;
    struct progress progress;

    /* If it was finished while its ring stood still. Whatever has a longer reply can be repeated.
     */
    struct fuse_out_header reply;
    uint8_t body[sizeof(struct fuse_entry_out) + sizeof(struct fuse_open_out)];
};

struct flight_records {
    uint64_t last_step;
    uint64_t slots; /* those of `jobs` that have ever been used */
    struct ring_record rings[DEVICE_RINGS_MAX];
    struct job_record jobs[SESSION_REQUESTS_MAX];
};

struct flight {
    struct flight_records *records;
    uint16_t free_slots[SESSION_REQUESTS_MAX];
    unsigned free_count;
    bool waiting[SESSION_REQUESTS_MAX]; /* taken, but no coroutine is at work on it */
    unsigned waiting_count;
};

void flight_open(struct flight *flight, struct vault *vault);
void flight_close(struct flight *flight);

/* Checks records that are not this process's work. Each request in them is then waiting. */
void flight_inherit(struct flight *flight);

/* Fewer than SESSION_REQUESTS_MAX are running or waiting. The indices are those after the step. */
struct job_record *flight_take(struct flight *flight, unsigned ring, uint16_t head,
                               uint16_t next_available);
void flight_give(struct flight *flight, struct job_record *job, uint16_t next_used);

/* Its coroutine has ended: the record is free unless it is still taken, and then it waits. */
void flight_leave(struct flight *flight, struct job_record *job);
/* The next request that waits on a ring, from *slot on. It then has a coroutine. */
struct job_record *flight_resume(struct flight *flight, unsigned ring, unsigned *slot);

void flight_set_ring(struct flight *flight, unsigned ring, uint16_t next_available,
                     uint16_t next_used);
/* The guest has been reset, and wants no reply. */
void flight_drop_all(struct flight *flight);
