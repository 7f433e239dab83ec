/* A server for the keeper of unstable writes: it holds writes in memory, and can crash. */
#pragma once

#include "backend/unstable.h"
#include "core/sync.h"

#define FORGETFUL_OBJECTS 2
#define FORGETFUL_SIZE (2 * MIB)

struct forgetful_object {
    uint8_t memory[FORGETFUL_SIZE], disk[FORGETFUL_SIZE];
    size_t extent; /* nothing has been written past this */
    int write_error, commit_error;
    uint64_t error_from; /* writes that end before this offset succeed */
};

struct forgetful_file {
    struct unstable_file unstable;
    struct forgetful_object *object;
    unsigned writes; /* that came with its credentials */
};

extern struct forgetful {
    struct forgetful_object objects[FORGETFUL_OBJECTS];
    struct health health;
    struct unstable *keeper;
    uint64_t verifier;
    uint64_t random;

    unsigned latency;     /* the most turns of the loop that a message takes */
    bool short_writes;    /* now and then */
    bool crash_on_commit; /* every time */
    bool commits_stall;   /* until wakened through `stalled` */
    struct waitq stalled;

    unsigned writes, commits, crashes, flying, most_flying;
    size_t write_max;
    void *last_data;
} server;

void forgetful_start(uint64_t seed, size_t pool_size, size_t write_max, uint64_t delay);
YIELDS void forgetful_stop(void);

/* From 0 to `count` - 1. */
size_t forgetful_random(size_t count);
YIELDS void forgetful_travel(void);

/* Each sector that was not stable is kept or lost by chance if `partly`, else lost. */
void forgetful_crash(bool partly);

void forgetful_open(struct forgetful_file *file, unsigned object);
/* These two follow the rules that backend/unstable.h sets for a back end. */
YIELDS int forgetful_read(unsigned object, size_t offset, size_t size, uint8_t *out);
YIELDS int forgetful_punch(unsigned object, size_t offset, size_t size);
